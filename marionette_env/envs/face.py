"""What the unwrapped env of every face offers beside stepping."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from marionette_env.envs.simulation import Simulation
from marionette_env.envs.snapshot import Snapshot
from marionette_env.worlds.world import World


def map_observation(function: Callable[[Any], Any], observation: Any) -> Any:
    """Apply ``function`` to an observation, or to each part of a Dict one."""
    if isinstance(observation, dict):
        return {name: function(part) for name, part in observation.items()}
    return function(observation)


def row_of(observations: Any, row: int) -> Any:
    """A copy of one row of NumPy observations."""
    return map_observation(lambda part: part[row].copy(), observations)


class Face:
    simulation: Simulation

    @property
    def commands(self) -> tuple[str, ...]:
        """The name of each action."""
        return self.simulation.commands

    @property
    def observation_fields(self) -> dict[str, slice]:
        """Where each named part lies in the state observation."""
        return self.simulation.observation_fields

    @property
    def looks(self) -> tuple[str, ...]:
        """The names that ``look`` can take."""
        return self.world.manifest.looks

    @property
    def world(self) -> World:
        return self.simulation.world

    @property
    def device(self) -> torch.device:
        return self.simulation.device

    def action_masks(self) -> Any:
        """Bool ``(rows, commands)``: which commands the next step would obey. Idle always is."""
        return self._output(self.simulation.action_masks())

    def joints(self) -> dict[str, Any]:
        """World positions ``(rows, joints, 3)`` in metres by body name, root first."""
        joints = self.world.skeleton.joints(self.simulation.state)
        return {name: self._output(points) for name, points in joints.items()}

    def ground_height(self, xz: Any) -> Any:
        """The ground's height ``(rows, points)`` at world ``xz`` ``(rows, points, 2)``."""
        return self._output(self.simulation.ground_height(xz))

    def get_state(self, rows: Any = None) -> Snapshot:
        """An exact copy of ``rows``, or of all."""
        return self.simulation.get_state(rows)

    def set_state(self, snapshot: Snapshot, rows: Any = None) -> Any:
        """Restore ``rows``, or all, and return the observation. One saved row fans out."""
        self.simulation.set_state(snapshot, rows)
        return self._observation()

    def render_rows(
        self, rows: Any = None, view: str | None = None, size: int | None = None
    ) -> Any:
        """Pictures of ``rows``, uint8 ``(K, size, size, 3)``, in any observation mode.

        ``view`` is "control", "painted" or "game"; by default, the env's own.
        """
        return self._output(self.simulation.render(rows, view, size))

    def _observation(self) -> Any:
        return map_observation(self._output, self.simulation.observe())

    def _output(self, tensor: Tensor) -> Any:
        """``tensor``, which the env no longer refers to, in the form that the face returns."""
        return tensor.cpu().numpy()
