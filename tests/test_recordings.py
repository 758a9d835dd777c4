import shutil

import numpy as np
import pytest
import torch
from helpers import make, same_tensors

from marionette_env.agents.collection import record
from marionette_env.data import Recording
from marionette_env.data import recorder as recorder_module
from marionette_env.engine.settings import Settings
from marionette_env.state.trees import take_rows

GAME = Settings(dynamics="game", device="cpu")
QUICK = {"attack_only": 1}


def test_replaying_the_commands_gives_the_recorded_frames(recording):
    episode = min(recording, key=len)
    env = make(dynamics="game", frame_skip=1).unwrapped
    env.reset(seed=int(episode.frames.seed[0]))
    start = env.get_state()
    start.state.ledger.health[:] = episode.frames.ledger.health[0]
    env.set_state(start)
    explicit = recording.world.skeleton.explicit_state(episode.frames.pose, episode.frames.headings)
    assert episode.commands[0] == -1
    for frame in range(1, 100):
        observation, reward, *_ = env.step(episode.commands[frame])
        np.testing.assert_allclose(observation[:276], explicit[frame], atol=1e-3)
        assert reward == pytest.approx(float(episode.rewards[frame]), abs=1e-5)
        assert torch.equal(env.get_state().state.ledger.move[0], episode.tokens[frame])


def test_labels_agree_with_the_ledger_and_players_are_mixed(recording, world):
    stagger = world.bodies[1].move_names.index("stagger")
    seen = set()
    for episode in recording:
        labels, health = episode.labels, episode.frames.ledger.health
        assert torch.equal(labels["low_health"], health < 0.3 * torch.tensor([320, 100]))
        assert torch.equal(labels["enraged"][1:, 0], health[1:, 0] < 96)
        assert torch.equal(
            labels["staggered"][:, 1], (episode.tokens[:, 1] == stagger) & (health[:, 1] > 0)
        )
        assert torch.equal(episode.frames.frame, torch.arange(len(episode)))
        seen |= {name for name, values in labels.items() if values.any()}
    assert seen == set(labels)
    assert {episode.info["player"] for episode in recording} == {
        "random",
        "scripted",
        "noisy",
        "attack_only",
    }


def test_part_of_an_episode_is_read_alone(recording):
    assert same_tensors(
        recording.read(2, 10, 30).frames, take_rows(recording[2].frames, slice(10, 30))
    )
    assert recording.frame_counts() == [len(episode) for episode in recording]


def test_an_interrupted_recording_keeps_its_episodes_and_can_be_added_to(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder_module, "INITIAL_CAPACITY", 16)
    add = Recording.add

    def add_two(self, number, episode):
        if len(self) == 2:
            raise KeyboardInterrupt
        add(self, number, episode)

    with monkeypatch.context() as patch:
        patch.setattr(Recording, "add", add_two)
        with pytest.raises(KeyboardInterrupt):
            record(tmp_path, GAME, QUICK, episodes=5)
    assert [bool(episode.labels["dead"][-1].any()) for episode in Recording(tmp_path)] == [
        True,
        True,
    ]
    with pytest.raises(ValueError, match="--append"):
        record(tmp_path, GAME, QUICK, episodes=1)
    longer = record(tmp_path, GAME, QUICK, episodes=2, append=True)
    assert len({int(episode.frames.seed[0]) for episode in longer}) == 4


def test_a_budget_in_hours_is_not_exceeded(tmp_path):
    assert 0 < sum(record(tmp_path, GAME, QUICK, hours=0.025).frame_counts()) <= 1800


def test_damage_is_named(recording, tmp_path):
    copied = Recording(shutil.copytree(recording.folder, tmp_path / "copy"))
    copied.paths[1].write_bytes(copied.paths[1].read_bytes()[:5000])
    with pytest.raises(ValueError, match=f"{copied.paths[1].name} is damaged"):
        copied[1]
    assert len(copied[0]) == len(recording[0])
    with pytest.raises(ValueError, match="No recording at"):
        Recording(tmp_path)
