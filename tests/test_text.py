"""Text reads the same in each Unicode encoding, and names survive in any script."""

import io
import unicodedata

import numpy as np
import pytest
from captures import PARENTS, bvh_text, dance, positions
from helpers import make
from hypothesis import example, given
from hypothesis import strategies as st
from test_import_wildworld import write_take

from marionette_env import storage
from marionette_env.agents.runs import Preset
from marionette_env.cli.main import main
from marionette_env.configs import load_preset
from marionette_env.data import Recording
from marionette_env.data.importers import import_arrays
from marionette_env.data.importers.wildworld import _read_edges
from marionette_env.data.importers.wildworld_table import read_table
from marionette_env.tables import aligned
from marionette_env.worlds.folder import BUNDLED

UNICODE = pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
DANCERS = ["踊り手", "नर्तकी"]  # the second has marks that are no letters


@given(st.text(st.characters(exclude_categories=("C",)), min_size=1, max_size=4))
@example("é")
@example("+AOk-")
def test_a_short_utf8_file_is_never_misread(tmp_path_factory, name):
    (path := tmp_path_factory.getbasetemp() / "short.toml").write_bytes(f"a='{name}'".encode())
    assert storage.read_text(path) == f"a='{name}'"


def test_a_name_that_comes_late_in_a_file_is_not_misread(tmp_path):
    (path := tmp_path / "long.csv").write_bytes(b"1.5,2.5\n" * 300_000 + "é".encode())
    assert storage.read_text(path).endswith("\né")


@UNICODE
def test_presets_and_json_read_the_same(tmp_path, encoding):
    (preset := tmp_path / "mine.toml").write_text('[env]\nworld = "世界"\n', encoding)
    assert load_preset("ppo", str(preset), Preset).env["world"] == "世界"
    (edges := tmp_path / "edges.json").write_text('{"竜": [[0, 1]]}', encoding)
    assert _read_edges(tmp_path, edges) == {"竜": [[0, 1]]}
    original = BUNDLED["arena"] / "world.json"
    (world := tmp_path / "world.json").write_text(original.read_text(), encoding)
    assert storage.read_json(world, "world") == storage.read_json(original, "world")


@UNICODE
def test_a_table_reads_the_same(tmp_path, encoding):
    write_take(tmp_path / "take")
    path = tmp_path / "take/state.csv"
    plain = read_table(path, 21, True)
    path.write_bytes(f"記録\r\n{path.read_bytes().decode()}".encode(encoding))
    np.testing.assert_equal(read_table(path, 21, True), plain)


def test_names_survive_from_import_to_rules_and_export(cli, tiny_preset, tmp_path):
    for take in ("ダンス", "稽古"):
        # Decomposed, as macOS names files.
        (folder := tmp_path / "takes" / unicodedata.normalize("NFD", take)).mkdir(parents=True)
        for phase, name in enumerate(DANCERS):
            (folder / f"{name}.bvh").write_text(bvh_text(*dance(60, phase=phase)))
    recording, world = tmp_path / "舞", tmp_path / "世界"
    flags = ["--out", recording, "--hold-out", "ダンス", "--player", DANCERS[0], "--tokens", 2]
    assert cli("import", "bvh", tmp_path / "takes", *flags)["held_out_frames"] == 60
    cli("fit", "dynamics", recording, "--out", world, "--steps", 1, "--preset", tiny_preset)
    rule = {"rule": "trigger", "when": "नर्तकी.health > 1", "effect": "踊り手.x = 7"}
    env = make(world=world, rules=[rule], frame_skip=1, fused=False)
    env.reset(seed=0)
    env.step(0)
    assert env.unwrapped.joints()["踊り手"][0, 0, 0] == pytest.approx(7)

    cli("export", "bvh", recording, "--out", tmp_path / "bvh")
    assert {path.stem for path in tmp_path.glob("bvh/*/*.bvh")} == set(DANCERS)
    cli("export", "arrays", recording, "--out", tmp_path / "arrays")
    again = cli("import", "arrays", tmp_path / "arrays", "--out", tmp_path / "again")
    assert [body["name"] for body in again["bodies"]] == DANCERS[::-1]
    exported = cli("export", "minari", recording, "--out", tmp_path / "datasets")
    assert exported["dataset_id"] == "marionette/舞-v0"


@pytest.mark.parametrize(
    ("given", "kept"),
    [("Tänzer (2)", "Tänzer__2_"), ("剣\u3000士", "剣_士"), ("2nd", "_2nd"), ("a\udcff", "a_")],
)
def test_a_body_loses_only_what_rules_cannot_spell(tmp_path, given, kept):
    arrays = {"joints": positions(*dance(40)), "parents": PARENTS, "tokens": ["歩く".encode()] * 40}
    import_arrays({"fps": 20} | {f"{given}/{key}": v for key, v in arrays.items()}, tmp_path)
    (body,) = Recording(tmp_path).world.bodies
    assert (body.name, body.move_names) == (kept, ("歩く",))


def test_a_table_aligns_wide_letters():
    assert aligned([("踊り手", "1"), ("lead", "2")]) == "踊り手  1\nlead    2"


def test_a_name_is_printed_to_an_output_that_lacks_its_letters(tmp_path, monkeypatch):
    arrays = {"fps": 20, "竜/joints": positions(*dance(40)), "竜/parents": PARENTS}
    np.savez(tmp_path / "take.npz", **arrays)
    monkeypatch.setattr("sys.stdout", output := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["import", "arrays", str(tmp_path), "--out", str(tmp_path / "out")]) == 0
    output.flush()
    assert rb"\u7adc" in output.buffer.getvalue()
