"""The monster's rig and moves."""

from marionette_env.game.hunter import chain, parent_indices
from marionette_env.state.bodies import FOREVER, Body, Capsule, Footprint, Move, Part, Vitals

LEGS = ("front_left", "front_right", "hind_left", "hind_right")
SPINE = ("pelvis", "loin", "back", "chest")
HORNS = ("left_horn", "left_horn_tip", "right_horn", "right_horn_tip")
TAIL = tuple(f"tail_{link}" for link in range(1, 11))


def _tree() -> dict[str, str]:
    tree = chain("root", *SPINE, "neck_1", "neck_2", "neck_3", "head", "snout")
    tree |= chain("head", "jaw", "chin")
    for side in ("left", "right"):
        tree |= chain("head", f"{side}_horn", f"{side}_horn_tip")
    tree |= chain("pelvis", *TAIL)
    for leg in LEGS:
        girdle = "chest" if leg.startswith("front") else "pelvis"
        tree |= chain(girdle, *(f"{leg}_{joint}" for joint in ("hip", "knee", "ankle", "paw")))
        tree |= {f"{leg}_claw_{claw}": f"{leg}_paw" for claw in (1, 2)}
    return tree | {f"{joint}_spike": joint for joint in SPINE}


def _attack(
    name: str,
    duration: int,
    active: tuple[int, int],
    damage: float,
    strike: tuple[str, str, float],
    weakened_by: str | None = None,
) -> Move:
    capsule = Capsule(start=strike[0], end=strike[1], radius=strike[2])
    return Move(
        name=name,
        duration=duration,
        active=active,
        damage=damage,
        strike=capsule,
        weakened_by=weakened_by,
    )


_FOREPAWS = ("front_left_paw", "front_right_paw")

MONSTER = Body(
    name="monster",
    joints=("root", *_tree()),
    parents=parent_indices(_tree()),
    footprint=Footprint(back=-1.2, front=2.5, radius=0.85, mass=4000),
    capsules=(
        Capsule(start="neck_3", end="snout", radius=0.5, damage_scale=1.0, part="horns"),
        Capsule(start="chest", end="neck_3", radius=0.5, damage_scale=0.9),
        Capsule(start="pelvis", end="chest", radius=0.8, damage_scale=0.8),
        Capsule(start="tail_1", end="tail_5", radius=0.4, damage_scale=0.8),
        Capsule(start="tail_5", end="tail_10", radius=0.25, damage_scale=0.8),
        *(
            Capsule(start=f"{leg}_knee", end=f"{leg}_paw", radius=0.3, damage_scale=0.7)
            for leg in LEGS
        ),
    ),
    parts=(Part(name="horns", durability=110, break_move="topple", joints=HORNS),),
    vitals=Vitals(
        health=320,
        poise=120,
        enrage_below=0.3,
        rage_damage_scale=1.25,
        stagger_move="stagger",
        death_move="dead",
    ),
    moves=(
        Move(name="idle", duration=16),
        Move(name="walk", duration=16),
        Move(name="run", duration=12),
        Move(name="turn_left", duration=16),
        Move(name="turn_right", duration=16),
        Move(name="circle_left", duration=32),
        Move(name="circle_right", duration=32),
        Move(name="hop_back", duration=20),
        _attack("bite", 32, (14, 17), 22, ("head", "snout", 0.6)),
        _attack("claw_left", 32, (16, 20), 24, ("front_left_knee", "front_left_paw", 0.8)),
        _attack("claw_right", 32, (16, 20), 24, ("front_right_knee", "front_right_paw", 0.8)),
        _attack("slam", 48, (24, 26), 38, (*_FOREPAWS, 2.4)),
        _attack("tail_swipe_left", 40, (19, 27), 28, ("tail_2", "tail_10", 0.6)),
        _attack("tail_swipe_right", 40, (19, 27), 28, ("tail_2", "tail_10", 0.6)),
        _attack("pounce", 48, (24, 27), 32, (*_FOREPAWS, 1.6)),
        _attack("charge", 52, (19, 35), 30, ("head", "snout", 0.6), weakened_by="horns"),
        Move(name="stagger", duration=20),
        Move(name="topple", duration=48),
        Move(name="dead", duration=FOREVER),
    ),
)
