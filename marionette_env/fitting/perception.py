"""Fits a perception network to frames that are drawn from recorded states as the fit goes on."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from marionette_env import writing
from marionette_env.checks import LearningRate, Record, Share, whole_number
from marionette_env.data import Recording
from marionette_env.engine import memory
from marionette_env.engine.settings import Settings
from marionette_env.fitting import loop
from marionette_env.fitting.ordering import arranged
from marionette_env.fitting.process_group import ProcessGroup
from marionette_env.perception.filming import Filmer
from marionette_env.perception.reader import PERCEPTION_FILE, Perception, PerceptionSizes
from marionette_env.perception.restaging import restaged
from marionette_env.perception.spoiling import softened, spoiled
from marionette_env.precision import has_fast_bfloat16, in_bfloat16
from marionette_env.worlds.folder import MANIFEST_FILE, find_painter, load_world

FIT_FOLDER = "fit-perception"
FIRST_STEPS = 2000  # that are drawn before the first update
BARE_STEPS = 8  # of each episode, that are also drawn with a body left out
# Beside the loss of all fields. Horns are a few pixels, and would be the last thing learned.
READABLE_WEIGHT, HORNS_WEIGHT = 2.0, 3.0


class PerceptionConfig(Record):
    """The keys of a preset of ``marionette fit perception``."""

    network: PerceptionSizes  # the table ``[network]``
    pictures: Literal["painted", "game"]  # who draws the frames: the painter, or the world's game
    epochs: Annotated[float, Field(ge=1, le=1000)]  # frames that are learned from, for each new one
    replay_steps: PositiveInt  # the latest frames that minibatches come from
    batch_size: Annotated[int, Field(ge=2, le=2**16)]  # frames in a minibatch
    learning_rate: LearningRate  # the peak of the schedule
    weight_decay: NonNegativeFloat  # the optimiser's weight decay
    softened_share: Share  # of a minibatch, that gets mild blur and noise
    spoiled_share: Share  # frames that are added to a minibatch, and spoiled past reading


class _Reel(NamedTuple):
    """Frames are uint8 ``(frames, 3, size, size)``, after black ones, as an env's stack begins."""

    frames: Tensor
    labels: Tensor
    bare: Tensor  # a few of ``frames``, with a body left out
    bare_from: int  # the place of their first in ``frames``


class _Take(NamedTuple):
    recording: Recording
    episode: int
    first: int  # frame
    steps: int


def fit_network(
    recordings: Sequence[Recording],
    out: Path,
    painter: str | os.PathLike[str] | None,
    config: PerceptionConfig,
    budget: loop.Budget,
    seed: int,
    device: torch.device,
    should_stop: Callable[[], bool],
) -> loop.Progress:
    whole_number("seed", seed, 0, 2**32 - 1)
    with writing.locked(out):
        folder, is_world = out / FIT_FOLDER, (out / MANIFEST_FILE).is_file()
        if (out / PERCEPTION_FILE).exists() and not folder.is_dir():
            raise ValueError(f"{out} already has a perception network. Choose another --out.")
        if writing.holds_files(out) and not (is_world or folder.is_dir()):
            raise ValueError(f"{out} holds files that are not a world. Choose another --out.")
        world = load_world(out.resolve()) if is_world else None
        recordings = arranged(recordings, loop.stored_identity(folder).get("recordings", ()), world)
        painter_folder = None
        if config.pictures == "painted":
            own = world and not painter and world.painter_folder
            painter_folder = own or find_painter(painter or "arena")
        elif not recordings[0].world.manifest.game:
            raise ValueError("This world has no game to draw pictures. Use pictures=painted.")
        painter_hash = replace(recordings[0].world, painter_folder=painter_folder).painter_hash
        identity = loop.identify(folder, config, seed, recordings, painter=painter_hash)
        if not any(recordings):
            raise ValueError(
                "The recordings hold no episodes. Record some with `marionette record`."
            )
        size = config.replay_steps * 3 * config.network.image_size**2
        memory.check_total(size, torch.device("cpu"), "This fit", "Lower replay_steps with --set.")
        filmers = {
            each: Filmer(
                replace(each.world, painter_folder=painter_folder).to(device),
                Settings(denoising_steps=0),
                config.pictures,
                config.network,
                each.read(0, 0, 1),
            )
            for each in filter(None, recordings)
        }
        job = _PerceptionJob(filmers, out, config, seed)
        return loop.run(job, folder, identity, budget, should_stop)


