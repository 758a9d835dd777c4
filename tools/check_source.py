"""Runs mypy and the import-layer check on the package as it is laid out once installed."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from layout import ROOT, copy_package


def main() -> int:
    config = str(ROOT / "pyproject.toml")
    mypy = ["-m", "mypy", "--config-file", config, "--cache-dir", str(ROOT / ".mypy_cache")]
    checks = (
        [sys.executable, *mypy, "-p", "marionette_env"],
        [str(Path(sys.executable).with_name("lint-imports")), config, "--no-cache", "--no-logo"],
    )
    with tempfile.TemporaryDirectory() as scratch:
        copy_package(Path(scratch))
        environment = os.environ | {"PYTHONPATH": scratch}
        return max(
            subprocess.run(check, cwd=scratch, env=environment).returncode for check in checks
        )


if __name__ == "__main__":
    sys.exit(main())
