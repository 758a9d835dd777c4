"""TOML presets, one folder for each thing that can be trained."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from marionette_env.checks import Record, one_of, unknown_name
from marionette_env.storage import read_text

Config = TypeVar("Config", bound=Record)

DEFAULT_PRESETS = {
    "ppo": "hunt",
    "dynamics": "small",
    "painter": "textured",
    "perception": "small",
    "compare": "usual",
    "flat": "ensemble",
    "learn": "usual",
}


def preset_names(kind: str) -> list[str]:
    return sorted(path.stem for path in (Path(__file__).parent / kind).glob("*.toml"))


def load_preset(
    kind: str,
    preset: str | None,
    schema: type[Config],
    changes: Iterable[str] = (),
    base: str | list[str] | None = None,
    **overrides: Any,
) -> Config:
    """The default preset of ``kind``, changed in turn by ``base`` and ``preset`` (names or TOML
    files), by those ``overrides`` that are not None, and by ``changes``.

    A file may also name, as its ``base``, a bundled preset that comes just before it.
    """
    values = _read(kind, DEFAULT_PRESETS[kind])
    name = DEFAULT_PRESETS[kind]
    for layer in (*(base if isinstance(base, list) else [base]), preset):
        if layer is not None:
            name, values = layer, merged(values, _with_base(kind, layer))
    given = {name: value for name, value in overrides.items() if value is not None}
    return schema.parse(with_changes(merged(values, given), changes), f"Preset {name!r}")


def with_changes(values: dict[str, Any], changes: Iterable[str]) -> dict[str, Any]:
    """``values`` after changes such as "gamma=0.9" or "pose.width=64". A bare word is text."""
    if isinstance(changes, Mapping):
        raise ValueError('changes must be a list of texts, such as ["gamma=0.95"], not a dict.')
    for change in [changes] if isinstance(changes, str) else changes:
        key, _, value = change.partition("=")
        is_word = re.fullmatch(r"(?!true$|false$)[^\d\s\[{'\"+-].*", value.strip())
        try:
            values = merged(
                values, tomllib.loads(f"{key}={json.dumps(value.strip())}" if is_word else change)
            )
        except (tomllib.TOMLDecodeError, RecursionError):
            raise ValueError(
                f"Cannot read --set {change!r:.80}. Write it like gamma=0.95."
            ) from None
    return values


def _with_base(kind: str, preset: str) -> dict[str, Any]:
    values = _read(kind, preset)
    if "base" not in values:
        return values
    return merged(_with_base(kind, one_of("base", values.pop("base"), preset_names(kind))), values)


def _read(kind: str, preset: str) -> dict[str, Any]:
    known = preset_names(kind)
    path = Path(__file__).parent / kind / f"{preset}.toml" if preset in known else Path(preset)
    if not path.is_file():
        raise ValueError(f"{unknown_name('preset', preset, known)} No file has that path either.")
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not TOML: {error}. Correct the file.") from None


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """``base`` with ``changes``, table by table."""
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if nested else value
    return result
