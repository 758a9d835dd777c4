"""One loader takes any policy of SB3 or sb3-contrib, or a function, in every kind of world."""

import base64
import json
import pickle
import subprocess
import sys
import zipfile
from dataclasses import replace
from functools import partial

import flat_envs
import gymnasium as gym
import numpy as np
import pytest
from helpers import fit_flat
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from stable_baselines3.sac.policies import SACPolicy

from marionette_env import make_sb3_env
from marionette_env.agents import policies, runs, score_policy
from marionette_env.agents.evaluation import evaluate
from marionette_env.agents.flat_collection import record_env
from marionette_env.agents.pretrained import load_pretrained
from marionette_env.agents.seeds import Use, first_row_seed
from marionette_env.cli.evaluate import describe_scores

pytestmark = pytest.mark.filterwarnings("ignore:.*raw observations")
SEEDED = {"seed": 0}
OFF_POLICY = SEEDED | {"buffer_size": 1}


class OwnPolicy(SACPolicy):
    pass


MAKERS = {
    "A2C": ("Slider", partial(A2C, "MlpPolicy", **SEEDED)),
    "ARS": ("Slider", partial(ARS, "MlpPolicy", zero_policy=False, **SEEDED)),
    "CrossQ": ("Slider", partial(CrossQ, "MlpPolicy", **OFF_POLICY)),
    "DDPG": ("Slider", partial(DDPG, "MlpPolicy", **OFF_POLICY)),
    "DQN": ("Masked", partial(DQN, "MlpPolicy", **OFF_POLICY)),
    "gSDE": ("Slider", partial(PPO, "MlpPolicy", use_sde=True, **SEEDED)),
    "QRDQN": ("Masked", partial(QRDQN, "MlpPolicy", **OFF_POLICY)),
    "SAC with gSDE": ("Slider", partial(SAC, "MlpPolicy", use_sde=True, **OFF_POLICY)),
    "subclass": ("Slider", partial(SAC, OwnPolicy, **OFF_POLICY)),
    "TD3": ("Slider", partial(TD3, "MlpPolicy", **OFF_POLICY)),
    "TQC": ("Slider", partial(TQC, "MlpPolicy", **OFF_POLICY)),
    "TRPO": ("Masked", partial(TRPO, "MlpPolicy", **SEEDED)),
}


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    return fit_flat(tmp_path_factory.mktemp("masked"), "flat_envs:Masked-v0", 1)


def saved(model, folder):
    model.save(folder / "agent.zip")
    return str(folder / "agent.zip")


def plain_loop(model, envs, episodes):
    """The mean return over the episodes that ``evaluate`` plays, by SB3's own means."""
    total = 0
    for episode in range(episodes):
        envs.seed(first_row_seed(Use.EVALUATION, 0) + episode)
        seen, state, done = envs.reset(), None, [False]
        while not done[0]:
            actions, state = model.predict(seen, state, deterministic=True)
            seen, rewards, done, _ = envs.step(actions)
            total += rewards[0]
    return total / episodes


@pytest.mark.parametrize("name", MAKERS)
def test_any_zip_plays_as_it_does_in_sb3_and_samples_when_it_records(
    name, tmp_path, slider, masked
):
    env_name, make = MAKERS[name]
    envs = DummyVecEnv([partial(gym.make, f"{env_name}-v0")])
    path = saved(model := make(envs), tmp_path)
    score = evaluate(
        path, world=slider if env_name == "Slider" else masked, dynamics="game", episodes=2
    )
    assert score.mean_return == pytest.approx(plain_loop(model, envs, 2), rel=1e-4)
    player = policies.Player(
        policies.load(path), envs.observation_space, envs.action_space, None, 0
    )
    actions = [player.predict(np.float32([[0.3, 2]]), deterministic=False)[0] for _ in range(60)]
    assert len(np.unique(actions)) > 1


def test_a_maskable_policy_gets_the_envs_masks(tmp_path, masked, cli):
    path = saved(MaskablePPO("MlpPolicy", gym.make("Masked-v0"), **SEEDED), tmp_path)
    data = record_env(tmp_path / "steps", "Masked-v0", 50, {path: 1}).transitions
    assert (data.actions == data.observations[:, 1] % 3).all()
    obeying = evaluate(lambda seen: int(seen[1] % 3), world=masked, dynamics="game", episodes=2)
    assert evaluate(path, world=masked, dynamics="game", episodes=2) == obeying
    path = saved(MaskablePPO("MlpPolicy", make_sb3_env(2), **SEEDED), tmp_path)
    assert cli("evaluate", path, "--episodes", 1, "--dynamics", "game")["episodes"] == 1


@pytest.mark.parametrize("kind", ["recurrent", "stack", "stack of normalised"])
def test_memory_and_statistics_begin_afresh_in_each_episode(kind, tmp_path, slider, monkeypatch):
    envs = DummyVecEnv([partial(gym.make, "Slider-v0")])
    envs = VecFrameStack(envs, 3) if kind == "stack" else envs
    envs = statistics = VecNormalize(envs, norm_reward=False)
    envs = VecFrameStack(envs, 3) if kind == "stack of normalised" else envs
    algorithm = (
        partial(RecurrentPPO, "MlpLstmPolicy") if kind == "recurrent" else partial(PPO, "MlpPolicy")
    )
    model = algorithm(envs, n_steps=64, n_epochs=1, **SEEDED).learn(64)
    model.policy.action_net.weight.data *= 100
    statistics.training = False
    statistics.save(tmp_path / "statistics.pkl")
    name = f"{saved(model, tmp_path)}+{tmp_path / 'statistics.pkl'}"
    score = evaluate(name, world=slider, dynamics="game", episodes=3)
    assert score.mean_return == pytest.approx(plain_loop(model, envs, 3), rel=1e-4)

    starts, predict = [], type(model).predict
    spy = lambda self, seen, state=None, episode_start=None, deterministic=False: (  # noqa: E731
        starts.append(episode_start[0]) or predict(self, seen, state, episode_start, deterministic)
    )
    monkeypatch.setattr(type(model), "predict", spy)
    data = record_env(tmp_path / "steps", "Slider-v0", 100, {name: 1}).transitions
    assert starts == data.begins.tolist()


