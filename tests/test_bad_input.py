"""Damaged, mistyped and oversize input gives a clear error, and never a crash or a hang."""

import json
import os
import shutil
import traceback
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from captures import bvh_text, dance
from helpers import EVERY_RULE, make, make_vec, run_commands
from hypothesis import given, settings
from hypothesis import strategies as st
from test_import_wildworld import write_take

from marionette_env import Snapshot, make_sb3_env, storage
from marionette_env.agents.comparison.summary import summary_table
from marionette_env.agents.planner import Planner
from marionette_env.data import Recording
from marionette_env.data.importers import import_bvh
from marionette_env.data.importers.wildworld_table import read_table
from marionette_env.engine import memory
from marionette_env.flat import load_flat_world
from marionette_env.flat.network import TypedModel
from marionette_env.rules import random_draws, shift_roots
from marionette_env.state.trees import named_tensors
from marionette_env.worlds.folder import BUNDLED

GIB = 2**30
PACKAGE = Path(storage.__file__).parent
WORDS = [
    b"",
    b"nan",
    b"-1",
    b"1e400",
    b"0",
    b"}",
    b"{",
    b'"',
    b"\n",
    b"\0",
    b"\xff",
    b"9" * 30,
    b",",
]
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 40), st.sampled_from(WORDS)), min_size=1, max_size=3
)


def mutated(content, edits):
    for share, length, word in edits:
        at = int(share * len(content))
        content = content[:at] + word + content[at + length :]
    return content


def sparse(path, size, start=b""):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(start)
    os.truncate(path, size)
    return path


def test_what_is_too_large_is_refused_under_a_cap_on_memory(recording, tmp_path):
    train, fit = (
        ["train", "--out", tmp_path / "run"],
        ["--out", tmp_path / "world", recording.folder, "--set"],
    )
    to = ["--out", tmp_path / "out"]
    sparse(tmp_path / "wild/state.csv", 17 * GIB), sparse(tmp_path / "zeros/state.csv", GIB)
    (tmp_path / "skeleton_edges.json").write_text("{}")
    cases = {
        "400,000 envs need": [*train, "--num-envs", 400_000, "--set", "rollout_steps=2"],
        "A rollout needs": [*train, "--num-envs", 32, "--set", "rollout_steps=131072"],
        "at most 4,194,304": [*train, "--set", "rollout_steps=131072"],
        "Lower hidden_sizes": [*train, "--set", f"hidden_sizes={[8192] * 16}"],
        "pixels in a batch": [*train, "--obs-mode", "control", "--set", "env.image_size=4096"],
        "Lower clips, clip_frames": ["fit", "dynamics", *fit, "clips=16384", "clip_frames=200"],
        "Lower clips or": ["fit", "painter", *fit, "clips=4096", "clip_frames=64"],
        "all zeros": ["import", "bvh", sparse(tmp_path / "zeros.bvh", GIB), *to],
        "is 2,147,483,648": ["import", "bvh", sparse(tmp_path / "large.bvh", 3 * GIB), *to],
        "is 17,179,869,184": ["import", "wildworld", tmp_path / "wild", *to],
        "has no header": ["import", "wildworld", tmp_path / "zeros", *to],
        "no .npz file": ["import", "arrays", sparse(tmp_path / "zeros.npz", 5 * GIB), *to],
        "is 16,777,216": [*train, "--preset", sparse(tmp_path / "large.toml", GIB)],
        "is 1,073,741,824": ["evaluate", sparse(tmp_path / "large.zip", 2 * GIB)],
        "world.json has": [*train, "--world", sparse(tmp_path / "big/world.json", GIB).parent],
    }
    commands = [
        [*words, "--device", "cpu"] if "import" not in words else words for words in cases.values()
    ]
    results = run_commands(*commands, limits={"RLIMIT_AS": 6 * GIB}, OMP_NUM_THREADS="2")
    for expected, (status, said) in zip(cases, results, strict=True):
        assert (status, expected in said) == (2, True), (expected, said)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("gamma=true", "gamma: Give a number, not true"),
        ("hidden_sizes=[64, true]", "hidden_sizes: Give a number"),
        ("learning_rate=1e30", "learning_rate: Input should be less"),
        ("clip_range=1e39", "does not fit in float32"),
    ],
)
def test_a_mistyped_number_is_named(cli, tmp_path, change, message):
    assert message in cli("train", "--out", tmp_path / "run", "--set", change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: {name: each[:0] for name, each in tensors.items()}, "has no frames"),
        (lambda tensors: tensors | {"commands": torch.tensor(3)}, "has no frames"),
        (lambda tensors: tensors | {"roots": tensors["roots"][..., :2]}, "roots is"),
        (
            lambda tensors: tensors | {"ledger.move": tensors["ledger.move"].float()},
            "ledger.move is",
        ),
        (lambda tensors: tensors | {"state": tensors["state"].double()}, "state is"),
        (lambda tensors: tensors | {"look": tensors["look"] + 9}, "look that its world lacks"),
    ],
    ids=["empty", "scalar", "shape", "float", "double", "look"],
)
def test_a_malformed_episode_is_named(cli, recording, tmp_path, change, message):
    path = Recording(shutil.copytree(recording.folder, tmp_path / "copy")).paths[0]
    tensors, header = storage.read_tensors(path, "episode")
    storage.write_tensors(path, "episode", change(tensors), header)
    for command in (["fit", "dynamics"], ["export", "arrays"]):
        said = cli(*command, tmp_path / "copy", "--out", tmp_path / command[0])
        assert (path.name in said, message in said) == (True, True), said


