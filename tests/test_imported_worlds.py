from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from captures import PARENTS, dance, positions
from gymnasium.utils.env_checker import check_env
from helpers import frames_of, make, make_vec
from parity import assert_all_runs_in_kernels_as_in_torch

from marionette_env.agents.planner import Planner
from marionette_env.data import Recording
from marionette_env.data.importers import import_arrays
from marionette_env.data.importers.rigs import mirrored_pairs
from marionette_env.fitting.variants import Variant
from marionette_env.tasks import KeepNear, Reach
from marionette_env.viewing.keyboard import TokenPicker
from marionette_env.worlds.folder import load_world


def test_an_imported_world_is_a_gymnasium_env_of_its_tokens(duet_world):
    env = make(world=duet_world)
    assert env.action_space == gym.spaces.Discrete(8)
    check_env(env.unwrapped, skip_render_check=True)
    env.reset(seed=0)
    env.step(5)
    assert env.unwrapped.simulation.state.ledger.move[0, 1] == 5
    ids = make(world=duet_world, obs_mode="control").reset(seed=0)[0][..., 1]
    assert (ids >= 195).any()
    assert ((ids >= 105) & (ids < 195)).any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dynamics": "game"}, "no reference game"),
        ({"task": "hunt"}, "both bodies' health"),
        ({"obs_mode": "rgb"}, "no painter"),
    ],
)
def test_what_an_imported_world_lacks_is_explained(duet_world, settings, message):
    with pytest.raises(ValueError, match=message):
        make(world=duet_world, **settings)


@pytest.mark.parametrize("player", ["scripted", "attack_only", "noisy", "pretrained"])
def test_the_bundled_games_players_are_refused(cli, duet_world, player):
    assert "only in the bundled game" in cli("evaluate", player, "--world", duet_world)


def test_the_mocap_presets_options_have_kernels(duet_world):
    assert load_world(duet_world).model_config["noise_rank"]
    assert_all_runs_in_kernels_as_in_torch(duet_world)


def test_any_commands_keep_the_bones_and_the_rules(duet_world):
    rules = ["terrain_collider", {"rule": "separation_cap", "max_distance": 1.0}]
    env = make_vec(4, world=duet_world, rules=rules)
    frames = frames_of(env, np.random.default_rng(0).integers(8, size=(30, 4)))
    assert env.world.bone_error(frames.pose, "lead").max() < 0.01
    assert (frames.roots[5:, :, 0, ::2] - frames.roots[5:, :, 1, ::2]).norm(dim=-1).max() < 1.01
    assert (frames.pose[-1] - frames.pose[-20]).abs().max() > 0.02


def test_the_commands_work_in_an_imported_world(cli, duet_world, tmp_path, monkeypatch):
    world, run = ["--world", duet_world], tmp_path / "run"
    short = ["--steps", 64, "--num-envs", 4, "--episodes", 1, "--set", "env.frame_skip=8"]
    trained = cli("train", *world, "--out", run, *short)
    assert (trained["learned"]["mean_seconds"], "game" in trained) == (20, False)
    for player in (world, [run], [*world, "--force", "lead", "motion_2"]):
        film = ["--seconds", 0.3, "--size", 32, "--out", tmp_path / "film.gif"]
        assert cli("rollout", *player, *film)["frames"] == 7
    assert cli("record", *world, "--out", tmp_path / "played", "--episodes", 2)["frames"] == 802
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert cli("play", *world, "--size", 32, "--frames", 2)["frames"] == 2


def test_arrows_pick_a_token():
    picker = TokenPicker(["a", "b", "c"])
    for key in ("left", "left", "x"):
        picker.press(key)
    assert picker.command(["a", "b", "c"]) == "b"


def test_a_report_scores_any_recordings_of_the_same_rigs(cli, duets, duet_world, recording):
    words = ["report", "--world", duet_world, "--quick", "--recordings"]
    report = cli(*words, duets / "held-out", "--baselines-from", duets)
    errors, conditions = report["prediction"]["joint_error_m"], report["free_play"]["conditions"]
    assert errors["ridge"][0] < errors["hold"][0] < errors["hold"][1]
    assert errors["recorded_tokens"][1] < errors["hold"][1]
    assert conditions["recorded"]["bodies"]["lead"]["bone_error"] < 1e-3
    assert conditions["no rules"]["bodies"]["lead"]["joint_speed_m_per_s"] > 0.05
    assert "other bodies" in cli(*words, recording.folder)


