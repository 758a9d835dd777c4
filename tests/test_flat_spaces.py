"""Every kind of space, from the recording to a policy in the real env."""

import copy

import flat_envs
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector.utils import batch_space
from helpers import fit_flat, make, make_vec
from hypothesis import given
from hypothesis import strategies as st
from pretend_gpu import pretend_gpu

from marionette_env import Snapshot
from marionette_env.agents import load_policy, record_env
from marionette_env.agents.planner import Planner
from marionette_env.flat import FlatRecording
from marionette_env.flat.source import Source

SHAPES = st.lists(st.integers(1, 3), max_size=3).map(tuple)
ARRAYS = st.one_of(
    st.builds(lambda shape: spaces.Box(-2, 3, shape), SHAPES),
    st.builds(lambda shape: spaces.Box(-2, 3, shape, np.int16), SHAPES),
    st.builds(lambda n, x: spaces.Discrete(n, start=x), st.integers(1, 5), st.integers(-2, 2)),
    st.builds(
        lambda s: spaces.MultiDiscrete(np.full(s, 3), start=np.full(s, -1)), SHAPES.filter(len)
    ),
    st.builds(spaces.MultiBinary, st.integers(1, 3) | SHAPES.filter(len)),
)
SPACES = st.recursive(
    ARRAYS,
    lambda inner: (
        st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=3))
        | st.builds(spaces.Dict, st.dictionaries(st.text("ab.[0]", max_size=4), inner, min_size=1))
    ),
    max_leaves=5,
)
SMALL_RUN = ["--steps", 256, "--num-envs", 4, "--episodes", 2, "--set", "env.guard.horizon=5"]


@given(SPACES, ARRAYS)
def test_any_space_is_stored_whole_and_its_values_survive_being_columns(observation, action):
    source = Source.of("it", observation, action, None)
    source = Source.model_validate_json(source.model_dump_json())
    assert (source.observation.space(), source.action.space()) == (observation, action)
    names = [column.name for column in source.columns]
    assert [source.column_indices(name) for name in names] == [[at] for at in range(len(names))]
    batch = batch_space(observation, 3)
    batch.seed(0)
    columns = source.observation.flatten(values := batch.sample(), (3,))
    back = source.observation.unflatten(torch.from_numpy(columns.astype(np.float32)))
    np.testing.assert_array_equal(source.observation.flatten(back, (3,)), columns)
    assert type(back) is type(values) or isinstance(values, np.ndarray)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (
            spaces.Dict(x=spaces.Discrete(2), eye=spaces.Box(0, 255, (8, 8), np.uint8)),
            "image in 'eye'",
        ),
        (spaces.Box(0, 1, (3, 64, 64)), "an image in 'observation'"),
        (spaces.Dict(a=spaces.Dict(b=spaces.Text(5))), "variable size .* in 'a.b': Text"),
        (spaces.Tuple([spaces.Sequence(spaces.Discrete(2))]), r"'observation\[0\]': Sequence"),
        (spaces.Discrete(5000), "the limit is 4,096"),
        (spaces.Dict(), "at least one part"),
    ],
)
def test_images_and_spaces_of_variable_size_are_refused_by_name(observation, message):
    with pytest.raises(ValueError, match=message):
        Source.of("it", observation, spaces.Discrete(2), None)


