"""Joins scorecards into tables. Each table has one true world and one protocol."""

import math
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pydantic import TypeAdapter

from marionette_env import pages, storage, writing
from marionette_env.isolation import isolated
from marionette_env.scorecard import page, video_page
from marionette_env.scorecard.card import JSON_FILE
from marionette_env.scorecard.progress import PROGRESS_FILE
from marionette_env.tables import (
    Estimate,
    Row,
    Table,
    as_csv_text,
    as_html,
    as_latex,
    figure_at,
    shown,
)

PAGE_FILE, CSV_FILE, LATEX_FILE = (f"leaderboard.{end}" for end in ("html", "csv", "tex"))
MAX_CARDS = 1000
FLOOR = "the game's frames"


class Column(NamedTuple):
    title: str
    path: str  # of its figure in a card
    unit: str = ""


# By their names in the CSV. A table is ranked by its first column.
_RANKING = {
    "rank_correlation": Column("Rank correlation", "ranking.rank_correlation"),
    "obedience": Column("Obedience", "obedience", "%"),
}
BODIES = {
    "wins_in_game": Column("Wins in the game", "transfer.game.win_rate", "%"),
    "wins_in_model": Column("Wins in the model", "transfer.model.win_rate", "%"),
    **_RANKING,
    "joint_error_m": Column("Joint error after 5 s", "error.-1.joint_error_m", "cm"),
}
FLAT = {
    "return_in_game": Column("Return in the real env", "transfer.game.return"),
    "return_in_model": Column("Return in the model", "transfer.model.return"),
    **_RANKING,
}
VIDEO = {
    "control": Column("Control", "model.control", "%"),
    "unreadable": Column("Unreadable", "model.unreadable", "%"),
    "seconds_of_play": Column("Seconds of play", "model.seconds_of_play"),
    "attacks_a_minute": Column("Attacks a minute", "model.dynamics.attacks_a_minute"),
    "damage_without_attack": Column("Stray damage", "model.dynamics.damage_without_attack", "%"),
    "health_rises": Column("Health rises", "model.persistence.health_rises", "%"),
    "look_changes": Column("Look changes", "model.persistence.look_changes", "%"),
    "policy_return": Column("Policy's return", "model.policy.return"),
    "frames_per_second": Column("Frames/s", "model.real_time.frames_per_second"),
}


class _Entry(NamedTuple):
    title: str  # of its table
    columns: dict[str, Column]
    labels: dict[str, Any]
    figures: dict[str, Estimate | None]
    floor: dict[str, Estimate | None]  # of a video model: the game's own frames

    @property
    def score(self) -> float:
        first = next(iter(self.figures.values()))
        return first["value"] if first and not math.isnan(first["value"]) else -math.inf


@isolated
def make_leaderboard(
    scorecards: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str]
) -> list[dict[str, Any]]:
    """Write a page, a CSV file and LaTeX tables into the new folder ``out``. Give the CSV's rows.

    ``scorecards`` are folders, or the JSON files in them.
    """
    return write_tables(scorecards, Path(out))[0]


def write_tables(
    scorecards: Sequence[str | os.PathLike[str]], out: Path
) -> tuple[list[dict[str, Any]], dict[str, Table]]:
    """Also gives the tables, by title."""
    if isinstance(scorecards, str | os.PathLike):
        scorecards = [scorecards]
    if not 0 < len(scorecards) <= MAX_CARDS:
        raise ValueError(f"Give 1 to {MAX_CARDS:,} scorecards, not {len(scorecards):,}.")
    writing.check_empty(out)
    boards = defaultdict(list)
    for entry in _entries([*map(Path, scorecards)]):
        boards[entry.title].append(entry)
    ranked = {title: _ranked(boards[title]) for title in sorted(boards)}
    tables = {title: _table(board) for title, board in ranked.items()}
    records = [each for board in ranked.values() for each in _records(board)]
    with writing.new_folder(out) as folder:
        sections = (f"<h2>{escape(title)}</h2>\n{as_html(each)}" for title, each in tables.items())
        pages.write(folder / PAGE_FILE, "Marionette leaderboard", "\n".join(sections))
        texts = [{name: as_csv_text(value) for name, value in each.items()} for each in records]
        pd.DataFrame(texts, dtype=object).to_csv(folder / CSV_FILE, index=False)
        latex = "\n".join(as_latex(each, title) for title, each in tables.items())
        (folder / LATEX_FILE).write_text(latex, encoding="utf-8")
    return records, tables


