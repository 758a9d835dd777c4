"""``marionette report``"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from marionette_env.cli import common

STAGES = ("dynamics", "painter")


def register(commands: Any) -> None:
    summary = "measure a world model against the game, on held-out seeds and terrain"
    parser = common.add_command(commands, "report", run, summary, "report --world worlds/mine")
    common.add_world(parser)
    common.add_seed(parser)
    parser.add_argument("--only", choices=STAGES, help="default: both, if the world has a painter")
    parser.add_argument("--quick", action="store_true", help="far fewer samples, and noisy figures")


def run(arguments: argparse.Namespace) -> None:
    from marionette_env.agents.collection import record
    from marionette_env.agents.seeds import Use, first_row_seed
    from marionette_env.envs.settings import Settings
    from marionette_env.game.arena import on_new_terrain
    from marionette_env.metrics import report, targets
    from marionette_env.worlds.folder import load_world

    sizes = report.QUICK if arguments.quick else report.FULL
    seed, fitted = first_row_seed(Use.REPORT, arguments.seed), load_world(arguments.world)
    if arguments.only == "painter":
        fitted.require_painter()
    settings = Settings(world=on_new_terrain(fitted, seed), device=common.device_name(arguments))
    figures: dict[str, Any] = {"world_hash": fitted.hash, "seed": arguments.seed}
    checks: list[targets.Check] = []
    with tempfile.TemporaryDirectory() as scratch:
        in_game = replace(settings, dynamics="game")
        held_out = record(
            Path(scratch), in_game, episodes=sizes.episodes, seed=arguments.seed, use=Use.REPORT
        )
        if arguments.only != "painter":
            figures["dynamics"] = report.measure_dynamics(settings, held_out, sizes, seed)
            checks += targets.dynamics_checks(figures["dynamics"])
        if arguments.only != "dynamics" and fitted.painter_folder:
            figures["painter"] = report.measure_painter(settings, held_out, sizes, seed)
            checks += targets.painter_checks(figures["painter"])

    figures["missed"] = [check.measure for check in checks if check.met is False]
    verdicts = {True: "met", False: "MISSED", None: ""}
    rows = [(check.measure, check.value, check.target, verdicts[check.met]) for check in checks]
    title = f"World {fitted.hash:.12}, on held-out seeds and terrain"
    common.show(arguments, figures, common.table([(title, "Measured", "Target", ""), *rows]))
