"""Tests and times everything that uses a GPU, in under 8 minutes, and writes one JSON file.

Each part is a process of its own with a time limit. One that fails or runs out of time keeps the
figures that it had, and the others go on. The exit status is 1 if any part was not completed.
"""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import gpu_parts
import torch

from marionette_env import writing

SECONDS = 460
# Each round may use its share of the time that is left, and its parts run side by side. Those with
# several time nothing, and fill the compilers' caches. Compiling comes last, as it may not finish.
ROUNDS = {
    ("prepare", "tests"): 10,
    ("states",): 2,
    ("pictures",): 3,
    ("crossovers",): 8,
    ("fits",): 4,
    ("ppo",): 5,
    ("planner",): 2,
    ("paper",): 3,
    ("test_compiled", "compile_states", "compile_pictures"): 20,
    ("compiled",): 8,
}


class Part:
    def __init__(self, name, device, scratch):
        self.name, self.started = name, time.monotonic()
        self.figures, self.log = (scratch / f"{name}.{kind}" for kind in ("jsonl", "log"))
        self.figures.touch()
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, gpu_parts.__file__, name, device, scratch, self.figures],
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def finish(self, deadline):
        try:
            status = "failed" if self.process.wait(deadline - time.monotonic()) else "completed"
        except subprocess.TimeoutExpired:
            status = "out of time"
        finally:
            self.stop()
        figures = {}
        for line in self.figures.read_text().split("\n")[:-1]:
            figures |= json.loads(line)
        seconds = round(time.monotonic() - self.started)
        print(f"{self.name}: {status} after {seconds} s", file=sys.stderr)
        said = self.log.read_text(errors="replace")[-6000:]
        return {"status": status, "seconds": seconds, "figures": figures, "output": said}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "gpu.json")
    parser.add_argument("--device", default="cuda", help="cpu rehearses it, at small sizes")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the limit for it all")
    every_part = [name for names in ROUNDS for name in names]
    parser.add_argument("--only", nargs="+", choices=every_part, help="these parts")
    arguments = parser.parse_args()
    device, wanted = arguments.device, {"prepare", *(arguments.only or every_part)}
    if device != "cpu" and not torch.cuda.is_available():
        parser.exit(2, f"torch {torch.__version__} finds no CUDA GPU. Install a CUDA build.\n")
    started, parts = time.monotonic(), {}
    machine = {
        "device": "cpu" if device == "cpu" else torch.cuda.get_device_name(device),
        "processor": platform.machine(),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }

    def keep(part, deadline):
        parts[part.name] = part.finish(deadline)
        seconds = round(time.monotonic() - started)
        with writing.atomic_path(arguments.out) as path:
            path.write_text(json.dumps(machine | {"seconds": seconds, "parts": parts}, indent=2))

    left = {names: share for names, share in ROUNDS.items() if wanted & {*names}}
    with tempfile.TemporaryDirectory() as scratch:
        for names in list(left):
            now, share = time.monotonic(), left[names] / sum(left.values())
            del left[names]
            running = [Part(name, device, Path(scratch)) for name in names if name in wanted]
            try:
                for part in running:
                    keep(part, now + share * (started + arguments.seconds - now))
            finally:
                for part in running:
                    part.stop()
    print(f"Wrote {arguments.out}.", file=sys.stderr)
    return any(part["status"] != "completed" for part in parts.values())


if __name__ == "__main__":
    sys.exit(main())
