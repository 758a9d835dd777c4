import json
import shutil

import pytest
from helpers import make

from marionette_env.worlds.folder import BUNDLED, load_world, save_world


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(BUNDLED["arena"], tmp_path / "world")


def test_a_saved_world_keeps_its_hash(world, tmp_path):
    save_world(world, tmp_path)
    assert load_world(tmp_path).hash == world.hash != world.without_model().hash


def test_the_bundled_weights_are_within_25_mb():
    assert sum(p.stat().st_size for p in BUNDLED["arena"].parent.rglob("*.safetensors")) < 25e6


@pytest.mark.parametrize("name", ["world.json", "stage.safetensors", "dynamics.safetensors"])
@pytest.mark.parametrize("harm", ["delete", "truncate", "flip"])
def test_a_damaged_file_is_named(folder, name, harm):
    make(world=folder)  # a cached copy must not hide the damage
    path = folder / name
    content = path.read_bytes()
    path.unlink()
    if harm != "delete":
        path.write_bytes(
            content[:-9] + (bytes(b ^ 1 for b in content[-9:]) if harm == "flip" else b"")
        )
    with pytest.raises(ValueError, match=name):
        make(world=folder)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda index: index.update(version=99), "version 99.*Upgrade"),
        (lambda index: index["manifest"].pop("commands"), "manifest.commands"),
        (lambda index: index["manifest"]["commands"].update(fly="fly"), "Unknown move 'fly'"),
        (lambda index: index["manifest"]["bodies"][0]["parents"].pop(), "parents must"),
        (lambda index: index["model"]["pose"].update(width=64), "weights do not fit"),
        (lambda index: index["model"]["phases"].pop(), "do not fit"),
    ],
)
def test_a_bad_manifest_is_explained(folder, edit, message):
    index = json.loads((folder / "world.json").read_text())
    edit(index)
    (folder / "world.json").write_text(json.dumps(index))
    with pytest.raises(ValueError, match=message):
        make(world=folder)


def test_a_world_without_a_model_says_how_to_fit_one(recording):
    with pytest.raises(ValueError, match="marionette fit dynamics"):
        make(world=recording.folder / "world")


@pytest.mark.parametrize("order", [None, len], ids=["alphabet", "length"])
def test_a_manifest_with_reordered_keys_is_refused_and_one_only_saved_again_is_not(
    world, folder, order
):
    def reordered(pairs):
        return {key: dict(pairs)[key] for key in sorted(dict(pairs), key=order)}

    text = (path := folder / "world.json").read_text()
    path.write_text(json.dumps(json.loads(text), indent=8))
    assert load_world(folder).hash == world.hash
    path.write_text(json.dumps(json.loads(text, object_pairs_hook=reordered)))
    with pytest.raises(ValueError, match="order numbers the actions"):
        load_world(folder)
