"""Installs a CPU build of torch on Linux without a GPU, where pip's default is gigabytes of CUDA.

It installs nothing if it finds no such build, and leaves the choice to the project's own install.
"""

import importlib.util
import shutil
import subprocess
import sys

# Only CPU builds carry the "+cpu" label, so the first try cannot fetch a CUDA build.
FROM_CONFIGURED_SOURCES = ["torch==2.13.0+cpu"]
FROM_PYTORCH = ["torch>=2.9,<3", "--index-url", "https://download.pytorch.org/whl/cpu"]


def has_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    return tool is not None and subprocess.run([tool, "-L"], capture_output=True).returncode == 0


def main() -> None:
    if sys.platform != "linux" or importlib.util.find_spec("torch") or has_gpu():
        return
    print("No GPU found: installing a CPU build of torch.", flush=True)
    for request in (FROM_CONFIGURED_SOURCES, FROM_PYTORCH):
        install = [sys.executable, "-m", "pip", "install", "--retries", "1", *request]
        if subprocess.run(install, capture_output=True).returncode == 0:
            return
    print("No CPU build could be installed, so pip will take its default build.")


if __name__ == "__main__":
    main()
