"""Video models on the scorecard: broken ones, and a diffusion model against Marionette.

    OMP_NUM_THREADS=1 python benchmarks/video_models.py WORK [PART ...]

Datasets, models and scorecards go into the folder WORK, and each part's figures into a file in
--results. A part that has its file is skipped, so delete the file to measure it again.
"""

from functools import cache, partial
from pathlib import Path

from parts import run_parts, scorecard

from marionette_env import plugins
from marionette_env.scorecard import video
from marionette_env.scorecard.protocol import FULL
from marionette_env.video.probe import Probe
from marionette_env.video.protocol import CheckedVideoModel
from marionette_env.worlds.folder import load_world
from marionette_env.worlds.splits import in_split

BROKEN = (
    "Unbroken Melting Deaf Drifting Peaceful Bleeding Harmless Healing Undead Regrowing Fickle "
    "Stuttering Grainy"
)
BROKEN_ROLLOUTS = 16


def arena():
    return in_split(load_world("arena"), "test")


@cache
def scenes():
    return video.set_scenes(arena(), FULL._replace(video_rollouts=BROKEN_ROLLOUTS), Path("scenes"))


def broken(name):
    model = plugins.resolve("video model", f"examples.broken_video_models:{name}")
    checked, probe = CheckedVideoModel(model, arena()), Probe("arena", "arena")
    return video.measure(checked, arena(), probe, scenes(), FULL.video_steps)[0]


def all_parts():
    return {
        **{
            world: partial(scorecard, Path(f"video-{world}"), world, "--video-model", "painted")
            for world in ("arena", "lair")
        },
        **{name.lower(): partial(broken, name) for name in BROKEN.split()},
    }


if __name__ == "__main__":
    run_parts(all_parts(), "video-models", __doc__)