class _PerceptionJob:
    """The episodes at hand depend on the step alone, so a resumed fit draws them again."""

    def __init__(
        self, filmers: dict[Recording, Filmer], out: Path, config: PerceptionConfig, seed: int
    ) -> None:
        """Each recording has its own terrain, and so its own filmer."""
        self.filmers, self.out, self.config, self.seed = filmers, out, config, seed
        filmer = next(iter(filmers.values()))
        self.group, self.device = ProcessGroup(filmer.world.device), filmer.world.device
        self.coming, self.at_hand = self._takes(), deque[_Take]()
        self.films: deque[_Reel] = deque()  # of the oldest of those at hand
        self.steps_taken = self.steps_at_hand = 0
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.perception = Perception(config.network, filmer.fields, filmer.labeller.choices)
        self.model = self.perception.network.train()
        self._advance(0)
        self.model.calibrate(torch.cat([film.labels for film in self.films]))
        self.model.to(self.device)
        rates: dict[str, Any] = {"lr": config.learning_rate, "weight_decay": config.weight_decay}
        self.optimisers = [
            torch.optim.AdamW(self.model.parameters(), betas=(0.9, 0.99), fused=True, **rates)
        ]

    def loss(self, step: int, spent: float) -> Tensor:
        self._advance(step)
        config, rng = self.config, np.random.default_rng([self.seed, 1, step])
        ends, count = np.cumsum([take.steps for take in self.at_hand]), config.batch_size
        drawn = rng.integers(ends[-1], size=count)
        stacks, labels = [], []
        for index, place in zip(np.searchsorted(ends, drawn, side="right"), drawn, strict=True):
            film, at = self.films[index], ends[index] - 1 - place
            stacks.append(film.frames[at : at + config.network.frames])
            labels.append(film.labels[at])
        batch, true = torch.stack(stacks), torch.stack(labels)
        if soft := round(config.softened_share * count / 2):
            batch[:soft] = softened(batch[:soft], rng)
            whole, bare, true[-soft:] = self._with_bare(soft, rng)
            batch[-soft:] = softened(whole, rng, bare)
        if unreadable := round(config.spoiled_share * count):
            whole, bare, _ = self._with_bare(unreadable, rng)
            batch = torch.cat([batch, spoiled(whole, rng, bare)])
        with in_bfloat16(self.device, has_fast_bfloat16(self.device)):
            outputs = self.model(batch.flatten(1, 2).to(self.device))
        is_readable = (torch.arange(len(batch), device=self.device) < count).float()
        surprise = F.binary_cross_entropy_with_logits(outputs[:, -1], is_readable)
        read, true = outputs[:count], true.to(self.device)
        at = self.model.places["broken"]
        horns = F.binary_cross_entropy_with_logits(read[:, at], true[:, at], reduction="sum")
        extra = READABLE_WEIGHT * surprise + HORNS_WEIGHT * horns / count
        return self.model.loss(read, true) + extra

    def _with_bare(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Stacks, the same with a body left out, and their labels."""
        stacks, bare, labels, frames = [], [], [], self.config.network.frames
        for index in rng.integers(len(self.films), size=count):
            film = self.films[index]
            at = int(rng.integers(len(film.bare) - frames + 1))
            stacks.append(film.frames[film.bare_from + at :][:frames])
            bare.append(film.bare[at : at + frames])
            labels.append(film.labels[film.bare_from + at])
        return torch.stack(stacks), torch.stack(bare), torch.stack(labels)

    def carried(self) -> dict[str, Tensor]:
        return {}

    def take_up(self, carried: dict[str, Tensor]) -> None:
        pass

    def validate(self, writer: SummaryWriter, step: int) -> None:
        """Nothing is held out. ``marionette report`` measures it on new episodes."""

    def export(self) -> None:
        self.perception.save(self.out)

    def _takes(self) -> Iterator[_Take]:
        """Every episode in a random order, and then again from other first frames."""
        skip = self.config.network.frame_skip
        every = [
            (each, *numbered)
            for each in self.filmers
            for numbered in enumerate(each.frame_counts())
        ]
        for lap in count():
            for index in np.random.default_rng([self.seed, 0, lap]).permutation(len(every)):
                recording, episode, length = every[index]
                first = (lap + int(index)) % min(skip, length)
                yield _Take(recording, episode, first, len(range(first, length, skip)))

    def _advance(self, step: int) -> None:
        config = self.config
        while self.steps_taken < FIRST_STEPS + step * config.batch_size / config.epochs:
            self.at_hand.append(take := next(self.coming))
            self.steps_taken += take.steps
            self.steps_at_hand += take.steps
            while self.steps_at_hand > config.replay_steps and len(self.at_hand) > 1:
                self.steps_at_hand -= self.at_hand.popleft().steps
                if self.films:
                    self.films.popleft()
        while len(self.films) < len(self.at_hand):
            self.films.append(self._filmed(self.at_hand[len(self.films)]))

    def _filmed(self, take: _Take) -> _Reel:
        sizes, filmer = self.config.network, self.filmers[take.recording]
        rng = np.random.default_rng([self.seed, 2, take.episode, take.first])
        episode = take.recording[take.episode]
        episode = replace(episode, frames=restaged(episode.frames, take.recording.world, rng))
        film, black = filmer(episode, take.first), sizes.frames - 1
        body, step = (int(rng.integers(most)) for most in (len(filmer.world.bodies), take.steps))
        begins = max(step - black, 0)
        first, steps = take.first + begins * sizes.frame_skip, step - begins + BARE_STEPS
        bare = filmer.without(body, episode, first, steps)

        def after_black(frames: Tensor, count: int) -> Tensor:
            return F.pad(frames.movedim(-1, 1).contiguous(), (0, 0) * 3 + (count, 0))

        frames = after_black(film.frames, black)
        return _Reel(frames, film.labels, after_black(bare, black - (step - begins)), step)
