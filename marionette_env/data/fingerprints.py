"""Tells what recordings hold, and whether that is one of the benchmark's published datasets."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import product, zip_longest
from pathlib import Path

from marionette_env import storage
from marionette_env.data.episode import Episode
from marionette_env.data.recording import Recording
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.worlds.folder import BUNDLED, load_world
from marionette_env.worlds.world import TrainingData

MINUTES = (5, 30, 300)
FINGERPRINTS = Path(__file__).with_name("datasets.json")
MOST_DIFFERING = 0.02  # of the episodes; one that differs also moves the cut in the last
SIZE_TOLERANCE = 1e-3
FRAMES_PER_MINUTE = 60 * FRAMES_PER_SECOND

Mark = tuple[str, float]
"""Of an episode: a hash of its whole numbers, and the mean size of its pose's numbers."""


def mark(episode: Episode) -> Mark:
    frames = episode.frames
    whole = (episode.commands, episode.tokens, frames.terrain, frames.look, frames.seed)
    digest = hashlib.sha256(b"".join(each.numpy().astype("<i8").tobytes() for each in whole))
    return digest.hexdigest()[:8], round(float(frames.pose.double().abs().mean()), 5)


def fingerprint(marks: Sequence[Mark]) -> str:
    return hashlib.sha256("".join(digest for digest, _ in marks).encode()).hexdigest()[:16]


def differing_episodes(recording: Recording, marks: list[Mark], world: str, minutes: int) -> int:
    """From a published dataset. Raises the cause if another processor's rounding cannot be it."""
    if recording.world.hash != load_world(world).without_model().hash:
        raise ValueError("it is of another world")
    # Rounding can change the course of an episode, but neither its seed nor the total length.
    stored = storage.read_json(FINGERPRINTS, "datasets")
    published, first = stored[f"{world}-{minutes}"], stored["first_seed"]
    is_whole = sum(recording.frame_counts()) == FRAMES_PER_MINUTE * minutes
    if not is_whole or any(
        recording.read(at, 0, 1).frames.seed[0] != first + at for at in range(len(recording))
    ):
        raise ValueError("an episode was added, deleted, replaced or cut")
    differing = sum(
        ours[0] != theirs[0] or abs(ours[1] - theirs[1]) > SIZE_TOLERANCE
        for ours, theirs in zip_longest(marks, published, fillvalue=("", 0.0))
    )
    if differing > MOST_DIFFERING * len(published):
        raise ValueError(f"it differs in {differing} of the {len(published)} published episodes")
    return differing


def describe(recordings: Sequence[Recording]) -> TrainingData:
    marks, name = [mark(episode) for each in recordings for episode in each], None
    minutes = sum(sum(each.frame_counts()) for each in recordings) / FRAMES_PER_MINUTE
    for world, size in product(BUNDLED, MINUTES):
        if len(recordings) == 1 and minutes == size:
            with suppress(ValueError):
                differing_episodes(recordings[0], marks, world, size)
                name = f"{world}-{size}"
    return TrainingData(name=name, minutes=minutes, fingerprint=fingerprint(marks))
