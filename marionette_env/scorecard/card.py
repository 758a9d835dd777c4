"""Takes every measure, and writes the scorecard."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from marionette_env import storage, writing
from marionette_env.agents import runs
from marionette_env.isolation import isolated
from marionette_env.scorecard import page
from marionette_env.scorecard.plans import Folder, Request, make_plan
from marionette_env.scorecard.progress import PROGRESS_FILE, Progress

JSON_FILE, PAGE_FILE = "scorecard.json", "scorecard.html"


@isolated
def score_model(
    out: Folder,
    world: Folder = "arena",
    dynamics: str = "learned",
    seed: int = 0,
    device: str = "auto",
    quick: bool = False,
    seeds: int = 1,
    video_model: str | None = None,
    dataset: Folder | None = None,
) -> dict[str, Any]:
    """Write the JSON, the page and PPO's runs into the new folder ``out``, and give the figures.

    ``dynamics`` is "learned", "game" or "module:name". PPO is trained with ``seeds`` seeds, from
    ``seed`` on. ``video_model`` is a "module:name", or "painted" for ``dynamics`` with the world's
    painter, and is scored through its frames alone. ``dataset`` is the recording that a model of
    your own was fitted to. An unfinished scorecard in ``out`` is resumed.
    """
    request = Request(world, dynamics, seed, device, quick, seeds, video_model, dataset)
    folder, plan = Path(out), make_plan(request)
    with writing.locked(folder), writing.scratch(folder) as scratch:
        progress = _open(folder, plan.identity)
        if "transfer" not in progress.figures:
            begun = filter(runs.is_run, folder.iterdir())
            progress.started -= sum(runs.read_run(each).seconds for each in begun)
        progress.take(plan.measures(folder, scratch))
        real_steps = {"real_steps": progress.real_steps} if progress.real_steps else {}
        figures = plan.labels | real_steps | progress.figures | {"seconds": round(progress.seconds)}
        page.write_page(folder / PAGE_FILE, figures)
        storage.write_json(folder / JSON_FILE, "scorecard", figures)
        progress.path.unlink()
    return figures


@isolated
def find_unfinished(folders: Iterable[Path], request: Request) -> Path | None:
    """The first of ``folders`` that ``score_model`` would resume with these arguments."""
    begun = [folder for folder in folders if (folder / PROGRESS_FILE).is_file()]
    identity = make_plan(request).identity if begun else {}
    for folder in begun:
        with suppress(ValueError):
            _open(folder, identity)
            return folder
    return None


def _open(folder: Path, identity: dict[str, Any]) -> Progress:
    if (folder / JSON_FILE).exists():
        raise ValueError(
            f"{folder} holds a finished scorecard. Choose another --out, or delete it first."
        )
    return Progress(folder, identity)
