"""Flat worlds: models of any Gymnasium env whose observation is a vector, or of a machine's log."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from marionette_env.flat.guard import Guard
from marionette_env.flat.recording import FlatRecording
from marionette_env.flat.rules import BoundsRule, TerminateOutsideRule, UnitCircleRule
from marionette_env.flat.state import FlatState
from marionette_env.flat.transitions import Transitions
from marionette_env.flat.world import FlatWorld, is_flat, load_any_world, load_flat_world

if TYPE_CHECKING:
    from marionette_env.flat.csv_logs.importing import import_csv

__all__ = [
    "BoundsRule",
    "FlatRecording",
    "FlatState",
    "FlatWorld",
    "Guard",
    "TerminateOutsideRule",
    "Transitions",
    "UnitCircleRule",
    "import_csv",
    "is_flat",
    "load_any_world",
    "load_flat_world",
]


def __getattr__(name: str) -> Any:
    """The importer of logs loads pandas, which no env needs."""
    if name == "import_csv":
        return import_module(f"{__name__}.csv_logs.importing").import_csv
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
