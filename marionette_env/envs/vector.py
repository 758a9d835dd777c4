"""The ``gym.make_vec`` face: the native batch."""

from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import logger, spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from marionette_env.checks import one_of
from marionette_env.engine.settings import Settings
from marionette_env.envs import inputs, per_env
from marionette_env.envs.cuda_graph import GraphedStep
from marionette_env.envs.face import Face, row_of
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.single import NO_RENDER_MODE, SingleMarionetteEnv
from marionette_env.isolation import isolated
from marionette_env.state.rows import may_be_set

_AUTORESET_MODES = {
    spelling: mode for mode in AutoresetMode for spelling in (mode.value, mode.name.lower())
}


@isolated
class MarionetteEnv(Face, VectorEnv):
    """``num_envs`` episodes stepped as one batch. ``settings`` are the fields of ``Settings``.

    With ``output="torch"`` all results are tensors on the env's device, every info key is present
    at every step, and ``final_obs`` is dense. Read them through their ``_`` masks.
    """

    metadata = SingleMarionetteEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
    returns: Any = None  # an array (rows,) that the rewards are added to, before any wrapper

    def __init__(
        self,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        output: str = "numpy",
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        cuda_graph: bool = False,
        **settings: Any,
    ) -> None:
        if not isinstance(autoreset_mode, AutoresetMode):
            spelling = one_of("autoreset_mode", autoreset_mode, _AUTORESET_MODES)
            autoreset_mode = _AUTORESET_MODES[spelling]
        if render_mode is not None:
            one_of("render_mode", render_mode, self.metadata["render_modes"])
        self.autoreset_mode, self.render_mode = autoreset_mode, render_mode
        self.output = one_of("output", output, ("numpy", "torch"))
        self.simulation = Simulation(num_envs, Settings.from_arguments(settings), max_episode_steps)
        self.simulation.may_wait = output == "numpy" or self.device.type == "cpu"
        if cuda_graph and self.simulation.may_wait:
            raise ValueError("cuda_graph=True needs device='cuda' and output='torch'. Set both.")
        self._graph = GraphedStep(self.simulation, self._step_on_device) if cuda_graph else None
        self.num_envs = self.simulation.rows
        self.metadata = self.metadata | {
            "autoreset_mode": autoreset_mode,
            "render_fps": self.simulation.steps_per_second,
        }
        self.single_observation_space = self.simulation.observation_space
        self.single_action_space = self.simulation.engine.action_space
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @cached_property
    def observation_space(self) -> spaces.Space:  # type: ignore[override]
        """Made on demand, since a batched Box holds four arrays of the batch's full size."""
        return batch_space(self.single_observation_space, self.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        """Restart all rows, or those in ``options["reset_mask"]``. Row ``i`` gets ``seed + i``."""
        given = inputs.check_options(options, ("reset_mask", "look"))
        seeds, mask = inputs.seeds(seed, self.num_envs), None
        if "reset_mask" in given:
            mask = inputs.reset_mask(given["reset_mask"], self.num_envs, self.device)
        self.simulation.reset(seeds, mask, look=given.get("look"))
        if seeds is not None:
            super().reset(seed=seeds[0])
        restarted = ~self.simulation.state.ended if mask is None else mask
        return self._observation(), self._info(self.simulation.first_info(), restarted)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        simulation = self.simulation
        if not (isinstance(actions, Tensor) and actions.device.type == self.device.type != "cpu"):
            commands = inputs.commands(actions, (self.num_envs,), self.commands).to(self.device)
            if simulation.may_wait:
                with simulation.all_or_nothing():
                    return self._step(commands, None)
            actions = commands
        inputs.check_action_shape(tuple(actions.shape), (self.num_envs,))
        # What looks on does so from the host, which a graph would leave out.
        watched = simulation.watchers or simulation.frame_hooks
        step = self._step_on_device if self._graph is None or watched else self._graph
        return tuple(step(actions.detach().to(self.device)).values())

    def render(self) -> Any:
        """A tuple of every row's picture. ``render_rows`` draws only those that are wanted."""
        if self.render_mode is None:
            logger.warn(NO_RENDER_MODE)
            return None
        return tuple(self.simulation.render().cpu().numpy())

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """A method's result or an attribute for each row, as Gymnasium's own vector envs give."""
        rows = range(self.num_envs)
        name = f"single_{name}" if name in ("observation_space", "action_space") else name
        if callable(getattr(self, name)):
            return tuple(per_env.call(self, name, rows, self.num_envs, *args, **kwargs))
        return tuple(per_env.read(self, name, rows))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """``values`` is one for all rows, or a list or tuple with one for each."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise ValueError(
                f"Got {len(values)} values for {self.num_envs} rows. Give one per row."
            )
        per_env.write(self, name, dict(enumerate(values)), self.num_envs)

    def _step_on_device(self, actions: Tensor) -> dict[str, Any]:
        results = self._step(*inputs.flagged_commands(actions, len(self.commands)))
        return dict(
            zip(
                ("observations", "rewards", "terminated", "truncated", "info"), results, strict=True
            )
        )

    def _step(
        self, commands: Tensor, flags: Tensor | None
    ) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """``flags`` says which actions were invalid, where checking them was left to the device."""
        simulation = self.simulation
        waiting = simulation.state.ended
        if self.autoreset_mode is AutoresetMode.DISABLED and simulation.may_wait and waiting.any():
            raise ResetNeeded(
                f"Row {int(waiting.nonzero()[0])} has ended, and autoreset is disabled. Call "
                "reset(options={'reset_mask': terminated | truncated}) before the next step()."
            )
        outcome = simulation.step(commands)
        done = outcome.terminated | outcome.truncated
        info, facts = {}, None
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            facts, restart = simulation.info(outcome), done | waiting
            if self.output == "torch" or done.any():
                info = self._final_info(facts, done)
        else:
            restart = waiting
        resets = self.autoreset_mode is not AutoresetMode.DISABLED
        if resets and may_be_set(restart):
            simulation.reset(mask=restart)
            if facts is not None:
                first = simulation.first_info()
                facts = {name: first[name].where(restart, own) for name, own in facts.items()}
        # A row that only waited has an outcome of zeros, so it too gets a reset's info.
        info = self._info(facts or simulation.info(outcome), ~waiting | resets) | info
        if flags is not None:
            info |= self._info({"invalid_action": flags}, ~waiting)
        reward = outcome.reward if self.output == "torch" else outcome.reward.double()
        if self.returns is not None:
            self.returns += self._output(reward)
        terminated, truncated = self._output(outcome.terminated), self._output(outcome.truncated)
        return self._observation(), self._output(reward), terminated, truncated, info

    def _info(self, values: dict[str, Tensor], mask: Tensor) -> dict[str, Any]:
        if self.output == "numpy" and not mask.any():
            return {}
        info = {}
        for name, value in values.items():
            info[name], info[f"_{name}"] = self._output(value * mask), self._output(mask.clone())
        return info

    def _final_info(self, values: dict[str, Tensor], done: Tensor) -> dict[str, Any]:
        if self.output == "torch":
            final_obs: Any = self.simulation.observe()
        else:
            final_obs = np.full(self.num_envs, None, dtype=object)
            observations = self._observation()
            for row in np.flatnonzero(self._output(done)).tolist():
                final_obs[row] = row_of(observations, row)
        return {
            "final_obs": final_obs,
            "_final_obs": self._output(done.clone()),
            "final_info": self._info(values, done),
            "_final_info": self._output(done.clone()),
        }

    def _output(self, tensor: Tensor) -> Any:
        return tensor if self.output == "torch" else super()._output(tensor)
