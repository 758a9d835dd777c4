"""The fields that perception learns to read, and their true values in a state."""

from collections.abc import Sequence

import torch
from torch import Tensor

from marionette_env.checks import one_of
from marionette_env.engine.observation import Observer
from marionette_env.perception.network import CHOICE, FLAGS, NUMBERS
from marionette_env.state.world_state import WorldState

# No frame shows the first two. The others would take most of the network.
LEFT_OUT = ("potions", "time_left", "state", "ground")


class Labeller:
    """Labels are the observation's extras, a task's own among them, and the ``look``."""

    def __init__(
        self, observer: Observer, example: WorldState, ignored: Sequence[str] = ()
    ) -> None:
        self.observer, world = observer, observer.world
        known = [*observer.every_field, "look"]
        self.left_out = {*LEFT_OUT, *(one_of("observation field", name, known) for name in ignored)}
        self.looks = torch.arange(len(world.manifest.looks), device=world.device)
        self.choices = {f"{body.name}_move": tuple(body.move_names) for body in world.bodies}
        if "look" not in observer.every_field:  # or else a task has taken the name
            self.choices["look"] = tuple(world.manifest.looks)
        self.fields = {
            name: (self._kind(name, values), values.shape[1])
            for name, values in self._named(example).items()
        }
        if not self.fields:
            raise ValueError("ignored_fields names every field. Leave the policy something to see.")

    def __call__(self, state: WorldState) -> Tensor:
        """``(rows, values)``, in the order of ``fields``. A choice is one-hot."""
        return torch.cat([values.float() for values in self._named(state).values()], 1)

    def _kind(self, name: str, values: Tensor) -> str:
        return CHOICE if name in self.choices else FLAGS if values.dtype == torch.bool else NUMBERS

    def _named(self, state: WorldState) -> dict[str, Tensor]:
        named = {name: field.values for name, field in self.observer.read(state).items()}
        named.setdefault("look", state.look[:, None] == self.looks)
        return {name: values for name, values in named.items() if name not in self.left_out}
