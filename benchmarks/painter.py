"""What each part of the painter buys, whether a pixel policy can tell it from the game, and speed.

    python benchmarks/painter.py parts [PAINTER ...]
    python benchmarks/painter.py policy RUN
    python benchmarks/painter.py speed

`parts` scores the bundled painter with more denoising steps, and each PAINTER beside it. `policy`
needs a run that was trained on 64x64 RGB frames. All use new terrain, and print JSON.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from marionette_env.agents import timing
from marionette_env.agents.collection import record
from marionette_env.agents.evaluation import wilson_interval
from marionette_env.agents.players import make_player
from marionette_env.agents.seeds import Use, first_row_seed
from marionette_env.engine.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.vector import MarionetteEnv
from marionette_env.game.arena import on_new_terrain
from marionette_env.metrics.painting import measure_fidelity
from marionette_env.metrics.timer import rates_in_turns
from marionette_env.worlds.folder import load_world

SEED = first_row_seed(Use.REPORT, 0)
PAINTERS = ("arena", "arena-v1")


def parts(game: Settings, painters: list[str], clips: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        held_out = record(Path(scratch) / "held_out", game, episodes=clips, use=Use.REPORT)

        def score(*variants: str, **changes: Any) -> dict[str, Any]:
            renderer = Simulation(1, replace(game, **changes)).skeleton_engine.renderer
            rng = np.random.default_rng(SEED)
            return measure_fidelity(renderer, held_out, clips, rng, chosen=variants)

        figures = score("draft", "without_previous")
        for steps in (1, 2, 4):
            figures[f"{steps} steps"] = score("painter", denoising_steps=steps)["painter"]
        for name in painters:
            figures[Path(name).name] = score("painter", painter=name)["painter"]
    return figures


def policy(game: Settings, run: str, episodes: int) -> dict[str, Any]:
    """The true game is played once for each source of frames. While the policy plays on the game's
    own, copies of it are shown the same states painted."""
    game = replace(game, obs_mode="rgb")
    renderers = {
        name: Simulation(1, replace(game, painter=name)).skeleton_engine.renderer
        for name in PAINTERS
    }
    figures: dict[str, Any] = {}
    for steering in ("game", *PAINTERS):
        simulation = Simulation(episodes, game)
        simulation.reset(range(SEED, SEED + episodes))
        sources = ("game", *PAINTERS) if steering == "game" else (steering,)
        players = {name: make_player(run, simulation, SEED) for name in sources}
        canvases: dict[str, dict] = {name: {} for name in PAINTERS}
        wins, returns = np.zeros(episodes, bool), np.zeros(episodes)
        same = dict.fromkeys(sources, 0)
        while (playing := ~simulation.state.ended.numpy()).any():
            actions = {}
            for name, player in players.items():
                if name == "game":
                    frames = simulation.observe()
                else:
                    state = replace(simulation.state, canvas=canvases[name])
                    state = renderers[name].refresh(state, "painted", game.image_size)
                    frames, canvases[name] = renderers[name].picture(state, "painted"), state.canvas
                actions[name] = player.predict(frames.numpy(), deterministic=True)[0]
            for name in sources:
                same[name] += int((actions[name] == actions[steering])[playing].sum())
            outcome = simulation.advance(torch.from_numpy(actions[steering]))
            wins, returns = wins | outcome.success.numpy(), returns + outcome.reward.numpy()
        figures[steering] = {
            "win_rate": wins.mean(),
            "win_interval": wilson_interval(int(wins.sum()), episodes),
            "mean_return": returns.mean(),
            "return_standard_error": returns.std(ddof=1) / episodes**0.5,
        }
        if steering == "game":
            figures["steps"] = same["game"]
            figures["same_action"] = {name: same[name] / same["game"] for name in PAINTERS}
    return figures


def speed(game: Settings, rounds: int = 30) -> dict[str, Any]:
    """Median steps/s of painted envs, which take turns. A step paints one frame for each env."""
    cases = [(name, 64, rows) for rows in (1, 64) for name in PAINTERS]
    cases += [("arena", 128, rows) for rows in (1, 64)]
    works = {}
    for name, size, rows in cases:
        chosen = replace(game, dynamics="learned", obs_mode="rgb", painter=name, image_size=size)
        env = MarionetteEnv(rows, **vars(chosen))
        env.reset(seed=0)
        works[f"{name}, {size} px, {rows} envs"] = timing.random_play(env)
    found = rates_in_turns(works, 0.1, rounds)
    return {name: np.median(rates) for name, rates in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=("parts", "policy", "speed"))
    parser.add_argument("folders", nargs="*")
    parser.add_argument("--count", type=int, default=128, help="of clips or episodes")
    arguments = parser.parse_args()
    world = on_new_terrain(load_world("arena"), SEED)
    game = Settings(world=world, dynamics="game", device="cpu")
    if arguments.what == "parts":
        figures = parts(game, arguments.folders, arguments.count)
    elif arguments.what == "speed":
        figures = speed(game)
    elif len(arguments.folders) == 1:
        figures = policy(game, arguments.folders[0], arguments.count)
    else:
        parser.error("policy takes one run folder")
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
