"""Fits a flat world to transitions."""

from marionette_env.fitting.flat.config import FlatFitConfig
from marionette_env.fitting.flat.fit import fit_flat_world

__all__ = ["FlatFitConfig", "fit_flat_world"]
