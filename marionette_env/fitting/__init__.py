"""Fitting world models to recordings. ``TrainingClips`` feeds a model of your own."""

from marionette_env.fitting.clips import TrainingClips
from marionette_env.fitting.dataset import Clips
from marionette_env.fitting.fit import FitResult, fit_dynamics, fit_painter, fit_perception
from marionette_env.fitting.loop import Budget

__all__ = [
    "Budget",
    "Clips",
    "FitResult",
    "TrainingClips",
    "fit_dynamics",
    "fit_painter",
    "fit_perception",
]
