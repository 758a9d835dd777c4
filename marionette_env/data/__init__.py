"""Recordings: writing them as episodes are played, and reading them back."""

from marionette_env.data.episode import Episode
from marionette_env.data.recording import Recording

__all__ = ["Episode", "Recording"]
