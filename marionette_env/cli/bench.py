"""``marionette bench``"""

import argparse
from typing import Any

from marionette_env.cli import common


def register(commands: Any) -> None:
    summary = "measure the batched env's speed and memory"
    parser = common.add_command(
        commands, "bench", run, summary, "bench --num-envs 1024 --seconds 60"
    )
    parser.add_argument(
        "--num-envs", type=common.whole_from(1), default=1024, metavar="N", help="default: 1024"
    )
    parser.add_argument("--seconds", type=common.positive, default=15, help="default: 15")
    parser.add_argument(
        "--dynamics", choices=common.DYNAMICS, default="learned", help="default: learned"
    )
    parser.add_argument(
        "--obs-mode", default="state", help="state (the default), rgb, control or state+rgb"
    )
    common.add_world(parser)


def run(arguments: argparse.Namespace) -> None:
    import torch

    from marionette_env.envs.vector import MarionetteEnv
    from marionette_env.metrics.speed import measure_speed

    settings = {
        name: getattr(arguments, name)
        for name in ("num_envs", "obs_mode", "dynamics", "world", "device")
    }
    env = MarionetteEnv(**settings)
    speed = measure_speed(env, arguments.seconds)
    setup = settings | {
        "device": str(env.device),
        "threads": torch.get_num_threads(),
        "precision": "float32",
    }
    rows = [
        ("frames/s", *(f"{rate:,.0f}" for rate in speed["frames_per_second_by_window"])),
        (
            "peak MB",
            *(f"{peak:,.0f}" if peak else "?" for peak in speed["peak_memory_mb_by_window"]),
        ),
    ]
    text = (
        f"{', '.join(f'{name} {value}' for name, value in setup.items())}\n"
        f"Median: {speed['frames_per_second']:,.0f} frames/s, {speed['steps_per_second']:,.0f} "
        f"steps/s. Over time:\n{common.table(rows)}"
    )
    common.show(arguments, setup | speed, text)
