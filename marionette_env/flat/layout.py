"""What a fit has found out about an env's columns, and what its model reads beside them."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from marionette_env.checks import Record

Kind = Literal["continuous", "angle", "integer", "flag", "category", "constant", "clock"]
MAX_HISTORY = 64


class Variable(Record):
    """One quantity. It is a column, an angle's cosine and sine, or a one-hot category."""

    name: str
    kind: Kind
    columns: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]
    is_input: bool = False  # an outside input, which no action changes
    levels: tuple[float, ...] = ()  # if it has few values: those in the data, in rising order
    period: NonNegativeFloat = 0.0  # if it goes around: it lies from ``low`` to ``low + period``
    low: float = 0.0
    step: float = 0.0  # of a clock
    mean: float = 0.0  # this and the next two are the data's; a scale is a standard deviation
    scale: NonNegativeFloat = 1.0
    change_scale: NonNegativeFloat = 1.0

    @property
    def is_exact(self) -> bool:
        return self.kind in ("constant", "clock")

    @property
    def is_discrete(self) -> bool:
        """Whether its next value is drawn from among its levels."""
        return bool(self.levels) and not self.is_exact

    @property
    def is_circle(self) -> bool:
        return len(self.columns) > 1 and self.period > 0

    @property
    def is_one_hot(self) -> bool:
        return len(self.columns) > 1 and not self.period

    def described(self) -> str:
        """Its kind, in words."""
        notes = {
            "as a cosine and a sine": self.is_circle,
            f"with a period of {self.period:.6g}": self.period and not self.is_circle,
            "one-hot": self.is_one_hot,
            f"{len(self.levels):,} values": len(self.levels) > 2,
            "within an episode": self.kind == "constant" and self.scale,
            "an outside input": self.is_input,
        }
        return ", ".join([self.kind, *(note for note, holds in notes.items() if holds)])


class Layout(Record):
    variables: Annotated[tuple[Variable, ...], Field(min_length=1)]
    actions: Annotated[tuple[Variable, ...], Field(min_length=1)]
    history: Annotated[int, Field(ge=0, le=MAX_HISTORY)] = 0  # earlier steps that the model reads
    time_scale: PositiveInt | None = None  # if it reads the step count: the greatest in the data
    deadline: PositiveInt | None = None  # the step at which the env terminates every episode
    terminates: bool = False  # whether the data has a termination
    sees_last: bool = True  # whether it has the observation after each

    @property
    def has_memory(self) -> bool:
        """Whether a state needs more than its observation."""
        return bool(self.history or self.time_scale or self.deadline)
