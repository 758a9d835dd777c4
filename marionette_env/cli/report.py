"""``marionette report``"""

import argparse
import json
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from marionette_env.cli import common
from marionette_env.tables import aligned

PARTS = ("dynamics", "experiments", "persistence", "painter")
OTHER_DATA = (
    "The paper's figures come from its own game, data and far larger models. They give a scale, "
    "and are no like-for-like comparison."
)


def register(commands: Any) -> None:
    summary = "measure a world model against its game on held-out seeds, or against recordings"
    example = (
        "report --world worlds/mine --out reports/mine\n"
        "  marionette report --world worlds/salsa --recordings recordings/salsa/held-out"
    )
    parser = common.add_command(commands, "report", run, summary, example)
    common.add_world(parser)
    common.add_split(parser, "newly generated terrain")
    parser.add_argument(
        "--dynamics",
        default="learned",
        help="the model to measure: learned (the default) or module:name",
    )
    common.add_painter(parser)
    parser.add_argument(
        "--recordings", type=Path, metavar="DIR", help="score on these, and not on the game"
    )
    parser.add_argument(
        "--baselines-from",
        type=Path,
        metavar="DIR",
        help="recordings to fit the mean pose and the ridge regression to, for comparison",
    )
    common.add_seed(parser)
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, help="default: all; the painter if the world has one"
    )
    common.add_precision(parser)
    parser.add_argument("--quick", action="store_true", help="far fewer samples, and noisy figures")
    parser.add_argument(
        "--out", type=Path, metavar="FOLDER", help="also write the table, the JSON and plots there"
    )


def run(arguments: argparse.Namespace) -> None:
    from marionette_env import writing
    from marionette_env.engine.devices import resolve_device
    from marionette_env.engine.parts import make_world
    from marionette_env.engine.settings import Settings
    from marionette_env.flat import is_flat, load_flat_world

    if arguments.dynamics == "game":
        raise ValueError("A report measures a model. Use --dynamics learned, or module:name.")
    names = ("world", "dynamics", "painter", "precision")
    settings = Settings(**{name: getattr(arguments, name) for name in names}, device="cpu")
    settings = replace(settings, split=arguments.split or "train")
    flat, out = is_flat(settings.world), arguments.out
    fitted: Any = load_flat_world(arguments.world) if flat else make_world(settings)
    # One device for all parts, since they pass states to one another.
    settings = replace(settings, world=fitted, device=resolve_device(common.device_name(arguments)))
    if arguments.baselines_from and not arguments.recordings:
        raise ValueError("--baselines-from needs --recordings to score the baselines on.")
    on_game = not (flat or arguments.recordings) and fitted.manifest.game
    measure = _of_flat_world if flat else _against_game if on_game else _against_recordings
    with writing.new_folder(out) if out else nullcontext() as folder:
        figures, text = measure(arguments, settings)
        figures = {"world_hash": fitted.hash, "seed": arguments.seed} | figures
        figures["model"] = arguments.dynamics
        common.show(arguments, figures, text)
        if folder:
            _save(figures, text, fitted, folder)


def _save(figures: dict[str, Any], text: str, world: Any, folder: Path) -> None:
    for name, content in (("report.txt", text), ("report.json", json.dumps(figures, indent=1))):
        (folder / name).write_text(f"{content}\n", encoding="utf-8")
    if "experiments" in figures:
        from marionette_env.metrics.plots import save_plots

        save_plots(figures["experiments"], [body.name for body in world.bodies], folder)


def _of_flat_world(arguments: argparse.Namespace, settings: Any) -> tuple[dict[str, Any], str]:
    from marionette_env.flat import FlatRecording
    from marionette_env.metrics import flat

    if arguments.only or arguments.baselines_from:
        raise ValueError("A flat world has one report. Leave out --only and --baselines-from.")
    data, title = settings.world.samples.held_out, "On the steps that the fit held out"
    if arguments.recordings:
        recording = FlatRecording(arguments.recordings)
        recording.check_source(settings.world.source)
        data, title = recording.transitions, f"On {arguments.recordings}"
    figures = flat.measure(settings, data) | {"real_steps": 0}
    return figures, "\n\n".join([title, *map(aligned, flat.tables(figures))])


