"""What a scorecard measures, and what it says of the model, for each kind of model."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from marionette_env import __version__, plugins
from marionette_env.agents import timing
from marionette_env.agents.bootstrap import mean_estimate
from marionette_env.agents.collection import record
from marionette_env.agents.seeds import Use
from marionette_env.checks import one_of, whole_number
from marionette_env.data import Recording
from marionette_env.data.fingerprints import describe
from marionette_env.engine.devices import resolve_device
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.envs.vector import MarionetteEnv
from marionette_env.flat import FlatWorld, load_any_world
from marionette_env.metrics import timer
from marionette_env.scorecard import faults, flat, motion, policies, provenance, video
from marionette_env.scorecard.progress import Measure
from marionette_env.scorecard.protocol import (
    FLAT,
    FLAT_RECIPE,
    FULL,
    MAX_SEEDS,
    QUICK,
    RECIPE,
    SEED,
    VERSION,
    Sizes,
)
from marionette_env.video import StateVideoModel
from marionette_env.video.probe import Probe
from marionette_env.video.protocol import CheckedVideoModel
from marionette_env.worlds.splits import in_split
from marionette_env.worlds.world import World

PAINTED = "painted"  # the video model that is the world's own
TIMED_ENVS = 1024

Folder = str | os.PathLike[str]
Measures = Callable[[Path, Path], dict[str, Measure]]  # given the card's folder and a scratch one


class Request(NamedTuple):
    """The arguments of ``score_model``."""

    world: Folder
    dynamics: str
    seed: int
    device: str
    quick: bool
    seeds: int
    video_model: str | None
    dataset: Folder | None


class Plan(NamedTuple):
    identity: dict[str, Any]  # what the figures depend on
    labels: dict[str, Any]  # the first entries of the JSON
    measures: Measures


class _Subject(NamedTuple):
    labels: dict[str, Any]
    parts: tuple[object, ...]  # that hold its weights
    measures: Measures


def make_plan(request: Request) -> Plan:
    """Refuses what cannot be scored."""
    names = {"dynamics": request.dynamics, "video_model": request.video_model or PAINTED}
    for argument, name in names.items():
        if not isinstance(name, str):
            raise ValueError(
                f"A scorecard stores its model by name. Give {argument}='module:name'."
            )
    settings = Settings(world=request.world, dynamics=request.dynamics, device=request.device)
    if "game" not in (world := load_any_world(request.world)).dynamics_names:
        raise ValueError(
            f"{request.world} has no game or real env to be scored against. Use "
            "`marionette report`."
        )
    first = whole_number("seed", request.seed, 0, 2**32 - 1)
    seeds = range(first, first + whole_number("seeds", request.seeds, 1, MAX_SEEDS))
    whole_number("the last seed", seeds[-1], 0, 2**32 - 1)
    if isinstance(world, FlatWorld):
        subject = _flat_subject(request, world, settings, seeds)
    elif request.video_model is None:
        subject = _state_subject(request, replace(settings, split="test"), seeds)
    else:
        subject = _video_subject(request, world)
    protocol = f"{VERSION}{'-video' * bool(request.video_model)}{'-quick' * request.quick}"
    labels: dict[str, Any] = {"protocol": protocol}
    labels |= {"world": str(request.world), "world_hash": world.hash}
    labels |= {"true_world": provenance.true_world(world), "dynamics": request.dynamics}
    own = {"marionette": __version__, "dataset": _dataset(request, world)}
    labels |= subject.labels | {"provenance": own | provenance.weights_of(*subject.parts)}
    named = [plugins.find(kind, name) for kind, name in names.items() if plugins.names_code(name)]
    identity = {
        "protocol": protocol,
        "world": world.hash,
        "dynamics": request.dynamics,
        "video model": request.video_model,
        "model's code or weights": provenance.code_and_weights(*named, *subject.parts),
        "seed": [*seeds],
        "precision": labels.get("precision"),
    }
    return Plan(identity, labels, subject.measures)


def _dataset(request: Request, world: World | FlatWorld) -> dict[str, Any] | None:
    """What the model was fitted to. Only the world's own model is known without being told."""
    is_own = request.dynamics == "learned" and request.video_model in (None, PAINTED)
    if isinstance(world, FlatWorld):
        return world.survey.model_dump(include={"steps", "episodes"}) if world.survey else None
    known = world.fitted_to if is_own else None
    if request.dataset is None:
        return known.model_dump() if known else None
    told = describe([recording := Recording(request.dataset)])
    if provenance.true_world(recording.world) != provenance.true_world(world):
        raise ValueError(
            f"{request.dataset} is a recording of another game than that of {request.world}. Name "
            "the world that the model was fitted to."
        )
    if known and known.fingerprint != told.fingerprint:
        raise ValueError(
            f"The model of {request.world} was fitted to other recordings than {request.dataset}. "
            "Leave out --dataset, since that world knows its own."
        )
    return told.model_dump()


