"""Counts and figures say what was measured."""

import numpy as np
import pytest

from marionette_env.wording import counted, significant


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
