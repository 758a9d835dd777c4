"""The code for a GPU, with real numbers, on the stand-in of ``pretend_gpu.py``."""

import gc
import weakref
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
import torch
from graph_cases import ACTIONS, PLAIN, launches, on_both, reads_a_value, recorded
from gymnasium.error import ResetNeeded
from helpers import Staggered, make, make_vec, play
from pretend_gpu import pretend_gpu
from safetensors.torch import load_file

from marionette_env import make_sb3_env
from marionette_env.agents.planner import Planner
from marionette_env.configs import load_preset
from marionette_env.engine.cuda import capture, graphs
from marionette_env.fitting import painter
from marionette_env.fitting.dynamics import FitConfig, fit_world
from marionette_env.fitting.loop import CHECKPOINT_FILE, Budget
from marionette_env.fitting.painter_config import PainterConfig
from marionette_env.fitting.process_group import ProcessGroup

pytestmark = pytest.mark.filterwarnings("error:.*CUDA graph")


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_a_replayed_step_gives_the_cpus_episodes_through_resets_restores_and_new_rules(mode):
    def script(device):
        env = make_vec(3, task=Staggered(), autoreset_mode=mode, **recorded(device))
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
        env = make(task=Staggered(), dynamics="game", **recorded(device))
        results = [env.reset(seed=0), *(env.step(1) for _ in range(3))]
        with pytest.raises(ResetNeeded):
            env.step(1)
        return results

    assert on_both(script).graphs_made == 1


def test_sb3_waits_once_for_a_step_and_once_for_its_resets():
    def script(device):
        env = make_sb3_env(3, seed=0, task=Staggered(), **recorded(device))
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
        settings = {"obs_mode": obs_mode, "image_size": 64 if obs_mode == "rgb" else 16}
        env = make_sb3_env(2, seed=0, task=Staggered(), **settings, **recorded(device))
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


@pytest.mark.parametrize("rules", [[], [reads_a_value]], ids=["compiled", "in parts"])
def test_dropped_graphs_go_at_once_without_the_collector(rules, monkeypatch, recwarn):
    recorders, record = [], capture.Recorder.record

    def noted(recorder, body):
        recorders.append(weakref.ref(recorder))
        return record(recorder, body)

    monkeypatch.setattr(capture.Recorder, "record", noted)
    monkeypatch.setattr(graphs, "COMPILE_AFTER", 1)
    with pretend_gpu(lambda module, **options: module), capture._without_collection():
        env = make_vec(2, rules=rules, **recorded("meta") | {"frame_skip": 1})
        env.reset(seed=0)
        env.step([1, 1])
        env.set_temperature(0.5)
        env.step([1, 1])
        env.step([1, 1])
        assert launches(env)["runs_in"] == ("graph" if rules else "compiled graph")
        assert [each() for each in recorders if each()] == [recorders[-1]()]
        del env
        assert recorders[-1]() is None


@pytest.mark.parametrize("fails", [False, True])
def test_a_capture_has_its_own_workspace_and_no_collection(fails, monkeypatch):
    """CUDA's own calls are mocks here, so this shows only their order."""
    cuda, events = mock.MagicMock(), []
    cuda.current_blas_handle = lambda: events.append("handle")
    cuda.CUDAGraph().capture_begin = lambda **_: events.append("begin")
    cuda.CUDAGraph().capture_end = lambda: events.append("end")
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(
        torch._C, "_cuda_clearCublasWorkspaces", lambda: events.append("clear"), raising=False
    )

    def body():
        events.append("collected work" if gc.isenabled() else "work")
        if fails and "begin" in events:
            raise RuntimeError("cannot be captured")

    with pytest.raises(RuntimeError, match="cannot be") if fails else nullcontext():
        capture.Recorder(torch.device("cuda"), ()).record(body)
    assert events == ["handle", "work", "clear", "begin", "work", "end", "clear"]
    assert gc.isenabled()


def test_only_a_graph_that_is_replayed_often_is_compiled_and_a_same_temperature_keeps_it(
    monkeypatch,
):
    monkeypatch.setattr(graphs, "COMPILE_AFTER", 3)
    compiler = mock.Mock(side_effect=lambda module, **options: module)
    with pretend_gpu(compiler) as gpu:
        env = make_vec(2, device="meta", **PLAIN | {"frame_skip": 1})
        env.reset(seed=0)
        for temperature in (0.9, 0.7, 0.7, 0.7):
            env.set_temperature(temperature)
            env.step([1, 1])
        assert (gpu.graphs_made, compiler.call_count) == (2, 0)
        assert launches(env)["reason"] == "it is compiled after 3 replays"
        play(env, ACTIONS[:3, :2])
    assert (compiler.call_count, launches(env)["runs_in"]) == (1, "compiled graph")


def test_a_replay_that_differs_is_dropped():
    calls = []

    def drifts(state, previous, world):
        calls.append(None)
        state.roots[:, 1, 0] += 0.3 * len(calls)
        return state

    with pretend_gpu():
        env = make_vec(3, rules=[drifts], **recorded("meta"))
        env.reset(seed=0)
        with pytest.warns(UserWarning, match="first replay differed"):
            env.step(ACTIONS[0])
        calls.clear()
        env.step(ACTIONS[1])
    assert launches(env)["runs_in"] == "eager"
    assert len(calls) == 2


def broken_compiler(module, **options):
    raise RuntimeError("The backend raised:\nno C compiler")


@pytest.mark.parametrize("works", [True, False])
def test_a_step_is_compiled_and_does_without_a_compiler_that_fails(works, recwarn, monkeypatch):
    monkeypatch.setattr(graphs, "COMPILE_AFTER", 2)

    def script(device):
        env = make_vec(3, task=Staggered(), **recorded(device) | {"frame_skip": 1})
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
        "dynamics": (fit_world, load_preset("dynamics", tiny_preset, FitConfig)),
        "painter": (
            painter.add_painter,
            load_preset("painter", "textured", PainterConfig, **small),
        ),
    }[stage]

    def weights(device, steps):
        out = tmp_path / f"{device}{steps}"
        fit([recording], out, config, Budget(steps=steps), 0, ProcessGroup(torch.device(device)))
        found = load_file(next(out.glob(f"fit*/{CHECKPOINT_FILE}")))
        return torch.cat([found[name].flatten() for name in sorted(found) if "model/" in name])

    expected, waits = weights("cpu", 3), []
    for steps in (2, 3):
        with pretend_gpu() as gpu:
            found = weights("meta", steps)
        waits.append(len(gpu.waits))
    assert waits[0] == waits[1]
    assert torch.isclose(found, expected, atol=1e-5).float().mean() > 0.99
