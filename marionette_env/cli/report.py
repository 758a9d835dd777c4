"""``marionette report``"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from marionette_env.cli import common

FULL = {"episodes": 256, "segments": 512, "attacks": 1500, "rollouts": 64, "frames": 10_000}
QUICK = {"episodes": 16, "segments": 64, "attacks": 100, "rollouts": 32, "frames": 400}


def register(commands: Any) -> None:
    summary = "measure a world model against the game, on held-out seeds and terrain"
    parser = common.add_command(commands, "report", run, summary, "report --world worlds/mine")
    common.add_world(parser)
    common.add_seed(parser)
    parser.add_argument("--quick", action="store_true", help="far fewer samples, and noisy figures")


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from marionette_env.agents.collection import record
    from marionette_env.agents.seeds import Use, first_row_seed
    from marionette_env.envs.engine import Engine
    from marionette_env.envs.settings import Settings, resolve_device
    from marionette_env.game.arena import on_new_terrain
    from marionette_env.metrics import accuracy, stability, targets
    from marionette_env.worlds.folder import load_world

    sizes, device = QUICK if arguments.quick else FULL, resolve_device(arguments.device)
    seed, fitted = first_row_seed(Use.REPORT, arguments.seed), load_world(arguments.world)
    world = on_new_terrain(fitted, terrain_seed=seed)
    engine, settings = Engine(world.to(device)), Settings(world=world, device=device)
    rng = np.random.default_rng(seed)
    figures: dict[str, Any] = {"world_hash": fitted.hash, "seed": arguments.seed}
    with tempfile.TemporaryDirectory() as scratch:
        in_game = replace(settings, dynamics="game")
        held_out = record(
            Path(scratch), in_game, episodes=sizes["episodes"], seed=arguments.seed, use=Use.REPORT
        )
        figures["tracking"] = accuracy.measure_tracking(engine, held_out, sizes["segments"], rng)
        figures["hits"] = accuracy.measure_hits(engine, held_out, sizes["attacks"], rng)
    figures["stability"] = stability.measure_stability(
        settings, sizes["rollouts"], sizes["frames"], seed
    )

    checks = list(targets.dynamics_checks(figures))
    figures["missed"] = [check.measure for check in checks if check.met is False]
    verdicts = {True: "met", False: "MISSED", None: ""}
    rows = [(check.measure, check.value, check.target, verdicts[check.met]) for check in checks]
    title = f"World {fitted.hash:.12}, on held-out seeds and terrain"
    common.show(arguments, figures, common.table([(title, "Measured", "Target", ""), *rows]))
