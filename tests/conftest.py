import atexit
import gc
import json

# It must come before torch and Numba.
import environment  # noqa: F401

# isort: split

import pytest
import torch
from captures import write_duets
from helpers import fit_flat
from hypothesis import settings

from marionette_env.agents.collection import record
from marionette_env.cli.main import main
from marionette_env.data.importers import ImportOptions, import_bvh
from marionette_env.engine.settings import Settings
from marionette_env.worlds.folder import load_world

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")

TINY_PRESET = """
clips = 8
clip_frames = 8
[action]
width = 16
layers = 1
mlp_width = 16
[pose]
width = 32
layers = 2
mlp_width = 32
"""

# Workers take files in this order, then the short ones, so that they finish together. While the
# first file compiles most kernels, the next ones need none of those.
FIRST_FILES = """
kernels inductor triton without_a_gpu graphs graphs_with_own_code pixel_envs small_data
surroundings cli launchers own_models release scorecard examples compare painter imported_worlds
video perception pixel_training learn onnx ray bad_input writing
"""


def pytest_addoption(parser):
    parser.addoption("--default-threads", action="store_true", help="leave torch its threads")


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(FIRST_FILES.split())}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


def pytest_collection_finish():
    # The libraries hold a million objects, which every full collection would go through again.
    gc.freeze()
    gc.set_threshold(20_000, 5, 5)


def pytest_unconfigure():
    # Or Triton would report its objects as leaked.
    gc.unfreeze()
    atexit.unregister(gc.freeze)


@pytest.fixture(scope="session", autouse=True)
def one_thread(request):
    # The batches here are small, and a second thread only waits when the machine is busy.
    if not request.config.getoption("--default-threads"):
        torch.set_num_threads(1)


@pytest.fixture(scope="session")
def world():
    return load_world("arena")


@pytest.fixture
def cli(capsys):
    """Runs a command. Gives its JSON, or if it printed none, its message."""

    def call(*words):
        call.status = main([*map(str, words), "--json"])
        printed = capsys.readouterr()
        call.stderr = printed.err
        return json.loads(printed.out) if printed.out else printed.err

    return call


@pytest.fixture(params=["learned", "game"])
def dynamics(request):
    return request.param


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recording")
    return record(folder, Settings(dynamics="game", device="cpu"), episodes=10, seed=7)


@pytest.fixture(scope="session")
def tiny_preset(tmp_path_factory):
    path = tmp_path_factory.mktemp("preset") / "tiny.toml"
    path.write_text(TINY_PRESET)
    return str(path)


@pytest.fixture(scope="session")
def duets(tmp_path_factory):
    """An imported recording of two dancers, with one take in ``held-out``."""
    folder = tmp_path_factory.mktemp("duets")
    options = ImportOptions(hold_out=("take3",), tokens=8)
    import_bvh(write_duets(folder / "source", 4, frames=420), folder / "recording", options)
    return folder / "recording"


@pytest.fixture(scope="session")
def duet_world(duets, tiny_preset):
    out = duets.parent / "world"
    words = ["fit", "dynamics", duets, "--out", out, "--steps", 120, "--preset", tiny_preset]
    assert main([*map(str, words), "--json"]) == 0
    return out


@pytest.fixture(scope="session")
def slider(tmp_path_factory):
    """The folder of a flat world of ``flat_envs.Slider``, with its recording in ``../steps``."""
    return fit_flat(tmp_path_factory.mktemp("slider"), "flat_envs:Slider-v0", 500)
