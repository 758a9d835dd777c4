"""One fixed set of measures of a world model against its game."""

from marionette_env.scorecard.card import score_model

__all__ = ["score_model"]
