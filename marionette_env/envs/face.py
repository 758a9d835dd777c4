"""What the unwrapped env of every interface offers beside stepping."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from torch import Tensor

from marionette_env.checks import one_of
from marionette_env.engine import inputs
from marionette_env.engine.runner import PlanEntry
from marionette_env.envs import bodies
from marionette_env.envs.arguments import plain_arguments
from marionette_env.envs.rollouts import Rollouts, roll_out
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.snapshot import Snapshot, adopt
from marionette_env.flat.world import NeedsSkeletons
from marionette_env.isolation import isolated
from marionette_env.rules import ForceMovesRule, ScriptPathRule
from marionette_env.state.trees import map_tensors, to_host

RENDER_MODES = ["rgb_array"]


def map_observation(function: Callable[[Any], Any], observation: Any) -> Any:
    """Apply ``function`` to an observation, or to each part of a Dict or a Tuple."""
    if isinstance(observation, dict):
        return {name: map_observation(function, part) for name, part in observation.items()}
    if isinstance(observation, tuple):
        return tuple(map_observation(function, part) for part in observation)
    return function(observation)


def first_part(observation: Any) -> Any:
    """An array of an observation, or the space of that array."""
    while isinstance(observation, Mapping | tuple | spaces.Tuple):
        observation = observation[min(observation) if isinstance(observation, Mapping) else 0]
    return observation


def row_of(observations: Any, row: int) -> Any:
    """A copy of one env's part of a batch of NumPy observations."""
    return map_observation(lambda part: part[row].copy(), observations)


