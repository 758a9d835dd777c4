"""Where a ray meets one cell of the terrain. Heights are above the camera, and x and z in cells."""

from marionette_env.bridge.pixel_math import per_pixel
from marionette_env.kernels.formulas import Pair, Triple, Value, sqrt, where


@per_pixel
def ground_along(corners: tuple, place: Pair, course: Pair) -> Triple:
    """The ground's level, grade and bend with depth, from ``place`` within the cell, along a
    ``course`` in cells for each metre of depth."""
    h00, h10, h01, h11 = corners
    u, v = place
    twist = h00 - h10 - h01 + h11
    level = h00 + (h10 - h00) * u + (h01 - h00) * v + twist * u * v
    grade = (h10 - h00 + twist * v) * course[0] + (h01 - h00 + twist * u) * course[1]
    return level, grade, twist * course[0] * course[1]


@per_pixel
def depth_to_ground(ground: Triple, slope: Value, start: Value) -> Value:
    """How far past the depth ``start`` a ray meets that parabola, or else negative or NaN."""
    b, c = ground[1] - slope, ground[0] - slope * start
    return where(c >= 0, 0.0, -2 * c / (b + sqrt(b * b - 4 * ground[2] * c)))
