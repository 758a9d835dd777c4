"""The generated pages of the manual are committed, and say what the source says."""

import argparse
import importlib
from pathlib import Path

import pytest


@pytest.fixture
def writer(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "tools")
    return importlib.import_module("write_reference")


def stale_pages(writer):
    return [path.name for path, text in writer.pages().items() if path.read_text("utf-8") != text]


def test_they_are_current_whatever_argparse_would_print(writer, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.delattr(argparse.ArgumentParser, "format_help")
    assert not stale_pages(writer), "Run `python tools/write_reference.py`."


def test_a_change_to_the_source_makes_them_stale(writer, monkeypatch):
    monkeypatch.setattr("marionette_env.cli.fit.EXAMPLE", "fit something else")
    monkeypatch.delitem(writer.KEYS, "### `[network]`")
    assert stale_pages(writer) == ["commands.md", "presets.md"]
