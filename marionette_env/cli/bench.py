"""``marionette bench``"""

import argparse
from itertools import product
from typing import Any

from marionette_env.cli import common
from marionette_env.cli.settings import add_settings, given_settings
from marionette_env.tables import Row, Table, as_text
from marionette_env.wording import counted

SWEEP_ROWS = (1, 16, 64, 256, 1024, 4096, 16384)
# A sweep leaves out what would take minutes a step on a CPU: the most rows, by load.
SWEEP_PIXEL_ROWS = {"env": 1024, "policy": 256, "ppo": 256}
COLUMNS = {
    "obs_mode": "Observation",
    "load": "Load",
    "num_envs": "Envs",
    "device": "Device",
    "frames_per_second": "Frames/s",
    "steps_per_second": "Steps/s",
    "peak_memory_mb": "Peak MB",
    "startup_seconds": "Start-up s",
}


def register(commands: Any) -> None:
    summary = "measure speed, peak memory and start-up time, each case in a new process"
    example = "bench --num-envs 1 1024 --load env ppo --seconds 10"
    parser = common.add_command(commands, "bench", run, summary, example)
    parser.add_argument(
        "--num-envs", nargs="+", type=common.whole_from(1), metavar="N", help="default: 1024"
    )
    parser.add_argument(
        "--obs-mode",
        nargs="+",
        metavar="MODE",
        help="state (the default), control, rgb or state+rgb",
    )
    parser.add_argument(
        "--load",
        nargs="+",
        choices=("env", "policy", "ppo"),
        help="the env alone (the default), with a policy acting, or with PPO learning",
    )
    parser.add_argument(
        "--sweep", action="store_true", help="time every load and mode, on 1 to 16,384 envs"
    )
    parser.add_argument(
        "--interface",
        choices=("vector", "single", "sb3"),
        default="vector",
        help="the interface to time when --load is env (default: vector)",
    )
    parser.add_argument(
        "--seconds", type=common.positive, default=5, help="how long to time each case (default: 5)"
    )
    add_settings(parser, "dynamics", "painter", "world", "split", "task", "rules", "precision")
    add_settings(parser, fields="the world's")
    parser.set_defaults(dynamics="learned", world="arena", precision="auto")
    parser.add_argument(
        "--plain", action="store_true", help="no kernels on the CPU, and no compiling on a GPU"
    )
    parser.add_argument("--output", choices=("numpy", "torch"), help="what the vector env returns")
    parser.add_argument(
        "--cuda-graph",
        action=argparse.BooleanOptionalAction,
        help="replay steps as a CUDA graph (default: on a GPU, unless your own code runs)",
    )


def run(arguments: argparse.Namespace) -> None:
    from marionette_env.agents.timing import LOADS, run_case
    from marionette_env.engine.settings import OBS_MODES, Settings
    from marionette_env.progress import progress_bar

    settings = given_settings(arguments)
    settings["device"] = common.device_name(arguments)
    settings["fused"] = not arguments.plain
    settings.pop("obs_mode", None)  # each case has its own
    defaults = (OBS_MODES, LOADS, SWEEP_ROWS) if arguments.sweep else (["state"], ["env"], [1024])
    modes, loads = arguments.obs_mode or defaults[0], arguments.load or defaults[1]
    sizes = arguments.num_envs or ([1] if arguments.interface == "single" else defaults[2])
    for mode in modes:
        Settings(obs_mode=mode, **settings)
    native = common.given(output=arguments.output)
    trims = arguments.sweep and not arguments.num_envs and not common.uses_a_gpu(arguments)
    plan = [
        {"obs_mode": mode, "load": load, "num_envs": rows} | (native if load == "env" else {})
        for mode, load, rows in product(modes, loads, sizes)
        if mode == "state" or not trims or rows <= SWEEP_PIXEL_ROWS[load]
    ]
    cases = []
    try:
        for case in progress_bar(plan, "bench", unit="case"):
            cases.append(
                run_case(arguments.seconds, interface=arguments.interface, **case, **settings)
            )
    finally:  # what has been measured is shown, even if a later case fails
        if cases:
            _show(arguments, cases)


def _show(arguments: argparse.Namespace, cases: list[dict[str, Any]]) -> None:
    setup = "{dynamics} dynamics in {precision}, with ".format(**cases[0])
    setup += counted(cases[0]["threads"], "thread")
    speeds = [Row(*(case[key] for key in COLUMNS)) for case in cases]
    stages = dict.fromkeys(tuple(e.values()) for case in cases for e in case["execution_plan"])
    text = f"Medians of five windows: {setup}.\n" + as_text(
        Table([*COLUMNS.values()], speeds),
        Table(("Stage", "Runs in", "Why"), [Row(*stage) for stage in stages]),
    )
    common.show(arguments, (cases[0] if len(cases) == 1 else {}) | {"cases": cases}, text)
