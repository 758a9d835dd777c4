"""What a rule, a task or an imported world costs: its steps/s as a share of the default env's.

All cases take turns in one process, since the machine's speed drifts by more than they differ.
"""

import statistics
import subprocess
import sys
from dataclasses import replace

import gymnasium as gym
import torch

from marionette_env import ENV_ID
from marionette_env.agents.timing import random_play, spread_episodes
from marionette_env.metrics.timer import rates_in_turns
from marionette_env.rules import DEFAULT_RULES, OPPONENT, PLAYER, horizontal, shift_roots
from marionette_env.tasks import Field, Task, Verdict

SIZES = (1, 1024)
TURN_SECONDS = 0.1
WARM_UP_STEPS = 10  # so that the attention windows are full
ADDED_RULES = {
    "separation_cap": {},
    "bone_lengths": {},
    "arena_bounds": {},
    "trigger": {"when": "distance < 3", "effect": "hunter.stamina += 1", "once": False},
    "force_moves": {"body": "monster", "moves": ["slam", "auto"], "repeat": True},
    "script_path": {"body": "hunter", "path": [[0.002 * frame, 0] for frame in range(1200)]},
    "autopilot": {},
}


def wind_and_fatigue(state, previous, world):
    """A user's rule: a wind pushes the hunter from the monster, and moving costs it stamina."""
    away = horizontal(state.roots[:, PLAYER] - state.roots[:, OPPONENT])
    distance = away.norm(dim=-1, keepdim=True).clamp_min(0.1)
    shift = torch.zeros_like(horizontal(state.roots))
    shift[:, PLAYER] = 0.02 * away / distance * (distance < 4)
    state = shift_roots(state, shift, world)
    travel = horizontal(state.roots - previous.roots).norm(dim=-1)
    stamina = (state.ledger.stamina - 0.1 * travel).clamp_min(0)
    return replace(state, ledger=replace(state.ledger, stamina=stamina))


class StayClose(Task):
    """A user's task: stay near the monster, and alive, for a minute."""

    time_limit_frames = 1200

    def observe(self, state, world):
        return {"time_left": Field(1 - state.frame[:, None] / self.time_limit_frames, 0, 1)}

    def judge(self, state, previous, world):
        distance = horizontal(state.roots[:, PLAYER] - state.roots[:, OPPONENT]).norm(dim=-1)
        hurt = previous.ledger.health[:, PLAYER] - state.ledger.health[:, PLAYER]
        dead = state.ledger.health[:, PLAYER] <= 0
        over = state.frame >= self.time_limit_frames
        return Verdict(0.01 * (distance < 4) - 0.1 * hurt, dead | over, over & ~dead)


def cases(mocap_world):
    """The env's settings, by name."""
    added = {name: [*DEFAULT_RULES, {"rule": name, **own}] for name, own in ADDED_RULES.items()}
    return {
        "default": {},
        **{name: {"rules": rules} for name, rules in added.items()},
        "crests": {"task": "crests"},
        "a user's rule": {"rules": [*DEFAULT_RULES, wind_and_fatigue]},
        "a user's task": {"task": StayClose()},
        "mocap world": {"world": mocap_world},
    }


def fit_mocap_world(folder):
    """The game's motion, imported without its labels and fitted briefly with the mocap preset."""
    for command in (
        "record --out played --episodes 12",
        "export arrays played --out arrays",
        "import arrays arrays --out bare",
        "fit dynamics bare --out world --preset mocap --steps 150",
    ):
        words = [sys.executable, "-m", "marionette_env.cli", *command.split()]
        subprocess.run(words, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return folder / "world"


def player(size, settings):
    """A function that takes one step with random actions, resets included."""
    given = {"device": "cpu", **settings}
    env = gym.make(ENV_ID, **given) if size == 1 else gym.make_vec(ENV_ID, size, **given)
    env.reset(seed=0)
    spread_episodes(env.unwrapped.simulation)
    step = random_play(env, "single" if size == 1 else "vector")
    for _ in range(WARM_UP_STEPS):
        step()
    return step


def measure(size, settings_by_name, seconds):
    """Steps/s by name, from about ``seconds`` of each."""
    players = {name: player(size, settings) for name, settings in settings_by_name.items()}
    found = rates_in_turns(players, TURN_SECONDS, max(round(seconds / TURN_SECONDS), 1))
    return {name: statistics.mean(rates) for name, rates in found.items()}
