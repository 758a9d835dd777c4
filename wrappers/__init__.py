"""Gymnasium wrappers. Each takes a single env or a vector env."""

from marionette_env.wrappers.recording import RecordEpisodes, RecordVideo
from marionette_env.wrappers.rules import (
    ApplyRule,
    ArenaBounds,
    Autopilot,
    BodyCollision,
    BoneLengths,
    ForceMoves,
    ScriptPath,
    SeparationCap,
    TerrainCollider,
    Trigger,
)

__all__ = [
    "ApplyRule",
    "ArenaBounds",
    "Autopilot",
    "BodyCollision",
    "BoneLengths",
    "ForceMoves",
    "RecordEpisodes",
    "RecordVideo",
    "ScriptPath",
    "SeparationCap",
    "TerrainCollider",
    "Trigger",
]
