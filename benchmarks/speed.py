"""Measures the env beside its peers, in one run and on the same threads.

Every case is measured once in each round, so that a slow spell of the machine falls on all alike.
"""

import argparse
import json
import operator
import platform
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import networks
import peers
import shares
import torch
from tqdm import tqdm

from marionette_env.agents.timing import run_case
from marionette_env.pages import panels, save_figure
from marionette_env.precision import has_fast_bfloat16, has_fast_int8
from marionette_env.tables import Row, Table, as_text

ROOT = Path(__file__).parent.parent
ENVPOOL, GYMNASIUM = "EnvPool Humanoid", "Gymnasium Humanoid-v5"
HUMANOID_FRAME_SKIP = 5  # physics frames in a step of either peer
CASES = {
    "state, 1,024 envs": {"num_envs": 1024},
    "state, 10,240 envs": {"num_envs": 10240},
    "state, gym.make": {"num_envs": 1, "interface": "single"},
    "RGB, 64 envs": {"num_envs": 64, "obs_mode": "rgb"},
}
ONCE = {  # in one precision
    "game, 1,024 envs": {"num_envs": 1024, "dynamics": "game"},
    "plain torch, 1,024 envs": {"num_envs": 1024, "fused": False},
    "plain torch, gym.make": {"num_envs": 1, "interface": "single", "fused": False},
}


def measure(rounds, seconds, precisions, variants):
    """Each figure's values, one for each round."""
    found, threads, paper = defaultdict(list), torch.get_num_threads(), networks.paper_sized_world()

    def case(name, **settings):
        result = run_case(seconds, device="cpu", **settings)
        for key in ("frames_per_second", "peak_memory_mb", "startup_seconds"):
            found[f"{name} | {key}"].append(result[key])

    for settings in (CASES["RGB, 64 envs"], ONCE["game, 1,024 envs"]):
        run_case(0.01, device="cpu", **settings)  # so that the kernels are compiled
    for _ in tqdm(range(rounds), "rounds"):
        found[ENVPOOL].append(peers.envpool_humanoid(threads, seconds))
        found[GYMNASIUM].append(peers.gymnasium_humanoid(threads, seconds))
        for kind, rate in networks.product_rates(seconds / 3).items():
            found[f"{kind} | products"].append(rate)
        for precision in precisions:
            for name, rate in networks.in_turns(1024, precision, 2 * seconds).items():
                found[f"{precision} | in turns | {name}"].append(rate)
            for name, settings in CASES.items():
                case(f"{precision} | {name}", precision=precision, **settings)
            rate = networks.whole_env(256, seconds, world=paper, precision=precision)
            found[f"{precision} | paper preset"].append(rate)
        for name, settings in ONCE.items():
            case(name, **settings)
        for size in shares.SIZES:
            for name, rate in shares.measure(size, variants, seconds / 2).items():
                found[f"in turns | {size} | {name} | steps_per_second"].append(rate)
        found["torch | networks alone"].append(networks.in_torch(1024, seconds))
        found["torch | paper preset, no cache"].append(
            networks.in_torch(256, 0, paper, cached=False)
        )
    return dict(found)


def ratios(medians, precision):
    """Speeds and sizes relative to each other, by name."""

    def of(name, key="frames_per_second"):
        return medians[f"{precision} | {name} | {key}"]

    batch, peer = of("state, 1,024 envs"), medians[ENVPOOL]
    small, large, fixed = (
        of(f"state, {size}", "peak_memory_mb") for size in ("1,024 envs", "10,240 envs", "gym.make")
    )
    operations = networks.operations_per_frame(precision).items()
    least_time = sum(count / medians[f"{kind} | products"] for kind, count in operations)
    paper = medians[f"{precision} | paper preset"] / medians["torch | paper preset, no cache"]
    game, torch_alone = (
        medians[name] for name in ("game, 1,024 envs | frames_per_second", "torch | networks alone")
    )
    return {
        "1,024 envs: steps/s over EnvPool's": batch / 4 / peer,
        "1,024 envs: frames/s over EnvPool's": batch / peer / HUMANOID_FRAME_SKIP,
        "1,024 envs: steps/s over Gymnasium's": batch / 4 / medians[GYMNASIUM],
        "1,024 envs: over the networks alone, in torch": batch / torch_alone,
        "1,024 envs: share of the matrix-product rate": batch * least_time,
        "the game over the learned world": game / batch,
        "paper preset: over its networks with no cache": paper,
        "SB3's interface over the native batch": of("in turns", "SB3") / of("in turns", "native"),
        "ten times the envs: time per env": batch / of("state, 10,240 envs"),
        "ten times the envs: memory per env": (large - fixed) / 10 / (small - fixed),
    }


