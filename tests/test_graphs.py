"""The code for a GPU, with real numbers, on the stand-in of ``pretend_gpu.py``."""

import gc
import weakref
from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium.error import ResetNeeded
from helpers import Staggered, make, make_vec, play, random_actions
from own_code import Brief, Glide, Inverter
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
from marionette_env.rules import DEFAULT_RULES, Rule
from marionette_env.tasks import Field, Hunt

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


def recorded(device):
    """Settings with which a user's code goes into the graph."""
    return {"device": device, "cuda_graph": device != "cpu"} | PLAIN


def launches(env):
    return env.unwrapped.execution_plan()[-1]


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
        env = make_vec(3, **settings, **recorded(device))
        env.reset(seed=0)
        return [env.step(each)[:2] for each in ACTIONS[:4]]

    with pytest.warns(UserWarning, match=f"{culprit}.*outside the CUDA graph") as warned:
        assert on_both(script).graphs_made == 3  # before, between and after its two frames
    assert len(warned) == 1


DIAL = {"level": 0}  # no object of the env's holds it


class Paid(Hunt):
    def judge(self, state, previous, world):
        verdict = super().judge(state, previous, world)
        return replace(verdict, reward=verdict.reward + DIAL["level"])


class Informed(Brief):
    def observe(self, state, world):
        return {"level": Field(state.camera_yaw[:, None] * 0 + DIAL["level"], 0, 9)}


class Turning(Glide):
    def move(self, state, ledger, choice):
        motion = super().move(state, ledger, choice)
        return replace(motion, turns=motion.turns + 0.1 * DIAL["level"])


class Flooding(Inverter):
    size = 8

    def paint(self, control, previous, has_previous, state):
        return torch.full_like(control, DIAL["level"])


def blows(state, previous, world):
    state.roots[:, 1, 0] += 0.1 * DIAL["level"]
    return state


def is_late(state, world):
    return state.frame < 9 * DIAL["level"]


def drags(state, previous, world):
    return replace(state, observation=state.observation - 0.01 * DIAL["level"])


def tips(observation, action, next_observation):
    return observation[:, 0] * 0 + DIAL["level"]


USERS_CODE = {
    "Paid": {"task": Paid()},
    "Informed": {"task": Informed()},
    "Turning": {"dynamics": Turning()},
    "Flooding": {"painter": Flooding(), "obs_mode": "rgb", "image_size": 8},
    "blows": {"rules": [blows]},
    "late": {"rules": [{"rule": "trigger", "when": is_late, "effect": "hunter.x += 1"}]},
    "drags": {"rules": [drags]},
    "tips": {"task": tips},
}


@pytest.mark.parametrize("name", USERS_CODE)
def test_a_users_code_sees_every_change_since_it_is_not_recorded_unasked(name, request):
    settings = PLAIN | {"frame_skip": 1} | USERS_CODE[name]
    if name in ("drags", "tips"):
        settings["world"] = request.getfixturevalue("slider")

    def script(device):
        envs.append(env := make_vec(2, device=device, **settings))
        env.reset(seed=0)
        actions, results = np.zeros(env.action_space.shape, env.action_space.dtype), []
        for level in (0, 0, 3):
            with mock.patch.dict(DIAL, level=level):
                results.append(env.step(actions)[:2])
        return results

    envs = []
    assert on_both(script).graphs_made == 0
    assert launches(envs[1])["runs_in"] == "eager"
    assert name in launches(envs[1])["reason"]
    assert "cuda_graph=True" in launches(envs[1])["reason"]


def test_a_painter_that_no_step_uses_is_no_obstacle():
    with pretend_gpu():
        env = make_vec(2, device="meta", painter=Flooding(), **PLAIN)
    assert launches(env)["runs_in"] == "graph"


class Failing(Glide):
    """From the fourth frame on, env 1 has the fault ``kind``."""

    def __init__(self, kind):
        self.kind = kind

    def prepare(self, world):
        self.world = world
        return self

    def spoilt(self, kind, state, values, bad):
        is_due = (state.frame >= 3) & (state.seed == 1) & (self.kind == kind)
        return torch.where(is_due[:, None], bad, values)

    def choose(self, state, draws, temperature):
        choice = super().choose(state, draws, temperature)
        return replace(choice, moves=self.spoilt("moves", state, choice.moves, 999))

    def move(self, state, ledger, choice):
        motion = super().move(state, ledger, choice)
        return replace(
            motion,
            turns=self.spoilt("turns", state, motion.turns, torch.nan),
            memory={"speed": self.spoilt("speed", state, motion.memory["speed"], torch.inf)},
            ledger=replace(ledger, move=self.spoilt("ledger", state, ledger.move, 999)),
        )


