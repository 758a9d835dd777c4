"""Collect five crests to open a sealed gate, then leave through it.

It uses only what ``marionette_env.rules`` and ``marionette_env.tasks`` export, as a user's would.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from marionette_env.checks import whole_number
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
from marionette_env.state.props import PropKind, Props
from marionette_env.tasks.base import Field, Task, Verdict, health_share, time_left

CRESTS = 5
PICKUP_RANGE = 1.0  # metres from the player's root, along the ground
PLACING_RANGE = (5.0, 12.0)  # metres from the player's start
PLACING_TRIES, PATH_SAMPLES = 6, 24
GATE_HALF_WIDTH = 1.6  # metres to the middle of a post
POST_RADIUS, BAR_RADIUS = 0.3, 0.11
APPROACH = 2.0  # metres of ground past a prop that should be walkable too
OFFSET_LIMIT = 2000.0
STREAM = 1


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


class SolidGate(Rule):
    """Keeps each root out of the gate's posts, and on its side of the bars while it is shut."""

    name = "solid_gate"

    def apply(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        facts = state.ledger.facts
        now, before = _at_gate(state, facts), _at_gate(previous, facts)
        size = torch.stack(
            [torch.full_like(now[:, 0, 0], body.footprint.radius) for body in world.bodies], 1
        )
        (across, ahead), side = now.unbind(-1), torch.where(before[..., 1] < 0, -1.0, 1.0)
        barred = ~facts["gate_open"][:, None] & (across.abs() < GATE_HALF_WIDTH)
        # A root that was beside the gate has come round a post, and keeps the side that it is on.
        side = torch.where(before[..., 0].abs() < GATE_HALF_WIDTH, side, ahead.sign())
        ahead = torch.where(barred, side * torch.maximum(side * ahead, size + BAR_RADIUS), ahead)
        held = torch.stack([across, ahead], -1)
        from_post = torch.stack([across - GATE_HALF_WIDTH * across.sign(), ahead], -1)
        gap = from_post.norm(dim=-1).clamp_min(1e-6)
        overlap = (size + POST_RADIUS - gap).clamp_min(0) * (across != 0)
        held = held + from_post * (overlap / gap)[..., None]
        return shift_roots(state, rotate(held - now, facts["gate_heading"][:, None]), world)


@dataclass(frozen=True)
class Crests(Task):
    """Rewards crests, the way out, and each metre toward the nearest goal. Health costs as in the
    hunt, and a loss forfeits what is left of it. The monster may be killed, but need not be."""

    time_limit_frames: int = 1200
    crest_reward: float = 1.0
    metre_reward: float = 0.1
    health_reward: float = 4.0
    win_reward: float = 5.0

    def __post_init__(self) -> None:
        whole_number("time_limit_frames", self.time_limit_frames, 1, 2**40)

    def rules(self, world: World) -> tuple[Rule, ...]:
        return CollectCrests(), TriggerRule(f"crests >= {CRESTS}", fact="gate_open"), SolidGate()

    def initial_facts(self, state: WorldState, world: World) -> dict[str, Tensor]:
        """Each prop has a sector around the player, and takes the try with the gentlest way."""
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
        facts, earlier = state.ledger.facts, previous.ledger.facts
        now, before = (_at_gate(each, facts)[:, PLAYER] for each in (state, previous))
        crosses = ((now[:, 1] < 0) != (before[:, 1] < 0)) & (now[:, 0].abs() < GATE_HALF_WIDTH)
        health = state.ledger.health[:, PLAYER]
        won = crosses & facts["gate_open"] & (previous.ledger.health[:, PLAYER] > 0)
        lost = ~won & ((health <= 0) | (state.frame >= self.time_limit_frames))
        # Both distances are to the goals of the frame before, so that taking one costs nothing.
        progress = _goal_distance(previous, earlier) - _goal_distance(state, earlier)
        healed = (health - previous.ledger.health[:, PLAYER]) / world.moves.max_health[PLAYER]
        reward = self.crest_reward * (facts["crests"] - earlier["crests"]) + self.win_reward * won
        reward = reward + self.metre_reward * progress + self.health_reward * healed
        return Verdict(reward + self.forfeit(state, world) * lost, won | lost, won)

    def forfeit(self, state: WorldState, world: World) -> Tensor:
        return -self.health_reward * health_share(state, world)


def _from_player(xz: Tensor, state: WorldState) -> Tensor:
    return xz - horizontal(state.roots[:, PLAYER, None])


def _at_gate(state: WorldState, facts: dict[str, Tensor]) -> Tensor:
    """Each root ``(rows, bodies, 2)`` in the gate's frame: across it, and through it."""
    offsets = horizontal(state.roots) - facts["gate_xz"][:, None]
    return rotate(offsets, -facts["gate_heading"][:, None])


def _goal_distance(state: WorldState, facts: dict[str, Tensor]) -> Tensor:
    """To the nearest crest that remains, or once none is needed, to the gate."""
    crests = _from_player(facts["crest_xz"], state).norm(dim=-1)
    gate = _from_player(facts["gate_xz"][:, None], state).norm(dim=-1)[:, 0]
    done = facts["gate_open"] | facts["crest_taken"].all(1)
    return torch.where(done, gate, crests.masked_fill(facts["crest_taken"], math.inf).amin(1))
