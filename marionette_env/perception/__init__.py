"""Reads named fields of the state from frames. The state behind each frame is its label."""

from marionette_env.perception.reader import Perception, load_perception

__all__ = ["Perception", "load_perception"]
