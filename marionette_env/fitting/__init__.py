"""Fitting world models to recordings. ``TrainingClips`` and ``VideoClips`` feed your own."""

from marionette_env.fitting.clips import TrainingClips, VideoBatch, VideoClips
from marionette_env.fitting.dataset import Clips
from marionette_env.fitting.fit import FitResult, fit_dynamics, fit_painter, fit_perception
from marionette_env.fitting.loop import Budget

__all__ = [
    "Budget",
    "Clips",
    "FitResult",
    "TrainingClips",
    "VideoBatch",
    "VideoClips",
    "fit_dynamics",
    "fit_painter",
    "fit_perception",
]
