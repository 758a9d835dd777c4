"""The first frame of an episode."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.bridge import camera
from marionette_env.checks import one_of
from marionette_env.state import noise
from marionette_env.state.trees import take_rows
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World


def first_frame(world: World, seed: Tensor, episode: Tensor, looks: Tensor) -> WorldState:
    """From int64 ``(rows,)`` counters, before any rule, task or dynamics has had a say. Its look
    is one of the indices ``looks``."""
    frame, stream = torch.zeros_like(seed), noise.Stream(seed, episode)
    draws = stream.uniform(frame, noise.Purpose.START)[:, 0]
    start = take_rows(world.starts, (draws * len(world.starts.terrain)).long())
    look_draws = stream.uniform(frame, noise.Purpose.LOOK)[:, 0]
    return WorldState(
        **vars(start),
        turns=torch.zeros_like(start.headings),
        repair=torch.zeros_like(start.roots),
        look=looks[(look_draws * len(looks)).long()],
        camera_yaw=camera.line_of_sight(start.roots, start.headings),
        seed=seed,
        episode=episode,
        frame=frame,
        ended=frame.bool(),
        ledger=world.moves.fresh_ledger(len(seed)),
    )


def drawn_looks(excluded: Sequence[str], world: World) -> Tensor:
    """The indices of those that a reset draws from."""
    known = world.manifest.looks
    left_out = {one_of("look", name, known) for name in excluded}
    if not (kept := [index for index, name in enumerate(known) if name not in left_out]):
        raise ValueError("excluded_looks names every look of this world. Leave it at least one.")
    return torch.tensor(kept, device=world.device)


def look_indices(look: Any, rows: int, world: World) -> Tensor | None:
    """Indices that broadcast to ``(rows,)``, from one name or a list. -1 stands for None."""
    if look is None:
        return None
    names, known = list(look) if np.ndim(look) else [look], world.manifest.looks
    if np.ndim(look) and len(names) != rows:
        raise ValueError(f"Got {len(names)} looks for {rows} envs. Give one per env, or one name.")
    indices = [-1 if name is None else known.index(one_of("look", name, known)) for name in names]
    return torch.tensor(indices, device=world.device)
