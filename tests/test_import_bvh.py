import io
from itertools import permutations

import numpy as np
import pytest
import torch
from captures import (
    NAMES,
    PARENTS,
    bvh_text,
    dance,
    joints_of,
    positions,
    random_capture,
    write_duets,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from marionette_env.data import Recording
from marionette_env.data.importers import ImportOptions, import_bvh
from marionette_env.data.importers.bvh_file import read_bvh

MOTION = dance()
TRUTH, PLAIN = positions(*MOTION), bvh_text(*MOTION)
ORDERS = ["".join(order) for order in permutations("XYZ")]


@pytest.fixture
def imported(cli, tmp_path):
    """Imports one file's content. Gives the report, or the error."""

    def call(content, *flags):
        path = tmp_path / "clip.bvh"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        report = cli("import", "bvh", path, "--out", tmp_path / "out", *flags)
        call.recording = cli.status == 0 and Recording(tmp_path / "out")
        return report

    return call


@given(st.lists(st.sampled_from(ORDERS), min_size=1, max_size=9), st.sets(st.integers(1, 8)))
def test_any_rotation_orders_and_position_channels_are_read(tmp_path_factory, orders, placed):
    path = tmp_path_factory.mktemp("bvh") / "clip.bvh"
    path.write_text(bvh_text(*dance(5), unit=1, orders=orders, placed={0, *placed}))
    capture = read_bvh(path)
    joints = [not joint.is_end for joint in capture.joints]
    np.testing.assert_allclose(capture.points[:, joints], TRUTH[:5], atol=1e-4)


DIALECTS = {
    "plain": PLAIN,
    "z up in inches": bvh_text(*MOTION, unit=0.0254, z_up=True),
    "metres": bvh_text(*MOTION, unit=1),
    "millimetres": bvh_text(*MOTION, unit=0.001),
    "colons": bvh_text(*MOTION, prefix="mixamorig:"),
    "windows": b"\xef\xbb\xbf" + PLAIN.replace(" ", "\t").replace("\n", "\r\n\r\n").encode(),
    "utf-16": PLAIN.encode("utf-16"),
    "braces on the line": PLAIN.replace("\n{", " {"),
    "60 frames a second": bvh_text(*dance(238, 60), fps=60),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_ordinary_exports_give_the_same_motion(imported, dialect):
    report = imported(DIALECTS[dialect])
    np.testing.assert_allclose(joints_of(imported.recording), TRUTH, atol=1e-3)
    assert imported.recording.world.bodies[0].parents == tuple(PARENTS)
    assert report["bodies"][0]["height_m"] == pytest.approx(1.65, abs=0.05)
    assert (report["task"], report["warnings"], report["cut"]) == ("reach", [], {})
    headings = imported.recording[0].frames.headings[:, 0]
    np.testing.assert_allclose(headings, np.arange(80) / 40, atol=0.06)


def test_a_body_with_no_position_channel_is_stood_on_the_ground(imported):
    imported(bvh_text(*MOTION, placed=()))
    joints = joints_of(imported.recording)
    np.testing.assert_allclose(joints - joints[:, :1], TRUTH - TRUTH[:, :1], atol=1e-3)
    assert abs(joints[..., 1].min()) < 0.02


@pytest.mark.parametrize("count", [79, 81])
def test_a_frame_count_that_is_off_by_one_is_a_warning(imported, count):
    report = imported(PLAIN.replace("Frames: 80", f"Frames: {count}"))
    assert f"header says {count}" in report["warnings"][0]
    assert report["frames"] == 80


@pytest.mark.parametrize("shares", [[0], [0, 0.55, 0.7, 0.85]])
def test_an_inserted_rest_pose_is_cut_with_its_blend(imported, shares):
    root, rotations = dance(240, 60, phase=4)
    led_in = [Rotation.concatenate([*(each[0] ** s for s in shares), each]) for each in rotations]
    report = imported(bvh_text(np.vstack([np.outer(shares, root[0]), root]), led_in, fps=60))
    assert report["cut"] == {"rest pose": len(shares)}
    np.testing.assert_allclose(
        joints_of(imported.recording), positions(root, rotations)[::3], atol=1e-3
    )


def test_flags_override_what_is_inferred(imported):
    report = imported(PLAIN, "--fps", 40, "--scale", 0.02, "--up", "y")
    assert (report["inferred"]["fps"], report["inferred"]["scale"]) == ([40], 0.02)
    np.testing.assert_allclose(joints_of(imported.recording), 2 * TRUTH[::2], atol=2e-3)


def test_an_unclear_unit_is_asked_for_and_never_guessed(imported, monkeypatch):
    odd = bvh_text(*MOTION, unit=0.3)
    assert "Give --scale" in imported(odd)
    keyboard = io.StringIO("0.3\n")
    keyboard.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", keyboard)
    imported(odd)
    np.testing.assert_allclose(joints_of(imported.recording), TRUTH, atol=1e-3)


def test_an_unclear_up_axis_is_asked_for(imported):
    root, rotations = dance()
    leaning = [Rotation.from_euler("x", [[45]] * 80, degrees=True), *rotations[1:]]
    assert "--up y or --up z" in imported(bvh_text(root + 5, leaning))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN[:-30], f"line {PLAIN.count(chr(10))}: expected 30 numbers"),
        (PLAIN.replace("Frames: 80", "Frames: 200"), "cut short"),
        (PLAIN[:200], "clip.bvh, line"),
        (PLAIN.replace("Xrotation", "Wrotation", 1), "line 5"),
        (b"\x00\x01\x80" * 50, "line 1"),
        ("", "ends before"),
    ],
    ids=["row", "frames", "hierarchy", "channel", "binary", "empty"],
)
def test_a_broken_file_is_named_with_its_line(imported, tmp_path, content, message):
    assert message in imported(content)
    assert [path.name for path in tmp_path.iterdir()] == ["clip.bvh"]


