"""Marionette: train agents inside a learned world model, and score them in the true game.

Importing the package registers ``Marionette-v0``. Torch is loaded only when an env is made.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from marionette_env.agents import learn
    from marionette_env.envs.contract import check_dynamics
    from marionette_env.envs.sb3 import make_sb3_env
    from marionette_env.envs.snapshot import Snapshot
    from marionette_env.envs.vector import MarionetteEnv
    from marionette_env.video import check_video_model

__all__ = [
    "ENV_ID",
    "MarionetteEnv",
    "Snapshot",
    "check_dynamics",
    "check_video_model",
    "learn",
    "make_sb3_env",
]

__version__ = "0.2.0"

ENV_ID = "Marionette-v0"

_LAZY_MODULES = {
    "MarionetteEnv": "envs.vector",
    "Snapshot": "envs.snapshot",
    "check_dynamics": "envs.contract",
    "check_video_model": "video",
    "learn": "agents",
    "make_sb3_env": "envs.sb3",
}

# In a checkout, agents/, configs/ and wrappers/ lie beside the package instead of inside it.
_checkout = Path(__file__).resolve().parent.parent
if (_checkout / "setup.py").is_file() and not (Path(__file__).parent / "agents").is_dir():
    __path__.append(str(_checkout))

if ENV_ID not in gymnasium.registry:
    gymnasium.register(
        ENV_ID,
        entry_point="marionette_env.envs.single:SingleMarionetteEnv",
        vector_entry_point="marionette_env.envs.vector:MarionetteEnv",
    )


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
    if name in ("agents", "wrappers"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
