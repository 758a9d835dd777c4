"""The code for a GPU, with real numbers, on the stand-in of ``pretend_gpu.py``."""

import numpy as np
import pytest
import torch
from gymnasium.error import ResetNeeded
from helpers import Staggered, make, make_vec, play, random_actions
from pretend_gpu import pretend_gpu
from safetensors.torch import load_file

from marionette_env import make_sb3_env
from marionette_env.agents.planner import Planner
from marionette_env.configs import load_preset
from marionette_env.fitting import painter
from marionette_env.fitting.dynamics import FitConfig, fit_dynamics
from marionette_env.fitting.loop import CHECKPOINT_FILE, Budget
from marionette_env.fitting.painter_config import PainterConfig
from marionette_env.fitting.team import Team
from marionette_env.rules import DEFAULT_RULES
from marionette_env.tasks import Hunt

pytestmark = pytest.mark.filterwarnings("error:.*CUDA graph")
PLAIN = {"precision": "float32", "fused": False, "frame_skip": 2}
ACTIONS = random_actions(7, 3)


def on_both(script, compiler=None):
    """``script(device)`` must give the same on the CPU and on the stand-in."""
    expected = script("cpu")
    with pretend_gpu(compiler) as gpu:
        found = script("meta")
    np.testing.assert_equal(found, expected)
    return gpu


def launches(env):
    return env.unwrapped.execution_plan()[-1]


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_a_replayed_step_gives_the_cpus_episodes_through_resets_restores_and_new_rules(mode):
    def script(device):
        env = make_vec(3, device=device, task=Staggered(), autoreset_mode=mode, **PLAIN)
        results = [env.reset(seed=0)]
        for step, actions in enumerate(ACTIONS):
            *outcome, info = env.step(actions)
            final = [each for each in info.pop("final_obs", ()) if each is not None]
            results.append((outcome, info, final))
            if step == 1:
                snapshot = env.get_state()
            elif step == 3:
                results.append(env.reset(options={"reset_mask": np.array([True, False, False])}))
            elif step == 4:
                env.set_state(snapshot)
            elif step == 5:
                env.force_moves("hunter", "guard")
        return results

    assert on_both(script).graphs_made == 3  # the step, the reset, and the step with a new rule


def test_the_single_env_replays_and_refuses_a_step_past_the_end():
    def script(device):
        env = make(device=device, task=Staggered(), dynamics="game", **PLAIN)
        results = [env.reset(seed=0), *(env.step(1) for _ in range(3))]
        with pytest.raises(ResetNeeded):
            env.step(1)
        return results

    assert on_both(script).graphs_made == 1


def test_sb3_waits_once_for_a_step_and_once_for_its_resets():
    def script(device):
        env = make_sb3_env(3, seed=0, device=device, task=Staggered(), **PLAIN)
        env.reset()
        results = []
        for actions in ACTIONS:
            before = len(gpu.waits) if device == "meta" else 0
            observations, rewards, dones, infos = env.step(actions)
            waits.append((len(gpu.waits) - before, dones.any()) if device == "meta" else None)
            ended = [(i["terminal_observation"], i["episode"]["r"]) for i in infos if i]
            results.append((observations, rewards, dones, ended))
        return results

    waits = []
    expected = script("cpu")
    with pretend_gpu() as gpu:
        np.testing.assert_equal(script("meta"), expected)
    assert set(waits[-4:]) == {(1, False), (2, True)}


def test_torch_output_never_waits_after_the_first_step():
    with pretend_gpu() as gpu:
        env = make_vec(3, device="meta", output="torch", autoreset_mode="same_step", **PLAIN)
        env.reset(seed=0)
        first, second = torch.from_numpy(ACTIONS[:2]).to("meta")
        kept = env.step(first)[0]
        copy, gpu.waits = kept.cpu().clone(), []
        env.step(second)
        assert not gpu.waits
        assert torch.equal(kept.cpu(), copy)


@pytest.mark.parametrize("obs_mode", ["control", "rgb"])
def test_pictures_under_sb3_are_the_cpus(obs_mode):
    def script(device):
        settings = {"obs_mode": obs_mode, "image_size": 64 if obs_mode == "rgb" else 16} | PLAIN
        env = make_sb3_env(2, seed=0, device=device, task=Staggered(), **settings)
        return np.stack([env.reset(), *(env.step(each[:2])[0] for each in ACTIONS[:4])])

    expected = script("cpu")
    with pretend_gpu() as gpu:
        differences = np.abs(script("meta").astype(int) - expected)
    assert (differences > 1).mean() < 1e-3  # a ray may graze an edge
    assert gpu.graphs_made == 2


def test_rollouts_and_the_planner_replay():
    def script(device):
        env = make_vec(2, device=device, **PLAIN)
        env.reset(seed=0)
        futures = env.rollout(env.get_state(), ACTIONS[:6, :2].reshape(2, 2, 3))
        planner = Planner(env, candidates=4, horizon=2, seed=0)
        return vars(futures), planner.predict(None)[0]

    assert on_both(script).graphs_made == 2


