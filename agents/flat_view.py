"""How a policy that trains in a flat world sees its env, and acts in it.

SB3 takes few kinds of space, and has no memory. So unless the observation is a plain vector, the
policy reads the model's own features, which include the history.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import Tensor

from marionette_env.agents.policies import VIEW
from marionette_env.checks import Record
from marionette_env.engine.inputs import choice_limits
from marionette_env.envs.face import first_part
from marionette_env.fitting.flat.ridge import Moments, fit_linear
from marionette_env.flat import FlatWorld, Transitions
from marionette_env.flat.encoding import Encoder, Memory
from marionette_env.flat.heads import LinearFit
from marionette_env.flat.layout import Layout
from marionette_env.flat.source import MachineLog
from marionette_env.flat.spaces import StoredArray, StoredBox, StoredSpace
from marionette_env.isolation import isolated
from marionette_env.state.trees import take_rows, to_device, where_rows

UNBOUNDED_REACH = 6.0  # standard deviations of the data, for an action that has no bounds
MOST_CARRIED_ROWS = 8192


class PolicyActions:
    """``space`` is the nearest one to the env's that SB3 takes."""

    def __init__(self, own: Any, layout: Layout | None = None, whole: Sequence[int] = ()) -> None:
        """A Box with no bounds needs the ``layout``. Its columns ``whole`` are rounded."""
        self.own, self.first = own, np.zeros(1, np.int8)
        self.space: spaces.Space = own
        self.is_whole = np.isin(np.arange(math.prod(own.shape)), whole) | (own.dtype.kind != "f")
        if not isinstance(own, spaces.Box):
            self.first, last = (each.ravel() for each in choice_limits(own))
            counts = last - self.first + 1
            self.space = spaces.MultiDiscrete(counts) if own.shape else spaces.Discrete(counts[0])
        elif layout and not own.is_bounded():
            mean, scale = np.reshape([(a.mean, a.scale) for a in layout.actions], (-1, 2)).T
            low, high = ((mean + x * UNBOUNDED_REACH * scale).reshape(own.shape) for x in (-1, 1))
            low = np.where(own.bounded_below, own.low, low)
            high = np.where(own.bounded_above, own.high, high)
            self.space = spaces.Box(low.astype(np.float32), high.astype(np.float32))

    def for_env(self, actions: np.ndarray) -> np.ndarray:
        actions = actions.reshape(len(actions), -1) + self.first
        if self.is_whole.any():
            actions = np.where(self.is_whole, actions.round(), actions).astype(self.own.dtype)
        return actions.reshape(len(actions), *self.own.shape)

    def for_policy(self, actions: Tensor) -> Tensor:
        return actions.reshape(len(actions), -1) - torch.as_tensor(self.first)


class StoredView(Record):
    observation: StoredSpace
    action: StoredArray
    layout: Layout
    limits: StoredBox | None = None  # of a Box with no bounds, if they are not the layout's
    log: MachineLog | None = None  # with the columns' names


class View:
    def __init__(self, stored: StoredView) -> None:
        self.stored, self.encoder = stored, Encoder(stored.layout)
        whole = stored.log.whole_actions if stored.log else ()
        self.actions = PolicyActions(stored.action.space(), stored.layout, whole)
        if stored.limits:
            self.actions.space = stored.limits.space()
        seen = stored.observation
        is_vector = isinstance(seen, StoredBox) and len(seen.shape) == 1
        self.shows_columns = is_vector and not stored.layout.has_memory
        features = spaces.Box(-np.inf, np.inf, (len(self.encoder.state_origins),))
        self.space = seen.space() if self.shows_columns else features

    @classmethod
    def of(cls, world: FlatWorld) -> "View":
        own = {name: getattr(world.source, name) for name in ("observation", "action", "log")}
        return cls(StoredView(layout=world.model.layout, **own))

    @property
    def changes_nothing(self) -> bool:
        """Whether SB3 alone can play the policy in the env."""
        own = self.actions.own
        is_rounded = isinstance(own, spaces.Box) and self.actions.is_whole.any()
        return self.shows_columns and self.actions.space == own and not is_rounded

    def columns(self, observations: Any, lead: tuple[int, ...]) -> Tensor:
        """``(rows, columns)``, from the env's observations with the leading axes ``lead``."""
        flat = self.stored.observation.flatten(observations, lead)
        return torch.from_numpy(flat.astype(np.float32).reshape(-1, flat.shape[-1]))

    def shown(self, columns: Tensor, memory: Memory) -> Tensor:
        if self.shows_columns:
            return columns
        return self.encoder.state_features(self.encoder.observed.read(columns), memory)

    def shown_before(self, data: Transitions, rows: Tensor) -> Tensor:
        """What the policy would have seen before the steps ``rows``."""
        return self.shown(data.observations[rows], self.encoder.memory_at(data, rows, data.times))

    def set_up(self, model: Any, world: FlatWorld) -> None:
        """Give a new SB3 ``model`` this view, and the scales of the world's data."""
        if self.stored.log or not self.changes_nothing:  # SB3 saves it with the rest
            setattr(model, VIEW, self.stored.model_dump_json())
        extractor, scaling = model.policy.features_extractor, world.model.observations
        if self.shows_columns:
            extractor.mean.copy_(scaling.mean)
            extractor.scale.copy_(scaling.scale.where(scaling.scale > 0, torch.inf))
        else:  # it raises one-hot features, so that rare states differ more from their neighbours
            seen = self.shown(world.samples.visited, world.samples.visited_memory)
            extractor.calibrate(seen.numpy())


