"""Short clips for the painter to learn from, drawn afresh from recorded states."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from marionette_env.bridge.camera import Camera, follow_camera
from marionette_env.bridge.control import Bridge
from marionette_env.data import Recording
from marionette_env.game.renderer import GameRenderer
from marionette_env.painter.network import CONTROL_SCALE
from marionette_env.state.geometry import facing, horizontal
from marionette_env.state.props import PropKind, Props
from marionette_env.state.rows import map_tensors, take_rows, to_device
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import PLAYER

FRAME_GAPS = (1, 2, 3, 4, 4, 4)  # the default frame_skip most often
PROP_SHARE = 0.3  # of clips
PROP_KINDS = (PropKind.NONE, *[PropKind.PICKUP] * 3, PropKind.GATE_SHUT, PropKind.GATE_OPEN)
PROP_SLOTS = 3
ANCHOR_FRAME = 30


@dataclass
class Shot:
    """One frame of each clip in a batch."""

    control: Tensor
    camera: Camera
    look: Tensor
    picture: Tensor  # uint8: the game's own
    on_body: Tensor  # bool (rows, size, size)


@dataclass
class Script:
    """The states and props of a batch of clips, yet to be drawn."""

    source: int  # the recording
    states: WorldState  # (clips, frames, ...)
    props: Props


class Footage:
    def __init__(self, recordings: Sequence[Recording], size: int, device: torch.device) -> None:
        self.recordings, self.size, self.device = recordings, size, device
        self.lengths = [np.array(each.frame_counts()) for each in recordings]
        self.totals = np.array([lengths.sum() for lengths in self.lengths])
        if not self.totals.any():
            raise ValueError(
                "The recordings hold no episodes. Record some with `marionette record`."
            )
        self.worlds = [each.world.to(device) for each in recordings]
        self.renderers = [GameRenderer(world) for world in self.worlds]
        self.bridges = [Bridge(world) for world in self.worlds]

    def anchors(self) -> Tensor:
        """One recorded frame in each look, uint8 ``(looks, size, size, 3)``."""
        source = int(self.totals.argmax())
        frames, looks = self.recordings[source][0].frames, len(self.worlds[source].manifest.looks)
        state = take_rows(frames, [min(ANCHOR_FRAME, frames.rows - 1)] * looks)
        state = to_device(replace(state, look=torch.arange(looks)), self.device)
        return self.renderers[source].draw(state, (self.size, self.size))

    def script(self, rng: np.random.Generator, clips: int, frames: int) -> Script:
        """Random moments, each in a random look, and some with props around the player."""
        source = int(rng.choice(len(self.totals), p=self.totals / self.totals.sum()))
        lengths, pieces = self.lengths[source], []
        for episode in rng.choice(len(lengths), clips, p=lengths / lengths.sum()):
            offsets = torch.arange(frames) * int(rng.choice(FRAME_GAPS))
            span = int(offsets[-1]) + 1
            first = int(
                np.clip(rng.integers(-span, lengths[episode]), 0, max(lengths[episode] - span, 0))
            )
            states = (
                self.recordings[source].read(episode, first, first + span).frames.without_facts()
            )
            pieces.append(take_rows(states, offsets.clamp_max(states.rows - 1)))
        states = map_tensors(lambda *parts: torch.stack(parts), *pieces)
        states.look[:] = torch.from_numpy(
            rng.integers(len(self.worlds[source].manifest.looks), size=(clips, 1))
        )
        props = scatter_props(take_rows(states, (slice(None), frames // 2)), rng)
        return Script(source, to_device(states, self.device), to_device(props, self.device))

    def shoot(self, script: Script, frame: int, jitter: Tensor | None = None) -> Shot:
        """Draw one frame. ``jitter`` ``(clips, points, 3)`` disturbs only the control image."""
        state, size = take_rows(script.states, (slice(None), frame)), (self.size, self.size)
        picture, on_body = self.renderers[script.source].draw_with_mask(state, size, script.props)
        if jitter is not None:
            # A predicted joint errs more the farther it is from the root.
            state = replace(
                state, pose=state.pose + jitter * (0.5 + state.pose.norm(dim=-1, keepdim=True))
            )
        control = self.bridges[script.source].draw(
            state, (CONTROL_SCALE * self.size,) * 2, script.props
        )
        return Shot(
            control, follow_camera(state, self.worlds[script.source]), state.look, picture, on_body
        )


def scatter_props(state: WorldState, rng: np.random.Generator) -> Props:
    shape = (state.rows, PROP_SLOTS)
    kind = rng.choice(PROP_KINDS, shape) * (rng.random((state.rows, 1)) < PROP_SHARE)
    ahead, aside, heading = (
        torch.from_numpy(each).float()
        for each in (
            rng.exponential(8, shape) - 3,
            rng.normal(0, 3.5, shape),
            rng.uniform(0, 2 * np.pi, shape),
        )
    )
    yaw = state.camera_yaw[:, None]
    offset = facing(yaw) * ahead[..., None] + facing(yaw + np.pi / 2) * aside[..., None]
    return Props(torch.from_numpy(kind), horizontal(state.roots[:, PLAYER, None]) + offset, heading)
