"""The policies that a scorecard ranks: scripted hunters of different tactics and similar skill.

Each has a rate of lapses, which was set in the game alone so that the returns lie evenly over five
points. Their order then depends on how a model treats each tactic, and not on who lapses most.
"""

from marionette_env.agents.baselines import Tactics
from marionette_env.worlds.world import World

NEVER = 9.0  # seconds: longer than any opening

# The fields of ``Tactics``, and then the chance of a lapse in each step.
ARENA = (
    ("dodge_back", 0.12, 3.4, 0.7, 0.07),
    ("dodge_back", 0.26, 1.6, NEVER, 0.085),
    ("dodge_back", 0.26, 2.4, 0.3, 0.23),
    ("dodge_back", 0.45, 3.4, 0.7, 0.24),
    ("dodge_forward", 0.12, 2.4, 0.7, 0.02),
    ("dodge_forward", 0.26, 3.4, NEVER, 0.165),
    ("dodge_forward", 0.35, 2.4, 0.3, 0.24),
    ("dodge_forward", 0.45, 1.6, 0.7, 0.055),
    ("dodge_left", 0.26, 1.6, 0.7, 0.14),
    ("dodge_left", 0.45, 2.4, NEVER, 0.155),
    ("dodge_right", 0.26, 3.4, 0.3, 0.155),
    ("dodge_right", 0.45, 2.4, 0.7, 0.115),
    ("guard", 0.12, 3.4, NEVER, 0.045),
    ("guard", 0.26, 2.4, 0.7, 0.11),
    ("back", 0.45, 1.6, NEVER, 0.035),
    ("back", 0.45, 3.4, 0.7, 0.185),
)
# Its blows are too heavy to guard, and too quick to run from.
LAIR = (
    ("dodge_back", 0.26, 1.6, NEVER, 0.025),
    ("dodge_back", 0.26, 3.4, 0.7, 0.055),
    ("dodge_back", 0.3, 2.4, NEVER, 0.085),
    ("dodge_back", 0.35, 2.4, 0.3, 0.095),
    ("dodge_back", 0.45, 3.4, 0.7, 0.03),
    ("dodge_forward", 0.26, 2.4, 0.7, 0.05),
    ("dodge_forward", 0.26, 3.4, NEVER, 0.045),
    ("dodge_forward", 0.3, 1.6, 0.3, 0.07),
    ("dodge_left", 0.26, 1.6, 0.7, 0.045),
    ("dodge_left", 0.3, 3.4, NEVER, 0.1),
    ("dodge_left", 0.35, 3.4, 0.3, 0.06),
    ("dodge_left", 0.45, 2.4, NEVER, 0.01),
    ("dodge_right", 0.26, 3.4, 0.3, 0.04),
    ("dodge_right", 0.3, 2.4, 0.7, 0.09),
    ("dodge_right", 0.35, 2.4, NEVER, 0.045),
    ("dodge_right", 0.45, 1.6, 0.7, 0.02),
)


def hunters(world: World) -> dict[str, tuple[Tactics, float]]:
    """By name: the tactics and the rate of lapses. A monster with temperaments is the lair's."""
    found = {}
    for evasion, evades_at, reach, opening, lapses in (
        LAIR if world.manifest.temperaments else ARENA
    ):
        heavy = "no heavy attacks" if opening == NEVER else f"heavy in openings of {opening} s"
        name = f"{evasion} {evades_at} s early, from {reach} m, {heavy}, {lapses:.1%} lapses"
        found[name] = Tactics(evasion, evades_at, reach, opening), lapses
    return found
