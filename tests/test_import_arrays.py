import numpy as np
import pytest
from captures import PARENTS, Z_UP, dance, joints_of, positions
from hypothesis import given
from hypothesis import strategies as st

from marionette_env.data import Recording
from marionette_env.data.importers import ImportOptions, import_arrays, npz
from marionette_env.data.importers.rigs import tree_from_edges
from marionette_env.tasks import Hunt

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


def test_an_array_over_the_limit_and_a_misnamed_npy_file_are_refused(tmp_path, monkeypatch):
    np.savez(tmp_path / "take.npz", **TAKE)
    monkeypatch.setattr(npz, "MAX_ARRAY_BYTES", JOINTS.nbytes // 2)
    with pytest.raises(ValueError, match="'joints' is over the limit"):
        npz.read_array(npz.open_npz(tmp_path / "take.npz"), "joints")
    np.save(tmp_path / "joints.npy", JOINTS)
    with pytest.raises(ValueError, match=r"no \.npz file"):
        npz.open_npz(tmp_path / "joints.npy")


def test_a_misspelt_key_gets_a_suggestion(tmp_path):
    (warning,) = import_arrays(TAKE | {"token": np.zeros(80, int)}, tmp_path).warnings
    assert "Did you mean 'tokens'" in warning


def pair(*names, gap=1.0):
    places = {"a": JOINTS, "b": JOINTS + np.array([gap, 0, 0])}
    return {"fps": 20} | {
        f"{name}/{key}": value
        for name in names
        for key, value in (("joints", places[name]), ("parents", PARENTS))
    }


def test_bodies_are_told_apart_by_name_and_not_by_order(tmp_path):
    import_arrays([pair("a", "b"), pair("b", "a")], tmp_path / "one")
    recording = Recording(tmp_path / "one")
    np.testing.assert_allclose(joints_of(recording, 1), joints_of(recording, 0))
    import_arrays(pair("b", "a"), tmp_path / "two")
    with pytest.raises(ValueError, match="--player b"):
        Recording(tmp_path / "two").seen_from(recording.world)


def test_bodies_that_touch_are_drawn_no_thinner(tmp_path):
    bodies = []
    for gap in (0.05, 3):
        import_arrays(pair("a", "b", gap=gap), tmp_path / str(gap))
        bodies.append(Recording(tmp_path / str(gap)).world.bodies[0])
    close, apart = bodies
    assert close.footprint.radius < close.girth == apart.girth == apart.footprint.radius


def test_one_bodys_health_is_not_enough_to_hunt(tmp_path):
    import_arrays(pair("a", "b") | {"b/health": np.ones(80)}, tmp_path)
    with pytest.raises(ValueError, match="both bodies' health"):
        Hunt().check(Recording(tmp_path).world)


@pytest.mark.parametrize(("origin", "warnings"), [((-4, -4), 0), ((1, 0), 1)])
def test_bodies_off_their_height_map_get_a_warning(tmp_path, origin, warnings):
    ground = {"heights": np.arange(81.0).reshape(9, 9) / 900, "cell_size": 1, "origin": origin}
    assert len(import_arrays(TAKE | ground, tmp_path).warnings) == warnings


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tokens": ["walk"] * 40 + ["hop"] * 40}, "lacks 1 of the 2 labels"),
        ({"tokens": ["walk"] * 80, "headings": np.arange(80) / 40 + 1}, r"5\d degrees off"),
    ],
)
def test_a_second_import_that_differs_gets_a_warning(tmp_path, changes, message):
    first = TAKE | {"tokens": ["walk"] * 79 + ["idle"], "headings": np.arange(80) / 40}
    import_arrays(first, tmp_path / "one")
    import_arrays(first | changes, tmp_path / "two")
    with pytest.warns(UserWarning, match=message):
        Recording(tmp_path / "two").seen_from(Recording(tmp_path / "one").world)


@pytest.mark.parametrize(
    ("numbers", "names", "commands"),
    [
        ([0, 1, 2, 3, 4], None, [f"token_{at}" for at in range(5)]),
        ([1, 3], None, [f"token_{at}" for at in range(4)]),
        ([0, 2], ["walk", "idle", "run"], ["walk", "idle", "run"]),
        ([-1, 5000], None, ["token_5000", "token_-1"]),
    ],
)
def test_action_i_is_token_i_or_the_mapping_is_told(tmp_path, numbers, names, commands):
    tokens = np.array([*numbers, *numbers[-1:] * (40 - len(numbers))])  # the last is the commonest
    take = {"joints": positions(*dance(40)), "parents": PARENTS, "fps": 20, "tokens": tokens}
    report = import_arrays(take | ({"token_names": names} if names else {}), tmp_path)
    recording = Recording(tmp_path)
    assert list(recording.world.commands) == commands
    if min(numbers) < 0:
        assert "0 = token_5000, 1 = token_-1" in report.warnings[0]
    else:
        assert (recording[0].tokens[:, 0].tolist(), report.warnings) == (tokens.tolist(), [])
