"""On files written to the publisher's description. No sample of the corpus was available."""

import csv
import json

import numpy as np
import pytest
import torch
from captures import NAMES, PARENTS, dance, joints_of, positions
from helpers import make
from scipy.spatial.transform import Rotation

from marionette_env.bridge.camera import Camera
from marionette_env.data import Recording
from marionette_env.data.importers.wildworld_table import read_table
from marionette_env.viewing.video import open_video

FRAMES, WIDTH, HEIGHT, FOCAL = 91, 160, 90, 90.0
HUNTER = positions(*dance(FRAMES, 30)) + np.array([100, 7, -50])
MONSTER = HUNTER[:, :5] * (1, 1, 1) + np.array([3, 0, 1])
EYE = np.array([101, 10, -42.0])
LOOK = Rotation.from_euler("XYZ", (-12, 5, 3), degrees=True)


def cell(*values):
    return f"({', '.join(map(str, values))})"


def write_take(folder, monster_type=21, absent=(), video=False):
    """The followed hunter is second in the list. The video shows a white dot on its head."""
    folder.mkdir(parents=True)
    rows, monster = [], MONSTER.copy()
    monster[list(absent)] = np.nan
    for frame in range(FRAMES):
        row = {"camera.K": cell(FOCAL, FOCAL, WIDTH / 2, HEIGHT / 2), "camera.pos": cell(*EYE)}
        row |= {"camera.rot": cell(*LOOK.as_quat()), "npc.count": 2, "npc.tracking": 8}
        turned = cell(*Rotation.from_euler("y", frame / 60).as_quat())
        shared = {"rot": turned, "motion_bank_id": 0, "motion_id": frame // 45, "max_hp": 200}
        own = {"pos": cell(HUNTER[frame, 0, 0], 7, HUNTER[frame, 0, 2]), "sp": 30, "max_sp": 60}
        there = frame not in absent
        bodies = {
            "npc.list.1": own | {"member_id": 3, "hp": 1},
            "npc.list.2": own | {"member_id": 8, "hp": 200 - frame},
            "monster.list.1": {
                "type_id": monster_type if there else "nan",
                "pos": cell(monster[frame, 0, 0], 7, monster[frame, 0, 2]),
                "hp": 200,
                "motion_bank_id": -1 if frame < 30 else 2,
            },
        }
        for name, columns in bodies.items():
            row |= {f"{name}.{key}": value for key, value in (shared | columns).items()}
        rows.append(row)
    with (folder / "state.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    weapon = HUNTER[:, [3]] + np.array([[0, 0.5, 0], [0, 0, 0], [0, 1, 0]])
    skeletons = {"n1_0": HUNTER + 9, "n2_0": HUNTER, "w2_4": weapon, f"m1_{monster_type}": monster}
    np.savez(folder / "skeleton.npz", **{key: each.astype("f4") for key, each in skeletons.items()})
    if video:
        with open_video(folder / "rgb.mp4", (HEIGHT, WIDTH), 30) as write:
            for x, y, z in LOOK.inv().apply(HUNTER[:, 2] - EYE):
                column, line = round(WIDTH / 2 - FOCAL * x / z), round(HEIGHT / 2 + FOCAL * y / z)
                picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
                picture[line - 2 : line + 2, column - 2 : column + 2] = 255
                write(picture)


@pytest.fixture
def corpus(tmp_path):
    links = [[parent, joint] for joint, parent in enumerate(PARENTS) if joint]
    edges = {"npc": links[::-1], "em_21": links[:4], "em_5": links[:4], "wp_4": [[0, 1], [0, 2]]}
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/skeleton_edges.json").write_text(json.dumps(edges))
    return tmp_path / "corpus"


def test_rigs_tokens_and_vitals_are_read_and_bad_frames_counted(cli, corpus, tmp_path):
    write_take(corpus / "data_part1/a")
    write_take(corpus / "data_part1/b", absent=range(40, 50))
    write_take(corpus / "data_part2/c", monster_type=5)
    report = cli("import", "wildworld", corpus, "--out", tmp_path / "out")
    assert (cli.status, report["task"], report["cut"]) == (0, "hunt", {"absent or NaN": 10})
    assert "1 take is left out, for lack of monster type 21" in report["warnings"][0]
    recording = Recording(tmp_path / "out")
    (monster, hunter), frames = recording.world.bodies, recording[0].frames
    assert recording.frame_counts() == [61, 27, 27]
    assert (len(hunter.joints), monster.parents) == (10, (-1, *(p + 1 for p in PARENTS[:5])))
    assert set(monster.move_names) == {"none", "bank2_motion0", "bank2_motion1", "bank2_motion2"}
    assert hunter.move_names[frames.ledger.move[0, 1]] == "bank0_motion0"
    order = [hunter.joints.index(f"joint_{joint}") for joint in range(9)]
    np.testing.assert_allclose(joints_of(recording)[::2, order], HUNTER[::3] - (0, 7, 0), atol=1e-3)
    np.testing.assert_allclose(frames.headings[:, 1], np.arange(61) / 40, atol=1e-4)
    assert frames.ledger.health[-1].tolist() == [100, 55]
    assert frames.ledger.stamina[-1, 1] == 50
    base, tip = recording.world.skeleton.joints(frames)["weapon"][0]
    np.testing.assert_allclose(tip - base, (0, 1, 0), atol=1e-3)


def test_a_damaged_take_is_named_and_the_rest_are_kept(cli, corpus, tmp_path):
    for name in "abcd":
        write_take(corpus / name)
    (corpus / "b/state.csv").write_bytes((corpus / "b/state.csv").read_bytes()[:-25])
    np.savez(corpus / "c/skeleton.npz", n2_0=HUNTER[:50], m1_21=MONSTER)
    (corpus / "d/skeleton.npz").unlink()
    table, key, missing = cli("import", "wildworld", corpus, "--out", tmp_path / "out")["problems"]
    assert f"b/state.csv, line {FRAMES + 1}" in table
    assert "c/skeleton.npz: key 'n2_0'" in key
    assert "d/skeleton.npz" in missing
    assert (cli.status, len(Recording(tmp_path / "out"))) == (1, 1)


def test_an_unused_joint_and_a_sheathed_weapon_cost_no_frames(cli, corpus, tmp_path):
    write_take(corpus / "a")
    skeletons = dict(np.load(corpus / "a/skeleton.npz"))
    skeletons["m1_21"][:, 3] = skeletons["w2_4"][30:60] = np.nan
    np.savez(corpus / "a/skeleton.npz", **skeletons)
    report = cli("import", "wildworld", corpus, "--out", tmp_path / "out")
    assert (report["cut"], report["frames"]) == ({}, 61)


def test_a_video_of_another_length_is_named(cli, corpus, tmp_path):
    write_take(corpus / "a")
    with open_video(corpus / "a/rgb.mp4", (HEIGHT, WIDTH), 30) as write:
        for _ in range(FRAMES + 9):
            write(np.zeros((HEIGHT, WIDTH, 3), np.uint8))
    assert "100 pictures for 91" in cli("import", "wildworld", corpus, "--out", tmp_path / "out")


def test_pictures_line_up_with_the_joints_and_train_a_painter(cli, corpus, tmp_path, tiny_preset):
    write_take(corpus / "a", video=True)
    out, world = tmp_path / "out", tmp_path / "world"
    cli("import", "wildworld", corpus, "--out", out, "--image-size", 32)
    footage = Recording(out).read(0, footage=True).footage
    position, yaw, shift = footage["camera"].split([3, 1, 1], 1)
    camera, brightness = Camera(position, yaw[:, 0], shift[:, 0]), footage["picture"].float().sum(3)
    head = Recording(out).world.bodies[1].joints.index("joint_2")
    x, y, depth = camera.to_view(torch.from_numpy(joints_of(Recording(out))[:, [head]]))[:, 0].T
    across, up = camera.ray_slopes(32, 32)
    weights = brightness / brightness.sum((1, 2), keepdim=True)
    pixel = float(across[1] - across[0])
    np.testing.assert_allclose(weights.sum(1) @ across, x / depth, atol=pixel / 2)
    np.testing.assert_allclose((weights.sum(2) * up).sum(1), y / depth, atol=pixel / 2)

    cli("fit", "dynamics", out, "--out", world, "--steps", 2, "--preset", tiny_preset)
    small = ["clips=2", "clip_frames=2", "network.block_out_channels=[8]"]
    painter = ["fit", "painter", out, "--out", world, "--steps", 2, "--set", *small]
    assert "network.image_size=32" in cli(*painter)
    assert cli(*painter, "network.image_size=32")["steps"] == 2
    assert make(world=world, obs_mode="rgb", image_size=32).reset(seed=0)[0].shape == (32, 32, 3)
    report = cli(
        "report", "--world", world, "--recordings", out, "--baselines-from", out, "--quick"
    )
    assert report["pictures"]["mean_image_psnr"] > report["pictures"]["psnr"] > 0


def test_the_root_is_pos_in_any_order_of_the_joints(cli, corpus, tmp_path):
    write_take(corpus / "a")
    order = np.argsort(NAMES)  # so that joint 0 is the head
    skeletons, place = dict(np.load(corpus / "a/skeleton.npz")), np.argsort(order).tolist()
    np.savez(corpus / "a/skeleton.npz", **skeletons | {"n2_0": skeletons["n2_0"][:, order]})
    edges = json.loads((corpus / "skeleton_edges.json").read_text())
    edges["npc"] = [[place[a], place[b]] for a, b in edges["npc"]]
    (corpus / "skeleton_edges.json").write_text(json.dumps(edges))
    cli("import", "wildworld", corpus, "--out", tmp_path / "out")
    recording, pos = Recording(tmp_path / "out"), HUNTER[:, :1] * (1, 0, 1)
    np.testing.assert_allclose(joints_of(recording)[::2, :1], pos[::3], atol=1e-3)
    nearest = np.linalg.norm(HUNTER - (0, 7, 0) - pos, axis=-1).mean(0).argmin()
    assert recording.world.bodies[1].joints[:2] == ("root", f"joint_{place[nearest]}")


def rewrite_table(path, edit=lambda rows: rows, before="", **dialect):
    with path.open(newline="") as file:
        rows = edit(list(csv.reader(file)))
    with path.open("w", newline="") as file:
        file.write(before)
        csv.writer(file, **dialect).writerows(rows)


@pytest.mark.parametrize(
    "variant",
    [
        {"delimiter": ";"},
        {"delimiter": "\t"},
        {"delimiter": ";", "before": "sep=;\n"},
        {"before": "Take 12, by day\n\n"},
        {"edit": lambda rows: [[name.upper() for name in rows[0]], *rows[1:]]},
        {"edit": lambda rows: [*rows, [""] * len(rows[0])]},
    ],
    ids=["semicolons", "tabs", "sep line", "title", "capitals", "empty row"],
)
def test_a_table_that_a_spreadsheet_saved_reads_the_same(tmp_path, variant):
    write_take(tmp_path / "a")
    expected = read_table(path := tmp_path / "a/state.csv", 21, True)
    rewrite_table(path, **variant)
    np.testing.assert_equal(read_table(path, 21, True), expected)


def test_a_rotation_of_zeros_is_cut_out_and_counted(cli, corpus, tmp_path):
    def spoil(rows):
        rows[40][rows[0].index("npc.list.2.rot")] = cell(0, 0, 0, 0)
        return rows

    write_take(corpus / "a")
    rewrite_table(corpus / "a/state.csv", spoil)
    assert cli("import", "wildworld", corpus, "--out", tmp_path / "out")["cut"] == {
        "absent or NaN": 1
    }
