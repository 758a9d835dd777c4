import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import Staggered, make_vec, play, random_actions
from own_code import glide_with

from marionette_env import ENV_ID, Snapshot, make_sb3_env
from marionette_env.engine.cuda import graphs

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("error:Marionette (steps without|draws in torch)"),
]


def test_the_gpu_agrees_with_the_cpu(dynamics):
    cpu, gpu = (
        make_vec(8, dynamics=dynamics, device=device, precision="float32")
        for device in ("cpu", "cuda")
    )
    cpu.reset(seed=0), gpu.reset(seed=0)
    actions = random_actions(5, 8)
    np.testing.assert_allclose(play(gpu, actions), play(cpu, actions), atol=0.01)
    np.testing.assert_allclose(
        cpu.set_state(gpu.get_state()), gpu.set_state(gpu.get_state()), atol=1e-3
    )


@pytest.mark.filterwarnings("error:.*CUDA graph")
def test_the_compiled_step_gives_the_eager_episodes_through_their_resets(monkeypatch):
    monkeypatch.setattr(graphs, "COMPILE_AFTER", 2)
    results = {}
    for cuda_graph in (False, None):
        env = make_vec(3, device="cuda", frame_skip=1, max_episode_steps=5, cuda_graph=cuda_graph)
        env.reset(seed=0)
        seen = play(env, random_actions(12, 3))
        results[env.execution_plan()[-1]["runs_in"]] = seen
    np.testing.assert_allclose(results["compiled graph"], results["eager"], atol=0.01)


def test_a_graph_outlives_the_workspaces_that_other_graphs_free():
    eager, graphed = (make_vec(8, device="cuda", cuda_graph=graph) for graph in (False, None))
    actions = random_actions(4, 8)
    for env in (eager, graphed):
        env.reset(seed=0)
        env.step(actions[0])
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    np.testing.assert_allclose(play(graphed, actions), play(eager, actions), atol=1e-4)


@pytest.mark.parametrize("cuda_graph", [None, True])
def test_a_models_nan_is_named(cuda_graph):
    model = glide_with(turns=lambda motion: motion.turns / 0)
    env = make_vec(2, device="cuda", dynamics=model, cuda_graph=cuda_graph)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="'Faulty' gave NaN or infinity in turns, in env 0"):
        env.step([1, 1])


def test_bad_actions_on_the_gpu_are_flagged():
    env = make_vec(2, device="cuda", output="torch")
    env.reset(seed=0)
    assert env.step(torch.tensor([1, 99], device="cuda"))[4]["invalid_action"].tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize("obs_mode", ["control", "rgb"])
def test_pictures_on_the_gpu_agree_with_the_cpu(obs_mode, dynamics):
    cpu, gpu = (
        make_vec(4, obs_mode=obs_mode, dynamics=dynamics, device=device)
        .reset(seed=0)[0]
        .astype(int)
        for device in ("cpu", "cuda")
    )
    assert np.abs(cpu - gpu).mean() < 1.5


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
@pytest.mark.parametrize("obs_mode", ["state", "rgb"])
def test_a_step_never_waits_and_its_graph_replays_it(dynamics, mode, obs_mode):
    settings = {"dynamics": dynamics, "autoreset_mode": mode, "obs_mode": obs_mode}
    eager, graphed = (
        make_vec(8, device="cuda", output="torch", task=Staggered(), cuda_graph=graph, **settings)
        for graph in (False, True)
    )
    actions = torch.from_numpy(random_actions(12, 8)).cuda()
    for env in (eager, graphed):
        env.reset(seed=0)
        env.step(actions[0])
    torch.cuda.set_sync_debug_mode("error")
    try:
        runs = [[env.step(each)[:4] for each in actions] for env in (eager, graphed)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(*runs, atol=2 if obs_mode == "rgb" else 1e-4, rtol=0)
    assert graphed.execution_plan()[-1]["runs_in"] == "graph"


def test_the_single_and_sb3_interfaces_and_rollouts_agree_with_the_cpu():
    found, actions = [], random_actions(6, 4)
    for device in ("cpu", "cuda"):
        settings = {"device": device, "precision": "float32", "task": Staggered()}
        settings |= {"cuda_graph": device == "cuda"}
        single, venv = gym.make(ENV_ID, **settings), make_sb3_env(4, seed=0, **settings)
        single.reset(seed=0), venv.reset()
        futures = venv.rollout(venv.get_state(), actions.T[:, None]).observations
        found.append([single.step(1)[0], futures, *(venv.step(each)[0] for each in actions)])
    torch.testing.assert_close(*found, atol=0.01, rtol=0)


def test_a_rule_that_needs_the_host_runs_between_graphs():
    def reads(state, previous, world):
        state.roots[:, 1, 0] += 0.1 * (state.frame.max().item() % 3)
        return state

    cpu, gpu = (
        make_vec(4, device=device, precision="float32", rules=[reads], cuda_graph=device == "cuda")
        for device in ("cpu", "cuda")
    )
    cpu.reset(seed=0), gpu.reset(seed=0)
    with pytest.warns(UserWarning, match="outside the CUDA graph"):
        found = play(gpu, random_actions(4, 4))
    np.testing.assert_allclose(found, play(cpu, random_actions(4, 4)), atol=0.01)


def test_a_snapshot_crosses_devices_and_goes_on_alike(tmp_path):
    rules = ("separation_cap", "bone_lengths", "arena_bounds", "terrain_collider")
    cpu, gpu = (
        make_vec(8, device=device, precision="float32", task="crests", rules=rules)
        for device in ("cpu", "cuda")
    )
    actions = random_actions(3, 8)
    for source, target in ((cpu, gpu), (gpu, cpu)):
        source.reset(seed=0)
        play(source, actions)
        source.get_state().save(tmp_path / "snapshot")
        target.set_state(Snapshot.load(tmp_path / "snapshot"))
        np.testing.assert_allclose(play(target, actions), play(source, actions), atol=0.01)


def test_a_users_rule_runs_on_the_gpu_and_its_nan_is_named():
    def faulty(state, previous, world):
        state.roots /= (state.frame < 6)[:, None, None]
        return state

    env = make_vec(2, device="cuda", rules=[faulty])
    env.reset(seed=0)
    env.step([1, 1])
    with pytest.raises(ValueError, match="Rule 'faulty' returned NaN"):
        env.step([1, 1])
