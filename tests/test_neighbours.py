"""The conventions of Gymnasium, SB3, Minari and TorchRL."""

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward, TransformReward
from helpers import EVERY_RULE, Staggered, make, make_vec, play, random_actions
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from marionette_env import ENV_ID, make_sb3_env
from marionette_env.agents.evaluation import evaluate
from marionette_env.agents.seeds import Use, first_row_seed
from marionette_env.data import Recording
from marionette_env.rules import SeparationCapRule, resolve_rules
from marionette_env.tasks import Crests, Hunt
from marionette_env.wrappers import RecordEpisodes, SeparationCap

BRIEF = Hunt(time_limit_frames=24)


@pytest.fixture(autouse=True)
def minari_home(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


def sb3(count=3, **settings):
    return make_sb3_env(count, seed=0, device="cpu", **settings)


def test_seeds_have_64_bits():
    seeds = [5, 2**63 - 1, 2**63 + 5, 2**64 - 1]
    batch, actions = make_vec(4), random_actions(20, 4)
    batch.reset(seed=seeds)
    seen = play(batch, actions)
    assert len({each.tobytes() for each in seen[0]}) == 4
    single = make()
    single.reset(seed=seeds[-1])
    np.testing.assert_array_equal(play(single, actions[:, -1]), seen[:, -1])
    with pytest.raises(ValueError, match="seed must be"):
        single.reset(seed=2**64)


@pytest.mark.parametrize("mode", ["state", "control", "state+rgb"])
def test_minaris_collector_records_and_recovers_the_env(mode):
    rules = ["terrain_collider", SeparationCapRule(4.0)]
    env = minari.DataCollector(make(task=BRIEF, rules=rules, obs_mode=mode), record_infos=True)
    for options in (None, None, None, {"minari_autoseed": False}):
        env.reset(options=options)
        while not env.step(1)[2]:
            pass
    about = dict.fromkeys(("algorithm_name", "author", "code_permalink", "description"), "test")
    env.create_dataset("tests/mine-v0", author_email="test@example.com", eval_env=env.spec, **about)
    dataset = minari.load_dataset("tests/mine-v0")
    assert (dataset.total_steps, len(dataset[0].infos["is_success"])) == (24, 7)
    recovered = dataset.recover_environment()
    assert recovered.unwrapped.simulation.skeleton_engine.task == BRIEF
    if mode == "state":
        recovered.reset(seed=int(next(iter(dataset.storage.get_episode_metadata([0])))["seed"]))
        np.testing.assert_array_equal(play(recovered, [1] * 6), dataset[0].observations[1:])


@pytest.mark.parametrize(
    "build",
    [make, lambda **given: make_vec(1, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP, **given)],
    ids=["one", "batch"],
)
def test_a_spec_in_json_keeps_built_in_tasks_and_rules(build):
    env = build(
        task=Crests(time_limit_frames=50, metre_reward=0.5), rules=resolve_rules(EVERY_RULE)
    )
    spec = EnvSpec.from_json(env.spec.to_json())
    twin = gym.make(spec) if isinstance(env, gym.Env) else gym.make_vec(spec)
    for each in (env, twin):
        each.reset(seed=0)
    actions = np.ones((8, *env.action_space.shape), int)
    np.testing.assert_array_equal(play(env, actions), play(twin, actions))
    assert twin.unwrapped.simulation.skeleton_engine.task.metre_reward == 0.5


def test_a_users_task_never_comes_back_as_a_built_in_one():
    with pytest.raises(ValueError, match="names no built-in task"):
        gym.make(EnvSpec.from_json(make(task=Staggered()).spec.to_json()))


def test_an_export_keeps_the_settings_that_were_played_with(cli, tmp_path):
    env = RecordEpisodes(SeparationCap(make(task=BRIEF), 4.0), tmp_path / "played")
    env.reset(seed=0)
    seen = play(env, [1] * 6)
    for refused in ("a/mine-v0", "a/bc/mine-v0", "mine", "../up-v0", "ab//c-v0"):
        assert "no Minari id" in cli("export", "minari", tmp_path / "played", "--id", refused)
    cli("export", "minari", tmp_path / "played", "--id", "ab/cd/mine-v0")
    assert minari.namespace.list_local_namespaces() == ["ab", "ab/cd"]
    assert list(minari.list_local_datasets()) == ["ab/cd/mine-v0"]
    dataset = minari.load_dataset("ab/cd/mine-v0")
    recovered = dataset.recover_environment()
    recovered.reset(seed=0)
    np.testing.assert_allclose(play(recovered, [1] * 6), seen, atol=1e-6)
    np.testing.assert_allclose(dataset[0].observations[1:], seen, atol=1e-3)


def test_an_export_imports_nothing_that_a_recording_names(cli, recording, tmp_path):
    episode = recording[0]
    episode.info["arguments"] = {"task": "own_code:Brief", "rules": ["own_code:tire"]}
    Recording.create(tmp_path / "theirs", recording.world).append(episode)
    cli("export", "minari", tmp_path / "theirs")
    arguments = minari.load_dataset("marionette/theirs-v0").env_spec.kwargs
    assert (arguments["task"]["task"], "rules" in arguments) == ("hunt", False)


@pytest.mark.parametrize("error", [TypeError, ValueError])
def test_an_unknown_argument_is_the_type_error_that_torchrl_looks_for(error):
    with pytest.raises(error, match=r"unexpected keyword argument 'frameskip'.*'frame_skip'"):
        make(frameskip=1)


def test_call_and_attributes_are_as_on_gymnasiums_own_vector_env():
    given = {"device": "cpu", "render_mode": "rgb_array", "obs_mode": "control"}
    answers = []
    for mode in ("sync", "vector_entry_point"):
        envs = gym.make_vec(ENV_ID, 2, mode, **given)
        envs.reset(seed=0)
        envs.step(np.array([0, 13]))
        envs.set_attr("each", 0), envs.set_attr("each", [1, 2]), envs.set_attr("same", 7)
        names = ("each", "same", "commands", "action_space", "render_mode")
        methods = ("action_masks", "joints", "render", "render_rows")
        answers.append([*map(envs.get_attr, names), *map(envs.call, methods)])
        with pytest.raises(AttributeError):
            envs.call("missing")
    np.testing.assert_equal(*answers)


class Bonus(VectorWrapper):
    bonus = 0

    def doubled(self, extra=0):
        return 2 * self.bonus + extra

    def step(self, actions):
        seen, rewards, *others = self.env.step(actions)
        return seen, rewards + self.bonus, *others


def test_sb3_reaches_a_wrappers_attributes_and_reports_the_tasks_return():
    scaled = lambda env: TransformReward(env, lambda rewards: 10 * rewards)  # noqa: E731
    venv, plain = (
        sb3(task=BRIEF, wrappers=[Bonus, SeparationCap, scaled]),
        sb3(task=BRIEF, wrappers=[SeparationCap]),
    )
    venv.set_attr("bonus", 7)
    assert (
        venv.get_attr("bonus", [0, 2]) == venv.env_method("get_wrapper_attr", "bonus")[:2] == [7, 7]
    )
    assert venv.env_method("doubled", extra=1, indices=1) == [15]
    assert (venv.has_attr("bonus"), venv.has_attr("missing")) == (True, False)
    assert [venv.env_is_wrapped(kind)[0] for kind in (Bonus, SeparationCap)] == [True, True]
    assert not any(plain.env_is_wrapped(Bonus))
    with pytest.raises(ValueError, match="one value of"):
        venv.set_attr("bonus", 1, indices=0)
    with pytest.raises(ValueError, match="Make another env"):
        venv.set_attr("dynamics", "game")
    venv.reset(), plain.reset()
    for _ in range(6):
        (_, rewards, _, infos), (_, own, _, expected) = (
            e.step(np.ones(3, int)) for e in (venv, plain)
        )
        np.testing.assert_allclose(rewards, 10 * (own + 7), rtol=1e-6)
    assert infos[0]["episode"]["r"] == expected[0]["episode"]["r"] < 0


def test_env_method_gives_what_dummy_vec_env_gives():
    given = {"render_mode": "rgb_array", "obs_mode": "control"}
    answers = []
    for venv in (sb3(**given), DummyVecEnv([lambda: make(**given)] * 3)):
        venv.seed(0), venv.reset()
        names = ("action_masks", "joints", "render", "render_rows")
        answers.append([venv.env_method(name, indices=[2, 0]) for name in names])
        answers[-1] += [venv.get_attr(name, 1) for name in ("action_space", "commands")]
    np.testing.assert_equal(*answers)


@pytest.mark.parametrize("kind", [NormalizeObservation, NormalizeReward])
def test_gymnasiums_normalisers_point_to_vec_normalize(kind):
    with pytest.raises(ValueError, match="VecNormalize"):
        sb3(wrappers=[lambda env: SeparationCap(kind(env))])


@pytest.mark.parametrize("order", ["normalise", "stack", "normalise stack", "stack normalise"])
def test_a_policy_is_scored_on_what_it_was_trained_to_see(cli, order, tmp_path):
    venv, statistics = sb3(4, task="reach"), None
    for step in order.split():
        venv = VecFrameStack(venv, 3) if step == "stack" else (statistics := VecNormalize(venv))
    model, name = PPO("MlpPolicy", venv, n_steps=16, seed=0).learn(64), f"{tmp_path}/own.zip"
    model.save(name)
    if statistics:
        statistics.training = False
        statistics.save(tmp_path / "statistics.pkl")
    venv.seed(first_row_seed(Use.EVALUATION, 0))
    seen, returns = venv.reset(), {}
    while len(returns) < 4:
        seen, _, dones, infos = venv.step(model.predict(seen, deterministic=True)[0])
        returns = {row: infos[row]["episode"]["r"] for row in np.flatnonzero(dones)} | returns
    expected = pytest.approx(np.mean([*returns.values()]), abs=1e-3)
    assert (
        evaluate(model, episodes=4, vec_normalize=statistics, task="reach").mean_return == expected
    )
    assert evaluate(model, episodes=4, task="reach").mean_return == expected
    flags = ["--episodes", 4, "--task", "reach", "--dynamics", "learned"]
    bare = cli("evaluate", name, *flags)["mean_return"]
    assert "trained under VecNormalize" in cli.stderr
    assert (bare == expected) == (statistics is None)
    if statistics:
        assert (
            cli("evaluate", f"{name}+{tmp_path}/statistics.pkl", *flags)["mean_return"] == expected
        )
        assert evaluate(name, episodes=4, vec_normalize=venv, task="reach").mean_return == expected
        assert "holds no statistics" in cli("evaluate", f"{name}+{name}", *flags)


@pytest.mark.parametrize("view", [None, "control", "game"])
def test_render_has_the_size_and_view_asked_for(view):
    env = make(render_mode="rgb_array", image_size=256, render_view=view)
    env.reset(seed=0)
    expected = env.unwrapped.render_rows(0, view or "painted", 256 if view else 128)[0]
    np.testing.assert_array_equal(
        env.render(), expected if view else expected.repeat(2, 0).repeat(2, 1)
    )
