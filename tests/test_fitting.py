from dataclasses import replace
from itertools import count

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import make_vec, same_tensors
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_painter_fitting import TINY

from marionette_env.configs import load_preset
from marionette_env.data import Episode, Recording
from marionette_env.fitting import TrainingClips, fit_dynamics, ordering
from marionette_env.fitting.dynamics import FitConfig, fit_world
from marionette_env.fitting.loop import Budget
from marionette_env.fitting.painter import add_painter
from marionette_env.fitting.painter_config import PainterConfig
from marionette_env.fitting.process_group import ALONE
from marionette_env.flat import is_flat
from marionette_env.metrics.rollouts import Endless
from marionette_env.state.bodies import Body, Move
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.folder import load_world
from marionette_env.worlds.splits import in_split
from marionette_env.worlds.world import Manifest, Starts, World


@pytest.fixture
def config(tiny_preset):
    return load_preset("dynamics", tiny_preset, FitConfig)


def test_a_resumed_fit_ends_where_an_unbroken_one_does(recording, config, tmp_path):
    budget, calls = Budget(steps=12), iter(range(99))
    fit_world([recording], tmp_path / "whole", config, budget)
    stopped = fit_world(
        [recording], tmp_path / "broken", config, budget, should_stop=lambda: next(calls) == 5
    )
    assert stopped.steps == 5
    assert fit_world([recording], tmp_path / "broken", config, budget).steps == 12
    assert same_tensors(*(load_world(tmp_path / name).weights for name in ("whole", "broken")))
    curves = EventAccumulator(str(tmp_path / "broken/fit-dynamics/tensorboard")).Reload()
    assert {"train/loss", "train/hunter_joints"} < set(tags := curves.Tags()["scalars"])
    assert not [tag for tag in tags if "validation" in tag]  # ten episodes spare none
    with pytest.raises(ValueError, match="differs in its seed"):
        fit_world([recording], tmp_path / "broken", config, budget, seed=1)


@pytest.fixture(scope="module")
def pieces(recording, tmp_path_factory):
    """Two recordings that differ only in their content, and a shorter one of the test split."""
    made = []
    for number, (split, frames) in enumerate([("train", 40), ("train", 40), ("test", 30)]):
        world = in_split(recording.world, split)
        made.append(Recording.create(tmp_path_factory.mktemp("piece"), world))
        episode = recording.read(number, 0, frames)
        episode.frames.terrain[:] = 0
        made[-1].add(0, episode)
    return made


@pytest.fixture(params=["dynamics", "painter"])
def fit(request, config):
    """Fits for four steps, or is stopped after two. Gives the weights."""
    if request.param == "painter":
        config = load_preset("painter", None, PainterConfig, network=TINY, clips=2, clip_frames=2)
    stage = {"dynamics": fit_world, "painter": add_painter}[request.param]

    def call(recordings, out, stop_after=None):
        calls = count()
        stage(recordings, out, config, Budget(steps=4), 0, ALONE, lambda: next(calls) == stop_after)
        return load_file(out / f"fit-{request.param}/checkpoint.safetensors")

    return call


def test_a_fit_is_the_same_for_any_order_of_its_recordings(fit, pieces, tmp_path):
    whole = fit(pieces, tmp_path / "whole")
    fit(pieces[::-1], tmp_path / "broken", stop_after=2)
    assert same_tensors(whole, fit(pieces[1:] + pieces[:1], tmp_path / "broken"))
    assert load_world(tmp_path / "whole").hash == load_world(tmp_path / "broken").hash
    with pytest.raises(ValueError, match="differs in its recordings"):
        fit(pieces[1:], tmp_path / "broken")


def test_a_fit_that_began_in_the_typed_order_goes_on_in_it(fit, pieces, tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(ordering, "in_order", list)
        whole = fit(pieces[1:], tmp_path / "whole")
        fit(pieces[1:], tmp_path / "broken", stop_after=2)
    assert ordering.in_order(pieces[1:]) != pieces[1:]
    assert same_tensors(whole, fit(pieces[:0:-1], tmp_path / "broken"))


def test_a_world_that_saw_the_test_split_is_not_scored_on_it(pieces, config, tmp_path):
    fit_world(pieces, tmp_path, config, Budget(steps=1))
    with pytest.raises(ValueError, match="would test nothing"):
        make_vec(1, world=tmp_path, split="test")


@pytest.mark.parametrize("episodes", [1, 3, 13])
def test_validation_clips_share_no_frame_with_training_clips(recording, tmp_path, episodes):
    few = Recording.create(tmp_path, recording.world)
    for number in range(episodes):
        episode = recording.read(0, 0, 30)
        episode.frames.ledger.phase[:, 0] = 30 * number + torch.arange(30)  # numbers each frame
        few.add(number, episode)
    source = TrainingClips(few)
    train, held_out = (
        set(source.sample(2000, 4, split).phase[..., 0].flatten().tolist())
        for split in ("train", "validation")
    )
    assert not train & held_out
    assert (len(held_out), len(train | held_out)) == ({1: 3, 3: 9, 13: 30}[episodes], 30 * episodes)


def test_one_call_fits_either_kind_of_recording(recording, slider, tiny_preset, tmp_path):
    budget = Budget(steps=2)
    bodies = fit_dynamics(str(recording.folder), tmp_path / "a", preset=tiny_preset, budget=budget)
    flat = fit_dynamics(
        [slider.parent / "steps"], tmp_path / "b", changes=["width=8"], budget=budget
    )
    assert (bodies.steps, flat.steps, flat.curves.is_dir()) == (2, 2, True)
    assert (is_flat(tmp_path / "a"), is_flat(tmp_path / "b")) == (False, True)
    assert Budget().minutes == 30
    with pytest.raises(ValueError, match="at least one recording"):
        fit_dynamics([], tmp_path / "c")


def test_a_fit_overwrites_no_foreign_folder(recording, config):
    with pytest.raises(ValueError, match="not a fit in progress"):
        fit_world([recording], recording.folder, config, Budget(steps=1))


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
    fit_world([record_worm(tmp_path / "worm")], tmp_path / "world", config, Budget(steps=400))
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
