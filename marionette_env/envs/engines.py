"""The one place where the kind of world chooses the engine."""

from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.flat import is_flat
from marionette_env.flat.learned import LearnedFlatEngine
from marionette_env.flat.true_env import TrueFlatEngine
from marionette_env.kernels import jit


def make_engine(
    settings: Settings, rows: int, max_episode_steps: int | None, gives_tensors: bool = False
) -> SkeletonEngine | LearnedFlatEngine | TrueFlatEngine:
    if is_flat(settings.world):
        if settings.dynamics == "game":
            return TrueFlatEngine(settings, rows, max_episode_steps)
        return LearnedFlatEngine(settings, rows, max_episode_steps, gives_tensors)
    try:
        engine = SkeletonEngine(settings, rows, max_episode_steps, gives_tensors)
        engine.execution_plan()  # which compiles the step
    except jit.CannotCompile as error:
        jit.give_up(f"this version of Numba cannot compile the kernels ({error})")
        engine = SkeletonEngine(settings, rows, max_episode_steps, gives_tensors)
    return engine
