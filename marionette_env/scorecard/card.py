"""Takes every measure, and writes the scorecard."""

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from marionette_env import storage, writing
from marionette_env.agents import timing
from marionette_env.agents.bootstrap import mean_estimate
from marionette_env.agents.collection import record
from marionette_env.agents.seeds import Use
from marionette_env.engine.devices import resolve_device
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.envs.vector import MarionetteEnv
from marionette_env.flat import is_flat, load_any_world
from marionette_env.isolation import isolated
from marionette_env.scorecard import conduct, flat, motion, page, policies
from marionette_env.scorecard.protocol import FLAT, FULL, QUICK, SEED, VERSION, Sizes

JSON_FILE, PAGE_FILE = "scorecard.json", "scorecard.html"
TIMED_ENVS = 1024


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

    ``dynamics`` is "learned", "game" or "module:name". ``seed`` is that of PPO.
    """
    if not isinstance(dynamics, str):
        raise ValueError("A scorecard stores its model by name. Give dynamics='module:name'.")
    model, loaded = Settings(world=world, dynamics=dynamics, device=device), load_any_world(world)
    if "game" not in loaded.dynamics_names:
        raise ValueError(
            f"{world} has no game or real env to be scored against. Use `marionette report`."
        )
    if is_flat(world) and dynamics != "learned":
        raise ValueError("A flat world's scorecard is of its own model. Leave out --dynamics.")
    measures = _of_flat_world if is_flat(world) else _of_bodies
    sizes, started = QUICK if quick else FLAT if is_flat(world) else FULL, time.monotonic()
    figures: dict[str, Any] = {
        "protocol": f"{VERSION}-quick" if quick else str(VERSION),
        "world": str(world),
        "world_hash": loaded.hash,
        "dynamics": dynamics,
    }
    with writing.new_folder(Path(out), JSON_FILE) as folder:
        figures |= measures(model, sizes, folder, seed, np.random.default_rng(SEED))
        figures["seconds"] = round(time.monotonic() - started)
        page.write_page(folder / PAGE_FILE, figures)
        storage.write_json(folder / JSON_FILE, "scorecard", figures)
    return figures


def _of_bodies(
    model: Settings, sizes: Sizes, folder: Path, seed: int, rng: np.random.Generator
) -> dict[str, Any]:
    model = replace(model, split="test")
    game = replace(model, dynamics="game")
    # On one device, since they pass states to one another.
    ours, true = (
        SkeletonEngine(replace(e, device=resolve_device(e.device))) for e in (model, game)
    )
    with writing.scratch(folder) as scratch:
        held_out = record(
            scratch / "held_out", game, episodes=sizes.recorded_episodes, use=Use.REPORT
        )
        error = motion.measure_error(ours, held_out, rng)
        obedience = motion.measure_obedience(ours, true, held_out, rng)
    return {
        "precision": ours.precision,
        "split": "test",
        "error": error,
        "obedience": obedience,
        "conduct": {
            place: conduct.measure_conduct(settings, sizes, rng)
            for place, settings in {"model": model, "game": game}.items()
        },
        "speed": _speed(model, sizes, rng),
        "ranking": policies.measure_ranking(model, sizes, rng),
        "transfer": policies.measure_transfer(model, sizes, folder / "ppo", seed, rng),
    }


def _of_flat_world(
    model: Settings, sizes: Sizes, folder: Path, seed: int, rng: np.random.Generator
) -> dict[str, Any]:
    return {
        "precision": "float32",
        "env": load_any_world(model.world).source.env_id,
        "error": flat.measure_error(model, rng),
        "obedience": flat.measure_obedience(model, sizes, rng),
        "conduct": flat.measure_conduct(model, sizes, rng),
        "speed": _speed(model, sizes, rng),
        "ranking": flat.measure_ranking(model, sizes, rng),
        "transfer": flat.measure_transfer(model, sizes, folder / "ppo", seed, rng),
    }


def _speed(settings: Settings, sizes: Sizes, rng: np.random.Generator) -> dict[str, Any]:
    env = MarionetteEnv(TIMED_ENVS, **vars(settings))
    env.reset(seed=SEED)
    timing.spread_episodes(env.simulation)
    work = timing.random_play(env, "vector")
    work()
    rates = np.array(timing.rates(work, sizes.timed_seconds))
    return {
        "steps_per_second": mean_estimate(rates, rng),
        "num_envs": TIMED_ENVS,
        "device": str(env.device),
        "threads": torch.get_num_threads(),
    }
