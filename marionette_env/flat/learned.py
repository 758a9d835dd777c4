"""The engine of a flat world's model: functions from one ``FlatState`` to the next."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
from gymnasium import spaces
from torch import Tensor

from marionette_env import plugins
from marionette_env.engine import builders, restoring
from marionette_env.engine.cuda.capture import run_stage
from marionette_env.engine.devices import choose_device
from marionette_env.engine.inputs import actions_in, look_option
from marionette_env.engine.runner import PlanEntry, plan_entry
from marionette_env.engine.settings import Settings
from marionette_env.engine.step import FrameCallback, Outcome
from marionette_env.flat.base import FlatEngine
from marionette_env.flat.guard import Guard
from marionette_env.flat.heads import MOST_STAGES, straight_through
from marionette_env.flat.model import Dice, Step
from marionette_env.flat.network import TypedModel
from marionette_env.flat.rules import TerminateOutsideRule, resolve_flat_rules
from marionette_env.flat.state import FlatState
from marionette_env.flat.world import NeedsSkeletons
from marionette_env.rules import Rule
from marionette_env.rules.base import check_arguments, function_name
from marionette_env.rules.chain import RuleChain
from marionette_env.state import noise, trees
from marionette_env.state.stage import Frame

REWARD_ARGUMENTS = ("observation", "action", "next_observation")


class Imagined(NamedTuple):
    """What ``LearnedFlatEngine.imagine`` gives."""

    states: list[FlatState]  # after each step
    rewards: Tensor  # (steps, rows), less any guard's penalty
    endings: Tensor  # (steps, rows): the chance that the step terminates


class LearnedFlatEngine(FlatEngine):
    def __init__(
        self,
        settings: Settings,
        rows: int = 1,
        max_episode_steps: int | None = None,
        gives_tensors: bool = False,
    ) -> None:
        super().__init__(settings, rows, max_episode_steps)
        world: Any = self.world
        self.device, self._device_reason = choose_device(settings, world, self.rows, gives_tensors)
        self.world = self.world.to(self.device)
        self.model, samples = self.world.model, self.world.samples
        self._starts, self._visited = (t.to(self.device) for t in (samples.starts, samples.visited))
        self._visited_memory = trees.to_device(samples.visited_memory, self.device)
        self._sane = self.model.sane_range()
        survey = self.world.survey
        self._tried = torch.tensor(survey.tried(self.model.layout) if survey else True).to(
            self.device
        )
        self._action_limits = None
        if isinstance(space := self.action_space, spaces.Box):
            limits = (torch.tensor(each).float() for each in (space.low, space.high))
            self._action_limits = [each.to(self.device) for each in limits]
        self.known_reward = reward_function(settings.task)
        self._configure(settings)

    def changed(self, **changes: Any) -> Self:
        engine = copy.copy(self)
        engine._configure(replace(self.settings, **changes))
        return engine

    def _configure(self, settings: Settings) -> None:
        world: Any = self.world
        self.settings = replace(settings, rules=resolve_flat_rules(settings.rules, world))
        self.chain, self.guard = RuleChain(self.settings.rules, world), Guard.of(settings.guard)
        self._learns_endings = all(
            rule.keep_learned for rule in self.chain.rules if isinstance(rule, TerminateOutsideRule)
        )
        zero = torch.zeros(1, dtype=torch.long, device=self.device)
        self.example = self.start(zero, zero)
        self.check_rollout(self.example)
        users_code = [f"Rule {name!r}" for name in self.chain.unchecked]
        if self.known_reward:
            users_code.append(f"The reward {function_name(self.known_reward)!r}")
        self.graphs = builders.make_graphs(world, settings, users_code)

    @property
    def working_bytes(self) -> int:
        """The networks' activations, which are far larger than a flat state."""
        sizes, variables = self.world.sizes, self.model.layout.variables
        continuous = sum(not (each.is_exact or each.levels) for each in variables)
        levels = [len(each.levels) for each in variables if each.is_discrete]
        at_once = -(-len(levels) // MOST_STAGES) * max(levels, default=0)
        peaks = (  # of the parts, which run in turn
            2 * max(sizes.width, sizes.judge_width) + sizes.members * continuous,
            (3 if self.world.layout else 4) * sizes.members * continuous,
            (48 + sizes.members) * continuous,  # the noise's mixtures
            sizes.members * (3 * sizes.width + 8 * at_once) * bool(levels),
        )
        return 4 * (3 * len(self.model.encoder.origins) + max(peaks))

    def checked_actions(self, actions: Any, shape: tuple[int, ...]) -> Tensor:
        return actions_in(self.action_space, actions, shape)

    def start_options(self, options: Mapping[str, Any]) -> dict[str, Tensor]:
        look = look_option(options)
        if any(each is not None for each in (look if isinstance(look, list) else [look])):
            raise NeedsSkeletons()
        return {}

    def check_savable(self) -> None:
        """Its states hold all."""

    def close(self) -> None:
        """It holds only memory."""

    @torch.no_grad()
    def start(self, seed: Tensor, episode: Tensor, options: Mapping[str, Tensor] = {}) -> FlatState:
        draws = noise.uniform(seed, episode, torch.zeros_like(seed), noise.Purpose.START, 2)
        seen = self._starts[(draws[:, 0] * len(self._starts)).long()]
        start = seen, self.model.encoder.first_memory(seen)
        if self.guard:
            chosen = (draws[:, 0] * len(self._visited)).long()
            visited = trees.take_rows((self._visited, self._visited_memory), chosen)
            start = trees.where_rows(draws[:, 1] < self.guard.recorded_starts, visited, start)
        return self.with_own_facts(FlatState.first(start[0], seed, episode, start[1]))

    def action_masks(self, state: FlatState) -> Tensor:
        """Without the choices that the data never shows, whose effects the model can only guess."""
        return super().action_masks(state) & self._tried

    @torch.no_grad()
    def step(
        self,
        before: FlatState,
        actions: Tensor,
        on_frame: FrameCallback | None = None,
        can_sync: bool = True,
    ) -> tuple[FlatState, Outcome]:
        """Predict, apply the rules, judge the reward and the ending, and then guard."""
        if self._action_limits:
            actions = actions.clamp(*self._action_limits)
        step = self.model.begin(before.observation, actions, before.memory)
        dice = Dice(before.seed, before.episode, before.frame, self.settings.temperature)
        state, diverged = self._predicted(before, actions, step, dice)
        corrections = {}
        for rule in self.chain.rules:
            state, corrections[rule.name] = self._repaired(rule, state, before)
        reward, terminated = self.model.judge(
            step, state.observation, state.terminated, dice if self._learns_endings else None
        )
        terminated = terminated | diverged
        if self.known_reward:
            reward = _known(self.known_reward, before.observation, actions, state.observation)
        if self.guard:
            state.penalty = self.guard.cost(self.model, state.uncertainty, diverged)
        truncated = state.frame >= self.time_limit
        state = replace(state, terminated=terminated, ended=terminated | truncated)

        plays, success = ~before.ended, torch.zeros_like(diverged)
        outcome = Outcome(
            reward - state.penalty, terminated, truncated, success, diverged, corrections
        )
        if trees.may_be_set(before.ended):
            outcome = trees.where_rows(plays, outcome, trees.map_tensors(torch.zeros_like, outcome))
            state = trees.where_rows(plays, state, replace(before, penalty=0 * before.penalty))
        if can_sync:
            self.refuse_nan(outcome)
        if on_frame:
            on_frame(state, actions, outcome.reward, plays)
        return state, outcome

    def imagine(self, state: FlatState, act: Callable[[FlatState], Tensor], steps: int) -> Imagined:
        """Steps whose results have gradients, under the actions that ``act`` chooses.

        Each row follows one member of the ensemble, so the rows must be a multiple of the members.
        No episode ends, and the chances of that are given instead.
        """
        model, states, taken = self.model, [], []
        assert isinstance(model, TypedModel)
        for _ in range(steps):
            before, actions = state, act(state)
            step = model.begin(before.observation, actions, before.memory)
            dice = Dice(before.seed, before.episode, before.frame, self.settings.temperature, True)
            state, diverged = self._predicted(before, actions, step, dice)
            for rule in self.chain.rules:
                with torch.set_grad_enabled(not rule.runs_user_code):
                    repaired, _ = self._repaired(rule, state, before)
                if rule.runs_user_code:
                    repaired.observation = straight_through(repaired.observation, state.observation)
                state = repaired
            states.append(state)
            after = state.observation, state.terminated, state.uncertainty.detach(), diverged
            taken.append((*step, actions, *after))
        # All steps are judged at once, since none depends on an earlier one's result.
        joined: Any = trees.map_tensors(lambda *each: torch.cat(each), *taken)
        *known, actions, following, terminated, uncertainty, diverged = joined
        step = Step(*known)
        rewards, endings = model.expect(step, following, terminated, self._learns_endings)
        if self.known_reward:
            arguments = [each.view_as(each) for each in (step.observations, actions, following)]
            for each in arguments:
                if each.requires_grad:  # a root or a norm has no gradient at zero
                    each.register_hook(lambda gradient: gradient.nan_to_num(0, 0, 0))
            given = _known(self.known_reward, *arguments)
            self._refuse_nan_reward(given)
            rewards = given if given.requires_grad else straight_through(given, rewards)
        if self.guard:
            rewards = rewards - self.guard.cost(model, uncertainty, diverged)
        endings = torch.where(diverged, 1, endings)
        return Imagined(states, rewards.view(steps, -1), endings.view(steps, -1))

    @property
    def time_limit(self) -> int:
        """The env's, or the guard's horizon."""
        horizon = self.guard.horizon if self.guard else None
        return min(filter(None, (self.max_episode_steps, horizon)), default=2**62)

    def _predicted(
        self, before: FlatState, actions: Tensor, step: Step, dice: Dice
    ) -> tuple[FlatState, Tensor]:
        """Also gives the rows that have diverged. They keep their observation."""
        seen, (following, uncertainty) = before.observation, self.model.next_observation(step, dice)
        is_sane = ((following >= self._sane[0]) & (following <= self._sane[1])).all(1)
        state = replace(
            before,
            observation=torch.where(is_sane[:, None], following, seen),
            terminated=torch.zeros_like(is_sane),
            frame=before.frame + 1,
            uncertainty=uncertainty.nan_to_num(1e6, 1e6),
            penalty=torch.zeros_like(uncertainty),
            memory=self.model.encoder.remembered(before.memory, seen, actions),
        )
        return state, ~is_sane

    def _repaired(self, rule: Rule, state: Any, before: Any) -> tuple[FlatState, Tensor]:
        """Also gives the most that it changed an entry by, in each row."""
        world: Any = self.world
        if not rule.runs_user_code:
            result: Any = rule.apply(state, before, world)
        else:
            result = _users_stage(
                f"Rule {rule.name!r}", lambda s, b: rule.apply(s, b, world), state, before
            )
            if not isinstance(result, FlatState) or restoring.layout(result) != restoring.layout(
                state
            ):
                raise ValueError(
                    f"Rule {rule.name!r} must return the state that it was given, with the same "
                    "shapes and types. Use dataclasses.replace(state, observation=...)."
                )
            changes = {
                name: getattr(result, name) for name in ("observation", "terminated", "facts")
            }
            result = replace(state, **changes)
        return result, (result.observation.detach() - state.observation.detach()).abs().amax(1)

    def refuse_nan(self, totals: Outcome) -> None:
        self.chain.refuse_nan(totals.corrections)
        self._refuse_nan_reward(totals.reward)

    def _refuse_nan_reward(self, rewards: Tensor) -> None:
        if self.known_reward and not rewards.isfinite().all():
            raise ValueError(
                f"The reward {function_name(self.known_reward)!r} gave NaN or infinity. The step "
                "was not taken. Look in it for a division by zero or the like."
            )

    def info(self, state: Any, outcome: Outcome) -> dict[str, Tensor]:
        info = {"diverged": outcome.diverged, "uncertainty": state.uncertainty.clone()}
        if self.guard:
            info["guard_penalty"] = state.penalty.clone()
        return info | self.chain.info(state, outcome.corrections)

    def adopt(self, state: FlatState) -> FlatState:
        state = self.with_own_facts(trees.map_tensors(lambda t: t.detach().to(self.device), state))
        restoring.compare_layouts(
            restoring.layout(state), restoring.layout(self.example, state.rows)
        )
        if not state.observation.isfinite().all():
            raise ValueError("The snapshot's observation holds NaN or infinity. Correct the edit.")
        return state

    def with_own_facts(self, state: Any, renewed: str | None = None) -> FlatState:
        facts: dict[str, Tensor] = {}
        for rule in self.chain.rules:
            fresh = self.chain.initial_facts(state, [rule])
            kept = {} if rule.name == renewed else state.facts
            facts |= {name: kept.get(name, value) for name, value in fresh.items()}
        return replace(state, facts=facts)

    def check_rollout(self, starts: Any) -> FlatState:
        for rule in self.chain.rules:
            rule.check(starts, self.chain.world)
        return starts

    def execution_plan(self) -> list[PlanEntry]:
        stages = ["dynamics", *(f"rule {rule.name}" for rule in self.chain.rules)]
        stages += ["reward", "termination", *["guard"] * bool(self.guard)]
        return [plan_entry(stage, "a flat world is written in torch alone") for stage in stages]


def _known(function: Callable, seen: Tensor, actions: Tensor, following: Tensor) -> Tensor:
    name = f"The reward {function_name(function)!r}"
    reward = _users_stage(name, function, seen, actions, following)
    if not isinstance(reward, Tensor) or reward.shape != (len(seen),):
        raise ValueError(
            f"{name} must return a tensor of shape ({len(seen)},), one number for each env; "
            f"got {type(reward).__name__} {tuple(getattr(reward, 'shape', ()))}."
        )
    return reward.float()


def _users_stage(author: str, function: Callable, *given: Any) -> Any:
    """It gets copies, and runs outside a CUDA graph if it must."""

    def run(frame: Frame) -> None:
        frame.state = function(*map(trees.clone, given))

    run_stage(author, run, frame := Frame())
    return frame.state


def reward_function(task: Any) -> Callable[[Tensor, Tensor, Tensor], Tensor] | None:
    found = plugins.find("task", task) if plugins.names_code(task) else task
    if found is None:
        return None
    if not callable(found) or inspect.isclass(found):
        raise ValueError(
            f"In a flat world, task is a known reward: a function ({', '.join(REWARD_ARGUMENTS)}), "
            f"or its module:name. Got {task!r:.80}. Leave it out for the learned reward."
        )
    check_arguments(found, REWARD_ARGUMENTS, "The reward")
    return found
