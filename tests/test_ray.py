"""On a local cluster that keeps to loopback, with usage reporting off."""

import subprocess
import sys
import tempfile

import pytest
from helpers import same_tensors

from marionette_env.data import Recording

CLUSTER = """
import sys, ray
started = ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False,
                   object_store_memory=10**8, _temp_dir=sys.argv[1])
print(started.address_info["address"], flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def address():
    # A short path, since Ray keeps its sockets there.
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Without this file, Ray asks cloud metadata servers where it runs, even with reporting off.
        with open(f"{home}/ray_bootstrap_config.yaml", "w") as file:
            file.write("provider: {type: local}\n")
        patch.setenv("HOME", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # its switch for loopback alone
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", CLUSTER, home], **pipes) as cluster:
            found = cluster.stdout.readline().strip()
            assert found.startswith("127.0.0.1:")
            yield found


def test_a_recording_is_the_same_on_a_cluster(cli, address, tmp_path):
    words = ["record", "--episodes", 4, "--players", "random", "noisy", "--threads", 1, "--out"]
    assert cli(*words, tmp_path / "here") == cli(*words, tmp_path / "there", "--ray", address)
    for here, there in zip(
        Recording(tmp_path / "here"), Recording(tmp_path / "there"), strict=True
    ):
        assert same_tensors(here.frames, there.frames)
    assert "No node" in cli(*words, tmp_path / "more", "--ray", address, "--threads", 3)


def test_a_comparison_is_the_same_on_a_cluster(cli, address, tmp_path):
    words = ["compare", "--steps", 64, "--seeds", 2, "--episodes", 2, "--arms", "state", "--set"]
    words += ["shared.num_envs=2", "shared.env.frame_skip=50", "--device", "cpu", "--out"]
    here, there = (
        cli(*words, tmp_path / name, *flags)["arms"]["state"]
        for name, flags in (("here", ["--jobs", 1]), ("there", ["--ray", address]))
    )
    assert here["worlds"] == there["worlds"]
    curves = [[p["mean_return"] for r in arm["runs"] for p in r["curve"]] for arm in (here, there)]
    assert curves[0] == curves[1] != []
