"""Writes a simulation's episodes to a recording as they end."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from marionette_env.data import Recording
from marionette_env.data.recorder import Recorder
from marionette_env.engine import inputs
from marionette_env.envs import bodies
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.watcher import Outcome, Watcher
from marionette_env.state.world_state import WorldState

MAX_RECORDED_ROWS = 4096  # each holds its episode in memory, about 1.7 MB a minute


class EpisodeWriter(Watcher):
    def __init__(self, simulation: Simulation, folder: Path, rows: Any = None) -> None:
        self.simulation = simulation
        self.rows = inputs.some_rows(rows, simulation.rows, simulation.device, MAX_RECORDED_ROWS)
        self.recording = Recording.create(
            folder.absolute(), simulation.skeleton_engine.world, append=True
        )
        self.recorder: Recorder | None = None

    def start(self, state: WorldState, mask: Tensor) -> None:
        if self.recorder is None:
            self.recorder = Recorder(state, self.simulation.skeleton_engine.world, self.rows)
        else:
            self._write(mask[self.rows])
            self.recorder.restart(state, mask)

    def frame(self, state: WorldState, commands: Tensor, rewards: Tensor, plays: Tensor) -> None:
        assert self.recorder is not None
        self.recorder(state, commands, rewards, plays)

    def step(self, outcome: Outcome) -> None:
        self._write((outcome.terminated | outcome.truncated)[self.rows], outcome)

    def close(self) -> None:
        self._write(torch.ones_like(self.rows))

    def _write(self, chosen: Tensor, outcome: Outcome | None = None) -> None:
        if self.recorder is None:
            return
        for kept in (chosen.cpu().bool() & (self.recorder.lengths > 1)).nonzero()[:, 0].tolist():
            row, endings = int(self.rows[kept]), ("diverged", "terminated", "truncated")
            ending = next((e for e in endings if outcome and getattr(outcome, e)[row]), "cut")
            success = bool(outcome and outcome.success[row])
            info = bodies.describe(self.simulation) | {
                "row": row,
                "ending": ending,
                "success": success,
            }
            self.recording.append(self.recorder.episode(kept, info))
            self.recorder.lengths[kept] = 0
