"""Writes the fixtures that later releases are tested against.

In a checkout of the release, run ``make docs`` and ``python tests/release/pin.py
tests/release/COMMIT``. That replaces ``manual.json`` with what this release's manual shows. It then
calls the release's function in ``RELEASES``, which writes what it was the first to store.
``166827a/fitted-scorecard.json`` is that release's published card for five minutes of the arena.
"""

import os
import pickle
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import gymnasium as gym
import numpy as np
from captures import write_duets
from release import episodes, manual

from marionette_env import ENV_ID, __version__, make_sb3_env, wrappers
from marionette_env.cli.main import main
from marionette_env.flat import load_flat_world
from marionette_env.state.trees import take_rows
from marionette_env.tasks import Hunt
from marionette_env.worlds.folder import load_world

NETWORKS = [f"{net}.{size}=16" for net in ("action", "pose") for size in ("width", "mlp_width")]
FIT = ["--set", "clips=8", "clip_frames=8", "action.layers=1", "pose.layers=1", *NETWORKS]
PAINTER = ["--set", "clips=2", "clip_frames=2", "network.block_out_channels=[8,8]"]
PAINTER += ["network.image_size=16", "network.pixel_channels=8", "network.head_channels=8"]
FLAT_FIT = ["--set", "members=2", "width=16", "layers=2", "judge_width=16", "batch_size=64"]
LEARNER = ["num_envs=2", "hidden_sizes=[8]", "env.precision=float32"]


def command(*words):
    assert main([*map(str, words), "--json"]) == 0


def write_worlds(scratch):
    arena = load_world("arena")
    starts = take_rows(arena.starts, (arena.starts.terrain == 0).nonzero()[:4, 0])
    small = replace(arena.without_model(), heights=arena.heights[:1], starts=starts)
    env = wrappers.RecordEpisodes(episodes.make(world=small, dynamics="game"), "recording", [0, 1])
    env.reset(seed=0)
    episodes.go_on(env, 8)
    env.close()
    command("fit", "dynamics", "recording", "--out", "world", "--steps", 30, *FIT)
    command("fit", "painter", "recording", "--out", "world", "--steps", 10, *PAINTER)
    takes = write_duets(scratch / "takes", 2, frames=200)
    command("import", "bvh", takes, "--out", scratch / "duets", "--tokens", 4)
    command("fit", "dynamics", scratch / "duets", "--out", "duet", "--steps", 60, *FIT)
    for checkpoints in Path().glob("*/fit-*"):
        shutil.rmtree(checkpoints)


def write_runs():
    command("train", "--out", "run", "--steps", 64, "--episodes", 1, "--set", *LEARNER)
    shared = [f"shared.{change}" for change in (*LEARNER, "env.frame_skip=200")]
    sizes = ["--steps", 32, "--seeds", 2, "--episodes", 1, "--arms", "state", "--jobs", 1]
    command("compare", "--out", "comparison", *sizes, "--set", *shared)


def write_episodes():
    played = {name: episodes.play(**settings) for name, settings in episodes.CASES.items()}
    played["world"] = episodes.play(world="world", obs_mode="rgb", image_size=16)
    played["duet"] = episodes.play(world="duet")
    for name in ("learned-crests", "game-trigger"):
        env = episodes.make(**episodes.CASES[name])
        env.reset(seed=5)
        episodes.go_on(env, 6)
        env.get_state().save(f"{name}.safetensors")
        played[f"snapshot-{name}"] = episodes.go_on(env, 6)
    settings = {"device": "cpu", "precision": "float32", "task": Hunt(time_limit_frames=600)}
    envs = {
        "single": wrappers.SeparationCap(gym.make(ENV_ID, **settings), 5.0),
        "vector": wrappers.Trigger(episodes.make(task="crests"), "frame > 30", fact="late"),
    }
    for name, env in envs.items():
        env.reset(seed=5)
        episodes.go_on(env, 6)
        Path(f"{name}.pickle").write_bytes(pickle.dumps(env))
        played[f"pickle-{name}"] = episodes.go_on(env, 6)
    venv = make_sb3_env(2, seed=5, wrappers=[wrappers.BoneLengths], **settings)
    venv.reset()
    Path("sb3.pickle").write_bytes(pickle.dumps(venv))
    played["pickle-sb3"] = {"observation": venv.step(np.ones(2, int))[0]}
    save_episodes(played)


def save_episodes(played):
    arrays = {f"{case}/{key}": each for case in played for key, each in played[case].items()}
    np.savez_compressed("episodes.npz", **arrays)


def write_flat_worlds():
    """Gives their episodes. Each world keeps its checkpoint, so it is an unfinished fit too."""
    played = {}
    for name, env_id in episodes.FLAT_ENVS.items():
        command("record", "--env", env_id, "--steps", 600, "--seed", 0, "--out", f"{name}-steps")
        command("fit", "dynamics", f"{name}-steps", "--out", name, "--steps", 300, *FLAT_FIT)
        for case, settings in episodes.FLAT_SETTINGS.items():
            played[f"{name}-{case}"] = episodes.play(episodes.go_on_flat, world=name, **settings)
    env = episodes.make(world="pendulum")
    env.reset(seed=5)
    episodes.go_on_flat(env, 6)
    env.get_state().save("pendulum.safetensors")
    Path("pendulum.pickle").write_bytes(pickle.dumps(env))
    played["pendulum-resumed"] = episodes.go_on_flat(env, 6)
    env = gym.make_vec(ENV_ID, 2, world=load_flat_world("cartpole"), device="cpu")
    env.reset(seed=0)
    Path("cartpole.pickle").write_bytes(pickle.dumps(env))
    learner = ["--set", *LEARNER, "clone_updates=20", "critic_steps=0"]
    run = ["--world", "cartpole", "--out", "cartpole-run", "--steps", 64, "--episodes", 1]
    command("train", *run, *learner)
    command("scorecard", "cartpole", "--quick", "--out", "scorecard")
    shutil.rmtree("scorecard/ppo")  # large, and a run like the one above
    index = Path("cartpole-run/run.json")
    index.write_text(index.read_text().replace(f"{Path.cwd()}/", ""))
    return played


def pin_first_release():
    with tempfile.TemporaryDirectory() as folder:
        write_worlds(Path(folder))
    write_runs()
    write_episodes()


def pin_second_release():
    played = write_flat_worlds()
    played |= {name: episodes.play(**settings) for name, settings in episodes.LAIR_CASES.items()}
    recording = "../2bb0a5d/recording"
    command("fit", "dynamics", recording, "--out", "unfinished", "--steps", 30, *FIT)
    with tempfile.TemporaryDirectory() as folder:
        command("fit", "painter", recording, "--out", folder, "--steps", 10, *PAINTER)
        shutil.move(Path(folder, "painter"), "painter")
    played["painter"] = episodes.play(painter="painter", obs_mode="rgb", image_size=16)
    save_episodes(played)


RELEASES = {"0.1.0": pin_first_release, "0.2.0": pin_second_release}

if __name__ == "__main__":
    manual.pin(Path(__file__).resolve().parents[2])
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    RELEASES[__version__]()
    for curves in list(Path().glob("**/tensorboard")):  # their names hold the machine's
        shutil.rmtree(curves)
    for derived in list(Path().rglob("*")):  # large, and made again from what is kept
        if derived.suffix in (".html", ".png", ".mp4"):
            derived.unlink()
