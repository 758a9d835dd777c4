"""The finished measures of a scorecard that is under way, so that it can be resumed."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from marionette_env import storage, writing
from marionette_env.checks import Record
from marionette_env.flat.real_env import RealEnv
from marionette_env.scorecard.protocol import SEED

PROGRESS_FILE = "progress.json"

Measure = Callable[[np.random.Generator], Any]


class _Stored(Record):
    identity: dict[str, Any]
    figures: dict[str, Any]
    generator: dict[str, Any]  # the state in which the last measure left it
    seconds: float
    real_steps: int


class Progress:
    """All measures draw from one generator, so it is saved with them."""

    def __init__(self, folder: Path, identity: dict[str, Any]) -> None:
        self.path, self.identity = folder / PROGRESS_FILE, identity
        self.figures: dict[str, Any] = {}
        self._rng, self.started = np.random.default_rng(SEED), time.monotonic()
        self._uncounted = RealEnv.steps_taken
        if not self.path.is_file():
            writing.check_empty(folder)
            return
        stored = _Stored.parse(
            storage.read_json(self.path, "scorecard-progress"), f"{self.path} is damaged"
        )
        for name, value in identity.items():
            if stored.identity.get(name) != value:
                raise ValueError(
                    f"{folder} holds an unfinished scorecard that differs in its {name}. Resume it "
                    "as it was started, delete it, or choose another --out."
                )
        self.figures, self._rng.bit_generator.state = stored.figures, stored.generator
        self.started -= stored.seconds
        self._uncounted -= stored.real_steps

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def real_steps(self) -> int:
        """That the measures have taken in a flat world's real env."""
        return RealEnv.steps_taken - self._uncounted

    def take(self, measures: dict[str, Measure]) -> None:
        """Those that are left, in turn."""
        try:
            self._save()
            for name, measure in measures.items():
                if name not in self.figures:
                    self.figures[name] = measure(self._rng)
                    self._save()
        finally:
            if not self.figures:  # so that a model which fails at once leaves no folder
                self.path.unlink(missing_ok=True)

    def _save(self) -> None:
        stored = _Stored(
            identity=self.identity,
            figures=self.figures,
            generator=dict(self._rng.bit_generator.state),
            seconds=self.seconds,
            real_steps=self.real_steps,
        )
        storage.write_json(self.path, "scorecard-progress", dict(stored))
