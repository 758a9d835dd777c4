import pytest
import torch
from helpers import HUNTER, MONSTER, Duel

from marionette_env.agents.evaluation import evaluate
from marionette_env.engine.settings import Settings
from marionette_env.game.arena import build_arena
from marionette_env.state.geometry import horizontal


@pytest.fixture(scope="module")
def scores():
    settings = Settings(dynamics="game", device="cpu")
    players = ("random", "idle", "attack_only", "scripted")
    return {player: evaluate(player, settings, episodes=500) for player in players}


def test_difficulty(scores):
    assert scores["random"].success_rate < 0.05
    assert scores["attack_only"].success_rate < 0.25
    assert scores["scripted"].success_rate >= 0.8


def test_fighting_scores_above_idling(scores):
    order = [scores[name].mean_return for name in ("idle", "random", "attack_only", "scripted")]
    assert order == sorted(set(order))


def test_the_two_stay_about_five_metres_apart(scores):
    assert all(4 < score.mean_separation < 6 for score in scores.values())


def test_the_bundled_world_is_the_one_that_the_game_defines(world):
    built = build_arena()
    assert built.manifest == world.manifest
    torch.testing.assert_close(built.heights, world.heights, atol=0.005, rtol=0)
    torch.testing.assert_close(built.starts.pose, world.starts.pose, atol=0.01, rtol=0)


def test_bones_keep_their_lengths(recording, world):
    pose = torch.cat([episode.frames.pose for episode in recording])
    for body in world.bodies:
        lengths = world.skeleton.bone_lengths(pose, body.name)
        assert (lengths / lengths[0] - 1).abs().max() < 1e-3
    assert ((pose[:, -1] - pose[:, -2]).norm(dim=-1) - 1.35).abs().max() < 1e-3


@pytest.mark.parametrize(
    ("body", "feet", "reach"),
    [(HUNTER, "_ball", 0.1), (MONSTER, "_paw", 0.2)],
    ids=["hunter", "monster"],
)
def test_feet_rest_on_the_hills_when_standing(recording, world, body, feet, reach):
    rig, gaps = world.bodies[body], []
    for episode in recording:
        frames = episode.frames
        points = world.skeleton.joints(frames)[rig.name][:, [feet in name for name in rig.joints]]
        gap = points[..., 1] - world.terrain.height(frames.terrain, horizontal(points))
        gaps.append(gap[(episode.tokens[:, body] == 0) & (frames.ledger.phase[:, body] > 2)])
    assert (torch.cat(gaps) < reach).float().mean() > 0.9


def test_a_roll_goes_head_over_heels(world):
    duel, rig = Duel(world, z=12), world.bodies[HUNTER]
    head_over_pelvis = []
    for _ in range(12):
        joints = duel.world.skeleton.joints(duel.run(1, "dodge_left").state)["hunter"][0]
        head_over_pelvis.append(joints[rig.joints.index("head"), 1] - joints[1, 1])
    assert min(head_over_pelvis) < -0.3
    assert head_over_pelvis[-1] > 0.3


@pytest.mark.parametrize(
    ("command", "axis", "sign"),
    [("forward", 2, -1), ("back", 2, 1), ("left", 0, -1), ("right", 0, 1)],
)
def test_directions_are_the_cameras(world, command, axis, sign):
    duel = Duel(world, z=20)
    start = duel.state.roots[0, HUNTER].clone()
    travelled = duel.run(10, command).state.roots[0, HUNTER] - start
    assert sign * travelled[axis] > 0.95 * travelled.norm() > 1.5


def test_the_hunter_turns_at_a_limited_rate(world):
    turns = Duel(world, z=20).run(1, "back").state.turns
    assert float(turns[0, HUNTER].rad2deg()) == pytest.approx(25, abs=0.01)


@pytest.mark.parametrize(
    ("attack", "within", "beyond"),
    [
        ("bite", (0, 5.3), (0, 6.5)),
        ("claw_left", (2.5, 1.5), (-2.5, 0)),
        ("claw_right", (-2.5, 1.5), (2.5, 0)),
        ("slam", (0, 4.6), (0, 5.5)),
        ("tail_swipe_left", (5, -1), (-5, 0)),
        ("tail_swipe_right", (-5, -1), (5, 0)),
        ("pounce", (0, 8), (0, 10)),
        ("charge", (0, 11), (0, 14)),
    ],
)
def test_each_attack_is_telegraphed_and_has_its_own_reach(world, attack, within, beyond):
    move = next(move for move in world.bodies[MONSTER].moves if move.name == attack)
    duel = Duel(world, *within).run(12, monster=attack)
    assert duel.ledger.health[0, HUNTER] == 100
    assert duel.run(move.duration - 12).ledger.health[0, HUNTER] == 100 - move.damage
    assert Duel(world, *beyond).run(move.duration, monster=attack).ledger.health[0, HUNTER] == 100
