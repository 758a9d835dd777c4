"""Fitting world models to recordings. ``TrainingClips`` feeds a model of your own."""

from marionette_env.fitting.clips import TrainingClips
from marionette_env.fitting.dataset import Clips

__all__ = ["Clips", "TrainingClips"]
