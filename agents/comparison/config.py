"""What a comparison is made of."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, PositiveInt, model_validator

from marionette_env import storage
from marionette_env.agents.run_settings import code_names
from marionette_env.agents.runs import Preset
from marionette_env.checks import Record, one_of, true_or_false
from marionette_env.configs import load_preset, merged
from marionette_env.worlds.folder import load_world

SETTINGS_FILE = "comparison.json"
MAX_SEEDS = 100
MAX_SCORED_EPISODES = 10_000

ArmName = Annotated[str, Field(pattern=r"^[\w-]{1,40}$")]  # it names a folder


class ComparisonConfig(Record):
    """A file in ``configs/compare``."""

    steps: PositiveInt  # env steps in each run, unless its arm has fewer
    seeds: Annotated[int, Field(ge=1, le=MAX_SEEDS)]  # runs of each arm
    episodes: Annotated[int, Field(ge=1, le=MAX_SCORED_EPISODES)]  # scored, in each world
    arms: Annotated[tuple[ArmName, ...], Field(min_length=1, max_length=32)]  # those to run
    ceiling: str  # the arm whose gain over random play the others are measured against
    learner: str  # the PPO preset that arms start from
    score_split: Literal["train", "test"] = "train"  # the split that runs are scored on
    shared: dict[str, JsonValue]  # changes to that preset, for all arms
    # Changes to it for each arm, by name. An arm may also set learner, steps and holds_out_look.
    arm: dict[ArmName, dict[str, JsonValue]]

    @model_validator(mode="after")
    def _check_arms(self) -> Self:
        for name in (*self.arms, self.ceiling):
            one_of("arm", name, self.arm)
        if len({name.casefold() for name in self.arms}) < len(self.arms):
            raise ValueError(f"arms names one twice: {', '.join(self.arms)}. Name each once.")
        if "steps" in self.shared:
            raise ValueError("shared has no key steps. Set it at the top level, or in an arm.")
        return self

    def preset(self, arm: str) -> Preset:
        """The settings of every run of ``arm``."""
        own = {key: value for key, value in self.arm[arm].items() if key != "holds_out_look"}
        steps = None if "learner" in own else self.steps
        learner = load_preset("ppo", str(own.pop("learner", self.learner)), Preset, steps=steps)
        values = merged(merged(learner.model_dump(), self.shared), own)
        preset = Preset.parse(values, f"Arm {arm!r}")
        changes: dict[str, Any] = {"steps": min(preset.steps, self.steps)}
        if true_or_false("holds_out_look", self.arm[arm].get("holds_out_look", False)):
            looks = load_world(preset.env.get("world", "arena")).manifest.looks
            if len(looks) < 2 or preset.env.get("look"):
                raise ValueError(
                    f"Arm {arm!r} holds a look out, but this env has only one. Name the others "
                    "with --arms."
                )
            changes["env"] = preset.env | {"excluded_looks": looks[-1:]}
        return preset.model_copy(update=changes)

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
