"""Run folders: a policy, and all that is needed to resume and score it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)
from stable_baselines3 import PPO

from marionette_env import plugins, storage, writing
from marionette_env.agents import run_settings, sb3_files
from marionette_env.agents.learning.config import LearnConfig
from marionette_env.checks import LearningRate, Record, Share
from marionette_env.configs import load_preset, preset_names
from marionette_env.engine.settings import MAX_ROWS, Settings
from marionette_env.flat import load_any_world
from marionette_env.migrations import FIRST_PAINTER
from marionette_env.worlds.folder import has_bundled_painter

RUN_FILE = "run.json"
POLICY_FILE = "policy.zip"
TEACHER_FOLDER = "teacher"
WORLD_FOLDER, RECORDING_FOLDER = "world", "recording"  # in a run of `marionette learn`
MAX_ROLLOUT_SAMPLES = 2**22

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
    choice_entropy: NonNegativeFloat = 0.0  # added to that weight, unless the actions are a Box
    # What negative rewards count for in learning, at first and after penalty_steps.
    penalty_weights: tuple[NonNegativeFloat, NonNegativeFloat] = (1.0, 1.0)
    penalty_steps: PositiveInt = 100_000  # steps until the second weight is reached
    target_kl: PositiveFloat | None = None  # an update stops early once the policy has moved so far

    clone_updates: NonNegativeInt = 0  # in a flat world: updates of behaviour cloning, before PPO
    # In a flat world: a Box's first noise, as a share of what the clone cannot explain.
    clone_noise: PositiveFloat = 1.0
    critic_steps: NonNegativeInt = 0  # in a flat world: first steps in which only the critic learns
    critic_speed: PositiveFloat = 1.0  # the critic's learning rate, as a multiple of learning_rate
    choice_speed: PositiveFloat = 1.0  # likewise the actor's, unless the actions are a Box

    hidden_sizes: Annotated[tuple[Width, ...], Field(max_length=16)]  # the policy's MLP layers
    ignored_fields: tuple[str, ...]  # fields of the observation that the policy does not read
    # State observations that the policy sees at once.
    state_stack: Annotated[int, Field(ge=1, le=16)] = 1

    frame_stack: Annotated[int, Field(ge=1, le=16)] = 2  # images that the policy sees at once
    # Channels of the CNN's 4x4 patches, and then of each halving.
    conv_channels: Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)] = (16, 16)
    image_features: Width = 128  # the width of the layer after the convolutions

    # For images: frames that the CNN learns to read the state from, for each new one. With 0, it
    # learns from the policy's own loss instead.
    label_epochs: Annotated[float, Field(ge=0, le=1000)] = 0.0
    label_batch_size: Annotated[int, Field(ge=2, le=2**16)] = 128  # frames in such a minibatch
    label_learning_rate: LearningRate = 3e-3  # its peak
    # For images: steps of PPO for a teacher that reads states. The policy then imitates it.
    teacher_steps: NonNegativeInt = 0
    # If given, PPO learns from the reward too, and after so many steps from the reward alone.
    imitation_steps: PositiveInt | None = None
    teacher_changes: tuple[str, ...] = ()  # to the teacher's preset, written as for --set
    replay_steps: PositiveInt = (
        50_000  # the latest frames that labels or a teacher are learned from
    )

    @model_validator(mode="after")
    def _check_rollout_size(self) -> Self:
        if self.num_envs * self.rollout_steps > MAX_ROLLOUT_SAMPLES:
            raise ValueError(
                f"num_envs times rollout_steps must be at most {MAX_ROLLOUT_SAMPLES:,}."
            )
        return self


class Preset(PPOConfig):
    """A file in ``configs/ppo``."""

    learning_rate: LearningRate  # at the start; it falls linearly to zero
    env: dict[str, Any] = {}  # the table ``[env]``: arguments of the env

    @field_validator("env")
    @classmethod
    def _check_env(cls, env: dict[str, Any]) -> dict[str, Any]:
        settings = run_settings.from_stored(env)
        return {name: getattr(settings, name) for name in env}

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


class AnyRun(Record):
    seed: int
    env: run_settings.StoredSettings
    world_hash: str
    painter_hash: str | None = None  # if it saw painted frames
    precision: str = "float32"  # that the networks last ran in
    steps_done: int = 0
    seconds: float = 0.0  # of training, including resumed runs
    curve: tuple[CurvePoint, ...] = ()


class Run(AnyRun):
    """Of ``marionette train``."""

    ppo: PPOConfig

    @property
    def finished(self) -> bool:
        return self.steps_done >= self.ppo.steps


class LearnRun(AnyRun):
    """Of ``marionette learn``. ``steps_done`` are the real steps that it has learned from."""

    learn: LearnConfig
    start_from: dict[str, str] = {}  # each given recording's fingerprint, by its path
    unnamed: tuple[str, ...] = ()  # settings that were given as objects, which cannot be stored
    probed_steps: int = 0  # of the data, when the model's history was last chosen
    temperature: float | None = None  # the weight of the policy's entropy
    is_checking: bool = False  # whether the rounds are over, and the final check has begun
    checked_returns: tuple[float, ...] = ()  # of the final policy's real episodes


def require_unnamed(run: AnyRun | None, folder: object, given: Iterable[str]) -> None:
    """``given`` are the names of the settings that the caller has passed."""
    if isinstance(run, LearnRun) and (missing := set(run.unnamed) - set(given)):
        raise ValueError(
            f"{folder} was given its {min(missing)} as a Python object, which cannot be stored. "
            f"Pass {min(missing)}= again. Only scoring with dynamics='game' does without it."
        )


def settings_for(
    run: AnyRun | None, source: object, changes: Mapping[str, Any], allow_import: bool
) -> Settings:
    """Those of the ``run`` in ``source``, or the defaults, with what a user has changed."""
    if run and run.env.painter == FIRST_PAINTER and _is_elsewhere(run, changes.get("world")):
        changes = {"painter": None, **changes}  # it stood for its world's own painter
    settings = Settings.from_arguments(changes, run.env if run else None)
    unasked = run_settings.code_names(vars(settings)) - run_settings.code_names(changes)
    plugins.refuse_unasked(source, unasked, allow_import)
    return settings


def _is_elsewhere(run: AnyRun, world: Any) -> bool:
    return (
        world is not None
        and not has_bundled_painter(world)
        and load_any_world(world).hash != run.world_hash
    )


def choose_preset(
    preset: str | None, changes: Sequence[str], env: Mapping[str, Any], **overrides: Any
) -> Preset:
    """``preset`` and ``changes``, on top of the preset that suits the observations and task.

    Those are the ones in ``env``, or else the ones that the preset or the changes ask for.
    """
    asked = load_preset("ppo", preset, Preset, changes, **overrides).env | dict(env)
    bases = []
    if preset not in preset_names("ppo"):
        given = Settings.from_arguments(asked)
        bases = load_any_world(given.world).ppo_presets(given.obs_mode, given.fields, given.task)
    return load_preset("ppo", preset, Preset, changes, base=bases, **overrides)


def is_run(folder: Path) -> bool:
    return (folder / RUN_FILE).is_file()


def read_any_run(folder: Path) -> Run | LearnRun:
    if not is_run(folder):
        raise ValueError(
            f"No run at {folder}: it has no {RUN_FILE}. Make one with `marionette train`."
        )
    stored, damage = storage.read_json(folder / RUN_FILE, "run"), f"{folder / RUN_FILE} is damaged"
    if "learn" not in stored:
        return Run.parse(stored, damage)
    run = LearnRun.parse(stored, damage)  # whose world moves with it
    world = str((folder / WORLD_FOLDER).absolute())
    return run.model_copy(update={"env": replace(run.env, world=world)})


def read_run(folder: Path) -> Run:
    if isinstance(run := read_any_run(folder), LearnRun):
        raise ValueError(
            f"{folder} is a run of `marionette learn`. Go on with that command, or train PPO in "
            f"its model with --world {folder / WORLD_FOLDER} and another --out."
        )
    return run


def write_run(folder: Path, run: AnyRun) -> None:
    storage.write_json(folder / RUN_FILE, "run", run.model_dump(mode="json"))


def save_policy(folder: Path, model: PPO) -> None:
    with writing.atomic_path(folder / POLICY_FILE) as partial, partial.open("wb") as file:
        sb3_files.save(model, file)


def policy_path(source: str | Path) -> Path:
    """The zip that ``source`` is, or that of the run in it."""
    if not (path := Path(source)).is_dir():
        return path
    if not (path / POLICY_FILE).exists() and not (run := read_any_run(path)).steps_done:
        command = "train" if isinstance(run, Run) else "learn ..."
        raise ValueError(
            f"{source} has no policy yet. Resume it with `marionette {command} --out {source}`."
        )
    return path / POLICY_FILE


def load_policy(
    source: str | Path, device: str = "cpu", algorithm: type[PPO] = PPO, **attributes: Any
) -> PPO:
    """A run's PPO, ready to learn on. SB3 unpickles part of it: load only what you trust."""
    with sb3_files.explained(path := policy_path(source)):
        return algorithm.load(path, device=device, **attributes)
