"""Counts and figures say what was measured."""

import numpy as np
import pytest

from marionette_env.agents.comparison.page import _curves, _scores, write_page
from marionette_env.cli.main import main
from marionette_env.engine.settings import Settings
from marionette_env.flat import load_flat_world
from marionette_env.metrics import flat
from marionette_env.pages import panels
from marionette_env.scorecard.plots import _bars
from marionette_env.scorecard.report_rows import report_tables
from marionette_env.state.trees import take_rows
from marionette_env.tables import Row, Table, as_html, as_text, shown
from marionette_env.wording import counted, percent, signed, significant


def test_a_count_agrees_with_its_noun():
    assert [counted(number, "episode") for number in (0, 1, 1200)] == [
        "0 episodes",
        "1 episode",
        "1,200 episodes",
    ]
    assert [counted(number, "pass", "passes") for number in (1, 2)] == ["1 pass", "2 passes"]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (-0.0, "0"),
        (-0.04123, "-0.0412"),
        (np.float32(12), "12.0"),
        (9.996, "10.0"),
        (999.6, "1,000"),
        (-1234567.8, "-1,234,568"),
        (3.14159e-7, "3.14e-07"),
        (2e30, "2.00e+30"),
        (float("-inf"), "-inf"),
        (float("nan"), "nan"),
    ],
)
def test_a_figure_keeps_its_significant_and_its_whole_digits(value, text):
    assert significant(value) == text


def test_a_share_never_passes_for_none_or_all():
    shares = (0, 0.00004, 0.25, 0.99996, 1)
    assert [*map(percent, shares)] == ["0%", "0.00400%", "25.0%", "99.996%", "100%"]
    assert [signed(percent(share, 2)) for share in (-0.05, -0.0, 0.001)] == [
        "-5.0%",
        "0%",
        "+0.10%",
    ]


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (1200, "", "1,200"),
        ("5 m", "cm", "5 m"),
        ([0.014, 0.004], "cm", "1.40, 0.400 cm"),
        (35.123, "dB", "35.12 dB"),
        ({"value": 0.1, "interval": (-0.05, 0.2)}, "+%", "+10.0% (-5.00% to +20.0%)"),
        ({"value": 2.0, "interval": (2.0, 2.0)}, "m", "2.00 m"),
        (None, "%", "not measured"),
        ([1.0, float("nan")], "m", "not measured"),
    ],
)
def test_a_value_is_shown_in_its_unit(value, unit, text):
    assert shown(value, unit) == text


def test_a_table_fills_short_rows_and_keeps_text_as_text():
    table = Table(("Measure", "Ours", "Paper", "Unused"), [Row("<b>", 1, "x"), Row("b", 2)], "<i>")
    assert as_text(table) == "Measure  Ours  Paper\n<b>      1     x\nb        2\n<i>"
    assert "<td>&lt;b&gt;</td>" in as_html(table)
    assert "<i>" not in as_html(table)


def test_a_plot_of_wins_has_no_axis_below_zero_or_far_above_all():
    none = {"value": 0.0, "interval": (0.0, 0.0)}
    curve = [{"steps": n, "seconds": n, "mean_return": 0, "success_rate": 0} for n in (1, 2)]
    arms = {
        "a": {
            "worlds": {"game": {"success_rate": none, "return": none}},
            "runs": [{"curve": curve}],
        }
    }
    assert _scores(arms).axes[0].get_xlim() == _curves(arms).axes[1].get_ylim() == (0, 100)
    _bars(axis := panels(1)[1][0], ["free"], {"": [0.0]}, "frames with penetration (%)")
    assert axis.get_xlim()[0] == 0


def test_a_comparison_counts_one_seed_as_one(tmp_path):
    figure = {"value": -0.0004, "interval": (-0.0004, -0.0004)}
    scores = {"success_rate": figure | {"value": 0}, "return": figure, "diverged_rate": 0}
    settings = {"steps": 1, "env": {"obs_mode": "rgb", "dynamics": "game"}}
    arm = {"worlds": {"game": scores}, "runs": [{"seconds": 1, "curve": []}], "settings": settings}
    results = {"seeds": 1, "steps": 1, "episodes": 1, "split": "test", "ceiling": "a"}
    write_page(tmp_path, results | {"arms": {"a": arm | {"share_of_ceiling": None}}}, {})
    text = " ".join((tmp_path / "report.html").read_text().split())
    assert "on 1 seed. Each run was scored on 1 episode of" in text
    assert "<td>-0.000400</td>" in text


def test_a_correlation_that_the_data_cannot_give_is_not_called_zero(slider):
    world = load_flat_world(slider)
    figures = flat.measure(
        Settings(world=world), take_rows(world.samples.held_out, slice(-1, None))
    )
    assert figures["one_step"]["uncertainty_correlation"] is None
    assert next(report_tables(figures)).note.endswith("not measured.")


def test_a_fit_does_not_blame_max_passes_for_its_least_steps(slider, tmp_path, capsys):
    changes = ["max_passes=0.001", "least_steps=3", "probe_steps=1", "width=8", "batch_size=512"]
    main(
        [
            *map(
                str,
                ["fit", "dynamics", slider.parent / "steps", "--out", tmp_path, "--set", *changes],
            )
        ]
    )
    said = capsys.readouterr().out
    assert ("for 3 steps" in said, "no more steps" in said, "max_passes" in said) == (
        True,
        True,
        False,
    )
