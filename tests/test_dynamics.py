from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import make_engine
from hypothesis import given
from hypothesis import strategies as st

from marionette_env.configs import load_preset
from marionette_env.dynamics.features import Encoder
from marionette_env.dynamics.learned import load_model
from marionette_env.dynamics.networks import WorldModel
from marionette_env.dynamics.transformer import TransformerConfig, WindowTransformer
from marionette_env.engine.settings import Settings
from marionette_env.fitting.dynamics import FitConfig
from marionette_env.metrics import accuracy, stability
from marionette_env.state.trees import take_rows


@given(layers=st.integers(1, 3), window=st.integers(1, 6), reset_at=st.integers(1, 12))
@torch.no_grad()
def test_the_cache_equals_the_training_pass_also_after_one_row_resets(layers, window, reset_at):
    torch.manual_seed(0)
    config = TransformerConfig(
        width=8, layers=layers, heads=2, head_size=4, mlp_width=8, window=window
    )
    network, clips = WindowTransformer(config), torch.randn(2, 20, 8)
    cache, seen, stepped = network.empty_cache(2), torch.zeros(2, dtype=torch.long), []
    for frame in range(20):
        seen[1] *= frame != reset_at
        stepped.append(network.step(clips[:, frame], cache, seen))
        seen += 1
    stepped = torch.stack(stepped, 1)
    torch.testing.assert_close(stepped[:1], network(clips[:1]), atol=1e-5, rtol=0)
    torch.testing.assert_close(
        stepped[1:, reset_at:], network(clips[1:, reset_at:]), atol=1e-5, rtol=0
    )


@pytest.fixture(scope="module")
def clip(world, recording):
    model, frames = load_model(world), recording.read(0, 20, 70).frames
    features = Encoder(world, model.config.reaches).encode(frames)
    beats = model.beats(frames.ledger.move, frames.ledger.phase)
    return model, frames, model.standardise(features)[None], take_rows(features, None), beats[None]


def test_the_engine_steps_the_bundled_model_as_it_was_trained(world, clip):
    model, frames, inputs, features, beats = clip
    but_last = take_rows(features, (slice(None), slice(-1)))
    trained = model.next_motion(inputs[:, :-1], but_last, beats[:, 1:])[0, -1]
    engine = make_engine(world, rules=())
    state = replace(take_rows(frames, [0]), memory=engine.dynamics.initial_memory(1))
    for frame in range(1, frames.rows - 1):
        state = engine.follow(state, take_rows(frames, [frame]))
    stepped = engine.replay(state, take_rows(frames.ledger, [-1]))
    encoded = engine.dynamics.encoder.encode(stepped).motion[0]
    torch.testing.assert_close(encoded, trained, atol=1e-4, rtol=0)


def test_neither_network_sees_the_future(clip):
    model, _, inputs, features, beats = clip

    def outputs(inputs):
        return torch.cat(
            [model.next_motion(inputs, features, beats), *model.token_logits(inputs, beats)], -1
        )

    changed = inputs.clone()
    changed[:, 30:] += 1
    differs = (outputs(inputs) != outputs(changed)).any(-1)[0]
    assert differs.tolist() == [False] * 30 + [True] * 20


def test_the_paper_preset_has_the_papers_sizes(world):
    preset = load_preset("dynamics", "paper", FitConfig)
    config = load_model(world).config.model_copy(
        update={"action": preset.action, "pose": preset.pose}
    )
    with torch.device("meta"):
        model = WorldModel(config, world)
    sizes = [sum(p.numel() for p in net.parameters()) for net in (model.action_gpt, model.pose_gpt)]
    assert sizes == pytest.approx([2.5e6, 25e6], rel=0.1)


def test_the_bundled_model_tracks_recordings_that_it_never_saw(world, recording):
    engine, rng = make_engine(world), np.random.default_rng(0)
    tracking = accuracy.measure_tracking(engine, recording, 48, rng)
    for body, limit in (("hunter", 0.05), ("monster", 0.1)):
        assert (
            0 < tracking[body]["joint_error_m"] < min(limit, tracking[body]["lookup_joint_error_m"])
        )
        assert tracking[body]["root_error_1s_m"] < 0.15
        assert tracking[body]["heading_error_1s_deg"] < 5
    for hits in accuracy.measure_hits(engine, recording, 100, rng).values():
        assert hits["agreement"] >= 0.9
        assert 0.1 < hits["recorded_hit_rate"] < 0.9


def test_the_metrics_expose_a_bad_model(world, recording):
    weights = {
        n: w * 0 if n.startswith(("beat_tables", "pose_head")) else w
        for n, w in world.weights.items()
    }
    frozen, rng = replace(world, weights=weights), np.random.default_rng(0)
    assert (
        accuracy.measure_tracking(make_engine(frozen), recording, 16, rng)["hunter"][
            "root_error_1s_m"
        ]
        > 0.5
    )
    assert (
        accuracy.measure_hits(make_engine(frozen), recording, 60, rng)["hunter"]["agreement"] < 0.8
    )
    figures = stability.measure_stability(Settings(world=frozen, device="cpu"), 8, 200, 0)
    assert figures["hunter"]["bone_error"] > 0.1
    assert figures["hunter"]["joint_speed_ratio"] < 0.2


def test_total_variation():
    assert stability.total_variation(torch.tensor([3.0, 1, 0]), torch.tensor([2.0, 2, 4])) == 0.5