def edited_world(folder, edit):
    shutil.copytree(BUNDLED["arena"], folder, ignore=shutil.ignore_patterns("painter"))
    index = json.loads((folder / "world.json").read_text())
    edit(index)
    (folder / "world.json").write_text(json.dumps(index))
    return folder


@pytest.mark.parametrize(
    ("change", "message"),
    [({"name": "hunter"}, "different names"), ({"vitals": {"health": 1e39}}, "fit in float32")],
)
def test_an_impossible_body_is_named(tmp_path, change, message):
    world = edited_world(
        tmp_path / "w", lambda index: index["manifest"]["bodies"][0].update(change)
    )
    with pytest.raises(ValueError, match=message):
        make(world=world)


def leaves(tree):
    for key in range(len(tree)) if isinstance(tree, list) else tree:
        yield tree, key
        if isinstance(tree[key], list | dict):
            # Joints and moves are many and alike, and would crowd the rest out.
            yield from list(leaves(tree[key]))[
                : 12 if key in ("joints", "parents", "moves") else None
            ]


def plays_or_is_refused(start):
    """Whether it played. Only ``start`` may refuse, and only by an error that Marionette wrote."""
    try:
        env = start()
    except ValueError as error:
        origin = traceback.extract_tb(error.__traceback__)[-1]
        if not (Path(origin.filename).is_relative_to(PACKAGE) and origin.line.startswith("raise")):
            raise
        return False
    for action in (1, 9):
        seen, rewards, *_ = env.step(np.full(env.num_envs, action))
        assert np.isfinite(seen).all()
        assert np.isfinite(rewards).all()
    env.render_rows(view="control", size=8)
    return True


def test_that_check_fails_on_an_accident_and_on_an_error_in_play():
    env = make_vec(2, dynamics="game")
    assert not plays_or_is_refused(lambda: make_vec(0))
    with pytest.raises(ValueError, match="could not convert"):
        plays_or_is_refused(lambda: float("x"))
    env.reset(seed=0)
    assert plays_or_is_refused(lambda: env)
    env = make_vec(2, dynamics="game", rules=[lambda state, *_: state if state.rows < 2 else None])
    env.reset(seed=0)
    with pytest.raises(ValueError, match="Rule"):
        plays_or_is_refused(lambda: env)


JSON_VALUES = [None, -1, 0, 1, 7, 10**6, 2**63, 1e30, 1e-30, "", "hunter", [], {}, True, [0, 0]]


def test_a_mutated_world_plays_or_is_refused(tmp_path, dynamics):
    random, played = Random(dynamics), set()

    def edit(index):
        owner, key = random.choice([*leaves(index)])
        owner[key] = random.choice(JSON_VALUES)

    def start():
        env = make_vec(2, world=world, dynamics=dynamics)
        env.reset(seed=0)
        return env

    for number in range(20):
        world = edited_world(tmp_path / str(number), edit)
        played.add(plays_or_is_refused(start))
        shutil.rmtree(world)
    assert played == {True, False}


@pytest.fixture(scope="module", params=["learned", "game"])
def running(request):
    env = make_vec(2, task="crests", rules=EVERY_RULE, dynamics=request.param)
    env.reset(seed=0)
    env.step([1, 1])
    return env, env.get_state()


def restored(env, snapshot):
    env.set_state(snapshot)
    return env


def test_any_value_in_any_field_of_a_snapshot_plays_or_is_refused(running):
    (env, whole), played = running, {}
    for name, tensor in named_tensors(whole.state).items():
        extremes = (
            [np.nan, np.inf, -1e30]
            if tensor.is_floating_point()
            else [-1, 2**63 - 1, -(2**63), 999]
        )
        for value in [True] if tensor.dtype == torch.bool else extremes:
            snapshot = whole[:]
            named_tensors(snapshot.state)[name][1:] = value
            played[name, str(value)] = plays_or_is_refused(partial(restored, env, snapshot))
    assert played["seed", "-1"]
    assert played["frame", "999"]
    assert not played["pose", "nan"]
    assert not played["ledger.move", "999"]


def test_a_nan_among_a_snapshots_facts_is_refused(running):
    env, snapshot = running[0], running[1][:]
    for fact in snapshot.state.ledger.facts.values():
        if fact.is_floating_point():
            kept, fact[1] = fact[1].clone(), np.nan
            with pytest.raises(ValueError, match="Env 1 of the snapshot holds NaN"):
                env.set_state(snapshot)
            fact[1] = kept


