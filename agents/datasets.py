"""The benchmark's fixed recordings, made from seeds and checked against their fingerprints."""

import hashlib
import os
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from pathlib import Path

from marionette_env import storage, writing
from marionette_env.agents.collection import FRAMES_PER_HOUR, record
from marionette_env.agents.seeds import Use, first_row_seed
from marionette_env.checks import one_of
from marionette_env.data import Episode, Recording
from marionette_env.data.recording import RECORDING_FILE
from marionette_env.engine.settings import Settings
from marionette_env.isolation import isolated
from marionette_env.worlds.folder import BUNDLED, load_world

MINUTES = (5, 30, 300)
# Players draw their noise by the batch, so rounds are fixed. Each dataset begins the next larger.
ROUND = 64  # episodes
FINGERPRINTS = Path(__file__).with_name("datasets.json")
MOST_DIFFERING = 0.02  # of the episodes; one that differs also moves the cut in the last
SIZE_TOLERANCE = 1e-3
FRAMES_PER_MINUTE = FRAMES_PER_HOUR // 60
REMEDY = "Make it in a new folder, with an unchanged installation."

Mark = tuple[str, float]
"""Of an episode: a hash of its whole numbers, and the mean size of its pose's numbers."""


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
    published = None if seed else storage.read_json(FINGERPRINTS, "datasets")[name]
    if (out / RECORDING_FILE).is_file() and published:
        return _checked(out, world, minutes, published, f"{out} is not the dataset {name}")
    with writing.new_folder(out, RECORDING_FILE) as folder:
        record_minutes(folder, world, minutes, seed)
        return _checked(folder, world, minutes, published, f"This installation cannot make {name}")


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


def mark(episode: Episode) -> Mark:
    frames = episode.frames
    whole = (episode.commands, episode.tokens, frames.terrain, frames.look, frames.seed)
    digest = hashlib.sha256(b"".join(each.numpy().astype("<i8").tobytes() for each in whole))
    return digest.hexdigest()[:8], round(float(frames.pose.double().abs().mean()), 5)


def _checked(folder: Path, world: str, minutes: int, published: list | None, fault: str) -> Dataset:
    recording, differing = Recording(folder), None
    marks, frames = [mark(episode) for episode in recording], sum(recording.frame_counts())
    if published:
        if recording.world.hash != load_world(world).without_model().hash:
            raise ValueError(f"{fault}: it is of another world. {REMEDY}")
        # Rounding can change the course of an episode, but neither its seed nor the total length.
        seeds = [int(recording.read(at, 0, 1).frames.seed[0]) for at in range(len(recording))]
        first = first_row_seed(Use.RECORDING, 0)
        if frames != FRAMES_PER_MINUTE * minutes or seeds != [*range(first, first + len(seeds))]:
            raise ValueError(f"{fault}: an episode was added, deleted, replaced or cut. {REMEDY}")
        differing = sum(
            ours[0] != theirs[0] or abs(ours[1] - theirs[1]) > SIZE_TOLERANCE
            for ours, theirs in zip_longest(marks, published, fillvalue=("", 0.0))
        )
        if differing > MOST_DIFFERING * len(published):
            raise ValueError(
                f"{fault}: it differs in {differing} of the {len(published)} published episodes. "
                + REMEDY
            )
    fingerprint = hashlib.sha256("".join(digest for digest, _ in marks).encode()).hexdigest()[:16]
    return Dataset(len(marks), frames, fingerprint, differing)
