"""The networks without the env around them, and the machine's rate of matrix products."""

import statistics
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from marionette_env import MarionetteEnv, make_sb3_env
from marionette_env.agents.timing import spread_episodes
from marionette_env.configs import load_preset
from marionette_env.dynamics.networks import ModelConfig, WorldModel
from marionette_env.fitting.dynamics import FitConfig
from marionette_env.metrics.timer import rates, rates_in_turns, timed
from marionette_env.precision import has_fast_int8, in_bfloat16
from marionette_env.state.trees import map_tensors
from marionette_env.worlds.folder import load_world

CPU = torch.device("cpu")


def median_rate(work, seconds, windows=3):
    work()
    return statistics.median(rates(work, seconds, windows))


def product_rates(seconds):
    """Operations per second of torch's product of two 2048-square matrices, by type."""
    size = 2048

    def rate(multiply, matrix):
        return median_rate(lambda: (multiply(matrix, matrix), 2 * size**3)[1], seconds)

    found = {"float32": rate(torch.mm, torch.randn(size, size))}
    if has_fast_int8(CPU):
        found["int8"] = rate(torch._int_mm, torch.randint(-99, 99, (size, size), dtype=torch.int8))
    return found


def operations_per_frame(precision):
    """In the bundled networks' linear layers, by the type that they run in."""
    model = MarionetteEnv(device="cpu", precision=precision).simulation.engine.dynamics.model
    counts = {"float32": 0, "int8": 0}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            in_int8 = precision == "int8" and name.startswith("pose_gpt.transformer")
            counts["int8" if in_int8 else "float32"] += 2 * layer.weight.numel()
    return {kind: count for kind, count in counts.items() if count}


def running_env(rows, **settings):
    env = MarionetteEnv(rows, device="cpu", **settings)
    env.reset(seed=0)
    env.step(np.ones(rows, int))
    env.simulation.state.memory["frames_seen"] += 1024  # as if the windows were full
    return env


def in_turns(rows, precision, seconds):
    """Frames/s of the native batch and of the SB3 interface.

    They take turns at every step, since the machine's speed drifts by more than they differ.
    """
    native, rng = running_env(rows, precision=precision), np.random.default_rng(0)
    venv = make_sb3_env(rows, seed=0, device="cpu", precision=precision)
    venv.reset()
    for env in (native, venv):
        spread_episodes(env.simulation)

    def step(env):
        env.step(rng.integers(17, size=rows))
        return 4 * rows

    works = {"native": partial(step, native), "SB3": partial(step, venv)}
    turns = max(round(seconds / 2 / timed(step, native)[1]), 1)
    return {name: statistics.median(each) for name, each in rates_in_turns(works, 0, turns).items()}


@torch.no_grad()
def in_torch(rows, seconds, world="arena", cached=True, bfloat16=False):
    """Frames/s of both networks in torch. Unless ``cached``, they read their whole window again."""
    simulation = running_env(rows, world=world, precision="float32").simulation
    dynamics, state = simulation.engine.dynamics, simulation.state
    model, features = dynamics.model, dynamics.encoder.encode(state)
    given = [
        model.standardise(features),
        features,
        model.beats(state.ledger.move, state.ledger.phase),
    ]
    caches = [
        (state.memory[f"{name}_cache"], state.memory["frames_seen"]) for name in ("action", "pose")
    ]
    if not cached:
        given = [
            map_tensors(lambda t: t[:, None].repeat(1, model.config.pose.window, 1), each)
            for each in given
        ]
        caches = [None, None]

    def work():
        with in_bfloat16(CPU, bfloat16):
            model.token_logits(given[0], given[2], caches[0])
            model.next_motion(*given, caches[1])
        return rows

    return median_rate(work, seconds, 3 if cached else 1)


def paper_sized_world():
    """The `paper` preset with untrained weights, which take as long to run as trained ones."""
    world, preset = load_world("arena"), load_preset("dynamics", "paper", FitConfig)
    config = ModelConfig(**world.model_config | {"action": preset.action, "pose": preset.pose})
    weights = WorldModel(config, world).state_dict()
    weights |= {
        name: each for name, each in world.weights.items() if name.endswith(("mean", "scale"))
    }
    return replace(world, model_config=config.model_dump(mode="json"), weights=weights)


def whole_env(rows, seconds, **settings):
    env, rng = running_env(rows, **settings), np.random.default_rng(0)
    return median_rate(lambda: (env.step(rng.integers(17, size=rows)), 4 * rows)[1], seconds)
