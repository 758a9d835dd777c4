"""Tokens for frames that came without a ledger: clusters of motion, phases and hits."""

import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

# Each group's share of the distance between two frames: the pose, its change, the step, the turn.
GROUP_WEIGHTS = (1.5, 1.0, 0.5, 0.5)
LEAST_SPREAD = 1e-3  # metres or radians, for a group that hardly varies
ROUNDS = 25


def describe_motion(pose: Tensor, turns: Tensor) -> Tensor:
    """What one body's frames ``(frames, points, 3)`` are clustered by, ``(frames, size)``.

    No later frame is read, so that a token gives nothing of the future away.
    """
    offsets = pose[:, 1:].flatten(1)
    return torch.cat(
        [offsets, offsets.diff(dim=0, prepend=offsets[:1]), pose[:, 0], turns[:, None]], 1
    )


def fit_codebook(descriptions: Tensor, count: int, seed: int) -> Tensor:
    """``(1 + tokens, size)``: channel scales, then up to ``count`` centres, commonest first."""
    from scipy.cluster.vq import kmeans2

    half = (descriptions.shape[1] - 4) // 2
    scales = torch.cat([
        group.new_full(group.shape[1:], weight / max(float(_spread(group)), LEAST_SPREAD))
        for group, weight in zip(
            descriptions.split([half, half, 3, 1], 1), GROUP_WEIGHTS, strict=True
        )
    ])  # fmt: skip
    points = (descriptions * scales).numpy()
    distinct, rng = np.unique(points, axis=0), np.random.default_rng(seed)
    first = distinct[rng.permutation(len(distinct))[:count]]
    with warnings.catch_warnings(action="ignore"):  # of empty clusters, which are dropped below
        centres, members = kmeans2(points, first, ROUNDS, minit="matrix")
    sizes = np.bincount(members, minlength=len(centres))
    kept = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    return torch.cat([scales[None], torch.from_numpy(centres[kept])])


def nearest_tokens(frames: WorldState, world: World, body: int) -> Tensor:
    """``(frames,)`` for the consecutive frames of an episode, by the world's codebook."""
    codebook, points = world.codebooks[str(body)], world.skeleton.point_slices[body]
    described = describe_motion(frames.pose[:, points], frames.turns[:, body])
    return torch.cdist(described * codebook[0], codebook[1:]).argmin(1)


def with_tokens(
    frames: WorldState, tokens: Tensor, health: Tensor, stamina: Tensor, world: World
) -> WorldState:
    """An episode's frames with the ledger that follows from these, each ``(frames, bodies)``."""
    clock = torch.arange(len(tokens))[:, None]
    changes = tokens.diff(dim=0, prepend=tokens[:1]) != 0
    phase = clock - (clock * changes).cummax(0).values
    periods = torch.tensor([move.repeats_after for body in world.bodies for move in body.moves])
    period = periods[world.moves.entry(tokens)]
    began = clock - torch.where(period > 0, phase % period.clamp_min(1), phase)
    hurts = (health.diff(dim=0, prepend=health[:1]) < 0).flip(1)
    landed = torch.where(hurts, clock, -1).cummax(0).values >= began
    ledger = world.moves.fresh_ledger(len(tokens))
    ledger = replace(
        ledger, move=tokens, phase=phase, landed=landed, health=health, stamina=stamina
    )
    return replace(frames, ledger=ledger)


def retokenised(frames: WorldState, source: World, world: World) -> WorldState:
    """An episode of ``source``, with the tokens and vitals of ``world``, which has its rigs."""
    columns = []
    for index, (theirs, ours) in enumerate(zip(source.bodies, world.bodies, strict=True)):
        if str(index) in world.codebooks:
            columns.append(nearest_tokens(frames, world, index))
            continue
        known = {name: token for token, name in enumerate(ours.move_names)}
        mapping = torch.tensor([known.get(name, 0) for name in theirs.move_names])
        columns.append(mapping[frames.ledger.move[:, index]])
    health = frames.ledger.health / source.moves.max_health * world.moves.max_health
    stamina = frames.ledger.stamina / source.moves.max_stamina * world.moves.max_stamina
    return with_tokens(frames, torch.stack(columns, 1), health, stamina, world)


def _spread(values: Tensor) -> Tensor:
    return values.var(0, correction=0).sum().sqrt()
