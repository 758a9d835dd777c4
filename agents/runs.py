"""Run folders: a policy, and all that is needed to resume and score it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)
from stable_baselines3 import PPO

from marionette_env import storage, writing
from marionette_env.agents import sb3_files
from marionette_env.checks import LearningRate, Record
from marionette_env.configs import load_preset, preset_names
from marionette_env.engine.settings import MAX_ROWS
from marionette_env.flat import Guard, is_flat, load_any_world
from marionette_env.migrations import FIRST_PAINTER
from marionette_env.plugins import names_code
from marionette_env.rules import DEFAULT_RULES
from marionette_env.rules.registry import imports_code
from marionette_env.worlds.folder import has_bundled_painter, lasting_name, load_world

RUN_FILE = "run.json"
POLICY_FILE = "policy.zip"
TEACHER_FOLDER = "teacher"
MAX_ROLLOUT_SAMPLES = 2**22

Share = Annotated[float, Field(ge=0, le=1)]
Width = Annotated[int, Field(ge=1, le=8192)]


class PPOConfig(Record):
    """The keys of a PPO preset."""

    steps: PositiveInt  # env steps in all; rounded up to whole rollouts
    num_envs: Annotated[int, Field(ge=1, le=MAX_ROWS)]  # envs in the batch
    rollout_steps: Annotated[int, Field(ge=2)]  # steps of each env between updates
    batch_size: Annotated[int, Field(ge=2)]  # steps in a minibatch
    epochs: PositiveInt  # passes over each rollout
    learning_rate: PositiveFloat  # the first value; it falls linearly to zero
    gamma: Share  # the discount per step
    gae_lambda: Share  # the trade-off of bias and variance in the advantages
    clip_range: PositiveFloat  # PPO's limit on the change of an action's probability ratio
    entropy_coefficient: NonNegativeFloat  # the weight of the entropy bonus
    # What negative rewards count for in learning, at first and after penalty_steps.
    penalty_weights: tuple[NonNegativeFloat, NonNegativeFloat] = (1.0, 1.0)
    penalty_steps: PositiveInt = 100_000  # steps until the second weight is reached
    target_kl: PositiveFloat | None = None  # an update stops early once the policy has moved so far

    clone_updates: NonNegativeInt = 0  # in a flat world: updates of behaviour cloning, before PPO
    critic_steps: NonNegativeInt = 0  # in a flat world: first steps in which only the critic learns

    hidden_sizes: Annotated[tuple[Width, ...], Field(max_length=16)]  # the policy's MLP layers
    ignored_fields: tuple[str, ...]  # fields of the observation that the policy does not read
    # State observations that the policy sees at once.
    state_stack: Annotated[int, Field(ge=1, le=16)] = 1

    frame_stack: Annotated[int, Field(ge=1, le=16)] = 2  # images that the policy sees at once
    # Channels of the CNN's 4x4 patches, and then of each halving.
    conv_channels: Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)] = (16, 16)
    image_features: Width = 128  # the width of the layer after the convolutions

    # For images: steps of PPO for a teacher that reads states. The policy then imitates it.
    teacher_steps: NonNegativeInt = 0
    replay_steps: PositiveInt = (
        50_000  # with a teacher: the latest steps that minibatches come from
    )

    @model_validator(mode="after")
    def _check_rollout_size(self) -> Self:
        if self.num_envs * self.rollout_steps > MAX_ROLLOUT_SAMPLES:
            raise ValueError(
                f"num_envs times rollout_steps must be at most {MAX_ROLLOUT_SAMPLES:,}."
            )
        return self


class EnvConfig(Record):
    """The arguments that the run's env is made with."""

    world: str = "arena"
    dynamics: str = "learned"
    obs_mode: Literal["state", "rgb", "control"] = "state"
    task: str | None = None  # None is the world's own
    rules: tuple[str | dict[str, JsonValue], ...] = DEFAULT_RULES
    frame_skip: int = 4
    image_size: int = 64
    look: str | None = None
    denoising_steps: int = 1
    temperature: float = 1.0
    precision: str = "auto"
    painter: str | None = None  # None is the world's own
    fields: str | tuple[str, ...] | None = None  # None is the world's own; a run stores which
    split: Literal["train", "test"] = "train"
    guard: Guard | None = None  # in a flat world; scores are always taken without it

    @field_validator("guard", mode="before")
    @classmethod
    def _spell_out_guard(cls, given: object) -> object:
        return Guard.of(given) if isinstance(given, bool) else given

    @property
    def imports(self) -> set[str]:
        """Each "module:name" that making the env could import."""
        return import_names(dict(self))

    def changed(self, **changes: Any) -> Self:
        """The arena's first painter stands for that world's own, so it stays behind in another."""
        if self.painter == FIRST_PAINTER and not has_bundled_painter(changes.get("world", "arena")):
            changes = {"painter": None} | changes
        return self.model_copy(update=changes)

    def places(self) -> dict[str, str]:
        """The ``dynamics=`` to score in: the model as "learned", then the game if there is one."""
        own = {"learned": self.dynamics} if names_code(self.dynamics) else {}
        return own | {name: name for name in load_any_world(self.world).dynamics_names} | own

    def lasting(self) -> Self:
        """With folders named so that they are found from any working directory."""
        is_folder = self.painter is not None and not names_code(self.painter)
        painter = lasting_name(str(self.painter)) if is_folder else self.painter
        return self.model_copy(update={"world": lasting_name(self.world), "painter": painter})

    def with_named_fields(self) -> Self:
        """So that a policy reads the same fields in a world whose own are others."""
        own = "all" if is_flat(self.world) else load_world(self.world).manifest.fields
        return self.changed(fields=self.fields or own)


