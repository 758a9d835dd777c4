"""What the last release's manual shows still works. ``release/pin.py`` listed it."""

import json

import pytest
from release import manual

# Each has its upgrade step in the changelog. The list starts empty after a release.
DELIBERATE_BREAKS = {
    "marionette bench --face": "it was kept only for old command lines",
    "marionette_env.agents.flat_collection.record_env(seed)": "unseeded recordings now differ",
    "preset painter/small": "control painters are no longer fitted",
    "marionette_env.fitting.painter_config.NetworkConfig.pixel_channels": "the same",
    "marionette_env.fitting.painter_config.PainterConfig.anchor_dropout": "the same",
}
NOTHING = {"names": {}, "flags": {}, "presets": {}, "examples": []}


def test_all_that_the_released_manual_shows_still_works():
    released = json.loads(manual.PINNED.read_text())
    assert all(released.values())
    assert sorted(set(manual.breaks(released)) - DELIBERATE_BREAKS.keys()) == []


@pytest.mark.parametrize(
    ("part", "shown", "found"),
    [
        ("names", {"marionette_env.gone.Thing": {}}, "marionette_env.gone.Thing"),
        ("names", {"marionette_env.Snapshot": {"gone": None}}, "marionette_env.Snapshot.gone"),
        (
            "names",
            {"marionette_env.Snapshot": {"load": "(path, gone=1)"}},
            "marionette_env.Snapshot.load(gone)",
        ),
        ("flags", {"marionette train": ["--seed X", "--gone"]}, "marionette train --gone"),
        ("flags", {"marionette train": ["--obs-mode gone"]}, "marionette train --obs-mode"),
        ("flags", {"marionette train": ["--seed X X"]}, "marionette train --seed"),
        ("presets", {"ppo": ["hunt", "gone"]}, "preset ppo/gone"),
        ("examples", ["train", "train gone"], "marionette train gone"),
    ],
)
def test_each_kind_of_break_is_found(part, shown, found):
    assert list(manual.breaks(NOTHING | {part: shown})) == [found]


def test_a_changed_signature_is_a_break_unless_it_only_adds_an_option():
    assert not any(manual.argument_breaks("(a, b=1)", lambda a, b=1, c=2: None))
    for broken in (lambda a: 0, lambda a, b=2: 0, lambda a, c=2, b=1: 0, lambda a, b=1, *, c: 0):
        assert any(manual.argument_breaks("(a, b=1)", broken))
