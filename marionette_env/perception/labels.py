"""The fields that perception learns to read, and their true values in a state."""

import torch
from torch import Tensor

from marionette_env.engine.observation import Observer
from marionette_env.perception.network import CHOICE, FLAGS, NUMBERS
from marionette_env.state.world_state import WorldState

# No frame shows the first two. The others would take most of the network.
LEFT_OUT = ("potions", "time_left", "state", "ground")


class Labeller:
    """Labels are the observation's extras, a task's own among them, and the ``look``."""

    def __init__(self, observer: Observer, example: WorldState) -> None:
        self.observer, world = observer, observer.world
        self.looks = torch.arange(len(world.manifest.looks), device=world.device)
        self.choices = {f"{body.name}_move": tuple(body.move_names) for body in world.bodies}
        self.choices["look"] = tuple(world.manifest.looks)
        self.fields = {
            name: (
                CHOICE
                if name in self.choices
                else FLAGS
                if values.dtype == torch.bool
                else NUMBERS,
                values.shape[1],
            )
            for name, values in self._named(example).items()
        }

    def __call__(self, state: WorldState) -> Tensor:
        """``(rows, values)``, in the order of ``fields``. A choice is one-hot."""
        return torch.cat([values.float() for values in self._named(state).values()], 1)

    def _named(self, state: WorldState) -> dict[str, Tensor]:
        fields = self.observer.read(state)
        named = {name: field.values for name, field in fields.items() if name not in LEFT_OUT}
        return named | {"look": state.look[:, None] == self.looks}
