"""Writes a recording as a Minari dataset, one episode at a time."""

import re
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from marionette_env import ENV_ID
from marionette_env.checks import one_of, whole_number
from marionette_env.data import Episode, Recording
from marionette_env.data.importers.rigs import composed
from marionette_env.engine.fields import Fields
from marionette_env.engine.observation import Observer
from marionette_env.engine.rendering import Renderer
from marionette_env.engine.settings import DYNAMICS, MAX_FRAME_SKIP, Settings
from marionette_env.envs.arguments import is_plain, plain_arguments
from marionette_env.exporters import common, transitions
from marionette_env.isolation import isolated
from marionette_env.rules import resolve_rules
from marionette_env.state.trees import take_rows
from marionette_env.state.world_state import WorldState
from marionette_env.tasks import TASKS, Task, resolve_task
from marionette_env.worlds.folder import BUNDLED, lasting_name, load_world
from marionette_env.worlds.splits import in_split
from marionette_env.writing import atomic_path, check_growth, new_folder

OBS_MODES = ("state", "rgb", "control")
HDF5_SPARE_BYTES = 2**21  # for its indices, and chunks that are partly filled
UNLIKE = "The episodes' rules or task differ in their settings. The first episode's are used."
MANNER = ("dynamics", "task", "frame_skip", "rules")  # what all episodes of a dataset share


@isolated
@torch.no_grad()
def export_minari(
    source: common.Source,
    out: str | PathLike[str] | None = None,
    episodes: Sequence[int] | None = None,
    dataset_id: str | None = None,
    obs_mode: str = "state",
    task: str | Task | None = None,
    world: str | PathLike[str] | None = None,
    fields: Fields | None = None,
) -> common.ExportReport:
    """Into ``out/dataset_id``, where ``out`` is Minari's own folder unless it is given.

    With a ``task``, and for imported takes, the rewards and endings are worked out anew. ``world``
    is the fitted one that the dataset's env and painted frames come from. ``fields`` are those of
    a state observation, by default the world's own.
    """
    try:
        import h5py  # noqa: F401 (Minari would ask for it only halfway through)
        import minari
        from minari.dataset.minari_storage import MinariStorage
        from minari.namespace import NAMESPACE_METADATA_FILENAME
        from minari.storage import get_dataset_path
    except ImportError:
        raise ValueError('Minari is missing. Run: pip install "marionette-env[minari]"') from None
    recording = common.open_recording(source)
    name = re.sub(r"[^-\w]|^-", "_", composed(recording.folder.resolve().name))
    namespaces = _namespaces(dataset_id := dataset_id or f"marionette/{name}-v0")
    if world is not None:
        recording = recording.seen_from(load_world(world))
    path = Path(out) / dataset_id if out else get_dataset_path(dataset_id)
    report = common.ExportReport(str(path), dataset_id=dataset_id)
    replayer = stored = None
    with new_folder(path, flag="--id") as folder:
        for index, episode in common.chosen_episodes(recording, episodes):
            common.warn_if_overruled(episode, recording.world, report)
            replayer = replayer or _Replayer(recording, episode, obs_mode, task, world, fields)
            if _played_with(episode) != replayer.played_with and UNLIKE not in report.warnings:
                report.warnings.append(UNLIKE)
            for steps in replayer.steps(index, episode):
                seen = replayer.observe(steps.states)
                check_growth(folder, seen.nbytes + HDF5_SPARE_BYTES)
                if stored is None:
                    spaces = replayer.observation_space(steps.states), replayer.action_space
                    stored = MinariStorage.new(
                        folder / "data", *spaces, replayer.env_spec(report), jpeg_encoding=False
                    )
                    about = {"dataset_id": dataset_id, "minari_version": minari.__version__}
                    stored.update_metadata(about)
                last = np.arange(len(steps.actions)) == len(steps.actions) - 1
                buffer = minari.data_collector.EpisodeBuffer(
                    observations=seen,
                    actions=steps.actions.numpy(),
                    rewards=steps.rewards.numpy(),
                    terminations=last & steps.terminated,
                    truncations=last & (not steps.terminated),
                )
                stored.update_episodes([buffer])
                report.episodes += 1
                report.frames += int(steps.states.frame[-1] - steps.states.frame[0]) + 1
        if stored is None:
            raise ValueError("These episodes hold no step with all bodies alive. Choose others.")
    for folder in list(path.parents)[: len(namespaces)]:
        if not (described := folder / NAMESPACE_METADATA_FILENAME).exists():
            with atomic_path(described) as partial:
                partial.write_text("{}")
    return report


def _namespaces(dataset_id: str) -> list[str]:
    """Minari lists no dataset at all while one has an id or a namespace that it cannot read."""
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.namespace import namespace_hierarchy, validate_namespace

    try:
        namespaces = list(namespace_hierarchy(parse_dataset_id(dataset_id)[0]))
        for each in namespaces:
            validate_namespace(each)
        if "//" not in dataset_id:
            return namespaces
    except (ValueError, TypeError):
        pass
    raise ValueError(
        f"{dataset_id!r:.80} is no Minari id. Write it like marionette/mine-v0, with two or more "
        "characters in the namespace."
    )


