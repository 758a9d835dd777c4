"""Run folders: a policy, and all that is needed to resume and score it."""

import zipfile
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from stable_baselines3 import PPO

from marionette_env import storage
from marionette_env.checks import Record
from marionette_env.envs.settings import MAX_ROWS
from marionette_env.rules import DEFAULT_RULES

RUN_FILE = "run.json"
POLICY_FILE = "policy.zip"
MAX_POLICY_BYTES = 2**30
MAX_ROLLOUT_SAMPLES = 2**22

Share = Annotated[float, Field(ge=0, le=1)]


class PPOConfig(Record):
    steps: PositiveInt  # env steps in all; rounded up to whole rollouts
    num_envs: Annotated[int, Field(ge=1, le=MAX_ROWS)]
    rollout_steps: Annotated[int, Field(ge=2)]  # per env, between updates
    batch_size: Annotated[int, Field(ge=2)]
    epochs: PositiveInt
    learning_rate: PositiveFloat
    gamma: Share
    gae_lambda: Share
    clip_range: PositiveFloat
    entropy_coefficient: NonNegativeFloat
    hidden_sizes: Annotated[tuple[Annotated[int, Field(ge=1, le=8192)], ...], Field(max_length=16)]
    ignored_fields: tuple[str, ...]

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
    dynamics: Literal["learned", "game"] = "learned"
    obs_mode: Literal["state"] = "state"
    task: str = "hunt"
    rules: tuple[str | dict[str, JsonValue], ...] = DEFAULT_RULES
    frame_skip: int = 4
    temperature: float = 1.0
    precision: str = "auto"


class Preset(PPOConfig):
    """A file in ``configs/ppo``."""

    env: EnvConfig = EnvConfig()

    @property
    def ppo(self) -> PPOConfig:
        return PPOConfig(**self.model_dump(exclude={"env"}))


class Run(Record):
    seed: int
    ppo: PPOConfig
    env: EnvConfig
    world_hash: str
    precision: str = "float32"  # that the networks last ran in
    steps_done: int = 0
    seconds: float = 0.0  # of training, over all its sittings

    @property
    def finished(self) -> bool:
        return self.steps_done >= self.ppo.steps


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
    with storage.atomic_path(folder / POLICY_FILE) as partial, partial.open("wb") as file:
        model.save(file)


def load_policy(source: str | Path, **attributes: Any) -> PPO:
    """The policy of a run folder or zip. SB3 unpickles part of it: load only what you trust."""
    path = Path(source) / POLICY_FILE if Path(source).is_dir() else Path(source)
    storage.check_size(path, MAX_POLICY_BYTES)
    try:
        return PPO.load(path, device="cpu", **attributes)
    except (ValueError, AssertionError, KeyError, RuntimeError, TypeError, zipfile.BadZipFile) as e:
        raise ValueError(f"{path} is damaged or is no PPO policy ({e}). Train it again.") from None
