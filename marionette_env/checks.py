"""Checks on what users pass in, with errors that name the cause and the remedy."""

import difflib
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Annotated, Any, Self

import numpy as np
import pydantic

MAX_SCRIPT_LENGTH = 1_000_000
FLOAT32_RANGE = (1e-37, 1e37)  # of a number's size, unless it is zero

LearningRate = Annotated[float, pydantic.Field(gt=0, le=10)]
Share = Annotated[float, pydantic.Field(ge=0, le=1)]


def unknown_name(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not among ``known``, with the nearest match."""
    known = list(known)
    nearest = difflib.get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}."


def one_of(kind: str, name: object, known: Iterable[str]) -> str:
    """Return ``name`` if it is among ``known``."""
    known = list(known)
    if not isinstance(name, str) or name not in known:
        raise ValueError(unknown_name(kind, name, known))
    return name


def whole_number(name: str, value: object, low: int, high: int) -> int:
    """Return ``value`` as an int if it is one from ``low`` to ``high``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number from {low:,} to {high:,}, got {value!r}.")
    return int(value)


def real_number(name: str, value: object, low: float, high: float) -> float:
    """Return ``value`` as a float if it is a number from ``low`` to ``high``."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, got {value!r:.80}.")
    return float(value)


def true_or_false(name: str, value: object) -> bool:
    """Return ``value`` if it is a bool. Text such as "false" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r:.80}.")
    return bool(value)


def raise_if_interrupted(error: BaseException) -> None:
    """Some libraries, zipfile among them, meet Ctrl-C with an error of their own."""
    earlier: BaseException | None = error
    while earlier := earlier and earlier.__context__:
        if isinstance(earlier, KeyboardInterrupt):
            raise earlier from None


def prepared(owner: str, given: Any, world: Any, methods: Sequence[str]) -> Any:
    """A user's object, or the result of its ``prepare(world)``. It must have ``methods``."""
    if hasattr(given, "prepare"):
        if (given := given.prepare(world)) is None:
            raise ValueError(f"prepare() of {owner} returned None. Return self, or a new object.")
        owner = f"What prepare() of {owner} returned"
    if missing := [name for name in methods if not callable(getattr(given, name, None))]:
        raise ValueError(f"{owner} has no method {missing[0]}(). It needs: {', '.join(methods)}.")
    return given


def counted_names(text: object, kind: str) -> list[tuple[str, int]]:
    """The names and counts in text such as "forward:8, guard"."""
    if not isinstance(text, str):
        raise ValueError(f"A {kind} must be a name, got {text!r:.80}.")
    runs = []
    for entry in text.replace(",", " ").split():
        name, colon, count = entry.partition(":")
        if colon and not (count.isdecimal() and 0 < float(count) <= MAX_SCRIPT_LENGTH):
            raise ValueError(
                f"In {entry!r:.80}, the count must be 1 to {MAX_SCRIPT_LENGTH:,}, like {name}:8."
            )
        runs.append((name, int(count or 1)))
    return runs


class Record(pydantic.BaseModel):
    """An immutable, validated value that is stored as JSON or typed as TOML."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            one_of("key", key, cls.model_fields)
        return data

    @pydantic.field_validator("*", mode="wrap")
    @classmethod
    def _check_numbers(cls, given: Any, validate: Any) -> Any:
        value = validate(given)
        is_list = isinstance(value, tuple) and isinstance(given, list | tuple)
        for typed, read in zip(given, value, strict=True) if is_list else [(given, value)]:
            if isinstance(typed, bool) and not isinstance(read, bool):
                raise ValueError(f"Give a number, not {str(typed).lower()}.")
            low, high = FLOAT32_RANGE
            if isinstance(read, float) and read and not low < abs(read) < high:
                raise ValueError(f"{read:g} does not fit in float32. Use {low:g} to {high:g}.")
        return value

    @classmethod
    def parse(cls, data: object, source: object) -> Self:
        """Validate ``data``; an error names ``source`` and the first key at fault."""
        try:
            return cls.model_validate(data)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            message = fault["msg"].removeprefix("Value error, ")
            if fault["type"] not in ("value_error", "missing"):
                message += f", got {fault['input']!r:.80}."
            raise ValueError(f"{source}: {key + ': ' if key else ''}{message}") from None
