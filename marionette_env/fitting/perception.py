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
from marionette_env.checks import LearningRate, Record, whole_number
from marionette_env.data import Recording
from marionette_env.engine import memory
from marionette_env.engine.settings import Settings
from marionette_env.fitting import loop
from marionette_env.fitting.ordering import arranged
from marionette_env.fitting.process_group import ProcessGroup
from marionette_env.perception.filming import Filmer
from marionette_env.perception.reader import PERCEPTION_FILE, Perception, PerceptionSizes
from marionette_env.precision import has_fast_bfloat16, in_bfloat16
from marionette_env.worlds.folder import MANIFEST_FILE, find_painter, load_world

FIT_FOLDER = "fit-perception"
FIRST_STEPS = 2000  # that are drawn before the first update


class PerceptionConfig(Record):
    """The keys of a preset of ``marionette fit perception``."""

    network: PerceptionSizes  # the table ``[network]``
    pictures: Literal["painted", "game"]  # who draws the frames: the painter, or the world's game
    epochs: Annotated[float, Field(ge=1, le=1000)]  # frames that are learned from, for each new one
    replay_steps: PositiveInt  # the latest frames that minibatches come from
    batch_size: Annotated[int, Field(ge=2, le=2**16)]  # frames in a minibatch
    learning_rate: LearningRate  # the peak of the schedule
    weight_decay: NonNegativeFloat  # the optimiser's weight decay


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
        self.films: deque[tuple[Tensor, Tensor]] = deque()  # of the oldest of those at hand
        self.steps_taken = self.steps_at_hand = 0
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            labeller = filmer.labeller
            self.perception = Perception(config.network, labeller.fields, labeller.choices)
        self.model = self.perception.network.train()
        self._advance(0)
        self.model.calibrate(torch.cat([labels for _, labels in self.films]))
        self.model.to(self.device)
        rates: dict[str, Any] = {"lr": config.learning_rate, "weight_decay": config.weight_decay}
        self.optimisers = [
            torch.optim.AdamW(self.model.parameters(), betas=(0.9, 0.99), fused=True, **rates)
        ]

    def loss(self, step: int, spent: float) -> Tensor:
        self._advance(step)
        ends = np.cumsum([take.steps for take in self.at_hand])
        drawn = np.random.default_rng([self.seed, 1, step]).integers(
            ends[-1], size=self.config.batch_size
        )
        stacks, labels = [], []
        for film, place in zip(np.searchsorted(ends, drawn, side="right"), drawn, strict=True):
            (frames, own), at = self.films[film], ends[film] - 1 - place
            stacks.append(frames[at : at + self.config.network.frames])
            labels.append(own[at])
        with in_bfloat16(self.device, has_fast_bfloat16(self.device)):
            outputs = self.model(torch.stack(stacks).flatten(1, 2).to(self.device))
        return self.model.loss(outputs, torch.stack(labels).to(self.device))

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
            take = self.at_hand[len(self.films)]
            film = self.filmers[take.recording](take.recording[take.episode], take.first)
            before = (0, 0) * 3 + (config.network.frames - 1, 0)  # black, as an env's stack begins
            self.films.append((F.pad(film.frames.movedim(-1, 1).contiguous(), before), film.labels))