def _against_recordings(arguments: argparse.Namespace, settings: Any) -> tuple[dict[str, Any], str]:
    from marionette_env.agents.seeds import Use, first_row_seed
    from marionette_env.data import Recording
    from marionette_env.metrics import on_recordings

    if arguments.only:
        raise ValueError("--only picks among the measures against a game. Leave it out here.")
    scored, fitted_on = (
        Recording(folder) if folder else None
        for folder in (arguments.recordings, arguments.baselines_from)
    )
    fitted, seed = settings.world, first_row_seed(Use.REPORT, arguments.seed)
    figures = on_recordings.measure(settings, scored, fitted_on, arguments.quick, seed)
    sections = [aligned(rows) for rows in on_recordings.tables(figures)]
    if len(fitted.bodies) == 2:
        sections[-1] += f"\nPairs are: {', '.join(body.name for body in fitted.bodies)}."
    if scored is None:
        sections.append("This world has no game. Give --recordings to compare it with real motion.")
    return figures, "\n\n".join([_title(settings, figures), *sections])


def _against_game(arguments: argparse.Namespace, settings: Any) -> tuple[dict[str, Any], str]:
    from marionette_env.engine.parts import can_paint
    from marionette_env.metrics import report_rows

    fitted, paints = settings.world, can_paint(settings.world, settings)
    parts = arguments.only or [p for p in PARTS if p != "painter" or paints]
    if "painter" in parts and not paints:
        fitted.require_painter()
    figures = _measure(arguments, settings, parts)

    bodies = [body.name for body in fitted.bodies]
    checkers = {
        "dynamics": report_rows.dynamics_checks,
        "experiments": lambda found: report_rows.experiment_checks(found, bodies),
        "persistence": report_rows.persistence_checks,
        "painter": report_rows.painter_checks,
    }
    checks = [check for part in PARTS if part in parts for check in checkers[part](figures[part])]
    figures["missed"] = [check.measure for check in checks if check.met is False]
    figures["paper"] = {check.measure: check.paper for check in checks if check.paper}
    rows = [(check.measure, check.value, check.paper) for check in checks]
    title = f"{_title(settings, figures)}, on held-out data"
    heading = (title, "Measured", "Paper" if figures["paper"] else "")
    sections = [aligned([heading, *rows])]
    if figures["paper"]:
        figures["paper"]["note"] = OTHER_DATA
        sections.append(OTHER_DATA)
    if "experiments" in parts:
        drift = aligned(report_rows.drift_table(figures["experiments"]["drift"], bodies))
        sections.append(f"{drift}\nPairs are: {', '.join(bodies)}.")
    return figures, "\n\n".join(sections)


def _title(settings: Any, figures: dict[str, Any]) -> str:
    own = settings.dynamics == "learned"
    model = f"in {figures['precision']}" if own else f"under {settings.dynamics}"
    return f"World {settings.world.hash:.12} {model}"


def _measure(arguments: argparse.Namespace, settings: Any, parts: list[str]) -> dict[str, Any]:
    from marionette_env import writing
    from marionette_env.agents.collection import record
    from marionette_env.agents.seeds import Use, first_row_seed
    from marionette_env.engine.skeleton import SkeletonEngine
    from marionette_env.game.arena import on_new_terrain
    from marionette_env.metrics import report
    from marionette_env.metrics.rollouts import NobodyDies

    sizes = report.QUICK if arguments.quick else report.FULL
    seed = first_row_seed(Use.REPORT, arguments.seed)
    if arguments.split is None:
        settings = replace(settings, world=on_new_terrain(settings.world, seed))
    figures: dict[str, Any] = {"precision": SkeletonEngine(settings).precision}
    with writing.scratch(Path(tempfile.gettempdir())) as scratch:

        def from_game(name: str, episodes: int, *rules: Any) -> Any:
            in_game = replace(settings, dynamics="game", rules=(*rules, *settings.rules))
            folder = Path(scratch) / name
            return record(folder, in_game, episodes=episodes, seed=arguments.seed, use=Use.REPORT)

        if "persistence" in parts:
            figures["persistence"] = report.measure_persistence(settings, sizes, seed)
        if set(parts) == {"persistence"}:
            return figures
        held_out = from_game("held_out", sizes.episodes)
        if "dynamics" in parts:
            figures["dynamics"] = report.measure_dynamics(settings, held_out, sizes, seed)
        if "experiments" in parts:
            endless = from_game("endless", sizes.drift_rollouts, NobodyDies())
            figures["experiments"] = report.measure_experiments(
                settings, held_out, endless, sizes, seed
            )
        if "painter" in parts:
            figures["painter"] = report.measure_painter(settings, held_out, sizes, seed)
    return figures
