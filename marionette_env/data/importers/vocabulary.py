"""A body's moves, from the action labels in its recordings."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from marionette_env.state.bodies import MAX_MOVES, Move

PERIODS = range(6, 65)  # frames
LEAST_RUNS = 3
REGULAR_SHARE = 0.6
NUMBER_PREFIX = "token_"
FEW_TOKENS = 64  # numbers below it are kept, however many of them go unused

Numbering = tuple[str, ...] | None


def moves_from_labels(
    episodes: Iterable[np.ndarray], numberings: Collection[Numbering]
) -> tuple[tuple[Move, ...], bool]:
    """The moves, and whether the source's numbers had to be given up.

    ``numberings`` are the takes' ``Track.numbered``. Without numbers to keep, the commonest come
    first, after any named idle. Past the limit, the rarest are left out.
    """
    frames: Counter[str] = Counter()
    runs: dict[str, Counter[int]] = defaultdict(Counter)
    for labels in episodes:
        frames.update(labels.tolist())
        firsts = np.flatnonzero(labels[1:] != labels[:-1]) + 1
        for label, length in zip(labels[firsts].tolist(), np.diff(firsts).tolist(), strict=False):
            runs[label][length] += 1
    names = sorted(frames, key=lambda name: (name != "idle", -frames[name], name))[:MAX_MOVES]
    kept = _numbered(frames, numberings)
    moves = tuple(Move(name=name, repeats_after=_period(runs[name])) for name in kept or names)
    return moves, not kept and any(each is not None for each in numberings)


def _numbered(labels: Collection[str], numberings: Collection[Numbering]) -> Sequence[str]:
    """The labels by their numbers, if all takes agree on those and few numbers go unused."""
    if None in numberings:
        return ()
    longest = max(filter(None, numberings), key=len, default=())
    if not longest:
        numbers = [int(label.removeprefix(NUMBER_PREFIX)) for label in labels]
        if min(numbers) < 0 or max(numbers) >= min(max(FEW_TOKENS, 2 * len(numbers)), MAX_MOVES):
            return ()
        return [f"{NUMBER_PREFIX}{number}" for number in range(max(numbers) + 1)]
    agree = all(each and each == longest[: len(each)] for each in numberings)
    return longest if agree and len(set(longest)) == len(longest) <= MAX_MOVES else ()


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
