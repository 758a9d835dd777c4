"""A model with an explicit state, seen through its frames alone."""

import copy
from typing import Any, Self

from torch import Tensor

from marionette_env.checks import one_of
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.isolation import isolated
from marionette_env.metrics.replay import Segments, after_history
from marionette_env.metrics.rollouts import Endless
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World


@isolated
class StateVideoModel:
    """``dynamics``, as ``gym.make`` takes them, in the ``view`` "painted" or "game".

    Unlike other video models, it starts from the true state and shares the game's ledger, and its
    scorecard says so. Its state is a ``WorldState``, so a subclass can edit that in ``step``.
    """

    def __init__(self, dynamics: Any = "learned", view: str = "painted") -> None:
        self.dynamics, self.view = dynamics, one_of("view", view, ("painted", "game"))

    def prepare(self, world: World) -> Self:
        """A copy that plays in ``world``."""
        ready = copy.copy(self)
        own = Settings(world=world, dynamics=self.dynamics, task=Endless(), device=world.device)
        ready.engine = SkeletonEngine(own)
        ready.networks = [getattr(ready.engine.dynamics, "model", None)]  # for the scorecard
        if self.view == "painted":
            from marionette_env.painter.folder import load_painter  # it loads diffusers

            ready.networks.append(load_painter(world.require_painter()).network)
        return ready

    engine: SkeletonEngine
    networks: list[Any]

    def start(self, states: Segments) -> WorldState:
        """The scorecard gives it the recorded states in place of their frames."""
        return after_history(self.engine, states)

    def step(self, state: WorldState, actions: Tensor) -> tuple[WorldState, Tensor]:
        """As for any ``VideoModel``."""
        state, _ = self.engine.step(state, actions.to(state.device))
        state = self.engine.renderer.refresh(state, self.view, Settings.image_size)
        return state, self.engine.renderer.picture(state, self.view)
