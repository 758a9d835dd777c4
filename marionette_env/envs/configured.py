"""A running batch that is made from ``Settings``, in either kind of world."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from torch import Tensor

from marionette_env.engine.runner import PlanEntry
from marionette_env.engine.settings import Settings
from marionette_env.envs import inputs
from marionette_env.envs.batch import Batch, SomeEngine, State
from marionette_env.flat.true_env import TrueFlatEngine
from marionette_env.isolation import isolated
from marionette_env.rules import Rule, RuleSpec


def of_engine(path: str) -> Any:
    return property(attrgetter(f"engine.{path}"))


class ConfiguredBatch(Batch[SomeEngine, State]):
    """Beside the protocol, its engine has ``settings``, and can be ``changed``."""

    settings = of_engine("settings")
    world = of_engine("world")
    has_pixels = of_engine("has_pixels")
    observation_space = of_engine("observation_space")
    engine: Any
    real: TrueFlatEngine | None = None  # the engine, if it steps a user's own env

    def __init__(
        self,
        rows: int,
        settings: Settings,
        max_episode_steps: int | None = None,
        gives_tensors: bool = False,
    ) -> None:
        """One that ``gives_tensors`` takes any GPU for "auto", and never waits for it."""
        self._arguments = {"max_episode_steps": max_episode_steps, "gives_tensors": gives_tensors}
        self._set_up(settings, rows, max_episode_steps, gives_tensors)
        self.may_wait = not gives_tensors or self.device.type == "cpu"

    def _set_up(self, *arguments: Any) -> None:
        """Make the engine from its ``arguments``, and the batch around it."""
        raise NotImplementedError

    def _make_rule(self, spec: RuleSpec) -> Rule:
        raise NotImplementedError

    def checked_actions(self, actions: Any, shape: tuple[int, ...]) -> Tensor:
        """``(rows, ...)`` on the CPU, from a caller's actions with the leading axes ``shape``."""
        raise NotImplementedError

    def checked_options(self, options: Any, taken: Sequence[str] = ()) -> dict[str, Any]:
        """The keywords of ``reset``, from Gymnasium's options. The caller has ``taken`` some."""
        if self.real and isinstance(options, Mapping):
            own = {name: value for name, value in options.items() if name not in taken}
            return {"options": own or None}
        return {"look": inputs.check_options(options, (*taken, "look")).get("look")}

    def close(self) -> None:
        if self.real:
            self.real.close()

    def execution_plan(self) -> list[PlanEntry]:
        is_named = self.device.type == "cpu" and str(self.settings.device) != "auto"
        return self.engine.execution_plan() + ([] if is_named else self.engine.device_plan())

    def set_temperature(self, temperature: float) -> None:
        engine = self.engine.changed(temperature=temperature)
        if engine.settings.temperature != self.settings.temperature:  # or else keep the graphs
            self.engine = engine

    def install_rule(self, rule: RuleSpec) -> None:
        """Add ``rule``, in place of any rule of the same name. Its facts begin afresh."""
        made = self._make_rule(rule).beside({each.name: each for each in self.settings.rules})
        self._change_rules([*self.settings.rules, made], made.prepare(self.world).name)

    def remove_rule(self, name: str) -> None:
        rules = self.settings.rules
        self._change_rules([rule for rule in rules if rule.prepare(self.world).name != name])

    def _change_rules(self, specs: Iterable[RuleSpec], renewed: str | None = None) -> None:
        engine = self.engine.changed(rules=specs)
        if self._state is not None:
            self._state = engine.with_own_facts(self._state, renewed)
        self.engine = engine

    def __getstate__(self) -> dict[str, Any]:
        """Copies carry the settings and the episodes, and find the weights by name and hash."""
        return {
            "rows": self.rows,
            "settings": self.settings,
            **self._arguments,
            "version": 2,
            "snapshot": None if self._state is None else self.get_state(),
        }

    @isolated
    def __setstate__(self, saved: dict[str, Any]) -> None:
        gives_tensors = saved.get("gives_tensors") or not saved.get("may_wait", True)
        ConfiguredBatch.__init__(
            self, saved["rows"], saved["settings"], saved["max_episode_steps"], gives_tensors
        )
        if saved["snapshot"] is not None:
            self.set_state(saved["snapshot"])
