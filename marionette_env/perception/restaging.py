"""Changes recorded states before they are drawn, so that a network must look at what it reads.

In play, horns break only once the monster is hurt, and only a dead one has an empty bar. A network
would read both from the bar, and so miss horns that grow back, or a corpse that gets up.
"""

import numpy as np
import torch

from marionette_env.state.trees import clone
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import OPPONENT, World

OTHER_HEALTH, CORPSE = 0.3, 0.2  # shares of episodes; the second, of those that are won
HORN_FRAMES = 48  # for which horns stay as they are, so that no episode gives them away


def restaged(frames: WorldState, world: World, rng: np.random.Generator) -> WorldState:
    """A copy of an episode's ``frames``. A world with no game has no monster, and is left alone."""
    if not world.manifest.game:
        return frames
    ledger, monster = (frames := clone(frames)).ledger, world.skeleton.point_slices[OPPONENT]
    spells = torch.from_numpy(rng.random(frames.rows) < 0.5)
    ledger.broken[:] = spells[torch.arange(frames.rows) // HORN_FRAMES, None]
    # A recording ends soon after a death, and shows a corpse from few sides.
    if ledger.health[-1, OPPONENT] <= 0 and rng.random() < CORPSE:
        frames.pose[:, monster] = frames.pose[-1, monster].clone()
        for values in (ledger.move, ledger.phase, ledger.health, ledger.enraged):
            values[:, OPPONENT] = values[-1, OPPONENT].clone()
    if rng.random() < OTHER_HEALTH:
        share = max(rng.uniform(-0.5, 1), 0)
        ledger.health[:, OPPONENT] = share * float(world.moves.max_health[OPPONENT])
    return frames
