"""Short clips for the painter to learn from, drawn afresh by the game, or else imported."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from marionette_env.bridge.control import Bridge
from marionette_env.data import Recording
from marionette_env.data.footage import as_filmed
from marionette_env.game.renderer import GameRenderer
from marionette_env.painter.network import CONTROL_SCALE
from marionette_env.painter.shapes import Subject
from marionette_env.state.geometry import facing, horizontal
from marionette_env.state.props import PropKind, Props
from marionette_env.state.trees import map_tensors, take_rows
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import PLAYER

FRAME_GAPS = (1, 2, 3, 4, 4, 4)  # the default frame_skip most often
PROP_SHARE = 0.3  # of clips
PROP_KINDS = (PropKind.NONE, *[PropKind.PICKUP] * 3, PropKind.GATE_SHUT, PropKind.GATE_OPEN)
PROP_SLOTS = 3


@dataclass
class Shot:
    """One frame of each clip in a batch."""

    subject: Subject
    picture: Tensor  # uint8: the game's own, or an imported one
    on_body: Tensor  # bool (rows, size, size)


@dataclass
class Script:
    """The states and props of a batch of clips, yet to be drawn."""

    states: WorldState  # (clips, frames, ...)
    props: dict[str, Tensor]  # the fields of ``Props``; empty where the pictures are imported
    footage: dict[str, Tensor]  # (clips, frames, ...); empty where the game draws the pictures


class Footage:
    def __init__(self, recordings: Sequence[Recording], size: int, device: torch.device) -> None:
        self.recordings, self.size, self.device = recordings, size, device
        self.lengths = [self._usable_lengths(each) for each in recordings]
        self.totals = np.array([lengths.sum() for lengths in self.lengths])
        if not self.totals.any():
            raise ValueError(
                "The recordings hold no episodes. Record some with `marionette record`."
            )
        self.worlds = [each.world.to(device) for each in recordings]
        self.renderers = [GameRenderer(w) if w.manifest.game else None for w in self.worlds]
        self.bridges = [Bridge(world) for world in self.worlds]

    def script(
        self, rng: np.random.Generator, clips: int, frames: int, rows: slice = slice(None)
    ) -> tuple[Script, int]:
        """Draws ``clips`` random moments of one recording, and reads only their ``rows``, on the
        host. Also gives that recording's number. In the game, each clip gets a random look, and
        some get props around the player."""
        source = int(rng.choice(len(self.totals), p=self.totals / self.totals.sum()))
        lengths, drawn, pieces = self.lengths[source], [], []
        for episode in rng.choice(len(lengths), clips, p=lengths / lengths.sum()):
            offsets = torch.arange(frames) * int(rng.choice(FRAME_GAPS))
            span = int(offsets[-1]) + 1
            first = np.clip(
                rng.integers(-span, lengths[episode]), 0, max(lengths[episode] - span, 0)
            )
            drawn.append((episode, int(first), span, offsets))
        for episode, first, span, offsets in drawn[rows]:
            part = self.recordings[source].read(episode, first, first + span, footage=True)
            piece: dict[str, Any] = {"states": part.frames.without_facts(), "footage": part.footage}
            pieces.append(take_rows(piece, offsets.clamp_max(len(part) - 1)))
        if len({tuple(piece["footage"]) for piece in pieces}) > 1:
            raise ValueError(
                f"In {self.recordings[source].folder}, only some takes have a camera. Import those "
                "with one and those without apart."
            )
        batch = map_tensors(lambda *parts: torch.stack(parts), *pieces)
        states, props = batch["states"], {}
        if self.renderers[source]:
            looks = rng.integers(len(self.worlds[source].manifest.looks), size=(clips, 1))
            states.look[:] = torch.from_numpy(looks[rows])
            middle = take_rows(states, (slice(None), frames // 2))
            props = vars(scatter_props(middle, rng, clips, rows))
        return Script(states, props, batch["footage"]), source

    def shoot(
        self, script: Script, source: int, frame: int, size: int, jitter: Tensor | None = None
    ) -> Shot:
        """Draw one frame. ``jitter`` ``(clips, points, 3)`` disturbs the subject alone."""
        state = take_rows(script.states, (slice(None), frame))
        footage = take_rows(script.footage, (slice(None), frame))
        state, camera = as_filmed(state, footage, self.worlds[source])
        disturbed = state
        if jitter is not None:
            # A predicted joint errs more the farther it is from the root.
            reach = 0.5 + state.pose.norm(dim=-1, keepdim=True)
            disturbed = replace(state, pose=state.pose + jitter * reach)
        bridge, props = self.bridges[source], Props(**script.props) if script.props else None
        if renderer := self.renderers[source]:
            picture, on_body = renderer.draw_with_mask(state, (size, size), props)
        else:
            bones = bridge.draw(disturbed, (CONTROL_SCALE * size,) * 2, camera=camera)[..., 1]
            picture, on_body = footage["picture"], F.max_pool2d(bones.float(), CONTROL_SCALE) > 0
        return Shot(Subject(bridge, disturbed, camera, props), picture, on_body)

    def _usable_lengths(self, recording: Recording) -> np.ndarray:
        """Each episode's frames, or 0 if it has no pictures."""
        lengths = np.array(recording.frame_counts())
        if recording.world.manifest.game:
            return lengths
        if not (filmed := [at for at in range(len(recording)) if recording.has_footage(at)]):
            raise ValueError(
                f"{recording.folder} has no pictures, and its world has no game to draw them. "
                "Import takes with frames, or use the control image, which needs no painter."
            )
        size = recording.read(filmed[0], 0, 1, footage=True).footage["picture"].shape[1]
        if size != self.size:
            raise ValueError(
                f"{recording.folder} has pictures of {size} pixels, and the preset paints "
                f"{self.size}. Add --set network.image_size={size}."
            )
        return lengths * np.isin(np.arange(len(lengths)), filmed)


def scatter_props(state: WorldState, rng: np.random.Generator, clips: int, rows: slice) -> Props:
    """``state`` holds the ``rows`` of a batch of ``clips``."""
    shape = (clips, PROP_SLOTS)
    kind = rng.choice(PROP_KINDS, shape) * (rng.random((clips, 1)) < PROP_SHARE)
    ahead, aside, heading = (
        torch.from_numpy(each[rows]).float()
        for each in (
            rng.exponential(8, shape) - 3,
            rng.normal(0, 3.5, shape),
            rng.uniform(0, 2 * np.pi, shape),
        )
    )
    yaw = state.camera_yaw[:, None]
    offset = facing(yaw) * ahead[..., None] + facing(yaw + np.pi / 2) * aside[..., None]
    return Props(
        torch.from_numpy(kind[rows]), horizontal(state.roots[:, PLAYER, None]) + offset, heading
    )
