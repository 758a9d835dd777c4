"""Trains stable-baselines3's PPO in the batched env, resumably."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.utils import LinearSchedule
from tqdm import tqdm

from marionette_env import storage
from marionette_env.agents import runs
from marionette_env.agents.features import StandardisedFields
from marionette_env.agents.runs import EnvConfig, PPOConfig, Run
from marionette_env.agents.seeds import MAX_EPISODES, Use, first_row_seed
from marionette_env.checks import one_of
from marionette_env.envs.sb3 import MarionetteVecEnv, make_sb3_env

CHECKPOINT_SECONDS = 20
CALIBRATION_STEPS = 24
STATISTICS_EPISODES = 300


def train(
    folder: Path,
    config: PPOConfig,
    env_config: EnvConfig,
    seed: int = 0,
    device: str = "auto",
    should_stop: Callable[[], bool] = lambda: False,
) -> Run:
    """Train into ``folder``, or go on with the run there, until it is done or ``should_stop()``.

    ``device`` is the env's. The policy stays on the CPU, where a small MLP is fastest.
    """
    first_seed = first_row_seed(Use.TRAINING, seed)
    env = make_sb3_env(config.num_envs, device=device, **env_config.model_dump())
    made_in: dict[str, Any] = {
        "world_hash": env.world.hash,
        "precision": env.simulation.engine.precision,
    }
    run = _resumed(folder, Run(seed=seed, ppo=config, env=env_config, **made_in))
    if run.finished:
        return run
    if (folder / runs.POLICY_FILE).exists():
        model = runs.load_policy(folder, env=env, seed=(seed + run.steps_done) % 2**32)
    else:
        env.seed(first_seed)
        model = new_model(env, config, seed)
    runs.write_run(folder, run)
    # A resumed run plays other episodes than its first sitting did.
    env.seed(first_seed + model.num_timesteps % (MAX_EPISODES - config.num_envs))
    model.set_logger(configure(str(folder / "tensorboard"), ["tensorboard"]))

    with tqdm(total=config.steps, initial=model.num_timesteps, unit="step", mininterval=1) as bar:
        keeper = _RunKeeper(folder, run, bar, should_stop)
        model.learn(config.steps - model.num_timesteps, keeper, reset_num_timesteps=False)
    model.logger.dump(model.num_timesteps)
    model.logger.close()
    return keeper.run


def _resumed(folder: Path, wanted: Run) -> Run:
    """``wanted``, with the progress of the run in ``folder``. Only its length may differ."""
    if not runs.is_run(folder):
        if storage.holds_files(folder):
            raise ValueError(f"{folder} holds files that are not a run. Choose another --out.")
        return wanted
    stored = runs.read_run(folder)
    before, now = (
        {"seed": run.seed, **dict(run.env), "world": run.world_hash, **dict(run.ppo), "steps": None}
        for run in (stored, wanted)
    )
    for name, value in before.items():
        if value != now[name]:
            raise ValueError(
                f"{folder} holds a run with {name} {value!r}, not {now[name]!r}. Resume it with "
                "its own settings, or choose another --out."
            )
    if stored.steps_done and not (folder / runs.POLICY_FILE).exists():
        raise ValueError(
            f"{folder / runs.POLICY_FILE} is missing. Restore it, or choose another --out."
        )
    return wanted.model_copy(update={"steps_done": stored.steps_done, "seconds": stored.seconds})


def new_model(env: MarionetteVecEnv, config: PPOConfig, seed: int) -> PPO:
    """With its inputs standardised on some random play."""
    random_commands = np.random.default_rng(seed).integers(
        len(env.commands), size=(CALIBRATION_STEPS, env.num_envs)
    )
    samples = np.concatenate([env.reset(), *(env.step(each)[0] for each in random_commands)])
    model = untrained_model(env, config, seed)
    assert isinstance(model.policy.features_extractor, StandardisedFields)
    model.policy.features_extractor.calibrate(samples)
    return model


def untrained_model(env: MarionetteVecEnv, config: PPOConfig, seed: int | None) -> PPO:
    fields = env.observation_fields
    for name in config.ignored_fields:
        one_of("observation field", name, fields)
    kept = [field for name, field in fields.items() if name not in config.ignored_fields]
    if not kept:
        raise ValueError("ignored_fields names every field. Leave the policy something to see.")
    return PPO(
        "MlpPolicy",
        env,
        learning_rate=LinearSchedule(config.learning_rate, 0.0, 1.0),
        n_steps=config.rollout_steps,
        batch_size=min(config.batch_size, config.rollout_steps * config.num_envs),
        n_epochs=config.epochs,
        gamma=config.gamma,
        gae_lambda=config.gae_lambda,
        clip_range=config.clip_range,
        ent_coef=config.entropy_coefficient,
        stats_window_size=STATISTICS_EPISODES,
        policy_kwargs={
            "net_arch": list(config.hidden_sizes),
            "activation_fn": torch.nn.ReLU,
            "features_extractor_class": StandardisedFields,
            "features_extractor_kwargs": {
                "columns": [column for field in kept for column in range(field.start, field.stop)]
            },
        },
        seed=seed,
        device="cpu",
    )


class _RunKeeper(BaseCallback):
    """Shows progress, and saves the run now and then and when training stops."""

    def __init__(self, folder: Path, run: Run, bar: tqdm, should_stop: Callable[[], bool]) -> None:
        super().__init__()
        self.folder, self.run, self.bar, self.should_stop = folder, run, bar, should_stop
        self.saved_at = time.monotonic()

    def _on_step(self) -> bool:
        self.bar.update(min(self.model.num_timesteps, self.bar.total) - self.bar.n)
        return not self.should_stop()

    def _on_rollout_start(self) -> None:
        if wins := self.model.ep_success_buffer:
            self.bar.set_postfix(wins=f"{np.mean(wins):.0%}", refresh=False)
        if time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
            self._save()

    def _on_training_end(self) -> None:
        self._save()

    def _save(self) -> None:
        assert isinstance(self.model, PPO)
        now = time.monotonic()
        seconds, self.saved_at = self.run.seconds + now - self.saved_at, now
        progress = {"steps_done": self.model.num_timesteps, "seconds": round(seconds, 1)}
        self.run = self.run.model_copy(update=progress)
        runs.save_policy(self.folder, self.model)
        runs.write_run(self.folder, self.run)
