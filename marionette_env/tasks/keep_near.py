"""Stay close to the other body."""

from dataclasses import dataclass
from typing import Any

from marionette_env.checks import real_number, whole_number
from marionette_env.kernels.formulas import Triple, at_least, formula, length
from marionette_env.kernels.jit import helper
from marionette_env.state.bodies import FOREVER, FRAMES_PER_SECOND
from marionette_env.state.stage import Offer
from marionette_env.state.world_state import RANGE_LIMIT, WorldState
from marionette_env.tasks.base import (
    Field,
    Task,
    Verdict,
    observe_time_left,
    task_kernels,
    time_left,
)
from marionette_env.worlds.world import OPPONENT, PLAYER, World


@dataclass(frozen=True)
class KeepNear(Task):
    """Earns 1 a second while the roots are within ``margin`` metres of the footprints touching,
    and less the farther they are. An episode is a success if it ends that near, alive."""

    # Frames, at 20 a second, after which the episode ends.
    time_limit_frames: int = 20 * FRAMES_PER_SECOND
    margin: float = 0.5  # metres between the footprints that still count as near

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
        return Verdict(*_verdict(state, self._near(world), self.time_limit_frames))

    def cpu_kernels(self, world: World) -> dict[str, Offer]:
        return task_kernels(self, _judge, observe_time_left, near=self._near(world))

    def _near(self, world: World) -> float:
        prints = [body.footprint for body in world.bodies]
        return self.margin + sum(each.radius + max(each.front, -each.back) for each in prints)


@formula
def _verdict(state: Any, near: float, time_limit_frames: int) -> Triple:
    other, own = state.roots[..., OPPONENT, :], state.roots[..., PLAYER, :]
    gap = length(other[..., 0] - own[..., 0], other[..., 2] - own[..., 2])
    alive = state.ledger.health[..., PLAYER] > 0
    over = ~alive | (state.frame >= time_limit_frames)
    return (near / at_least(gap, near)) ** 2 / FRAMES_PER_SECOND, over, over & alive & (gap <= near)


@helper
def _judge(task: Any, frame: Any, world: Any) -> None:
    frame.earned, frame.ends, frame.wins = _verdict(frame.state, task.near, task.time_limit_frames)
