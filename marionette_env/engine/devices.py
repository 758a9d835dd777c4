"""Which device an env runs on."""

import re
from collections.abc import Mapping

import torch

from marionette_env.engine.settings import Settings
from marionette_env.isolation import is_forked
from marionette_env.kernels import gpu
from marionette_env.worlds.world import World

CPU = torch.device("cpu")
LARGE_MODEL = 10_000_000  # parameters
# The fewest envs for which "auto" takes a GPU. docs/how-to/gpu.md gives the reasoning.
GPU_FROM: Mapping[str, int] = {
    "states from the game": 8192,
    "states from a small model": 2048,
    "states from a large model, or a user's": 64,
    "control images or the game's pictures": 256,
    "painted pictures": 16,
}
META_BYTES = 80 * 2**30  # what counts as free where operations are only counted


def choose_device(
    settings: Settings, world: World, rows: int, gives_tensors: bool = False
) -> tuple[torch.device, str]:
    """Also gives the reason."""
    device = resolve_device(settings.device)
    if str(settings.device) != "auto":
        return device, f"device='{settings.device}'"
    if device == CPU:
        return CPU, "this process has no CUDA GPU to use"
    if gives_tensors or settings.cuda_graph:
        return device, "output='torch'" if gives_tensors else "cuda_graph=True"
    if settings.precision == "int8":
        return CPU, "precision='int8' is for the CPU"
    kinds = _kinds_of_work(settings, world)
    if settings.obs_mode != "state" and (obstacle := gpu.obstacle(device)):
        # Torch's rays take about 90 times the memory traffic, which only a large network repays.
        kinds = [work for work in kinds if _is_heavy(work, settings)]
        if not kinds:
            return CPU, f"pictures are drawn faster on the CPU, since {obstacle}"
    least, work = min((GPU_FROM[work], work) for work in kinds)
    reason = f"for {work}, 'auto' takes the GPU from {least:,} envs, and there are {rows:,}"
    return device if rows >= least else CPU, reason


def _kinds_of_work(settings: Settings, world: World) -> list[str]:
    game, small, large, drawn, painted = GPU_FROM
    is_small = sum(weight.numel() for weight in (world.weights or {}).values()) < LARGE_MODEL
    if settings.dynamics == "game":
        kinds = [game]
    else:
        kinds = [small if settings.dynamics == "learned" and is_small else large]
    if settings.obs_mode != "state":
        kinds.append(painted if settings.view == "painted" else drawn)
    return kinds


def _is_heavy(work: str, settings: Settings) -> bool:
    _, _, large, _, painted = GPU_FROM
    return work == large or (work == painted and settings.has_users_painter)


def resolve_device(device: str | torch.device) -> torch.device:
    """Here "auto" is a GPU wherever there is one, as suits a fit."""
    name = str(device)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and _can_start_cuda() else "cpu"
    if name in ("cpu", "meta"):
        return torch.device(name)
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise ValueError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N, meta.")
    if int(match[1] or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"Device {name!r} was asked for, but torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA GPUs. Use device='cpu', or install a CUDA build of "
            "torch on a machine with a GPU."
        )
    if not _can_start_cuda():
        raise ValueError(
            "This process was forked from one that uses CUDA, so it cannot. Use device='cpu', "
            "start it with the 'spawn' method, or use one batch: gym.make_vec with no "
            "vectorization_mode."
        )
    return torch.device("cuda", int(match[1]) if match[1] else torch.cuda.current_device())


def free_on_gpu(device: torch.device) -> int:
    """In bytes, with what torch holds but is not using."""
    if device.type != "cuda":
        return META_BYTES
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def _can_start_cuda() -> bool:
    try:
        if is_forked():
            torch.cuda.init()
    except RuntimeError:
        return False
    return True
