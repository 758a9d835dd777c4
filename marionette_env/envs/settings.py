"""Pickled envs look for their settings here."""

from marionette_env.engine.settings import Settings

__all__ = ["Settings"]
