"""The solid bodies that the game draws around the bones."""

from itertools import pairwise
from typing import NamedTuple

from marionette_env.game.monster import LEGS, SPINE, TAIL

Anchor = str | dict[str, float]
"""A joint, or a weighted sum of joints whose weights add up to 1."""


class Flesh(NamedTuple):
    """One cone. Colours are fields of ``Look`` or keys of ``SIGNALS``."""

    start: Anchor
    end: Anchor
    radii: tuple[float, float]
    colour: str
    band: str | None = None  # the colour of a ring around its middle
    underside: str | None = None
    gloss: float = 0.1
    glow: float = 0.0
    shadow: bool = False
    rage: str | None = None  # "band" or "colour": what glows while the body is enraged
    broken: tuple[float, float] | None = None  # its radii once the horns are broken


def _hide(start: str, end: str, radii: tuple[float, float], shadow: bool = True) -> Flesh:
    return Flesh(start, end, radii, "hide", "stripes", "belly", shadow=shadow, rage="band")


def _monster() -> list[Flesh]:
    line = (*TAIL[-2::-1], *SPINE, "neck_1", "neck_2", "neck_3", "head")
    girths = (
        0.11,
        0.13,
        0.15,
        0.18,
        0.21,
        0.25,
        0.3,
        0.36,
        0.45,
        0.56,
        0.56,
        0.66,
        0.68,
        0.52,
        0.41,
        0.36,
        0.39,
    )
    flesh = [
        _hide(*joints, radii)
        for joints, radii in zip(pairwise(line), pairwise(girths), strict=True)
    ]
    flesh += [
        Flesh(TAIL[-2], {TAIL[-1]: 1.4, TAIL[-2]: -0.4}, (0.24, 0.04), "horn", shadow=True),
        Flesh("head", "snout", (0.37, 0.19), "hide", None, "mouth", shadow=True),
        Flesh("jaw", "chin", (0.22, 0.12), "mouth", None, "belly"),
    ]
    for side, other in (("left", "right"), ("right", "left")):
        horn, across = f"{side}_horn", {f"{side}_horn": 0.72, f"{other}_horn": -0.36}
        eye = {"head": 0.28, "snout": 0.36, **across}
        fang = {"snout": 0.95, "head": 0.05, horn: 0.22, f"{other}_horn": -0.22}
        fang_tip = fang | {"jaw": 1.35, "head": -1.3}
        flesh += [
            Flesh("head", horn, (0.2, 0.15), "stripes", broken=(0.2, 0.15)),
            Flesh(horn, f"{horn}_tip", (0.15, 0.04), "horn", gloss=0.4, broken=(0, 0)),
            Flesh(eye, eye, (0.085, 0.085), "eye", glow=1, rage="colour"),
            Flesh(fang, fang_tip, (0.06, 0.015), "steel"),
        ]
    for leg in LEGS:
        hip, knee, ankle, paw = (f"{leg}_{joint}" for joint in ("hip", "knee", "ankle", "paw"))
        flesh += [
            Flesh(hip, knee, (0.38, 0.22), "hide", shadow=True),
            Flesh(knee, ankle, (0.22, 0.15), "hide", "stripes", shadow=True, rage="band"),
            Flesh(ankle, paw, (0.16, 0.18), "stripes"),
            *(Flesh(paw, f"{leg}_claw_{claw}", (0.13, 0.05), "horn", gloss=0.4) for claw in (1, 2)),
        ]
    for joint in SPINE:
        tip = {f"{joint}_spike": 1.25, joint: -0.25}
        flesh.append(Flesh(joint, tip, (0.4, 0.04), "stripes", rage="colour"))
    return flesh


def _hunter() -> list[Flesh]:
    guard = [{"hilt": 0.9, "tip": 0.1}, {"hilt": 1.12, "tip": -0.12}]
    flesh = [
        Flesh("pelvis", "waist", (0.17, 0.14), "cloth", "leather"),
        Flesh("waist", "chest", (0.14, 0.18), "cloth", shadow=True),
        Flesh(
            {"head": 0.7, "crown": 0.3},
            {"head": 0.4, "crown": 0.6},
            (0.125, 0.12),
            "armour",
            gloss=0.6,
            shadow=True,
        ),
        Flesh("head", {"head": 0.6, "face": 0.4}, (0.09, 0.09), "skin"),
        Flesh(
            {"crown": 1.3, "head": -0.3},
            {"crown": 1, "head": 1.3, "face": -1.3},
            (0.045, 0.03),
            "cloth",
        ),
        Flesh("pack", {"pack": 1, "waist": 0.5, "chest": -0.5}, (0.1, 0.11), "leather"),
        Flesh(guard[0], guard[1], (0.075, 0.03), "leather"),
        Flesh(guard[0], "tip", (0.07, 0.035), "steel", gloss=0.8, glow=0.3, shadow=True),
    ]
    for side in ("left", "right"):
        shoulder, elbow, hand, hip, knee, ankle, toe = (
            f"{side}_{joint}"
            for joint in ("shoulder", "elbow", "hand", "hip", "knee", "ankle", "toe")
        )
        flesh += [
            Flesh(f"{side}_collar", shoulder, (0.08, 0.11), "armour", gloss=0.6),
            Flesh(shoulder, elbow, (0.075, 0.06), "cloth", shadow=True),
            Flesh(elbow, hand, (0.065, 0.06), "armour", gloss=0.6),
            Flesh(hip, knee, (0.11, 0.08), "leather", shadow=True),
            Flesh(knee, ankle, (0.085, 0.06), "armour", gloss=0.6, shadow=True),
            Flesh(ankle, toe, (0.07, 0.05), "leather"),
        ]
    return flesh


FLESH = {"monster": _monster(), "hunter": _hunter()}
