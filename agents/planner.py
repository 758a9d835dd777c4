"""Chooses commands by trying them out in the learned world."""

import math
import weakref
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from marionette_env.agents.policies import in_type_of
from marionette_env.agents.random_actions import RandomActions
from marionette_env.agents.seeds import Stream, generator
from marionette_env.checks import real_number, whole_number
from marionette_env.engine.inputs import choice_limits
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.envs import capacity
from marionette_env.envs.face import first_part
from marionette_env.envs.rollouts import GUIDED, Rollouts, roll_out
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.watcher import Watcher
from marionette_env.flat import FlatWorld, Guard
from marionette_env.flat.learned import LearnedFlatEngine
from marionette_env.isolation import isolated
from marionette_env.state.noise import MAX_SEED
from marionette_env.state.trees import take_rows, where_rows
from marionette_env.state.world_state import WorldState

ELITE_SHARE = 0.125
GUIDED_SHARE = 0.25
EXPLORATION = 0.3  # the chance of a uniform command, in place of the elites' or the step before's
REPEAT = 0.5  # the chance that a command is held for another step
SMOOTHING = 0.8  # the correlation of a continuous action's noise from step to step


class _Restarts(Watcher):
    """Notes which envs have been reset. That is enough in a flat world, whose state has all."""

    def __init__(self, engine: Any) -> None:
        self.engine, self.restarted = engine, torch.ones(engine.rows, dtype=torch.bool)

    def start(self, state: Any, mask: Tensor) -> None:
        self.restarted = self.restarted | mask.cpu()

    def in_model(self, state: Any) -> Any:
        return self.engine.with_own_facts(replace(state, observation=state.observation.float()))


class _Follower(_Restarts):
    """Feeds the model every frame that the env plays, so that it can go on from the latest."""

    def __init__(self, engine: SkeletonEngine) -> None:
        super().__init__(engine)
        self.state: Any = None

    def start(self, state: WorldState, mask: Tensor) -> None:
        memory = self.engine.dynamics.initial_memory(state.rows)
        if self.state is not None:
            memory = where_rows(mask, memory, self.state.memory)
        self.state = replace(state, memory=memory)
        super().start(state, mask)

    def in_model(self, state: WorldState) -> WorldState:
        return replace(state, memory=self.state.memory)

    def frame(self, state: WorldState, commands: Tensor, rewards: Tensor, plays: Tensor) -> None:
        self.state = self.engine.follow(self.state, state)


