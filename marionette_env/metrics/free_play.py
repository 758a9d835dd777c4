"""Long rollouts with ActionGPT playing every body, with and without rules, beside recordings."""

from collections import defaultdict
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.data import Recording
from marionette_env.engine.builders import make_world
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.metrics.gauge import Gauge, Readings, measured
from marionette_env.metrics.replay import some_of
from marionette_env.metrics.rollouts import endless, endless_play, roll_out
from marionette_env.progress import progress_bar
from marionette_env.rules import DEFAULT_RULES, AutopilotRule
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.geometry import horizontal, separation
from marionette_env.state.trees import map_tensors, take_rows, to_device
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

REPAIRS = ("body_collision", "terrain_collider", "separation_cap", "bone_lengths", "arena_bounds")
CONDITIONS = {
    "free": (),
    **{name: (name,) for name in REPAIRS},
    "default": DEFAULT_RULES,
    "all": REPAIRS,
}
RECORDED_EPISODES = 64
CAP_MARGIN = 1.25  # times the greatest separation among the world's starts


def measure_drift(settings: Settings, recording: Recording, frames: int) -> dict[str, Any]:
    """The recording's episodes, and rollouts from their starts under each of ``CONDITIONS``."""
    world = make_world(settings)
    frames = min(frames, min(recording.frame_counts()) - 1)
    episodes = [
        recording.read(at, 0, frames + 1).frames.without_facts() for at in range(len(recording))
    ]
    recorded = map_tensors(
        lambda *each: torch.stack(each, 1), *map(Gauge(world).of_episode, episodes)
    )
    starts = map_tensors(lambda *each: torch.stack([part[0] for part in each]), *episodes)
    figures = {"recorded": drift_figures(recorded, world)}
    for name, rules in progress_bar(CONDITIONS.items(), "rollouts"):
        if len(world.bodies) == 2 or "separation_cap" not in rules:
            engine = SkeletonEngine(endless(settings, (AutopilotRule(), *rules)))
            memory = engine.dynamics.initial_memory(starts.rows)
            state = replace(to_device(starts, world.device), memory=memory)
            readings = _on_autopilot(engine, state, frames)
            figures[name] = drift_figures(readings, world) | _diverged(readings)
    return {"rollouts": len(episodes), "frames": frames, "conditions": figures}


def drift_figures(readings: Readings, world: World) -> dict[str, Any]:
    """Over the frames of each rollout until it diverges, if it does."""
    every, played = (take_rows(each, each.plays) for each in (readings, readings.played()))
    skates = played.foot_skate.sum(0) / played.planted_feet.sum(0)
    return {
        "separation_m": float(every.separation.mean()),
        "greatest_separation_m": float(every.separation.max()),
        "separation_by_second_m": readings.separation[::FRAMES_PER_SECOND].mean(1).tolist(),
        "penetration": float(every.penetrates.float().mean()),
    } | {
        body.name: {
            "hover_m": float(every.lowest_foot[:, index].mean()),
            "foot_skate_m_per_s": measured(skates[index]),
            "bone_error": measured(every.bone_error[:, index].mean()),
        }
        for index, body in enumerate(world.bodies)
    }


def measure_free_play(
    settings: Settings, recording: Recording | None, rows: int, frames: int, first_seed: int
) -> dict[str, Any]:
    """From the world's own starts. Rollouts that diverge are counted, and otherwise left out."""
    world, figures = make_world(settings), {}
    conditions: dict[str, tuple] = {"no rules": (), "default rules": DEFAULT_RULES}
    conditions["all rules"] = (*DEFAULT_RULES, "bone_lengths")
    if len(world.bodies) == 2:
        cap = round(CAP_MARGIN * float(separation(world.starts.roots).max()) + 0.05, 1)
        conditions["all rules"] += ({"rule": "separation_cap", "max_distance": cap},)
    if recording is not None:
        chosen = some_of([*range(len(recording))], RECORDED_EPISODES, np.random.default_rng(0))
        gauge = Gauge(world, recording.world.to(world.device))
        episodes = [gauge.of_episode(recording[at].frames) for at in chosen]
        figures["recorded"] = _episode_figures(episodes, world)
    for name, rules in progress_bar(conditions.items(), "rollouts"):
        play = endless_play(settings, rows, first_seed, (AutopilotRule(), *rules))
        readings = _on_autopilot(play.skeleton_engine, play.state, frames)
        episodes = [
            take_rows(readings, np.s_[:, at]) for at in range(rows) if readings.plays[-1, at]
        ]
        figures[name] = _episode_figures(episodes, world) | _diverged(readings)
    return {"rollouts": rows, "frames": frames, "conditions": figures}


def _episode_figures(episodes: list[Readings], world: World) -> dict[str, Any]:
    """Means over all frames of episodes, which may differ in length."""
    shared: dict[str, list[Tensor]] = defaultdict(list)
    by_body: dict[str, list[Tensor]] = defaultdict(list)
    for each in episodes:
        shared["penetration"].append(each.penetrates.float())
        shared["lowest_joint_m"].append(each.lowest_joint)
        shared["separation_m"].append(each.separation)
        shared["final_separation_m"].append(each.separation[-1:])
        shared["travel_m"].append(horizontal(each.roots[-1] - each.roots[0]).norm(dim=-1))
        speeds = each.played().joint_speed
        by_body["joint_speed_m_per_s"].append(speeds)
        by_body["late_joint_speed_m_per_s"].append(speeds[-len(speeds) // 6 :])
        by_body["bone_error"].append(each.bone_error)
    means = {key: torch.cat(values).mean(0) for key, values in by_body.items()}
    bodies = {
        body.name: {key: measured(mean[index]) for key, mean in means.items()}
        for index, body in enumerate(world.bodies if episodes else ())
    }
    return {"bodies": bodies} | {key: measured(torch.cat(v).mean()) for key, v in shared.items()}


def _on_autopilot(engine: SkeletonEngine, state: WorldState, frames: int) -> Readings:
    ignored = repeat(torch.zeros_like(state.frame), frames)
    return Gauge(engine.world).of_rollouts(roll_out(engine, engine.chain.start(state), ignored))


def _diverged(readings: Readings) -> dict[str, int]:
    return {"diverged": int(readings.diverged.sum())}