def test_bad_takes_are_left_out_and_the_rest_are_kept(cli, tmp_path):
    source = write_duets(tmp_path / "source", takes=5, frames=40)
    (source / "take1/lead.bvh").write_text(PLAIN[:-30])
    (source / "take2/lead.bvh").write_text(PLAIN)
    (source / "take3/follow.bvh").unlink()
    report = cli("import", "bvh", source, "--out", tmp_path / "out", "--player", "follow")
    assert cli.status == 1
    assert all(take in cli.stderr for take in ("take1/lead.bvh, line", "take2", "take3"))
    recording = Recording(tmp_path / "out")
    assert [episode.info["take"] for episode in recording] == ["take0", "take4"]
    assert [body.name for body in recording.world.bodies] == ["lead", "follow"]
    assert recording.world.bodies[0].joints == tuple(NAMES)
    np.testing.assert_allclose(joints_of(recording), positions(*dance(40, phase=0.8)), atol=1e-3)
    assert report["task"] == "keep_near"
    assert "not empty" in cli("import", "bvh", source, "--out", tmp_path / "out")


def test_a_held_out_take_shapes_nothing(cli, tmp_path):
    for name, takes, flags in (("with", 3, ["--hold-out", "take2"]), ("without", 2, [])):
        source = write_duets(tmp_path / f"{name}-source", takes)
        cli("import", "bvh", source, "--out", tmp_path / name, *flags)
    assert Recording(tmp_path / "with").world.hash == Recording(tmp_path / "without").world.hash
    (held_out,) = Recording(tmp_path / "with/held-out")
    assert held_out.info["take"] == "take2"
    assert len(held_out.tokens[:, 1].unique()) > 2
    assert torch.equal(held_out.commands[1:], held_out.tokens[1:, 1])


def test_a_swimmer_is_not_stood_upright(imported):
    root, rotations = dance()
    prone = [Rotation.from_euler("x", [[85]] * 80, degrees=True), *rotations[1:]]
    assert "--up y or --up z" in imported(bvh_text(root + 5, prone))


def test_the_unit_of_a_seated_body_is_told_from_its_bones(imported):
    root, rotations = dance()
    for thigh in (5, 7):
        rotations[thigh] = Rotation.from_euler("x", [[-55]] * 80, degrees=True)
    # Seated, it is as many of CMU's units tall as a standing person is decimetres.
    rotations[1] = Rotation.from_euler("x", [[45]] * 80, degrees=True)
    report = imported(bvh_text(root - (0, 0.45, 0), rotations, unit=0.0254 / 0.45))
    assert report["inferred"]["unit"] == "CMU units"


