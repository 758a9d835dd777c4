"""An exported policy, in onnxruntime with neither torch nor Marionette, acts as the run's does."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import TINY_LEARN, fit_flat, make, run_python
from test_log_worlds import fitted, log

from marionette_env import learn
from marionette_env.agents import load_policy, policies, runs, train
from marionette_env.flat.source import Source

ALONE = """
    import json, sys
    import numpy as np, onnxruntime

    policy, actions = onnxruntime.InferenceSession(sys.argv[1]), []
    metadata = {k: json.loads(v) for k, v in policy.get_modelmeta().custom_metadata_map.items()}
    for episode in np.load(sys.argv[2]).values():
        memory = np.zeros((3, metadata["memory_size"]), np.float32)
        for seen in episode:
            given = {"observation": np.stack([seen] * 3), "memory": memory}
            action, memory = policy.run(None, given)
            actions.append(action[1].tolist())
    assert not {"torch", "marionette_env"} & set(sys.modules)
    print(json.dumps([metadata, actions]))
"""
SMALL = {"steps": 64, "num_envs": 2, "episodes": 0}
BRIEF = ["rollout_steps=8", "batch_size=16"]


def of_a_log(run):
    table = log(400, 0).assign(dial=lambda t: np.sin(np.arange(len(t))), pay=lambda t: -t["pump"])
    world = fitted(run.parent, table, actions=["pump", "dial"], reward="pay")
    train(run, world=world, changes=BRIEF, **SMALL)
    return make(world=world), {
        "observations": ["level", "demand"],
        "actions": ["pump", "dial"],
        "step_seconds": 60,
    }


def of_an_env(name, history):
    def trained(run):
        train(
            run, world=fit_flat(run.parent, name, 2, 400, history=history), changes=BRIEF, **SMALL
        )
        return gym.make(name, max_episode_steps=30), {"step_seconds": None}

    return trained


def of_learn(run):
    learn("Pendulum-v1", 150, run, changes=[*TINY_LEARN, "model.history=2"])
    return gym.make("Pendulum-v1"), {"actions": ["action"]}


def of_bodies(changes, **settings):
    def trained(run):
        train(run, changes=[*BRIEF, *changes], **SMALL, **settings)
        env = make(**settings, max_episode_steps=30)
        return env, {"choices": [*env.unwrapped.commands], "step_seconds": 0.2}

    return trained


RUNS = {
    "a log": of_a_log,
    "nested spaces": of_an_env("flat_envs:Nested-v0", 2),
    "a plain vector": of_an_env("CartPole-v1", 0),
    "learn": of_learn,
    "stacked states": of_bodies(["state_stack=2"]),
    "pixels": of_bodies([], obs_mode="rgb"),
}


def shaken(run):
    """A barely trained policy takes one action everywhere, which would prove little."""
    model, generator = runs.load_policy(run), torch.Generator().manual_seed(0)
    model.policy_kwargs["features_extractor_class"] = type(model.policy.features_extractor)
    layer = model.policy.action_net
    layer.weight.data.normal_(0, 2 / layer.in_features**0.5, generator=generator)
    layer.bias.data.zero_()
    if hasattr(head := model.policy.features_extractor, "head"):
        head.head[0].weight.data.normal_(0, 1, generator=generator)
    model.save(run / "policy.zip")


@pytest.mark.parametrize("kind", RUNS)
def test_an_exported_policy_acts_alike_through_whole_episodes(cli, kind, tmp_path):
    env, expected = RUNS[kind](run := tmp_path / "run")
    shaken(run)
    spaces = env.observation_space, env.action_space
    player = policies.Player(policies.load(load_policy(run)), *spaces, None, 0)
    columns = Source.of("it", *spaces, 1).columns_of if kind == "nested spaces" else np.array
    batched, episodes, actions = gym.vector.utils.batch_space(spaces[0], 1), [], []
    for seed in range(2):
        seen, ends = env.reset(seed=seed)[0], ()
        episodes.append([])
        while not any(ends):
            batch = gym.vector.utils.concatenate(spaces[0], [seen], batched.sample())
            actions.append(player.predict(batch, episode_start=[not ends])[0][0])
            episodes[-1].append(columns(seen).astype(np.uint8 if kind == "pixels" else np.float32))
            seen, _, *ends, _ = env.step(actions[-1])
    assert len(np.unique(actions, axis=0)) > 1

    metadata = cli("export", "policy", run, "--out", tmp_path / "policy.onnx")
    np.savez(tmp_path / "seen.npz", *episodes)
    done = run_python(ALONE, tmp_path / "policy.onnx", tmp_path / "seen.npz")
    assert done.returncode == 0, done.stderr
    stored, alone = json.loads(done.stdout)
    np.testing.assert_allclose(alone, actions, atol=1e-4)
    assert stored == metadata == metadata | expected
    assert kind == "pixels" or len(stored["observations"]) == len(episodes[0][0])
    assert b".py" not in (tmp_path / "policy.onnx").read_bytes()[:20_000]


def test_only_a_run_is_exported_and_only_to_an_onnx_file(cli, tmp_path):
    assert "No run at" in cli("export", "policy", tmp_path, "--out", tmp_path / "policy.onnx")
    assert "must end in .onnx" in cli("export", "policy", tmp_path, "--out", tmp_path / "log.csv")
