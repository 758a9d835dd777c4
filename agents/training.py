"""Trains a policy in a model and scores it, as ``marionette train`` does."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from marionette_env.agents import ppo, run_settings, runs
from marionette_env.agents.scoring import Scores, scores_in
from marionette_env.agents.seeds import MAX_EPISODES
from marionette_env.checks import whole_number
from marionette_env.configs import with_changes
from marionette_env.engine.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.flat import FlatWorld, load_any_world
from marionette_env.flat.known_reward import require_reward
from marionette_env.flat.real_env import import_needed
from marionette_env.flat.true_env import MAX_COPIES
from marionette_env.isolation import isolated
from marionette_env.trust import Finding, check_goal, check_world, return_findings, verdict_of
from marionette_env.wording import counted


@dataclass
class Trained:
    """What ``train`` gives."""

    steps: int
    seconds: float  # of training, with any before a resume
    scores: Scores  # with no place, if scoring was left out or training was stopped
    # In a flat world: what the trust check found in the model, and in the policy if it was scored.
    findings: list[Finding] | None = None

    @property
    def verdict(self) -> str | None:
        """In a flat world: "sound", "doubtful" or "unsound"."""
        return None if self.findings is None else verdict_of(self.findings)


@isolated
def train(
    out: str | os.PathLike[str] = "runs/ppo",
    *,
    preset: str | None = None,
    changes: Sequence[str] = (),
    steps: int | None = None,
    num_envs: int | None = None,
    seed: int | None = None,
    episodes: int = 200,
    score_split: str | None = None,
    real_envs: int = 1,
    device: str = "auto",
    learner_device: str = "auto",
    allow_import: bool = False,
    should_stop: Callable[[], bool] = lambda: False,
    after_training: Callable[[], object] = lambda: None,
    **env_arguments: Any,
) -> Trained:
    """Train PPO into the run folder ``out``, or resume the run there, and then score it.

    ``env_arguments`` are the fields of ``Settings``, with code of your own as "module:name".
    ``changes`` are those of ``--set``, such as ``["gamma=0.9"]``, and are applied last. The other
    arguments are the command's flags. Once ``should_stop()`` is true, the run is saved, and not
    scored. ``after_training()`` is called between the last save and the scoring.
    """
    if keys := env_arguments.keys() & runs.PPOConfig.model_fields.keys():
        key = min(keys)
        raise TypeError(f'{key} is a key of the preset. Write changes=["{key}=VALUE"].')
    if world := env_arguments.get("world"):
        load_any_world(world)  # a wrong path would otherwise be taken for a world of bodies
    folder = Path(out)
    stored = runs.read_run(folder) if runs.is_run(folder) else None
    sizes = {name: n for name, n in {"steps": steps, "num_envs": num_envs}.items() if n is not None}
    chosen = _choose_preset(stored, folder, preset, changes, env_arguments, sizes)
    settings = runs.settings_for(stored, folder, chosen.env | env_arguments, allow_import)
    settings = run_settings.lasting(settings)
    if isinstance(opened := load_any_world(settings.world), FlatWorld):
        require_reward(opened.source, settings.task)
    seed = seed if seed is not None else stored.seed if stored else 0

    to_score = replace(settings, split=score_split or settings.split, device=device)
    whole_number("real_envs", real_envs, 1, MAX_COPIES)
    if whole_number("episodes", episodes, 0, MAX_EPISODES):
        _prepare_scoring(to_score, episodes, allow_import)
    where = f"{folder}. Curves: {folder / 'tensorboard'}"
    if not (is_done := stored and stored.steps_done >= chosen.steps):
        print(f"{'Resuming' if stored else 'Training'} {where}", file=sys.stderr)
    run = ppo.train_run(folder, chosen.ppo, settings, seed, device, should_stop, learner_device)
    if is_done:  # only now is it known that the settings are the run's own
        advice = "raise --steps to go on, or choose another --out"
        print(f"Already trained ({advice}): {where}", file=sys.stderr)
    after_training()

    places = run_settings.places(to_score) if episodes and not should_stop() else {}
    scores = scores_in(places, str(folder), to_score, episodes, seed, real_envs)
    findings = None if should_stop() else findings_in(settings, scores)
    return Trained(run.steps_done, run.seconds, scores, findings)


def findings_in(settings: Settings, scores: Scores) -> list[Finding] | None:
    """In a flat world's model, and in the policy that has these ``scores``."""
    world = load_any_world(settings.world)
    if not isinstance(world, FlatWorld) or settings.dynamics == "game":
        return None
    found = check_world(world)["findings"]
    # A known reward takes the place of the learned one, and of its faults.
    found = scores.findings + [f for f in found if not (settings.task and f["column"] == "reward")]
    found = check_goal(world, settings) + found
    if scores.disagreement and scores.random_return is not None:
        returns = (scores.by_place[place].mean_return for place in ("learned", "game"))
        found += return_findings(next(returns), next(returns), scores.random_return)
    return sorted(found, key=lambda each: each["level"] != "unsound")


def _choose_preset(
    stored: runs.Run | None,
    folder: Path,
    name: str | None,
    changes: Sequence[str],
    env_arguments: Mapping[str, Any],
    sizes: dict[str, int],
) -> runs.Preset:
    """A run's own unless one is named, and for a new run the one that suits its env."""
    if stored and name is None:
        return runs.Preset.parse(with_changes(dict(stored.ppo) | sizes, changes), folder)
    kept = (
        {key: getattr(stored.env, key) for key in ("world", "obs_mode", "fields")} if stored else {}
    )
    return runs.choose_preset(name, changes, kept | dict(env_arguments), **sizes)


def _prepare_scoring(settings: Settings, episodes: int, allow_import: bool) -> None:
    """Before training, refuse what cannot be scored, and say what it will cost in real steps."""
    import_needed(settings.world, allow_import)
    last = [*run_settings.places(settings).values()][-1]
    with closing(Simulation(1, replace(settings, dynamics=last, device="cpu"))) as simulation:
        if simulation.real:
            limit = simulation.real.max_episode_steps
            most = f", or up to {counted(limit * episodes, 'step')}," if limit else ""
            print(
                f"Scoring will take {counted(episodes, 'episode')}{most} in the real env. "
                "--episodes changes that, and 0 leaves it out.",
                file=sys.stderr,
            )
