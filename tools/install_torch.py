"""Installs a CPU build of torch on Linux without a GPU, where pip's default is gigabytes of CUDA.

It looks wherever pip is set up to look. If it finds none, the project's own install chooses.
"""

import importlib.util
import re
import shutil
import subprocess
import sys

PIP = [sys.executable, "-m", "pip"]
OLDEST_MINOR = 9  # of torch 2, as in pyproject.toml


def has_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    return tool is not None and subprocess.run([tool, "-L"], capture_output=True).returncode == 0


def cpu_builds() -> list[str]:
    """The versions on offer that carry the "+cpu" label, newest first."""
    listing = subprocess.run([*PIP, "index", "versions", "torch"], capture_output=True, text=True)
    found = re.findall(r"\b(2\.(\d+)\.\d+\+cpu)\b", listing.stdout)
    return [version for version, minor in found if int(minor) >= OLDEST_MINOR]


def main() -> None:
    if sys.platform != "linux" or importlib.util.find_spec("torch") or has_gpu():
        return
    if builds := cpu_builds():
        print(f"No GPU found: installing torch {builds[0]}.", flush=True)
        subprocess.run([*PIP, "install", "--quiet", f"torch=={builds[0]}"], check=True)
    else:
        print(
            "No GPU found, and pip offers no CPU-only torch, so it will take the default build. "
            "For a far smaller install, set PIP_EXTRA_INDEX_URL to PyTorch's CPU wheel index."
        )


if __name__ == "__main__":
    main()
