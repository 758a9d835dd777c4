"""Makes the dynamics and the painter that the settings ask for, and chooses their precision."""

import os
from dataclasses import replace
from typing import Any

import torch

from marionette_env import plugins
from marionette_env.checks import whole_number
from marionette_env.dynamics.checked import CheckedDynamics
from marionette_env.dynamics.learned import LearnedDynamics, model_config
from marionette_env.dynamics.packing import int8_obstacle
from marionette_env.dynamics.protocol import Dynamics
from marionette_env.engine.cuda.graphs import Graphs
from marionette_env.engine.devices import resolve_device
from marionette_env.engine.runner import PlanEntry
from marionette_env.engine.settings import MAX_ROWS, Settings
from marionette_env.kernels import gpu
from marionette_env.painter.protocol import CheckedPainter
from marionette_env.precision import has_fast_bfloat16, has_fast_int8, has_narrow_int8
from marionette_env.state.bodies import FOREVER
from marionette_env.worlds.folder import find_painter, load_world
from marionette_env.worlds.splits import in_split
from marionette_env.worlds.world import World


def make_world(settings: Settings) -> World:
    """On a GPU wherever the settings allow one."""
    return find_world(settings).to(resolve_device(settings.device))


def find_world(settings: Settings) -> World:
    """In the settings' split, and with the painter's folder if they name another."""
    world, painter = in_split(load_world(settings.world), settings.split), settings.painter
    if isinstance(painter, str | os.PathLike) and not settings.has_users_painter:
        world = replace(world, painter_folder=find_painter(painter))
    return world


def make_dynamics(world: World, settings: Settings, has_kernels: bool) -> tuple[Dynamics, str, str]:
    """Also gives the name that snapshots know them by, and the precision of their networks."""
    if settings.dynamics == "game":
        from marionette_env.game.dynamics import GameDynamics  # the learned path never loads it

        return GameDynamics(world), "game", "float32"
    if settings.dynamics != "learned":
        users = CheckedDynamics(plugins.resolve("dynamics", settings.dynamics), world)
        return users, users.name, "float32"
    precision = settings.precision
    if precision in ("auto", "int8"):
        obstacle = int8_obstacle(model_config(world))
        if not has_fast_int8(world.device):
            obstacle = "a processor with AVX-512 VNNI, which this one lacks"
        if not has_kernels:
            obstacle = "device='cpu' and fused=True"
        if obstacle and precision == "int8":
            raise ValueError(
                f"precision='int8' needs {obstacle}. Use precision='auto' or 'float32'."
            )
        precision = "float32" if obstacle else "int8"
    return LearnedDynamics(world, precision), "learned", precision


def make_painter(world: World, settings: Settings) -> tuple[Any, str | None]:
    """Also gives the reason why it runs in torch, if it does."""
    if settings.has_users_painter:
        painter = plugins.resolve("painter", settings.painter)
        return CheckedPainter(painter, world), f"{type(painter).__name__} is written in torch alone"
    world.require_painter()
    from marionette_env.painter.layer_kernels import fits_kernels  # they load diffusers
    from marionette_env.painter.sampler import DiffusionPainter

    device, precision, reason = world.device, settings.precision, settings.without_kernels(world)
    int8 = not reason and precision in ("auto", "int8")
    int8 &= has_fast_int8(device) or has_narrow_int8(device)
    halved = precision == "bfloat16" or (
        precision == "auto" and not int8 and has_fast_bfloat16(device)
    )
    painter = DiffusionPainter(world, settings.denoising_steps, halved)
    if not painter.is_textured:
        reason = reason or "a control painter has no kernels"
    elif halved or not fits_kernels(painter.network):
        reason = reason or f"the kernels {'have no bfloat16' if halved else 'lack such widths'}"
    if not reason:
        painter.use_kernels(int8)
    return painter, reason


def make_graphs(world: World, settings: Settings, users_code: list[str]) -> Graphs:
    """A replay runs no Python, so it would miss any change to what a user's code reads. If the step
    has any, named in ``users_code``, it is recorded only on request."""
    device, obstacle = world.device, None
    if settings.cuda_graph and device.type == "cpu":
        raise ValueError(
            "cuda_graph=True needs device='cuda', and a GPU. Without one, leave cuda_graph out."
        )
    if settings.cuda_graph is False:
        obstacle = "cuda_graph=False"
    elif users_code and not settings.cuda_graph:
        obstacle = f"{users_code[0]} is your own code, which is recorded only with cuda_graph=True"
    elif device.type != "cuda":
        obstacle = f"graphs are for CUDA, and the device is {device}"
    return Graphs(device, obstacle, gpu.obstacle(device) if settings.fused else "fused=False")


def device_plan(device: torch.device, reason: str, graphs: Graphs) -> list[PlanEntry]:
    found = [("device", str(device), reason)]
    found += [("launches", *graphs.describe())] * (device.type != "cpu")
    return [{"stage": stage, "runs_in": how, "reason": why} for stage, how, why in found]


def checked_rows(rows: object) -> int:
    return whole_number("num_envs", rows, 1, MAX_ROWS)


def checked_time_limit(steps: object) -> int | None:
    """-1 is Gymnasium's word for no limit."""
    return None if steps in (None, -1) else whole_number("max_episode_steps", steps, 1, FOREVER)


def can_paint(world: World, settings: Settings) -> bool:
    return world.painter_folder is not None or settings.has_users_painter