@pytest.fixture(scope="module", params=flat_envs.SHAPED)
def shaped(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shaped")
    return fit_flat(folder, f"flat_envs:{request.param}-v0", 5, recorded=400, history=2)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_model_has_the_real_envs_spaces_and_stays_in_them(shaped, dynamics):
    env = make(world=shaped, dynamics=dynamics)
    real = gym.make(env.unwrapped.world.source.env_id)
    assert (env.observation_space, env.action_space) == (real.observation_space, real.action_space)
    check_env(env.unwrapped)
    envs = make_vec(3, world=shaped, dynamics=dynamics, autoreset_mode="same_step")
    assert envs.observation_space.contains(envs.reset(seed=0)[0])
    for _ in range(flat_envs.LIMIT):
        seen, *_, info = envs.step(envs.action_space.sample())
        assert envs.observation_space.contains(seen)
    assert real.observation_space.contains(info["final_obs"][0])


def test_snapshots_rollouts_and_the_planner_carry_the_history(shaped, tmp_path):
    env = make_vec(2, world=shaped)
    env.reset(seed=0)
    actions = np.stack([env.action_space.sample() for _ in range(4)])
    env.step(actions[0])
    env.get_state().save(tmp_path / "saved")
    twin, snapshot = copy.deepcopy(env), Snapshot.load(tmp_path / "saved")
    expected = [env.step(each)[:2] for each in actions]
    env.set_state(snapshot)
    for other in (env, twin):
        assert data_equivalence([other.step(each)[:2] for each in actions], expected, exact=True)
    futures = env.rollout(snapshot, actions.swapaxes(0, 1)[:, None])
    np.testing.assert_allclose(futures.rewards[:, 0].T, [each[1] for each in expected], atol=1e-4)

    real = make(world=shaped, dynamics="game")
    seen, planner = real.reset(seed=0)[0], Planner(real, candidates=4, horizon=2)
    for _ in range(2):
        seen = real.step(planner.predict(seen)[0])[0]  # the env checks its actions
    assert real.unwrapped.simulation.state.memory["time"].tolist() == [2]


def test_a_policy_trains_resumes_and_plays_in_the_real_env(cli, shaped, tmp_path):
    cli("train", "--world", shaped, "--out", tmp_path / "run", *SMALL_RUN)
    assert cli("train", "--out", tmp_path / "run", "--steps", 384, "--episodes", 0)["steps"] == 384
    name = FlatRecording(shaped.parent / "steps").source.env_id
    real, policy = gym.make(name), load_policy(tmp_path / "run")
    seen = real.reset(seed=0)[0]
    first = policy.predict(seen, episode_start=True)[0]
    assert real.action_space.contains(first)
    policy.predict(real.step(first)[0])
    np.testing.assert_array_equal(policy.predict(seen, episode_start=True)[0], first)
    players = [str(tmp_path / "run"), "random" if "Stacked" in name else "ppo"]
    assert record_env(tmp_path / "more", name, 40, players).step_count() == 40


@pytest.mark.filterwarnings("error:.*CUDA graph")
def test_a_gpu_steps_it_as_a_graph(shaped):
    def script(device):
        env = make_vec(3, world=shaped, device=device, fused=False, guard={"horizon": 3})
        env.reset(seed=0)
        env.action_space.seed(0)
        return [env.step(env.action_space.sample())[:2] for _ in range(6)]

    expected = script("cpu")
    with pretend_gpu() as gpu:
        assert data_equivalence(script("meta"), expected)
    assert gpu.graphs_made == 1


def test_a_choice_outside_its_space_is_refused(tmp_path):
    env = make(world=fit_flat(tmp_path, "flat_envs:Nested-v0", 1, recorded=200))
    env.reset(seed=0)
    for action in ([0, 0], [1.5, 0], [1, 2]):
        with pytest.raises(ValueError, match="must be in MultiDiscrete"):
            env.step(action)


@pytest.mark.parametrize("name", ["Nested", "Paired", "Stacked"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_gives_the_steps_that_were_played(cli, name, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, played = minari.DataCollector(gym.make(f"{name}-v0")), []
    for seed in range(3):
        env.reset(seed=seed)
        env.action_space.seed(seed)
        for _ in range(flat_envs.LIMIT):
            played.append((action := env.action_space.sample(), env.step(action)[0]))
    env.create_dataset("mine-v0")
    assert cli("import", "minari", "mine-v0", "--out", tmp_path / "out")["env"] == f"{name}-v0"
    recording = FlatRecording(tmp_path / "out")
    data, seen = recording.transitions, [recording.source.columns_of(x) for _, x in played]
    np.testing.assert_array_equal(data.actions, [action for action, _ in played])
    np.testing.assert_allclose(data.next_observations, seen, rtol=1e-6)


@pytest.mark.parametrize("flag", ["False", "false", "FALSE", "0"])
def test_env_args_reach_the_env_now_and_when_it_is_made_again(cli, flag, tmp_path):
    words = ["--env", "FrozenLake-v1", "--steps", 200, "--out", tmp_path / "steps", "--env-args"]
    cli("record", *words, f"is_slippery={flag}", "map_name=8x8", "max_episode_steps=7")
    data = FlatRecording(tmp_path / "steps").transitions
    assert set(
        (data.next_observations - data.observations)[data.actions == 1].flatten().tolist()
    ) <= {0, 8}
    if flag == "0":
        cli("fit", "dynamics", tmp_path / "steps", "--out", tmp_path / "world", "--steps", 1)
        real = make(world=tmp_path / "world", dynamics="game")
        assert (real.observation_space.n, real.spec.max_episode_steps) == (64, 7)
        assert "Check the names" in cli("record", *words, "slippery=1")
