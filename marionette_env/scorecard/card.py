"""Takes every measure, and writes the scorecard."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from marionette_env import storage, writing
from marionette_env.agents import runs, timing
from marionette_env.agents.bootstrap import mean_estimate
from marionette_env.agents.collection import record
from marionette_env.agents.seeds import Use
from marionette_env.checks import whole_number
from marionette_env.data import Recording
from marionette_env.engine.devices import resolve_device
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.envs.vector import MarionetteEnv
from marionette_env.flat import FlatWorld, load_any_world
from marionette_env.isolation import isolated
from marionette_env.metrics import timer
from marionette_env.plugins import names_code
from marionette_env.scorecard import faults, flat, motion, page, policies
from marionette_env.scorecard.progress import PROGRESS_FILE, Measure, Progress, model_digest
from marionette_env.scorecard.protocol import (
    FLAT,
    FLAT_RECIPE,
    FULL,
    QUICK,
    RECIPE,
    SEED,
    VERSION,
    Sizes,
)

JSON_FILE, PAGE_FILE = "scorecard.json", "scorecard.html"
RUN_FOLDER = "ppo"
TIMED_ENVS = 1024


class _Plan(NamedTuple):
    identity: dict[str, Any]  # what the figures depend on
    labels: dict[str, Any]  # the first entries of the JSON
    measures: Callable[[Path, Path], dict[str, Measure]]  # given PPO's folder and a scratch folder


@isolated
def score_model(
    out: str | os.PathLike[str],
    world: str | os.PathLike[str] = "arena",
    dynamics: str = "learned",
    seed: int = 0,
    device: str = "auto",
    quick: bool = False,
) -> dict[str, Any]:
    """Write the JSON, the page and PPO's run into the new folder ``out``, and give the figures.

    ``dynamics`` is "learned", "game" or "module:name". ``seed`` is that of PPO. An unfinished
    scorecard in ``out`` is resumed.
    """
    folder, plan = Path(out), _plan(world, dynamics, seed, device, quick)
    with writing.locked(folder), writing.scratch(folder) as scratch:
        progress, run = _open(folder, plan.identity), folder / RUN_FOLDER
        if runs.is_run(run) and "transfer" not in progress.figures:
            progress.started -= runs.read_run(run).seconds
        progress.take(plan.measures(run, scratch))
        real_steps = {"real_steps": progress.real_steps} if progress.real_steps else {}
        figures = plan.labels | real_steps | progress.figures | {"seconds": round(progress.seconds)}
        page.write_page(folder / PAGE_FILE, figures)
        storage.write_json(folder / JSON_FILE, "scorecard", figures)
        progress.path.unlink()
    return figures


@isolated
def find_unfinished(
    folders: Iterable[Path], world: str, dynamics: str, seed: int, device: str, quick: bool
) -> Path | None:
    """The first of ``folders`` that ``score_model`` would resume with these arguments."""
    for folder in folders:
        if (folder / PROGRESS_FILE).is_file():
            identity = _plan(world, dynamics, seed, device, quick).identity
            with suppress(ValueError):
                _open(folder, identity)
                return folder
    return None


def _open(folder: Path, identity: dict[str, Any]) -> Progress:
    if (folder / JSON_FILE).exists():
        raise ValueError(
            f"{folder} holds a finished scorecard. Choose another --out, or delete it first."
        )
    return Progress(folder, identity)


def _plan(
    world: str | os.PathLike[str], dynamics: str, seed: int, device: str, quick: bool
) -> _Plan:
    """Refuses what cannot be scored."""
    if not isinstance(dynamics, str):
        raise ValueError("A scorecard stores its model by name. Give dynamics='module:name'.")
    model, loaded = Settings(world=world, dynamics=dynamics, device=device), load_any_world(world)
    if "game" not in loaded.dynamics_names:
        raise ValueError(
            f"{world} has no game or real env to be scored against. Use `marionette report`."
        )
    digest = None
    truth: dict[str, Any]
    if isinstance(loaded, FlatWorld):
        if dynamics != "learned":
            raise ValueError("A flat world's scorecard is of its own model. Leave out --dynamics.")
        precision, truth = "float32", {"env": loaded.source.env_id}
        measures = partial(_of_flat_world, model, QUICK if quick else FLAT, seed)
    else:
        model = replace(model, split="test")
        precision, truth = _engine(model).precision, {"split": "test"}
        measures = partial(_of_bodies, model, QUICK if quick else FULL, seed)
        digest = model_digest(dynamics, loaded) if names_code(dynamics) else None
    protocol = f"{VERSION}-quick" if quick else str(VERSION)
    labels = {"protocol": protocol, "world": str(world), "world_hash": loaded.hash}
    labels |= {"dynamics": dynamics, "precision": precision} | truth
    identity = {
        "protocol": protocol,
        "world": loaded.hash,
        "dynamics": dynamics,
        "model's code or weights": digest,
        "seed": whole_number("seed", seed, 0, 2**32 - 1),
        "precision": precision,
    }
    return _Plan(identity, labels, measures)


def _engine(settings: Settings) -> SkeletonEngine:
    """All are on one device, since they pass states to one another."""
    return SkeletonEngine(replace(settings, device=resolve_device(settings.device)))


def _of_bodies(
    model: Settings, sizes: Sizes, seed: int, run: Path, scratch: Path
) -> dict[str, Measure]:
    game = replace(model, dynamics="game")
    ours, true = _engine(model), _engine(game)

    @cache
    def held_out() -> Recording:
        return record(scratch / "held_out", game, episodes=sizes.recorded_episodes, use=Use.REPORT)

    return {
        "error": lambda rng: motion.measure_error(ours, held_out(), rng),
        "obedience": lambda rng: motion.measure_obedience(ours, true, held_out(), rng),
        "conduct": lambda rng: {
            place: faults.measure_faults(settings, sizes, rng)
            for place, settings in {"model": model, "game": game}.items()
        },
        "speed": partial(_speed, model, sizes),
        "ranking": partial(policies.measure_ranking, model, sizes),
        "transfer": partial(policies.measure_transfer, model, RECIPE, "wins", sizes, run, seed),
    }


def _of_flat_world(
    model: Settings, sizes: Sizes, seed: int, run: Path, _: Path
) -> dict[str, Measure]:
    return {
        "error": partial(flat.measure_error, model),
        "obedience": partial(flat.measure_obedience, model, sizes),
        "conduct": partial(flat.measure_faults, model, sizes),
        "speed": partial(_speed, model, sizes),
        "ranking": partial(flat.measure_ranking, model, sizes),
        "transfer": partial(
            policies.measure_transfer, model, FLAT_RECIPE, "returns", sizes, run, seed
        ),
    }


def _speed(settings: Settings, sizes: Sizes, rng: np.random.Generator) -> dict[str, Any]:
    env = MarionetteEnv(TIMED_ENVS, **vars(settings))
    env.reset(seed=SEED)
    timing.spread_episodes(env.simulation)
    work = timing.random_play(env)
    work()
    rates = np.array(timer.rates(work, sizes.timed_seconds))
    return {
        "steps_per_second": mean_estimate(rates, rng),
        "num_envs": TIMED_ENVS,
        "device": str(env.device),
        "threads": torch.get_num_threads(),
    }
