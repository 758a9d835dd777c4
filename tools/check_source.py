"""Runs mypy and the import-layer check on the package as it is laid out once installed.

Neither tool follows the folder mapping in setup.py, so they run on a copy in that layout.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MAPPED = ("agents", "configs", "wrappers")


def main() -> int:
    config = str(ROOT / "pyproject.toml")
    mypy = ["-m", "mypy", "--config-file", config, "--cache-dir", str(ROOT / ".mypy_cache")]
    checks = (
        [sys.executable, *mypy, "-p", "marionette_env"],
        [str(Path(sys.executable).with_name("lint-imports")), config, "--no-cache", "--no-logo"],
    )
    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch) / "marionette_env"
        skipped = shutil.ignore_patterns("__pycache__", "*.safetensors")
        shutil.copytree(ROOT / "marionette_env", package, ignore=skipped)
        for folder in MAPPED:
            shutil.copytree(ROOT / folder, package / folder, ignore=skipped)
        environment = os.environ | {"PYTHONPATH": scratch}
        return max(
            subprocess.run(check, cwd=scratch, env=environment).returncode for check in checks
        )


if __name__ == "__main__":
    sys.exit(main())
