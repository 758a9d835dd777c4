"""An MkDocs hook, which lays the source out for the API reference."""

from layout import ROOT, copy_package


def on_startup(**_: object) -> None:
    copy_package(ROOT / "build/source")