def shares_of_default(values, variants):
    """By variant and size: the median of each round's share."""

    def share(size, name):
        own, default = (
            values[f"in turns | {size} | {n} | steps_per_second"] for n in (name, "default")
        )
        return statistics.median(map(operator.truediv, own, default))

    return {name: {size: share(size, name) for size in shares.SIZES} for name in variants}


def plot(medians, precisions, path):
    figure, (axis,) = panels(1, 4.2)
    figure.set_figwidth(8)
    bars = {name: (medians[name], "grey") for name in (ENVPOOL, GYMNASIUM)}
    for name in ("state, 1,024 envs", "state, gym.make", "RGB, 64 envs"):
        for precision in precisions:
            bars[f"{name}, {precision}"] = (
                medians[f"{precision} | {name} | frames_per_second"] / 4,
                "C0",
            )
    for name in ("game, 1,024 envs", "plain torch, 1,024 envs", "plain torch, gym.make"):
        bars[name] = (medians[f"{name} | frames_per_second"] / 4, "C0")
    names = sorted(bars, key=bars.get)
    drawn = axis.barh(
        names, [bars[n][0] for n in names], color=[bars[n][1] for n in names], log=True
    )
    axis.bar_label(drawn, fmt="{:,.0f}", padding=3)
    axis.margins(x=0.12)
    axis.set_xlabel(f"steps/s on {torch.get_num_threads()} threads (the peers simulate physics)")
    save_figure(figure, path)


def processor():
    lines = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2.5, help="per case and round")
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks/results/speed.json")
    parser.add_argument("--plot", type=Path, default=ROOT / "docs/images/speed.png")
    parser.add_argument("--mocap-world", help="default: one fitted to the game's unlabelled motion")
    arguments = parser.parse_args()

    precisions = ["int8", "float32"] if has_fast_int8(networks.CPU) else ["float32"]
    with tempfile.TemporaryDirectory() as scratch:
        variants = shares.cases(arguments.mocap_world or shares.fit_mocap_world(Path(scratch)))
        values = measure(arguments.rounds, arguments.seconds, precisions, variants)
    costs = shares_of_default(values, variants)
    medians = {name: statistics.median(each) for name, each in values.items()}
    found = {precision: ratios(medians, precision) for precision in precisions}
    machine = {
        "processor": processor(),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }
    machine["fast_bfloat16"] = has_fast_bfloat16(networks.CPU)
    results = {
        "machine": machine,
        "ratios": found,
        "shares": costs,
        "medians": medians,
        "rounds": values,
    }
    arguments.out.write_text(json.dumps(results, indent=1) + "\n")
    plot(medians, precisions, arguments.plot)

    speeds = [Row(name, value) for name, value in medians.items()]
    relative = [Row(name, *(found[p][name] for p in precisions)) for name in found["float32"]]
    shared = [Row(name, *own.values()) for name, own in costs.items()]
    tables = (
        Table(("Case", "Median"), speeds),
        Table(("Measure", *precisions), relative),
        Table(("Share of the default's steps/s", "One env", "1,024 envs"), shared),
    )
    print(as_text(*tables))


if __name__ == "__main__":
    main()
