"""The running episodes of any engine."""

import atexit
import secrets
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from marionette_env.engine import memory
from marionette_env.engine.step import FrameHook, Outcome
from marionette_env.envs import capacity, inputs
from marionette_env.envs.protocol import Engine
from marionette_env.envs.snapshot import Snapshot
from marionette_env.envs.watcher import Watcher
from marionette_env.state import rows as trees

SomeEngine = TypeVar("SomeEngine", bound=Engine)
State = TypeVar("State", bound=Any)


class Batch(Generic[SomeEngine, State]):
    """Rows stand still from the frame at which their episode ends until they are reset."""

    def __init__(self, rows: int, engine: SomeEngine) -> None:
        self.rows, self.engine, self.device = rows, engine, engine.device
        self.row_bytes = capacity.bytes_per_row(engine)
        memory.check_fits(rows, self.row_bytes, self.device)
        self.may_wait = True  # for the device: to look for a rule's NaN, or for rows to draw
        self.frame_hooks: list[FrameHook] = []
        self.watchers: list[Watcher] = []
        self._state: State | None = None

    @property
    def state(self) -> State:
        if self._state is None:
            raise inputs.not_started()
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        self._state = state

    def reset(
        self, seeds: Sequence[int | None] | None = None, mask: Tensor | None = None, **options: Any
    ) -> None:
        """Restart the rows in ``mask``, or all. A row with no seed goes on to its next episode."""
        given = self.engine.start_options(self.rows, **options)
        if self._state is None:
            if mask is not None and not mask.all():
                raise inputs.not_started()
            seed = secrets.randbits(62) + torch.arange(self.rows, device=self.device)
            episode = torch.ones_like(seed)  # only an episode that was given a seed is the 0th
        else:
            seed, episode = self._state.seed, self._state.episode + 1
        if seeds is not None:
            bits = np.array([each or 0 for each in seeds], np.uint64).view(np.int64)
            keeps = torch.tensor([each is None for each in seeds], device=self.device)
            seed = torch.where(keeps, seed, torch.from_numpy(bits).to(self.device))
            episode = episode * keeps
        given |= {"seed": seed, "episode": episode}
        if mask is None or self._state is None:
            fresh = self.engine.start(**given)
        elif self.device.type != "cpu":  # finding the rows would wait for the device
            fresh = trees.where_rows(mask, self.engine.start(**given), self._state)
        elif len(rows := mask.nonzero()[:, 0]):
            fresh = _put_rows(self._state, rows, self.engine.start(**trees.take_rows(given, rows)))
        else:
            return
        self._state = fresh
        for watcher in self.watchers:
            watcher.start(fresh, torch.ones_like(fresh.ended) if mask is None else mask)

    def step(self, actions: Tensor) -> Outcome:
        """``actions`` ``(rows, ...)`` must be valid."""
        frames: list[tuple] = []
        hooks = (
            [*self.frame_hooks, lambda *f: frames.append(f)] if self.watchers else self.frame_hooks
        )
        self._state, outcome = self.engine.step(self.state, actions, hooks, self.may_wait)
        # Only now, so that they see nothing of a step that raised.
        for watcher in tuple(self.watchers):
            for frame in frames:
                watcher.frame(*frame)
            watcher.step(outcome)
        return outcome

    def observe(self, most: int | None = None) -> Any:
        """A new tensor with a row for each episode, or a dict of those. See ``Engine.observe``."""
        self._state, observation = self.engine.observe(self.state, self.may_wait, most)
        return observation

    def observe_ended(self, ended: Tensor) -> Any:
        """Like ``observe``, but it need only hold in the rows that have ``ended``."""
        return self.observe() if self.may_wait else self.engine.glimpse(self.state, ended)

    @property
    def works_unseen(self) -> bool:
        """Whether ``perform`` runs in one piece on the device. What looks on does so from the
        host, between frames."""
        return self.device.type != "cpu" and not (self.watchers or self.frame_hooks)

    def perform(
        self, work: Callable[..., Any], *options: Hashable, compiles: bool = True, **given: Tensor
    ) -> Any:
        """``work(batch, *options, **given)``. If it ``works_unseen``, that batch may not wait, and
        the caller must make the checks that it therefore leaves out."""
        if not self.works_unseen:
            return work(self, *options, **given)

        def as_function(tensors: dict[str, Any]) -> dict[str, Any]:
            batch = object.__new__(Batch)
            vars(batch).update(vars(self), may_wait=False, _state=tensors["state"])
            results = work(batch, *options, **tensors["given"])
            return {"results": results, "state": batch.state}

        tensors = {"state": self.state, "given": given}
        done = self.engine.graphs.run((work, *options), as_function, tensors, compiles)
        self._state = done["state"]
        return done["results"]

    def info(self, outcome: Outcome) -> dict[str, Tensor]:
        """The info of the step that gave ``outcome``, each ``(rows,)``."""
        return self.engine.info(self.state, outcome)

    def first_info(self) -> dict[str, Tensor]:
        """The same keys, before any step."""
        zeros, flags = torch.zeros(self.rows, device=self.device), self.state.ended & False
        return self.info(Outcome(zeros, flags, flags, flags, flags, defaultdict(lambda: zeros)))

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """For a step and what follows it. What a watcher has seen cannot be taken back."""
        before = self._state
        try:
            yield
        except BaseException:
            if not self.watchers:
                self._state = before
            raise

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
        chosen = inputs.row_indices(rows, self.rows, self.device)
        return Snapshot(trees.take_rows(self.state, chosen), *self.engine.identity)

    def adopt(self, snapshot: Snapshot, rows: int | None = None) -> State:
        """The state of ``snapshot``, checked and fitted to this env, to fill ``rows`` rows."""
        if not isinstance(snapshot, Snapshot):
            raise ValueError(
                f"Expected a Snapshot from get_state(), got {type(snapshot).__name__}."
            )
        world_hash, dynamics, split = self.engine.identity
        if (snapshot.world_hash, snapshot.dynamics) != (world_hash, dynamics):
            raise ValueError(
                f"The snapshot is of world {snapshot.world_hash:.12} with dynamics="
                f"{snapshot.dynamics!r}, but this env has world {world_hash:.12} with dynamics="
                f"{dynamics!r}. Restore it in an env made like the one it came from."
            )
        if snapshot.split != split:
            raise ValueError(
                f"The snapshot is of the {snapshot.split} split, whose terrain is not this env's. "
                f"Restore it in an env made with split={snapshot.split!r}."
            )
        if rows is not None and len(snapshot) not in (1, rows):
            raise ValueError(
                f"The snapshot has {len(snapshot)} envs, but {rows} are to be set. Pass rows= of "
                "the same length, or index the snapshot: a snapshot of one env fills any number."
            )
        return self.engine.adopt(snapshot.state)

    def set_state(self, snapshot: Snapshot, rows: Any = None) -> None:
        """Put ``snapshot`` into ``rows``, or into all. A snapshot of one row fans out."""
        chosen = inputs.row_indices(rows, self.rows, self.device)
        incoming = self.adopt(snapshot, len(chosen))
        if self._state is None:
            if len(chosen.unique()) != self.rows:
                raise inputs.not_started()
            self.reset()
        self._state = trees.map_tensors(
            lambda old, new: old.index_put((chosen,), new), self.state, incoming
        )
        for watcher in self.watchers:
            watcher.start(
                self.state, torch.zeros_like(self.state.ended).index_fill(0, chosen, True)
            )


def _put_rows(state: State, rows: Tensor, fresh: State) -> State:
    """On the CPU. The memory, which is most of a state and is lent to nobody, changes in place."""
    chosen = rows.numpy()

    def put(old: Tensor, new: Tensor, copy: bool = True) -> Tensor:
        # In NumPy, since torch would wake its threads, and they would spin beside the kernels'.
        array = trees.as_numpy(old).copy() if copy else trees.as_numpy(old)
        array[chosen] = trees.as_numpy(new)
        return trees.from_numpy(array, old.dtype)

    result = trees.map_tensors(put, replace(state, memory={}), fresh)
    return replace(
        result, memory=trees.map_tensors(partial(put, copy=False), state.memory, fresh.memory)
    )
