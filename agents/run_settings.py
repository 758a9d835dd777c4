"""The env's ``Settings`` as a run or a preset stores them: plain data, with code only by name."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from marionette_env.checks import one_of
from marionette_env.engine.settings import Settings
from marionette_env.flat import Guard, load_any_world
from marionette_env.plugins import names_code
from marionette_env.rules.registry import imports_code
from marionette_env.worlds.folder import lasting_name

OF_THE_PROCESS = ("device", "fused", "cuda_graph", "render_view")  # they change no result
STORED = [each.name for each in fields(Settings) if each.name not in OF_THE_PROCESS]
BY_NAME = ("world", "dynamics", "task", "painter", "look")


def from_stored(given: Any) -> Settings:
    """From a table of some of them. A ``Settings`` is checked in the same way."""
    if isinstance(given, Settings):
        given = {name: getattr(given, name) for name in STORED}
    if not isinstance(given, Mapping):
        raise ValueError(f"The env's settings must be a table, got {given!r:.80}.")
    values = {one_of("key", name, STORED): _as_stored(name, v) for name, v in given.items()}
    settings = Settings(**values)
    one_of("obs_mode for a run", settings.obs_mode, ("state", "rgb", "control"))
    return settings


def _as_stored(name: str, value: Any) -> Any:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, float) and value.is_integer() and type(getattr(Settings, name)) is int:
        return int(value)
    if name in BY_NAME and not (isinstance(value, str) or value is getattr(Settings, name)):
        raise ValueError(f"A run stores {name} as a name or a module:name, got {value!r:.80}.")
    if name == "rules" and not (
        isinstance(value, list | tuple) and all(isinstance(each, str | dict) for each in value)
    ):
        raise ValueError(f"A run stores rules as a list of names or tables, got {value!r:.80}.")
    return (
        Guard.of(value) if name == "guard" else tuple(value) if isinstance(value, list) else value
    )


def to_stored(settings: Settings) -> dict[str, Any]:
    stored = {name: getattr(settings, name) for name in STORED}
    return stored | {"guard": settings.guard and settings.guard.model_dump()}


StoredSettings = Annotated[Settings, PlainValidator(from_stored), PlainSerializer(to_stored)]


def lasting(settings: Settings) -> Settings:
    """With folders named so that they are found from any working directory, and with the fields
    named, so that a policy reads the same ones in a world whose own are others."""
    settings = from_stored(settings)
    is_folder = settings.painter is not None and not names_code(settings.painter)
    return replace(
        settings,
        world=lasting_name(str(settings.world)),
        painter=lasting_name(str(settings.painter)) if is_folder else settings.painter,
        fields=settings.fields or load_any_world(settings.world).default_fields,
    )


def code_names(settings: Mapping[str, Any]) -> set[str]:
    """Each "module:name" that making an env with these could import."""
    parts = (settings.get(name) for name in ("dynamics", "painter", "task"))
    return {*map(str, filter(names_code, parts)), *filter(imports_code, settings.get("rules", ()))}


def places(settings: Settings) -> dict[str, Any]:
    """Where to score: the ``dynamics=`` of the model, under the key "learned", and then of the
    true world, under "game", if there is one."""
    own = {"learned": settings.dynamics} if settings.dynamics not in ("learned", "game") else {}
    return own | {name: name for name in load_any_world(settings.world).dynamics_names} | own
