"""Does the learned head deal the damage that was recorded?"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from marionette_env.data import Recording
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.metrics.replay import after_history, draw_segments

WINDOW = 40  # frames


def measure_vitals(
    engine: SkeletonEngine, recording: Recording, count: int, rng: np.random.Generator
) -> dict[str, Any]:
    """By body, over 2 s windows: the model is given the tokens, and runs on its own motion and
    vitals. ``always_guess`` is the agreement of always giving the commoner answer."""
    segments = draw_segments(recording, WINDOW, count, rng).repeated(1, rng)
    state = after_history(engine, segments)
    ledgers = [(state.ledger, state.ledger)]
    for offset in range(1, WINDOW + 1):
        truth = segments.at(offset, state.device).ledger
        state = engine.replay(state, replace(state.ledger, move=truth.move, phase=truth.phase))
        ledgers.append((state.ledger, truth))
    health = torch.stack([torch.stack([each.health for each in pair]) for pair in ledgers])
    lost = (-health.diff(dim=0)).clamp_min(0).sum(0)  # (model and recorded, windows, bodies)
    stamina_error = (ledgers[-1][0].stamina - ledgers[-1][1].stamina).abs().mean(0)
    stamina_change = (ledgers[0][1].stamina - ledgers[-1][1].stamina).abs().mean(0)
    bodies = {}
    for index, body in enumerate(engine.world.bodies):
        predicted, recorded = lost[..., index]
        hurt = float((recorded > 0).float().mean())
        bodies[body.name] = {
            "damage": float(predicted.mean()),
            "recorded_damage": float(recorded.mean()),
            "hurt_as_recorded": float(((predicted > 0) == (recorded > 0)).float().mean()),
            "always_guess": max(hurt, 1 - hurt),
            "stamina_error": float(stamina_error[index]),
            "stamina_error_if_held": float(stamina_change[index]),
        }
    return {"windows": len(segments), "bodies": bodies}
