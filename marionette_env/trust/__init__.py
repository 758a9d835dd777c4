"""Whether a flat world's model can be trusted, from held-out steps alone."""

from marionette_env.trust.check import check_world
from marionette_env.trust.findings import Finding, policy_findings, return_findings, verdict_of
from marionette_env.trust.free_run import FreeRun, predict
from marionette_env.trust.goal import check_goal
from marionette_env.trust.rows import column_table, trust_tables, verdict_text

__all__ = [
    "Finding",
    "FreeRun",
    "check_goal",
    "check_world",
    "column_table",
    "policy_findings",
    "predict",
    "return_findings",
    "trust_tables",
    "verdict_of",
    "verdict_text",
]
