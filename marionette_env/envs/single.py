"""The ``gym.make`` interface: a batch of one."""

from typing import Any

import gymnasium as gym
import numpy as np
from torch import Tensor

from marionette_env.checks import whole_number
from marionette_env.engine import inputs
from marionette_env.engine.settings import Settings
from marionette_env.envs.face import RENDER_MODES, Face, map_observation, row_of
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.stepping import Mode
from marionette_env.isolation import isolated
from marionette_env.state.bodies import FRAMES_PER_SECOND

NO_RENDER_MODE = "render() gives nothing unless the env is made with render_mode='rgb_array'."


@isolated
class SingleMarionetteEnv(Face, gym.Env):
    """One episode at a time. ``settings`` are the fields of ``Settings``."""

    metadata = {"render_modes": RENDER_MODES, "render_fps": FRAMES_PER_SECOND // 4}

    def __init__(
        self, *, render_mode: str | None = None, num_envs: int = 1, **settings: Any
    ) -> None:
        if num_envs != 1 or {"autoreset_mode", "output"} & settings.keys():
            raise ValueError(
                "gym.make gives a single env. For num_envs, autoreset_mode or output, "
                "use gym.make_vec('Marionette-v0', num_envs=N)."
            )
        self.render_mode = render_mode
        self.simulation = Simulation(1, Settings.from_arguments(settings))
        self.metadata = self.metadata | self._metadata(render_mode)
        self.observation_space = self.simulation.engine.observation_space
        self.action_space = self.simulation.engine.action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        seed = None if seed is None else whole_number("seed", seed, 0, inputs.MAX_SEED)
        self.simulation.reset([seed], options=inputs.as_options(options))
        super().reset(seed=seed)
        if real := self.simulation.real:
            return real.latest[0]
        return self._observation(), _numbers(self._fetched(self.simulation.first_info()))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = self.simulation.engine.checked_actions(action, ())
        result = self.simulation.step(actions.to(self.device, non_blocking=True), Mode())
        if real := self.simulation.real:
            seen, *_, info = real.latest[0]
        else:
            seen = row_of(map_observation(self._output, result.observation), 0)
            info = _numbers(result.info)
        outcome = result.outcome
        return seen, float(outcome.reward), bool(outcome.terminated), bool(outcome.truncated), info

    def action_masks(self) -> np.ndarray:
        """Bool ``(actions,)``: which actions the next step would obey. Idle is always set."""
        return super().action_masks()[0]

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn(NO_RENDER_MODE)
            return None
        return self.render_rows()[0]

    def close(self) -> None:
        self.simulation.close()

    def _observation(self) -> Any:
        return row_of(super()._observation(), 0)


def _numbers(info: dict[str, Tensor]) -> dict[str, Any]:
    return {name: value.item() for name, value in info.items()}
