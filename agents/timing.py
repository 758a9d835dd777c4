"""Times one case of ``marionette bench``, in a process of its own so that memory and start-up are
that case's alone."""

import json
import statistics
import subprocess
import sys
from itertools import cycle
from typing import Any

import gymnasium as gym
import torch

import marionette_env
from marionette_env.agents.random_actions import RandomActions
from marionette_env.checks import one_of
from marionette_env.engine.cuda import graphs
from marionette_env.flat import is_flat
from marionette_env.metrics.timer import WINDOWS, Work, clock, rate

LOADS = ("env", "policy", "ppo")
INTERFACES = ("vector", "single", "sb3")
WARM_UP_STEPS = 3
PIXEL_ROLLOUT = 256  # samples between the updates of a pixel policy, at least
_CHILD = (
    "import sys, time, torch; started = time.perf_counter(); "
    "from marionette_env.agents.timing import main; main(started)"
)


def run_case(
    seconds: float, load: str = "env", interface: str = "vector", **settings: Any
) -> dict[str, Any]:
    """``settings`` are the env's, as JSON values. A policy or PPO uses SB3's interface."""
    case = {"seconds": seconds, "load": one_of("load", load, LOADS), **settings}
    case["interface"] = one_of("interface", interface, INTERFACES) if load == "env" else "sb3"
    child = subprocess.run(
        [sys.executable, "-c", _CHILD], input=json.dumps(case), stdout=subprocess.PIPE, text=True
    )
    if child.returncode:
        remedy = (
            "It may lack memory: try fewer envs" if child.returncode < 0 else "See its error above"
        )
        raise OSError(f"The timed process ended with status {child.returncode}. {remedy}.")
    result = json.loads(child.stdout.splitlines()[-1])
    if "error" in result:
        raise ValueError(result["error"])
    return case | result


def main(started: float) -> None:
    graphs.COMPILE_AFTER = 0  # or else a GPU would compile while the clock runs
    try:
        result = _measure(started, **json.load(sys.stdin))
    except ValueError as error:
        result = {"error": str(error)}
    print(json.dumps(result))


def spread_episodes(simulation: Any) -> None:
    """Set the rows' clocks apart, so that resets come as evenly as they do in a long run."""
    task = getattr(simulation.engine, "task", None)
    limit = getattr(task, "time_limit_frames", None) or simulation.engine.max_episode_steps
    half = (limit or 1) // 2 or 1
    simulation.state.frame[:] = half + torch.arange(simulation.rows) * 7919 % half


def peak_memory_mb() -> float:
    """The most that this process has held so far."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 1e6
    if sys.platform == "linux":  # getrusage would start from the parent's peak
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024 / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _measure(
    started: float, seconds: float, load: str, interface: str, num_envs: int, **settings: Any
) -> dict[str, Any]:
    env: Any
    if interface == "single":
        env = gym.make(marionette_env.ENV_ID, num_envs=num_envs, **settings)
    elif interface == "sb3":
        env = marionette_env.make_sb3_env(num_envs, seed=0, **settings)
    else:
        env = gym.make_vec(marionette_env.ENV_ID, num_envs, **settings)
    env.reset(**({} if interface == "sb3" else {"seed": 0}))
    simulation, work = env.unwrapped.simulation, random_play(env, interface)
    work()
    startup = clock() - started

    spread_episodes(simulation)
    for _ in range(WARM_UP_STEPS if num_envs * simulation.engine.has_pixels < 256 else 0):
        work()
    if load != "env":
        work = _learner(env, learns=load == "ppo")
    windows = [(rate(work, seconds / WINDOWS), peak_memory_mb()) for _ in range(WINDOWS)]
    steps, frame_skip = (
        statistics.median(each for each, _ in windows),
        1 if is_flat(simulation.world) else simulation.settings.frame_skip,
    )
    on_gpu = simulation.device.type == "cuda"
    return {
        "device": torch.cuda.get_device_name(simulation.device) if on_gpu else "cpu",
        "threads": torch.get_num_threads(),
        "precision": simulation.engine.precision,
        "execution_plan": simulation.execution_plan(),
        "frames_per_second": steps * frame_skip,
        "steps_per_second": steps,
        "peak_memory_mb": windows[-1][1],
        "peak_gpu_memory_mb": torch.cuda.max_memory_allocated(simulation.device) / 1e6
        if on_gpu
        else None,
        "estimated_batch_mb": num_envs * simulation.row_bytes / 1e6,
        "startup_seconds": startup,
        "frames_per_second_by_window": [each * frame_skip for each, _ in windows],
        "peak_memory_mb_by_window": [peak for _, peak in windows],
    }


def random_play(env: Any, interface: str = "vector") -> Work:
    simulation = env.unwrapped.simulation
    rows, actions = simulation.rows, RandomActions(simulation.engine.action_space, 0)

    # Copying them to a GPU would be part of the time.
    on_device = cycle(
        torch.tensor(actions.sample(rows), device=simulation.device) for _ in range(16)
    )

    def work() -> int:
        if interface == "single":
            if any(env.step(actions.sample(1)[0])[2:4]):
                env.reset()
        elif simulation.can_sync:
            env.step(actions.sample(rows))
        else:
            env.step(next(on_device))
        return rows

    return work


def _learner(env: Any, learns: bool) -> Work:
    """The hunt preset's PPO on states; on pixels, SB3's stock CNN."""
    from stable_baselines3 import PPO

    from marionette_env.agents import learner, runs
    from marionette_env.configs import load_preset

    if env.simulation.engine.has_pixels:
        kind = (
            "MultiInputPolicy"
            if isinstance(env.observation_space, gym.spaces.Dict)
            else "CnnPolicy"
        )
        steps = max(PIXEL_ROLLOUT // env.num_envs, 2)
        sizes: dict[str, Any] = {"n_steps": steps, "batch_size": min(steps * env.num_envs, 256)}
        model = PPO(kind, env, n_epochs=4, device=learner.policy_device(env), **sizes)
    else:
        config = load_preset("ppo", None, runs.PPOConfig, num_envs=env.num_envs)
        own = {"ignored_fields": ()} if is_flat(env.world) else {}
        model = learner.new_model(env, config.model_copy(update=own), 0)
    shown: Any = model.env if model.env and is_flat(env.world) else env
    seen = shown.reset()

    def act() -> int:
        nonlocal seen
        seen = shown.step(model.predict(seen)[0])[0]
        return env.num_envs

    def learn() -> int:
        model.learn(1, reset_num_timesteps=False)
        return model.n_steps * env.num_envs

    return learn if learns else act
