"""Copies the package's source as it is laid out once installed, for tools that do not follow the
folder mapping in setup.py."""

import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MAPPED = ("agents", "configs", "wrappers")


def copy_package(folder: Path) -> None:
    package = folder / "marionette_env"
    skipped = shutil.ignore_patterns("__pycache__", "*.safetensors")
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(ROOT / "marionette_env", package, ignore=skipped)
    for name in MAPPED:
        shutil.copytree(ROOT / name, package / name, ignore=skipped)
