"""Both fits in two CPU processes, on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count

import psutil
import pytest
import torch
from safetensors.torch import load_file

from marionette_env import storage
from marionette_env.fitting import loop
from marionette_env.precision import has_fast_bfloat16

LAUNCHERS = {
    "torchrun": "torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port",
    "accelerate": "accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port",
}
TINY_PAINTER = [
    "clips=2",
    "clip_frames=2",
    "network.image_size=16",
    "network.block_out_channels=[8]",
]
STEPS = 24


def launch(launcher, words):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", *LAUNCHERS[launcher].split(), port, "-m", "marionette_env.cli"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return subprocess.Popen(
        list(map(str, [*command, *words, "--json"])),
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
    )


def steps_saved(checkpoint):
    if not checkpoint.exists():
        return 0
    with storage.open_tensors(checkpoint, "fit") as (_, header):
        return header["progress"]["steps"]


def trained_weights(checkpoint):
    tensors = load_file(checkpoint)
    tensors.pop("model/spread", None)  # each export computes it anew, after the checkpoint
    return torch.cat([each.flatten() for name, each in tensors.items() if "model/" in name])


@pytest.mark.parametrize(
    ("stage", "launcher"), [("dynamics", "torchrun"), ("painter", "accelerate")]
)
def test_two_processes_killed_and_resumed_agree_with_one(
    cli, recording, tiny_preset, tmp_path, monkeypatch, stage, launcher
):
    settings = ["--preset", tiny_preset] if stage == "dynamics" else ["--set", *TINY_PAINTER]
    words = ["fit", stage, recording.folder, "--device", "cpu", *settings, "--steps"]
    paths = {
        name: tmp_path / name / f"fit-{stage}" / "checkpoint.safetensors"
        for name in ("start", "one", "two")
    }
    shared = [*words, STEPS, "--out", tmp_path / "two"]
    with launch(launcher, [*shared, "--save-every", 0.001]) as process:
        while steps_saved(paths["two"]) < 2 and process.poll() is None:
            time.sleep(0.01)
        family = [*psutil.Process(process.pid).children(recursive=True), process]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    assert len(family) >= 3
    killed_at = steps_saved(paths["two"])
    assert 2 <= killed_at < STEPS
    with launch(launcher, shared) as process:
        assert json.loads(process.stdout.read())["steps"] == STEPS

    cli(*words, 1, "--out", tmp_path / "start")
    # The painter's clips lose their last frames at a resume, so this one stops at the same step.
    run, calls = loop.run, count()
    with monkeypatch.context() as patch:
        patch.setattr(loop, "run", lambda *job: run(*job[:-1], lambda: next(calls) == killed_at))
        cli(*words, STEPS, "--out", tmp_path / "one")
    cli(*words, STEPS, "--out", tmp_path / "one")
    start, one, two = map(trained_weights, paths.values())
    # Where the fits run in bfloat16, rounding differs with the rows in a product.
    tolerance = 0.1 if has_fast_bfloat16(torch.device("cpu")) else 1e-3
    assert (two - one).norm() < tolerance * (one - start).norm()
