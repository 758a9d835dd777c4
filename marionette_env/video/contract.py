"""Tests a user's video model against what the scorecard relies on."""

import os
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env import plugins, writing
from marionette_env.checks import real_number, whole_number
from marionette_env.isolation import isolated
from marionette_env.video.protocol import CheckedVideoModel
from marionette_env.video.rollouts import replay, seeded
from marionette_env.video.starts import Stage, Starts
from marionette_env.worlds.folder import load_world

ROWS = 7  # no other axis has this length, so a mixed-up axis fails
LONGEST = 310  # steps, a little more than in any of the scorecard's rollouts
FAR_OFF = 28.0  # levels on average, which is about twice what a step of the game changes


@isolated
def check_video_model(
    model: Any, steps: int = 8, tolerance: float = 1.0, world: str | os.PathLike[str] = "arena"
) -> None:
    """Raise ValueError unless ``model``, an object or "module:name", keeps the contract.

    It plays ``steps`` from frames of the game of ``world``, and one env for a whole minute. It
    checks shapes and types, that a seed repeats, and that no env depends on the others. Frames that
    should be equal may differ by ``tolerance`` on average, in levels of 255.
    """
    whole_number("steps", steps, 1, 300)
    real_number("tolerance", tolerance, 0, 255)
    if isinstance(model, str) and not plugins.names_code(model):
        raise ValueError(f"Got {model!r:.80} as the video model. Give an object, or 'module:name'.")
    opened, rng = load_world(world), np.random.default_rng(0)
    checked = CheckedVideoModel(plugins.resolve("video model", model), opened)
    with writing.scratch(Path(tempfile.gettempdir())) as scratch:
        stage = Stage(opened, ROWS, scratch / "episodes", "attack_only")  # which end soon
        moments = stage.moments(lambda frames: ~frames.ended, ROWS, rng)
        batch, alone = stage.starts(moments, rng), stage.starts(moments[:1], rng)
    actions = torch.from_numpy(rng.integers(len(opened.commands), size=(ROWS, steps)))

    def play(starts: Starts, chosen: Tensor) -> Tensor:
        with seeded(0):
            return replay(checked, starts, chosen).float()

    def compare(found: Tensor, expected: Tensor, fault: str) -> None:
        if (found - expected).abs().mean() > tolerance:
            raise ValueError(f"{checked.author} {fault}")

    first = play(batch, actions)
    play(alone, actions[:1, :1].expand(1, LONGEST))
    if (first[:, 0] - batch.frames[:, -1]).abs().mean() > FAR_OFF:
        warnings.warn(
            f"{checked.author} gave a first frame that is far from the last true one. If it has "
            "been trained, check that its frames are RGB, from 0 to 255.",
            stacklevel=3,
        )
    compare(
        play(batch, actions),
        first,
        "gives other frames from the same start and seed. Set all that changes in start(), and "
        "draw noise from torch's global generator.",
    )
    # The first env stays as it is, among copies of the last.
    rows = torch.tensor([0, *[-1] * (ROWS - 1)])
    others = replace(batch, frames=batch.frames[rows], actions=batch.actions[rows])
    compare(
        play(others, actions[rows])[0],
        first[0],
        "lets an env depend on the others. Reduce over no batch axis, and turn batch norm off "
        "with eval().",
    )