@isolated
class Planner:
    """The cross-entropy method over sequences of actions, with SB3's ``predict``.

    It is privileged: it reads the whole state of ``env``, and not the observation. It plans on
    noise of its own, in ``dynamics``: by default the env's model, and for the game the learned one.

    ``guide`` is an SB3 PPO model on state observations. It proposes some of the sequences, and its
    value ends each. Without one, a sequence that loses the episode pays ``loss_penalty``.

    A decision takes ``rounds`` rounds, each of ``candidates`` sequences of ``horizon`` steps.
    ``discount`` is per step, and ``seed`` fixes the planner's own noise.
    """

    def __init__(
        self,
        env: Any,
        seed: int = 0,
        *,
        candidates: int = 96,
        horizon: int = 10,
        rounds: int = 2,
        discount: float = 0.95,
        loss_penalty: float = 10.0,
        guide: Any = None,
        dynamics: Any = None,
    ) -> None:
        live = getattr(getattr(env, "unwrapped", env), "simulation", env)
        if not isinstance(live, Simulation):
            raise ValueError(f"The planner needs a Marionette env, got {type(env).__name__}.")
        self.candidates = whole_number("candidates", candidates, 2, 65536)
        self.horizon = whole_number("horizon", horizon, 1, 1000)
        self.rounds = whole_number("rounds", rounds, 1, 100)
        self.loss_penalty = real_number("loss_penalty", loss_penalty, 0, 1e9)
        if guide is not None and not hasattr(guide, "policy"):
            raise ValueError(f"guide must be an SB3 PPO model, got {guide!r:.80}. Load it first.")
        self.discount = real_number("discount", discount, 0, 1) if guide is None else guide.gamma
        size = max(field.stop for field in live.observation_fields.values())
        if guide is not None and guide.observation_space.shape != (size,):
            raise ValueError("The guide must read this task's state observation. Train one on it.")
        if dynamics is None:
            dynamics = "learned" if live.settings.dynamics == "game" else live.settings.dynamics
        elif dynamics == "game":
            raise ValueError("The planner plans in a model. Use dynamics='learned', or your own.")
        self.live, self.guide, self.rng = live, guide, np.random.default_rng(seed)
        self._settings = live.settings
        self._single_space = env.observation_space if isinstance(env, gym.Env) else None
        settings = replace(live.settings, dynamics=dynamics, obs_mode="state", device=live.device)
        self.model: Any
        if isinstance(live.world, FlatWorld):
            if guide is not None:
                raise ValueError("In a flat world the planner takes no guide. Leave it out.")
            self.rng = generator(seed, Stream.PLANNER)  # its real env may have the same seed
            # Its rewards say all that a termination is worth. A search exploits as a learner does.
            self.loss_penalty, guard = 0, (Guard.of(settings.guard) or Guard()).endless()
            self.model = LearnedFlatEngine(replace(settings, guard=guard), live.rows, -1)
            self.follower = _Restarts(self.model)
        else:
            self.model = SkeletonEngine(settings, live.rows, live.engine.max_episode_steps)
            self.follower = _Follower(self.model)
        self.space = space = self.model.action_space
        self._is_discrete = not isinstance(space, gym.spaces.Box)
        self._uniform = RandomActions(space, seed)
        self._rest = (
            choice_limits(space)[0] if self._is_discrete else np.clip(0, space.low, space.high)
        )
        kind = np.int64 if self._is_discrete else np.float32
        plan = np.full((horizon, *space.shape), self._rest, kind)
        capacity.check_rollouts(self.model, live.rows, candidates, plan.nbytes, is_planned=True)
        self.plans = plan[None].repeat(live.rows, 0)
        live.watch(self.follower)
        weakref.finalize(self, live.watchers.remove, self.follower)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, None]:
        """The next action for each env. ``observation`` only says whether it is a batch."""
        now = self.follower.in_model(self.live.state)
        if self._settings is not self.live.settings:
            self._settings = self.live.settings
            self.model = self.follower.engine = self.model.changed(
                rules=self._settings.rules, temperature=self._settings.temperature
            )
        self.plans[self.follower.restarted.numpy()] = self._rest
        self.follower.restarted[:] = False
        deciding = ~now.ended.cpu().numpy()
        if isinstance(
            now, WorldState
        ):  # a body that is bound for the whole step has nothing to decide
            deciding &= self.live.action_masks()[:, 1:].any(1).cpu().numpy()
        # A script for each row needs them all, and a GPU's graph is for one number of rows.
        is_per_row = any(getattr(rule, "is_per_row", False) for rule in self.model.chain.rules)
        if is_per_row or self.model.device.type != "cpu":
            deciding[:] = deciding.any()
        if deciding.any():
            self.plans[deciding] = self._search(take_rows(now, deciding), self.plans[deciding])
        commands, self.plans = self.plans[:, 0].copy(), np.roll(self.plans, -1, 1)
        commands = in_type_of(self.space, commands)
        self.plans[:, -1] = self.plans[:, max(self.horizon - 2, 0)]
        return (
            commands.reshape(self.space.shape) if self._is_single(observation) else commands
        ), None

    def _is_single(self, observation: Any) -> bool:
        """SB3 passes a single env's observation as a batch of one."""
        space = first_part(self._single_space)
        return space is not None and np.ndim(first_part(observation)) <= len(space.shape)

    def _search(self, starts: WorldState, best: np.ndarray) -> np.ndarray:
        elites, device = best[:, None], starts.device
        guide = None if self.guide is None else self._guided_commands
        for number in range(self.rounds):
            plans = (self._draw if self._is_discrete else self._draw_around)(elites, number == 0)
            # Candidates share their noise, so that luck does not rank them.
            seeds = self.rng.integers(MAX_SEED, size=(starts.rows, 1)).repeat(self.candidates, 1)
            tried, noise = (torch.from_numpy(each).to(device) for each in (plans, seeds))
            futures = roll_out(self.model, starts, tried, noise, guide)
            order = self._worth(futures).argsort(dim=1, descending=True, stable=True)
            kept = order[:, : max(round(ELITE_SHARE * self.candidates), 1)]
            own = torch.arange(starts.rows, device=device)[:, None]
            elites = futures.commands[own, kept].cpu().numpy()
        return elites[:, 0]

    def _draw(self, elites: np.ndarray, from_scratch: bool) -> np.ndarray:
        """The elites themselves, then draws from how often each has a command at each step."""
        rows, count, _, *own = elites.shape
        shape, rng = (rows, self.candidates, self.horizon, *own), self.rng
        plans = np.take_along_axis(elites, rng.integers(count, size=shape), 1)
        chance = np.full((self.candidates, 1, *[1] * len(own)), EXPLORATION)
        chance[self.candidates // 2 :] = 1 if from_scratch else EXPLORATION
        first, last = choice_limits(self.space)
        uniform = first + rng.integers(last - first + 1, size=shape)
        explores, holds = rng.random(shape) < chance, rng.random(shape) < REPEAT
        for step in range(self.horizon):
            held = holds[:, :, step] & (step > 0)
            new = np.where(held, plans[:, :, step - 1], uniform[:, :, step])
            plans[:, :, step] = np.where(explores[:, :, step], new, plans[:, :, step])
        plans[:, :count] = elites
        if self.guide is not None and from_scratch:
            plans[:, -max(round(GUIDED_SHARE * self.candidates), 1) :] = GUIDED
        return plans

    def _draw_around(self, elites: np.ndarray, from_scratch: bool) -> np.ndarray:
        """Continuous actions: the elites themselves, then smooth noise around their mean."""
        rows, count = elites.shape[:2]
        shape = (rows, self.candidates, *elites.shape[2:])
        first, other = self._uniform.sample(2 * math.prod(shape[:3])).reshape(2, *shape)
        noise = (first - other).astype(np.float32)
        for step in range(1, self.horizon):
            noise[:, :, step] = (
                SMOOTHING * noise[:, :, step - 1] + (1 - SMOOTHING**2) ** 0.5 * noise[:, :, step]
            )
        if not from_scratch:
            noise *= elites.std(1, keepdims=True) / noise.std(1, keepdims=True).clip(1e-9)
        plans = (elites.mean(1, keepdims=True) + noise).clip(self.space.low, self.space.high)
        plans = in_type_of(self.space, plans)
        plans[:, :count] = elites
        return plans.astype(np.float32)

    def _worth(self, futures: Rollouts) -> Tensor:
        discounts = self.discount ** torch.arange(self.horizon + 1, device=futures.steps.device)
        if self.guide is None:
            ending = -self.loss_penalty * (futures.terminated & ~futures.success)
        else:
            with torch.no_grad():
                seen = futures.observations.flatten(0, 1).to(self.guide.device)
                values = self.guide.policy.predict_values(seen).to(discounts.device)
            ending = values.view(futures.steps.shape) * ~futures.terminated
        return futures.rewards @ discounts[:-1] + ending * discounts[futures.steps]

    @torch.no_grad()
    def _guided_commands(self, observations: Tensor) -> Tensor:
        """Sampled with the planner's own generator, so that a seed repeats."""
        policy = self.guide.policy.get_distribution(observations.to(self.guide.device))
        logits = policy.distribution.logits.cpu().numpy()
        return torch.from_numpy((logits + self.rng.gumbel(size=logits.shape)).argmax(1)).to(
            observations.device
        )
