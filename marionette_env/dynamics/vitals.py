"""Predicts health and stamina, in a world whose recordings had them but no move table."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from marionette_env.state import noise
from marionette_env.state.move_table import MoveTable
from marionette_env.state.world_state import Ledger, WorldState

WIDTH = 128
STEADY, FALLS, RISES = range(3)
LEAST_CHANGE = 1e-4  # as a share of the full amount; less counts as steady
USUAL_LOG_CHANGE = -3.0


class VitalsHead(nn.Module):
    """Hits are rare and sudden, so it gives their chance and size, and not a mean change."""

    move_of: Tensor  # (bodies, beats): it numbers all bodies' moves in one run

    def __init__(self, inputs: int, phases: Sequence[Sequence[int]]) -> None:
        """``phases`` has each move's number of beats, by body."""
        super().__init__()
        beats, counts = list(map(sum, phases)), torch.tensor([n for own in phases for n in own])
        move_of = torch.repeat_interleave(counts).split(beats)
        self.register_buffer("move_of", pad_sequence(list(move_of), True), persistent=False)
        self.moves = nn.Embedding(len(counts), WIDTH)  # what a move's beats have in common
        self.embed = nn.Linear(inputs + 2 * len(beats), WIDTH)
        self.beats = nn.ModuleList(nn.Embedding(count, WIDTH) for count in beats)
        for weight in self.beats.parameters():
            nn.init.normal_(weight, std=0.1)
        self.layers = nn.Sequential(nn.GELU(), nn.Linear(WIDTH, WIDTH), nn.GELU())
        self.outputs = nn.Linear(WIDTH, len(beats) * 2 * 5)
        self.respite = nn.Linear(WIDTH, len(beats))

    def forward(self, inputs: Tensor, vitals: Tensor, next_beats: Tensor) -> Tensor:
        """``(..., bodies, 2, 5)`` for health and stamina: the logits of staying steady, falling and
        rising, and then the logarithms of a fall's and a rise's mean size."""
        x = self.embed(torch.cat([inputs, 4 * vitals[..., :2].flatten(-2) - 2], -1))
        for body, table in enumerate(self.beats):
            beat = next_beats[..., body]
            x = x + table(beat) + self.moves(self.move_of[body, beat])
        x = self.layers(x)
        # Having hit can only lower the chance of hitting again, or a stray hit could feed itself.
        respite = F.softplus(4 * self.respite(x).float() + 2) * vitals[..., 2].flip(-1)
        lowered = F.pad(respite[..., None, None], (FALLS, 4 - FALLS, 0, 1))
        return self.outputs(x).float().unflatten(-1, (-1, 2, 5)) - lowered


def read(ledger: Ledger, moves: MoveTable) -> Tensor:
    """``(rows, bodies, 3)``: shares of health and stamina, and whether the move has hit yet."""
    shares = [ledger.health / moves.max_health, ledger.stamina / moves.max_stamina]
    return torch.stack([*shares, ledger.landed.float()], -1)


def surprise(outputs: Tensor, changes: Tensor) -> Tensor:
    """The loss ``(..., bodies)`` for recorded ``changes`` ``(..., bodies, 2)`` of the shares."""
    kind = FALLS * (changes < -LEAST_CHANGE) + RISES * (changes > LEAST_CHANGE)
    chance = -outputs[..., :3].log_softmax(-1).gather(-1, kind[..., None])[..., 0]
    # The gamma deviance, which is least at the mean size.
    excess = changes.abs().clamp_min(LEAST_CHANGE).log() - _log_size(outputs, kind)
    return (chance + (excess.exp() - excess - 1) * (kind != STEADY)).sum(-1)


def sample(outputs: Tensor, ledger: Ledger, state: WorldState, moves: MoveTable) -> Ledger:
    """``ledger`` after changes drawn with the noise of ``state``. The dead stay dead."""
    counters, count = (state.seed, state.episode, state.frame), 2 * outputs.shape[1]
    draws = noise.uniform(*counters, noise.Purpose.VITALS, count).unflatten(1, (-1, 2))
    kind = noise.pick(F.softmax(outputs[..., :3], -1), draws)
    sign = (kind == RISES).float() - (kind == FALLS).float()
    change = sign * _log_size(outputs, kind).exp() * (ledger.health > 0)[..., None]
    shares = (read(ledger, moves)[..., :2] + change).clamp(0, 1)
    return replace(
        ledger,
        health=torch.where(change[..., 0] == 0, ledger.health, shares[..., 0] * moves.max_health),
        stamina=shares[..., 1] * moves.max_stamina,
        landed=ledger.landed | (change[..., 0] < 0).flip(1),
    )


def _log_size(outputs: Tensor, kind: Tensor) -> Tensor:
    return torch.where(kind == RISES, outputs[..., 4], outputs[..., 3]) + USUAL_LOG_CHANGE
