"""Kill the monster within the time limit."""

from dataclasses import dataclass

from torch import Tensor

from marionette_env.checks import whole_number
from marionette_env.state.bodies import FOREVER, FRAMES_PER_SECOND
from marionette_env.state.world_state import WorldState
from marionette_env.tasks.base import Field, Task, Verdict, health_share, time_left
from marionette_env.worlds.world import OPPONENT, PLAYER, World


@dataclass(frozen=True)
class Hunt(Task):
    """Rewards the share of health that the monster loses, and charges the share the hunter loses.

    Healing pays the charge back, and a loss of any kind forfeits the health that is left. So every
    lost episode returns ``damage_reward * share dealt - health_reward``: no way of hiding or dying
    scores above landing a single hit.
    """

    time_limit_frames: int = 60 * FRAMES_PER_SECOND
    damage_reward: float = 10.0
    health_reward: float = 4.0
    win_reward: float = 5.0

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
        health = state.ledger.health
        change = (health - previous.ledger.health) / world.moves.max_health
        won = health[:, OPPONENT] <= 0
        lost = ~won & ((health[:, PLAYER] <= 0) | (state.frame >= self.time_limit_frames))
        shaping = self.health_reward * change[:, PLAYER] - self.damage_reward * change[:, OPPONENT]
        reward = shaping + self.win_reward * won + self.forfeit(state, world) * lost
        return Verdict(reward, terminated=won | lost, success=won)

    def forfeit(self, state: WorldState, world: World) -> Tensor:
        return -self.health_reward * health_share(state, world)
