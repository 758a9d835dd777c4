"""The arguments that every interface of the env takes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch

from marionette_env.checks import one_of, real_number, unknown_name, whole_number
from marionette_env.dynamics.protocol import Dynamics
from marionette_env.engine.fields import Fields, check_fields
from marionette_env.kernels import jit
from marionette_env.painter.protocol import MAX_IMAGE_SIZE, Painter
from marionette_env.plugins import names_code
from marionette_env.precision import PRECISIONS
from marionette_env.rules import DEFAULT_RULES, RuleSpec
from marionette_env.tasks import Task
from marionette_env.worlds.splits import SPLITS
from marionette_env.worlds.world import World

DYNAMICS = ("learned", "game")
OBS_MODES = ("state", "rgb", "control", "state+rgb")
VIEWS = ("control", "painted", "game")
MAX_DENOISING_STEPS = 32
MAX_FRAME_SKIP = 1200
MAX_ROWS = 2**24
MAX_TEMPERATURE = 1000


class UnknownArgument(TypeError, ValueError):
    """Other libraries try arguments, and look for Python's own TypeError and its words."""


@dataclass(frozen=True)
class Settings:
    """The keyword arguments of ``gym.make``, ``gym.make_vec`` and ``make_sb3_env``."""

    obs_mode: str = "state"  # or "rgb", "control" or "state+rgb"
    dynamics: str | Dynamics = "learned"  # or "game", a model of your own, or its "module:name"
    world: str | os.PathLike[str] | World = "arena"  # or "lair", or a world folder
    # A name, a table of settings, a ``Task`` or its "module:name". None is the world's own.
    task: str | Mapping[str, Any] | Task | None = None
    rules: Iterable[RuleSpec] = DEFAULT_RULES  # names, tables, ``Rule`` objects or functions
    frame_skip: int = 4  # frames in a step, at 20 frames a second
    device: str | torch.device = "auto"  # or "cpu", "cuda", "cuda:N" or "meta"
    image_size: int = 64  # pixels to a side
    look: str | None = None  # the colours and light of pictures; None draws one at each reset
    denoising_steps: int = 1  # of the painter; 0 gives its draft alone
    temperature: float = 1.0  # at which moves are sampled; in a flat world, the scale of the noise
    precision: str = "auto"  # of the networks; or "float32", "bfloat16" or "int8"
    fused: bool = True  # kernels stand in for torch on the CPU, and a GPU's step is compiled
    painter: str | os.PathLike[str] | Painter | None = None  # None is the world's own
    render_view: str | None = None  # what render() shows; None is the env's own picture
    cuda_graph: bool | None = None  # on a GPU; None uses one unless the step runs code of yours
    fields: Fields | None = None  # of the state observation; None is the world's own choice
    split: str = "train"  # or "test": which terrain and starts are used
    guard: Any = None  # in a flat world: True, or the fields of ``flat.Guard``
    excluded_looks: Sequence[str] = ()  # that are never drawn at a reset

    def __post_init__(self) -> None:
        one_of("obs_mode", self.obs_mode, OBS_MODES)
        if isinstance(self.dynamics, str) and not names_code(self.dynamics):
            one_of("dynamics", self.dynamics, (*DYNAMICS, "module:name"))
        if self.render_view is not None:
            one_of("render_view", self.render_view, VIEWS)
        one_of("split", self.split, SPLITS)
        if self.fields is not None:
            check_fields(self.fields)
        if not isinstance(self.excluded_looks, list | tuple):
            raise ValueError(
                f"excluded_looks must be a list of names, got {self.excluded_looks!r:.80}."
            )
        one_of("precision", self.precision, PRECISIONS)
        if not isinstance(self.fused, bool):
            raise ValueError(f"fused must be True or False, got {self.fused!r:.80}.")
        if self.cuda_graph not in (None, True, False):
            raise ValueError(
                f"cuda_graph must be True, False or None, got {self.cuda_graph!r:.80}."
            )
        whole_number("frame_skip", self.frame_skip, 1, MAX_FRAME_SKIP)
        whole_number("image_size", self.image_size, 8, MAX_IMAGE_SIZE)
        whole_number("denoising_steps", self.denoising_steps, 0, MAX_DENOISING_STEPS)
        real_number("temperature", self.temperature, 0, MAX_TEMPERATURE)

    @property
    def view(self) -> str:
        """Which picture the env gives."""
        if self.obs_mode == "control":
            return "control"
        return "game" if self.dynamics == "game" else "painted"

    @property
    def has_users_painter(self) -> bool:
        if isinstance(self.painter, str | os.PathLike):
            return names_code(self.painter) and not Path(self.painter).is_dir()
        return self.painter is not None

    def without_kernels(self, world: World) -> str | None:
        """The reason why nothing runs in a kernel, if there is one."""
        if world.device.type != "cpu":
            return f"kernels are for the CPU, and the device is {world.device}"
        return jit.obstacle() if self.fused else "fused=False"

    @classmethod
    def from_arguments(
        cls, arguments: Mapping[str, Any], base: "Settings | None" = None
    ) -> "Settings":
        """``base``, or the defaults, as changed by ``arguments``."""
        if not isinstance(base, Settings | None):
            raise TypeError(
                f"settings must be a Settings, got {base!r:.80}. Name the other arguments, as in "
                "episodes=10."
            )
        known = [field.name for field in fields(cls)]
        for name in arguments:
            if name not in known:
                raise UnknownArgument(
                    f"Marionette-v0 got an unexpected keyword argument {name!r}. "
                    + unknown_name("argument", name, known)
                )
        return cls(**(vars(base) if base else {}) | dict(arguments))
