"""Trains stable-baselines3's PPO in the batched env, resumably."""

import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure
from tqdm import tqdm

from marionette_env import writing
from marionette_env.agents import flat_learner, learner, run_settings, runs
from marionette_env.agents.runs import CurvePoint, PPOConfig, Run
from marionette_env.agents.seeds import MAX_EPISODES, Use, first_row_seed
from marionette_env.configs import with_changes
from marionette_env.engine.settings import Settings
from marionette_env.envs.sb3 import MarionetteVecEnv, make_sb3_env
from marionette_env.envs.simulation import Simulation
from marionette_env.flat import FlatWorld, is_flat
from marionette_env.isolation import isolated
from marionette_env.plugins import names_code
from marionette_env.progress import progress_bar

CHECKPOINT_SECONDS = 20
CURVE_POINTS = 50


@isolated
def train_run(
    folder: Path,
    config: PPOConfig,
    settings: Settings,
    seed: int = 0,
    device: str = "auto",
    should_stop: Callable[[], bool] = lambda: False,
    learner_device: str = "auto",
) -> Run:
    """Train into ``folder``, or go on with the run there, until it is done or ``should_stop()``.

    ``device`` is the env's, and ``learner_device`` the policy's.
    """
    with writing.locked(folder):
        return _train_locked(folder, config, settings, seed, device, should_stop, learner_device)


def _train_locked(
    folder: Path,
    config: PPOConfig,
    settings: Settings,
    seed: int,
    device: str,
    should_stop: Callable[[], bool],
    learner_device: str,
) -> Run:
    first_seed = first_row_seed(Use.TRAINING, seed)
    settings = run_settings.lasting(settings)
    env = make_sb3_env(config.num_envs, **vars(replace(settings, device=device)))
    made_in: dict[str, Any] = {
        "world_hash": env.world.hash,
        "precision": env.simulation.engine.precision,
    }
    is_painted = env.simulation.engine.has_pixels and env.simulation.settings.view == "painted"
    if is_painted and not names_code(settings.painter):
        made_in["painter_hash"] = env.world.painter_hash
    ancestors = env.world.ancestors if isinstance(env.world, FlatWorld) else ()
    run = resumed(folder, Run(seed=seed, ppo=config, env=settings, **made_in), ancestors)
    if run.finished:
        return run
    learner_device = learner.policy_device(env, learner_device)
    teacher = None
    if config.teacher_steps:
        learner.untrained_model(env, config, None)  # what it refuses should not wait for a teacher
        preset = _teachers_preset(run)
        runs.write_run(folder, run)
        teachers = _train_teacher(folder / runs.TEACHER_FOLDER, run, preset, device, should_stop)
        if not teachers.finished:
            return run
        teacher = runs.load_policy(folder / runs.TEACHER_FOLDER)
        print("Training the pixel policy to imitate the teacher.", file=sys.stderr)
        run = run if run.steps_done else run.model_copy(update={"seconds": teachers.seconds})
    print(f"The env runs on {env.device}, and the policy on {learner_device}.", file=sys.stderr)
    if (folder / runs.POLICY_FILE).exists():
        model = _stored_model(folder, run, env, learner_device)
    else:
        env.seed(first_seed)
        model = learner.new_model(env, config, seed, learner_device)
    runs.write_run(folder, run)
    # A resumed run plays other episodes than its first sitting did.
    env.seed(first_seed + model.num_timesteps % (MAX_EPISODES - config.num_envs))
    model.set_logger(configure(str(folder / "tensorboard"), ["tensorboard"]))

    shown = {"unit": "step", "mininterval": 1, "leave": None, "delay": 0}
    with progress_bar(total=config.steps, initial=model.num_timesteps, **shown) as bar:
        keeper = _RunKeeper(folder, run, env.simulation, bar, should_stop)
        callbacks = [*learner.supervision(env, config, teacher), keeper]
        try:
            model.learn(config.steps - model.num_timesteps, callbacks, reset_num_timesteps=False)
        except ValueError as error:
            if not re.search("Expected parameter (logits|loc|scale)", str(error)):
                raise
            raise ValueError(
                f"The policy became NaN at step {model.num_timesteps:,}. Train again into another "
                "--out, with a lower learning_rate."
            ) from None
    model.logger.dump(model.num_timesteps)
    model.logger.close()
    return keeper.run


def _stored_model(folder: Path, run: Run, env: MarionetteVecEnv, device: str) -> PPO:
    config, seed, world = run.ppo, (run.seed + run.steps_done) % 2**32, env.world
    if isinstance(world, FlatWorld) and world.ancestors:
        new = learner.untrained_model(env, config, seed, device)
        if moved := flat_learner.moved(runs.load_policy(folder), new, world):
            return moved
    seen = learner.as_learnt_from(env, config, run.steps_done)
    model = runs.load_policy(folder, device, learner.algorithm(config), env=seen, seed=seed)
    return flat_learner.with_tried_choices(model, world) if isinstance(world, FlatWorld) else model


