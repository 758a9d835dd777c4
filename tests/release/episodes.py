"""Seeded episodes under each built-in rule and task."""

import gymnasium as gym
import numpy as np

from marionette_env import ENV_ID
from marionette_env.rules import DEFAULT_RULES

ENVS, STEPS = 3, 24
TOLERANCE = 5e-3  # metres: processors round differently, and an episode adds that up
ADDED_RULES = {
    "separation_cap": "separation_cap:max_distance=5",
    "arena_bounds": "arena_bounds:radius=4",
    "bone_lengths": "bone_lengths",
    "trigger": {"rule": "trigger", "when": "seconds > 1", "effect": "hunter.x += 2", "fact": "a"},
    "force_moves": {"rule": "force_moves", "body": "monster", "moves": ["slam", "auto", "run:9"]},
    "script_path": {
        "rule": "script_path",
        "body": "hunter",
        "path": [[0.1 * frame, 0.002 * frame**2] for frame in range(40)],
        "face_travel": True,
    },
    "autopilot": "autopilot",
}
SETTINGS = {
    "default": {},
    "no_rules": {"rules": ()},
    "truncated": {"max_episode_steps": 9, "temperature": 0.5, "frame_skip": 3},
    **{rule: {"rules": (rule,)} for rule in DEFAULT_RULES},
    **{name: {"rules": (*DEFAULT_RULES, rule)} for name, rule in ADDED_RULES.items()},
    **{task: {"task": task} for task in ("crests", "reach", "keep_near")},
}
CASES = {
    f"{dynamics}-{name}": settings | {"dynamics": dynamics}
    for dynamics in ("learned", "game")
    for name, settings in SETTINGS.items()
    if (dynamics, name) != ("game", "autopilot")
}
LAIR_CASES = {f"lair-{name}": {"world": "lair", "dynamics": name} for name in ("learned", "game")}
FLAT_ENVS = {"pendulum": "Pendulum-v1", "cartpole": "CartPole-v1"}
FLAT_SETTINGS = {
    "learned": {},
    "guarded": {"guard": {"horizon": 9}, "temperature": 0.5},
    "game": {"dynamics": "game"},
}


def make(**settings):
    return gym.make_vec(ENV_ID, ENVS, device="cpu", precision="float32", **settings)


def go_on(env, steps=STEPS):
    """Each step's rewards, endings, root positions and moves, and the last observation."""
    core, rng = env.unwrapped, np.random.default_rng(0)
    series = {"rewards": [], "ended": [], "roots": [], "moves": []}
    for _ in range(steps):
        actions = rng.integers(len(core.commands), size=env.action_space.shape)
        seen, rewards, terminated, truncated, _ = env.step(actions)
        state = core.get_state().state
        found = (rewards, terminated | truncated, state.roots, state.ledger.move)
        for values, value in zip(series.values(), found, strict=True):
            values.append(np.asarray(value, np.float32))
    return {name: np.stack(values) for name, values in series.items()} | {"observation": seen}


def go_on_flat(env, steps=STEPS):
    """Each step's observations, rewards and endings."""
    space, rng = env.action_space, np.random.default_rng(0)
    low, high = (space.low, space.high) if isinstance(space, gym.spaces.Box) else (0, space.nvec)
    played = [env.step(rng.uniform(low, high).astype(space.dtype))[:4] for _ in range(steps)]
    names = ("observations", "rewards", "terminated", "truncated")
    return dict(zip(names, map(np.stack, zip(*played, strict=True)), strict=True))


def play(go_on=go_on, **settings):
    env = make(**settings)
    env.reset(seed=11)
    return go_on(env)


def assert_as_released(played, release, case, tolerance=TOLERANCE):
    with np.load(release / "episodes.npz") as stored:
        for name, found in played.items():
            expected = stored[f"{case}/{name}"]
            assert found.dtype == expected.dtype
            np.testing.assert_allclose(found, expected.astype(float), 0, tolerance, err_msg=name)
