"""Chooses between the plain torch path and the kernels, and the networks' precision."""

from marionette_env.dynamics.networks import ModelConfig
from marionette_env.envs.engine import Engine
from marionette_env.envs.observation import Observer
from marionette_env.envs.settings import Settings
from marionette_env.envs.stepping import Stepper
from marionette_env.precision import has_fast_int8
from marionette_env.tasks import Task
from marionette_env.worlds.world import World

MAX_CELLS = 4096  # to a side: the kernels number a terrain's cells in float32


def make_engine(world: World, settings: Settings) -> Engine:
    """With no rules yet."""
    arguments = (settings.dynamics, (), settings.temperature)
    precision = resolve_precision(world, settings)
    if not _is_fused(world, settings):
        return Engine(world, *arguments, precision=precision)
    from marionette_env.envs.fused_engine import FusedEngine

    return FusedEngine(world, *arguments, precision=precision)


def make_stepper(engine: Engine, task: Task, observer: Observer) -> Stepper:
    if type(engine) is Engine:
        return Stepper(engine, task, observer)
    from marionette_env.envs.fused_stepping import FusedStepper

    return FusedStepper(engine, task, observer)  # type: ignore[arg-type]


def resolve_precision(world: World, settings: Settings) -> str:
    """That of the dynamics' networks. The game has none, and the state is float32 in any case."""
    if settings.dynamics == "game" or world.model_config is None:
        return "float32"
    if settings.precision in ("float32", "bfloat16"):
        return settings.precision
    obstacle = _int8_obstacle(world, settings)
    if obstacle and settings.precision == "int8":
        raise ValueError(f"precision='int8' needs {obstacle}. Use precision='auto' or 'float32'.")
    return "float32" if obstacle else "int8"


def _is_fused(world: World, settings: Settings) -> bool:
    return settings.fused and world.device.type == "cpu" and world.heights.shape[1] < MAX_CELLS


def _int8_obstacle(world: World, settings: Settings) -> str | None:
    if not _is_fused(world, settings):
        return "device='cpu' and fused=True"
    if not has_fast_int8(world.device):
        return "a processor with AVX-512 VNNI, which this one lacks"
    from marionette_env.fused.networks import fits_kernels

    if not fits_kernels(ModelConfig.parse(world.model_config, "The world's model is damaged")):
        return (
            "a world with a move table, networks whose widths are multiples of 16, and a fit "
            "without the options of the mocap preset"
        )
    return None