def test_a_zip_without_its_statistics_is_warned_of_in_a_flat_world_too(tmp_path, slider):
    path = saved(PPO("MlpPolicy", gym.make("Slider-v0"), **SEEDED), tmp_path)
    with pytest.warns(UserWarning, match="If it was trained under VecNormalize"):
        evaluate(path, world=slider, episodes=1)


@pytest.mark.parametrize(("module", "remedy"), [("gym.spaces", "gym shimmy"), ("theirs", "folder")])
def test_a_zip_that_needs_a_missing_module_names_it(cli, tmp_path, slider, module, remedy):
    path = saved(PPO("MlpPolicy", gym.make("Slider-v0"), **SEEDED), tmp_path)
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(tmp_path / "old.zip", "w") as old:
        data = json.loads(archive.read("data"))
        named = pickle.GLOBAL + f"{module}\nBox\n".encode() + pickle.STOP
        data["action_space"][":serialized:"] = base64.b64encode(named).decode()
        for name in archive.namelist():
            old.writestr(name, json.dumps(data) if name == "data" else archive.read(name))
    message = cli("evaluate", tmp_path / "old.zip", "--world", slider)
    assert remedy in message
    assert "damaged" not in message


def test_a_policy_of_another_env_is_refused(cli, tmp_path):
    path = saved(PPO("MlpPolicy", "CartPole-v1", **SEEDED), tmp_path)
    words = ["record", "--env", "Slider-v0", "--players", path, "--out", tmp_path / "out"]
    assert "acts in Discrete(2), but this env in Box" in cli(*words)


def test_a_runs_policy_loads_with_sb3_alone(cli, tmp_path):
    cli("train", "--out", tmp_path, "--steps", 64, "--num-envs", 2, "--episodes", 0)
    seen = make_sb3_env(8, seed=0).reset()
    np.save(tmp_path / "seen.npy", seen)
    script = (
        "import sys; sys.modules['marionette_env'] = None\n"
        "import numpy, torch; from stable_baselines3 import PPO\n"
        "policy = PPO.load('policy.zip').policy\n"
        "print(policy.predict_values(torch.tensor(numpy.load('seen.npy'))).sum().item())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    policy = runs.load_policy(tmp_path).policy
    expected = policy.predict_values(policy.obs_to_tensor(seen)[0]).sum().item()
    assert float(printed) == pytest.approx(expected)


def stand(observation):
    return 0


def test_a_function_plays_in_every_kind_of_world(cli, slider, tmp_path):
    short = {"episodes": 2, "dynamics": "game", "frame_skip": 200}
    assert evaluate(stand, **short) == evaluate("idle", **short)
    cli("record", "--players", "test_policies:stand", "--episodes", 1, "--out", tmp_path)
    assert cli.status == 0
    named = cli("evaluate", "flat_envs:to_the_goal", "--world", slider, "--episodes", 2)
    given = evaluate(flat_envs.to_the_goal, world=slider, episodes=2)
    assert given.mean_return == named["learned"]["mean_return"] > 20
    with pytest.raises(ValueError, match="is of type int"):
        evaluate(3)


@pytest.mark.parametrize(
    "wrapper",
    [Monitor, gym.wrappers.NormalizeReward, partial(gym.wrappers.TimeLimit, max_episode_steps=5)],
)
def test_a_single_envs_wrapper_is_told_from_a_vector_envs(slider, wrapper):
    with pytest.raises(ValueError, match=r"gymnasium\.wrappers\.vector"):
        make_sb3_env(2, world=slider, wrappers=[wrapper])


def test_fields_in_another_order_are_refused(cli, tmp_path):
    fields = list(make_sb3_env(1).observation_fields)
    cli("train", "--out", tmp_path, "--steps", 64, "--num-envs", 2, "--episodes", 0)
    own = PPO("MlpPolicy", VecNormalize(make_sb3_env(2)), **SEEDED)
    for policy in ("pretrained", load_pretrained(), tmp_path, tmp_path / "policy.zip", own):
        with pytest.raises(ValueError, match="in that order"):
            evaluate(policy, episodes=1, fields=fields[::-1])
        assert evaluate(policy, episodes=1, fields=fields, frame_skip=600).episodes == 1


def test_one_episode_gives_no_interval_and_no_verdict(cli, slider):
    figures = cli("evaluate", "random", "--world", slider, "--episodes", 1)
    assert (figures["worlds_disagree"], figures["game"]["return_interval"]) == (False, None)
    scores = score_policy("random", 1, world=slider)
    scores.by_place["game"] = replace(scores.by_place["game"], mean_return=-0.00412)
    assert "real env: -0.00412 over 1 episode, length" in describe_scores(scores)


def test_a_box_of_integers_gets_whole_actions(tmp_path):
    path = saved(PPO("MlpPolicy", gym.make("Notched-v0"), **SEEDED), tmp_path)
    actions = record_env(
        tmp_path / "steps", "Notched-v0", 60, {path: 1, "ppo": 1}
    ).transitions.actions
    assert actions.equal(actions.round())
    assert len(actions.unique()) > 1