def test_variants_mirror_swap_and_turn_back(duets):
    recording = Recording(duets)
    frames, world = recording[0].frames, recording.world
    points = world.skeleton.world_points(frames)

    def varied(**choices):
        return world.skeleton.world_points(Variant(**choices).of(frames, world))

    torch.testing.assert_close(varied(swapped=True), points.roll(9, 1), atol=1e-4, rtol=0)
    (left, right), flip = mirrored_pairs(world.bodies[0].joints)[0], torch.tensor([-1, 1, 1])
    torch.testing.assert_close(
        varied(mirrored=True)[:, left], points[:, right] * flip, atol=1e-4, rtol=0
    )
    back = varied(turns_back=True)
    torch.testing.assert_close(back[15], points[-1], atol=1e-4, rtol=0)
    torch.testing.assert_close(back[:15], back[16:31].flip(0), atol=1e-4, rtol=0)


def fit_arrays(cli, takes, folder, tiny_preset, steps):
    import_arrays(takes, folder / "recording")
    words = ["--out", folder / "world", "--steps", steps, "--preset", tiny_preset]
    cli("fit", "dynamics", folder / "recording", *words)
    return folder / "world"


def test_the_planner_reaches_targets_with_a_one_body_world(cli, tmp_path, tiny_preset):
    rng, pose, takes = np.random.default_rng(0), positions(*dance(1)), []
    ways = {"north": (0, 0, 0.1), "east": (0.1, 0, 0), "south": (0, 0, -0.1), "west": (-0.1, 0, 0)}
    for _ in range(4):
        tokens = rng.choice(list(ways), 200).repeat(rng.integers(1, 6, 200))
        path = np.cumsum([ways[token] for token in tokens], 0)
        takes.append({"joints": pose + path[:, None], "parents": PARENTS, "tokens": tokens})
    world = fit_arrays(cli, takes, tmp_path, tiny_preset, 200)
    assert load_world(world).manifest.task == "reach"
    assert_all_runs_in_kernels_as_in_torch(world)
    env = make(world=world, task=Reach(distance=2, time_limit_frames=60))
    (seen, _), planner, rewards, over = env.reset(seed=0), Planner(env), [], False
    while not over:
        seen, reward, over, _, info = env.step(planner.predict(seen)[0])
        rewards.append(reward)
    assert info["is_success"]
    assert sum(rewards) == pytest.approx(1.5 + 5, abs=0.15)
    with pytest.raises(ValueError, match="needs two bodies"):
        make(world=world, task="keep_near")


def test_a_learned_head_deals_the_damage_that_followed_a_token(cli, tmp_path, tiny_preset):
    rng = np.random.default_rng(0)
    tokens = [
        rng.choice(["idle", "hit"], 99).repeat(rng.integers(1, 40, 99))[:200] for _ in range(12)
    ]
    takes = [
        {
            "dummy/joints": positions(*dance(200)) + np.array([2, 0, 0]),
            "dummy/health": 400 - 2 * np.cumsum(own == "hit"),
            "dummy/max_health": 400,
            "me/joints": positions(*dance(200)),
            "me/tokens": own,
            "me/health": np.ones(200),
            **dict.fromkeys(["dummy/parents", "me/parents"], PARENTS),
        }
        for own in tokens
    ]
    world = fit_arrays(cli, takes, tmp_path, tiny_preset, 200)
    assert_all_runs_in_kernels_as_in_torch(world)
    env = make_vec(2, world=world)
    env.reset(seed=0)
    commands = [env.commands.index("idle"), env.commands.index("hit")]
    returns = sum(env.step(commands)[1] for _ in range(10))
    np.testing.assert_allclose(returns, [0, 10 * 80 / 400], atol=0.4)


@pytest.mark.parametrize(
    ("gap", "alive", "paid", "won"), [(1, 1, 1, 1), (2, 1, 0.25, 0), (1, 0, 1, 0)]
)
def test_keep_near_pays_less_with_distance(duets, gap, alive, paid, won):
    recording = Recording(duets)
    state, world = recording.read(0, 400, 401).frames, recording.world
    near = 0.5 + sum(body.footprint.radius for body in world.bodies)
    state = replace(state, roots=torch.tensor([[[0, 1, 0], [0.999 * gap * near, 1, 0]]]))
    state.ledger.health[:] *= alive
    verdict = KeepNear().judge(state, state, world)
    assert float(verdict.reward) == pytest.approx(paid / 20, rel=0.01)
    assert (bool(verdict.terminated), bool(verdict.success)) == (True, won)
