"""The model goes on from moments of the game: with the same moves, and under each command."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.agents.bootstrap import mean_estimate
from marionette_env.data import Recording
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.metrics.replay import HISTORY, Segments, after_history, replay_errors
from marionette_env.state.trees import take_rows
from marionette_env.state.world_state import Ledger, WorldState
from marionette_env.tables import Estimate
from marionette_env.worlds.world import OPPONENT, PLAYER, World

HORIZONS = (1, 2, 5, 10, 20, 50, 100)  # frames
COMMAND_FRAMES = 12  # under the shortest wind-up, so no blow can land meanwhile


def measure_error(
    engine: SkeletonEngine, recording: Recording, rng: np.random.Generator
) -> list[dict[str, Any]]:
    """For each horizon, over both bodies: the root-aligned joint error and the root's error."""
    world, longest = engine.world, HORIZONS[-1]
    moments = [
        (episode, int(rng.integers(HISTORY, length - longest)))
        for episode, length in enumerate(recording.frame_counts())
        if length - longest > HISTORY
    ]
    errors = replay_errors(engine, Segments(recording, moments, longest))
    # Attachments count as joints here. The roots' own points are zero, and do not count.
    joints = errors.points.sum(-1) / (world.skeleton.point_count - len(world.bodies))
    return [
        {
            "frames": ahead,
            "joint_error_m": _estimate(joints[ahead - 1], rng),
            "root_error_m": _estimate(errors.roots[ahead - 1].mean(1), rng),
        }
        for ahead in HORIZONS
    ]


def measure_obedience(
    model: SkeletonEngine, game: SkeletonEngine, recording: Recording, rng: np.random.Generator
) -> Estimate:
    """Each command is held from the same moment, in both worlds. This is the share for which the
    hunter's motion in the model is nearer to the game's under that command than under any other."""
    moments = []
    for number, episode in enumerate(recording):
        frames = _at_liberty(episode.frames.ledger, recording.world).nonzero()[:, 0].numpy()
        if (frames >= HISTORY).any():
            moments.append((number, int(rng.choice(frames[frames >= HISTORY]))))
    segments = Segments(recording, moments, 0)
    ours, true = (_under_each_command(e, after_history(e, segments)) for e in (model, game))
    return share_obeyed(ours, true, rng)


def share_obeyed(ours: Tensor, true: Tensor, rng: np.random.Generator) -> Estimate:
    """From what each action leads to in either world, ``(starts, actions, numbers)``."""
    distances = torch.cdist(ours, true, compute_mode="donot_use_mm_for_euclid_dist")
    obeyed = distances.diagonal(dim1=1, dim2=2) <= distances.amin(2)
    return _estimate(obeyed.float().mean(1), rng)


def _at_liberty(ledger: Ledger, world: World) -> Tensor:
    """The frames at which the hunter could start any move, and no attack is on its way."""
    moves = world.moves
    entry = moves.entry(ledger.move)
    is_free = (moves.duration[entry[:, PLAYER]] == 0) & (ledger.interrupt < 0).all(1)
    can_pay = ledger.stamina[:, PLAYER] >= moves.stamina_cost.max()
    return is_free & can_pay & (ledger.health > 0).all(1) & ~moves.strikes[entry[:, OPPONENT]]


def _under_each_command(engine: SkeletonEngine, starts: WorldState) -> Tensor:
    """The hunter's points in every frame, ``(starts, commands, numbers)``."""
    world, count = engine.world, len(engine.world.commands)
    rows = torch.arange(starts.rows * count, device=starts.device)
    state, frames = take_rows(starts, rows // count), []
    for _ in range(COMMAND_FRAMES):
        state = engine.next_frame(state, rows % count)
        frames.append(world.skeleton.world_points(state)[:, world.skeleton.point_slices[PLAYER]])
    return torch.stack(frames, 1).view(starts.rows, count, -1).cpu()


def _estimate(values: Tensor, rng: np.random.Generator) -> Estimate:
    """A prediction that has left the range of numbers counts as very far off."""
    return mean_estimate(values.double().nan_to_num(1e6, 1e6).cpu().numpy(), rng)
