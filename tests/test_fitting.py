from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import make_vec, same_tensors
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from marionette_env.configs import load_preset
from marionette_env.data import Episode, Recording
from marionette_env.fitting.dynamics import FitConfig, fit_dynamics
from marionette_env.fitting.loop import Budget
from marionette_env.metrics.stability import Endless
from marionette_env.state.bodies import Body, Move
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.folder import load_world
from marionette_env.worlds.world import Manifest, Starts, World


@pytest.fixture
def config(tiny_preset):
    return load_preset("dynamics", tiny_preset, FitConfig)


def test_a_resumed_fit_ends_where_an_unbroken_one_does(recording, config, tmp_path):
    budget, calls = Budget(steps=12), iter(range(99))
    fit_dynamics([recording], tmp_path / "whole", config, budget)
    stopped = fit_dynamics(
        [recording], tmp_path / "broken", config, budget, should_stop=lambda: next(calls) == 5
    )
    assert stopped.steps == 5
    assert fit_dynamics([recording], tmp_path / "broken", config, budget).steps == 12
    assert same_tensors(*(load_world(tmp_path / name).weights for name in ("whole", "broken")))
    curves = EventAccumulator(str(tmp_path / "broken/fit-dynamics/tensorboard")).Reload()
    assert {"train/loss", "validation/hunter_joints"} < set(curves.Tags()["scalars"])
    with pytest.raises(ValueError, match="differs in its seed"):
        fit_dynamics([recording], tmp_path / "broken", config, budget, seed=1)


def test_a_fit_overwrites_no_foreign_folder(recording, config):
    with pytest.raises(ValueError, match="not a fit in progress"):
        fit_dynamics([recording], recording.folder, config, Budget(steps=1))


def record_worm(folder):
    """One body of three joints and no move table. It lies still, or crawls with its head up."""
    worm = Body(
        name="worm",
        joints=("root", "tail", "head"),
        parents=(-1, 0, 1),
        moves=(Move(name="rest"), Move(name="crawl")),
    )
    poses = torch.tensor(
        [[[0, 0, 0], [0, 0.1, 0], [0, 0.1, 0.5]], [[0, 0, 0.1], [0, 0.1, 0], [0, 0.6, 0]]]
    )
    manifest = Manifest(
        bodies=(worm,), commands={"rest": "rest", "crawl": "crawl"}, terrain_cell_size=1
    )
    starts = Starts(poses[:1], torch.zeros(1, 1), torch.zeros(1, 1, 3), torch.tensor([0]))
    recording = Recording.create(folder, World(manifest, torch.zeros(1, 2, 2), starts))
    for number, frames in enumerate((60, 60, 60, 5)):
        tokens = torch.from_numpy(np.random.default_rng(number).integers(2, size=20).repeat(3))[
            :frames
        ]
        zeros, counters = torch.zeros(frames, 1), torch.zeros(frames, dtype=torch.long)
        changes = torch.arange(frames) * (tokens != tokens.roll(1))
        phase = torch.arange(frames) - changes.cummax(0).values
        state = WorldState(
            pose=poses[tokens],
            headings=zeros,
            turns=zeros,
            roots=poses[tokens, :1].cumsum(0),
            repair=torch.zeros(frames, 1, 3),
            terrain=counters,
            look=counters,
            camera_yaw=zeros[:, 0],
            seed=counters,
            episode=counters,
            frame=torch.arange(frames),
            ended=counters.bool(),
            ledger=replace(
                recording.world.moves.fresh_ledger(frames),
                move=tokens[:, None],
                phase=phase[:, None],
            ),
        )
        recording.add(number, Episode(state, tokens, zeros[:, 0], {}, {}))
    return recording


def test_a_one_body_rig_is_fitted_and_stepped(config, tmp_path):
    fit_dynamics([record_worm(tmp_path / "worm")], tmp_path / "world", config, Budget(steps=400))
    env = make_vec(2, world=tmp_path / "world", task=Endless())
    env.reset(seed=0)
    assert env.single_action_space == gym.spaces.Discrete(2)
    assert env.observation_fields["state"] == slice(0, 15)
    for _ in range(5):
        env.step([0, 1])
    joints = env.joints()["worm"]
    np.testing.assert_allclose(joints[:, 0, 2], [0, 2], atol=0.3)
    np.testing.assert_allclose(joints[:, 2, 1], [0.1, 0.6], atol=0.05)
    with pytest.raises(ValueError, match="needs a second body"):
        make_vec(1, world=tmp_path / "world")
    with pytest.raises(ValueError, match="no reference game"):
        make_vec(1, world=tmp_path / "world", task=Endless(), dynamics="game")
