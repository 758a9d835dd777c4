"""The hunter's rig, moves and commands."""

from marionette_env.state.bodies import FOREVER, Attachment, Body, Capsule, Footprint, Move, Vitals

# Degrees to the left of the camera's direction.
RUN_DIRECTIONS = {
    "forward": 0,
    "forward_left": 45,
    "left": 90,
    "back_left": 135,
    "back": 180,
    "back_right": -135,
    "right": -90,
    "forward_right": -45,
}
DODGE_DIRECTIONS = {"dodge_forward": 0, "dodge_left": 90, "dodge_back": 180, "dodge_right": -90}


def chain(parent: str, *joints: str) -> dict[str, str]:
    """Each joint's parent, for joints that follow one another from ``parent``."""
    return dict(zip(joints, (parent, *joints), strict=False))


def parent_indices(tree: dict[str, str]) -> tuple[int, ...]:
    joints = ["root", *tree]
    return (-1, *(joints.index(parent) for parent in tree.values()))


def _tree() -> dict[str, str]:
    tree = chain("root", "pelvis", "waist", "ribs", "chest", "neck", "head", "crown")
    tree |= {"face": "head", "pack": "chest"}
    for side in ("left", "right"):
        arm = ("collar", "shoulder", "elbow", "wrist", "hand", "thumb")
        tree |= chain("chest", *(f"{side}_{joint}" for joint in arm))
    for side in ("left", "right"):
        leg = ("hip", "knee", "ankle", "ball", "toe")
        tree |= chain("pelvis", *(f"{side}_{joint}" for joint in leg))
    return tree


def _slash(name: str, duration: int, active: tuple[int, int], **rest: object) -> Move:
    blade = Capsule(start="hilt", end="tip", radius=0.2)
    fields = {"name": name, "duration": duration, "active": active, "strike": blade}
    return Move.model_validate(fields | rest)


HUNTER = Body(
    name="hunter",
    joints=("root", *_tree()),
    parents=parent_indices(_tree()),
    attachment=Attachment(name="weapon", points=("hilt", "tip")),
    footprint=Footprint(radius=0.35, mass=80),
    capsules=(
        Capsule(start="root", end="pelvis", radius=0.3),
        Capsule(start="pelvis", end="head", radius=0.3),
    ),
    vitals=Vitals(
        health=100, stamina_recovery=1.5, potions=3, stagger_move="stagger", death_move="dead"
    ),
    moves=(
        Move(name="idle", recovers_stamina=True),
        *(Move(name=name, recovers_stamina=True) for name in RUN_DIRECTIONS),
        *(
            Move(name=name, duration=12, stamina_cost=18, invulnerable=(1, 8))
            for name in DODGE_DIRECTIONS
        ),
        _slash("light_1", 12, (5, 7), damage=16, stamina_cost=8, combo_next="light_2"),
        _slash("light_2", 12, (4, 6), damage=18, stamina_cost=8, combo_next="light_3"),
        _slash("light_3", 16, (7, 9), damage=30, stamina_cost=12),
        _slash("heavy", 28, (15, 18), damage=55, stamina_cost=25),
        Move(name="guard", guards=True, stamina_cost=4),
        Move(name="potion", duration=28, active=(16, 16), heals=35, recovers_stamina=True),
        Move(name="stagger", duration=16),
        Move(name="dead", duration=FOREVER),
    ),
)

COMMANDS = {
    **{name: name for name in ("idle", *RUN_DIRECTIONS, *DODGE_DIRECTIONS)},
    "light_attack": "light_1",
    "heavy_attack": "heavy",
    "guard": "guard",
    "potion": "potion",
}
