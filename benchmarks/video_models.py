"""Video models on the scorecard: broken ones, and a diffusion model against Marionette.

    OMP_NUM_THREADS=1 python benchmarks/video_models.py WORK [PART ...]

Datasets, models and scorecards go into the folder WORK, and each part's figures into a file in
--results. A part that has its file is skipped, so delete the file to measure it again.
"""

import json
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
from parts import ROOT, command, dataset, fitted, run_parts, scorecard
from PIL import Image, ImageDraw
from safetensors.torch import load_file

from marionette_env import pages, plugins, writing
from marionette_env.data.importers.pictures import video_pictures
from marionette_env.fitting import VideoClips
from marionette_env.scorecard import video, video_page
from marionette_env.scorecard.protocol import FULL
from marionette_env.video.counts import STEPS_A_SECOND
from marionette_env.video.probe import Probe
from marionette_env.video.protocol import CheckedVideoModel
from marionette_env.video.starts import SIZE
from marionette_env.viewing.video import open_video
from marionette_env.worlds.folder import load_world
from marionette_env.worlds.splits import in_split

DATASET, CORE_MINUTES, PAINTER_STEPS = ("arena", 300), 180, 1500
SHOWN = {  # by its label: a part, and the place in its scorecard
    "Diffusion": ("diffusion", "model"),
    "Marionette": ("marionette", "model"),
    "Game": ("marionette", "game"),
}
CLIP_ROLLOUTS, LABEL_HEIGHT = 2, 14
IMAGES = ROOT / "docs/images"
BROKEN = (
    "Unbroken Melting Deaf Drifting Peaceful Bleeding Harmless Healing Undead Regrowing Fickle "
    "Stuttering Grainy"
)
BROKEN_ROLLOUTS = 16


def arena():
    return in_split(load_world("arena"), "test")


@cache
def scenes():
    sizes = FULL._replace(video_rollouts=BROKEN_ROLLOUTS)
    with writing.scratch(Path.cwd()) as scratch:
        return video.set_scenes(arena(), sizes, scratch / "episodes")


def broken(name):
    model = plugins.resolve("video model", f"examples.broken_video_models:{name}")
    checked, probe = CheckedVideoModel(model, arena()), Probe("arena", "arena")
    return video.measure(checked, arena(), probe, scenes(), FULL.video_steps)[0]


def scored(part, world, model, *flags):
    return scorecard(Path(f"video-{part}"), world, "--video-model", model, *flags)


def diffusion():
    from examples import video_diffusion

    data = dataset(*DATASET)
    video_diffusion.fit(VideoClips(data, seed=time.time_ns()), CORE_MINUTES)
    seconds = float(load_file(video_diffusion.CHECKPOINT)["seconds"])
    card = scored("diffusion", "arena", "examples.video_diffusion:load", "--dataset", data)
    return card | {"fits": {"diffusion": {"seconds": seconds}}}


def marionette():
    world, dynamics = fitted(*DATASET)
    painter = command("fit", "painter", dataset(*DATASET), "--out", world, "--steps", PAINTER_STEPS)
    fits = {"dynamics": dynamics, "painter": painter}
    return scored("marionette", world, "painted") | {"fits": fits}


def save_clip(path):
    """A column for each model, and a row for each of the first sparring rollouts."""
    films = [
        video_pictures(video.film_path(Path(f"video-{part}"), place), SIZE)
        for part, place in SHOWN.values()
    ]
    labels = Image.new("RGB", (SIZE * len(SHOWN), LABEL_HEIGHT))
    for column, label in enumerate(SHOWN):
        ImageDraw.Draw(labels).text((SIZE * column + 2, 1), label)
    shape = (LABEL_HEIGHT + SIZE * CLIP_ROLLOUTS, labels.width, 3)
    with open_video(path, shape, STEPS_A_SECOND) as write:
        for frames in zip(*films, strict=True):
            columns = [np.vstack(np.hsplit(x, x.shape[1] // SIZE)[:CLIP_ROLLOUTS]) for x in frames]
            write(np.vstack([labels, np.hstack(columns)]))


def pictures():
    """Draws the manual's plot and clip, once both scorecards are in WORK."""
    paths = {label: Path(f"video-{part}/scorecard.json") for label, (part, _) in SHOWN.items()}
    if not all(path.exists() for path in paths.values()):
        return
    cards = {
        label: json.loads(paths[label].read_text())[place] for label, (_, place) in SHOWN.items()
    }
    pages.save_figure(video_page.plots(cards), IMAGES / "drift.png")
    save_clip(IMAGES / "video-models.mp4")


def all_parts():
    return {
        "diffusion": diffusion,
        "marionette": marionette,
        **{world: partial(scored, world, world, "painted") for world in ("arena", "lair")},
        **{name.lower(): partial(broken, name) for name in BROKEN.split()},
    }


if __name__ == "__main__":
    run_parts(all_parts(), "video-models", __doc__, pictures)
