"""Policies: recording their play, training them, and scoring them.

Names are imported on first use, so that a baseline does without loading SB3.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marionette_env.agents.collection import record
    from marionette_env.agents.evaluation import Score, evaluate
    from marionette_env.agents.flat_collection import record_env
    from marionette_env.agents.labelled import LabelLoss
    from marionette_env.agents.learning.learn import Learned, learn
    from marionette_env.agents.onnx_export import export_policy
    from marionette_env.agents.policies import load_policy
    from marionette_env.agents.scoring import Scores, score_policy
    from marionette_env.agents.training import Trained, train

__all__ = [
    "LabelLoss",
    "Learned",
    "Score",
    "Scores",
    "Trained",
    "evaluate",
    "export_policy",
    "learn",
    "load_policy",
    "record",
    "record_env",
    "score_policy",
    "train",
]

_MODULES = {
    "collection": ("record",),
    "evaluation": ("Score", "evaluate"),
    "flat_collection": ("record_env",),
    "labelled": ("LabelLoss",),
    "learning.learn": ("Learned", "learn"),
    "onnx_export": ("export_policy",),
    "policies": ("load_policy",),
    "scoring": ("Scores", "score_policy"),
    "training": ("Trained", "train"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
