"""The test split: terrain and starts that all worlds of the bundled game share, and none knows."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import torch

from marionette_env import storage
from marionette_env.isolation import isolated
from marionette_env.worlds.world import Starts, World

SPLITS = ("train", "test")
TEST_FILE = Path(__file__).with_name("test-split.safetensors")


def in_split(world: World, split: str) -> World:
    """``world`` with the terrain and starts of ``split``. Its hash stays the same."""
    return world if split in ("train", world.split) else _on_test_terrain(world)


def has_test_terrain(world: World) -> bool:
    with storage.open_tensors(TEST_FILE, "world") as (file, _):
        return torch.equal(file.get_tensor("heights"), world.heights.cpu())


@lru_cache(maxsize=4)
@isolated
def _on_test_terrain(world: World) -> World:
    stage, header = storage.read_tensors(TEST_FILE, "world")
    if world.manifest.game is None or stage["pose"].shape[1:] != world.starts.pose.shape[1:]:
        raise ValueError(
            "Only worlds of the bundled game have a test split. Use split='train', and score an "
            "imported world on held-out recordings with `marionette report --recordings`."
        )
    if has_test_terrain(world):
        raise ValueError(
            "This world was fitted to a recording of the test split, so that split would test "
            "nothing. Use split='train', or fit to a recording of the train split."
        )
    return replace(
        world,
        manifest=world.manifest.model_copy(update=header),
        heights=stage.pop("heights"),
        starts=Starts(**stage),
        split="test",
        train_hash=world.hash,
    )
