"""Measures a world's model against the best truth at hand: its game, or data."""

import json
import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from marionette_env import writing
from marionette_env.engine.builders import make_world
from marionette_env.engine.devices import resolve_device
from marionette_env.engine.settings import Settings
from marionette_env.flat import FlatRecording, is_flat, load_flat_world
from marionette_env.isolation import isolated
from marionette_env.metrics import flat
from marionette_env.perception.reader import perception_path
from marionette_env.scorecard import against_game, against_recordings
from marionette_env.scorecard.plots import save_plots
from marionette_env.scorecard.protocol import FULL, QUICK
from marionette_env.scorecard.report_rows import paper_figures, report_text
from marionette_env.trust import check_world
from marionette_env.trust.page import write_page

PAGE_FILE = "report.html"
Folder = str | os.PathLike[str]


@isolated
def report_model(
    world: Folder = "arena",
    dynamics: str = "learned",
    *,
    only: str | list[str] | None = None,
    recordings: Folder | None = None,
    baselines_from: Folder | None = None,
    split: str | None = None,
    painter: Folder | None = None,
    perception: Folder | None = None,
    precision: str = "auto",
    seed: int = 0,
    device: str = "auto",
    quick: bool = False,
    out: Folder | None = None,
    page: Folder | None = None,
) -> dict[str, Any]:
    """Give the figures of ``marionette report``, whose flags these are.

    ``dynamics`` is "learned" or "module:name". It is compared with ``recordings`` if they are
    given, and else with the world's game or a flat world's held-out steps. ``only`` chooses among
    "dynamics", "experiments", "persistence", "painter" and "perception". With no ``split``, the
    game is played on new terrain. The new folder ``out`` gets the text, the JSON and any plots.

    A flat world has the trust check, with its "verdict" and "findings". Its HTML page is written to
    the file ``page``, or else into ``out``.
    """
    if not isinstance(dynamics, str) or dynamics == "game":
        raise ValueError("A report measures a model. Use --dynamics learned, or module:name.")
    if baselines_from and not recordings:
        raise ValueError("--baselines-from needs --recordings to score the baselines on.")
    settings = Settings(
        world=world,
        dynamics=dynamics,
        painter=painter,
        precision=precision,
        split=split or "train",
        device=resolve_device(device),  # one for all parts, since they pass states to one another
    )
    sizes, only = QUICK if quick else FULL, [only] if isinstance(only, str) else only
    with writing.new_folder(Path(out)) if out else nullcontext() as folder:
        if is_flat(world):
            if only or baselines_from:
                raise ValueError(
                    "A flat world has one report. Leave out --only and --baselines-from."
                )
            page = page or (folder and folder / PAGE_FILE)
            figures = _of_flat_world(settings, recordings, seed, page)
        else:
            opened = make_world(replace(settings, device="cpu"))
            settings = replace(settings, world=opened)
            figures = {"world_hash": opened.hash, "bodies": [body.name for body in opened.bodies]}
            if opened.manifest.game and not recordings:
                has_own = isinstance(world, str | os.PathLike) and perception_path(world).is_file()
                eyes = perception or (world if has_own or "perception" in (only or ()) else None)
                figures |= against_game.measure(settings, only, sizes, seed, split is None, eyes)
                figures["paper"] = paper_figures(figures)
            elif only:
                raise ValueError(
                    "--only picks among the measures against a game. Leave it out here."
                )
            else:
                figures |= against_recordings.measure(
                    settings, recordings, baselines_from, sizes, seed
                )
        figures |= {"seed": seed, "model": dynamics}
        if folder:
            _save(figures, folder)
    return figures


def _of_flat_world(
    settings: Settings, recordings: Folder | None, seed: int, page: Folder | None
) -> dict[str, Any]:
    world = load_flat_world(settings.world)
    data, measured_on = world.samples.held_out, "the steps that the fit held out"
    if recordings:
        data, measured_on = FlatRecording(recordings).steps_for(world.source), os.fspath(recordings)
    figures = {"world_hash": world.hash, "measured_on": measured_on, "precision": "float32"}
    figures |= flat.measure(replace(settings, world=world), data) | check_world(world, data, seed)
    if page:
        title = f"Can the model of {world.source.env_id or 'this data'} be trusted?"
        write_page(Path(page), title, figures, world, data)
    return figures | {"real_steps": 0}


def _save(figures: dict[str, Any], folder: Path) -> None:
    contents = {"report.txt": report_text(figures), "report.json": json.dumps(figures, indent=1)}
    for name, content in contents.items():
        (folder / name).write_text(f"{content}\n", encoding="utf-8")
    if "experiments" in figures:
        save_plots(figures["experiments"], figures["bodies"], folder)