def test_a_rest_pose_is_cut_from_a_fast_clip(imported):
    root, rotations = dance(phase=4)
    root[:, 2] *= 15
    led_in = [Rotation.concatenate([each[0] ** 0, each]) for each in rotations]
    assert imported(bvh_text(np.vstack([root[:1], root]), led_in))["cut"] == {"rest pose": 1}


def test_a_root_may_start_at_its_offset_and_cross_the_origin(imported):
    root, rotations = dance()
    root[:, 0], root[:, 2] = 0, np.linspace(5, -5, 80)
    start = "OFFSET 0 100 500"
    imported(bvh_text(root, rotations).replace("OFFSET 0.000000 0.000000 0.000000", start, 1))
    np.testing.assert_allclose(joints_of(imported.recording)[:, 0], root, atol=1e-3)


@pytest.mark.parametrize("helper", ["", "JOINT ik\n{\nOFFSET 0 0 0\n}\n"])
def test_a_still_anchor_is_dropped_from_every_take(cli, tmp_path, helper):
    root, rotations = dance()
    for name, path in (("idle", root[[0] * 80]), ("walk", root)):
        text = bvh_text(path, rotations).replace("MOTION", helper + "}\nMOTION")
        anchor = "ROOT Reference\n{\nOFFSET 0 0 0\nJOINT"
        (tmp_path / f"{name}.bvh").write_text(text.replace("ROOT", anchor))
    report = cli("import", "bvh", tmp_path, "--out", tmp_path / "out")
    assert (report["takes"], len(report["warnings"])) == (2, 1)
    np.testing.assert_allclose(joints_of(Recording(tmp_path / "out"), 1), TRUTH, atol=1e-3)


@given(
    st.integers(0, 2**32 - 1),
    st.integers(4, 30),
    st.sampled_from(["at the offset", "changes", "zero offsets", "leftover"]),
)
def test_a_generated_rig_imports_to_the_joints_that_made_it(tmp_path_factory, seed, count, habit):
    text, truth = random_capture(np.random.default_rng(seed), count, habit)
    (path := tmp_path_factory.mktemp("bvh") / "clip.bvh").write_text(text)
    import_bvh(path, path.parent / "out", ImportOptions(scale=0.01, up="y", tokens=2))
    found = joints_of(Recording(path.parent / "out"))
    found[..., 1] += truth[0, 0, 1] - found[0, 0, 1]  # it is set on the floor
    np.testing.assert_allclose(found, truth, atol=1e-3)


@pytest.mark.parametrize("hips_at", [0, 400])
def test_a_leftover_offset_is_not_added_to_the_true_place(imported, hips_at):
    root, rotations = dance(12)
    root = np.tile([hips_at / 100, 1, 0], (12, 1))
    hierarchy, motion = bvh_text(root, rotations).split("MOTION")
    hierarchy = hierarchy.replace("0.000000 0.000000 0.000000", "30 95 -520", 1)
    stage = "ROOT Stage\n{\nOFFSET 0 0 0\nCHANNELS 0\nJOINT Hips"
    report = imported(hierarchy.replace("ROOT Hips", stage) + "}\nMOTION" + motion)
    assert report["inferred"]["unit"] == "centimetres"
    joints = joints_of(imported.recording)
    np.testing.assert_allclose(joints[:, -9:], positions(root, rotations), atol=1e-3)
    assert np.linalg.norm(joints - joints[:, :1], axis=-1).max() < 2


def test_a_stooping_adult_has_the_unit_of_an_upright_one(imported):
    root, rotations = dance()
    rotations[0] = Rotation.identity(len(root))
    rotations[1] = Rotation.from_euler("x", np.full((len(root), 1), 60), degrees=True)
    report = imported(bvh_text(root * 0.82, rotations, unit=0.01 / 0.82))
    assert report["inferred"]["unit"] == "centimetres"
    assert report["bodies"][0]["height_m"] == pytest.approx(0.82 * 1.65, abs=0.01)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["Hips", "Rücken"]),
        ("shift_jis", ["センター", "上半身"]),
        ("gbk", ["身体的中心", "上半身"]),
        ("utf-8", ["Hips", "Rücken"]),
        ("utf-8", ["골반", "ظهر"]),
        ("utf-16", ["Hüfte", "上半身"]),
    ],
)
def test_names_in_any_script_survive(imported, encoding, names):
    imported(PLAIN.replace("Hips", names[0]).replace("Spine", names[1]).encode(encoding))
    assert list(imported.recording.world.bodies[0].joints[:2]) == names
