"""Brings what an earlier release stored up to date, so that no other module knows its forms.

``storage`` applies ``upgraded`` to all that it reads. A migration changes plain data in place. It
leaves alone what is current already, and what is damaged, which the reader then refuses.
"""

import hashlib
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

FIRST_PAINTER = "arena-v1"  # the arena's own in release 0.1.0
FIRST_PAINTER_HASH = "d1542d6d16545bf098a3d64ff1d10f6c4c19a84267abea5e1e0d1b9a8408301d"
RETURNS_OF_PROTOCOL_1 = {
    "arena": (-4.0, -2.97, 1.4, 14.9, 14.95, 14.27, 10.87, 4.06, -1.34),
    "lair": (-4.0, -3.6, -2.26, 12.09, 13.18, 5.11, 0.57, -1.87, -3.27),
}

Content = dict[str, object]  # of a JSON file, or of the header of a file of tensors


def _run(run: Content) -> None:
    """0.1.0 named no fields, since it observed all, and no painter, since a world had one."""
    if not isinstance(env := run.get("env"), dict):
        return
    if env.get("fields") is None:
        env["fields"] = "all"
    if env.get("painter") is None and run.get("painter_hash") == FIRST_PAINTER_HASH:
        env["painter"] = FIRST_PAINTER


def _fit(checkpoint: Content) -> None:
    """Up to 0.2.0, a checkpoint's preset left out unused tables, and had control painters' keys."""
    match checkpoint:
        case {"identity": {"preset": {"noise_scale": _} as dynamics}}:
            dynamics.setdefault("sparing", None)
        case {"identity": {"preset": {"network": dict(network)} as painter}}:
            painter.pop("anchor_dropout", None)
            network.pop("pixel_channels", None)


def _scorecard(card: Content) -> None:
    """Protocol 1 trained one seed, kept no provenance, and named only the model's own world."""
    if "true_world" in card:
        return
    card["provenance"] = dict.fromkeys(("marionette", "dataset", "weights_hash", "parameters"))
    with suppress(KeyError, TypeError, AttributeError, ValueError):
        old: Any = card
        old["transfer"]["seeds"], card["true_world"] = 1, _true_world_of(old)


def _true_world_of(card: dict[str, Any]) -> str:
    """The fixed policies' returns in the game depend on that game alone, and so give it away."""
    if "env" in card or card["world"] in RETURNS_OF_PROTOCOL_1:
        return card.get("env") or card["world"]
    returns = [each["game"]["return"]["value"] for each in card["ranking"]["policies"].values()]
    for name, known in RETURNS_OF_PROTOCOL_1.items():
        # Another processor's rounding changes an episode or two.
        if all(abs(ours - theirs) < 0.15 for ours, theirs in zip(returns, known, strict=True)):
            return name
    return f"an unknown game {hashlib.sha256(repr(returns).encode()).hexdigest():.12}"


MIGRATIONS: dict[str, Callable[[Content], None]] = {
    "run": _run,
    "fit": _fit,
    "scorecard": _scorecard,
}
UNUSED_TENSORS = {"fit": {"carried/anchors"}}  # which are not read


def upgraded(kind: str, content: Content) -> Content:
    """``content``, as this release would have written it. ``kind`` is its format's name."""
    if kind in MIGRATIONS:
        MIGRATIONS[kind](content)
    return content


def painter_of_arm(named: Any, of_its_runs: Iterable[object]) -> Any:
    """A comparison of 0.1.0 names no painter, so only its runs show that they saw the first."""
    return FIRST_PAINTER if named is None and FIRST_PAINTER in of_its_runs else named


def pickled_simulation(saved: dict[str, Any], has_first_painter: bool) -> dict[str, Any]:
    """``has_first_painter`` says whether its world's own painter was the first one in 0.1.0."""
    settings = saved["settings"]
    if "version" not in saved and settings.painter is None and has_first_painter:
        settings = replace(settings, painter=FIRST_PAINTER)
    gives_tensors = saved.get("gives_tensors") or not saved.get("may_wait", True)
    return saved | {"settings": settings, "gives_tensors": gives_tensors}


def pickled_flat_world(saved: dict[str, Any]) -> dict[str, Any]:
    """Of an env that was given its world as an object. 0.2.0 had fewer fields."""
    vars(saved["source"].action).setdefault("dtype", "int64")
    vars(saved["source"]).setdefault("log", None)
    for name in ("visited_memory", "best_memory", "uses", "log"):
        vars(saved["samples"]).setdefault(name, {})
    return {name: value for name, value in saved.items() if name != "model"}


# The classes that pickled envs name, by their modules then. Those of ``envs`` are gone.
MOVED = {
    "envs.settings": {"Settings": "marionette_env.engine.settings:Settings"},
    "envs.flat_simulation": {"FlatSimulation": "marionette_env.envs.simulation:Simulation"},
    "envs.cuda_graph": {"GraphedStep": "marionette_env.migrations:_GraphedStep"},
    "flat.network": dict.fromkeys(("FlatModel", "Scaling"), "torch.nn:Module"),  # made anew
    "flat.source": {n: f"marionette_env.flat.spaces:{n}" for n in ("StoredBox", "StoredDiscrete")},
}


def register_moved_modules() -> None:
    for path, classes in MOVED.items():
        name = f"marionette_env.{path}"
        is_gone = path.startswith("envs.")
        module = sys.modules[name] = ModuleType(name) if is_gone else import_module(name)
        vars(module)["__getattr__"] = partial(_moved_class, classes)


def _moved_class(classes: dict[str, str], name: str) -> object:
    if name not in classes:
        raise AttributeError(name)
    if name == "GraphedStep":  # which was pickled with this method of its env
        resolve_name("marionette_env.envs.vector:MarionetteEnv")._step_on_device = None
    return resolve_name(classes[name])


class _GraphedStep:
    """Of an env with ``cuda_graph=True`` in 0.1.0. Graphs now belong to the engine."""

    def __init__(self, simulation: object, step: object) -> None:
        pass
