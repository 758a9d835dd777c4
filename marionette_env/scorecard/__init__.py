"""All that judges a world model: a report on its parts, and a scorecard by a fixed protocol."""

from marionette_env.scorecard.card import score_model
from marionette_env.scorecard.leaderboard import make_leaderboard
from marionette_env.scorecard.report import report_model
from marionette_env.scorecard.report_rows import report_text

__all__ = ["make_leaderboard", "report_model", "report_text", "score_model"]
