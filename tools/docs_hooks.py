"""MkDocs hooks: they lay the source out for the API reference, and fill in help and presets."""

import argparse
from collections.abc import Iterator
from typing import Any

from layout import ROOT, copy_package

from marionette_env.cli.main import build_parser

HELP_MARKER = "<!-- help of every command -->"
PRESETS_MARKER = "<!-- text of every preset -->"


def on_startup(**_: Any) -> None:
    copy_package(ROOT / "build/source")


def on_page_markdown(markdown: str, **_: Any) -> str:
    if HELP_MARKER in markdown:
        helps = (f"## {p.prog}\n\n```text\n{p.format_help()}```" for p in commands(build_parser()))
        markdown = markdown.replace(HELP_MARKER, "\n\n".join(helps))
    if PRESETS_MARKER in markdown:
        presets = (
            f"### {path.parent.name}/{path.name}\n\n```toml\n{path.read_text('utf-8')}```"
            for path in sorted(ROOT.glob("configs/*/*.toml"))
        )
        markdown = markdown.replace(PRESETS_MARKER, "\n\n".join(presets))
    return markdown


def commands(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    groups = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    if not groups:
        yield parser
    for group in groups:
        for command in group.choices.values():
            yield from commands(command)
