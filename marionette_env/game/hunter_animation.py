"""Moves and poses the hunter."""

import torch
from torch import Tensor

from marionette_env.game import hunter_clips
from marionette_env.game.hunter import HUNTER, RUN_DIRECTIONS
from marionette_env.game.keyframes import ClipTable, blend
from marionette_env.game.kinematics import BodyMotion, Ground, axes, direction, drape, reach, unit
from marionette_env.state.geometry import facing, horizontal, wrap_angle
from marionette_env.state.world_state import Ledger, WorldState
from marionette_env.worlds.world import PLAYER, World

ARM_BONE = 0.29
LEG_BONE = 0.44
ANKLE_HEIGHT = 0.1
SWORD_LENGTH = 1.35
GRIP = 0.55  # share of the gap to the wanted velocity that is closed per frame
ABOUT_TURN_BIAS = 0.39  # radians: an exact about-turn goes left, not by rounding error


class HunterAnimator:
    def __init__(self, world: World) -> None:
        def constant(*values: object) -> Tensor:
            return torch.tensor(values, device=world.device)

        clips = [hunter_clips.CLIPS[name] for name in HUNTER.move_names]
        self.clips = ClipTable(hunter_clips.REST, clips, world.device)
        self.terrain = world.terrain
        self.runs = constant(*(name in RUN_DIRECTIONS for name in HUNTER.move_names))
        self.spine_bend = constant(0.45, 0.8, 1.0)
        self.on_chest = constant(  # neck, pack, collars, shoulders
            (0, 0.13, 0),
            (0, -0.08, -0.17),
            (0.07, 0.07, 0),
            (-0.07, 0.07, 0),
            (0.21, 0.05, 0),
            (-0.21, 0.05, 0),
        )
        self.on_neck = constant((0, 0.12, 0.01), (0, 0.25, 0.01), (0, 0.11, 0.12))
        self.hips = constant((0.1, -0.05, 0), (-0.1, -0.05, 0))
        self.elbow_poles = constant((0.8, -0.5, -0.5), (-0.8, -0.5, -0.5))
        self.knee_poles = constant((0.2, 0.35, 1), (-0.2, 0.35, 1))
        self.up, self.toe_probe = constant(0.0, 1, 0), constant(0, 0, 0.2)
        self.tumble_centre = constant(0, 0.03, 0.16)

    def initial_memory(self, rows: int) -> dict[str, Tensor]:
        controls = self.clips.rest.repeat(rows, 1)
        return {
            "hunter_controls": controls,
            "hunter_velocity": controls.new_zeros(rows, 2),
            "hunter_gait": controls.new_zeros(rows, dtype=torch.long),
        }

    def advance(self, state: WorldState, ledger: Ledger) -> BodyMotion:
        move, phase = ledger.move[:, PLAYER], ledger.phase[:, PLAYER]
        # The gait runs on through changes of direction, although each is a new move.
        gait = torch.where(self.runs[move], state.memory["hunter_gait"] + 1, 0)
        gait = gait % hunter_clips.RUN_CYCLE
        target = self.clips.at(move, torch.where(self.runs[move], gait, phase))
        wanted = self.clips.named(target)

        heading = state.headings[:, PLAYER]
        course = state.camera_yaw + wanted["course"].deg2rad()
        rate = wanted["turn_rate"].deg2rad()
        turn = (wrap_angle(course - heading - ABOUT_TURN_BIAS) + ABOUT_TURN_BIAS).clamp(-rate, rate)
        drive = (
            facing(course) * wanted["speed"][:, None] + facing(heading) * wanted["lunge"][:, None]
        )
        velocity = torch.lerp(state.memory["hunter_velocity"], drive, GRIP)

        controls = blend(state.memory["hunter_controls"], target, phase)
        # Kept within half a turn, so that blending out of a roll does not unwind it.
        tumble = self.clips.named(controls)["tumble"]
        tumble.copy_(wrap_angle(tumble.deg2rad()).rad2deg())
        xz = horizontal(state.roots[:, PLAYER]) + velocity
        offsets = self.pose(controls, Ground(self.terrain, state.terrain, xz, heading + turn))
        memory = {"hunter_controls": controls, "hunter_velocity": velocity, "hunter_gait": gait}
        return BodyMotion(offsets, velocity, torch.zeros_like(turn), turn, memory)

    def pose(self, controls: Tensor, ground: Ground) -> Tensor:
        """Offsets ``(rows, 34, 3)`` from the root, in the order of ``HUNTER.points``."""
        named = self.clips.named(controls)
        pelvis, legs = self._legs(named, ground)
        torso, arms, blade = self._upper_body(named, pelvis)
        points = torch.cat([torso, arms, legs, blade], 1)
        centre = pelvis + self.tumble_centre
        tumble = named["tumble"]
        points = (points - centre) @ axes(torch.zeros_like(tumble), -tumble) + centre
        body, hilt, tip = points[:, :-2], points[:, -2:-1], points[:, -1:]
        tip = drape(hilt, tip - hilt, ground, clearance=0.05)
        return torch.cat([torch.zeros_like(pelvis), body, hilt, tip], 1)

    def _legs(self, named: dict[str, Tensor], ground: Ground) -> tuple[Tensor, Tensor]:
        feet = torch.stack([named["left_foot"], named["right_foot"]], 1)
        heights = ground.under(torch.cat([feet, feet + self.toe_probe], 1))
        heel, toe = (heights.clamp(-0.45, 0.45) * named["planted"][:, None]).chunk(2, 1)
        pelvis = self.up * (named["height"] + 0.6 * heel.amin(1).clamp_max(0))[:, None, None]
        hips = pelvis + self.hips
        targets = feet + self.up * (heel + ANKLE_HEIGHT)[..., None]
        knees, ankles = reach(hips, targets, self.knee_poles, LEG_BONE)
        pitch = torch.atan((toe - heel) / self.toe_probe[2]).rad2deg() - named["toes"]
        ahead = torch.zeros_like(pitch)
        balls = ankles + 0.14 * direction(ahead, pitch - 25)
        toes = balls + 0.07 * direction(ahead, pitch)
        return pelvis, torch.stack([hips, knees, ankles, balls, toes], 2).flatten(1, 2)

    def _upper_body(
        self, named: dict[str, Tensor], pelvis: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        twist, lean = named["twist"], named["lean"]
        vertebrae = axes(twist[:, None] * self.spine_bend, -lean[:, None] * self.spine_bend)
        spine = pelvis + 0.14 * vertebrae[:, :, 1].cumsum(1)
        on_chest = spine[:, -1:] + self.on_chest @ vertebrae[:, -1]
        neck, pack, collars, shoulders = on_chest.split([1, 1, 2, 2], 1)
        head = neck + self.on_neck @ axes(0.3 * twist, -0.5 * lean - named["nod"])

        yaw, pitch, distance = torch.stack([named["left_arm"], named["right_arm"]], 1).unbind(-1)
        targets = shoulders + direction(yaw, pitch) * distance[..., None]
        elbows, wrists = reach(shoulders, targets, self.elbow_poles, ARM_BONE)
        hands = wrists + 0.08 * unit(wrists - elbows)
        sword = direction(*named["sword"].unbind(-1))[:, None]
        arms = torch.stack([collars, shoulders, elbows, wrists, hands, hands + 0.05 * sword], 2)
        blade = torch.cat([hands[:, 1:], hands[:, 1:] + SWORD_LENGTH * sword], 1)
        return torch.cat([pelvis, spine, neck, head, pack], 1), arms.flatten(1, 2), blade
