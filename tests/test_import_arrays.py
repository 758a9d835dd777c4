import numpy as np
import pytest
from captures import PARENTS, Z_UP, dance, joints_of, positions
from hypothesis import given
from hypothesis import strategies as st

from marionette_env.data import Recording
from marionette_env.data.importers import ImportOptions, import_arrays
from marionette_env.data.importers.rigs import tree_from_edges

JOINTS = positions(*dance())
TAKE = {"joints": JOINTS, "parents": PARENTS, "fps": 20}


def test_two_rigs_with_labels_vitals_and_a_height_map(tmp_path):
    health, heights = np.linspace(50, 11, 80), np.arange(24.0).reshape(4, 6) / 100
    take = {
        "cat/joints": JOINTS[:, :3] + 1,
        "cat/parents": PARENTS[:3],
        "cat/health": health,
        "me/joints": JOINTS,
        "me/parents": PARENTS,
        "me/tokens": ["run"] * 50 + ["idle"] * 30,
        "me/health": np.full(80, 5),
        "me/max_health": 10,
        "heights": heights,
        "cell_size": 2.0,
        "fps": 20,
    }
    report = import_arrays(take, tmp_path)
    recording = Recording(tmp_path)
    world, episode = recording.world, recording[0]
    assert (report.task, world.commands) == ("hunt", ("idle", "run"))
    assert [len(body.joints) for body in world.bodies] == [3, 9]
    assert [body.vitals.health for body in world.bodies] == [50, 10]
    assert episode.tokens[:, 1].tolist() == [1] * 50 + [0] * 30
    assert episode.frames.ledger.phase[[49, 50, 79], 1].tolist() == [49, 0, 29]
    np.testing.assert_allclose(episode.frames.ledger.health[:, 0], health, atol=1e-4)
    np.testing.assert_allclose(world.heights[0, :4], heights, atol=1e-6)
    np.testing.assert_allclose(joints_of(recording, body=0), JOINTS[:, :3] + 1, atol=1e-4)


def test_gaps_and_teleports_split_a_take_and_are_counted(tmp_path):
    joints = JOINTS.copy()
    joints[20:23, 4] = np.nan
    joints[50:, :, 0] += 30
    report = import_arrays(TAKE | {"joints": joints}, tmp_path)
    assert report.cut == {"absent or NaN": 3, "teleports": 1}
    assert Recording(tmp_path).frame_counts() == [20, 27, 30]


@given(st.floats(5, 240))
def test_any_rate_is_resampled_to_20(tmp_path_factory, fps):
    out, source = tmp_path_factory.mktemp("out"), positions(*dance(int(2 * fps) + 2, fps))
    import_arrays(TAKE | {"joints": source, "fps": fps}, out, ImportOptions(tokens=2))
    np.testing.assert_allclose(joints_of(Recording(out))[:41], JOINTS[:41], atol=0.3 / fps)


@given(st.integers(2, 30), st.integers(0, 99))
def test_edges_in_any_order_give_a_tree_with_parents_first(count, seed):
    rng = np.random.default_rng(seed)
    label = np.concatenate([[0], 1 + rng.permutation(count - 1)]).tolist()
    edges = [(label[joint], label[rng.integers(joint)]) for joint in range(1, count)]
    order, parents = tree_from_edges([rng.permutation(edge).tolist() for edge in edges], count)
    assert all(parent < joint for joint, parent in enumerate(parents))
    assert {(order[j], order[p]) for j, p in enumerate(parents) if j} == set(edges)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parents": PARENTS[:5]}, "'parents' must have the shape (9)"),
        ({"parents": [-1, 2, 1, 1, 1, 0, 5, 0, 7]}, "own ancestors"),
        ({"tokens": np.zeros(7, int)}, "'tokens' must have the shape (80)"),
        ({"tokens": np.array([None] * 80)}, "'tokens' holds Python objects"),
        ({"joints": JOINTS * 100}, "give --scale"),
        ({"joints": JOINTS @ Z_UP.as_matrix().T}, "looks Z-up"),
        ({"heights": np.zeros((4, 4))}, "'cell_size' is missing"),
        (None, "cut short"),
    ],
)
def test_a_bad_file_is_named_with_its_key_and_the_rest_is_kept(cli, tmp_path, changes, message):
    np.savez(tmp_path / "good.npz", **TAKE)
    np.savez(bad := tmp_path / "bad.npz", **TAKE | (changes or {}))
    if changes is None:
        bad.write_bytes(bad.read_bytes()[:999])
    (problem,) = cli("import", "arrays", tmp_path, "--out", tmp_path / "out")["problems"]
    assert "bad.npz" in problem
    assert message in problem
    assert (cli.status, len(Recording(tmp_path / "out"))) == (1, 1)


def test_a_misspelt_key_gets_a_suggestion(tmp_path):
    (warning,) = import_arrays(TAKE | {"token": np.zeros(80, int)}, tmp_path).warnings
    assert "Did you mean 'tokens'" in warning
