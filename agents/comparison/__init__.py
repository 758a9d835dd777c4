"""Trains arms over seeds, scores them in both worlds, and reports."""

from marionette_env.agents.comparison.config import ComparisonConfig
from marionette_env.agents.comparison.running import compare

__all__ = ["ComparisonConfig", "compare"]
