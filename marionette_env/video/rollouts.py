"""Plays a video model, and reads its frames as they come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from marionette_env.metrics import timer
from marionette_env.progress import progress_bar
from marionette_env.video.probe import Probe, Reading, shows_a_death
from marionette_env.video.protocol import CheckedVideoModel
from marionette_env.video.starts import CONTEXT, Starts

FILMED = 4  # envs whose frames are kept


@dataclass
class Rollouts:
    """Step 0 is the last true frame, and each later one is the model's."""

    read: Reading  # each field is (envs, 1 + steps, ...)
    actions: Tensor  # (envs, steps)
    seconds: np.ndarray  # (steps,): that the model took
    film: Tensor  # uint8 (up to FILMED, 1 + steps, size, size, 3)

    @property
    def plays(self) -> Tensor:
        """Bool ``(envs, steps)``: the model's frames, up to the first that shows a death."""
        return shows_a_death(self.read).cumsum(1)[:, :-1] == 0


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Torch's global generators, which are put back afterwards."""
    with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
        torch.manual_seed(seed)
        yield


def play(
    model: CheckedVideoModel,
    probe: Probe,
    starts: Starts,
    player: Callable[[Reading], np.ndarray],
    steps: int,
) -> Rollouts:
    state, recent = model.start(starts), starts.frames
    readings, film, actions, seconds = [probe(recent)], [recent[:FILMED, -1]], [], []
    for _ in progress_bar(range(steps), model.author, unit="step"):
        actions.append(torch.from_numpy(player(readings[-1])))
        (state, frames), took = timer.timed(model.step, state, actions[-1])
        recent = torch.cat([recent[:, 1 - CONTEXT :], frames[:, None]], 1)
        readings.append(probe(recent))
        film.append(frames[:FILMED].clone())
        seconds.append(took)
    read = {name: torch.stack([each[name] for each in readings], 1) for name in readings[0]}
    return Rollouts(read, torch.stack(actions, 1), np.array(seconds), torch.stack(film, 1))


def replay(model: CheckedVideoModel, starts: Starts, actions: Tensor) -> Tensor:
    """The frames ``(envs, steps, size, size, 3)`` under ``actions`` ``(envs, steps)``."""
    state, frames = model.start(starts), []
    for each in actions.T:
        state, frame = model.step(state, each)
        frames.append(frame)
    return torch.stack(frames, 1)
