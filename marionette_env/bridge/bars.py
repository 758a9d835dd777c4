"""Health and stamina bars, drawn from the ledger over a finished picture."""

import torch
from torch import Tensor

from marionette_env.state.world_state import Ledger
from marionette_env.worlds.world import OPPONENT, PLAYER, World

GRID = 64  # the bars' places are in 64ths of the image's sides
# (top, bottom, left, right), and the colour.
PLAYER_HEALTH = (1, 3, 2, 27), (70, 230, 90)
PLAYER_STAMINA = (4, 5, 2, 27), (255, 215, 60)
OPPONENT_HEALTH = (1, 3, 30, 62), (240, 55, 50)
EMPTY = 24


def draw_bars(images: Tensor, ledger: Ledger, world: World) -> Tensor:
    """A copy of uint8 ``images`` ``(rows, height, width, 3)`` with the bars.

    A bar's last pixel is lit in proportion, so it is exact to a fraction of a pixel.
    """
    health, stamina = (
        ledger.health / world.moves.max_health,
        ledger.stamina / world.moves.max_stamina,
    )
    bars = [(PLAYER_HEALTH, health[:, PLAYER]), (PLAYER_STAMINA, stamina[:, PLAYER])]
    if len(world.bodies) == 2:
        bars.append((OPPONENT_HEALTH, health[:, OPPONENT]))
    images = images.clone()
    for (place, colour), share in bars:
        lines, columns = _pixels(place, *images.shape[1:3])
        length = columns.stop - columns.start
        lit = (share[:, None] * length - torch.arange(length, device=images.device)).clamp(0, 1)
        for channel, full in enumerate(colour):
            images[:, lines, columns, channel] = (EMPTY + lit * (full - EMPTY)).round()[:, None]
    return images


def bar_mask(height: int, width: int) -> Tensor:
    """Bool ``(height, width)``: the pixels that the bars cover."""
    mask = torch.zeros(height, width, dtype=torch.bool)
    for place, _ in (PLAYER_HEALTH, PLAYER_STAMINA, OPPONENT_HEALTH):
        mask[_pixels(place, height, width)] = True
    return mask


def _pixels(place: tuple[int, int, int, int], height: int, width: int) -> tuple[slice, slice]:
    top, bottom = (edge * height // GRID for edge in place[:2])
    left, right = (edge * width // GRID for edge in place[2:])
    return slice(top, max(bottom, top + 1)), slice(left, right)
