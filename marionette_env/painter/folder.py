"""A world's ``painter/`` folder: network and scheduler in diffusers' format, and the anchors."""

import copy
import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
from diffusers import EDMEulerScheduler
from torch import Tensor

from marionette_env import storage, writing
from marionette_env.painter.network import PainterNetwork

ANCHORS_FILE = "anchors.safetensors"
DIFFUSERS_FILES = ("config.json", "diffusion_pytorch_model.safetensors", "scheduler_config.json")


@dataclass
class PainterParts:
    network: PainterNetwork
    scheduler: EDMEulerScheduler
    anchors: Tensor  # uint8 (looks, size, size, 3): one recorded frame of each look


def save_painter(parts: PainterParts, folder: Path) -> None:
    """The anchors go last and hold the others' checksums, so a half-written folder is refused."""
    with writing.staged(folder, ANCHORS_FILE) as staged:
        copy.deepcopy(parts.network).cpu().half().save_pretrained(staged)
        parts.scheduler.save_pretrained(staged)
        sums = {name: storage.file_hash(staged / name) for name in DIFFUSERS_FILES}
        storage.write_tensors(
            staged / ANCHORS_FILE, "painter", {"anchors": parts.anchors}, {"sha256": sums}
        )


def load_painter(folder: Path) -> PainterParts:
    """A copy of the caller's own, in float32 on the CPU."""
    tensors, header = storage.read_tensors(folder / ANCHORS_FILE, "painter")
    sums = []
    for name in DIFFUSERS_FILES:
        storage.check_size(folder / name, storage.MAX_TENSOR_BYTES)
        sums.append(header.get("sha256", {}).get(name))
        if sums[-1] not in _checksums(folder / name):
            raise ValueError(
                f"{folder / name} is damaged: its checksum is not the one in {ANCHORS_FILE}. "
                "Restore the folder from a copy, or run `marionette fit painter` again."
            )
    return PainterParts(*copy.deepcopy(_read(folder, tuple(sums))), tensors["anchors"])


def _checksums(path: Path) -> set[str]:
    """Of a text file, with either kind of line end, since git may have changed them."""
    if path.suffix != ".json":
        return {storage.file_hash(path)}
    text = path.read_bytes().replace(b"\r\n", b"\n")
    return {hashlib.sha256(each).hexdigest() for each in (text, text.replace(b"\n", b"\r\n"))}


@lru_cache(maxsize=2)
def _read(folder: Path, checksums: object) -> tuple[PainterNetwork, EDMEulerScheduler]:
    """``checksums`` only keys the cache."""
    with torch.random.fork_rng(devices=[]):
        network = PainterNetwork.from_pretrained(
            folder, use_safetensors=True, local_files_only=True, low_cpu_mem_usage=False
        )
    scheduler = EDMEulerScheduler.from_pretrained(folder, local_files_only=True)
    return network.float().requires_grad_(False), scheduler