@torch.no_grad()
def carry_over(old: Any, new: Any, data: Transitions) -> None:
    """Give the SB3 model ``new`` the weights of ``old``, which may have another view. On ``data``,
    the old features are nearly a linear function of the new, and the first layers take that in."""
    rows = torch.linspace(0, len(data) - 1, min(len(data), MOST_CARRIED_ROWS)).long()

    def features(model: Any) -> Tensor:
        seen = data.observations[rows]
        if hasattr(model, VIEW):
            seen = ViewedPolicy(model).view.shown_before(data, rows)
        return model.policy.features_extractor(seen.to(model.device)).cpu()

    before, after = features(old), features(new)
    mapping = LinearFit(after.shape[1], before.shape[1])
    fit_linear(mapping, *(Moments([(after[at::2], before[at::2])]) for at in (0, 1)))
    matrix = F.pad(mapping.weight, (0, 0, 0, after.shape[1] - len(mapping.weight)))
    weights = {name: each.cpu() for name, each in old.policy.state_dict().items()}
    for part in ("policy_net", "value_net"):
        first = f"mlp_extractor.{part}.0"
        first = first if f"{first}.bias" in weights else part.replace("policy", "action")
        weight = weights[f"{first}.weight"]
        weights[f"{first}.bias"] = weights[f"{first}.bias"] + weight @ mapping.bias
        weights[f"{first}.weight"] = weight @ matrix.T
    own = {name: each for name, each in new.policy.state_dict().items() if "features_ex" in name}
    new.policy.load_state_dict(weights | own)


class ViewedEnv(VecEnvWrapper):
    """A flat world's batch, as the policy that trains in it meets it."""

    def __init__(self, venv: VecEnv, view: View) -> None:
        super().__init__(venv, view.space, view.actions.space)
        self.view = view

    def reset(self) -> Any:
        self.venv.reset()
        return self._observe()

    def step_async(self, actions: np.ndarray) -> None:
        self.taken = self.view.actions.for_env(actions)
        self.venv.step_async(self.taken)

    def step_wait(self) -> VecEnvStepReturn:
        _, rewards, dones, infos = self.venv.step_wait()
        # PPO needs a last observation only to go on from a time limit.
        cut = [at for at in np.flatnonzero(dones) if infos[at]["TimeLimit.truncated"]]
        if cut:
            view, (columns, memory) = self.view, take_rows((self.columns, self.memory), cut)
            memory = view.encoder.remembered(memory, columns, torch.from_numpy(self.taken[cut]))
            last = torch.cat([view.columns(infos[at]["terminal_observation"], ()) for at in cut])
            for at, own in zip(cut, view.shown(last, memory).numpy(), strict=True):
                infos[at]["terminal_observation"] = own
        for at in set(np.flatnonzero(dones)) - set(cut):
            del infos[at]["terminal_observation"]
        return self._observe(), rewards, dones, infos

    def _observe(self) -> np.ndarray:
        """From the state, since an episode may begin at a recorded moment, with its history."""
        state = self.simulation.state
        self.columns, self.memory = to_device((state.observation.float(), state.memory), "cpu")
        if self.view.stored.log:  # a controller takes over a running machine, with no past
            self.memory = self.view.encoder.since(self.memory, self.columns, state.frame.cpu())
        return self.view.shown(self.columns, self.memory).numpy().copy()


@isolated
class ViewedPolicy:
    """Has SB3's ``predict`` for the env's own observations and actions.

    It remembers each env's last steps. Pass ``episode_start`` for envs that were reset.
    """

    def __init__(self, model: Any) -> None:
        self.model, self.policy = model, model.policy
        self.view = View(StoredView.model_validate_json(getattr(model, VIEW)))
        self.observation_space = self.view.stored.observation.space()
        self.action_space, self._memory = self.view.actions.own, dict[str, Tensor]()

    def recall(self, data: Transitions) -> None:
        """Go on in one env, from the last step of ``data``."""
        encoder, last = self.view.encoder, torch.tensor([len(data) - 1])
        memory = encoder.memory_at(data, last, data.times)
        self._memory = encoder.remembered(memory, data.observations[last], data.actions[last])

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, None]:
        """Actions for one observation, or for a batch."""
        view, own = self.view, first_part(self.observation_space).shape
        try:
            shape = np.shape(first_part(observation))
            columns = view.columns(observation, lead := shape[: len(shape) - len(own)][:1])
        except ValueError as error:
            raise ValueError(
                f"The policy reads {self.observation_space!s:.120}, but got an observation "
                f"{error}. Use the env that it was trained for."
            ) from None
        memory = view.encoder.first_memory(columns)
        if self._memory and len(self._memory["time"]) == len(columns):
            starts = np.broadcast_to(
                False if episode_start is None else episode_start, len(columns)
            )
            memory = where_rows(torch.tensor(starts).bool(), memory, self._memory)
        chosen, _ = self.model.predict(
            view.shown(columns, memory).numpy(), None, None, deterministic
        )
        actions = view.actions.for_env(chosen)
        self._memory = view.encoder.remembered(memory, columns, torch.from_numpy(actions))
        return actions if lead else actions[0], None
