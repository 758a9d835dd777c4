"""Minute-long rollouts: recorded, against free, against each rule."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from marionette_env.data import Recording
from marionette_env.engine.parts import make_world
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.metrics.prediction import free_frames
from marionette_env.metrics.stability import NobodyDies
from marionette_env.progress import progress_bar
from marionette_env.rules import DEFAULT_RULES, AutopilotRule
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.geometry import horizontal, separation
from marionette_env.state.rows import map_tensors, take_rows, to_device
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import Starts, World

PENETRATION_DEPTH = 0.15  # metres
FOOT_SHARE = 0.06  # of a body's height: joints this near its lowest in the starts are its feet
CONTACT_HEIGHT = 0.03  # metres above where a foot rests
REPAIRS = ("body_collision", "terrain_collider", "separation_cap", "bone_lengths", "arena_bounds")
CONDITIONS = {
    "free": (),
    **{name: (name,) for name in REPAIRS},
    "default": DEFAULT_RULES,
    "all": REPAIRS,
}


class Gauge:
    """Measures a sequence of batched frames."""

    def __init__(self, world: World) -> None:
        self.world, skeleton = world, world.skeleton
        _, clearance = self._place(world.starts)
        self.resting, self.feet = clearance.median(0).values, {}
        for body in world.bodies:
            joints = torch.arange(skeleton.point_count, device=world.device)
            joints = joints[skeleton.groups[body.name]][1:]
            heights = self.resting[joints]
            self.feet[body.name] = joints[heights <= heights.min() + FOOT_SHARE * heights.max()]

    def __call__(self, frames: Iterable[WorldState]) -> dict[str, Any]:
        world, series, before = self.world, defaultdict(list), None
        for state in frames:
            points, clearance = self._place(state)
            joints = torch.cat(
                [clearance[:, world.skeleton.groups[b.name]] for b in world.bodies], 1
            )
            series["separation"].append(separation(state.roots))
            series["penetrates"].append((joints < -PENETRATION_DEPTH).any(1).float())
            touches = clearance <= self.resting + CONTACT_HEIGHT
            for name, feet in self.feet.items():
                series[f"{name} bones"].append(world.bone_error(state.pose, name))
                series[f"{name} hover"].append(clearance[:, feet].amin(1))
                if before is not None:
                    slides = horizontal(points - before[0])[:, feet].norm(dim=-1)
                    series[f"{name} skate"].append(slides[(touches & before[1])[:, feet]])
            before = points, touches
        means = {name: float(torch.cat(values).mean()) for name, values in series.items()}
        gaps = torch.stack(series["separation"])
        return {
            "separation_m": means["separation"],
            "greatest_separation_m": float(gaps.max()),
            "separation_by_second_m": gaps[::FRAMES_PER_SECOND].mean(1).tolist(),
            "penetration": means["penetrates"],
        } | {
            name: {
                "hover_m": means[f"{name} hover"],
                "foot_skate_m_per_s": means[f"{name} skate"] * FRAMES_PER_SECOND,
                "bone_error": means[f"{name} bones"],
            }
            for name in self.feet
        }

    def _place(self, state: WorldState | Starts) -> tuple[Tensor, Tensor]:
        """World points, and their heights above the ground."""
        points = self.world.skeleton.world_points(state)
        return points, points[..., 1] - self.world.terrain.height(state.terrain, horizontal(points))


def measure_drift(settings: Settings, recording: Recording, frames: int) -> dict[str, Any]:
    """The recording's episodes, and rollouts from their starts with ActionGPT playing both."""
    world = make_world(settings)
    frames = min(frames, min(recording.frame_counts()) - 1)
    episodes = [
        recording.read(at, 0, frames + 1).frames.without_facts() for at in range(len(recording))
    ]
    recorded = to_device(map_tensors(lambda *parts: torch.stack(parts, 1), *episodes), world.device)
    gauge = Gauge(world)
    figures = {"recorded": gauge(take_rows(recorded, frame) for frame in range(frames + 1))}
    for name, rules in progress_bar(CONDITIONS.items(), "rollouts"):
        if len(world.bodies) == 2 or "separation_cap" not in rules:
            ruled = replace(settings, rules=(NobodyDies(), AutopilotRule(), *rules))
            figures[name] = gauge(_roll_out(SkeletonEngine(ruled), take_rows(recorded, 0), frames))
    return {"rollouts": len(episodes), "frames": frames, "conditions": figures}


def _roll_out(engine: SkeletonEngine, start: WorldState, frames: int) -> Iterator[WorldState]:
    state = replace(start, memory=engine.dynamics.initial_memory(start.rows))
    return islice(free_frames(engine, state), 1 + frames)