def _teachers_preset(pupil: Run) -> PPOConfig:
    changes, env = pupil.ppo.teacher_changes, vars(pupil.env) | {"obs_mode": "state"}
    sizes = {"steps": pupil.ppo.teacher_steps, "state_stack": 1}
    try:
        if with_changes({}, changes).keys() & {"env", *sizes, "teacher_steps"}:
            raise ValueError(
                "The teacher has its pupil's env, one state at a time, and teacher_steps."
            )
        return runs.choose_preset(None, changes, env, **sizes).ppo
    except ValueError as error:
        raise ValueError(f"Correct teacher_changes. {error}") from None


def _train_teacher(
    folder: Path, pupil: Run, preset: PPOConfig, device: str, should_stop: Callable[[], bool]
) -> Run:
    """In the pupil's env, but on its state observations."""
    env = replace(pupil.env, obs_mode="state")
    if not (runs.is_run(folder) and runs.read_run(folder).finished):
        print(f"Training the teacher first, in {folder}.", file=sys.stderr)
    return train_run(folder, preset, env, pupil.seed, device, should_stop)


def resumed(folder: Path, wanted: Run, ancestors: Sequence[str] = ()) -> Run:
    """``wanted``, with the progress of the run in ``folder``. Only its length may differ, and its
    world, if the stored one is among that world's ``ancestors``."""
    if not runs.is_run(folder):
        if writing.holds_files(folder):
            raise ValueError(f"{folder} holds files that are not a run. Choose another --out.")
        return wanted
    stored = runs.read_run(folder)
    before, now = (
        {"seed": run.seed, **vars(run.env), "world": run.world_hash, **dict(run.ppo), "steps": None}
        for run in (stored, wanted)
    )
    for name, value in before.items():
        if value == now[name] or (name == "world" and value in ancestors):
            continue
        remedy = "Resume it with its own settings, or choose another --out."
        if name == "world" and is_flat(wanted.env.world):
            remedy += " It can go on in a world that was fitted with --start-from its own."
        raise ValueError(f"{folder} holds a run with {name} {value!r}, not {now[name]!r}. {remedy}")
    if stored.steps_done and not (folder / runs.POLICY_FILE).exists():
        raise ValueError(
            f"{folder / runs.POLICY_FILE} is missing. Restore it, or choose another --out."
        )
    progress = {name: getattr(stored, name) for name in ("steps_done", "seconds", "curve")}
    run, teacher = wanted.model_copy(update=progress), folder / runs.TEACHER_FOLDER
    if run.ppo.teacher_steps and run.steps_done and not run.finished and not runs.is_run(teacher):
        raise ValueError(f"{teacher} is missing. Restore the teacher, or choose another --out.")
    return run


class _RunKeeper(BaseCallback):
    """Shows progress, keeps the learning curve, and saves the run now and then and at the end."""

    def __init__(
        self,
        folder: Path,
        run: Run,
        simulation: Simulation,
        bar: tqdm,
        should_stop: Callable[[], bool],
    ) -> None:
        super().__init__()
        self.folder, self.run, self.bar, self.should_stop = folder, run, bar, should_stop
        self.simulation, self.saved_at = simulation, time.monotonic()
        self.began_at = self.saved_at - run.seconds
        self.curve, self.endings = list(run.curve), list[tuple[float, bool]]()

    def _on_training_start(self) -> None:
        learner.hasten(self.model, self.run.ppo)
        flat_learner.stagger(self.simulation, self.run.seed)

    def _on_step(self) -> bool:
        for row in np.flatnonzero(self.locals["dones"]):
            info = self.locals["infos"][row]
            self.endings.append((info["episode"]["r"], info.get("is_success", False)))
        self.bar.update(min(self.model.num_timesteps, self.run.ppo.steps) - self.bar.n)
        return not self.should_stop()

    def _on_rollout_start(self) -> None:
        if wins := self.model.ep_success_buffer:
            self.bar.set_postfix(wins=f"{np.mean(wins):.0%}", refresh=False)
        if self.run.ppo.critic_steps:
            learner.hold_actor(self.model, self.model.num_timesteps < self.run.ppo.critic_steps)
        since = self.model.num_timesteps - (self.curve[-1].steps if self.curve else 0)
        if since >= self.run.ppo.steps / CURVE_POINTS:
            self._add_point()
        if time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
            self._save()

    def _on_training_end(self) -> None:
        self._add_point()
        self._save()

    def _add_point(self) -> None:
        if self.endings:
            mean_return, success_rate = np.mean(self.endings, 0).round(4).tolist()
            point = CurvePoint(
                steps=self.model.num_timesteps,
                seconds=round(time.monotonic() - self.began_at, 1),
                episodes=len(self.endings),
                mean_return=mean_return,
                success_rate=success_rate,
            )
            self.curve.append(point)
            self.endings = []

    def _save(self) -> None:
        assert isinstance(self.model, PPO)
        self.saved_at = time.monotonic()
        progress = {
            "steps_done": self.model.num_timesteps,
            "seconds": round(self.saved_at - self.began_at, 1),
            "curve": tuple(self.curve),
        }
        self.run = self.run.model_copy(update=progress)
        runs.save_policy(self.folder, self.model)
        runs.write_run(self.folder, self.run)
