"""The moments of the game from which a video model goes on."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from marionette_env.agents.collection import record
from marionette_env.agents.seeds import Use
from marionette_env.engine.rendering import Renderer
from marionette_env.engine.settings import Settings
from marionette_env.metrics.replay import HISTORY, Segments, some_of
from marionette_env.metrics.rollouts import Endless
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

SIZE, SKIP = Settings.image_size, Settings.frame_skip
CONTEXT = 6  # true frames that a model is given
CPU = torch.device("cpu")

Wanted = Callable[[WorldState], Tensor]  # of an episode's frames: bool, those that can be a start


@dataclass
class Starts:
    frames: Tensor  # uint8 (envs, CONTEXT, size, size, 3)
    actions: Tensor  # (envs, CONTEXT - 1)
    states: Segments  # with new seeds, so that no model knows the monster's coming choices
    later_frames: Tensor  # (envs, steps, size, size, 3): how the recording went on
    later_actions: Tensor  # (envs, steps)

    @property
    def truth(self) -> WorldState:
        """Behind the last of ``frames``."""
        return self.states.at(0, CPU)


class Stage:
    """Records ``episodes`` of the game of ``world`` into ``folder``, to draw starts from."""

    def __init__(
        self, world: World, episodes: int, folder: Path, players: str | None = None
    ) -> None:
        game = Settings(world=world.to(CPU), dynamics="game", device=CPU)
        self.recording = record(folder, game, players, episodes, use=Use.REPORT)
        self.renderer = Renderer(self.recording.world, Endless(), game)

    def moments(
        self, wanted: Wanted, count: int, rng: np.random.Generator
    ) -> list[tuple[int, int]]:
        """Up to ``count`` (episode, frame), each of another episode."""
        found = []
        for number, episode in enumerate(self.recording):
            frames = wanted(episode.frames).nonzero()[:, 0].numpy()
            if len(frames := frames[(frames >= HISTORY) & (frames % SKIP == 0)]):
                found.append((number, int(rng.choice(frames))))
        return some_of(found, count, rng)

    def starts(
        self, moments: list[tuple[int, int]], rng: np.random.Generator, later_steps: int = 0
    ) -> Starts:
        if not moments:
            raise ValueError(
                "The game's recorded episodes lack a moment that the measures start from, such as "
                "a win or ten seconds of play. Use the arena, the lair or a game between them."
            )
        states = Segments(self.recording, moments, SKIP * later_steps)
        offsets = SKIP * torch.arange(1 - CONTEXT, later_steps + 1)
        drawn = [self.renderer.draw(states.at(at, CPU), "game", SIZE) for at in offsets.tolist()]
        frames = torch.stack(drawn, 1)
        actions = torch.stack(
            [self.recording[number].commands[at + offsets[1:]] for number, at in sorted(moments)]
        )
        return Starts(
            frames[:, :CONTEXT],
            actions[:, : CONTEXT - 1],
            states.repeated(1, rng),
            frames[:, CONTEXT:],
            actions[:, CONTEXT - 1 :],
        )
