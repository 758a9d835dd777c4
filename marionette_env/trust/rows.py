"""The trust check's figures as tables, and its verdict in words."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from marionette_env.tables import Row, Table, shown
from marionette_env.trust.findings import Figures, Finding, verdict_of
from marionette_env.wording import counted

MOST_ROWS, MOST_EFFECTS, MOST_FINDINGS = 24, 4, 10
WIDTH = 100
MEANINGS = {
    "sound": "The check found no fault. It cannot see what the data never shows.",
    "doubtful": "Check any result in the real env before you rely on it.",
    "unsound": "Do not rely on returns in this model.",
}


def trust_tables(figures: Figures) -> Iterator[Table]:
    yield column_table(figures)
    if figures["has_reward"]:
        yield _outcomes(figures)
    if figures["effects"]:
        yield _effects(figures)


def column_table(figures: Figures) -> Table:
    """If there are many, those with the least skill."""

    def cell(value: float | None) -> Any:
        return "-" if value is None else round(value, 4)

    def skill(column: Figures) -> float:
        return 1 if column["one_step"]["skill"] is None else column["one_step"]["skill"]

    columns, far = figures["columns"], counted(figures["horizon"], "step")
    aheads = ("one_step", "at_horizon")[: figures["horizon"]]
    listed = columns if len(columns) <= MOST_ROWS else sorted(columns, key=skill)[:MOST_ROWS]
    rows = [
        Row(
            each["name"],
            each["kind"],
            *(cell(each[a][b]) for a in aheads for b in ("skill", "coverage")),
            unit="%",
        )
        for each in listed
    ]
    notes = [
        f"The model reads {counted(figures['history'], 'earlier step')}.",
        "Skill is the share of a simple guess's error that the model removes.",
        "Coverage is how often its 90% interval holds the recorded value.",
        *[f"These are the {MOST_ROWS} of {len(columns):,} with the least skill."]
        * (listed != columns),
    ]
    header = "Column", "Kind", "Skill, 1 step", "Coverage", f"Skill, {far}", "Coverage"
    return Table(header, rows, textwrap.fill(" ".join(notes), WIDTH))


def _outcomes(figures: Figures) -> Table:
    def row(measure: str, own: Figures, unit: str = "") -> Row:
        skill = "" if own.get("skill") is None else shown(round(own["skill"], 4), "%")
        return Row(measure, own["model_mean"], own["recorded_mean"], skill, unit=unit)

    replay = figures["replay"]
    episodes = counted(replay["episodes"], "replayed episode")
    rows = [
        row("Reward of a step", figures["reward"]),
        row("Steps that terminate", figures["ending"], "%"),
        row(f"Return, over {episodes}", replay["return"]),
        row(f"Length, over {episodes}", replay["length"]),
    ]
    # A log never terminates.
    return Table(("Mean", "Model", "Recorded", "Skill"), rows[:: 2 if figures["is_log"] else 1])


def change_name(effect: Figures) -> str:
    return f"{effect['action']} from {effect['from']:.4g} to {effect['to']:.4g}"


def _effects(figures: Figures) -> Table:
    names, rows = [each["name"] for each in figures["columns"]], []
    for effect in figures["effects"]:
        largest = sorted(range(len(names)), key=lambda at, own=effect: -own["size"][at])  # type: ignore[misc]
        shifts = [
            f"{names[at]} {shown(effect['mean_shift'][at], '+')}"
            for at in largest[:MOST_EFFECTS]
            if effect["size"][at]
        ]
        paid = [effect["reward_shift"]] * figures["has_reward"]
        rows.append(Row(change_name(effect), *paid, "; ".join(shifts), unit="+"))
    held = f"Action, held for {counted(figures['horizon'], 'step')}"
    return Table(
        (
            held,
            *["Return"] * figures["has_reward"],
            "Mean change of the columns that it moves most",
        ),
        rows,
    )


def verdict_text(findings: Sequence[Finding]) -> str:
    verdict, hidden = verdict_of(findings), len(findings) - MOST_FINDINGS
    lines = [f"Verdict: {verdict}. {MEANINGS[verdict]}"]
    for each in findings[:MOST_FINDINGS]:
        text = f"- {each['column']} ({each['level']}): {each['problem']} {each['remedy']}"
        lines.append(textwrap.fill(text, WIDTH, subsequent_indent="  ", break_on_hyphens=False))
    return "\n".join(lines + [f"--json has {counted(hidden, 'more finding')}."] * (hidden > 0))
