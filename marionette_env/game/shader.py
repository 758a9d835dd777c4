"""The colour of one pixel of sky, ground or solid. Each formula serves torch and Numba alike.

``air`` holds a look's numbers at the offsets below, and ``solid`` a cone followed by its material.
"""

from marionette_env.bridge.camera import FAR
from marionette_env.bridge.cones import CONE_SIZE, surface_at
from marionette_env.bridge.pixel_math import (
    mix,
    per_pixel,
    sample,
    saturate,
    scaled,
    smooth,
    triple,
)
from marionette_env.kernels.formulas import Triple, Value, dot, floor, plus, sqrt

AIR_COLOURS = (
    "zenith",
    "haze",
    "cloud",
    "ridge",
    "sun",
    "ambient",
    "ground",
    "patches",
    "specks",
    "rock",
)
ZENITH, HAZE, CLOUD, RIDGE, SUN, AMBIENT, GROUND, PATCHES, SPECKS, ROCK, TO_SUN = range(0, 33, 3)
COLOUR, BAND, UNDERSIDE = range(CONE_SIZE, CONE_SIZE + 9, 3)
GLOSS, GLOW, BAND_GLOW = range(CONE_SIZE + 9, CONE_SIZE + 12)
PENUMBRA = 0.14  # metres
ROLLING, GRAIN = 0, 1  # the layers of the noise texture


@per_pixel
def sky_colour(air: Value, noise: Value, turns: Value, slope: Value) -> Triple:
    """Toward a compass direction, in ``turns``, and up by ``slope``."""
    colour = mix(triple(air, HAZE), triple(air, ZENITH), smooth(-0.08, 0.5, slope))
    clouds = smooth(0.1, 1.7, sample(noise, ROLLING, 2 * turns, 1.3 * slope))
    colour = mix(colour, triple(air, CLOUD), 0.55 * clouds * smooth(0.03, 0.2, slope))
    crest = 0.075 + 0.022 * sample(noise, ROLLING, 3 * turns, 0 * turns + 0.7)
    ridge = smooth(0.003, -0.003, slope - crest) * smooth(-0.06, 0.12, slope)
    return mix(colour, triple(air, RIDGE), 0.75 * ridge)


@per_pixel
def ground_colour(
    air: Value, noise: Value, place: Triple, rise: tuple[Value, Value], depth: Value, shade: Value
) -> Triple:
    """At world ``place``, where the ground's gradient along the view's x and z is ``rise``."""
    x, y, z = place
    patches, grain = sample(noise, ROLLING, x / 32, z / 32), sample(noise, GRAIN, x / 8, z / 8)
    close = smooth(22.0, 3.0, depth)  # fine detail fades before it can shimmer
    colour = mix(
        triple(air, GROUND), triple(air, PATCHES), smooth(-0.9, 0.9, patches + 0.25 * grain * close)
    )
    colour = mix(colour, triple(air, SPECKS), 0.8 * close * smooth(2.0, 2.6, grain))
    steepness = rise[0] * rise[0] + rise[1] * rise[1]
    layers = 2.2 * y + 0.35 * patches
    strata = 0.82 + 0.6 * abs(layers - floor(layers) - 0.5)
    colour = mix(colour, scaled(triple(air, ROCK), strata), smooth(0.35, 0.9, steepness))
    colour = scaled(colour, 1 + 0.04 * grain * close)
    normal = scaled((-rise[0], 0 * depth + 1, -rise[1]), 1 / sqrt(1 + steepness))
    return _hazed(air, _lit(air, colour, normal, 1 - 0.85 * shade), depth)


@per_pixel
def solid_colour(air: Value, solid: Value, ray: Triple, depth: Value) -> Triple:
    along, normal = surface_at(solid, scaled(ray, depth))
    below = smooth(-0.15, -0.55, normal[1])
    band = smooth(0.3, 0.18, abs(along - 0.5)) * (1 - below)
    colour = mix(
        mix(triple(solid, COLOUR), triple(solid, UNDERSIDE), below), triple(solid, BAND), band
    )
    halfway = plus(triple(air, TO_SUN), ray, -1 / sqrt(dot(ray, ray)))
    glint = smooth(0.86, 1.0, dot(normal, halfway) / sqrt(dot(halfway, halfway)))
    rim = smooth(-0.55, 0.1, dot(normal, ray))
    shaded = plus(_lit(air, colour, normal, 1.0), triple(air, SUN), solid[GLOSS] * 0.6 * glint)
    shaded = mix(shaded, triple(air, HAZE), 0.14 * rim)
    glow = solid[GLOW] + (solid[BAND_GLOW] - solid[GLOW]) * band
    return _hazed(air, mix(shaded, colour, glow), depth)


@per_pixel
def shadow(clearance: Value) -> Value:
    """From 0 to 1, by the distance outside the nearest shadow's outline."""
    return smooth(PENUMBRA, -0.5 * PENUMBRA, clearance)


@per_pixel
def _lit(air: Value, colour: Triple, normal: Triple, sunlit: Value) -> Triple:
    sun = sunlit * saturate(dot(normal, triple(air, TO_SUN)))
    light = plus(scaled(triple(air, AMBIENT), 0.95 + 0.15 * normal[1]), triple(air, SUN), sun)
    return colour[0] * light[0], colour[1] * light[1], colour[2] * light[2]


@per_pixel
def _hazed(air: Value, colour: Triple, depth: Value) -> Triple:
    return mix(colour, triple(air, HAZE), 0.92 * smooth(5.0, FAR + 4, depth))
