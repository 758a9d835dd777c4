"""A recording with labelled moves, as it would be with left and right exchanged."""

import re
from dataclasses import replace

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

SYMMETRY = 0.05  # metres by which a symmetric body's points may miss their twins, at rest
FLIP = (-1.0, 1.0, 1.0)
OTHER_SIDE = {"left": "right", "right": "left"}


class Mirror:
    """Every root's path is mirrored. A body that is not symmetric, such as one with a sword in one
    hand, keeps its pose, and so does not show what it would look like."""

    def __init__(self, world: World) -> None:
        self.world = replace(world, heights=world.heights.flip(2).roll(1, 2))
        skeleton, flip = world.skeleton, torch.tensor(FLIP)
        rest = skeleton.offsets(world.starts.pose).mean(0)
        self.order, self.signs = torch.arange(len(rest)), torch.ones_like(rest)
        twins, shows = [], []
        for body, points in zip(world.bodies, skeleton.point_slices, strict=True):
            distances = torch.cdist(rest[points], rest[points] * flip)
            pairs = linear_sum_assignment(distances.square())
            is_symmetric = bool(distances[pairs].max() < SYMMETRY)
            if is_symmetric:
                self.order[points] = points.start + torch.from_numpy(pairs[1])
                self.signs[points] = flip
            self.signs[points.start] = flip
            for token, name in enumerate(body.move_names):
                other = re.sub("left|right", lambda side: OTHER_SIDE[side[0]], name)
                twins.append(body.move_names.index(other) if other in body.move_names else token)
                shows.append(is_symmetric and twins[-1] != token)
        self.twins, self.shows = torch.tensor(twins), torch.tensor(shows)

    def of(self, frames: WorldState) -> WorldState:
        flip, moves = torch.tensor(FLIP), self.twins[self.world.moves.entry(frames.ledger.move)]
        return replace(
            frames,
            pose=frames.pose[:, self.order] * self.signs,
            ledger=replace(frames.ledger, move=moves),
            **{name: getattr(frames, name) * flip for name in ("roots", "repair")},
            **{name: -getattr(frames, name) for name in ("headings", "turns", "camera_yaw")},
        )

    def shows_pose(self, tokens: Tensor) -> Tensor:
        """Whether the mirrored pose is one that the body really takes. A move with no twin may
        favour one side, as a fall does."""
        return self.shows[self.world.moves.entry(tokens)]
