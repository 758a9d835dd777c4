"""The dynamics: the protocol that a model of your own follows, and the bundled transformers."""

from marionette_env.dynamics.features import Encoder, Features
from marionette_env.dynamics.protocol import Choice, Dynamics, Motion, sample_moves

__all__ = ["Choice", "Dynamics", "Encoder", "Features", "Motion", "sample_moves"]
