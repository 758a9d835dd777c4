"""Does a body perform the move that it is told to? A judge that sees only motion decides."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.data import Recording
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.metrics.replay import HISTORY, Segments, after_history, some_of
from marionette_env.rules import DEFAULT_RULES, ForceMovesRule
from marionette_env.state.geometry import facing, horizontal, rotate
from marionette_env.state.trees import map_tensors, take_rows, to_device
from marionette_env.state.world_state import NO_MOVE, WorldState
from marionette_env.worlds.folder import load_world

HELD_FRAMES = 8  # that a move with no duration is held and judged for
MOST_FRAMES = 64
EXAMPLES = 60  # of each move, that the judge compares with


class MotionJudge:
    """Names the move of the nearest recorded example, by the whole length of the motion."""

    def __init__(
        self, recording: Recording, episodes: range, body: int, rng: np.random.Generator
    ) -> None:
        self.world, self.body = recording.world, body
        moves = self.world.bodies[body].moves
        self.lengths = [min(move.duration or HELD_FRAMES, MOST_FRAMES) for move in moves]
        self.tokens, self.examples = self.recorded_moves(recording, episodes, EXAMPLES, rng)

    def recorded_moves(
        self, recording: Recording, episodes: range, most: int, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """The tokens and motions of up to ``most`` uninterrupted performances of each move."""
        found, frames = defaultdict(list), {}
        for episode in episodes:
            frames[episode] = states = recording[episode].frames.without_facts()
            tokens, phases = (
                each[:, self.body].tolist() for each in (states.ledger.move, states.ledger.phase)
            )
            for first in range(1, states.rows):
                last = first + self.lengths[tokens[first]] - 1
                if phases[first] == 0 and last < states.rows and phases[last] == last - first:
                    found[tokens[first]].append((episode, first))
        chosen = [(token, *at) for token in found for at in some_of(found[token], most, rng)]
        if not chosen:
            raise ValueError("No move is played to its end in the recording. Record longer ones.")
        span = torch.arange(-1, max(self.lengths))
        clips = [
            take_rows(frames[e], (at + span).clamp_max(frames[e].rows - 1)) for _, e, at in chosen
        ]
        motions = self.motion(map_tensors(lambda *parts: torch.stack(parts), *clips))
        return torch.tensor([token for token, *_ in chosen]), motions

    def motion(self, clips: WorldState) -> Tensor:
        """``(clips, frames, size)`` from states ``(clips, 1 + frames, ...)``; no token is read.

        It holds the pose, and the root's way and the turn so far, without what the rules added.
        The player's way is along the camera's axes, as its commands are.
        """
        body, points = self.body, self.world.skeleton.point_slices[self.body]
        is_player = body == len(self.world.bodies) - 1
        steps = horizontal(clips.roots[:, :, body].diff(dim=1) - clips.repair[:, 1:, body])
        headings = clips.headings[:, :, body]
        axes = clips.camera_yaw[:, :-1] if is_player else headings[:, :1]
        way = rotate(steps, -axes).cumsum(1)
        turn = facing(headings[:, 1:] - headings[:, :1]) * (not is_player)
        pose = clips.pose[:, 1:, points][:, :, 1:]
        # So scaled, the joints together weigh as much as the root.
        return torch.cat([pose.flatten(2) / pose.shape[2] ** 0.5, way, turn], -1)

    def agreement(self, tokens: Tensor, motions: Tensor) -> dict[str, float]:
        """By move: the share of its ``motions`` that are taken for it."""
        shares = {}
        for token in tokens.unique().tolist():
            seen, known = (
                each[:, : self.lengths[token]].flatten(1)
                for each in (motions[tokens == token], self.examples)
            )
            verdicts = self.tokens[torch.cdist(seen, known).argmin(1)]
            name = self.world.bodies[self.body].move_names[token]
            shares[name] = float((verdicts == token).float().mean())
        return shares


def measure_obedience(
    settings: Settings, recording: Recording, trials: int, rng: np.random.Generator
) -> dict[str, Any]:
    """By body: force each move ``trials`` times from recorded moments, and judge the motion.

    The judge's examples come from the even episodes, and the moments from the odd ones. Its verdict
    on the odd episodes' own moves shows how good a judge it is, and the game is forced alike.
    """
    even, odd = (range(first, len(recording), 2) for first in (0, 1))
    world, figures = recording.world, {}
    for index, body in enumerate(world.bodies):
        judge = MotionJudge(recording, even, index, rng)
        orders = world.manifest.commands.values() if body is world.bodies[-1] else body.move_names
        names = [name for name in dict.fromkeys(orders) if name not in body.reactions]
        known = {body.move_names[token] for token in judge.tokens.tolist()}
        tokens = torch.tensor([body.move_names.index(name) for name in names if name in known])
        moments = some_of(_free_moments(recording, odd, index), trials * len(tokens), rng)
        tokens = tokens[rng.permutation(len(moments)) % len(tokens)]
        segments, frames = Segments(recording, moments, 0), max(judge.lengths)
        model, game = (
            judge.agreement(tokens, judge.motion(_forced(each, segments, index, tokens, frames)))
            for each in (settings, replace(settings, dynamics="game"))
        )
        recorded = judge.agreement(*judge.recorded_moves(recording, odd, trials, rng))
        figures[body.name] = {
            "trials": len(tokens),
            "performed": float(np.mean(list(model.values()))),
            "recorded": float(np.mean([recorded[name] for name in model if name in recorded])),
            "game": float(np.mean(list(game.values()))),
            "by_move": model,
            "game_by_move": game,
            "moves_without_examples": [name for name in names if name not in known],
        }
    return figures


def _free_moments(recording: Recording, episodes: range, body: int) -> list[tuple[int, int]]:
    """Frames after which ``body`` may start any move as it is named, with both bodies alive."""
    moves, moments = recording.world.moves, []
    for episode in episodes:
        ledger = recording[episode].frames.ledger
        free = (moves.frames_left(ledger) == 0) & (ledger.interrupt == NO_MOVE)
        free &= moves.combo_next[moves.entry(ledger.move)] == NO_MOVE
        frames = (free[:, body] & (ledger.health > 0).all(1)).nonzero()[:, 0].tolist()
        moments += [(episode, frame) for frame in frames if frame >= HISTORY]
    return moments


def _forced(
    settings: Settings, segments: Segments, body: int, tokens: Tensor, frames: int
) -> WorldState:
    """States ``(rows, 1 + frames, ...)`` on the CPU, while ``body`` is forced, undisturbed."""
    script = ForceMovesRule(load_world(settings.world).bodies[body].name, tokens[:, None], True)
    engine = SkeletonEngine(replace(settings, rules=(*DEFAULT_RULES, script)), len(tokens))
    state = engine.chain.start(after_history(engine, segments))
    states, full = [replace(state, memory={})], engine.world.moves.fresh_ledger(state.rows)
    for _ in range(frames):
        vitals = {
            name: getattr(full, name) for name in ("health", "stamina", "potions", "interrupt")
        }
        state = replace(state, ledger=replace(state.ledger, **vitals))
        state = engine.next_frame(state, torch.zeros_like(state.frame))
        states.append(replace(state, memory={}))
    return to_device(map_tensors(lambda *parts: torch.stack(parts, 1), *states), "cpu")
