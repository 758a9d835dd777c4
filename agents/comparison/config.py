"""What a comparison is made of."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, PositiveInt, model_validator

from marionette_env import storage
from marionette_env.agents.run_settings import code_names
from marionette_env.agents.runs import Preset
from marionette_env.checks import Record, one_of
from marionette_env.configs import load_preset, merged

SETTINGS_FILE = "comparison.json"
MAX_SEEDS = 100
MAX_SCORED_EPISODES = 10_000

ArmName = Annotated[str, Field(pattern=r"^[\w-]{1,40}$")]  # it names a folder


class ComparisonConfig(Record):
    """A file in ``configs/compare``."""

    steps: PositiveInt  # env steps in each run
    seeds: Annotated[int, Field(ge=1, le=MAX_SEEDS)]  # runs of each arm
    episodes: Annotated[int, Field(ge=1, le=MAX_SCORED_EPISODES)]  # scored, in each world
    arms: Annotated[tuple[ArmName, ...], Field(min_length=1, max_length=32)]  # those to run
    ceiling: str  # the arm whose gain over random play the others are measured against
    learner: str  # the PPO preset that all arms start from
    score_split: Literal["train", "test"] = "train"  # the split that runs are scored on
    shared: dict[str, JsonValue]  # changes to that preset, for all arms
    arm: dict[ArmName, dict[str, JsonValue]]  # changes to it for each arm, by name

    @model_validator(mode="after")
    def _check_arms(self) -> Self:
        for name in (*self.arms, self.ceiling):
            one_of("arm", name, self.arm)
        if len({name.casefold() for name in self.arms}) < len(self.arms):
            raise ValueError(f"arms names one twice: {', '.join(self.arms)}. Name each once.")
        if any("steps" in changes for changes in (self.shared, *self.arm.values())):
            raise ValueError("All arms train for the same steps. Set steps at the top level.")
        return self

    def preset(self, arm: str) -> Preset:
        """The settings of every run of ``arm``."""
        values = load_preset("ppo", self.learner, Preset, steps=self.steps).model_dump()
        return Preset.parse(merged(merged(values, self.shared), self.arm[arm]), f"Arm {arm!r}")

    @property
    def imports(self) -> set[str]:
        return {name for arm in self.arms for name in code_names(self.preset(arm).env)}


def read_config(folder: Path) -> ComparisonConfig | None:
    """That of the comparison in ``folder``, if it holds one."""
    if not (path := folder / SETTINGS_FILE).is_file():
        return None
    return ComparisonConfig.parse(storage.read_json(path, "comparison"), f"{path} is damaged")


def write_config(folder: Path, config: ComparisonConfig) -> None:
    storage.write_json(folder / SETTINGS_FILE, "comparison", config.model_dump(mode="json"))
