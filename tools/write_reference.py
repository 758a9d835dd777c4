"""Writes the manual's pages on commands and presets from the source, below each page's MARKER.

python tools/write_reference.py
"""

import argparse
import ast
import inspect
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from docs_comments import field_comment
from layout import ROOT

from marionette_env.agents.comparison import ComparisonConfig
from marionette_env.agents.learning.config import LearnConfig
from marionette_env.agents.runs import Preset
from marionette_env.checks import Record
from marionette_env.cli.main import build_parser
from marionette_env.dynamics.transformer import TransformerConfig
from marionette_env.fitting.dynamics import FitConfig
from marionette_env.fitting.flat import FlatFitConfig
from marionette_env.fitting.painter_config import NetworkConfig, PainterConfig, TexturesConfig
from marionette_env.fitting.perception import PerceptionConfig
from marionette_env.fitting.sparing import Sparing
from marionette_env.perception.reader import PerceptionSizes

MARKER = "<!-- The rest is generated. To update it, run: python tools/write_reference.py -->\n"
KEYS: dict[str, type[Record]] = {
    "## `marionette train`": Preset,
    "## `marionette learn`": LearnConfig,
    "## `marionette compare`": ComparisonConfig,
    "## `marionette fit dynamics`": FitConfig,
    "### `[action]` and `[pose]`, for ActionGPT and PoseGPT": TransformerConfig,
    "### `[sparing]`": Sparing,
    "## `marionette fit dynamics`, for a Gymnasium env": FlatFitConfig,
    "## `marionette fit painter`": PainterConfig,
    "### `[network]`": NetworkConfig,
    "### `[textures]`": TexturesConfig,
    "## `marionette fit perception`": PerceptionConfig,
    "### Its `[network]`": PerceptionSizes,
}
TYPES = {"array": "list", "object": "table", "string": "text"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def pages() -> dict[Path, str]:
    """Each page's path, and the text that it should have."""
    found = {}
    for name, blocks in (
        ("commands", command_blocks(build_parser())),
        ("presets", preset_blocks()),
    ):
        path = ROOT / f"docs/reference/{name}.md"
        introduction = path.read_text("utf-8").partition(MARKER)[0]
        found[path] = introduction + MARKER + "".join(f"\n{block}\n" for block in blocks)
    return found


def command_blocks(parser: argparse.ArgumentParser) -> Iterator[str]:
    """From the arguments themselves, since argparse's layout depends on the terminal and Python."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from command_blocks(command)
            return
    yield f"## {parser.prog}"
    yield str(parser.description)
    yield f"```text\n{str(parser.epilog).removeprefix('example:').strip()}\n```"
    actions = sorted(parser._actions, key=lambda each: bool(each.option_strings))
    rows = ((usage(each), each.help or "") for each in actions if each.dest != "help")
    yield table(("Argument", "Meaning"), rows)


def usage(action: argparse.Action) -> str:
    value = action.metavar or action.dest.upper()
    if action.choices:
        value = "{" + ",".join(map(str, action.choices)) + "}"
    values = {0: "", "?": f"[{value}]", "+": f"{value} ...", "*": f"[{value} ...]"}
    words = f"{', '.join(action.option_strings)} {values.get(action.nargs, value)}".strip()
    return f"`{words}`" + " (required)" * (action.required and bool(action.option_strings))


def preset_blocks() -> Iterator[str]:
    for heading, config in KEYS.items():
        yield heading
        schemas, comments = config.model_json_schema()["properties"], comments_of(config)
        rows = ((f"`{key}`", accepted(schema), comments[key]) for key, schema in schemas.items())
        yield table(("Key", "Takes", "Meaning"), rows)
    yield "## The bundled presets"
    for path in sorted(ROOT.glob("configs/*/*.toml"), key=Path.as_posix):
        yield f"### {path.parent.name}/{path.name}"
        yield f"```toml\n{path.read_text('utf-8')}```"


def comments_of(config: type[Record]) -> dict[str, str]:
    """By key, including those that it inherits."""
    comments = {}
    for base in reversed(config.__mro__[: config.__mro__.index(Record)]):
        source = inspect.getsource(base)
        for node in ast.iter_child_nodes(ast.parse(source).body[0]):
            if isinstance(node, ast.AnnAssign):
                lines = source.splitlines()[: node.end_lineno]
                comments[ast.unparse(node.target)] = field_comment(lines, node.lineno)
    return comments


def accepted(schema: Mapping[str, Any]) -> str:
    """The type, bounds and default in a key's JSON schema."""
    own = schema.get("anyOf", [schema])[0]
    kind = own.get("type", "object")
    words = [" or ".join(map(json.dumps, own.get("enum", ()))) or TYPES.get(kind, kind)]
    words += [f"{sign} {own[name]:,.10g}" for name, sign in BOUNDS.items() if name in own]
    if kind != "object" and schema.get("default") is not None:
        words.append(f"default `{json.dumps(schema['default'])}`")
    return ", ".join(words)


def table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, *rows)]
    lines.insert(1, " | ".join("---" for _ in header))
    return "\n".join(f"| {line} |" for line in lines)


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, "utf-8")
