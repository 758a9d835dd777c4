"""Moves and poses the monster."""

import torch
from torch import Tensor

from marionette_env.game import monster_clips
from marionette_env.game.keyframes import MAX_CLIP_FRAMES, ClipTable, blend, stride
from marionette_env.game.kinematics import BodyMotion, Ground, axes, direction, drape, reach
from marionette_env.game.monster import LEGS, TAIL
from marionette_env.state.geometry import (
    bearing,
    horizontal,
    rotate,
    separation,
    with_height,
    wrap_angle,
)
from marionette_env.state.world_state import Ledger, WorldState
from marionette_env.terrain.bank import TerrainBank
from marionette_env.worlds.world import OPPONENT, PLAYER, World

SPINE_BONE = 0.73
NECK_BONE = 0.42
TAIL_BONE = 0.4
LEG_BONE = 0.8
ANKLE_HEIGHT = 0.3
RAGE_HASTE = 1.2
FULL_STEP_SPEED = 0.05  # metres per frame at which a foot lifts fully
WATCH_ARC = 35  # degrees


class MonsterAnimator:
    def __init__(self, world: World) -> None:
        def constant(*values: object) -> Tensor:
            return torch.tensor(values, device=world.device)

        moves = world.bodies[OPPONENT].moves
        names = [move.clip or move.name for move in moves]
        clips = [monster_clips.CLIPS[name] for name in names]
        self.clips = ClipTable(monster_clips.REST, clips, world.device, [m.timing for m in moves])
        self.terrain = world.terrain
        self.gaits = constant(*(_gait(name) for name in names))
        # By move: the speed, the distance that it keeps, and the phase at which it stops.
        self.pursuits = constant(
            *((*m.pursuit, m.active[0]) if m.pursuit and m.active else (0.0, 0, 0) for m in moves)
        )
        self.enraged = self._overlay(monster_clips.ENRAGED)
        self.horns_broken = self._overlay(monster_clips.HORNS_BROKEN)
        self.spine_bend, self.neck_bend = constant(0, 0.2, 0.6, 1.0), constant(0.5, 0.8, 1.0)
        self.tail_links = constant(*range(len(TAIL)))
        self.girdle = constant((0.48, -0.22, 0), (-0.48, -0.22, 0))
        self.knee_poles = constant((0.4, 0, -1), (-0.4, 0, -1), (0.3, 0, 1), (-0.3, 0, 1))
        self.horn_bases = constant((0.24, 0.38, -0.08), (-0.24, 0.38, -0.08))
        self.splay = constant(22.0, -22.0)
        self.up, self.paw_probe = constant(0.0, 1, 0), constant(0, 0, 0.45)

    def initial_memory(self, rows: int) -> dict[str, Tensor]:
        return {"monster_controls": self.clips.rest.repeat(rows, 1)}

    def advance(self, state: WorldState, ledger: Ledger) -> BodyMotion:
        move, phase = ledger.move[:, OPPONENT], ledger.phase[:, OPPONENT]
        enraged = ledger.enraged[:, OPPONENT, None]
        target = self.clips.at(move, phase) + self.enraged * enraged
        target = target + self.horns_broken * ledger.broken
        wanted = self.clips.named(target)

        heading, haste = state.headings[:, OPPONENT], torch.where(enraged, RAGE_HASTE, 1.0)
        to_hunter = wrap_angle(bearing(state.roots[:, PLAYER] - state.roots[:, OPPONENT]) - heading)
        bias, rate = wanted["turn_bias"].deg2rad(), wanted["turn_rate"].deg2rad() * haste[:, 0]
        turn = wanted["spin"].deg2rad() + (wrap_angle(to_hunter - bias) + bias).clamp(-rate, rate)
        speed, stand_off, until = self.pursuits[move].T
        closing = (separation(state.roots) - stand_off).clamp_min(0).minimum(speed) * (
            phase < until
        )
        step = torch.stack([wanted["sidestep"], wanted["speed"] + closing], -1) * haste
        travel = rotate(step, heading)

        # The sine lets the head swing smoothly back as the hunter passes behind.
        wanted["neck_yaw"] += wanted["watch"] * WATCH_ARC * (to_hunter - turn).sin()
        self._step_feet(wanted, self.gaits[move, phase.clamp_max(MAX_CLIP_FRAMES - 1)], step, turn)
        controls = blend(state.memory["monster_controls"], target, phase)
        xz = horizontal(state.roots[:, OPPONENT]) + travel
        offsets = self.pose(controls, Ground(self.terrain, state.terrain, xz, heading + turn))
        altitude = self.clips.named(controls)["altitude"]
        return BodyMotion(offsets, travel, altitude, turn, {"monster_controls": controls})

    def on_level_ground(self, move: Tensor, phase: Tensor, enraged: bool) -> Tensor:
        """The pose of each move and phase ``(rows,)``, with no gait, gaze or easing."""
        level, zeros = TerrainBank(torch.zeros(1, 2, 2), 1.0), torch.zeros(len(move), 2)
        ground = Ground(level, torch.zeros_like(move), zeros, zeros[:, 0])
        return self.pose(self.clips.at(move, phase) + self.enraged * enraged, ground)

    def pose(self, controls: Tensor, ground: Ground) -> Tensor:
        """Offsets ``(rows, 54, 3)`` from the root, in the order of ``MONSTER.joints``."""
        named = self.clips.named(controls)
        feet = torch.stack([named[leg] for leg in LEGS], 1)
        heights = ground.under(torch.cat([feet, feet + self.paw_probe], 1))
        heels, toes = heights.clamp(-1.0, 1.4).chunk(2, 1)
        front, hind = heels.unflatten(1, (2, 2)).mean(2).unbind(1)
        slope = torch.atan((front - hind) / (3 * SPINE_BONE)).rad2deg()

        pitch = (named["rear"] + slope)[:, None]
        vertebrae = axes(named["bend"][:, None] * self.spine_bend, pitch, named["roll"][:, None])
        along = named["surge"] - 1.5 * SPINE_BONE
        pelvis = torch.stack([torch.zeros_like(hind), named["height"] + hind, along], -1)[:, None]
        spine = torch.cat([pelvis, pelvis + SPINE_BONE * vertebrae[:, 1:, 2].cumsum(1)], 1)
        spike = direction(torch.full_like(hind, 180), named["spikes"])
        spikes = spine + 0.95 * (spike[:, None, None] @ vertebrae)[:, :, 0]

        head = self._head(named, spine[:, -1:], pitch, ground)
        tail_yaw = 180 + named["tail_yaw"][:, None] + named["tail_curl"][:, None] * self.tail_links
        tail_pitch = (named["tail_pitch"] - slope)[:, None]
        tail_pitch = tail_pitch + named["tail_arch"][:, None] * self.tail_links
        tail = drape(pelvis, TAIL_BONE * direction(tail_yaw, tail_pitch), ground, clearance=0.3)

        girdles = [spine[:, at, None] + self.girdle @ vertebrae[:, at] for at in (-1, 0)]
        legs = self._legs(torch.cat(girdles, 1), feet, heels, toes)
        return torch.cat([torch.zeros_like(pelvis), spine, head, tail, legs, spikes], 1)

    def _head(
        self, named: dict[str, Tensor], chest: Tensor, lean: Tensor, ground: Ground
    ) -> Tensor:
        """The neck, head, snout, jaw and horns."""
        bend, yaw = named["bend"][:, None], named["neck_yaw"][:, None]
        neck = direction(bend + yaw * self.neck_bend, lean + named["neck_pitch"][:, None])
        gaze = direction(bend + 1.2 * yaw, lean + named["head_pitch"][:, None])
        bones = torch.cat([NECK_BONE * neck, 0.35 * gaze, 0.8 * gaze], 1)
        line = drape(chest, bones, ground, clearance=0.5)
        head, muzzle = line[:, -2:-1], (line[:, -1] - line[:, -2]) / 0.8
        skull = axes(bearing(muzzle).rad2deg(), muzzle[:, 1].clamp(-1, 1).asin().rad2deg())
        jaw = head - 0.24 * skull[:, 1:2]
        chin = jaw + 0.7 * direction(torch.zeros_like(yaw), -named["jaw"][:, None]) @ skull
        horns = head + self.horn_bases @ skull
        tips = horns + 0.7 * direction(self.splay, 55 + 1.6 * named["horns"][:, None]) @ skull
        return torch.cat([line, jaw, chin, torch.stack([horns, tips], 2).flatten(1, 2)], 1)

    def _legs(self, hips: Tensor, feet: Tensor, heels: Tensor, toes: Tensor) -> Tensor:
        targets = feet + self.up * (heels + ANKLE_HEIGHT)[..., None]
        knees, ankles = reach(hips, targets, self.knee_poles, LEG_BONE)
        pitch = torch.atan((toes - heels) / self.paw_probe[2]).rad2deg()
        paws = ankles + 0.28 * direction(torch.zeros_like(pitch), pitch - 42)
        claws = paws[:, :, None] + 0.26 * direction(self.splay, pitch[..., None] - 5)
        return torch.cat([torch.stack([hips, knees, ankles, paws], 2), claws], 2).flatten(1, 2)

    @staticmethod
    def _step_feet(wanted: dict[str, Tensor], gait: Tensor, step: Tensor, turn: Tensor) -> None:
        """Move the feet's targets in place, so that a planted foot stands still on the ground."""
        for index, leg in enumerate(LEGS):
            foot = wanted[leg]
            lead, lift = (gait[:, index] * wanted["stepping"][:, index, None]).unbind(-1)
            velocity = step + turn[:, None] * torch.stack([foot[:, 2], -foot[:, 0]], -1)
            effort = (velocity.norm(dim=-1) / FULL_STEP_SPEED).clamp_max(1)
            foot += with_height(velocity * lead[:, None], lift * effort)

    def _overlay(self, changes: dict) -> Tensor:
        overlay = torch.zeros_like(self.clips.rest)[None]
        for name, change in changes.items():
            self.clips.named(overlay)[name].fill_(change)
        return overlay


def _gait(move: str) -> list[list[tuple[float, float]]]:
    """By phase and leg: the frames of travel that the foot is ahead by, and its lift in metres."""
    cycle, duty, height, offsets = monster_clips.GAITS.get(move, monster_clips.DEFAULT_GAIT)
    frames = [[stride((f / cycle + o) % 1, duty) for o in offsets] for f in range(MAX_CLIP_FRAMES)]
    return [[(lead * cycle, lift * height) for lead, lift in legs] for legs in frames]