class _Replayer:
    """Gives what the env gave, for episodes that were played as ``first`` was."""

    def __init__(
        self,
        recording: Recording,
        first: Episode,
        obs_mode: str,
        task: str | Task | None,
        fitted: str | PathLike[str] | None,
        fields: Fields | None,
    ) -> None:
        self.world, self.given_task = recording.world, task
        self.manner = self._manner(first)
        self.relabels = task is not None or "task" not in first.info
        self.played_with = _played_with(first)
        self.task = resolve_task(
            task or self.played_with.get("task") or _task_name(first), self.world
        )
        self.task.check(self.world)
        self.settings = Settings(
            one_of("obs_mode", obs_mode, OBS_MODES),
            "game" if first.info.get("dynamics") == "game" else "learned",
            frame_skip=whole_number(
                "frame_skip", first.info.get("frame_skip", 1), 1, MAX_FRAME_SKIP
            ),
            fields=fields,
            split="test" if first.info.get("split") == "test" else "train",
        )
        for name in BUNDLED if fitted is None else ():
            if (
                self.world.hash
                == in_split(load_world(name), self.settings.split).without_model().hash
            ):
                fitted = name
        if fitted is None and self.settings.dynamics == "game":
            self.settings = replace(self.settings, split="train")  # its world has that terrain
            fitted = recording.folder / "world"
        self.fitted = None if fitted is None else lasting_name(str(fitted))
        if obs_mode == "rgb" and self.settings.view == "painted":
            if self.fitted is None:
                raise ValueError("Painted frames need a painter. Give its world with --world.")
            self.world = replace(self.world, painter_folder=load_world(self.fitted).painter_folder)
        self.renderer = Renderer(self.world, self.task, self.settings)
        if obs_mode == "rgb" and self.settings.view == "painted":
            self.settings = replace(self.settings, image_size=self.renderer.painter.size)
        self.action_space = gym.spaces.Discrete(len(self.world.commands))

    def steps(self, index: int, episode: Episode) -> list[transitions.Steps]:
        for name, value in self._manner(episode).items():
            if value != self.manner[name]:
                raise ValueError(
                    f"Episode {index} has {name} {value!r}, and the first has "
                    f"{self.manner[name]!r}. A dataset has one env: choose some with --episodes."
                )
        cut = transitions.relabelled if self.relabels else transitions.as_played
        return list(cut(episode, self.task, self.world, self.settings.frame_skip))

    def observation_space(self, states: WorldState) -> gym.Space:
        if self.settings.obs_mode == "state":
            return self._observer(states).space
        return gym.spaces.Box(0, 255, (self.settings.image_size,) * 2 + (3,), np.uint8)

    def observe(self, states: WorldState) -> np.ndarray:
        if self.settings.obs_mode == "state":
            return self._observer(states).observe(states).numpy()
        view, size, pictures = self.settings.view, self.settings.image_size, []
        shown = take_rows(states, [0])
        # The painter goes on from its last frame, so it takes them one by one.
        for rows in torch.arange(states.rows).split(1 if view == "painted" else states.rows):
            state = replace(take_rows(states, rows), canvas=shown.canvas)
            shown = self.renderer.refresh(state, view, size)
            pictures.append(self.renderer.picture(shown, view))
        return torch.cat(pictures).numpy()

    def env_spec(self, report: common.ExportReport) -> gym.envs.registration.EnvSpec | None:
        """For ``recover_environment``, if plain arguments describe the env."""
        usual = [rule.name for rule in resolve_rules(Settings.rules)]
        needed = [rule.name for rule in self.task.rules(self.world)]
        rules = [name for name in self.manner.get("rules") or () if name not in needed]
        has_usual_rules = self.manner["rules"] is None or rules == usual
        task = plain_arguments({"task": self.task})["task"]
        if self.fitted is None:
            obstacle = "its fitted world is unknown; give it with --world"
        elif self.manner["dynamics"] not in (None, *DYNAMICS):
            obstacle = "it was played in dynamics that are not built in"
        elif task is self.task or (rules and not has_usual_rules and not self.played_with):
            obstacle = "the recording does not have the settings of its rules and task"
        else:
            names = ("obs_mode", "dynamics", "frame_skip", "image_size")
            arguments = {name: getattr(self.settings, name) for name in names}
            arguments |= {"world": self.fitted, "task": task}
            for name in ("fields", "split"):
                if getattr(self.settings, name) != getattr(Settings, name):
                    arguments[name] = getattr(self.settings, name)
            if self.played_with or not has_usual_rules:
                arguments["rules"] = self.played_with.get("rules", [])
            return replace(gym.spec(ENV_ID), kwargs=arguments)
        report.warnings.append(f"The dataset cannot recover its env, since {obstacle}.")
        return None

    def _observer(self, states: WorldState) -> Observer:
        chosen = self.settings.fields or self.world.manifest.fields
        return Observer(self.world, self.task, states, chosen=chosen)

    def _manner(self, episode: Episode) -> dict[str, Any]:
        return {n: episode.info.get(n) for n in MANNER if n != "task" or self.given_task is None}


def _played_with(episode: Episode) -> dict[str, Any]:
    """The settings of its task and rules, if it has them. Text is ignored: it could name code."""
    stored = episode.info.get("arguments")
    return stored if isinstance(stored, dict) and is_plain(stored) else {}


def _task_name(episode: Episode) -> str | None:
    """None for an imported take."""
    if (recorded := episode.info.get("task")) is None:
        return None
    for name, make in TASKS.items():
        if type(make()).__name__ == recorded:
            return name
    raise ValueError(
        f"The episodes were played in the task {recorded!r:.80}, which is not built in. Choose one "
        "with --task, or pass yours to export_minari(task=...)."
    )
