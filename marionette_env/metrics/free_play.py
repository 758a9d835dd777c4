"""Long rollouts with ActionGPT playing every body, with and without rules, beside recordings."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.data import Recording
from marionette_env.engine.settings import Settings
from marionette_env.engine.step import in_bounds
from marionette_env.envs.simulation import Simulation
from marionette_env.metrics.drift import PENETRATION_DEPTH
from marionette_env.metrics.prediction import free_frames
from marionette_env.metrics.replay import some_of
from marionette_env.metrics.stability import Endless, NobodyDies, measured
from marionette_env.progress import progress_bar
from marionette_env.rules import DEFAULT_RULES, AutopilotRule
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.geometry import horizontal, separation
from marionette_env.state.rows import map_tensors, take_rows, to_device
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.folder import load_world
from marionette_env.worlds.world import MIN_BONE, World

RECORDED_EPISODES = 64
CAP_MARGIN = 1.25  # times the greatest separation among the world's starts


def measure_free_play(
    settings: Settings, recording: Recording | None, rows: int, frames: int, first_seed: int
) -> dict[str, Any]:
    """From the world's own starts. Nobody dies."""
    world, figures = load_world(settings.world), {}
    conditions: dict[str, tuple] = {"no rules": (), "default rules": DEFAULT_RULES}
    conditions["all rules"] = (*DEFAULT_RULES, "bone_lengths")
    if len(world.bodies) == 2:
        cap = round(CAP_MARGIN * float(separation(world.starts.roots).max()) + 0.05, 1)
        conditions["all rules"] += ({"rule": "separation_cap", "max_distance": cap},)
    if recording is not None:
        chosen = some_of([*range(len(recording))], RECORDED_EPISODES, np.random.default_rng(0))
        figures["recorded"] = _gauge(
            (recording[at].frames for at in chosen), recording.world, world
        )
    for name, rules in progress_bar(conditions.items(), "rollouts"):
        ruled = replace(settings, task=Endless(), rules=(NobodyDies(), AutopilotRule(), *rules))
        simulation = Simulation(rows, ruled)
        simulation.reset(range(first_seed, first_seed + rows))
        kept, sound = [], torch.ones_like(simulation.state.ended)
        for state in islice(free_frames(simulation.engine, simulation.state), 1 + frames):
            sound &= in_bounds(state, simulation.world)
            kept.append(to_device(replace(state, memory={}).without_facts(), "cpu"))
        stacked = map_tensors(lambda *parts: torch.stack(parts, 1), *kept)
        episodes = (take_rows(stacked, row) for row in sound.nonzero()[:, 0].tolist())
        figures[name] = _gauge(episodes, world, world)
        figures[name]["diverged"] = int((~sound).sum())
    return {"rollouts": rows, "frames": frames, "conditions": figures}


def _gauge(episodes: Iterable[WorldState], played_in: World, world: World) -> dict[str, Any]:
    """Means over all frames. Bones are measured against the rest lengths of ``world``."""
    series: dict[str, list[Tensor]] = defaultdict(list)
    rest = [each.mean(0) for each in _bone_lengths(world.starts.pose, world)]
    for frames in episodes:
        points = world.skeleton.world_points(frames)
        clearance = points[..., 1] - played_in.terrain.height(frames.terrain, horizontal(points))
        moved = world.skeleton.offsets(frames.pose).diff(dim=0).norm(dim=-1) * FRAMES_PER_SECOND
        groups = [world.skeleton.groups[body.name] for body in world.bodies]
        lowest = torch.stack([clearance[:, group].amin(1) for group in groups], 1)
        series["penetration"].append((lowest < -PENETRATION_DEPTH).any(1).float())
        series["lowest_joint_m"].append(lowest.mean(1))
        series["separation_m"].append(separation(frames.roots))
        series["final_separation_m"].append(separation(frames.roots[-1:]))
        series["travel_m"].append(horizontal(frames.roots[-1] - frames.roots[0]).norm(dim=-1))
        for body, group, own, usual in zip(
            world.bodies, groups, _bone_lengths(frames.pose, world), rest, strict=True
        ):
            series[f"{body.name}/joint_speed_m_per_s"].append(moved[:, group][:, 1:].mean(1))
            series[f"{body.name}/late_joint_speed_m_per_s"].append(
                moved[-len(moved) // 6 :, group][:, 1:].mean(1)
            )
            series[f"{body.name}/bone_error"].append(
                (own / usual - 1)[:, usual > MIN_BONE].abs().mean(1)
            )
    figures: dict[str, Any] = {"bodies": defaultdict(dict)}
    for key, values in series.items():
        owner, _, name = key.rpartition("/")
        (figures["bodies"][owner] if owner else figures)[name] = measured(torch.cat(values).mean())
    return figures


def _bone_lengths(pose: Tensor, world: World) -> list[Tensor]:
    """By body, ``(frames, bones)``. Links to the root count where it lies in the body."""
    offsets, lengths = world.skeleton.offsets(pose), []
    for body in world.bodies:
        joints = offsets[:, world.skeleton.groups[body.name]]
        bones = [j for j, parent in enumerate(body.parents) if parent >= (not body.root_in_body)]
        lengths.append(
            (joints[:, bones] - joints[:, [body.parents[j] for j in bones]]).norm(dim=-1)
        )
    return lengths
