"""The running episodes of any world: an engine, and the one state that it is stepping."""

import atexit
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env import migrations
from marionette_env.engine import inputs, memory
from marionette_env.engine.protocol import Engine, Observation
from marionette_env.engine.runner import PlanEntry
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.engine.step import FrameCallback, Outcome
from marionette_env.envs import capacity, stepping
from marionette_env.envs.engines import make_engine
from marionette_env.envs.snapshot import Snapshot, adopt
from marionette_env.envs.stepping import Info, Mode, StepResult
from marionette_env.envs.watcher import Watcher
from marionette_env.flat.true_env import TrueFlatEngine
from marionette_env.flat.world import FlatWorld, NeedsSkeletons
from marionette_env.isolation import isolated
from marionette_env.rules import Rule, RuleSpec
from marionette_env.state import trees
from marionette_env.worlds.folder import has_bundled_painter
from marionette_env.worlds.world import World


class Simulation:
    """Holds the running state of a batch, which has one row for each env.

    Rows stand still from the frame at which their episode ends until they are reset.
    """

    def __init__(
        self,
        rows: int,
        settings: Settings,
        max_episode_steps: int | None = None,
        gives_tensors: bool = False,
    ) -> None:
        """``gives_tensors`` is ``output="torch"``: results stay on the device, so "auto" takes any
        GPU, and the host never waits for it."""
        self._arguments = {"max_episode_steps": max_episode_steps, "gives_tensors": gives_tensors}
        engine = make_engine(settings, rows, max_episode_steps, gives_tensors)
        self.engine: Engine = engine
        self.world: World | FlatWorld = engine.world
        self.rows, self.device = engine.rows, engine.device
        self.row_bytes = capacity.bytes_per_row(engine)
        memory.check_fits(rows, self.row_bytes, self.device)
        # Whether the host may wait for the device, to read from it.
        self.can_sync = not gives_tensors or self.device.type == "cpu"
        self.watchers: list[Watcher] = []
        self._state: Any = None

    @property
    def state(self) -> Any:
        """A ``WorldState``, or a ``FlatState``."""
        if self._state is None:
            raise inputs.not_started()
        return self._state

    @state.setter
    def state(self, state: Any) -> None:
        self._state = state

    @property
    def settings(self) -> Settings:
        return self.engine.settings

    @property
    def observation_fields(self) -> dict[str, slice]:
        return self.engine.observation_fields

    @property
    def skeleton_engine(self) -> SkeletonEngine:
        """The engine, for what needs bodies, a task or pictures."""
        if not isinstance(self.engine, SkeletonEngine):
            raise NeedsSkeletons()
        return self.engine

    @property
    def real(self) -> TrueFlatEngine | None:
        """The engine, if it steps a user's own env."""
        return self.engine if isinstance(self.engine, TrueFlatEngine) else None

    def reset(
        self,
        seeds: Sequence[int | None] | None = None,
        mask: Tensor | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """Restart the rows in ``mask``, or all. A row with no seed goes on to its next episode."""
        counters = self._next_counters(seeds)
        if mask is None or (self._state is None and mask.all()):
            self._state = self.engine.start(*counters, self.engine.start_options(options or {}))
        else:
            self._state = stepping.restart(self.engine, self.state, mask, counters, options)
        self._tell_of_starts(mask)

    def advance(self, actions: Tensor) -> Outcome:
        """Play valid ``actions`` ``(rows, ...)``, with no reset and no observation."""
        frames, on_frame = self._frame_log()
        self._state, outcome = self.engine.step(self.state, actions, on_frame, self.can_sync)
        self._tell_of_step(frames, outcome)
        return outcome

    def step(self, actions: Tensor, mode: Mode) -> StepResult:
        """A whole step of an interface. If it raises, the state is as it was.

        Unless the caller takes tensors, the result is on the CPU.
        """
        engine = self.engine
        if self.is_graphed:
            step = partial(stepping.step, engine, mode=mode._replace(can_sync=False))
            state, result = engine.graphs.run(mode, step, self.state, actions)
            result = self._fetched(result)
            if self.can_sync:
                stepping.refuse_afterwards(engine, result, mode)
            self._state = state
            return result
        frames, on_frame = self._frame_log()
        mode = mode._replace(can_sync=self.can_sync)
        self._state, result = stepping.step(engine, self.state, actions, mode, on_frame)
        if self.watchers:
            self._tell_of_step(frames, result.outcome)
            self._tell_of_starts(result.restarted)
        return self._fetched(result)

    def restart_as_graph(self, mask: Tensor, most: int | None) -> tuple[Observation, Info]:
        """Restart the rows in ``mask``, and observe. At ``most`` so many need a new picture."""

        def restart(state: Any, mask: Tensor) -> tuple[Any, Any]:
            state = stepping.restart(engine, state, mask)
            state, seen = engine.observe(state, False, most)
            return state, {
                "seen": seen,
                "info": stepping.masked(stepping.first_info(engine, state), mask),
            }

        engine = self.engine
        self._state, first = engine.graphs.run(
            ("restart", most), restart, self.state, mask, compiles=False
        )
        first = self._fetched(first)
        if self.can_sync:
            engine.refuse_nan_observed(first["seen"])
        return first["seen"], first["info"]

    @property
    def is_graphed(self) -> bool:
        """Whether a step runs in one piece on the device. Watchers look on from the host."""
        return self.device.type != "cpu" and not self.watchers

    def observe(self) -> Observation:
        self._state, observation = self.engine.observe(self.state, self.can_sync)
        return observation

    def first_info(self) -> Info:
        return stepping.first_info(self.engine, self.state)

    def action_masks(self) -> Tensor:
        return self.engine.action_masks(self.state)

    def watch(self, watcher: Watcher) -> None:
        if self._state is not None:
            watcher.start(self._state, torch.ones_like(self._state.ended))
        self.watchers.append(watcher)

    @contextmanager
    def watched_by(self, watcher: Watcher) -> Iterator[None]:
        """``watcher`` is closed as the block ends, or else as the program does."""
        self.watch(watcher)
        atexit.register(watcher.close)
        try:
            yield
        finally:
            atexit.unregister(watcher.close)
            self.watchers.remove(watcher)
            watcher.close()

    def get_state(self, rows: Any = None) -> Snapshot:
        self.engine.check_savable()
        chosen = inputs.row_indices(rows, self.rows, self.device)
        return Snapshot(trees.take_rows(self.state, chosen), *self.engine.identity)

    def set_state(self, snapshot: Snapshot, rows: Any = None) -> None:
        """Put ``snapshot`` into ``rows``, or into all. A snapshot of one row fans out."""
        chosen = inputs.row_indices(rows, self.rows, self.device)
        incoming = adopt(snapshot, self.engine, len(chosen))
        if self._state is None:
            if len(chosen.unique()) != self.rows:
                raise inputs.not_started()
            self.reset()
        self._state = trees.map_tensors(
            lambda old, new: old.index_put((chosen,), new), self.state, incoming
        )
        self._tell_of_starts(torch.zeros_like(self.state.ended).index_fill(0, chosen, True))

    def execution_plan(self) -> list[PlanEntry]:
        is_named = self.device.type == "cpu" and str(self.settings.device) != "auto"
        return self.engine.execution_plan() + ([] if is_named else self.engine.device_plan())

    def set_temperature(self, temperature: float) -> None:
        engine = self.engine.changed(temperature=temperature)
        if engine.settings.temperature != self.settings.temperature:  # or else keep the graphs
            self.engine = engine

    def install_rule(self, rule: RuleSpec) -> None:
        """Add ``rule``, in place of any rule of the same name. Its facts begin afresh."""
        rules = self._rules()
        made = self.engine.make_rule(rule).beside({each.name: each for each in rules})
        self._change_rules([*rules, made], self._name_of(made))

    def remove_rule(self, name: str) -> None:
        self._change_rules([rule for rule in self._rules() if self._name_of(rule) != name])

    def close(self) -> None:
        self.engine.close()

    def _rules(self) -> list[Rule]:
        return [*map(self.engine.make_rule, self.settings.rules)]

    def _name_of(self, rule: Rule) -> str:
        world: Any = self.world  # rules are typed for the worlds of bodies
        return rule.prepare(world).name

    def _change_rules(self, specs: Iterable[RuleSpec], renewed: str | None = None) -> None:
        engine = self.engine.changed(rules=specs)
        if self._state is not None:
            self._state = engine.with_own_facts(self._state, renewed)
        self.engine = engine

    def _next_counters(self, seeds: Sequence[int | None] | None) -> tuple[Tensor, Tensor]:
        """Each row's seed and episode number. Only an episode that is given a seed is the 0th."""
        if self._state is None:
            seed = secrets.randbits(62) + torch.arange(self.rows, device=self.device)
            episode = torch.ones_like(seed)
        else:
            seed, episode = self._state.seed, self._state.episode + 1
        if seeds is None:
            return seed, episode
        bits = np.array([each or 0 for each in seeds], np.uint64).view(np.int64)
        keeps = torch.tensor([each is None for each in seeds], device=self.device)
        return torch.where(keeps, seed, torch.from_numpy(bits).to(self.device)), episode * keeps

    def _fetched(self, results: Any) -> Any:
        return trees.to_host(results) if self.can_sync and self.device.type != "cpu" else results

    def _frame_log(self) -> tuple[list[tuple], FrameCallback | None]:
        """A list for a step's frames, and what fills it if anyone is watching."""
        frames: list[tuple] = []
        return frames, (lambda *frame: frames.append(frame)) if self.watchers else None

    def _tell_of_starts(self, mask: Tensor | None) -> None:
        if self.watchers and (mask is None or trees.may_be_set(mask)):
            for watcher in self.watchers:
                watcher.start(
                    self.state, torch.ones_like(self.state.ended) if mask is None else mask
                )

    def _tell_of_step(self, frames: list[tuple], outcome: Outcome) -> None:
        """Only after the step, so that watchers see nothing of one that raised."""
        for watcher in tuple(self.watchers):
            for frame in frames:
                watcher.frame(*frame)
            watcher.step(outcome)

    def __getstate__(self) -> dict[str, Any]:
        """Copies carry the settings and the episodes, and find the weights by name and hash."""
        return {
            "rows": self.rows,
            "settings": self.settings,
            **self._arguments,
            "version": 2,
            "snapshot": None if self._state is None else self.get_state(),
        }

    @isolated
    def __setstate__(self, saved: dict[str, Any]) -> None:
        saved = migrations.pickled_simulation(saved, has_bundled_painter(saved["settings"].world))
        arguments = (
            saved[name] for name in ("rows", "settings", "max_episode_steps", "gives_tensors")
        )
        Simulation.__init__(self, *arguments)
        if saved["snapshot"] is not None:
            self.set_state(saved["snapshot"])
