"""Gymnasium wrappers. Each takes a single env or a vector env."""

from marionette_env.wrappers.rules import BodyCollision, TerrainCollider

__all__ = ["BodyCollision", "TerrainCollider"]
