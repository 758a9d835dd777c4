"""A world: its bodies, terrain and starts, and the weights fitted to it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor

from marionette_env import storage
from marionette_env.checks import Record, one_of
from marionette_env.isolation import isolated
from marionette_env.state import noise
from marionette_env.state.bodies import Body
from marionette_env.state.move_table import MoveTable
from marionette_env.state.skeleton import Skeleton
from marionette_env.state.trees import named_tensors, to_device
from marionette_env.state.world_state import WorldState
from marionette_env.terrain.bank import TerrainBank

PLAYER = -1  # the agent commands the last body
OPPONENT = 0
CODEBOOKS = "codebooks."
MIN_BONE = 0.005  # metres: a shorter bone only joins two joints in one place


class Temperament(Record):
    """Each episode draws one, and no observation says which."""

    name: str
    weights: dict[str, NonNegativeFloat]  # scale the chances of the opponent's moves; others have 1


class Manifest(Record):
    bodies: Annotated[tuple[Body, ...], Field(min_length=1, max_length=2)]
    commands: Annotated[dict[str, str], Field(min_length=1)]  # name -> the player's move it starts
    terrain_cell_size: PositiveFloat
    looks: Annotated[tuple[str, ...], Field(min_length=1, max_length=256)] = ("plain",)
    game: Literal["arena"] | None = None  # the reference game that plays this world, if any
    task: str = "hunt"  # the one that is played unless another is asked for
    learned_vitals: bool = False  # there is no move table, so a network predicts health and stamina
    fields: Literal["all", "pose"] = "all"  # what the state observation holds by default
    temperaments: Annotated[tuple[Temperament, ...], Field(max_length=16)] = ()

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = [body.name for body in self.bodies]
        names += [body.attachment.name for body in self.bodies if body.attachment]
        if len(set(names)) < len(names):
            raise ValueError(f"Bodies and attachments need different names, and have {names}.")
        for move in self.commands.values():
            one_of("move", move, self.bodies[PLAYER].move_names)
        for move in (name for each in self.temperaments for name in each.weights):
            one_of("move", move, self.bodies[OPPONENT].move_names)
        return self


class TrainingData(Record):
    """What a model was fitted to."""

    name: str | None = None  # of the benchmark's dataset, if it is one
    minutes: NonNegativeFloat  # of play
    fingerprint: str | None = None  # of all actions and moves, as `marionette dataset` prints it


@dataclass
class Starts:
    """The pool that resets draw from. Fields are those of ``WorldState``, one row per start."""

    pose: Tensor
    headings: Tensor
    roots: Tensor
    terrain: Tensor


@dataclass(eq=False)
class World:
    """Bodies, terrain, starting states and fitted weights. It never changes during play."""

    manifest: Manifest  # the contents of world.json
    heights: Tensor  # (terrains, cells, cells)
    starts: Starts  # the states that resets draw from
    model_config: dict[str, Any] | None = None  # None until dynamics are fitted
    weights: dict[str, Tensor] = field(default_factory=dict)
    painter_folder: Path | None = None  # read only when a picture is asked for
    # By body index, where tokens are motion clusters: (1 + tokens, size), scales then centres.
    codebooks: dict[str, Tensor] = field(default_factory=dict)
    split: str = "train"  # whose terrain and starts it has
    train_hash: str | None = None  # in the test split, the world's own hash
    fitted_to: TrainingData | None = None  # the data of its dynamics, if it has a game

    @property
    def bodies(self) -> tuple[Body, ...]:
        """One or two. The agent controls the last."""
        return self.manifest.bodies

    @property
    def commands(self) -> tuple[str, ...]:
        """The name of each action."""
        return tuple(self.manifest.commands)

    @property
    def kind(self) -> str:
        """It is "bodies", and that of a flat world is "flat"."""
        return "bodies"

    @property
    def default_fields(self) -> str:
        """What the state observation holds unless ``fields=`` says otherwise."""
        return self.manifest.fields

    @property
    def imports(self) -> set[str]:
        """Each "module:name" of a user's that playing the true world would import."""
        return set()

    def ppo_presets(self, obs_mode: str, fields: Sequence[str] | None, task: object) -> list[str]:
        """The names of those that suit such an env. Later ones change earlier ones."""
        if obs_mode != "state":
            return ["pixels-labelled"]
        fields = fields or self.default_fields
        reads_pose = fields == "pose" or (not isinstance(fields, str) and "state" in fields)
        return ["crests"] * (task == "crests") + ["pose"] * reads_pose

    @property
    def dynamics_names(self) -> list[str]:
        """The values of ``dynamics=`` that it can be played with: "learned", then "game"."""
        present = {"learned": self.model_config, "game": self.manifest.game}
        return [name for name in present if present[name]]

    @property
    def device(self) -> torch.device:
        """Where its tensors are."""
        return self.heights.device

    @cached_property
    @isolated
    def skeleton(self) -> Skeleton:
        """Gives the positions of the joints, and the lengths of the bones."""
        return Skeleton(self.bodies, self.device)

    @cached_property
    @isolated
    def moves(self) -> MoveTable:
        """The fields of every ``Move`` and ``Vitals``, as tensors."""
        return MoveTable(self.bodies, self.device)

    @cached_property
    @isolated
    def terrain(self) -> TerrainBank:
        """Gives the height and slope of the ground."""
        return TerrainBank(self.heights, self.manifest.terrain_cell_size)

    @cached_property
    @isolated
    def rest_lengths(self) -> dict[str, Tensor]:
        """Each body's bone lengths ``(bones,)`` in metres: their mean over the starts."""
        lengths = self.skeleton.bone_lengths
        return {body.name: lengths(self.starts.pose, body.name).mean(0) for body in self.bodies}

    def bone_error(self, pose: Tensor, body: str) -> Tensor:
        """How far a body's bones are from their rest lengths, as a mean share ``(...)``."""
        rest = self.rest_lengths[body]
        stretch = (self.skeleton.bone_lengths(pose, body) / rest.clamp_min(MIN_BONE) - 1).abs()
        return (stretch * (rest > MIN_BONE)).sum(-1) / (rest > MIN_BONE).sum().clamp_min(1)

    @cached_property
    def hash(self) -> str:
        """SHA-256 of all that decides the world's states, wherever it is stored."""
        if self.train_hash:
            return self.train_hash
        # Defaults are left out, so that a field added in a later release keeps stored hashes.
        digest = hashlib.sha256(self.manifest.model_dump_json(exclude_defaults=True).encode())
        digest.update(repr(self.model_config).encode())
        tensors = {"heights": self.heights, **named_tensors(self.starts), **self.weights}
        tensors |= named_tensors(self.codebooks, CODEBOOKS)
        for name in sorted(tensors):
            digest.update(name.encode() + tensors[name].cpu().numpy().tobytes())
        return digest.hexdigest()

    @cached_property
    def painter_hash(self) -> str | None:
        """SHA-256 of the painter's tensors, if it has one."""
        if self.painter_folder is None:
            return None
        files = sorted(self.painter_folder.glob("*.safetensors"))
        return hashlib.sha256("".join(map(storage.file_hash, files)).encode()).hexdigest()

    def temperaments(self, state: WorldState) -> Tensor:
        """Each episode's index ``(envs,)`` among the manifest's, or 0 if that has none."""
        counters = state.seed, state.episode, torch.zeros_like(state.seed)
        draws = noise.uniform(*counters, noise.Purpose.TEMPERAMENT)[:, 0]
        return (draws * len(self.manifest.temperaments)).long()

    def body_index(self, name: str) -> int:
        """The place of the body called ``name`` in ``bodies``."""
        names = [body.name for body in self.bodies]
        return names.index(one_of("body", name, names))

    def to(self, device: torch.device) -> "World":
        """The world on ``device``. Weights stay where they are until a model loads them."""
        if device == self.device:
            return self
        return replace(self, heights=self.heights.to(device), starts=to_device(self.starts, device))

    def require_painter(self) -> Path:
        if self.painter_folder is None:
            raise ValueError(
                "This world has no painter. Fit one with `marionette fit painter RECORDINGS --out "
                "WORLD`, or use the control image, which needs none."
            )
        return self.painter_folder

    def without_model(self) -> "World":
        bare = replace(self.as_stored(), model_config=None, weights={}, painter_folder=None)
        return replace(bare, fitted_to=None)

    def as_stored(self) -> "World":
        """A folder knows no split, so there the test split's terrain is the world's own."""
        return replace(self, split="train", train_hash=None)
