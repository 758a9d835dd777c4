"""The scripted player of the crests task."""

import numpy as np

from marionette_env.agents.baselines import Baseline

DIRECTIONS = np.arange(8) * np.pi / 4  # of the movement commands, to the left of the camera's
UNIT_STEPS = np.stack([np.sin(DIRECTIONS), np.cos(DIRECTIONS)], 1)
CLIFF = 0.8  # metres of rise within one metre
DODGES = ("dodge_forward", "dodge_left", "dodge_back", "dodge_right")


class CrestRunner(Baseline):
    """Runs for the nearest crest and then the gate, around cliffs and the monster, and rolls
    through attacks."""

    def act(self, seen: dict[str, np.ndarray]) -> np.ndarray:
        goal = np.where(seen["gate_open"] > 0, _way_out(seen), seen["crest_offsets"][:, :2])
        appeal = goal @ UNIT_STEPS.T / np.linalg.norm(goal, axis=1, keepdims=True).clip(1e-6)
        appeal -= 2.0 * (seen["ground"][:, :8] > CLIFF)
        # The camera looks at the monster, so it lies ahead.
        distance = seen["distance"]
        blocks = (distance < 4.5) & (np.linalg.norm(goal, axis=1, keepdims=True) > distance / 2)
        appeal -= 0.8 * blocks * UNIT_STEPS[:, 1].clip(0) ** 4
        runs = self.commands.index("forward") + appeal.argmax(1)
        rolls = np.array([self.commands.index(name) for name in DODGES])[appeal[:, ::2].argmax(1)]

        threatened = (seen["threatens"][:, 0] > 0) & (distance[:, 0] < 9)
        now = threatened & (seen["strikes_in"][:, 0] <= 0.26) & (seen["stamina"][:, 0] >= 0.18)
        thirsty = (seen["health"][:, 1] < 0.6) & (seen["potions"][:, 0] > 0)
        safe = ~threatened & ((seen["busy_for"][:, 0] > 0.5) | (distance[:, 0] > 8))
        return np.select([now, thirsty & safe], [rolls, self.commands.index("potion")], runs)


def _way_out(seen: dict[str, np.ndarray]) -> np.ndarray:
    """Through the gate if the hunter is lined up with it, or else to a point before it."""
    gate, through = seen["gate_offset"], seen["gate_heading"]
    ahead = (gate * through).sum(1, keepdims=True)
    lined_up = np.linalg.norm(gate - ahead * through, axis=1, keepdims=True) < 0.9
    return gate + through * np.where(ahead < 0, -1, 1) * np.where(lined_up, 2.0, -1.5)
