"""The game's looks: a landscape, a light, and skins for both bodies. Colours are hex RGB."""

from typing import NamedTuple


class Look(NamedTuple):
    # The air and the light.
    zenith: str
    haze: str
    cloud: str
    ridge: str
    sun: str
    ambient: str
    sun_direction: tuple[float, float, float]  # in view space: the light travels with the camera
    # The ground.
    ground: str
    patches: str
    specks: str
    rock: str
    # The monster.
    hide: str
    belly: str
    stripes: str
    horn: str
    # The hunter.
    armour: str
    cloth: str
    leather: str


LOOKS = {
    "meadow": Look(
        zenith="4f8fd8", haze="c3dbe6", cloud="f6f8fa", ridge="86a9c2",
        sun="b8ab8c", ambient="7d8aa0", sun_direction=(-0.55, 0.72, -0.42),
        ground="69a04a", patches="87ab50", specks="e9e6a8", rock="8a8272",
        hide="9c4630", belly="dfb27c", stripes="54261f", horn="f3ead0",
        armour="c5ccd6", cloth="2f5fc0", leather="5c4029",
    ),
    "dunes": Look(
        zenith="6aa6cf", haze="f0dcb8", cloud="fdf3e0", ridge="d0a884",
        sun="b89f78", ambient="8a8290", sun_direction=(0.62, 0.66, -0.42),
        ground="dcb472", patches="cc9a5e", specks="8f6a45", rock="a8613e",
        hide="2f7478", belly="b5d0b0", stripes="1c3f4e", horn="fff6e0",
        armour="8d6e4a", cloth="bb2f35", leather="3f2c24",
    ),
    "tundra": Look(
        zenith="7e9cc4", haze="dde6ee", cloud="eef2f6", ridge="a9bad0",
        sun="82786a", ambient="93a1bb", sun_direction=(-0.7, 0.6, -0.38),
        ground="f0f4f8", patches="d3e0ec", specks="8c97a0", rock="68707e",
        hide="57508c", belly="aaa6cc", stripes="2c2850", horn="e9a640",
        armour="59636e", cloth="e0681f", leather="33302f",
    ),
    "embers": Look(
        zenith="3a2f5e", haze="d0805e", cloud="a05868", ridge="7a4660",
        sun="cf9e74", ambient="77709a", sun_direction=(0.68, 0.56, -0.47),
        ground="5f5158", patches="75564e", specks="ff9a48", rock="3e3642",
        hide="c9c4a4", belly="8f9a70", stripes="6d7a4c", horn="5fe0d0",
        armour="e6c060", cloth="e8e8f0", leather="8a5c3c",
    ),
}  # fmt: skip

# The same in every look, so that what they mean can be learned once.
SIGNALS = {
    "rage": "ff3c14",
    "eye": "ffe14a",
    "mouth": "c8323c",
    "scar": "2a2222",
    "skin": "e8b48c",
    "steel": "f2f6fb",
    "pickup": "ffd23c",
    "post": "a39c92",
    "sealed_lintel": "d8323c",
    "open_lintel": "4df09a",
    "bar": "3c3c48",
}


def rgb(colour: str) -> list[float]:
    return [channel / 255 for channel in bytes.fromhex(colour)]