class Preset(PPOConfig):
    """A file in ``configs/ppo``."""

    learning_rate: LearningRate  # at the start; it falls linearly to zero
    env: EnvConfig = EnvConfig()  # the table ``[env]``: arguments of the env

    @property
    def ppo(self) -> PPOConfig:
        return PPOConfig(**self.model_dump(exclude={"env"}))


class CurvePoint(Record):
    """Of the training episodes that ended since the point before, on the task's own reward."""

    steps: int
    seconds: float
    episodes: int
    mean_return: float
    success_rate: float  # 0 in a flat world, which has no wins


class Run(Record):
    seed: int
    ppo: PPOConfig
    env: EnvConfig
    world_hash: str
    painter_hash: str | None = None  # if it saw painted frames
    precision: str = "float32"  # that the networks last ran in
    steps_done: int = 0
    seconds: float = 0.0  # of training, including resumed runs
    curve: tuple[CurvePoint, ...] = ()

    @property
    def finished(self) -> bool:
        return self.steps_done >= self.ppo.steps


def import_names(settings: Mapping[str, Any]) -> set[str]:
    parts = (settings.get(name) for name in ("dynamics", "painter", "task"))
    return {*map(str, filter(names_code, parts)), *filter(imports_code, settings.get("rules", ()))}


def choose_preset(
    preset: str | None, changes: Sequence[str], env: Mapping[str, Any], **overrides: Any
) -> Preset:
    """``preset`` and ``changes``, on top of the preset that suits the observations and task.

    Those are the ones in ``env``, or else the ones that the preset or the changes ask for.
    """
    asked = dict(load_preset("ppo", preset, Preset, changes, **overrides).env) | dict(env)
    bases = [] if preset in preset_names("ppo") else _suited_presets(asked)
    return load_preset("ppo", preset, Preset, changes, base=bases, **overrides)


def _suited_presets(env: Mapping[str, Any]) -> list[str]:
    if is_flat(env["world"]):
        return ["flat"]
    if env["obs_mode"] != "state":
        return ["pixels"]
    fields = env["fields"] or load_world(env["world"]).manifest.fields
    reads_pose = fields == "pose" or (not isinstance(fields, str) and "state" in fields)
    return [env["task"]] * (env["task"] in preset_names("ppo")) + ["pose"] * reads_pose


def is_run(folder: Path) -> bool:
    return (folder / RUN_FILE).is_file()


def read_run(folder: Path) -> Run:
    if not is_run(folder):
        raise ValueError(
            f"No run at {folder}: it has no {RUN_FILE}. Make one with `marionette train`."
        )
    return Run.parse(storage.read_json(folder / RUN_FILE, "run"), f"{folder / RUN_FILE} is damaged")


def write_run(folder: Path, run: Run) -> None:
    storage.write_json(folder / RUN_FILE, "run", run.model_dump(mode="json"))


def save_policy(folder: Path, model: PPO) -> None:
    with writing.atomic_path(folder / POLICY_FILE) as partial, partial.open("wb") as file:
        sb3_files.save(model, file)


def policy_path(source: str | Path) -> Path:
    """The zip that ``source`` is, or that of the run in it."""
    if not (path := Path(source)).is_dir():
        return path
    if not (path / POLICY_FILE).exists() and not read_run(path).steps_done:
        raise ValueError(
            f"{source} has no policy yet. Resume it with `marionette train --out {source}`."
        )
    return path / POLICY_FILE


def load_policy(
    source: str | Path, device: str = "cpu", algorithm: type[PPO] = PPO, **attributes: Any
) -> PPO:
    """A run's PPO, ready to learn on. SB3 unpickles part of it: load only what you trust."""
    with sb3_files.explained(path := policy_path(source)):
        return algorithm.load(path, device=device, **attributes)
