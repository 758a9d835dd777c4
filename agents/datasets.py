"""The benchmark's fixed recordings, made from seeds and checked against their fingerprints."""

import os
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from marionette_env import writing
from marionette_env.agents.collection import record
from marionette_env.checks import one_of
from marionette_env.data import Recording, fingerprints
from marionette_env.data.fingerprints import FRAMES_PER_MINUTE, MINUTES
from marionette_env.data.recording import RECORDING_FILE
from marionette_env.engine.settings import Settings
from marionette_env.isolation import isolated
from marionette_env.worlds.folder import BUNDLED

# Players draw their noise by the batch, so rounds are fixed. Each dataset begins the next larger.
ROUND = 64  # episodes
REMEDY = "Make it in a new folder, with an unchanged installation."


@dataclass
class Dataset:
    episodes: int
    frames: int
    fingerprint: str  # of all commands and moves
    differing_episodes: int | None  # from the published dataset, if this seed has one


@isolated
def make_dataset(
    out: str | os.PathLike[str], world: str = "arena", minutes: int = 5, seed: int = 0
) -> Dataset:
    """Record it into ``out``, unless that already holds it, and check it."""
    out, name = Path(out), f"{one_of('world', world, BUNDLED)}-{minutes}"
    if minutes not in MINUTES:
        raise ValueError(f"There are datasets of {MINUTES} minutes, and none of {minutes!r}.")
    if (out / RECORDING_FILE).is_file() and not seed:
        return _checked(out, world, minutes, not seed, f"{out} is not the dataset {name}")
    with writing.new_folder(out, RECORDING_FILE) as folder:
        record_minutes(folder, world, minutes, seed)
        return _checked(folder, world, minutes, not seed, f"This installation cannot make {name}")


def record_minutes(folder: Path, world: str, minutes: int, seed: int) -> Recording:
    """Exactly so many. The last episode is cut short."""
    settings = Settings(world=world, dynamics="game", device="cpu")
    frames, counts = FRAMES_PER_MINUTE * minutes, list[int]()
    while sum(counts) < frames:
        recording = record(folder, settings, episodes=ROUND, seed=seed, append=True)
        counts = recording.frame_counts()
    last = next(at for at, total in enumerate(accumulate(counts)) if total >= frames)
    for path in recording.paths[last + 1 :]:
        path.unlink()
    if (kept := frames - sum(counts[:last])) < counts[last]:
        episode = recording.read(last, 0, kept)
        episode.info["success"] &= bool(episode.frames.ledger.health[-1, 0] <= 0)
        recording.add(last, episode)
    return Recording(folder)


def _checked(folder: Path, world: str, minutes: int, is_published: bool, fault: str) -> Dataset:
    recording, differing = Recording(folder), None
    marks = [*map(fingerprints.mark, recording)]
    if is_published:
        try:
            differing = fingerprints.differing_episodes(recording, marks, world, minutes)
        except ValueError as cause:
            raise ValueError(f"{fault}: {cause}. {REMEDY}") from None
    frames = sum(recording.frame_counts())
    return Dataset(len(marks), frames, fingerprints.fingerprint(marks), differing)
