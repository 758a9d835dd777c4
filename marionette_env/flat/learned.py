"""The engine of a flat world's model: functions from one ``FlatState`` to the next."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
from gymnasium import spaces
from torch import Tensor

from marionette_env.engine import builders, restoring
from marionette_env.engine.devices import choose_device
from marionette_env.engine.inputs import actions_in, look_option
from marionette_env.engine.runner import PlanEntry, plan_entry
from marionette_env.engine.settings import Settings
from marionette_env.engine.step import FrameCallback, Outcome
from marionette_env.flat.base import FlatEngine
from marionette_env.flat.guard import Guard
from marionette_env.flat.heads import MOST_STAGES, straight_through
from marionette_env.flat.known_reward import KnownReward, users_stage
from marionette_env.flat.logged_inputs import LOG_STEP, NO_STEP, LoggedInputs
from marionette_env.flat.model import Dice, Step
from marionette_env.flat.network import TypedModel
from marionette_env.flat.rules import TerminateOutsideRule, resolve_flat_rules
from marionette_env.flat.state import FlatState
from marionette_env.flat.transitions import Transitions
from marionette_env.flat.world import NeedsSkeletons
from marionette_env.rules import Rule
from marionette_env.rules.chain import RuleChain
from marionette_env.state import noise, trees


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
        self.logged: LoggedInputs | None = None
        if "inputs" in samples.log:
            log = trees.to_device(samples.log, self.device)
            self.logged = LoggedInputs(log["inputs"], log["goes_on"])
            self._visited_memory = self._visited_memory | {LOG_STEP: log["visited"]}
        self._sane = self.model.sane_range()
        survey = self.world.survey
        self._tried = torch.tensor(survey.tried(self.model.layout) if survey else True).to(
            self.device
        )
        self._action_limits = None
        if isinstance(space := self.action_space, spaces.Box):
            limits = (torch.tensor(each).float() for each in (space.low, space.high))
            self._action_limits = [each.to(self.device) for each in limits]
        source, task = self.world.source, settings.task
        self._whole_actions = None
        if self._action_limits and source.log and source.log.whole_actions:
            are_whole = [at in source.log.whole_actions for at in range(source.action.size)]
            self._whole_actions = torch.tensor(are_whole, device=self.device)
        self.known_reward = None if task is None else KnownReward(task, source)
        self.reward_size, self.least_reward = self.model.reward_size, self.model.least_reward
        self.data_return = self.world.data_return
        if self.known_reward and source.log:
            self._measure_rewards(
                self.known_reward, trees.to_device(samples.logged_steps, self.device)
            )
        self._configure(settings)

    def _measure_rewards(self, reward: KnownReward, steps: tuple[Tensor, ...]) -> None:
        """Any reward in a log may be another than the user's."""
        reward.refuse_nan(rewards := reward(*steps))
        size = rewards.abs().mean()
        self.reward_size, self.least_reward = size.where(size > 0, 1), rewards.min()
        self.data_return = float(rewards.mean()) * self.world.source.max_episode_steps

    def replaying(self, data: Transitions) -> Self:
        """An engine whose outside inputs come from ``data``."""
        engine = copy.copy(self)
        engine.logged = LoggedInputs.of(trees.to_device(data, self.device), self.model.encoder)
        if self.world.source.log:  # whose limits are only those of the fitted data
            engine._action_limits = engine._whole_actions = None
        return engine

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
            users_code.append(self.known_reward.name)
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
        chosen = (draws[:, 0] * len(self._visited)).long()
        start = trees.take_rows((self._visited, self._visited_memory), chosen)
        if not self.world.source.log:  # which has no resets
            seen = self._starts[(draws[:, 0] * len(self._starts)).long()]
            is_recorded = draws[:, 1] < (self.guard.recorded_starts if self.guard else 0)
            first = seen, self.model.encoder.first_memory(seen)
            start = trees.where_rows(is_recorded, start, first)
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
        if self._whole_actions is not None:
            actions = torch.where(self._whole_actions, actions.round(), actions)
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
            reward = self.known_reward(before.observation, actions, state.observation)
        if self.guard:
            state.penalty = self._penalty(self.guard, state.uncertainty, diverged)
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
            given = self.known_reward(*arguments)
            self.known_reward.refuse_nan(given)
            rewards = given if given.requires_grad else straight_through(given, rewards)
        if self.guard:
            rewards = rewards - self._penalty(self.guard, uncertainty, diverged)
        endings = torch.where(diverged, 1, endings)
        return Imagined(states, rewards.view(steps, -1), endings.view(steps, -1))

    @property
    def time_limit(self) -> int:
        """The env's, or the guard's horizon."""
        horizon = self.guard.horizon if self.guard else None
        return min(filter(None, (self.max_episode_steps, horizon)), default=2**62)

    def _penalty(self, guard: Guard, uncertainty: Tensor, diverged: Tensor) -> Tensor:
        return guard.cost(self.reward_size, self.least_reward, uncertainty, diverged)

    def _predicted(
        self, before: FlatState, actions: Tensor, step: Step, dice: Dice
    ) -> tuple[FlatState, Tensor]:
        """Also gives the rows that have diverged. They keep their observation."""
        seen = before.observation
        memory = self.model.encoder.remembered(before.memory, seen, actions)
        if self.logged:
            inputs, memory[LOG_STEP] = self.logged.after(before.memory[LOG_STEP])
            dice = dice._replace(inputs=inputs)
        following, uncertainty = self.model.next_observation(step, dice)
        is_sane = ((following >= self._sane[0]) & (following <= self._sane[1])).all(1)
        state = replace(
            before,
            observation=torch.where(is_sane[:, None], following, seen),
            terminated=torch.zeros_like(is_sane),
            frame=before.frame + 1,
            uncertainty=uncertainty.nan_to_num(1e6, 1e6),
            penalty=torch.zeros_like(uncertainty),
            memory=memory,
        )
        return state, ~is_sane

    def _repaired(self, rule: Rule, state: Any, before: Any) -> tuple[FlatState, Tensor]:
        """Also gives the most that it changed an entry by, in each row."""
        world: Any = self.world
        if not rule.runs_user_code:
            result: Any = rule.apply(state, before, world)
        else:
            result = users_stage(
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
        if self.known_reward:
            self.known_reward.refuse_nan(totals.reward)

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
        unplaced = {LOG_STEP: torch.full_like(state.seed, NO_STEP)} if self.logged else {}
        return replace(state, facts=facts, memory=unplaced | state.memory)

    def check_rollout(self, starts: Any) -> FlatState:
        for rule in self.chain.rules:
            rule.check(starts, self.chain.world)
        return starts

    def execution_plan(self) -> list[PlanEntry]:
        stages = ["dynamics", *(f"rule {rule.name}" for rule in self.chain.rules)]
        stages += ["reward", "termination", *["guard"] * bool(self.guard)]
        return [plan_entry(stage, "a flat world is written in torch alone") for stage in stages]
