"""Kill the monster within the time limit."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from marionette_env.checks import whole_number
from marionette_env.kernels.formulas import Triple, Value, formula
from marionette_env.kernels.jit import helper
from marionette_env.state.bodies import FOREVER, FRAMES_PER_SECOND
from marionette_env.state.stage import Offer
from marionette_env.state.world_state import WorldState
from marionette_env.tasks.base import (
    Field,
    Task,
    Verdict,
    health_forfeit,
    health_gain,
    observe_time_left,
    task_kernels,
    time_left,
)
from marionette_env.worlds.world import OPPONENT, PLAYER, World


@dataclass(frozen=True)
class Hunt(Task):
    """Rewards the share of health that the monster loses, and charges the share the hunter loses.

    Healing pays the charge back, and a loss of any kind forfeits the health that is left. So every
    lost episode returns ``damage_reward * share dealt - health_reward``: no way of hiding or dying
    scores above landing a single hit.
    """

    # Frames, at 20 a second, after which the episode ends.
    time_limit_frames: int = 60 * FRAMES_PER_SECOND
    damage_reward: float = 10.0  # for taking all of the monster's health
    health_reward: float = 4.0  # the cost of losing all of the hunter's health
    win_reward: float = 5.0  # for the kill

    def __post_init__(self) -> None:
        whole_number("time_limit_frames", self.time_limit_frames, 1, FOREVER)

    def check(self, world: World) -> None:
        # An import makes the hunt its task where both bodies' health was recorded.
        both_learned = world.manifest.learned_vitals and world.manifest.task == "hunt"
        can_be_hurt = world.bodies[OPPONENT].capsules or both_learned
        if len(world.bodies) != 2 or not can_be_hurt:
            raise ValueError(
                "The hunt task needs a second body that can be hit, and this world has none. "
                "Use task='reach' or 'keep_near', or import recordings with both bodies' health."
            )

    def observe(self, state: WorldState, world: World) -> dict[str, Field]:
        return {"time_left": time_left(state, self.time_limit_frames)}

    def judge(self, state: WorldState, previous: WorldState, world: World) -> Verdict:
        return Verdict(*_verdict(self, state, previous, world, self.forfeit(state, world)))

    def forfeit(self, state: WorldState, world: World) -> Tensor:
        return health_forfeit(self, state, world)

    def cpu_kernels(self, world: World) -> dict[str, Offer]:
        return task_kernels(self, _judge, observe_time_left)


@formula
def _verdict(hunt: Any, state: Any, previous: Any, world: Any, forfeit: Value) -> Triple:
    health = state.ledger.health
    won = health[..., OPPONENT] <= 0
    lost = ~won & ((health[..., PLAYER] <= 0) | (state.frame >= hunt.time_limit_frames))
    reward = hunt.health_reward * health_gain(state, previous, world, PLAYER)
    reward = reward - hunt.damage_reward * health_gain(state, previous, world, OPPONENT)
    return reward + hunt.win_reward * won + forfeit * lost, won | lost, won


@helper
def _judge(hunt: Any, frame: Any, world: Any) -> None:
    forfeit = health_forfeit(hunt, frame.state, world)
    verdict = _verdict(hunt, frame.state, frame.previous, world, forfeit)
    frame.earned, frame.ends, frame.wins = verdict
