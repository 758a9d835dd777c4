"""Checks a comparison, runs what is left of it, and writes its results."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from marionette_env import migrations, storage, writing
from marionette_env.agents import learner, ppo, run_settings, runs
from marionette_env.agents.comparison.config import ComparisonConfig, read_config, write_config
from marionette_env.agents.comparison.page import write_page
from marionette_env.agents.comparison.summary import summarise
from marionette_env.agents.comparison.trial import Trial, complete
from marionette_env.engine.settings import Settings
from marionette_env.envs.sb3 import make_sb3_env
from marionette_env.isolation import isolated
from marionette_env.progress import progress_bar
from marionette_env.workers import Workers

RESULTS_FILE = "results.json"
SLOWEST_FIRST = ("painted", "game", "control")


@isolated
def compare(
    folder: str | os.PathLike[str],
    config: ComparisonConfig,
    device: str = "auto",
    workers: Workers | None = None,
) -> dict[str, Any]:
    """Run the comparison in ``folder``, or go on with it. Returns what ``results.json`` holds.

    ``load_preset("compare", None, ComparisonConfig)`` gives the default ``config``.
    """
    folder = Path(folder)
    with writing.locked(folder):
        return _compare(folder, config, device, workers or Workers(threads=1))


def _compare(
    folder: Path, config: ComparisonConfig, device: str, workers: Workers
) -> dict[str, Any]:
    if read_config(folder) is None and writing.holds_files(folder):
        raise ValueError(f"{folder} holds files that are not a comparison. Choose another --out.")
    trials = []
    for arm in config.arms:
        scoring = config.episodes, device, config.score_split
        preset = config.preset(arm)
        first = Trial(folder.absolute(), arm, 0, preset.ppo, Settings(**preset.env), *scoring)
        own = [replace(first, seed=seed) for seed in range(config.seeds)]
        begun = [runs.read_run(each.folder).env for each in own if runs.is_run(each.folder)]
        painter = migrations.painter_of_arm(first.env.painter, (each.painter for each in begun))
        env = run_settings.lasting(replace(first.env, painter=painter))
        own = [replace(each, env=env) for each in own]
        _check(own)
        trials += own
    write_config(folder, config)

    queue = sorted(trials, key=_rank)
    total, done = sum(each.ppo.steps for each in trials), sum(each.steps_done() for each in trials)
    with workers, progress_bar(total=total, initial=done, desc="all runs", unit="step") as bar:

        def show_progress() -> None:
            bar.update(sum(each.steps_done() for each in trials) - bar.n)

        for finished, _ in enumerate(workers.run(complete, queue, show_progress), 1):
            show_progress()
            bar.set_postfix(scored=f"{finished}/{len(trials)}")
    results = summarise(config, trials)
    storage.write_json(folder / RESULTS_FILE, "comparison-results", results)
    write_page(folder, results, {each.arm: each.folder for each in trials if each.seed == 0})
    return results


def _check(trials: list[Trial]) -> None:
    """Raise now what one arm's runs would raise later, perhaps after hours of other arms."""
    preset, settings = trials[0].ppo, trials[0].env
    try:
        env = make_sb3_env(preset.num_envs, **vars(replace(settings, device="cpu")))
        learner.untrained_model(env, preset, seed=None)
    except ValueError as error:
        raise ValueError(f"Arm {trials[0].arm!r}: {error}") from None
    for trial in trials:
        wanted = runs.Run(seed=trial.seed, ppo=preset, env=settings, world_hash=env.world.hash)
        ppo.resumed(trial.folder, wanted)
        if runs.is_run(trial.folder):
            steps = runs.read_run(trial.folder).ppo.steps
            if steps != preset.steps:
                raise ValueError(
                    f"{trial.folder} has a budget of {steps:,} steps, not {preset.steps:,}. Keep "
                    "that budget, or choose another --out."
                )


def _rank(trial: Trial) -> int:
    settings = trial.settings()
    return (
        len(SLOWEST_FIRST) if settings.obs_mode == "state" else SLOWEST_FIRST.index(settings.view)
    )
