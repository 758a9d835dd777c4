"""A scripted hunter that is told no moves or timers, and works them out from the monster's pose."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.agents.baselines import ScriptedPolicy
from marionette_env.state.bodies import FRAMES_PER_SECOND, Body
from marionette_env.state.geometry import bearing, horizontal, wrap_angle
from marionette_env.worlds.world import OPPONENT, World

LONGEST_MOVE = 64  # frames
ANGLE_NOISE, LENGTH_NOISE = 0.02, 0.02  # radians and metres
BLENDING = (3.0, 2.0, 1.2)  # scales the noise in a move's first frames, which ease out of the last
SURPRISE = 1e-4  # the chance in each frame that the monster is not where the filter expects
# A blow within these frames is heeded from this chance on. It stops attacking at a mere suspicion,
# but a roll that is too early leaves it open. Later entries come first.
DANGERS = ((0, LONGEST_MOVE, 0.03), (6, 14, 0.03), (0, 5, 0.4))


class PoseReader(ScriptedPolicy):
    """It reads only the fields of ``fields="pose"``, and remembers what it has seen.

    It knows how each move looks. A hidden Markov model over (move, phase) compares that with a few
    angles of the monster's body, and the scripted hunter acts on the likeliest danger.
    """

    needs = ("state", "other_offset", "own_offset", "distance", "health", "stamina", "enraged")

    def __init__(self, env: Any, seed: int = 0) -> None:
        super().__init__(env, seed)
        env = getattr(env, "unwrapped", env)
        world, self.frame_skip = env.world, getattr(env, "simulation", env).settings.frame_skip
        self.monster = body = world.bodies[OPPONENT]
        lengths = torch.tensor([min(move.duration or 1, LONGEST_MOVE) for move in body.moves])
        self.move = torch.arange(len(lengths)).repeat_interleave(lengths)
        self.phase = torch.cat([torch.arange(length) for length in lengths.tolist()])
        self.left = lengths[self.move] - 1 - self.phase
        self.begins = (self.phase == 0) / len(lengths)
        windows = [move.active if move.strike else (0, -1) for move in body.moves]
        first, last = torch.tensor(windows)[self.move].T
        self.threatens, self.wait = self.phase < last, (first - self.phase).clamp_min(0)
        self.looseness = torch.tensor([*BLENDING, 1.0])[self.phase.clamp_max(len(BLENDING))]
        self.templates = _templates(world, self.move, self.phase)
        self.belief = torch.empty(0)
        self.health = self.potions = np.empty(0)

    def act(self, seen: dict[str, np.ndarray]) -> np.ndarray:
        guess = self._likeliest_danger(self._updated_belief(seen))
        threatens, nothing = self.threatens[guess], torch.zeros(len(guess))
        own = {
            "monster_move": torch.eye(len(self.monster.moves))[self.move[guess]],
            "threatens": threatens[:, None],
            "strikes_in": (self.wait[guess] * threatens)[:, None] / FRAMES_PER_SECOND,
            "busy_for": torch.stack([self.left[guess] / FRAMES_PER_SECOND, nothing], 1),
        }
        guessed = {name: values.numpy() for name, values in own.items()}
        return super().act(seen | guessed | {"potions": self._potions_left(seen["health"])})

    def _updated_belief(self, seen: dict[str, np.ndarray]) -> Tensor:
        """``(rows, beats)``. After a reset it corrects itself, as after any surprise."""
        points = torch.tensor(seen["state"][:, : 3 * len(self.monster.joints)])
        belief = self.belief if len(self.belief) == len(points) else torch.ones(len(points), 1)
        belief = belief.expand(-1, len(self.move))
        for _ in range(self.frame_skip):
            ending = belief[:, self.left == 0].sum(1, keepdim=True)
            belief = torch.where(self.phase > 0, belief.roll(1, 1), ending * self.begins)
            belief = belief + SURPRISE * self.begins
        features = _features(points.unflatten(1, (-1, 3)), self.monster)
        rage, misfit = torch.tensor(seen["enraged"][:, 0]).long(), torch.ones_like(belief)
        for own, templates in zip(features.T, self.templates, strict=True):
            misses = (templates[rage] - own[:, None]) / self.looseness
            misfit *= self.looseness * (1 + misses.square())  # Cauchy: the ground bends some joints
        belief = (belief + SURPRISE**2) * (misfit.amin(1, keepdim=True) / misfit)
        self.belief = belief / belief.sum(1, keepdim=True)
        return self.belief

    def _likeliest_danger(self, belief: Tensor) -> Tensor:
        guess = belief.argmax(1)
        for soonest, latest, chance in DANGERS:
            own = belief * (self.threatens & (self.wait >= soonest) & (self.wait <= latest))
            guess = torch.where(own.sum(1) > chance, own.argmax(1), guess)
        return guess

    def _potions_left(self, health: np.ndarray) -> np.ndarray:
        """``(rows, 1)``, counted by the times that the hunter has healed."""
        if self.health.shape != health.shape:
            self.health, self.potions = health, np.full(len(health), self.bodies[1].vitals.potions)
        self.potions = self.potions - (health[:, 1] > self.health[:, 1])
        self.potions[(health == 1).all(1)] = self.bodies[1].vitals.potions
        self.health = health.copy()
        return self.potions[:, None]


def _templates(world: World, move: Tensor, phase: Tensor) -> Tensor:
    """``(features, 2, beats)``: each frame of each move on level ground, calm and then enraged."""
    from marionette_env.game.monster_animation import MonsterAnimator

    animator = MonsterAnimator(world.to(torch.device("cpu")))
    poses = [animator.on_level_ground(move, phase, enraged) for enraged in (False, True)]
    return _features(torch.stack(poses), world.bodies[OPPONENT]).permute(2, 0, 1).contiguous()


def _features(points: Tensor, body: Body) -> Tensor:
    """``(..., features)`` in units of their noise. Neither a slope nor its gaze changes them."""

    def bone(start: str, end: str) -> Tensor:
        return points[..., body.joints.index(end), :] - points[..., body.joints.index(start), :]

    def rise(vector: Tensor) -> Tensor:
        return vector[..., 1].atan2(horizontal(vector).norm(dim=-1))

    spine, tail = bone("back", "chest"), bone("pelvis", "tail_1")
    muzzle, jaw = bone("head", "snout"), bone("jaw", "chin")
    angles = [
        rise(bone("chest", "neck_3")) - rise(spine),
        rise(muzzle) - rise(spine),
        rise(tail) + rise(spine),
        torch.cosine_similarity(muzzle, jaw, -1).clamp_max(1).acos(),
        rise(bone("front_right_hip", "front_left_hip")),
        bearing(spine),
        bearing(-tail),
        wrap_angle(bearing(bone("tail_3", "tail_4")) - bearing(tail)),
    ]
    surge = points[..., body.joints.index("pelvis"), 2]
    return torch.stack([*(angle / ANGLE_NOISE for angle in angles), surge / LENGTH_NOISE], -1)
