"""Health and stamina bars, drawn from the ledger over a finished picture, and read back."""

import torch
from torch import Tensor

from marionette_env.state.world_state import Ledger
from marionette_env.worlds.world import OPPONENT, PLAYER, World

GRID = 64  # the bars' places are in 64ths of the image's sides
# (top, bottom, left, right), and the colour.
PLAYER_HEALTH = (1, 3, 2, 27), (70, 230, 90)
PLAYER_STAMINA = (4, 5, 2, 27), (255, 215, 60)
OPPONENT_HEALTH = (1, 3, 30, 62), (240, 55, 50)
BARS = OPPONENT_HEALTH, PLAYER_HEALTH, PLAYER_STAMINA
EMPTY = 24
READ_STEPS = 10  # that are told apart within a pixel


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
        lit = _lit(share, columns.stop - columns.start)
        for channel, full in enumerate(colour):
            images[:, lines, columns, channel] = (EMPTY + lit * (full - EMPTY)).round()[:, None]
    return images


def read_bars(images: Tensor) -> tuple[Tensor, Tensor]:
    """Of uint8 ``images`` ``(rows, height, width, 3)``: the share of each of ``BARS`` that fits its
    pixels best, and the root mean square of what is left, in levels. Both are ``(rows, 3)``."""
    shares, misfits = [], []
    for place, colour in BARS:
        pixels = images[:, *_pixels(place, *images.shape[1:3])].float()
        tried = torch.linspace(0, 1, READ_STEPS * pixels.shape[2] + 1, device=images.device)
        drawn = EMPTY + _lit(tried, pixels.shape[2])[..., None] * (
            pixels.new_tensor(colour) - EMPTY
        )
        drawn = drawn[:, None].expand(-1, *pixels.shape[1:]).flatten(1)
        misfit, best = torch.cdist(pixels.flatten(1), drawn).min(1)
        shares.append(tried[best])
        misfits.append(misfit / drawn.shape[1] ** 0.5)
    return torch.stack(shares, 1), torch.stack(misfits, 1)


def _lit(share: Tensor, length: int) -> Tensor:
    """How far each pixel ``(rows, length)`` of a bar is lit."""
    return (share[:, None] * length - torch.arange(length, device=share.device)).clamp(0, 1)


def bar_mask(height: int, width: int) -> Tensor:
    """Bool ``(height, width)``: the pixels that the bars cover."""
    mask = torch.zeros(height, width, dtype=torch.bool)
    for place, _ in BARS:
        mask[_pixels(place, height, width)] = True
    return mask


def _pixels(place: tuple[int, int, int, int], height: int, width: int) -> tuple[slice, slice]:
    top, bottom = (edge * height // GRID for edge in place[:2])
    left, right = (edge * width // GRID for edge in place[2:])
    return slice(top, max(bottom, top + 1)), slice(left, right)
