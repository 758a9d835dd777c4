"""A whole step in kernels, where the dynamics, every rule and the task have one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from marionette_env.envs.fused_engine import HUNT, FusedEngine
from marionette_env.envs.observation import TIMING_LIMIT
from marionette_env.envs.stepping import FrameHook, Stepper
from marionette_env.envs.watcher import Outcome
from marionette_env.fused import records, settling
from marionette_env.fused.observation import observe_rows
from marionette_env.fused.rules import ADMIT, CHOOSE, MOVE
from marionette_env.state.world_state import WorldState
from marionette_env.tasks import Hunt
from marionette_env.threads import over_rows


@dataclass
class FusedStepper(Stepper):
    engine: FusedEngine

    def __post_init__(self) -> None:
        self.hunt, self.probes = None, self.observer.probes.numpy()
        if type(self.task) is Hunt:
            self.hunt = np.array([tuple(getattr(self.task, n) for n in HUNT.names or ())], HUNT)
        self.command_tokens = self.engine.gate.command_tokens.numpy()

    def observe(self, state: WorldState) -> Tensor:
        seen = np.empty((state.rows, *self.observer.space.shape), np.float32)
        constants = (self.engine.tables, self.probes, TIMING_LIMIT)
        over_rows(partial(observe_rows, *constants, records.pack(state), seen), state.rows)
        for name, field in self.task.observe(state, self.engine.world).items():
            seen[:, self.observer.fields[name]] = field.values.numpy()
        return torch.from_numpy(seen)

    def play(
        self,
        state: WorldState,
        commands: Tensor,
        frames: int,
        hooks: Sequence[FrameHook] = (),
        may_wait: bool = True,
    ) -> tuple[WorldState, Outcome]:
        engine = self.engine
        if self.hunt is None or engine.mover is None or engine.chain.records is None:
            return super().play(state, commands, frames, hooks, may_wait)
        was_running, tokens = ~state.ended.numpy(), self.command_tokens[commands.numpy()]
        score = settling.new_score(len(engine.chain.rules), state.rows)

        def tallied(name: str) -> Tensor:
            return torch.from_numpy(score.tally[name].copy())

        for count in [1] * frames if hooks else [frames]:
            state = self._advance(state, tokens, count, score)
            for hook in hooks:
                hook(state, commands, tallied("frame_reward"), tallied("plays"))
        terminated = torch.from_numpy(was_running & state.ended.numpy())
        moved = zip(engine.chain.rules, score.corrections, strict=True)
        return state, Outcome(
            tallied("reward"),
            terminated,
            torch.zeros_like(terminated),
            tallied("success"),
            tallied("diverged"),
            {rule.name: torch.from_numpy(metres) for rule, metres in moved},
        )

    def _advance(
        self, state: WorldState, tokens: np.ndarray, frames: int, score: settling.Score
    ) -> WorldState:
        engine, start = self.engine, records.pack(state)
        spare = [records.empty_like(start) for _ in range(min(frames, 2))]
        old = engine.mover.memory_type(
            **{name: each.numpy() for name, each in state.memory.items()}
        )
        memory = type(old)(*(np.empty(each.shape, each.dtype) for each in old))
        settle = partial(settling.settle_rows, engine.tables, engine.chain.records, self.hunt)

        def play(first: int, last: int) -> None:
            for source, target in zip(old, memory, strict=True):
                target[first:last] = source[first:last]
            before = start
            for frame in range(frames):
                after = spare[frame % 2]
                engine.mover.advance(
                    memory, before, after, tokens, CHOOSE | ADMIT | MOVE, first, last
                )
                settle(before, after, score, first, last)
                before = after

        over_rows(play, state.rows)
        tensors = {name: torch.from_numpy(each) for name, each in memory._asdict().items()}
        return records.unpack(spare[(frames - 1) % 2], replace(state, memory=tensors))
