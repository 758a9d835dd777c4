"""Collect five crests to open a sealed gate, then leave through it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.checks import whole_number
from marionette_env.kernels import formulas
from marionette_env.kernels.formulas import (
    Pair,
    Triple,
    Value,
    at_least,
    clamp,
    cos,
    formula,
    length,
    sign,
    sin,
    twin_of,
    unrotate,
    where,
)
from marionette_env.kernels.jit import helper
from marionette_env.rules import (
    PLAYER,
    Rule,
    TriggerRule,
    World,
    WorldState,
    facing,
    horizontal,
    random_draws,
    rotate,
    shift_roots,
    with_facts,
)
from marionette_env.state import kernels as space
from marionette_env.state.props import PropKind, Props
from marionette_env.state.stage import Kernel, Offer
from marionette_env.tasks.base import (
    Field,
    Task,
    Verdict,
    from_player,
    health_forfeit,
    health_gain,
    observe_time_left,
    task_kernels,
    time_left,
)
from marionette_env.terrain.kernels import ground_of, shift_root

CRESTS = 5
PICKUP_RANGE = 1.0  # metres from the player's root, along the ground
PLACING_RANGE = (5.0, 12.0)  # metres from the player's start
PLACING_TRIES, PATH_SAMPLES = 6, 24
GATE_HALF_WIDTH = 1.6  # metres to the middle of a post
POST_RADIUS, BAR_RADIUS = 0.3, 0.11
APPROACH = 2.0  # metres of ground past a prop that should be walkable too
OFFSET_LIMIT = 2000.0
STREAM = 1
FACTS = ("crest_xz", "crest_taken", "crests", "gate_xz", "gate_heading", "gate_open")


class CollectCrests(Rule):
    """The living player takes a crest by coming near it."""

    name = "collect_crests"

    def initial_facts(self, state: WorldState, world: World) -> dict[str, Tensor]:
        taken = state.ended.new_zeros(state.rows, CRESTS)
        return {"crest_taken": taken, "crests": taken.sum(1)}

    def info(self, state: WorldState) -> dict[str, Tensor]:
        return {"crests": state.ledger.facts["crests"]}

    def apply(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        facts, alive = state.ledger.facts, state.ledger.health[:, PLAYER, None] > 0
        reached = alive & (_from_player(facts["crest_xz"], state).norm(dim=-1) <= PICKUP_RANGE)
        # The count is kept apart from the crests, so that an edit to it lasts.
        crests = facts["crests"] + (reached & ~facts["crest_taken"]).sum(1)
        return with_facts(state, {"crest_taken": facts["crest_taken"] | reached, "crests": crests})

    def cpu_kernels(self, example: WorldState, world: World) -> dict[str, Offer]:
        return {"apply": [Kernel(_collect, facts={name: name for name in FACTS})]}


class SolidGate(Rule):
    """Keeps each root out of the gate's posts, and on its side of the bars while it is shut."""

    name = "solid_gate"

    def apply(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        shifts = [
            torch.stack(_push(state, previous, index, body.footprint.radius), -1)
            for index, body in enumerate(world.bodies)
        ]
        return shift_roots(state, torch.stack(shifts, 1), world)

    def cpu_kernels(self, example: WorldState, world: World) -> dict[str, Offer]:
        own = {"radii": np.array([body.footprint.radius for body in world.bodies])}
        return {"apply": [Kernel(_keep_out, own, facts={name: name for name in FACTS})]}


@dataclass(frozen=True)
class Crests(Task):
    """Rewards crests, the way out, and each metre toward the nearest goal. Health costs as in the
    hunt, and a loss forfeits what is left of it. The monster may be killed, but need not be."""

    time_limit_frames: int = 1200  # frames, at 20 a second, after which the episode ends
    crest_reward: float = 1.0  # for each crest
    metre_reward: float = 0.1  # for each metre toward the nearest goal
    health_reward: float = 4.0  # the cost of losing all of the hunter's health
    win_reward: float = 5.0  # for leaving through the gate

    def __post_init__(self) -> None:
        whole_number("time_limit_frames", self.time_limit_frames, 1, 2**40)

    def rules(self, world: World) -> tuple[Rule, ...]:
        return CollectCrests(), TriggerRule(f"crests >= {CRESTS}", fact="gate_open"), SolidGate()

    def initial_facts(self, state: WorldState, world: World) -> dict[str, Tensor]:
        """Places each prop in its own sector around the player, where the path is least steep."""
        props, home = CRESTS + 1, horizontal(state.roots[:, PLAYER])[:, None, None]
        draws = random_draws(state, STREAM, 2 * props * PLACING_TRIES + 1)
        sector, reach = draws[:, 1:].unflatten(1, (2, props, PLACING_TRIES)).unbind(1)
        sector = 0.7 * sector + torch.arange(props, device=state.device)[:, None]
        angles = 2 * math.pi * (draws[:, :1, None] + sector / props)
        reach = PLACING_RANGE[0] + (PLACING_RANGE[1] - PLACING_RANGE[0]) * reach

        stride = (reach + APPROACH)[..., None] / PATH_SAMPLES
        along = stride * torch.arange(PATH_SAMPLES + 1, device=state.device)
        way = home[..., None, :] + along[..., None] * facing(angles)[..., None, :]
        heights = world.terrain.height(state.terrain, way.flatten(1, 3)).view(along.shape)
        best = (heights.diff().abs() / stride).amax(-1).argmin(-1, keepdim=True)
        angles, reach = angles.gather(2, best)[..., 0], reach.gather(2, best)
        xz = home[:, 0] + reach * facing(angles)
        return {"crest_xz": xz[:, 1:], "gate_xz": xz[:, 0], "gate_heading": angles[:, 0]}

    def observe(self, state: WorldState, world: World) -> dict[str, Field]:
        facts, yaw = state.ledger.facts, state.camera_yaw
        offsets, taken = _from_player(facts["crest_xz"], state), facts["crest_taken"]
        order = offsets.norm(dim=-1).masked_fill(taken, math.inf).argsort(dim=1, stable=True)
        remains = ~taken.gather(1, order)
        offsets = offsets.gather(1, order[..., None].expand(-1, -1, 2)) * remains[..., None]

        def offset_field(points: Tensor) -> Field:
            seen = rotate(points, -yaw[:, None]).flatten(1).clamp(-OFFSET_LIMIT, OFFSET_LIMIT)
            return Field(seen, -OFFSET_LIMIT, OFFSET_LIMIT)

        return {
            "time_left": time_left(state, self.time_limit_frames),
            "crests": Field((facts["crests"] / CRESTS).clamp(0, 1)[:, None], 0, 1),
            "crest_offsets": offset_field(offsets),
            "crest_remains": Field(remains, 0, 1),
            "gate_offset": offset_field(_from_player(facts["gate_xz"][:, None], state)),
            "gate_heading": Field(facing(facts["gate_heading"] - yaw), -1, 1),
            "gate_open": Field(facts["gate_open"][:, None], 0, 1),
        }

    def props(self, state: WorldState, world: World) -> Props:
        facts = state.ledger.facts
        gate = torch.where(facts["gate_open"], PropKind.GATE_OPEN, PropKind.GATE_SHUT)
        return Props(
            kind=torch.cat([gate[:, None], PropKind.PICKUP * ~facts["crest_taken"]], 1),
            xz=torch.cat([facts["gate_xz"][:, None], facts["crest_xz"]], 1),
            heading=facts["gate_heading"][:, None].expand(-1, CRESTS + 1),
        )

    def judge(self, state: WorldState, previous: WorldState, world: World) -> Verdict:
        return Verdict(*_verdict(self, state, previous, world, self.forfeit(state, world)))

    def forfeit(self, state: WorldState, world: World) -> Tensor:
        return health_forfeit(self, state, world)

    def cpu_kernels(self, world: World) -> dict[str, Offer]:
        return task_kernels(self, _judge, _observe, FACTS)


def _from_player(xz: Tensor, state: WorldState) -> Tensor:
    return xz - horizontal(state.roots[:, PLAYER, None])


def _goal_distance(state: WorldState, facts: dict[str, Tensor]) -> Tensor:
    """To the nearest crest that remains, or once none is needed, to the gate."""
    crests = _from_player(facts["crest_xz"], state).norm(dim=-1)
    gate = _from_player(facts["gate_xz"][:, None], state).norm(dim=-1)[:, 0]
    done = facts["gate_open"] | facts["crest_taken"].all(1)
    return torch.where(done, gate, crests.masked_fill(facts["crest_taken"], math.inf).amin(1))


@twin_of(_goal_distance)
def _(state: Any, facts: Any) -> float:
    nearest = math.inf
    for crest in range(0 if facts.gate_open else CRESTS):
        nearest = min(nearest, _crest_distance(state, facts, crest))
    return nearest if nearest < math.inf else length(*from_player(facts.gate_xz, state))


@formula
def _at_gate(state: Any, body: int, facts: Any) -> Pair:
    """A body's root in the gate's frame: across it, and through it."""
    gate, heading = facts["gate_xz"], facts["gate_heading"]
    x, z = state.roots[..., body, 0] - gate[..., 0], state.roots[..., body, 2] - gate[..., 1]
    return unrotate(x, z, (sin(heading), cos(heading)))


@formula
def _push(state: Any, previous: Any, body: int, radius: float) -> Pair:
    """The shift in the world that takes a body out of the gate."""
    facts = state.ledger.facts
    (across, ahead), before = _at_gate(state, body, facts), _at_gate(previous, body, facts)
    barred = ~facts["gate_open"] & (abs(across) < GATE_HALF_WIDTH)
    # A root that was beside the gate has come round a post, and keeps the side that it is on.
    side = where(abs(before[0]) < GATE_HALF_WIDTH, where(before[1] < 0, -1.0, 1.0), sign(ahead))
    held = where(barred, side * at_least(side * ahead, radius + BAR_RADIUS), ahead)
    from_post = across - GATE_HALF_WIDTH * sign(across)
    gap = at_least(length(from_post, held), 1e-6)
    outward = at_least(radius + POST_RADIUS - gap, 0.0) * (across != 0) / gap
    turn = sin(facts["gate_heading"]), cos(facts["gate_heading"])
    return formulas.rotate(from_post * outward, held - ahead + held * outward, turn)


@formula
def _verdict(task: Any, state: Any, previous: Any, world: Any, forfeit: Value) -> Triple:
    facts, earlier = state.ledger.facts, previous.ledger.facts
    now, before = _at_gate(state, PLAYER, facts), _at_gate(previous, PLAYER, facts)
    crosses = ((now[1] < 0) != (before[1] < 0)) & (abs(now[0]) < GATE_HALF_WIDTH)
    won = crosses & facts["gate_open"] & (previous.ledger.health[..., PLAYER] > 0)
    is_dead = state.ledger.health[..., PLAYER] <= 0
    lost = ~won & (is_dead | (state.frame >= task.time_limit_frames))
    # Both distances are to the goals of the frame before, so that taking one costs nothing.
    progress = _goal_distance(previous, earlier) - _goal_distance(state, earlier)
    reward = task.crest_reward * (facts["crests"] - earlier["crests"]) + task.win_reward * won
    reward = reward + task.metre_reward * progress
    reward = reward + task.health_reward * health_gain(state, previous, world, PLAYER)
    return reward + forfeit * lost, won | lost, won


@helper
def _crest_distance(state: Any, facts: Any, crest: int) -> float:
    """Infinite for one that has been taken."""
    return (
        math.inf if facts.crest_taken[crest] else length(*from_player(facts.crest_xz[crest], state))
    )


@helper
def _collect(own: Any, frame: Any, world: Any) -> None:
    state, facts = frame.state, frame.state.ledger.facts
    for crest in range(CRESTS):
        if state.health[PLAYER] > 0 and _crest_distance(state, facts, crest) <= PICKUP_RANGE:
            facts.crest_taken[crest] = True
            facts.crests += 1


@helper
def _keep_out(own: Any, frame: Any, world: Any) -> None:
    for body in range(world.body_count):
        x, z = _push(frame.state, frame.previous, body, own.radii[body])
        shift_root(ground_of(frame.state, world), frame.state.roots[body], x, z)


@helper
def _judge(task: Any, frame: Any, world: Any) -> None:
    forfeit = health_forfeit(task, frame.state, world)
    verdict = _verdict(task, frame.state, frame.previous, world, forfeit)
    frame.earned, frame.ends, frame.wins = verdict


@helper
def _seen_offset(xz: np.ndarray, state: Any, share: float) -> Pair:
    x, z = from_player(xz, state)
    left, ahead = unrotate(share * x, share * z, space.facing(state.camera_yaw))
    return clamp(left, -OFFSET_LIMIT, OFFSET_LIMIT), clamp(ahead, -OFFSET_LIMIT, OFFSET_LIMIT)


@helper
def _observe(task: Any, frame: Any, world: Any) -> None:
    state, facts, seen, at = frame.state, frame.state.ledger.facts, frame.seen, frame.at
    observe_time_left(task, frame, world)
    for crest in range(CRESTS):
        rank, own = 0, (_crest_distance(state, facts, crest), crest)
        for other in range(CRESTS):
            rank += (_crest_distance(state, facts, other), other) < own
        seen[at.crest_remains + rank] = remains = 1.0 - facts.crest_taken[crest]
        offset = _seen_offset(facts.crest_xz[crest], state, remains)
        space.put(seen, at.crest_offsets + 2 * rank, offset)
    space.put(seen, at.gate_offset, _seen_offset(facts.gate_xz, state, 1.0))
    space.put(seen, at.gate_heading, space.facing(facts.gate_heading - state.camera_yaw))
    seen[at.crests], seen[at.gate_open] = clamp(facts.crests / CRESTS, 0.0, 1.0), facts.gate_open
