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
from marionette_env.configs import with_changes
from marionette_env.engine.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.flat.real_env import import_needed
from marionette_env.isolation import isolated
from marionette_env.wording import counted


@dataclass
class Trained:
    """What ``train`` gives."""

    steps: int
    seconds: float  # of training, with any before a resume
    scores: Scores  # with no place, if scoring was left out or training was stopped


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
    **settings: Any,
) -> Trained:
    """Train PPO into the run folder ``out``, or resume the run there, and then score it.

    ``settings`` are those of ``gym.make``, with code of your own as "module:name". ``changes`` are
    "KEY=VALUE", and the other arguments are the command's flags. Once ``should_stop()`` is true,
    the run is saved, and not scored.
    """
    folder = Path(out)
    stored = runs.read_run(folder) if runs.is_run(folder) else None
    sizes = {name: n for name, n in {"steps": steps, "num_envs": num_envs}.items() if n is not None}
    recipe = _recipe(stored, folder, preset, changes, settings, sizes)
    chosen = runs.settings_for(stored, folder, recipe.env | settings, allow_import)
    chosen = run_settings.lasting(chosen)
    seed = seed if seed is not None else stored.seed if stored else 0

    scoring = replace(chosen, split=score_split or chosen.split, device=device)
    if episodes:
        _prepare_scoring(scoring, episodes, allow_import)
    if stored and stored.steps_done >= recipe.steps:
        action = "Already trained (raise --steps to go on, or choose another --out):"
    else:
        action = "Resuming" if stored else "Training"
    print(f"{action} {folder}. Curves: {folder / 'tensorboard'}", file=sys.stderr)
    run = ppo.train(folder, recipe.ppo, chosen, seed, device, should_stop, learner_device)

    places = run_settings.places(scoring) if episodes and not should_stop() else {}
    scores = scores_in(places, str(folder), scoring, episodes, seed, real_envs)
    return Trained(run.steps_done, run.seconds, scores)


def _recipe(
    stored: runs.Run | None,
    folder: Path,
    preset: str | None,
    changes: Sequence[str],
    settings: Mapping[str, Any],
    sizes: dict[str, int],
) -> runs.Preset:
    """A run's own unless a ``preset`` is named, and for a new run the one that suits its env."""
    if stored and preset is None:
        return runs.Preset.parse(with_changes(dict(stored.ppo) | sizes, changes), folder)
    kept = (
        {name: getattr(stored.env, name) for name in ("world", "obs_mode", "fields")}
        if stored
        else {}
    )
    return runs.choose_preset(preset, changes, kept | dict(settings), **sizes)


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
