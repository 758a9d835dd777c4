from collections import Counter

import pytest
import torch
from helpers import MONSTER, frames_of, make, make_vec, random_actions
from parity import assert_kernels_equal_torch

from marionette_env.agents.evaluation import evaluate
from marionette_env.engine.settings import Settings
from marionette_env.game.lair import build_lair
from marionette_env.metrics.rollouts import endless_play
from marionette_env.worlds.folder import load_world, save_world

LAIR_HASH = "9968cc777e995e1a"


def test_the_bundled_lair_is_the_built_one_and_keeps_its_hash(world):
    lair = load_world("lair")
    assert lair.manifest == build_lair().manifest
    assert lair.hash.startswith(LAIR_HASH)
    assert lair.painter_folder.resolve() == world.painter_folder
    assert "monster_move" not in make(world="lair").unwrapped.observation_fields


def test_kernels_equal_torch_in_the_lair(dynamics):
    met = assert_kernels_equal_torch(8, 25, world="lair", dynamics=dynamics)
    assert {"pose", "reward"} <= met


def test_each_episode_has_a_temperament_that_shapes_the_attacks(dynamics):
    env = make_vec(96, world="lair", dynamics=dynamics, autoreset_mode="disabled", frame_skip=100)
    frames, world = frames_of(env, 0 * random_actions(1, 96)), env.world
    names, kinds = world.bodies[MONSTER].move_names, world.temperaments(env.simulation.state)
    shares = {}
    for index, temperament in enumerate(world.manifest.temperaments):
        moves = frames.ledger.move[:, kinds == index, MONSTER].flatten().tolist()
        shares[temperament.name] = Counter(names[m].rpartition("_")[2] for m in moves)
    for name, kind in {"patient": "later", "sly": "feint", "fierce": "chain"}.items():
        assert max(shares, key=lambda each: shares[each][kind] / shares[each].total()) == name
    env.reset()
    assert not torch.equal(world.temperaments(env.simulation.state), kinds)


def test_the_pose_is_enough_to_win_and_trading_blows_is_not(dynamics):
    wins = {
        player: evaluate(player, episodes=24, world="lair", dynamics=dynamics, split="test")
        for player in ("pose_reader", "attack_only")
    }
    assert wins["pose_reader"].success_rate > 0.5
    assert wins["attack_only"].success_rate == 0


def test_nobody_dies_in_endless_play_though_one_blow_can_take_all_health():
    simulation = endless_play(Settings(world="lair", dynamics="game", frame_skip=1), 32, 0)
    ledgers, moves = [], simulation.world.moves
    for _ in range(400):
        simulation.advance(torch.zeros(32, dtype=torch.long))
        ledgers.append(
            (simulation.state.ledger.health.clone(), simulation.state.ledger.move.clone())
        )
    health, played = map(torch.stack, zip(*ledgers, strict=True))
    assert (health == 0).any()
    assert (played != moves.death_move).all()


def test_a_world_between_the_two_is_stored_and_played(tmp_path):
    save_world(build_lair(0.5), tmp_path, borrows="arena")
    damage = [
        sum(move.damage for move in world.bodies[MONSTER].moves)
        for world in (build_lair(0), load_world(tmp_path), build_lair(1))
    ]
    assert damage[0] < damage[1] < damage[2]
    assert load_world(tmp_path).require_painter().is_dir()
    assert evaluate("scripted", episodes=4, world=tmp_path, dynamics="game").success_rate > 0.5
    with pytest.raises(ValueError, match="difficulty"):
        build_lair(2)
