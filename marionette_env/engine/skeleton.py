"""The engine of skeleton worlds: functions from one ``WorldState`` to the next."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from marionette_env.dynamics.checked import CheckedDynamics, faults_of, refuse_faults
from marionette_env.engine import builders, inputs, restoring, starting
from marionette_env.engine.devices import choose_device
from marionette_env.engine.frame import frame_stages
from marionette_env.engine.observation import Observer
from marionette_env.engine.rendering import Renderer
from marionette_env.engine.runner import PlanEntry, Runner, kernel_tables
from marionette_env.engine.settings import Settings
from marionette_env.engine.step import FrameCallback, Outcome, step_stages
from marionette_env.kernels.memory import expect_large_arrays
from marionette_env.rules import Rule, RuleSpec, resolve_rules, with_facts
from marionette_env.rules.chain import RuleChain
from marionette_env.rules.checked import initial_facts
from marionette_env.rules.move_filter import MoveFilter
from marionette_env.rules.registry import make_rule
from marionette_env.state import trees
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.stage import Frame
from marionette_env.state.world_state import Ledger, WorldState
from marionette_env.tasks import resolve_task

STAGES_OF_MODEL = 3  # a replayed frame begins with: choose, the given moves, move


class SkeletonEngine:
    """It holds no episode, so it plays any number of rows. Scripts must fit a batch of ``rows``."""

    working_bytes = 0

    def __init__(
        self,
        settings: Settings,
        rows: int = 1,
        max_episode_steps: int | None = None,
        gives_tensors: bool = False,
    ) -> None:
        if settings.guard:
            raise ValueError("guard is for flat worlds. Leave it out in a world of bodies.")
        self.rows = builders.checked_rows(rows)
        self.max_episode_steps = builders.checked_time_limit(max_episode_steps)
        world = builders.find_world(settings)
        device, self._device_reason = choose_device(settings, world, self.rows, gives_tensors)
        self.world = world = world.to(device)
        self.device, self.tables = world.device, kernel_tables(world, settings)
        self.task = resolve_task(settings.task, world)
        self.task.check(world)
        self.dynamics, self._dynamics_name, self.precision = builders.make_dynamics(
            world, settings, not isinstance(self.tables, str)
        )
        expect_large_arrays()
        self.renderer, self._move_filter = Renderer(world, self.task, settings), MoveFilter(world)
        self.has_pixels = settings.obs_mode != "state"
        if self.has_pixels:
            self.renderer.check(settings.view, settings.image_size, self.rows)
        if isinstance(settings.look, list | tuple) and len(settings.look) > 1:
            raise ValueError("look takes one name. For a list, use reset(options={'look': names}).")
        self._fixed_look = starting.look_indices(settings.look, 1, world)
        self._drawn_looks = starting.drawn_looks(settings.excluded_looks, world)
        self._configure(settings)

    def changed(self, **changes: Any) -> Self:
        engine = copy.copy(self)
        engine._configure(replace(self.settings, **changes))
        return engine

    def _configure(self, settings: Settings) -> None:
        rules, needed = resolve_rules(settings.rules), self.task.rules(self.world)
        if taken := {rule.name for rule in rules} & {rule.name for rule in needed}:
            raise ValueError(
                f"The task has a rule named {min(taken)!r}. Give yours another name or fact."
            )
        self.settings, self.chain = (
            replace(settings, rules=rules),
            RuleChain([*rules, *needed], self.world),
        )
        zero = torch.zeros(1, dtype=torch.long, device=self.device)
        self.example = self.start(zero, zero)
        batch = trees.map_tensors(lambda t: t.expand(self.rows, *t.shape[1:]), self.example)
        self.chain.check(batch, has_action_gpt=settings.dynamics != "game")
        fields = settings.fields or self.world.manifest.fields
        self.observer = Observer(self.world, self.task, self.example, self.tables, fields)
        self._runners: dict[tuple, Runner] = {}
        self.graphs = builders.make_graphs(self.world, settings, self._users_code())

    def _users_code(self) -> list[str]:
        found = [f"Rule {name!r}" for name in self.chain.unchecked]
        if _is_users(self.task):
            found.append(f"Task {type(self.task).__name__!r}")
        if isinstance(self.dynamics, CheckedDynamics):
            found.append(self.dynamics.author)
        if self.has_pixels and self.settings.view == "painted" and self.settings.has_users_painter:
            found.append(self.renderer.painter.author)
        return found

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.world.hash, self._dynamics_name, self.world.split

    @cached_property
    def observation_space(self) -> spaces.Space:
        image = spaces.Box(0, 255, (self.settings.image_size,) * 2 + (3,), np.uint8)
        if self.settings.obs_mode == "state+rgb":
            return spaces.Dict(state=self.observer.space, rgb=image)
        return image if self.has_pixels else self.observer.space

    @property
    def action_space(self) -> spaces.Space:
        return spaces.Discrete(len(self.world.commands))

    @property
    def observation_fields(self) -> dict[str, slice]:
        return dict(self.observer.fields)

    @property
    def field_names(self) -> list[str]:
        return [*self.observer.every_field]

    @property
    def steps_per_second(self) -> float:
        rate = FRAMES_PER_SECOND / self.settings.frame_skip
        return int(rate) if rate.is_integer() else rate

    def checked_actions(self, actions: Any, shape: tuple[int, ...]) -> Tensor:
        return inputs.commands(actions, shape, self.world.commands)

    def action_masks(self, state: WorldState) -> Tensor:
        return self._move_filter.obeyed(state.ledger, self.settings.frame_skip)

    def make_rule(self, spec: RuleSpec) -> Rule:
        return make_rule(spec)

    def check_savable(self) -> None:
        """Its states hold all."""

    def close(self) -> None:
        """It holds only memory."""

    def start_options(self, options: Mapping[str, Any]) -> dict[str, Tensor]:
        look = inputs.look_option(options)
        looks = starting.look_indices(look, self.rows, self.world)
        return {} if looks is None else {"looks": looks.expand(self.rows)}

    @torch.no_grad()
    def start(
        self, seed: Tensor, episode: Tensor, options: Mapping[str, Tensor] = {}
    ) -> WorldState:
        state = starting.first_frame(self.world, seed, episode, self._drawn_looks)
        state = self.chain.start(replace(state, memory=self.dynamics.initial_memory(len(seed))))
        facts = initial_facts(type(self.task).__name__, self.task, state, self.world)
        if shared := facts.keys() & state.ledger.facts.keys():
            raise ValueError(f"The task and a rule both keep the fact {min(shared)!r}. Rename one.")
        state = with_facts(state, facts)
        for chosen in (self._fixed_look, options.get("looks")):
            if chosen is not None:
                state.look = torch.where(chosen < 0, state.look, chosen)
        return self.with_blank_canvas(state)

    @torch.no_grad()
    def step(
        self,
        before: WorldState,
        actions: Tensor,
        on_frame: FrameCallback | None = None,
        can_sync: bool = True,
    ) -> tuple[WorldState, Outcome]:
        frames, show = (
            self.settings.frame_skip,
            on_frame and partial(self._show, on_frame, can_sync),
        )
        frame = self._runner("step", self.example).run(before, actions, frames, show)
        if can_sync:
            self.refuse_nan(frame)
        state, reward, running = frame.state, frame.reward, ~before.ended
        if trees.may_be_set(frame.diverged):
            reward = reward + torch.where(frame.diverged, self.task.forfeit(state, self.world), 0)
        terminated, truncated = running & state.ended, torch.zeros_like(running)
        if self.max_episode_steps is not None:
            truncated = running & (state.frame > frames * (self.max_episode_steps - 1))
            state = replace(state, ended=state.ended | truncated)
        flags = terminated, truncated, frame.success, frame.diverged
        return state, Outcome(reward, *flags, frame.corrections, faults_of(frame))

    def observe(
        self, state: WorldState, can_sync: bool = True, most: int | None = None
    ) -> tuple[WorldState, Any]:
        if self.has_pixels:
            view, size = self.settings.view, self.settings.image_size
            state = self.renderer.refresh(state, view, size, can_sync, most)
            seen = self._with_picture(state, self.renderer.picture(state, view))
        else:
            seen = self.observer.observe(state)
        if can_sync:
            self.refuse_nan_observed(seen)
        return state, seen

    def observe_unsynced(self, state: WorldState, wanted: Tensor) -> Any:
        if not self.has_pixels:
            return self.observer.observe(state)
        picture = self.renderer.draw_unsynced(
            state, self.settings.view, self.settings.image_size, wanted
        )
        return self._with_picture(state, picture)

    def _with_picture(self, state: WorldState, picture: Tensor) -> Any:
        if self.settings.obs_mode == "state+rgb":
            return {"rgb": picture, "state": self.observer.observe(state)}
        return picture

    def info(self, state: WorldState, outcome: Outcome) -> dict[str, Tensor]:
        """``is_success`` is always there, since a wrapper may end the episode at any step."""
        score = state.memory.get("ood_score")
        info = {"is_success": outcome.success, "diverged": outcome.diverged}
        info["ood_score"] = (
            torch.zeros_like(outcome.reward) if score is None else score.nan_to_num()
        )
        if "uncertainty" in state.memory:
            info["uncertainty"] = state.memory["uncertainty"].nan_to_num()
        return info | self.chain.info(state, outcome.corrections)

    def adopt(self, state: WorldState) -> WorldState:
        needed = {rule.name for rule in self.task.rules(self.world)}
        optional = [rule for rule in self.chain.rules if rule.name not in needed]
        restoring.check_layout(
            state, self.example, self.chain.initial_facts(self.example, optional)
        )
        state = trees.map_tensors(lambda tensor: tensor.detach().to(self.device), state)
        # A user's task may have a use for NaN or infinity.
        free = self.task.initial_facts(self.example, self.world) if _is_users(self.task) else {}
        restoring.check_ranges(state, self.world, self.example.ledger.facts.keys() - free.keys())
        state = self.with_own_facts(state)
        # A snapshot from another observation mode has another canvas, or none.
        fits = restoring.layout(state.canvas) == restoring.layout(self.example.canvas, state.rows)
        return state if fits else self.with_blank_canvas(state)

    def execution_plan(self) -> list[PlanEntry]:
        plan = self._runner("step", self.example).plan()
        plan += self.observer.plan() if "state" in self.settings.obs_mode else []
        return plan + (self.renderer.plan(self.settings.view) if self.has_pixels else [])

    def device_plan(self) -> list[PlanEntry]:
        return builders.device_plan(self.device, self._device_reason, self.graphs)

    def with_own_facts(self, state: WorldState, renewed: str | None = None) -> WorldState:
        facts = dict(state.ledger.facts)
        for rule in self.chain.rules:
            is_new = rule.name == renewed
            if is_new or self.chain.initial_facts(self.example, [rule]).keys() - facts.keys():
                fresh = self.chain.initial_facts(state, [rule])
                facts = facts | fresh if is_new else fresh | facts
        facts = {name: facts[name] for name in self.example.ledger.facts}
        return replace(state, ledger=replace(state.ledger, facts=facts))

    def check_rollout(self, starts: WorldState) -> WorldState:
        for rule in self.chain.rules:  # a script for each row needs those very rows
            rule.check(starts, self.world)
        return replace(starts, canvas={})

    def state_observation(self, state: WorldState) -> Tensor:
        return self.observer.observe(state)

    def with_blank_canvas(self, state: WorldState) -> WorldState:
        view, size = self.settings.view, self.settings.image_size
        return replace(
            state, canvas=self.renderer.blank_canvas(state, view, size) if self.has_pixels else {}
        )

    def next_frame(self, state: WorldState, actions: Tensor) -> WorldState:
        """The next frame, with no task to judge it and no end."""
        return self._one_frame("next_frame", state, actions, None)

    def replay(self, state: WorldState, ledger: Ledger) -> WorldState:
        """The next frame, with ``ledger`` in place of the move filter's result."""
        return self._one_frame("replay", state, torch.zeros_like(state.frame), ledger)

    def follow(self, state: WorldState, seen: WorldState) -> WorldState:
        """Take ``seen``, a frame from the game or a recording, as the one after ``state``.

        The dynamics remember it as their own, so they can go on from any real moment.
        """
        moved = self._one_frame("follow", state, torch.zeros_like(state.frame), seen.ledger)
        return replace(seen, memory=moved.memory)

    @torch.no_grad()
    def _one_frame(
        self, purpose: str, state: WorldState, actions: Tensor, given: Ledger | None
    ) -> WorldState:
        running = replace(state, ended=torch.zeros_like(state.ended))
        frame = self._runner(purpose, state).run(running, actions, given=given)
        refuse_faults(faults_of(frame))
        return replace(frame.state, ended=state.ended)

    def _runner(self, purpose: str, like: WorldState) -> Runner:
        if (key := (purpose, *like.ledger.facts)) not in self._runners:
            example, replays = trees.take_rows(like, slice(1)), purpose in ("replay", "follow")
            temperature = float(self.settings.temperature)
            chain = RuleChain((), self.world) if purpose == "follow" else self.chain
            stages = frame_stages(self.dynamics, chain, temperature, example, replays)
            if purpose == "step":
                stages = step_stages(stages, self.task, self.world)
            elif purpose == "follow":
                stages = stages[:STAGES_OF_MODEL]
            rules = [rule.name for rule in chain.rules]
            self._runners[key] = Runner(stages, example, rules, self.tables)
        return self._runners[key]

    def _show(self, on_frame: FrameCallback, can_sync: bool, frame: Frame) -> None:
        if can_sync:
            self.refuse_nan(frame)
        state, plays = replace(frame.state, memory={}), frame.plays.clone()
        on_frame(state, frame.actions, torch.where(plays, frame.earned, 0), plays)

    def refuse_nan(self, totals: Frame | Outcome) -> None:
        refuse_faults(faults_of(totals))
        self.chain.refuse_nan(totals.corrections)
        if not np.isfinite(totals.reward.numpy(force=True)).all():
            raise ValueError(
                f"Task {type(self.task).__name__!r} gave a reward of NaN or infinity. The step was "
                "not taken. Look in its judge() for a division by zero or the like."
            )

    def refuse_nan_observed(self, seen: Any) -> None:
        """``seen`` is of this env's kind, or a state observation. The CPU looks as it observes."""
        if self.device.type != "cpu" and _is_users(self.task):
            seen = seen["state"] if isinstance(seen, dict) else seen
            if seen.is_floating_point():  # and so no picture
                self.observer.refuse_nan(seen)


def _is_users(part: object) -> bool:
    return not type(part).__module__.startswith("marionette_env.")