@given(EDITS)
def test_a_mutated_snapshot_file_plays_or_is_refused(running, tmp_path_factory, edits):
    (env, snapshot), path = running, tmp_path_factory.mktemp("snapshot") / "saved"
    snapshot.save(path)
    assert plays_or_is_refused(lambda: restored(env, Snapshot.load(path)))
    content = path.read_bytes()
    header = 8 + int.from_bytes(content[:8], "little")
    same_length = [(share, len(word), word) for share, _, word in edits]
    path.write_bytes(mutated(content[:header], same_length)[:header] + content[header:])
    plays_or_is_refused(lambda: restored(env, Snapshot.load(path)))


@settings(max_examples=60)
@given(EDITS)
def test_a_mutated_bvh_file_imports_or_is_refused(tmp_path_factory, edits):
    path = tmp_path_factory.mktemp("bvh") / "clip.bvh"
    path.write_bytes(mutated(bvh_text(*dance(6)).encode(), edits))
    try:
        report = import_bvh(path, path.parent / "out")
    except ValueError as error:
        assert any(part in str(error) for part in ("clip", "Give --"))  # noqa: PT017
    else:
        assert len(Recording(path.parent / "out")[0]) <= report.frames


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    write_take(folder := tmp_path_factory.mktemp("wild") / "take")
    return b"".join((folder / "state.csv").read_bytes().splitlines(True)[:4])


@settings(max_examples=100)
@given(EDITS)
def test_a_mutated_table_is_read_or_refused(table, tmp_path_factory, edits):
    (path := tmp_path_factory.mktemp("csv") / "state.csv").write_bytes(mutated(table, edits))
    try:
        columns = read_table(path, 21, True)
    except ValueError as error:
        assert str(path) in str(error)  # noqa: PT017
    else:
        assert {len(each) for each in columns.values()} in ({1}, {2}, {3})


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda state, _, world: shift_roots(state, state.roots, world), r"\(envs, bodies, 2\)"),
        (lambda state, _, world: random_draws(state, "wind"), "stream of random_draws"),
    ],
)
def test_the_helpers_of_rules_say_what_they_take(rule, message):
    env = make(rules=[rule])
    env.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.step(0)


@pytest.mark.parametrize(
    ("seeds", "high", "shown"),
    [(1, 0.7, "50.0%"), (3, 0.5, "50.0%"), (3, 0.7, "50.0% (50.0% to 70.0%)")],
)
def test_a_comparison_shows_only_intervals_that_mean_something(seeds, high, shown):
    figures = {"success_rate": {"value": 0.5, "interval": (0.5, high)}}
    arm = {"worlds": {"game": figures}, "runs": [{"seconds": 1}], "share_of_ceiling": None}
    arms = {"state": arm | {"settings": {"steps": 1}}}
    assert summary_table({"seeds": seeds, "ceiling": "game", "arms": arms}).cells()[1][1] == shown


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("terminate_outside", "nothing to limit"),
        ("terminate_outside:index=1", "nothing to limit"),
        ("terminate_outside:low=-inf,high=inf", "nothing to limit"),
        ("terminate_outside:index=[],high=1", "nothing to limit"),
        ("bounds:index=0", "nothing to limit"),
        ("terminate_outside:high=true", "must each be a number"),
        ("terminate_outside:high=1,keep_learned='false'", "keep_learned must be True or False"),
        ("terminate_outside:high=1,keep_learned=0", "keep_learned must be True or False"),
    ],
)
def test_a_flat_rule_that_would_not_do_what_it_says_is_refused(slider, rule, message):
    with pytest.raises(ValueError, match=message):
        make(world=slider, rules=[rule])


def peak_bytes(work):
    """The most that torch holds at once for ``work``."""
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max()


@pytest.mark.parametrize("changes", [{"width": 512}, {"members": 32, "width": 8}], ids=str)
def test_the_estimate_for_a_flat_batch_is_near_what_it_takes(slider, changes):
    world = load_flat_world(slider)
    sizes = world.sizes.model_copy(update=changes)
    weights = TypedModel(sizes, world.layout).state_dict()
    env = make_vec(1000, world=replace(world, sizes=sizes, weights=weights))
    taken = peak_bytes(lambda: (env.reset(seed=0), env.step(np.zeros((1000, 1)))))
    assert taken <= 1000 * env.simulation.row_bytes <= 1.5 * taken


def test_faces_rollouts_and_planners_count_what_they_add_to_a_batch(slider, monkeypatch):
    env = make_vec(40_000, world=slider)
    env.reset(seed=0)
    batch_bytes = env.num_envs * env.simulation.row_bytes
    monkeypatch.setattr(memory, "free_bytes", lambda _: 1.05 * batch_bytes)
    make_vec(env.num_envs, world=slider)
    with pytest.raises(ValueError, match="40,000 envs need"):
        make_sb3_env(env.num_envs, world=slider, device="cpu")
    with pytest.raises(ValueError, match="Playing 40,000 futures needs"):
        env.rollout(env.get_state(), np.zeros((1, 4, 1)))
    with pytest.raises(ValueError, match="Playing 65,536 futures needs"):
        Planner(make(world=slider), candidates=65536, horizon=1000)
