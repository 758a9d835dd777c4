"""The ``gym.make_vec`` interface: the native batch."""

import weakref
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import logger, spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from marionette_env.checks import one_of
from marionette_env.engine import inputs
from marionette_env.engine.settings import Settings
from marionette_env.envs import bodies, per_env
from marionette_env.envs.face import Face, map_observation, row_of
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.single import NO_RENDER_MODE, SingleMarionetteEnv
from marionette_env.envs.stepping import Mode, masked
from marionette_env.isolation import isolated
from marionette_env.state.trees import map_tensors

_AUTORESET_MODES = {
    spelling: mode for mode in AutoresetMode for spelling in (mode.value, mode.name.lower())
}


@isolated
class MarionetteEnv(Face, VectorEnv):
    """``num_envs`` episodes stepped as one batch. ``settings`` are the fields of ``Settings``.

    ``autoreset_mode`` is "next_step", "same_step" or "disabled". ``max_episode_steps`` truncates
    episodes, and ``render_mode`` is None or "rgb_array".

    With ``output="torch"`` all results are tensors on the env's device, every info key is present
    at every step, and ``final_obs`` is dense. Read them through their ``_`` masks.
    """

    metadata = SingleMarionetteEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
    returns: Any = None  # an array (envs,) that the rewards are added to, before guard and wrappers
    _shown: Any = None  # on a GPU, a weak reference to the state that was last observed

    def __init__(
        self,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        output: str = "numpy",
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        cuda_graph: bool | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(autoreset_mode, AutoresetMode):
            spelling = one_of("autoreset_mode", autoreset_mode, _AUTORESET_MODES)
            autoreset_mode = _AUTORESET_MODES[spelling]
        self.autoreset_mode, self.render_mode = autoreset_mode, render_mode
        self.output = one_of("output", output, ("numpy", "torch"))
        chosen = Settings.from_arguments(settings | {"cuda_graph": cuda_graph})
        self.simulation = Simulation(num_envs, chosen, max_episode_steps, output == "torch")
        self.num_envs = self.simulation.rows
        self.metadata = self._metadata(render_mode) | {"autoreset_mode": autoreset_mode}
        self.single_observation_space = self.simulation.engine.observation_space
        self.single_action_space = self.simulation.engine.action_space
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @cached_property
    def observation_space(self) -> spaces.Space:  # type: ignore[override]
        """Made on demand, since a batched Box holds four arrays of the batch's full size."""
        return batch_space(self.single_observation_space, self.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        """Restart all envs, or those in ``options["reset_mask"]``. Env ``i`` gets ``seed + i``."""
        options, simulation = inputs.as_options(options), self.simulation
        seeds, on_host = inputs.seeds(seed, self.num_envs), None
        if "reset_mask" in options:
            on_host = inputs.reset_mask(options.pop("reset_mask"), self.num_envs)
        mask = None if on_host is None else on_host.to(self.device, non_blocking=True)
        is_shown = self._shown is not None and self._shown() is simulation.state
        if mask is not None and on_host is not None and is_shown and not (seeds or options):
            most = _rounded_up(int(on_host.sum()), self.num_envs)
            seen, info = simulation.restart_as_graph(
                mask, most if simulation.engine.has_pixels else None
            )
        else:
            simulation.reset(seeds, mask, options)
            info = masked(
                simulation.first_info(), ~simulation.state.ended if mask is None else mask
            )
            first = self._fetched({"seen": simulation.observe(), "info": info})
            seen, info = first["seen"], first["info"]
        if seeds is not None:
            super().reset(seed=seeds[0])
        return self._shown_as(seen), self._info(info, mask)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        simulation, is_dense = self.simulation, self.output == "torch"
        if isinstance(actions, Tensor) and actions.device.type == self.device.type != "cpu":
            inputs.check_action_shape(tuple(actions.shape), self.action_space.shape or ())
            actions, flags_actions = actions.detach(), True
        else:
            actions = simulation.engine.checked_actions(actions, (self.num_envs,))
            flags_actions = not simulation.can_sync
        mode = Mode(self.autoreset_mode, is_dense, flags_actions)
        result = simulation.step(actions.to(self.device, non_blocking=True), mode)
        outcome = result.outcome
        reward = self._output(outcome.reward if is_dense else outcome.reward.double())
        terminated, truncated = self._output(outcome.terminated), self._output(outcome.truncated)
        info = self._info(result.info) | self._final_info(result.final)
        if self.returns is not None:
            self.returns += reward + (0 if simulation.real else info.get("guard_penalty", 0))
        return self._shown_as(result.observation), reward, terminated, truncated, info

    def render(self) -> Any:
        """A tuple of every env's picture. ``render_rows`` draws only those that are wanted."""
        if self.render_mode is None:
            logger.warn(NO_RENDER_MODE)
            return None
        return tuple(bodies.render(self.simulation).cpu().numpy())

    def close_extras(self, **kwargs: Any) -> None:
        self.simulation.close()

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """A method's result or an attribute for each env, as Gymnasium's own vector envs give."""
        rows = range(self.num_envs)
        name = f"single_{name}" if name in ("observation_space", "action_space") else name
        if callable(getattr(self, name)):
            return tuple(per_env.call(self, name, rows, self.num_envs, *args, **kwargs))
        return tuple(per_env.read(self, name, rows))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """``values`` is one for all envs, or a list or tuple with one for each."""
        values = values if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(values) != self.num_envs:
            raise ValueError(
                f"Got {len(values)} values for {self.num_envs} envs. Give one per env."
            )
        per_env.write(self, name, dict(enumerate(values)), self.num_envs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_shown"}

    def _shown_as(self, observations: Any) -> Any:
        if self.simulation.is_graphed:
            self._shown = weakref.ref(self.simulation.state)
        return map_observation(self._output, observations)

    def _info(self, masked: dict[str, Tensor], rows: Tensor | None = None) -> dict[str, Any]:
        """``rows`` is a mask of the envs that have something to say, by default all."""
        if real := self.simulation.real:
            return self._own_infos(real.latest, rows)
        info = {name: self._output(values) for name, values in masked.items()}
        return info if self.output == "torch" or info[f"_{next(iter(info))}"].any() else {}

    def _final_info(self, final: dict[str, Any]) -> dict[str, Any]:
        if not final:
            return {}
        real = self.simulation.real
        own = {"final_info": self._own_infos(real.stepped, final["_final_obs"])} if real else {}
        if self.output == "torch":
            return final | own
        final = map_tensors(self._output, final) | own
        final_obs = np.full(self.num_envs, None, object)
        for row in (ended := np.flatnonzero(final["_final_obs"]).tolist()):
            final_obs[row] = row_of(final["final_obs"], row)
        return final | {"final_obs": final_obs} if ended else {}

    def _own_infos(self, results: list[tuple], rows: Tensor | None) -> dict[str, Any]:
        """The real envs' infos, gathered as Gymnasium's own vector envs do."""
        info: dict[str, Any] = {}
        for row in range(self.num_envs) if rows is None else rows.nonzero()[:, 0].tolist():
            info = self._add_info(info, results[row][-1], row)
        return info

    def _fetched(self, results: Any) -> Any:
        return results if self.output == "torch" else super()._fetched(results)

    def _output(self, tensor: Tensor) -> Any:
        return tensor if self.output == "torch" else super()._output(tensor)


def _rounded_up(count: int, rows: int) -> int:
    """To one of a few sizes, since each needs a graph of its own."""
    return min((size for size in (4, 32, 256, 2048) if count <= size < rows), default=rows)
