"""Counts and figures as people read them."""

import math


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 episode" and "1,200 episodes". ``plural`` is for a noun that takes no plain s."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def significant(value: float, digits: int = 3) -> str:
    """``value`` to ``digits`` significant figures, but with all its whole digits: "-0.0412",
    "12.0", "12,346". What would need a long row of zeros gets an exponent."""
    if value == 0 or not math.isfinite(value):
        return f"{value + 0.0:g}"  # adding zero takes the sign from -0.0
    scientific = f"{value:.{digits - 1}e}"
    exponent = int(scientific.partition("e")[2])  # after rounding, so that 9.996 is "10.0"
    if not -5 < exponent < 15:
        return scientific
    return f"{value:,.{max(digits - 1 - exponent, 0)}f}"


def percent(share: float, digits: int = 3) -> str:
    """A share to ``digits`` significant figures, or to more if it would pass for the whole."""
    while 0.9 < share < 1 and float(significant(100 * share, digits)) == 100 and digits < 15:
        digits += 1
    return f"{significant(100 * share, digits)}%"


def signed(text: str) -> str:
    """A difference as ``significant`` or ``percent`` gave it, with "+" if it is above zero."""
    return f"+{text}" if text[0].isdigit() and text.strip("0%") else text
