"""Writes the test split, the bundled lair from a fitted one, or the datasets' fingerprints.

    python tools/build_worlds.py test-split
    python tools/build_worlds.py lair worlds/fitted-lair
    python tools/build_worlds.py fingerprints

All are released, so their files must not change. This is how they were made.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

from marionette_env import storage
from marionette_env.agents import datasets
from marionette_env.agents.seeds import Use, first_row_seed
from marionette_env.data import fingerprints
from marionette_env.game.arena import TEST_TERRAIN_SEED, build_arena
from marionette_env.state.trees import named_tensors
from marionette_env.worlds.folder import BUNDLED, load_world, save_world
from marionette_env.worlds.splits import TEST_FILE

if sys.argv[1] == "test-split":
    world = build_arena(TEST_TERRAIN_SEED, terrains=25, starts=1024)
    stage = {"heights": world.heights, **named_tensors(world.starts)}
    header = {"terrain_cell_size": world.manifest.terrain_cell_size}
    storage.write_tensors(TEST_FILE, "world", stage, header)
elif sys.argv[1] == "fingerprints":
    marks = {"first_seed": first_row_seed(Use.RECORDING, 0)}
    for name, minutes in product(BUNDLED, fingerprints.MINUTES):
        with tempfile.TemporaryDirectory() as scratch:
            recording = datasets.record_minutes(Path(scratch), name, minutes, 0)
            marks[f"{name}-{minutes}"] = [fingerprints.mark(episode) for episode in recording]
    storage.write_json(fingerprints.FINGERPRINTS, "datasets", marks)
else:
    save_world(load_world(sys.argv[2]), BUNDLED["lair"], borrows="arena")
