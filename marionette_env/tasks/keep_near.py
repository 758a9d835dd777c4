"""Stay close to the other body."""

from dataclasses import dataclass

from marionette_env.checks import real_number, whole_number
from marionette_env.state.bodies import FOREVER, FRAMES_PER_SECOND
from marionette_env.state.geometry import separation
from marionette_env.state.world_state import RANGE_LIMIT, WorldState
from marionette_env.tasks.base import Field, Task, Verdict, time_left
from marionette_env.worlds.world import PLAYER, World


@dataclass(frozen=True)
class KeepNear(Task):
    """Earns 1 a second while the roots are within ``margin`` metres of the footprints touching,
    and less the farther they are. An episode is a success if it ends that near, alive."""

    time_limit_frames: int = 20 * FRAMES_PER_SECOND
    margin: float = 0.5

    def __post_init__(self) -> None:
        whole_number("time_limit_frames", self.time_limit_frames, 1, FOREVER)
        real_number("margin", self.margin, 0.01, RANGE_LIMIT)

    def check(self, world: World) -> None:
        if len(world.bodies) != 2:
            raise ValueError(
                "The keep_near task needs two bodies, and this world has one. Use task='reach'."
            )

    def observe(self, state: WorldState, world: World) -> dict[str, Field]:
        return {"time_left": time_left(state, self.time_limit_frames)}

    def judge(self, state: WorldState, previous: WorldState, world: World) -> Verdict:
        prints = [body.footprint for body in world.bodies]
        near = self.margin + sum(each.radius + max(each.front, -each.back) for each in prints)
        gap = separation(state.roots)
        reward = (near / gap.clamp_min(near)) ** 2 / FRAMES_PER_SECOND
        alive = state.ledger.health[:, PLAYER] > 0
        over = ~alive | (state.frame >= self.time_limit_frames)
        return Verdict(reward, over, over & alive & (gap <= near))
