"""`marionette leaderboard`, on the published cards and on those of an earlier release."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from marionette_env.scorecard import make_leaderboard

RELEASED = Path(__file__).parent / "release/166827a"
FLAT, FITTED = RELEASED / "scorecard", RELEASED / "fitted-scorecard.json"


@pytest.fixture
def edited(tmp_path):
    def write(name, wins=None, shift=0.0, **changes):
        card = json.loads(FITTED.read_text()) | changes
        if wins is not None:
            card["transfer"]["game"]["win_rate"]["value"] = wins
        for policy in card["ranking"]["policies"].values():
            policy["game"]["return"]["value"] += shift
        (path := tmp_path / f"{name}.json").write_text(json.dumps(card))
        return path

    return write


def as_protocol_2(true_world, dataset=None):
    origin = {"marionette": "9", "dataset": dataset, "weights_hash": "ab", "parameters": 1234}
    transfer = json.loads(FITTED.read_text())["transfer"] | {"seeds": 3}
    return {"protocol": "2", "true_world": true_world, "provenance": origin, "transfer": transfer}


def test_only_cards_of_one_world_and_protocol_are_ranked_together(edited, tmp_path):
    cards = [
        FLAT,
        FITTED,
        edited("worse", 0.1, shift=0.05),  # as on another processor
        edited("tied", 0.1),
        edited("lair", world="lair"),
        edited("den", shift=-1),
        edited("quick", protocol="1-quick", world="arena"),
        edited("new", 0.0, **as_protocol_2("arena")),
        edited("new lair", **as_protocol_2("lair")),
    ]
    rows = make_leaderboard(cards, tmp_path / "out")
    places = {row["scorecard"]: (row["table"], row["rank"]) for row in rows}
    assert places.pop("den")[0].startswith("an unknown game")
    assert places == {
        "scorecard": ("CartPole-v1, protocol 1-quick", 1),
        "fitted-scorecard": ("arena, protocol 1", 1),
        "tied": ("arena, protocol 1", 2),
        "worse": ("arena, protocol 1", 2),
        "lair": ("lair, protocol 1", 1),
        "quick": ("arena, protocol 1-quick", 1),
        "new": ("arena, protocol 2", 1),
        "new lair": ("lair, protocol 2", 1),
    }
    assert (tmp_path / "out/leaderboard.html").read_text().count("<table>") == 7
    latex = (tmp_path / "out/leaderboard.tex").read_text()
    assert latex.count(r"\toprule") == 7
    assert r"10.0\%\\[-3pt]\tiny (" in latex
    with (tmp_path / "out/leaderboard.csv").open() as file:
        written = {row["scorecard"]: row for row in csv.DictReader(file)}
    assert (written["new"]["parameters"], written["worse"]["wins_in_game"]) == ("1234", "0.1")


def test_a_users_text_stays_text(edited, tmp_path):
    name = "=A1<script>\\input{x}_%&\n\n龍"
    card = edited("card", dynamics=name, **as_protocol_2(name, {"name": name, "minutes": 1}))
    make_leaderboard([card], out := tmp_path / "out")
    page, table, latex = (
        (out / f"leaderboard.{end}").read_text("utf-8") for end in ("html", "csv", "tex")
    )
    assert "<script>" not in page
    assert table.count("=A1") == table.count("'=A1") == 4
    assert latex.count(r"\textbackslash input\{x\}\_\%\& 龍") == 3
    assert r"\input" not in latex


def test_a_card_counts_once_however_it_is_given(cli, tmp_path):
    copy = shutil.copytree(FLAT, tmp_path / "copy")
    found = cli("leaderboard", FLAT, FLAT / "scorecard.json", copy, "--out", tmp_path / "out")
    assert len(found["rows"]) == 1
    assert f"Left out {copy}" in cli.stderr
    assert "not empty" in cli("leaderboard", FLAT, "--out", tmp_path / "out")


def test_folders_of_one_name_are_told_apart(edited, tmp_path):
    for wins, parent in enumerate("ab"):
        (folder := tmp_path / parent / "scorecard").mkdir(parents=True)
        edited("card", wins).rename(folder / "scorecard.json")
    rows = make_leaderboard([*tmp_path.glob("?/scorecard")], tmp_path / "out")
    assert [row["scorecard"] for row in rows] == ["b/scorecard", "a/scorecard"]


def test_what_is_no_finished_card_is_named_and_nothing_is_written(cli, edited, tmp_path):
    (begun := tmp_path / "begun").mkdir()
    (begun / "progress.json").touch()
    faults = {
        begun: "unfinished",
        tmp_path / "absent": "is no scorecard",
        RELEASED / "cartpole/flat-world.json": "not a Marionette scorecard",
        edited("cut", transfer={}): "is damaged",
        edited("text", obedience={"value": "high", "interval": [0, 1]}): "is damaged",
        edited("later", version=99): "Upgrade",
    }
    for path, words in faults.items():
        said = cli("leaderboard", FLAT, path, "--out", tmp_path / "out")
        assert words in said
        assert path.name in said
    assert not (tmp_path / "out").exists()
