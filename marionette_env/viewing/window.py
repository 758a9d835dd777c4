"""The window in which a person fights, at the world's own speed."""

import os
import time
from dataclasses import dataclass

import numpy as np
import torch

from marionette_env.data import Recording
from marionette_env.data.recorder import Recorder
from marionette_env.envs import bodies
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.watcher import FrameWatcher
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.viewing.keyboard import Keyboard, TokenPicker
from marionette_env.viewing.panels import Panels

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

FOOTER = 28  # pixels


@dataclass
class Tally:
    episodes: int = 0
    wins: int = 0
    frames: int = 0
    seconds: float = 0.0  # by the clock, while fighting


class Window:
    """Plays ``simulation``, which has one row and a frame_skip of 1.

    With a ``recording``, every episode is added to it as it ends, is restarted or is quit.
    """

    def __init__(
        self, simulation: Simulation, size: int, first_seed: int, recording: Recording | None = None
    ) -> None:
        self.simulation, self.size, self.first_seed = simulation, size, first_seed
        self.recording = recording
        self.recorder: Recorder | None = None
        views = simulation.skeleton_engine.renderer.views
        own = simulation.settings.view if simulation.settings.view in views else views[0]
        self.layouts = [[own], views, *([view] for view in views if view != own)]
        has_game = simulation.world.manifest.game
        self.keyboard = Keyboard() if has_game else TokenPicker(simulation.world.commands)
        self.tally, self.won = Tally(), False

    def run(self, max_frames: int | None = None) -> Tally:
        """Until the window is closed, or for ``max_frames``."""
        self._restart()
        try:
            _open_display()
            self.font, clock = pygame.font.Font(None, 17), pygame.time.Clock()
            self._lay_out()
            self._show()
            while self._handle_events() and self.tally.frames != max_frames:
                started, fighting = time.monotonic(), not self.simulation.state.ended
                if fighting:
                    self._step()
                    self._show()
                elif max_frames is not None:
                    self._restart()
                else:
                    self._show()
                clock.tick(FRAMES_PER_SECOND)
                self.tally.seconds += (time.monotonic() - started) * fighting
        finally:
            self._save()
            pygame.quit()
        return self.tally

    def _handle_events(self) -> bool:
        """False once the player has quit."""
        for event in pygame.event.get():
            key = pygame.key.name(event.key) if event.type in (pygame.KEYDOWN, pygame.KEYUP) else ""
            if event.type == pygame.QUIT or key == "escape":
                return False
            if event.type == pygame.KEYUP:
                self.keyboard.release(key)
            elif key == "tab":
                self.layouts.append(self.layouts.pop(0))
                self._lay_out()
            elif key == "r":
                self._restart()
            elif key:
                self.keyboard.press(key)
        return True

    def _step(self) -> None:
        simulation, names = self.simulation, self.simulation.world.commands
        obeyed = [
            name
            for name, allowed in zip(names, simulation.action_masks()[0], strict=True)
            if allowed
        ]
        command = self.keyboard.command(obeyed)
        index = names.index(command) if command in names else 0
        outcome = simulation.advance(torch.tensor([index], device=simulation.device))
        self.tally.frames += 1
        if outcome.terminated:
            self.won = bool(outcome.success)
            self.tally.wins += self.won
            self._save()

    def _restart(self) -> None:
        self._save()
        number = self.tally.episodes if self.recording is None else self.recording.next_number
        self.simulation.reset([self.first_seed + number])
        self.tally.episodes, self.won = self.tally.episodes + 1, False
        if self.recording is not None:
            self.recorder = Recorder(self.simulation.state, self.simulation.skeleton_engine.world)
            self.simulation.watchers[:] = [FrameWatcher(self.recorder)]

    def _save(self) -> None:
        if (
            self.recording is not None
            and self.recorder is not None
            and self.recorder.lengths[0] > 1
        ):
            info = bodies.describe(self.simulation) | {"player": "keyboard", "success": self.won}
            self.recording.append(self.recorder.episode(0, info))
        self.recorder = None

    def _lay_out(self) -> None:
        views = self.layouts[0]
        # Several panels are drawn at half size, to keep up with the clock.
        self.panels = Panels(self.simulation, views, max(self.size // min(len(views), 2), 32))
        width = self.panels.size * len(views)
        self.screen = pygame.display.set_mode((width, self.panels.size + FOOTER))

    def _show(self) -> None:
        state = self.simulation.state
        picture = pygame.surfarray.make_surface(np.swapaxes(self.panels.draw(state), 0, 1))
        verdict = f"{'You won' if self.won else 'You lost'}. R starts again, Esc quits."
        text = self.font.render(verdict if state.ended else self.keyboard.help, True, "white")
        self.screen.fill("black")
        self.screen.blit(picture, (0, 0))
        self.screen.blit(text, (6, self.panels.size + 8))
        pygame.display.flip()


def _open_display() -> None:
    advice = "Run it on a desktop, or make a video with `marionette rollout`."
    try:
        pygame.display.init()
    except pygame.error as error:
        raise ValueError(f"No window can be opened ({error}). {advice}") from None
    if (
        pygame.display.get_driver() in ("offscreen", "dummy")
        and "SDL_VIDEODRIVER" not in os.environ
    ):
        raise ValueError(f"There is no display to open a window on. {advice}")
    pygame.font.init()
    pygame.display.set_caption("Marionette")
