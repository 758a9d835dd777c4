"""Checks that a recording can be read with the tokens of another world."""

import warnings
from pathlib import Path

import torch

from marionette_env.worlds.world import World

MAX_TURN = 20  # degrees between two imports' ideas of which way a body faces
LEAST_LIKENESS = 0.5  # of two mean poses, for the turn between them to mean anything


def check_match(folder: Path, own: World, world: World) -> None:
    """``own`` is the world of the recording in ``folder``. Raises or warns where they differ."""
    rigs = [[(len(b.points), b.parents) for b in each.bodies] for each in (own, world)]
    if rigs[0] != rigs[1]:
        theirs, ours = ([len(body.points) for body in each.bodies] for each in (own, world))
        raise ValueError(
            f"{folder} has other bodies than the world: {theirs} joints against {ours}, "
            "or other parents. Use recordings of the same skeletons."
        )
    names = [body.name for body in world.bodies]
    if len(names) == 2 and [body.name for body in own.bodies] == names[::-1]:
        raise ValueError(
            f"{folder} has the world's bodies in the other order. Import it with --player "
            f"{names[-1]}."
        )
    for index, (body, wanted) in enumerate(zip(own.bodies, world.bodies, strict=True)):
        if body == wanted:
            continue
        if str(index) not in world.codebooks:
            unknown = set(body.move_names) - set(wanted.move_names)
            if any(move.duration for move in wanted.moves) or len(unknown) == len(body.moves):
                raise ValueError(
                    f"{folder} has other bodies than the world: {body.name!r} has other moves. "
                    "Record in that world, or import takes with its action labels."
                )
            if unknown:
                _warn(
                    f"{folder}: the world lacks {len(unknown):,} of the {len(body.moves):,} labels "
                    f"of {body.name!r}, and reads them as {wanted.move_names[0]!r}."
                )
        if (turn := _turn(own, world, index)) > MAX_TURN:
            _warn(f"{folder}: {body.name!r} seems to face {turn:.0f} degrees off the world's.")


def _warn(finding: str) -> None:
    warnings.warn(f"{finding} Import all takes at once, with --hold-out for some.", stacklevel=4)


def _turn(own: World, world: World, body: int) -> float:
    """In degrees, between the body's mean poses at the two worlds' starts."""
    means = (each.starts.pose[:, each.skeleton.point_slices[body]].mean(0) for each in (own, world))
    a, b = (torch.complex(mean[1:, 0], mean[1:, 2]).cpu() for mean in means)
    overlap = (a * b.conj()).sum()
    is_clear = overlap.abs() > LEAST_LIKENESS * a.norm() * b.norm()
    return float(overlap.angle().abs().rad2deg()) if is_clear else 0.0
