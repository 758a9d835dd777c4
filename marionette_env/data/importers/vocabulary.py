"""A body's moves, from the action labels in its recordings."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from marionette_env.state.bodies import MAX_MOVES, Move

PERIODS = range(6, 65)  # frames
LEAST_RUNS = 3
REGULAR_SHARE = 0.6


def moves_from_labels(episodes: Iterable[np.ndarray]) -> tuple[Move, ...]:
    """The commonest first, after any named idle. Past the limit, the rarest are left out."""
    frames: Counter[str] = Counter()
    runs: dict[str, Counter[int]] = defaultdict(Counter)
    for labels in episodes:
        frames.update(labels.tolist())
        firsts = np.flatnonzero(labels[1:] != labels[:-1]) + 1
        for label, length in zip(labels[firsts].tolist(), np.diff(firsts).tolist(), strict=False):
            runs[label][length] += 1
    names = sorted(frames, key=lambda name: (name != "idle", -frames[name], name))[:MAX_MOVES]
    return tuple(Move(name=name, repeats_after=_period(runs[name])) for name in names)


def _period(runs: Counter[int]) -> int:
    """The length of a move that plays a whole number of times whenever it starts; else 0.

    Held for longer, such a move then starts over, and does not freeze on its last frame.
    """
    if runs.total() < LEAST_RUNS:
        return 0
    usual = runs.most_common(1)[0][0]
    # Resampling makes a run a frame longer or shorter.
    whole = sum(count for length, count in runs.items() if (length + 1) % usual <= 2)
    return usual if usual in PERIODS and whole >= REGULAR_SHARE * runs.total() else 0
