"""The bundled policy for the hunt. It is kept as safetensors, so loading it unpickles nothing."""

from pathlib import Path

import torch
from stable_baselines3 import PPO

from marionette_env import storage
from marionette_env.agents import runs
from marionette_env.agents.learner import untrained_model
from marionette_env.envs.sb3 import make_sb3_env

POLICY_PATH = Path(__file__).with_name("hunt.safetensors")


def load_pretrained(path: Path = POLICY_PATH) -> PPO:
    """An SB3 model, trained in the learned world on state observations."""
    weights, header = storage.read_tensors(path, "policy")
    config = runs.Run.parse(header, f"{path} is damaged").ppo.model_copy(update={"num_envs": 1})
    with torch.random.fork_rng(devices=[]):
        model = untrained_model(make_sb3_env(1, device="cpu", fused=False), config, seed=None)
    model.policy.load_state_dict(weights)
    return model


def export_run(folder: Path, path: Path = POLICY_PATH) -> None:
    """Make the policy of the run in ``folder`` the bundled one."""
    weights = runs.load_policy(folder).policy.state_dict()
    storage.write_tensors(path, "policy", weights, runs.read_run(folder).model_dump(mode="json"))