class Blinded(Brief):
    def observe(self, state, world):
        return {"share": Field(0 / (state.frame[:, None] - 4.0), 0, 1)}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"dynamics": Failing("moves")}, "a move that the body lacks.* in env 1"),
        ({"dynamics": Failing("turns")}, "NaN or infinity in turns, in env 1"),
        ({"dynamics": Failing("speed"), "frame_skip": 3}, "in memory.'speed'., in env 1"),
        ({"dynamics": Failing("ledger")}, "phase out of range, in env 1"),
        ({"task": Blinded()}, "observed NaN in 'share'"),
        ({"task": Blinded(), "max_episode_steps": 2, "autoreset_mode": "same_step"}, "'share'"),
    ],
    ids=["moves", "turns", "memory", "ledger", "observation", "final observation"],
)
@pytest.mark.parametrize("cuda_graph", [None, True])
def test_a_users_bad_value_is_the_cpus_error_in_steps_and_rollouts(settings, words, cuda_graph):
    def script(device):
        env = make_vec(
            2, **recorded(device) | {"cuda_graph": device != "cpu" and cuda_graph} | settings
        )
        env.reset(seed=0)
        env.step([1, 1])
        with pytest.raises(ValueError, match=words) as in_step:
            env.step([1, 1])
        with pytest.raises(ValueError, match=words) as in_rollout:
            env.rollout(env.get_state(), np.ones((2, 1, 1), int))
        return str(in_step.value), str(in_rollout.value), env.simulation.state.frame.cpu().numpy()

    on_both(script)


@pytest.mark.parametrize("options", [None, {"reset_mask": np.array([True, False])}])
def test_a_nan_that_a_task_observes_at_a_reset_is_named(options):
    class Fading(Brief):
        def observe(self, state, world):
            return {"share": Field(0 / (state.episode[:, None] - 1.0), 0, 1)}

    with pretend_gpu():
        env = make_vec(2, task=Fading(), **recorded("meta"))
        env.reset(seed=0)
        with pytest.raises(ValueError, match="'Fading' observed NaN in 'share'"):
            env.reset(options=options)


def test_with_torch_output_a_models_unknown_move_ends_its_episode_without_a_wait():
    with pretend_gpu() as gpu:
        env = make_vec(2, device="meta", output="torch", dynamics=Failing("moves"), **PLAIN)
        env.reset(seed=0)
        actions = torch.ones(2, dtype=torch.long).to("meta")
        env.step(actions)
        gpu.waits = []
        info = env.step(actions)[-1]
        assert not gpu.waits
        assert info["diverged"].cpu().tolist() == [False, True]


def test_code_between_graphs_runs_without_gradients():
    modes = []

    def looks(state, previous, world):
        modes.append(torch.is_grad_enabled())
        return reads_a_value(state, previous, world)

    with pretend_gpu():
        env = make_vec(2, rules=[looks], **recorded("meta"))
        env.reset(seed=0)
        with pytest.warns(UserWarning, match="outside the CUDA graph"):
            env.step([1, 1])
        modes.clear()
        env.step([1, 1])
    assert launches(env)["runs_in"] == "graph"
    assert modes == [False, False]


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


class Telling(Rule):
    def apply(self, state, previous, world):
        return state

    def info(self, state):
        return {"height": state.roots[:, 1, 1], "constant": state.frame.new_ones(()).expand(1)}


def test_the_single_env_gives_a_rules_info_that_is_a_slice():
    def script(device):
        env = make(device=device, rules=[Telling()], **PLAIN)
        return env.reset(seed=0)[1], env.step(1)[-1]

    on_both(script)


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


@pytest.mark.parametrize("cuda_graph", [None, True])
def test_a_rules_nan_is_named_and_the_step_is_not_taken(cuda_graph):
    def faulty(state, previous, world):
        state.roots /= (state.frame < 3)[:, None, None]
        return state

    with pretend_gpu():
        env = make_vec(2, device="meta", rules=[faulty], cuda_graph=cuda_graph, **PLAIN)
        env.reset(seed=0)
        env.step([1, 1])
        with pytest.raises(ValueError, match="Rule 'faulty' returned NaN"):
            env.step([1, 1])
        assert env.simulation.state.frame.cpu().tolist() == [2, 2]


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
