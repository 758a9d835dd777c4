"""Wrappers that write episodes to disk as they are played."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from marionette_env.envs.episode_writer import EpisodeWriter
from marionette_env.envs.simulation import Simulation
from marionette_env.viewing.filming import VideoWriter
from marionette_env.wrappers.base import EngineWrapper


class RecordEpisodes(EngineWrapper):
    """Adds every frame of the episodes of ``rows``, or of all, to the recording in ``folder``.

    An episode is written when it ends, or is cut short by a reset, a restore or ``close()``.
    """

    def __init__(self, env: Any, folder: str | os.PathLike[str], rows: Any = None) -> None:
        super().__init__(env, folder=os.fspath(folder), rows=rows)

    def attach(self, simulation: Simulation, closing: ExitStack, **arguments: Any) -> None:
        writer = EpisodeWriter(simulation, Path(arguments["folder"]), arguments["rows"])
        closing.enter_context(simulation.watched_by(writer))


class RecordVideo(EngineWrapper):
    """Streams every frame of ``rows`` to a video per episode in ``folder``, holding none in memory.

    ``views`` are shown side by side, each ``size`` pixels square; by default, the env's own view.
    ``episode_trigger`` is given an env's count of episodes, from 0, and says whether to record it.
    """

    def __init__(
        self,
        env: Any,
        folder: str | os.PathLike[str],
        rows: Any = 0,
        views: Sequence[str] | None = None,
        size: int = 256,
        file_format: str = "mp4",
        episode_trigger: Callable[[int], bool] | None = None,
    ) -> None:
        super().__init__(
            env,
            folder=os.fspath(folder),
            rows=rows,
            views=views,
            size=size,
            file_format=file_format,
            episode_trigger=episode_trigger,
        )

    def attach(self, simulation: Simulation, closing: ExitStack, **arguments: Any) -> None:
        closing.enter_context(simulation.watched_by(VideoWriter(simulation, **arguments)))
