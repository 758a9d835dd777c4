"""A batch of episodes in torch: what all three faces of the env are thin shells over."""

import atexit
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from marionette_env.checks import one_of, whole_number
from marionette_env.envs import inputs
from marionette_env.envs.settings import Settings
from marionette_env.envs.simulator import Simulator, with_looks
from marionette_env.envs.snapshot import Snapshot
from marionette_env.envs.stepping import FrameHook
from marionette_env.envs.vision import MAX_IMAGE_SIZE, VIEWS
from marionette_env.envs.watcher import Outcome, Watcher
from marionette_env.rules import RuleSpec, quantities, resolve_rules
from marionette_env.rules.registry import make_rule
from marionette_env.state import rows as trees
from marionette_env.state.world_state import WorldState


class Simulation(Simulator):
    """Rows stand still from the frame at which their episode ends until they are reset."""

    def __init__(self, rows: int, settings: Settings, max_episode_steps: int | None = None) -> None:
        super().__init__(rows, settings, max_episode_steps)
        self._state: WorldState | None = None
        self.frame_hooks: list[FrameHook] = []
        self.watchers: list[Watcher] = []

    @property
    def state(self) -> WorldState:
        if self._state is None:
            raise inputs.not_started()
        return self._state

    @state.setter
    def state(self, state: WorldState) -> None:
        self._state = state

    def reset(
        self,
        seeds: Sequence[int | None] | None = None,
        mask: Tensor | None = None,
        look: Any = None,
    ) -> None:
        """Restart the rows in ``mask``, or all. A row with no seed goes on to its next episode.

        ``look`` is a name for all rows or a list with one for each, and lasts for this episode.
        """
        looks = inputs.looks(look, self.rows, self.world)
        if self._state is None:
            if mask is not None and not mask.all():
                raise inputs.not_started()
            entropy = secrets.randbits(62)
            seed = entropy + torch.arange(self.rows, device=self.device)
            episode = torch.zeros_like(seed)
        else:
            seed, episode = self._state.seed, self._state.episode + 1
        if seeds is not None:
            given = torch.tensor([-1 if s is None else s for s in seeds], device=self.device)
            seed, episode = torch.where(given < 0, seed, given), episode * (given < 0)
        if mask is None or self._state is None:
            fresh = with_looks(self._start(seed, episode), looks)
        elif self.device.type != "cpu":  # finding the rows would wait for the device
            fresh = trees.where_rows(
                mask, with_looks(self._start(seed, episode), looks), self._state
            )
        elif len(rows := mask.nonzero()[:, 0]):
            looks = None if looks is None else looks.expand(self.rows)[rows]
            fresh = _put_rows(
                self._state, rows, with_looks(self._start(seed[rows], episode[rows]), looks)
            )
        else:
            return
        self._state = fresh
        for watcher in self.watchers:
            watcher.start(fresh, torch.ones_like(fresh.ended) if mask is None else mask)

    def step(self, commands: Tensor) -> Outcome:
        """Play ``frame_skip`` frames under valid int64 ``commands`` ``(rows,)``."""
        frames: list[tuple] = []

        def keep(state: WorldState, *rest: Tensor) -> None:
            frames.append((replace(state, memory={}), *rest))

        hooks = [*self.frame_hooks, keep] if self.watchers else self.frame_hooks
        self._state, outcome = self.play(self.state, commands, hooks)
        # Only now, so that they see nothing of a step that raised.
        for watcher in tuple(self.watchers):
            for frame in frames:
                watcher.frame(*frame)
            watcher.step(outcome)
        return outcome

    def observe(self) -> Any:
        """A new tensor with a row for each episode, or for "state+rgb" a dict of two."""
        if not self.has_pixels:
            return self.stepper.observe(self.state)
        view, size = self.settings.view, self.settings.image_size
        self._state = self.vision.refresh(self.state, view, size, self.may_wait)
        picture = self.vision.picture(self.state, self.settings.view)
        if self.settings.obs_mode == "state+rgb":
            return {"rgb": picture, "state": self.stepper.observe(self.state)}
        return picture

    def render(self, rows: Any = None, view: str | None = None, size: int | None = None) -> Tensor:
        """Pictures of ``rows``, uint8 ``(K, size, size, 3)``. Nothing in the env changes."""
        if view is None:
            unpainted = self.settings.view == "painted" and self.world.painter_folder is None
            view = "control" if unpainted else self.settings.view
        one_of("view", view, VIEWS)
        if size is None:
            size = self.vision.painter.size if view == "painted" else self.settings.image_size
        self.vision.check(view, whole_number("size", size, 8, MAX_IMAGE_SIZE))
        chosen = inputs.row_indices(rows, self.rows, self.device)
        inputs.check_pixels(len(chosen), size)
        canvas = self.state.canvas if size == self.settings.image_size else {}
        state = trees.take_rows(replace(self.state, memory={}, canvas=canvas), chosen)
        return self.vision.picture(self.vision.refresh(state, view, size), view)

    def info(self, outcome: Outcome) -> dict[str, Tensor]:
        """The info of the step that gave ``outcome``, each ``(rows,)``.

        ``is_success`` is always there, since a wrapper may end the episode at any step.
        """
        score = self.state.memory.get("ood_score", torch.zeros_like(outcome.reward))
        info = {
            "is_success": outcome.success,
            "diverged": outcome.diverged,
            "ood_score": score.nan_to_num(),
        }
        for rule in self.engine.chain.rules:
            info |= {f"correction_{rule.name}": outcome.corrections[rule.name]}
            info |= rule.info(self.state)
        return info

    def action_masks(self) -> Tensor:
        return self.engine.gate.obeyed(self.state.ledger, self.settings.frame_skip)

    def ground_height(self, xz: Any) -> Tensor:
        return self.world.terrain.height(
            self.state.terrain, inputs.points(xz, self.rows, self.device)
        )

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

    def install_rule(self, rule: RuleSpec) -> None:
        """Add ``rule``, in place of any rule of the same name. Its facts begin afresh."""
        made = make_rule(rule).beside(
            {each.name: each for each in resolve_rules(self.settings.rules)}
        )
        self._change_rules([*self.settings.rules, made], made.prepare(self.world).name)

    def remove_rule(self, name: str) -> None:
        rules = resolve_rules(self.settings.rules)
        self._change_rules([rule for rule in rules if rule.prepare(self.world).name != name])

    def edit(self, edits: Iterable[str], rows: Any = None) -> None:
        """Make ``edits``, such as "monster.health = 50", in ``rows`` or in all."""
        snapshot = self.get_state(rows)
        everywhere = torch.ones_like(snapshot.state.ended)
        for statement in map(quantities.assignment, edits):
            snapshot.state = quantities.assign(statement, everywhere, snapshot.state, self.world)
        self.set_state(snapshot, rows)

    def get_state(self, rows: Any = None) -> Snapshot:
        chosen = inputs.row_indices(rows, self.rows, self.device)
        return Snapshot(
            trees.take_rows(self.state, chosen), self.world.hash, self.settings.dynamics
        )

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

    def _change_rules(self, specs: Iterable[RuleSpec], renewed: str | None = None) -> None:
        self.use_rules(specs)
        if self._state is not None:
            self._state = self._with_own_facts(self._state, self._example(), renewed)

    def __getstate__(self) -> dict[str, Any]:
        """Copies carry the settings and the episodes, and find the weights by name and hash."""
        return {
            "rows": self.rows,
            "settings": self.settings,
            "max_episode_steps": self.max_episode_steps,
            "may_wait": self.may_wait,
            "snapshot": None if self._state is None else self.get_state(),
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        Simulation.__init__(self, saved["rows"], saved["settings"], saved["max_episode_steps"])
        self.may_wait = saved["may_wait"]
        if saved["snapshot"] is not None:
            self.set_state(saved["snapshot"])


def _put_rows(state: WorldState, rows: Tensor, fresh: WorldState) -> WorldState:
    """On the CPU. The memory, which is most of a state and is lent to nobody, changes in place."""
    chosen = rows.numpy()

    def put(old: Tensor, new: Tensor, copy: bool = True) -> Tensor:
        # In NumPy, since torch would wake its threads, and they would spin beside the kernels'.
        array = old.numpy().copy() if copy else old.numpy()
        array[chosen] = new.numpy()
        return torch.from_numpy(array)

    result = trees.map_tensors(put, replace(state, memory={}), fresh)
    return replace(
        result, memory=trees.map_tensors(partial(put, copy=False), state.memory, fresh.memory)
    )
