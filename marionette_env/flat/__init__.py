"""Flat worlds: models of any Gymnasium env whose observation is a vector."""

from marionette_env.flat.guard import Guard
from marionette_env.flat.recording import FlatRecording
from marionette_env.flat.rules import BoundsRule, TerminateOutsideRule, UnitCircleRule
from marionette_env.flat.state import FlatState
from marionette_env.flat.transitions import Transitions
from marionette_env.flat.world import FlatWorld, is_flat, load_any_world, load_flat_world

__all__ = [
    "BoundsRule",
    "FlatRecording",
    "FlatState",
    "FlatWorld",
    "Guard",
    "TerminateOutsideRule",
    "Transitions",
    "UnitCircleRule",
    "is_flat",
    "load_any_world",
    "load_flat_world",
]