def _flat_subject(request: Request, world: FlatWorld, model: Settings, seeds: range) -> _Subject:
    if request.dynamics != "learned" or request.video_model or request.dataset:
        raise ValueError(
            "A flat world's scorecard is of its own model. Leave out --dynamics, --video-model and "
            "--dataset."
        )
    labels = {"precision": "float32", "env": world.source.env_id}
    sizes = QUICK if request.quick else FLAT
    return _Subject(labels, (world.model,), partial(_of_flat_world, model, sizes, seeds))


def _state_subject(request: Request, model: Settings, seeds: range) -> _Subject:
    if plugins.names_code(request.dynamics):
        found = plugins.find("dynamics", request.dynamics)
        if hasattr(found, "start") and not hasattr(found, "choose"):
            raise ValueError(f"{request.dynamics} is a video model. Give it as --video-model.")
    engine, sizes = _engine(model), QUICK if request.quick else FULL
    labels = {"precision": engine.precision, "split": "test"}
    parts = () if request.dynamics == "game" else (getattr(engine.dynamics, "model", None),)
    return _Subject(labels, parts, partial(_of_bodies, model, sizes, seeds))


def _video_subject(request: Request, world: World) -> _Subject:
    if request.seeds > 1:
        raise ValueError("No policy is trained in a video model. Leave out --seeds.")
    if plugins.names_code(request.video_model):
        if request.dynamics != "learned":
            raise ValueError(f"--dynamics goes only with --video-model {PAINTED}. Leave it out.")
        given = plugins.resolve("video model", request.video_model)
    else:
        one_of("video model", request.video_model, (PAINTED, "module:name"))
        given = StateVideoModel(request.dynamics)
    true = provenance.true_world(world)
    probe, on_test_split = Probe(true, request.world), in_split(world, "test")
    model = CheckedVideoModel(given, on_test_split.to(resolve_device(request.device)))
    labels: dict[str, Any] = {"video_model": request.video_model, "starts_from": model.starts_from}
    labels |= {"probe_hash": probe.hash, "seed": request.seed, "split": "test"}
    sizes = QUICK if request.quick else FULL
    measures = partial(video.measures, model, on_test_split, probe, sizes, request.seed)
    return _Subject(labels, (model.model,), measures)


def _engine(settings: Settings) -> SkeletonEngine:
    """All are on one device, since they pass states to one another."""
    return SkeletonEngine(replace(settings, device=resolve_device(settings.device)))


def _of_bodies(
    model: Settings, sizes: Sizes, seeds: range, folder: Path, scratch: Path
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
        "transfer": partial(policies.measure_transfer, model, RECIPE, "wins", sizes, folder, seeds),
    }


def _of_flat_world(
    model: Settings, sizes: Sizes, seeds: range, folder: Path, _: Path
) -> dict[str, Measure]:
    return {
        "error": partial(flat.measure_error, model),
        "obedience": partial(flat.measure_obedience, model, sizes),
        "conduct": partial(flat.measure_faults, model, sizes),
        "speed": partial(_speed, model, sizes),
        "ranking": partial(flat.measure_ranking, model, sizes),
        "transfer": partial(
            policies.measure_transfer, model, FLAT_RECIPE, "returns", sizes, folder, seeds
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
