import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from textwrap import dedent

import gymnasium as gym
import numpy as np
import torch

from marionette_env import ENV_ID
from marionette_env.agents.flat_collection import record_env
from marionette_env.configs import load_preset
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.envs.watcher import FrameWatcher
from marionette_env.fitting.flat import FlatFitConfig, fit_flat_world
from marionette_env.fitting.loop import Budget
from marionette_env.rules import DEFAULT_RULES
from marionette_env.rules.move_filter import MoveFilter
from marionette_env.state.trees import map_tensors, named_tensors
from marionette_env.tasks import Hunt, Verdict

MONSTER, HUNTER = 0, 1
EVERY_RULE = (
    *DEFAULT_RULES,
    "separation_cap",
    "bone_lengths",
    "arena_bounds",
    {"rule": "trigger", "when": "distance < 3", "effect": ["hunter.potions += 1", "hunter.x -= 1"]},
    {"rule": "force_moves", "body": "monster", "moves": ["slam", "auto"], "repeat": True},
    {"rule": "script_path", "body": "hunter", "path": [[0, 1]], "face_travel": True},
)


def make(**settings):
    return gym.make(ENV_ID, **{"device": "cpu"} | settings)


def make_vec(num_envs, **settings):
    return gym.make_vec(ENV_ID, num_envs=num_envs, **{"device": "cpu"} | settings)


def make_engine(world, **settings):
    return SkeletonEngine(Settings(world=world, device="cpu", precision="float32", **settings))


def random_actions(steps, rows, seed=0):
    return np.random.default_rng(seed).integers(17, size=(steps, rows))


def play(env, actions):
    """The observations of a batch, (steps, rows, ...)."""
    return np.stack([env.step(each)[0] for each in actions])


def same_tensors(first, second):
    first, second = named_tensors(first), named_tensors(second)
    return first.keys() == second.keys() and all(torch.equal(first[n], second[n]) for n in first)


class Duel:
    """The game on flat ground, frame by frame. The monster is at the origin facing +Z, and makes
    only the moves that it is told to. The hunter faces it from (x, z)."""

    def __init__(self, world, x=0.0, z=4.5, rules=DEFAULT_RULES, heights=None):
        heights = torch.zeros_like(world.heights) if heights is None else heights
        self.world = replace(world, heights=heights)
        self.engine = make_engine(self.world, dynamics="game", rules=rules)
        self.state = self.engine.start(torch.tensor([0]), torch.tensor([0]))
        self.state.terrain[:] = 0
        self.state.roots[0] = torch.tensor([[0, 0, 0], [x, 0, z]])
        self.state.headings[0] = torch.tensor([0, np.arctan2(-x, -z)])
        self.state.camera_yaw[0] = self.state.headings[0, HUNTER]
        self.state.ledger.phase[0, MONSTER] = 15  # at the end of its idle

    @property
    def ledger(self):
        return self.state.ledger

    def move_of(self, body):
        return self.world.bodies[body].move_names[self.ledger.move[0, body]]

    def run(self, frames, command="idle", monster="idle"):
        tokens = [
            self.world.bodies[MONSTER].move_names.index(monster),
            self.world.bodies[HUNTER].move_names.index(self.world.manifest.commands[command]),
        ]
        for _ in range(frames):
            ledger = MoveFilter(self.world).admit(self.ledger, torch.tensor([tokens]))
            self.state = self.engine.replay(self.state, ledger)
        return self


def separations(state):
    return (state.roots[..., MONSTER, ::2] - state.roots[..., HUNTER, ::2]).norm(dim=-1)


def frames_of(env, actions, seed=0):
    """The start and every frame after it, without the dynamics' memory, ``(frames, rows, ...)``."""
    simulation = env.unwrapped.simulation
    if seed is not None:
        env.reset(seed=seed)
    frames = [replace(simulation.state, memory={})]
    simulation.watch(FrameWatcher(lambda state, *_: frames.append(replace(state, memory={}))))
    for each in actions:
        env.step(each)
    simulation.watchers.pop()
    return map_tensors(lambda *parts: torch.stack(parts), *frames)


# A row's numbers depend on the batch around it only through the rounding of matrix products.
TOLERANCE = 2e-3


class Staggered(Hunt):
    """Rows end at different frames, some of them inside a step."""

    def judge(self, state, previous, world):
        verdict = super().judge(state, previous, world)
        over = state.frame >= 6 + 5 * ((state.seed + state.episode) % 4)
        return Verdict(verdict.reward + 1, over, state.seed % 2 == 0)


def run_python(script, *arguments, cwd=None, limits=None, **variables):
    """In a process of its own, with ``limits`` by their names in ``resource``. A hang fails."""
    caps = "".join(
        f"resource.setrlimit(resource.{name}, ({most}, {most}));"
        for name, most in (limits or {}).items()
    )
    if limits:  # under a limit on a file's size, Python 3.11 leaves bytecode that is cut short
        variables["PYTHONDONTWRITEBYTECODE"] = "1"
    paths = os.pathsep.join(
        [*map(str, Path(__file__).parents[:2]), os.environ.get("PYTHONPATH", "")]
    )
    process = subprocess.Popen(
        [sys.executable, "-c", f"import resource;{caps}\n{dedent(script)}", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": paths} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        out, err = process.communicate(timeout=300)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run_commands(*commands, **options):
    """The exit status and the error output of each, from one process."""
    script = """
        import contextlib, io, json, sys
        from marionette_env.cli.main import main
        for words in json.loads(sys.argv[1]):
            with contextlib.redirect_stderr(io.StringIO()) as said:
                with contextlib.redirect_stdout(io.StringIO()):
                    status = main(words)
            print(json.dumps([status, said.getvalue()]))
    """
    done = run_python(script, json.dumps([[*map(str, words)] for words in commands]), **options)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def fit_flat(folder, env, steps, recorded=3000, players=None, **changes):
    """The folder of a small flat world, fitted for ``steps`` to random play."""
    recording = record_env(folder / "steps", env, recorded, players, seed=0)
    sizes = {"members": 2, "width": 32, "layers": 2, "judge_width": 32, "batch_size": 128}
    sizes["least_steps"] = steps
    config = load_preset(
        "flat",
        None,
        FlatFitConfig,
        learning_rate=0.02,
        probe_steps=min(steps, 100),
        **sizes,
        **changes,
    )
    fit_flat_world([recording], folder / "world", config, Budget(steps=steps))
    return folder / "world"


TINY_LEARN = [
    *("random_steps=100", "fit_steps=1", "fit_steps_per_step=0", "updates=2", "updates_per_step=0"),
    *("num_envs=4", "horizon=2", "hidden_sizes=[8]", "model.members=2", "model.width=8"),
    *("model.least_steps=1", "model.max_passes=0.1", "model.probe_steps=1", "model.batch_size=128"),
]
