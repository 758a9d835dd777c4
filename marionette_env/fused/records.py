"""States and worlds as arrays of records, which kernels take."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from marionette_env.fused.jit import SOURCE_MARK
from marionette_env.rules.ledger import Bookkeeper
from marionette_env.state.world_state import Ledger, WorldState
from marionette_env.worlds.world import World


def _record(**fields: Any) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


_ROW = dict.fromkeys(("terrain", "seed", "episode", "frame"), "i8") | {
    "camera_yaw": "f4",
    "ended": "?",
}
_PLACES = {"headings": "f4", "turns": "f4", "roots": "3f4", "repair": "3f4"}
_LEDGER = dict.fromkeys(("move", "phase", "interrupt", "potions"), "i8")
_LEDGER |= dict.fromkeys(("health", "stamina", "strain"), "f4") | {"landed": "?", "enraged": "?"}
_PARTS = {"part_damage": "f4", "broken": "?"}
ROW = _record(**_ROW, **dict([SOURCE_MARK]))
BODY = _record(**_LEDGER, **_PLACES, chosen="i8")  # ``chosen`` is the token that the dynamics drew
PART = _record(**_PARTS)


class Frame(NamedTuple):
    """A ``WorldState`` without its look, facts, memory and canvas. Fields keep their names."""

    rows: np.ndarray  # ROW (rows,)
    bodies: np.ndarray  # BODY (rows, bodies)
    parts: np.ndarray  # PART (rows, parts)
    pose: np.ndarray


def pack(state: WorldState) -> Frame:
    """Its ``pose`` is the state's own, so kernels must not write there."""
    ledger = state.ledger
    frame = Frame(
        np.empty(state.rows, ROW),
        np.empty(ledger.move.shape, BODY),
        np.empty(ledger.broken.shape, PART),
        np.ascontiguousarray(state.pose.numpy()),
    )
    _fill(frame.rows, _ROW, state)
    _fill(frame.bodies, _PLACES, state)
    pack_ledger(ledger, frame)
    return frame


def pack_ledger(ledger: Ledger, frame: Frame) -> None:
    _fill(frame.bodies, _LEDGER, ledger)
    _fill(frame.parts, _PARTS, ledger)


def unpack(frame: Frame, rest: WorldState) -> WorldState:
    """The state in ``frame``, with what a frame lacks from ``rest``."""
    entries = _read(frame.bodies, _LEDGER) | _read(frame.parts, _PARTS)
    fields: dict[str, Any] = _read(frame.rows, _ROW) | _read(frame.bodies, _PLACES)
    ledger = Ledger(**entries, facts=rest.ledger.facts)
    return replace(rest, **fields, pose=torch.from_numpy(frame.pose), ledger=ledger)


def empty_like(frame: Frame) -> Frame:
    return Frame(*map(np.empty_like, frame))


def _fill(records: np.ndarray, names: dict[str, str], source: object) -> None:
    for name in names:
        records[name] = getattr(source, name).numpy()


def _read(records: np.ndarray, names: dict[str, str]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(records[name].copy()) for name in names}


class Tables(NamedTuple):
    """A world's constants. Fields of ``rigs`` and ``moves`` are named as in ``MoveTable``."""

    rigs: np.ndarray  # (bodies,)
    moves: np.ndarray
    capsules: np.ndarray
    parts: np.ndarray
    heights: np.ndarray  # (terrains, cells + 1, cells + 1): the first line and column come again
    cell_size: np.float32


def tabulate(world: World) -> Tables:
    table, bodies, skeleton = world.moves, world.bodies, world.skeleton
    bookkeeper = Bookkeeper(world)
    tests = {test.attacker: test for test in bookkeeper.hit_tests}
    per_body = ("first_entry", "move_count", "max_health", "max_stamina", "stamina_recovery")
    per_body += (
        "max_potions",
        "poise",
        "rage_health",
        "rage_damage_scale",
        "stagger_move",
        "death_move",
    )  # type: ignore[assignment]
    per_move = ["duration", "stamina_cost", "recovers_stamina", "active", "invulnerable", "strikes"]
    per_move += [
        "damage",
        "guards",
        "heals",
        "potion_cost",
        "is_reaction",
        "combo_next",
        "combo_opener",
    ]
    capsule_counts = [len(body.capsules) for body in bodies]
    parts = [(owner, part.name) for owner, part in table.parts]

    def ends(owner: int, capsule: Any) -> list[int]:
        names = (capsule.start, capsule.end) if capsule else bodies[owner].points[:1] * 2
        return [skeleton.point_slices[owner].start + bodies[owner].points.index(n) for n in names]

    def part(owner: int, name: str | None) -> int:
        return parts.index((owner, name)) if name else -1

    moves = [(owner, move) for owner, body in enumerate(bodies) for move in body.moves]
    capsules = [(owner, each) for owner, body in enumerate(bodies) for each in body.capsules]
    return Tables(
        rigs=records(
            **{name: getattr(table, name) for name in per_body},
            **{
                key: floats(getattr(b.footprint, key) for b in bodies)
                for key in ("back", "front", "radius", "mass")
            },
            first_point=whole(at.start for at in skeleton.point_slices),
            last_joint=whole(skeleton.groups[body.name].stop for body in bodies),
            last_point=whole(at.stop for at in skeleton.point_slices),
            first_capsule=whole(np.cumsum(capsule_counts) - capsule_counts),
            last_capsule=whole(np.cumsum(capsule_counts)),
            attacks=whole(index in tests for index in range(len(bodies))),
        ),
        moves=records(
            **{name: getattr(table, name) for name in per_move},
            strike_ends=whole(ends(owner, move.strike) for owner, move in moves),
            strike_radius=floats(move.strike.radius if move.strike else 0 for _, move in moves),
            weakened_by=whole(part(owner, move.weakened_by) for owner, move in moves),
        ),
        capsules=records(
            ends=whole(ends(*each) for each in capsules).reshape(-1, 2),
            radius=floats(each.radius for _, each in capsules),
            damage_scale=floats(each.damage_scale for _, each in capsules),
            part=whole(part(owner, each.part) for owner, each in capsules),
        ),
        parts=records(
            owner=whole(owner for owner, _ in parts),
            durability=floats(table.part_durability),
            break_move=whole(table.break_moves),
        ),
        heights=np.pad(world.terrain.heights.numpy(), ((0, 0), (0, 1), (0, 1)), "wrap"),
        cell_size=np.float32(world.terrain.cell_size),
    )


def records(**columns: Any) -> np.ndarray:
    """One record for each entry of the columns, which are arrays or tensors."""
    arrays = {name: np.asarray(column) for name, column in columns.items()}
    kind = np.dtype([(name, a.dtype, a.shape[1:]) for name, a in arrays.items()], align=True)
    table = np.zeros(len(next(iter(arrays.values()))), _KINDS.setdefault(kind, kind))
    for name, array in arrays.items():
        table[name] = array
    return table


_KINDS: dict[np.dtype, np.dtype] = {}  # Numba recognises a type quickly only as the same object


def whole(values: Any) -> np.ndarray:
    return np.array(list(values), np.int64)


def floats(values: Any) -> np.ndarray:
    return np.array(list(values), np.float32)
