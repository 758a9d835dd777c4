import pytest
import torch
from helpers import HUNTER, MONSTER, Duel


def test_a_hit_lands_once_and_only_where_the_hunter_faces(world):
    assert Duel(world).run(12, "light_attack").ledger.health[0, MONSTER] == 320 - 16
    assert Duel(world, z=8).run(12, "light_attack").ledger.health[0, MONSTER] == 320
    turned_away = Duel(world)
    turned_away.state.headings[0, HUNTER] = 0
    assert turned_away.run(12, "light_attack").ledger.health[0, MONSTER] == 320


def test_a_committed_move_runs_to_its_end(world):
    duel = Duel(world, z=9).run(1, "heavy_attack").run(27, "dodge_back")
    assert duel.move_of(HUNTER) == "heavy"
    assert duel.run(1, "dodge_back").move_of(HUNTER) == "dodge_back"


def test_repeating_the_light_attack_makes_a_combo(world):
    duel = Duel(world, z=12)
    moves = [duel.run(frames, "light_attack").move_of(HUNTER) for frames in (12, 12, 16, 12)]
    assert moves == ["light_1", "light_2", "light_3", "light_1"]
    assert duel.run(1).run(1, "light_attack").move_of(HUNTER) == "light_1"


@pytest.mark.parametrize(
    ("command", "cost"), [("dodge_left", 18), ("heavy_attack", 25), ("guard", 4)]
)
def test_stamina_gates_moves(world, command, cost):
    short, enough = Duel(world, z=9), Duel(world, z=9)
    short.ledger.stamina[0, HUNTER], enough.ledger.stamina[0, HUNTER] = cost - 0.5, cost
    assert short.run(1, command).move_of(HUNTER) == "idle"
    assert enough.run(2, command).move_of(HUNTER) != "idle"
    assert enough.ledger.stamina[0, HUNTER] == 0


def test_potions_heal_and_run_out(world):
    duel = Duel(world, z=9)
    duel.ledger.health[0, HUNTER] = 10
    healths = [float(duel.run(28, "potion").ledger.health[0, HUNTER]) for _ in range(3)]
    assert healths == [45, 80, 100]
    assert duel.run(1, "potion").move_of(HUNTER) == "idle"
    assert duel.ledger.potions[0, HUNTER] == 0


@pytest.mark.parametrize(("roll_at", "health"), [(21, 100), (10, 62)])
def test_a_roll_is_invulnerable_only_when_timed(world, roll_at, health):
    duel = Duel(world, z=4).run(roll_at, monster="slam").run(1, "dodge_forward").run(26 - roll_at)
    assert duel.ledger.health[0, HUNTER] == health


def test_a_guard_trades_stamina_for_health_until_it_runs_out(world):
    duel = Duel(world).run(20, "guard", "bite")
    assert duel.ledger.health[0, HUNTER] == 100 - 22 / 4
    assert float(duel.ledger.stamina[0, HUNTER]) == pytest.approx(100 - 4 - 22 * 1.2)
    assert duel.move_of(HUNTER) == "guard"
    tired = Duel(world)
    tired.ledger.stamina[0, HUNTER] = 10
    assert tired.run(20, "guard", "bite").ledger.health[0, HUNTER] == 78
    assert tired.move_of(HUNTER) == "stagger"


def test_damage_adds_up_to_a_stagger(world):
    duel = Duel(world)
    duel.ledger.strain[0, MONSTER] = 110
    assert duel.run(10, "light_attack").move_of(MONSTER) == "stagger"
    assert duel.ledger.strain[0, MONSTER] == 0


def test_broken_horns_topple_the_monster_and_weaken_its_charge(world):
    duel = Duel(world)
    duel.ledger.part_damage[0, 0] = 100
    assert duel.run(10, "light_attack").move_of(MONSTER) == "topple"
    assert duel.run(60).ledger.broken.all()
    assert duel.run(60, monster="charge").ledger.health[0, HUNTER] == 85


def test_rage_begins_under_thirty_percent_and_hurts_more(world):
    duel = Duel(world)
    duel.ledger.health[0, MONSTER] = 97
    assert not duel.run(1).ledger.enraged.any()
    assert duel.run(12, "light_attack").ledger.enraged[0].tolist() == [True, False]
    assert duel.run(24, monster="bite").ledger.health[0, HUNTER] == 100 - 22 * 1.25


def test_the_dead_stay_dead(world):
    duel = Duel(world)
    duel.ledger.health[0, HUNTER] = 5
    duel.run(20, monster="bite").run(80, "potion")
    assert (duel.move_of(HUNTER), duel.ledger.health[0, HUNTER]) == ("dead", 0)


def test_every_way_of_losing_returns_the_same_but_for_damage_dealt(recording, world):
    losses = [episode for episode in recording if not episode.info["success"]]
    assert losses
    for episode in losses:
        health = episode.frames.ledger.health[:, MONSTER]
        expected = 10 * (health[0] - health[-1]) / 320 - 4
        torch.testing.assert_close(episode.rewards.sum(), expected, atol=1e-4, rtol=0)
