"""Fits the painter to recorded states, and the game's or the imported pictures of them."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from marionette_env import writing
from marionette_env.checks import whole_number
from marionette_env.data import Recording
from marionette_env.engine import memory
from marionette_env.fitting import loop
from marionette_env.fitting.footage import Footage, Shot
from marionette_env.fitting.optimisers import make_optimisers
from marionette_env.fitting.ordering import arranged, in_order
from marionette_env.fitting.outlines import trainable_draft
from marionette_env.fitting.painter_config import PainterConfig
from marionette_env.fitting.prefetch import Prefetcher
from marionette_env.fitting.process_group import ALONE, ProcessGroup
from marionette_env.isolation import isolated
from marionette_env.painter import sampler
from marionette_env.painter.folder import load_painter, save_painter
from marionette_env.painter.layers import from_bytes, placed, to_bytes
from marionette_env.painter.textured import Drafted, TexturedNetwork
from marionette_env.precision import has_fast_bfloat16, in_bfloat16
from marionette_env.state.trees import to_device
from marionette_env.worlds.folder import PAINTER_FOLDER, find_painter, load_world, save_world
from marionette_env.worlds.world import World

FIT_FOLDER = "fit-painter"
STREAMS = 16  # batches of clips that take turns, so that consecutive steps see other scenes
VALIDATION_CLIPS, VALIDATION_FRAMES, GRID_COLUMNS = 48, 3, 12
DOUBLED_STREAMS = (5, 13)  # those that show the larger size
ACTIVATION_BYTES, SHOT_BYTES = 1000, 4  # at least, for each pixel


@isolated
def add_painter(
    recordings: Sequence[Recording],
    out: Path,
    config: PainterConfig,
    budget: loop.Budget,
    seed: int = 0,
    group: ProcessGroup = ALONE,
    should_stop: Callable[[], bool] = lambda: False,
    start_from: str | os.PathLike[str] | None = None,
) -> loop.Progress:
    """Add a painter to the world in ``out``. A new ``out`` starts as the bundled world without one.

    The checkpoint, curves and sample grids are in ``out/fit-painter``; calling again goes on.
    ``start_from`` names a painter, or its world, that gives the first weights.
    """
    whole_number("seed", seed, 0, 2**32 - 1)
    with group.writing(out):
        job, identity = _set_up(recordings, out, config, seed, group, start_from)
        return loop.run(job, out / FIT_FOLDER, identity, budget, should_stop)


def refuse_control_painter(
    out: Path, preset: str | None, start_from: str | os.PathLike[str] | None
) -> None:
    """Stored ones still paint, but they cannot be fitted."""
    begun = loop.stored_identity(out / FIT_FOLDER).get("preset")
    if begun and not begun.get("textures"):
        raise ValueError(
            f"{out} holds the fit of a control painter, which cannot be resumed. Its painter still "
            "paints as it was last saved. To fit a textured one, choose another --out."
        )
    if preset == "small":
        raise ValueError(
            "The preset 'small' is of a control painter, which cannot be fitted. Leave out "
            "--preset to fit a textured one."
        )
    if start_from and not isinstance(
        load_painter(find_painter(start_from)).network, TexturedNetwork
    ):
        raise ValueError(
            f"{start_from} is a control painter, which cannot be fitted. Use --start-from arena, "
            "or leave it out."
        )


def _set_up(
    recordings: Sequence[Recording],
    out: Path,
    config: PainterConfig,
    seed: int,
    group: ProcessGroup,
    start_from: str | os.PathLike[str] | None,
) -> tuple["_PainterJob", dict[str, Any]]:
    folder, is_new = out / FIT_FOLDER, not writing.holds_files(out)
    world = load_world(_bundled_like(in_order(recordings)[0].world) if is_new else out.resolve())
    if is_new and any(each.world.manifest.game is None for each in recordings):
        raise ValueError(f"{out} holds no world yet. Run `marionette fit dynamics` into it first.")
    recordings = arranged(recordings, loop.stored_identity(folder).get("recordings", ()), world)
    for recording in recordings:
        if Recording(recording.folder).world.manifest.looks != world.manifest.looks:
            raise ValueError(
                f"{recording.folder} has other looks than {out}. Record in that world."
            )
    if (out / PAINTER_FOLDER).exists() and not folder.is_dir():
        raise ValueError(
            f"{out} already has a painter. Use another --out, or move {out / PAINTER_FOLDER} away. "
            "--start-from can name it in its new place."
        )
    group.check_batch(config.clips, 1)
    pixels = config.clips / group.size * config.network.image_size**2
    largest = 4 if config.textures.doubled else 1
    size = pixels * (largest * ACTIVATION_BYTES + STREAMS * config.clip_frames * SHOT_BYTES)
    memory.check_total(size, group.device, "This fit", "Lower clips or clip_frames with --set.")
    identity = loop.identify(folder, config, seed, recordings)
    footage = Footage(recordings, config.network.image_size, group.device)
    job = _PainterJob(footage, out, config, seed, group)
    if start_from is not None and not (folder / loop.CHECKPOINT_FILE).exists():
        job.adopt(load_painter(find_painter(start_from)).network.state_dict())
    group.agree()
    if is_new and group.leads:
        save_world(world, out)
    return job, identity


def _bundled_like(world: World) -> str:
    return "lair" if world.manifest.temperaments else "arena"


@dataclass
class _Stream:
    cycle: int  # which batch of clips it is showing
    shots: list[Shot]
    painted: Tensor | None = None  # what the network made of the last one


class _PainterJob:
    """Each clip is painted frame by frame over several steps, and what the network made of one
    frame is its previous frame for the next. So it trains on its own output at no extra cost."""

    def __init__(
        self, footage: Footage, out: Path, config: PainterConfig, seed: int, group: ProcessGroup
    ) -> None:
        self.group = group
        self.footage, self.out, self.config, self.seed = footage, out, config, seed
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.model = _new_network(config, footage)
        placed(self.model, footage.device)
        self.scheduler = sampler.new_scheduler()
        self.bfloat16 = has_fast_bfloat16(footage.device)
        self.optimisers = make_optimisers(
            self.model,
            lambda name: name.startswith(("unet", "gather")) and "time_emb" not in name,
            config.learning_rate,
            config.weight_decay,
        )
        self.streams: dict[int, _Stream] = {}
        self.scripts = Prefetcher(self._read, footage.device)

    def adopt(self, weights: dict[str, Tensor]) -> None:
        given, own = (
            {name: weight.shape for name, weight in each.items()}
            for each in (weights, self.model.state_dict())
        )
        if given != own:
            raise ValueError(
                "The painter to start from has other sizes or looks than this fit. Repeat the "
                "--set changes or the preset that it was fitted with, or leave out --start-from."
            )
        self.model.load_state_dict(weights)

    def loss(self, step: int, spent: float) -> Tensor:
        config, device, rows = self.config, self.footage.device, self.group.rows
        stream, cycle, frame = self._shown_at(step)
        if not self._is_filmed(stream, cycle):
            self.streams[stream] = _Stream(cycle, self._film(stream, cycle))
        coming = (self._shown_at(step + 1 + later)[:2] for later in range(STREAMS))
        self.scripts.expect(each for each in coming if not self._is_filmed(*each))
        shot, previous = (
            self.streams[stream].shots[frame],
            self.streams[stream].painted if frame else None,
        )
        generator = torch.Generator(device).manual_seed(self.seed * 2**31 + step)

        def uniform(*shape: int) -> Tensor:
            return torch.rand(config.clips, *shape, generator=generator, device=device)[rows]

        def normal(*shape: int) -> Tensor:
            return torch.randn(config.clips, *shape, generator=generator, device=device)[rows]

        target = from_bytes(shot.picture)
        level = config.previous_noise * uniform() ** 2
        if previous is not None:
            previous = previous + level[:, None, None, None] * normal(*target.shape[1:])
        high, low = (math.log(sigma) for sigma in sampler.LATER_SIGMAS)
        later = (low + (high - low) * uniform(1, 1, 1)).exp()
        sigma = torch.where(uniform(1, 1, 1) < config.later_step_share, later, sampler.FIRST_SIGMA)
        noisy = target + sigma * normal(*target.shape[1:])
        painted, draft = self._denoise(noisy, sigma, shot, previous, level)
        self.streams[stream].painted = painted.detach().clamp(-1, 1).contiguous()
        weights = 1 + (config.body_weight - 1) * shot.on_body[..., None]
        # As a root, so that the gradient keeps its size while the error shrinks.
        errors = torch.stack(
            [(weights * (each - target).square()).mean() for each in (painted, draft)]
        )
        return self.group.total(errors * (len(target) / config.clips)).sqrt().sum()

    @torch.no_grad()
    def validate(self, writer: SummaryWriter, step: int) -> None:
        """On fixed clips of the episodes that it trains on, since none is held out."""
        script, source = self.footage.script(
            np.random.default_rng([self.seed, 0]), VALIDATION_CLIPS, VALIDATION_FRAMES
        )
        script = to_device(script, self.footage.device)
        generator, painted = torch.Generator().manual_seed(0), None
        level = torch.zeros(VALIDATION_CLIPS, device=self.footage.device)
        sigma = (level + sampler.FIRST_SIGMA)[:, None, None, None]
        for frame in range(VALIDATION_FRAMES):
            shot = self.footage.shoot(script, source, frame, self.footage.size)
            noise = sigma * torch.randn(shot.picture.shape, generator=generator).to(level.device)
            painted = self._denoise(noise, sigma, shot, painted, level)[0].clamp(-1, 1)
        assert painted is not None
        error = ((painted - from_bytes(shot.picture)) / 2).square()
        for name, errors in (("psnr", error), ("body_psnr", error[shot.on_body])):
            writer.add_scalar(f"train/{name}", -10 * errors.mean().log10(), step)
        panels = (shot.subject.control(self.footage.size), to_bytes(painted), shot.picture)
        grid = torch.cat([torch.cat(list(panel[:GRID_COLUMNS]), 1) for panel in panels])
        writer.add_image("control, painted, true", grid.cpu(), step, dataformats="HWC")

    def carried(self) -> dict[str, Tensor]:
        carried = {}
        for number, stream in sorted(self.streams.items()):
            assert stream.painted is not None
            whole = stream.painted.new_zeros(self.config.clips, *stream.painted.shape[1:])
            whole[self.group.rows] = stream.painted
            carried[f"{number}/{stream.cycle}"] = self.group.total(whole)
        return carried

    def take_up(self, carried: dict[str, Tensor]) -> None:
        for name, whole in carried.items():
            number, cycle = map(int, name.split("/"))
            painted = whole[self.group.rows].to(self.footage.device)
            self.streams[number] = _Stream(cycle, self._film(number, cycle), painted)

    def export(self) -> None:
        save_painter(self.model, self.scheduler, self.out / PAINTER_FOLDER)

    def _shown_at(self, step: int) -> tuple[int, int, int]:
        """The stream, its cycle, and the frame of its clips."""
        turn, stream = divmod(step, STREAMS)
        showing, frame = divmod(turn + stream, self.config.clip_frames)
        return stream, (showing + stream) // self.config.showings, frame

    def _is_filmed(self, stream: int, cycle: int) -> bool:
        return stream in self.streams and self.streams[stream].cycle == cycle

    def _read(self, key: tuple[int, int]) -> tuple[dict[str, Any], int]:
        """The script and the jitter of a stream's cycle, and the number of their recording."""
        config, rng = self.config, np.random.default_rng([self.seed, 1, *key])
        script, source = self.footage.script(rng, config.clips, config.clip_frames, self.group.rows)
        levels = config.pose_jitter * rng.random((config.clips, 1, 1, 1)) ** 2
        drawn = levels * rng.normal(size=(config.clips, *script.states.pose.shape[1:]))
        return {
            "script": script,
            "jitter": torch.from_numpy(drawn[self.group.rows]).float(),
        }, source

    def _film(self, stream: int, cycle: int) -> list[Shot]:
        (read, source), size = self.scripts.take((stream, cycle)), self._size(stream)
        return [
            self.footage.shoot(read["script"], source, frame, size, read["jitter"][:, frame])
            for frame in range(self.config.clip_frames)
        ]

    def _size(self, stream: int) -> int:
        return self.model.image_sizes[-1 if stream in DOUBLED_STREAMS else 0]

    def _denoise(
        self, noisy: Tensor, sigma: Tensor, shot: Shot, previous: Tensor | None, level: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The clean frame, and its draft."""
        if previous is None:
            previous, level = torch.zeros_like(noisy), torch.ones_like(level)
        draft = trainable_draft(self.model, shot.subject, noisy.shape[1])
        conditions = Drafted(draft, shot.subject.state.look, previous, level)
        timestep = self.scheduler.precondition_noise(sigma.flatten())
        with in_bfloat16(noisy.device, self.bfloat16):
            output = self.model(
                self.scheduler.precondition_inputs(noisy, sigma), timestep, conditions
            )
        return self.scheduler.precondition_outputs(noisy, output, sigma), draft[..., :3]


def _new_network(config: PainterConfig, footage: Footage) -> TexturedNetwork:
    sizes = config.network.model_dump()
    size, bridge = sizes.pop("image_size"), footage.bridges[0]
    doubled = config.textures.doubled and all(footage.renderers)
    network = TexturedNetwork(
        bones=len(bridge.ends),
        looks=len(bridge.world.manifest.looks),
        image_sizes=(size, 2 * size) if doubled else (size,),
        without=tuple(name for name in config.textures.without if name != "shapes"),
        **sizes,
    )
    for weight in (network.shapes.log_radii, network.shapes.shifts):
        weight.requires_grad_("shapes" not in config.textures.without)
    return network
