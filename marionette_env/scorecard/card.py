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
from marionette_env.isolation import isolated
from marionette_env.scorecard import conduct, motion, page, policies
from marionette_env.scorecard.protocol import FULL, QUICK, SEED, VERSION, Sizes
from marionette_env.worlds.folder import load_world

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
    if load_world(world).manifest.game is None:
        raise ValueError(
            f"{world} has no game to be scored against. Use `marionette report --recordings`."
        )
    sizes, started = QUICK if quick else FULL, time.monotonic()
    model = Settings(world=world, dynamics=dynamics, split="test", device=device)
    game, rng = replace(model, dynamics="game"), np.random.default_rng(SEED)
    # On one device, since they pass states to one another.
    engines = [
        SkeletonEngine(replace(each, device=resolve_device(device))) for each in (model, game)
    ]
    figures: dict[str, Any] = {
        "protocol": f"{VERSION}-quick" if quick else str(VERSION),
        "world": str(world),
        "world_hash": engines[0].world.hash,
        "dynamics": dynamics,
        "precision": engines[0].precision,
        "split": "test",
    }
    with writing.new_folder(Path(out), JSON_FILE) as folder:
        with writing.scratch(folder) as scratch:
            episodes = sizes.recorded_episodes
            held_out = record(scratch / "held_out", game, episodes=episodes, use=Use.REPORT)
            figures["error"] = motion.measure_error(engines[0], held_out, rng)
            figures["obedience"] = motion.measure_obedience(engines[0], engines[1], held_out, rng)
        figures["conduct"] = {
            place: conduct.measure_conduct(settings, sizes, rng)
            for place, settings in {"model": model, "game": game}.items()
        }
        figures["speed"] = _speed(model, sizes, rng)
        figures["ranking"] = policies.measure_ranking(model, sizes, rng)
        figures["transfer"] = policies.measure_transfer(model, sizes, folder / "ppo", seed, rng)
        figures["seconds"] = round(time.monotonic() - started)
        page.write_page(folder / PAGE_FILE, figures)
        storage.write_json(folder / JSON_FILE, "scorecard", figures)
    return figures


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
