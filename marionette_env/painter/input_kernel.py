"""The twin of what ``PainterNetwork._read_pixels`` gathers for each pixel."""

import numpy as np

from marionette_env.kernels.jit import kernel
from marionette_env.state.kernels import f32

SLOPE_STEPS = 2040  # sixteenths of a level, to either side of zero
SQUASHED_SLOPES = (2 * np.tanh(np.arange(-SLOPE_STEPS, SLOPE_STEPS + 1) / 16)).astype(np.float32)


@kernel
def read_pixels(
    ids: np.ndarray,
    directions: np.ndarray,
    squashed: np.ndarray,
    across: np.ndarray,
    sample: np.ndarray,
    previous: np.ndarray,
    control: np.ndarray,
    up: np.ndarray,
    lines: np.ndarray,
    columns: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """In the order of ``from_pixels``. ``lines`` and ``columns`` are the rays' places in
    ``directions`` ``(lines + 1, columns + 1, 4)``, and ``sums`` is room for ``(2, size, size)``."""
    size = out.shape[1]
    for row in range(len(out)):
        fine = control[row]
        for y in range(size):
            for x in range(size):
                pixel, red, blue = out[row, y, x], 0, 0
                for corner in range(4):
                    seen = fine[2 * y + corner // 2, 2 * x + corner % 2]
                    for at in range(6):
                        pixel[12 + 6 * corner + at] = ids[seen[1], at]
                    pixel[36 + corner] = f32(seen[0]) * f32(1 / 64) - f32(2)
                    pixel[40 + corner] = f32(seen[2]) * f32(1 / 64) - f32(2)
                    red, blue = red + seen[0], blue + seen[2]
                sums[0, y, x], sums[1, y, x] = red, blue
        for y in range(size):
            line = np.uint32(lines[row, y])
            down = lines[row, y] - f32(line)
            for x in range(size):
                pixel, column = out[row, y, x], np.uint32(columns[row, x])
                right = columns[row, x] - f32(column)
                for at in range(3):
                    pixel[at], pixel[3 + at] = sample[row, y, x, at], previous[row, y, x, at]
                for at in range(4):
                    near, far = directions[line, column, at], directions[line + 1, column, at]
                    near += (directions[line, column + 1, at] - near) * right
                    far += (directions[line + 1, column + 1, at] - far) * right
                    pixel[6 + at] = near + (far - near) * down
                pixel[10], pixel[11] = f32(4) * across[x], f32(4) * up[row, y]
                above, below, left, beyond = (
                    max(y - 1, 0),
                    min(y + 1, size - 1),
                    max(x - 1, 0),
                    min(x + 1, size - 1),
                )
                for at in range(2):
                    rise, run = (
                        sums[at, below, x] - sums[at, above, x],
                        sums[at, y, beyond] - sums[at, y, left],
                    )
                    pixel[44 + at] = squashed[np.uint32(SLOPE_STEPS + rise * (3 - below + above))]
                    pixel[46 + at] = squashed[np.uint32(SLOPE_STEPS + run * (3 - beyond + left))]
