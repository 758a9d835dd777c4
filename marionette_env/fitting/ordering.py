"""Orders recordings by what they hold, so that a fit is the same however they are listed."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from marionette_env import storage
from marionette_env.data import Recording
from marionette_env.worlds.splits import has_test_terrain
from marionette_env.worlds.world import World


def in_order(recordings: Sequence[Recording]) -> list[Recording]:
    """The first is the one that gives a fitted world its bodies, terrain and starts."""
    ranks = {each: _rank(each) for each in recordings}
    counts = Counter(ranks.values())

    def content(recording: Recording) -> list[str]:
        is_tied = counts[ranks[recording]] > 1  # only then is it worth reading every file
        return [storage.file_hash(path) for path in recording.paths if is_tied]

    return sorted(recordings, key=lambda each: (ranks[each], content(each)))


def arranged(
    recordings: Sequence[Recording], begun: Sequence[Any] = (), world: World | None = None
) -> list[Recording]:
    """In order, and seen from ``world``, or else from the world of the first.

    ``begun`` has the fingerprints in a checkpoint. A fit goes on in the order that it began with.
    """
    ordered, places = in_order(recordings), list(begun)
    if world is None:
        leaders = (each for each in ordered if begun and each.fingerprint() == begun[0])
        world = next(leaders, ordered[0]).world

    def take_place(recording: Recording) -> int:
        if not places or (fingerprint := recording.fingerprint()) not in places:
            return len(places)
        places[place := places.index(fingerprint)] = None
        return place

    return sorted((each.seen_from(world) for each in ordered), key=take_place)


def _rank(recording: Recording) -> tuple:
    world = recording.world
    return (
        # Clusters can read any motion, and labels can read a game's moves, but not the reverse.
        -len(world.codebooks),
        world.manifest.game is not None,
        # The world then has that terrain, by which it is known to have no test split.
        not has_test_terrain(world),
        -sum(len(body.moves) for body in world.bodies),
        -sum(recording.frame_counts()),
        len(recording),
        world.hash,
    )