@isolated
class Face:
    """The methods of ``env.unwrapped``, which all three interfaces share.

    An argument ``rows`` chooses envs of the batch: an index, a list of them, or a bool mask.
    """

    simulation: Simulation

    def __setattr__(self, name: str, value: Any) -> None:
        # Gymnasium writes a spec to JSON without its objects' classes, so it gets plain data.
        if name == "spec" and isinstance(value, EnvSpec):
            limit = self.simulation.engine.max_episode_steps
            value = replace(value, kwargs=plain_arguments(value.kwargs), max_episode_steps=limit)
        super().__setattr__(name, value)

    @property
    def commands(self) -> tuple[str, ...]:
        """The name of each action."""
        return self.simulation.world.commands

    @property
    def observation_fields(self) -> dict[str, slice]:
        """Where each named part lies in the state observation."""
        return self.simulation.observation_fields

    @property
    def looks(self) -> tuple[str, ...]:
        """The names that ``look`` can take."""
        return self.world.manifest.looks

    @property
    def world(self) -> Any:
        """The loaded world: a ``World``, or a ``FlatWorld``."""
        return self.simulation.world

    @property
    def device(self) -> torch.device:
        """Where the env runs."""
        return self.simulation.device

    @property
    def precision(self) -> str:
        """What the dynamics' networks run in: "float32", "bfloat16" or "int8"."""
        return self.simulation.engine.precision

    def execution_plan(self) -> list[PlanEntry]:
        """A dict for each stage of a step, in order: its name as "stage", whether it "runs_in"
        "kernels" or in "torch", and for torch, which is slower on a CPU, the "reason".

        Where there was a choice of device, the stages "device" and, on a GPU, "launches" follow.
        """
        return self.simulation.execution_plan()

    def action_masks(self) -> Any:
        """Bool ``(envs, actions)``: which actions the next step would obey. Idle is always set."""
        return self._output(self.simulation.action_masks())

    def joints(self) -> dict[str, Any]:
        """World positions ``(envs, joints, 3)`` in metres by body name, root first."""
        joints = self.world.skeleton.joints(self.simulation.state)
        return {name: self._output(points) for name, points in joints.items()}

    def ground_height(self, xz: Any) -> Any:
        """The ground's height ``(envs, points)`` at world ``xz`` ``(envs, points, 2)``."""
        terrain, simulation = self.simulation.skeleton_engine.world.terrain, self.simulation
        points = inputs.points(xz, simulation.rows, self.device)
        return self._output(terrain.height(simulation.state.terrain, points))

    def get_state(self, rows: Any = None) -> Snapshot:
        """An exact copy of ``rows``, or of all."""
        return self.simulation.get_state(rows)

    def set_state(self, snapshot: Snapshot, rows: Any = None) -> Any:
        """Restore ``rows``, or all, and return the observation. A one-env snapshot fills all."""
        self.simulation.set_state(snapshot, rows)
        return self._observation()

    def rollout(self, snapshot: Snapshot, commands: Any, seeds: Any = None) -> Rollouts:
        """Play the actions ``commands`` ``(starts, candidates, horizon)`` from ``snapshot``.

        The env is left as it is. ``seeds`` broadcasts to ``(starts, candidates)``, and gives each
        rollout its own noise. Without it, a rollout has the very noise that the env would use.
        """
        engine = self.simulation.engine
        starts, own = adopt(snapshot, engine), engine.action_space.shape or ()
        plans = inputs.plans(commands, starts.rows, own, engine.checked_actions).to(self.device)
        if seeds is not None:
            seeds = inputs.seed_table(seeds, plans.shape[:2]).to(self.device)
        futures = roll_out(engine, starts, plans, seeds, None, self.simulation.can_sync)
        return map_tensors(self._output, self._fetched(futures))

    def edit(self, *edits: str, rows: Any = None) -> Any:
        """Make edits such as "monster.health = 50" in ``rows``, or all; return the observation."""
        bodies.edit(self.simulation, edits, rows)
        return self._observation()

    def force_moves(self, body: str, moves: Any, repeat: bool = False) -> None:
        """From now, and from the start of later episodes, ``body`` takes ``moves`` in turn.

        See ``rules.ForceMovesRule``. None releases it.
        """
        self._direct(ForceMovesRule(body, moves, repeat), moves is not None)

    def script_path(
        self, body: str, path: Any, relative: bool = True, face_travel: bool = False
    ) -> None:
        """From now, and from the start of later episodes, the root of ``body`` follows ``path``.

        See ``rules.ScriptPathRule``. None releases it.
        """
        points = [[0, 0]] if path is None else path
        self._direct(ScriptPathRule(body, points, relative, face_travel), path is not None)

    def set_temperature(self, temperature: float) -> None:
        """Sample tokens at ``temperature`` from now on. 0 takes the likeliest."""
        self.simulation.set_temperature(temperature)

    def render_rows(
        self, rows: Any = None, view: str | None = None, size: int | None = None
    ) -> Any:
        """Pictures of ``rows``, uint8 ``(K, size, size, 3)``, in any observation mode.

        ``view`` is "control", "painted" or "game"; by default, the env's own.
        """
        return self._output(bodies.render(self.simulation, rows, view, size))

    def _metadata(self, render_mode: str | None) -> dict[str, Any]:
        if render_mode is not None:
            one_of("render_mode", render_mode, RENDER_MODES)
        rate = self.simulation.engine.steps_per_second
        if render_mode is not None and rate is None:
            raise NeedsSkeletons()
        return {"render_modes": RENDER_MODES if rate else [], "render_fps": rate}

    def _direct(self, rule: ForceMovesRule | ScriptPathRule, wanted: bool) -> None:
        self.world.body_index(rule.body)
        if wanted:
            self.simulation.install_rule(rule)
        else:
            self.simulation.remove_rule(rule.name)

    def _observation(self) -> Any:
        return map_observation(self._output, self._fetched(self.simulation.observe()))

    def _fetched(self, results: Any) -> Any:
        """A tree of tensors, where ``_output`` can take each without waiting."""
        return results if self.device.type == "cpu" else to_host(results)

    def _output(self, tensor: Tensor) -> Any:
        """``tensor``, which the env no longer refers to, in the form that the interface returns."""
        return tensor.cpu().numpy()