def _entries(paths: list[Path]) -> Iterator[_Entry]:
    """A card that is given twice, or copied, counts once."""
    cards: dict[Path, dict[str, Any]] = {}
    for given in paths:
        if (given / PROGRESS_FILE).is_file() and not (given / JSON_FILE).is_file():
            raise ValueError(
                f"The scorecard in {given} is unfinished. Run its command again, or leave it out."
            )
        path = given / JSON_FILE if given.is_dir() else given
        if not path.is_file() or path.suffix == ".html":
            raise ValueError(
                f"{given} is no scorecard. Give a {JSON_FILE}, or the folder that has it."
            )
        if (card := storage.read_json(path, "scorecard")) not in cards.values():
            cards[path] = card
        elif path not in cards:
            warnings.warn(f"Left out {given}, which repeats an earlier scorecard.", stacklevel=2)
    for (path, card), name in zip(cards.items(), _names([*cards]), strict=True):
        try:
            yield _entry(card, name)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(
                f"{path} is damaged ({type(error).__name__}: {error!s:.200}). Restore it from a "
                "copy, or make it again."
            ) from None


def _names(paths: list[Path]) -> list[str]:
    """Of each card's folder or file, with as many parent folders as tell it from the others."""
    places = [
        p.parent if p.name == JSON_FILE else p.with_suffix("") for p in map(Path.resolve, paths)
    ]
    names = []
    for place in places:
        others, depth = [each.parts for each in places if each != place], 1
        while any(parts[-depth:] == place.parts[-depth:] for parts in others):
            depth += 1
        names.append("/".join(place.parts[-depth:]))
    return names


def _entry(card: dict[str, Any], name: str) -> _Entry:
    columns = VIDEO if "video_model" in card else FLAT if "env" in card else BODIES
    title, origin = f"{card['true_world']}, protocol {card['protocol']}", card["provenance"]
    labels = {"true_world": card["true_world"], "protocol": card["protocol"], "scorecard": name}
    labels |= {"model": page.model_name(card), "dataset": page.dataset_name(card)}
    labels |= {"parameters": TypeAdapter(int | None).validate_python(origin["parameters"])}
    labels |= {
        "seeds": card.get("transfer", {}).get("seeds"),
        "starts_from": card.get("starts_from"),
    }
    labels |= {key: origin[key] for key in ("weights_hash", "marionette")}

    def figures(of: dict[str, Any]) -> dict[str, Estimate | None]:
        return {key: _estimate(figure_at(of, each.path)) for key, each in columns.items()}

    if columns is not VIDEO:
        return _Entry(title, columns, labels, figures(card), {})
    title += f", probe {card['probe_hash']:.8}"
    return _Entry(title, columns, labels, figures(card), figures({"model": card["game"]}))


def _estimate(given: Any) -> Estimate | None:
    if given is None:
        return None
    low, high = map(float, given["interval"])
    return Estimate(value=float(given["value"]), interval=(low, high))


def _ranked(entries: list[_Entry]) -> list[tuple[int, _Entry]]:
    """Equal scores share a rank."""
    entries = sorted(entries, key=lambda each: (-each.score, each.labels["scorecard"]))
    return [(1 + sum(other.score > each.score for other in entries), each) for each in entries]


def _table(board: list[tuple[int, _Entry]]) -> Table:
    first = board[0][1]
    last = ("starts_from", "Starts from") if first.floor else ("seeds", "Seeds")
    labels = dict([("scorecard", "Scorecard"), ("model", "Model"), ("dataset", "Dataset"), last])
    labels |= {"parameters": "Parameters"}

    def cells(figures: dict[str, Estimate | None]) -> list[str]:
        return [shown(figures[key], each.unit) for key, each in first.columns.items()]

    rows = [
        Row(str(rank), *(each.labels[key] or page.UNKNOWN for key in labels), *cells(each.figures))
        for rank, each in board
    ]
    if first.floor:
        rows.append(Row("", FLOOR, *[""] * (len(labels) - 1), *cells(first.floor)))
    titles = [each.title for each in first.columns.values()]
    note = f"Ranked by {titles[0].lower()}. Brackets hold 95% intervals."
    if any(each.labels["seeds"] == 1 for _, each in board):
        note += " With one seed, they do not cover the luck of training."
    if first.floor:
        note += f" {video_page.NOTE}"
    if "quick" in str(first.labels["protocol"]):
        note += " Quick scorecards have too few samples to compare."
    return Table(("Rank", *labels.values(), *titles), rows, note)


def _records(board: list[tuple[int, _Entry]]) -> Iterator[dict[str, Any]]:
    yield from (_record(*each) for each in board)
    if (first := board[0][1]).floor:
        shared = {key: first.labels[key] for key in ("true_world", "protocol")}
        yield _record(None, first._replace(labels=shared | {"model": FLOOR}, figures=first.floor))


def _record(rank: int | None, entry: _Entry) -> dict[str, Any]:
    record = {"table": entry.title, "rank": rank} | entry.labels
    for key, found in entry.figures.items():
        values = (found["value"], *found["interval"]) if found else (None,) * 3
        record |= zip((key, f"{key}_low", f"{key}_high"), values, strict=True)
    return record