def reads_a_value(state, previous, world):
    if state.frame.max().item() % 3 == 0:
        state.roots[:, 1, 0] += 0.5
    return state


class Counting(Hunt):
    def judge(self, state, previous, world):
        verdict = super().judge(state, previous, world)
        verdict.reward += len((state.ledger.move[:, 1] > 0).nonzero())
        return verdict


@pytest.mark.parametrize(
    ("settings", "culprit"),
    [({"rules": [reads_a_value, *DEFAULT_RULES]}, "reads_a_value"), ({"task": Counting()}, "Coun")],
)
def test_code_that_needs_the_host_runs_between_graphs_with_one_warning(settings, culprit):
    def script(device):
        env = make_vec(3, device=device, **settings, **PLAIN)
        env.reset(seed=0)
        return [env.step(each)[:2] for each in ACTIONS[:4]]

    with pytest.warns(UserWarning, match=f"{culprit}.*outside the CUDA graph") as warned:
        assert on_both(script).graphs_made == 3  # before, between and after its two frames
    assert len(warned) == 1


class Scaled(Hunt):
    def __init__(self):
        super().__init__()
        vars(self)["scale"] = 1.0

    def judge(self, state, previous, world):
        verdict = super().judge(state, previous, world)
        verdict.reward += self.scale
        return verdict


def test_a_change_to_a_users_attribute_is_never_missed():
    def script(device):
        env, rewards = make_vec(3, device=device, task=Scaled(), **PLAIN), []
        env.reset(seed=0)
        for step, actions in enumerate(ACTIONS[:3]):
            rewards.append(env.step(actions)[1])
            vars(env.simulation.task)["scale"] = 1.0 + step
        return rewards

    with pytest.warns(UserWarning, match="Scaled.scale changes"):
        on_both(script)


def test_a_replay_that_differs_is_dropped():
    calls = []

    def drifts(state, previous, world):
        calls.append(None)
        state.roots[:, 1, 0] += 0.3 * len(calls)
        return state

    with pretend_gpu():
        env = make_vec(3, device="meta", rules=[drifts], **PLAIN)
        env.reset(seed=0)
        with pytest.warns(UserWarning, match="first replay differed"):
            env.step(ACTIONS[0])
        calls.clear()
        env.step(ACTIONS[1])
    assert launches(env)["runs_in"] == "eager"
    assert len(calls) == 2


def test_a_rules_nan_is_named_and_the_step_is_not_taken():
    def faulty(state, previous, world):
        state.roots /= (state.frame < 3)[:, None, None]
        return state

    with pretend_gpu():
        env = make_vec(2, device="meta", rules=[faulty], **PLAIN)
        env.reset(seed=0)
        env.step([1, 1])
        with pytest.raises(ValueError, match="Rule 'faulty' returned NaN"):
            env.step([1, 1])
        assert env.simulation.state.frame.cpu().tolist() == [2, 2]


def broken_compiler(module, **options):
    raise RuntimeError("no C compiler")


@pytest.mark.parametrize("works", [True, False])
def test_a_step_is_traced_for_the_compiler_and_does_without_one_that_fails(works, recwarn):
    def script(device):
        env = make_vec(3, device=device, task=Staggered(), **PLAIN | {"frame_skip": 1})
        envs.append(env)
        env.reset(seed=0)
        return play(env, ACTIONS)

    envs = []
    on_both(script, (lambda module, **options: module) if works else broken_compiler)
    assert launches(envs[1])["runs_in"] == ("compiled graph" if works else "graph")
    assert ["no C compiler" in str(each.message) for each in recwarn] == [True] * (not works)


@pytest.mark.parametrize("stage", ["dynamics", "painter"])
def test_a_fit_gives_the_cpus_weights_and_does_not_wait_at_each_step(
    stage, recording, tiny_preset, tmp_path, monkeypatch
):
    monkeypatch.setattr(painter, "VALIDATION_CLIPS", 1)
    monkeypatch.setattr(painter, "STREAMS", 1)
    network = {"image_size": 16, "block_out_channels": [8, 8], "head_channels": 8}
    small = {"network": network, "clips": 1, "clip_frames": 2, "showings": 1}
    fit, config = {
        "dynamics": (fit_dynamics, load_preset("dynamics", tiny_preset, FitConfig)),
        "painter": (
            painter.fit_painter,
            load_preset("painter", "textured", PainterConfig, **small),
        ),
    }[stage]

    def weights(device, steps):
        out = tmp_path / f"{device}{steps}"
        fit([recording], out, config, Budget(steps=steps), 0, Team(torch.device(device)))
        found = load_file(next(out.glob(f"fit*/{CHECKPOINT_FILE}")))
        return torch.cat([found[name].flatten() for name in sorted(found) if "model/" in name])

    expected, waits = weights("cpu", 3), []
    for steps in (2, 3):
        with pretend_gpu() as gpu:
            found = weights("meta", steps)
        waits.append(len(gpu.waits))
    assert waits[0] == waits[1]
    assert torch.isclose(found, expected, atol=1e-5).float().mean() > 0.99
