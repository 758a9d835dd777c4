"""An env's parts, put together from its settings. It holds no episode."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from marionette_env.checks import whole_number
from marionette_env.envs import backends, capacity, inputs, restoring
from marionette_env.envs.observation import Observer
from marionette_env.envs.settings import MAX_ROWS, Settings, resolve_device
from marionette_env.envs.snapshot import Snapshot
from marionette_env.envs.stepping import FrameHook
from marionette_env.envs.vision import Vision
from marionette_env.envs.watcher import Outcome
from marionette_env.rules import RuleSpec, resolve_rules, with_facts
from marionette_env.rules.checked import check_initial_facts
from marionette_env.state import rows as trees
from marionette_env.state.bodies import FOREVER, FRAMES_PER_SECOND
from marionette_env.state.world_state import WorldState
from marionette_env.tasks import resolve_task
from marionette_env.worlds.folder import load_world


class Simulator:
    """Starts, plays and adopts states. ``rows`` is the size of the batch that it is meant for."""

    def __init__(self, rows: int, settings: Settings, max_episode_steps: int | None = None) -> None:
        self.rows = whole_number("num_envs", rows, 1, MAX_ROWS)
        if max_episode_steps not in (None, -1):  # -1 is Gymnasium's word for no limit
            max_episode_steps = whole_number("max_episode_steps", max_episode_steps, 1, FOREVER)
        self.max_episode_steps = None if max_episode_steps == -1 else max_episode_steps
        self.settings = settings
        self.device = resolve_device(settings.device)
        self.world = load_world(settings.world).to(self.device)
        self.task = resolve_task(settings.task, self.world)
        self.task.check(self.world)
        self.engine = backends.make_engine(self.world, settings)
        self.vision = Vision(
            self.world, self.task, settings.denoising_steps, settings.precision, settings.fused
        )
        self.has_pixels = settings.obs_mode != "state"
        if self.has_pixels:
            inputs.check_pixels(self.rows, settings.image_size)
            self.vision.check(settings.view, settings.image_size)
        self._fixed_look = inputs.looks(settings.look, 1, self.world)
        self.use_rules(settings.rules)
        example = self._example()
        self.observer = Observer(self.world, self.task, example)
        self.stepper = backends.make_stepper(self.engine, self.task, self.observer)
        seen = self.observer.space.low.nbytes + self.has_pixels * 3 * settings.image_size**2
        self.row_bytes = capacity.bytes_per_row(example, seen, self.engine.in_kernels)
        capacity.check_fits(self.rows, self.row_bytes, self.device)
        self.may_wait = True  # for the device: to look for a rule's NaN, or for rows to draw

    @property
    def commands(self) -> tuple[str, ...]:
        return self.world.commands

    @property
    def observation_fields(self) -> dict[str, slice]:
        return dict(self.observer.fields)

    @property
    def observation_space(self) -> spaces.Space:
        """Of one row."""
        image = spaces.Box(0, 255, (self.settings.image_size,) * 2 + (3,), np.uint8)
        if self.settings.obs_mode == "state+rgb":
            return spaces.Dict(state=self.observer.space, rgb=image)
        return image if self.has_pixels else self.observer.space

    @property
    def steps_per_second(self) -> float:
        """In the world's own time."""
        rate = FRAMES_PER_SECOND / self.settings.frame_skip
        return int(rate) if rate.is_integer() else rate

    @torch.no_grad()
    def play(
        self, before: WorldState, commands: Tensor, hooks: Sequence[FrameHook] = ()
    ) -> tuple[WorldState, Outcome]:
        """A step from ``before``, which may have any number of rows. Nothing in the env changes."""
        frames = self.settings.frame_skip
        state, outcome = self.stepper.play(before, commands, frames, hooks, self.may_wait)
        if self.max_episode_steps is not None:
            steps = (state.frame + frames - 1) // frames
            outcome.truncated = ~before.ended & (steps >= self.max_episode_steps)
            state = replace(state, ended=state.ended | outcome.truncated)
        return state, outcome

    def describe(self) -> dict[str, Any]:
        """How the episodes are played, for a recording's ``info``."""
        return {
            "dynamics": self.settings.dynamics,
            "precision": self.engine.precision,
            "task": type(self.task).__name__,
            "frame_skip": self.settings.frame_skip,
            "rules": [rule.name for rule in self.engine.chain.rules],
        }

    def set_temperature(self, temperature: float) -> None:
        self.settings = replace(self.settings, temperature=temperature)
        self.engine.dynamics.temperature = float(temperature)

    def use_rules(self, specs: Iterable[RuleSpec]) -> None:
        """Replace the rules, or change nothing if the new ones cannot run."""
        rules, old = resolve_rules(specs), self.engine.chain
        needed = self.task.rules(self.world)
        if taken := {rule.name for rule in rules} & {rule.name for rule in needed}:
            raise ValueError(
                f"The task has a rule named {min(taken)!r}. Give yours another name or fact."
            )
        self.engine.chain = chain = self.engine.make_chain([*rules, *needed])
        try:
            example = trees.map_tensors(
                lambda t: t.expand(self.rows, *t.shape[1:]), self._example()
            )
            chain.check(example, has_action_gpt=self.settings.dynamics == "learned")
        except BaseException:
            self.engine.chain = old
            raise
        self.settings = replace(self.settings, rules=rules)

    def _with_own_facts(
        self, state: WorldState, example: WorldState, renewed: str | None = None
    ) -> WorldState:
        """``state`` with just the facts of ``example``. A rule that lacks any begins afresh."""
        chain = self.engine.chain
        facts = chain.initial_facts(state, chain.rules) | state.ledger.facts
        facts |= chain.initial_facts(state, [rule for rule in chain.rules if rule.name == renewed])
        facts = {name: facts[name] for name in example.ledger.facts}
        return replace(state, ledger=replace(state.ledger, facts=facts))

    def adopt(self, snapshot: Snapshot, rows: int) -> WorldState:
        """The state of ``snapshot``, checked and fitted to this env, to fill ``rows`` rows."""
        example = self._example()
        chain, needed = self.engine.chain, {rule.name for rule in self.task.rules(self.world)}
        optional = chain.initial_facts(example, [r for r in chain.rules if r.name not in needed])
        restoring.check_snapshot(
            snapshot, self.world, self.settings.dynamics, example, rows, optional
        )
        state = trees.map_tensors(lambda tensor: tensor.detach().to(self.device), snapshot.state)
        restoring.check_ranges(state, self.world, self.observer.in_bounds(state))
        state = self._with_own_facts(state, example)
        # A snapshot from another observation mode has another canvas, or none.
        fits = restoring.layout(state.canvas) == restoring.layout(example.canvas, state.rows)
        return state if fits else replace(state, canvas=self._blank_canvas(state))

    def _start(self, seed: Tensor, episode: Tensor) -> WorldState:
        state = self.engine.start(seed, episode)
        facts = check_initial_facts(
            type(self.task).__name__, self.task.initial_facts(state, self.world), state
        )
        if shared := facts.keys() & state.ledger.facts.keys():
            raise ValueError(f"The task and a rule both keep the fact {min(shared)!r}. Rename one.")
        state = with_facts(state, facts)
        return replace(with_looks(state, self._fixed_look), canvas=self._blank_canvas(state))

    def _blank_canvas(self, state: WorldState) -> dict[str, Tensor]:
        if not self.has_pixels:
            return {}
        return self.vision.blank_canvas(state, self.settings.view, self.settings.image_size)

    def _example(self) -> WorldState:
        zero = torch.zeros(1, dtype=torch.long, device=self.device)
        return self._start(zero, zero)


def with_looks(state: WorldState, looks: Tensor | None) -> WorldState:
    return (
        state if looks is None else replace(state, look=torch.where(looks < 0, state.look, looks))
    )
