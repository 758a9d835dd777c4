"""Films chosen rows of a simulation, one video for each episode."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from marionette_env import writing
from marionette_env.checks import one_of
from marionette_env.engine import inputs
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.watcher import Outcome, Watcher
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.trees import take_rows
from marionette_env.state.world_state import WorldState
from marionette_env.viewing.panels import Panels
from marionette_env.viewing.video import FORMATS, open_video

MAX_FILMED_ROWS = 64  # each has an ffmpeg process


@dataclass
class _Film:
    """Its file is opened at the second frame, so an episode that is never played leaves none."""

    first_frame: np.ndarray
    closing: ExitStack
    write: Callable[[np.ndarray], None] | None = None


class VideoWriter(Watcher):
    def __init__(
        self,
        simulation: Simulation,
        folder: str | Path,
        rows: Any,
        views: Sequence[str] | None,
        size: int,
        file_format: str,
        episode_trigger: Callable[[int], bool] | None,
    ) -> None:
        known = simulation.skeleton_engine.renderer.views
        if views is None:
            views = [simulation.settings.view if simulation.settings.view in known else known[0]]
        views = [views] if isinstance(views, str) else list(views) or known
        chosen = inputs.some_rows(rows, simulation.rows, simulation.device, MAX_FILMED_ROWS)
        self.panels = {row: Panels(simulation, views, size) for row in chosen.tolist()}
        self.suffix = one_of("file_format", file_format, [suffix[1:] for suffix in FORMATS])
        if not (episode_trigger is None or callable(episode_trigger)):
            raise ValueError("episode_trigger must be a function, like lambda n: n % 10 == 0.")
        self.folder, self.episode_trigger = Path(folder).absolute(), episode_trigger
        writing.holds_files(self.folder)
        self.films: dict[int, _Film] = {}
        self.episodes: Counter[int] = Counter()
        self.played: set[int] = set()

    def start(self, state: WorldState, mask: Tensor) -> None:
        for row, panels in self.panels.items():
            if mask[row]:
                self._finish(row)
                if self.episode_trigger is None or self.episode_trigger(self.episodes[row]):
                    panels.canvas = {}
                    self.films[row] = _Film(self._draw(state, row), ExitStack())

    def frame(self, state: WorldState, commands: Tensor, rewards: Tensor, plays: Tensor) -> None:
        self.played.update(row for row in self.panels if plays[row])
        for row, film in self.films.items():
            if not plays[row]:
                continue
            if film.write is None:
                name = f"row-{row}-episode-{{}}.{self.suffix}"
                path = film.closing.enter_context(
                    writing.claim(self.folder, name, self.episodes[row])
                )
                video = open_video(path, film.first_frame.shape, FRAMES_PER_SECOND)
                film.write = film.closing.enter_context(video)
                film.write(film.first_frame)
            film.write(self._draw(state, row))

    def step(self, outcome: Outcome) -> None:
        for row in self.panels:
            if outcome.terminated[row] or outcome.truncated[row]:
                self._finish(row)

    def close(self) -> None:
        for row in self.panels:
            self._finish(row)

    def _draw(self, state: WorldState, row: int) -> np.ndarray:
        return self.panels[row].draw(take_rows(replace(state, memory={}, canvas={}), [row]))

    def _finish(self, row: int) -> None:
        self.episodes[row] += row in self.played
        self.played.discard(row)
        if film := self.films.pop(row, None):
            film.closing.close()
