"""The lair: the arena's game, with a monster whose attacks must be read from its motion."""

from dataclasses import replace
from typing import Any, TypeVar

from marionette_env.checks import Record, real_number
from marionette_env.game.behaviour import RESTRAINT
from marionette_env.game.hunter import HUNTER
from marionette_env.game.monster import MONSTER
from marionette_env.state.bodies import Body, Move
from marionette_env.worlds.folder import load_world
from marionette_env.worlds.world import Manifest, Temperament, World

Some = TypeVar("Some", bound=Record)

# By attack: the phase by which its wind-up is reached, and the frame of its clip that ends it. In
# between the pose is held, so only the pace of the rise tells when the blow will come.
WIND_UPS = {"bite": (7, 12), "claw": (8, 14), "slam": (11, 20), "tail": (9, 16), "pounce": (7, 14)}
DELAYS = {"late": (4, 5), "later": (9, 11)}  # further frames of rising, and of holding
STAND_OFFS = {"bite": 4.2, "claw": 2.8, "slam": 3.2}  # metres that these close in to, meanwhile
FEINTS, CHAINS = ("bite", "claw", "slam", "pounce"), ("bite", "claw")
FEINT_RETURN = 6  # frames from the top of the wind-up back to rest
FOLLOW_THROUGH = 3  # frames after the blow, which always keep their speed
PRESSING = 12.0  # scales attacks straight after a feint or a chained attack
# At full difficulty. With more slack, backing off or trading blows would win without reading any.
PURSUIT = 0.22  # metres a frame: a little over the hunter's run
RECOVERY_SHARE, DAMAGE_SCALE, FOLLOW_UP, HORNS_DURABILITY = 0.6, 2.3, 0.45, 250
VITALS = {"monster": {"health": 384, "poise": 300}, "hunter": {"potions": 0}}
# How much each temperament likes each kind of attack.
TEMPERAMENTS = {
    "patient": {"plain": 0.2, "late": 0.4, "later": 0.7, "feint": 0.1, "chain": 0.1},
    "sly": {"plain": 0.3, "late": 0.5, "later": 0.2, "feint": 0.7, "chain": 0.1},
    "fierce": {"plain": 0.6, "late": 0.2, "later": 0.1, "feint": 0.1, "chain": 1.0},
}


def build_lair(difficulty: float = 1.0) -> World:
    """A world with no fitted model. ``difficulty`` 0 plays like the arena, and 1 is the lair."""
    share, arena = real_number("difficulty", difficulty, 0, 1), load_world("arena")
    plain = [_harder(move, share) if move.strike else move for move in MONSTER.moves]
    kinds = {
        **{k: [_delayed(m, k) for m in plain if _family(m) in WIND_UPS] for k in DELAYS},
        "feint": [_feint(move) for move in plain if _family(move) in FEINTS],
        "chain": [_chain(move) for move in plain if _family(move) in CHAINS],
    }
    moves = (*plain, *(move for own in kinds.values() for move in own))
    kinds["plain"] = [move for move in plain if _family(move) in WIND_UPS]
    temperaments = [
        Temperament(
            name=name,
            weights={
                move.name: _between(kind == "plain", liking[kind], share)
                for kind, own in kinds.items()
                for move in own
            },
        )
        for name, liking in TEMPERAMENTS.items()
    ]
    (horns,) = MONSTER.parts
    horns = _changed(horns, durability=_between(horns.durability, HORNS_DURABILITY, share))
    bodies = _changed(MONSTER, moves=moves, parts=(horns,)), HUNTER
    changes = {
        "bodies": tuple(_with_less_slack(body, share) for body in bodies),
        "temperaments": tuple(temperaments),
        "fields": "pose",
    }
    manifest = Manifest.parse(_changed(arena.manifest, **changes).model_dump(), "The lair")
    return replace(arena.without_model(), manifest=manifest, painter_folder=arena.painter_folder)


def _between(easy: float, hard: float, share: float) -> float:
    return round(easy + (hard - easy) * share, 4)


def _changed(record: Some, **changes: Any) -> Some:
    return record.model_copy(update=changes)


def _family(move: Move) -> str:
    return move.name.partition("_")[0]


def _with_less_slack(body: Body, share: float) -> Body:
    hard = VITALS[body.name].items()
    own = {name: round(_between(getattr(body.vitals, name), each, share)) for name, each in hard}
    return _changed(body, vitals=_changed(body.vitals, **own))


def _harder(move: Move, share: float) -> Move:
    assert move.active
    done = move.active[1] + FOLLOW_THROUGH
    duration = done + round(_between(1, RECOVERY_SHARE, share) * (move.duration - done))
    timing: list[tuple[int, float]] = [(done, done), (duration, move.duration)]
    if _family(move) in WIND_UPS:
        risen, ready = WIND_UPS[_family(move)]
        timing = [(risen, _between(risen, ready, share)), (ready, ready), *timing]
    if _family(move) in STAND_OFFS:
        move = _changed(move, pursuit=(_between(0, PURSUIT, share), STAND_OFFS[_family(move)]))
    return _changed(
        move,
        duration=duration,
        timing=tuple(timing),
        damage=_between(move.damage, DAMAGE_SCALE * move.damage, share),
        follow_up=_between(RESTRAINT, FOLLOW_UP, share),
    )


def _variant(move: Move, kind: str, **changes: Any) -> Move:
    return _changed(move, name=f"{move.name}_{kind}", clip=move.name, **changes)


def _delayed(move: Move, kind: str) -> Move:
    assert move.active
    (risen, top), *rest = move.timing
    rising, delay = DELAYS[kind][0], sum(DELAYS[kind])
    timing = ((risen + rising, top), *((phase + delay, frame) for phase, frame in rest))
    active = (move.active[0] + delay, move.active[1] + delay)
    return _variant(move, kind, duration=move.duration + delay, timing=timing, active=active)


def _feint(move: Move) -> Move:
    risen, top = move.timing[0]
    timing, duration = ((risen, top), (risen + FEINT_RETURN, 0)), risen + FEINT_RETURN
    harmless = {"active": None, "strike": None, "damage": 0.0, "pursuit": None}
    return _variant(move, "feint", duration=duration, timing=timing, follow_up=PRESSING, **harmless)


def _chain(move: Move) -> Move:
    assert move.active
    return _variant(move, "chain", duration=move.active[1] + FOLLOW_THROUGH, follow_up=PRESSING)
