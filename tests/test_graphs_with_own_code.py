"""A user's rules, tasks and models in and between CUDA graphs, on the stand-in for a GPU."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from graph_cases import ACTIONS, PLAIN, launches, on_both, reads_a_value, recorded
from helpers import make, make_vec
from own_code import Brief, Glide, Inverter
from pretend_gpu import pretend_gpu

from marionette_env.rules import DEFAULT_RULES, Rule
from marionette_env.tasks import Field, Hunt

pytestmark = pytest.mark.filterwarnings("error:.*CUDA graph")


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
