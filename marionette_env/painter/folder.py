"""A world's ``painter/`` folder: network and scheduler in diffusers' format, and the anchors."""

import copy
import hashlib
import shutil
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from diffusers import EDMEulerScheduler
from torch import Tensor

from marionette_env import storage, writing
from marionette_env.bridge.control import Bridge
from marionette_env.painter.network import PainterNetwork
from marionette_env.painter.textured import TexturedNetwork

ANCHORS_FILE = "anchors.safetensors"
DIFFUSERS_FILES = ("config.json", "diffusion_pytorch_model.safetensors", "scheduler_config.json")


@dataclass
class PainterParts:
    network: PainterNetwork | TexturedNetwork
    scheduler: EDMEulerScheduler
    anchors: Tensor  # uint8 (looks, size, size, 3): a frame of each look, for a control painter

    def suits(self, bridge: Bridge) -> bool:
        """Whether it was fitted for as many looks as the bridge's world has, and as many bones."""
        config, looks = self.network.config, len(bridge.world.manifest.looks)
        if isinstance(self.network, TexturedNetwork):
            return (config.looks, config.bones) == (looks, len(bridge.ends))
        return self.anchors.shape == (looks, config.image_size, config.image_size, 3)


def save_painter(network: TexturedNetwork, scheduler: EDMEulerScheduler, folder: Path) -> None:
    """The file of checksums goes last, so a half-written folder is refused."""
    with writing.staged(folder, ANCHORS_FILE) as staged:
        copy.deepcopy(network).cpu().half().save_pretrained(staged)
        scheduler.save_pretrained(staged)
        for path in staged.glob("*.safetensors"):  # safetensors lets only the owner read its files
            shutil.copymode(staged / "config.json", path)
        sums = {name: storage.file_hash(staged / name) for name in DIFFUSERS_FILES}
        no_anchors = {"anchors": torch.empty(0, dtype=torch.uint8)}
        storage.write_tensors(staged / ANCHORS_FILE, "painter", no_anchors, {"sha256": sums})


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
def _read(folder: Path, checksums: object) -> tuple[Any, EDMEulerScheduler]:
    """``checksums`` only keys the cache."""
    name = PainterNetwork.load_config(folder).get("_class_name")
    kind = TexturedNetwork if name == TexturedNetwork.__name__ else PainterNetwork
    with torch.random.fork_rng(devices=[]):
        network = kind.from_pretrained(
            folder, use_safetensors=True, local_files_only=True, low_cpu_mem_usage=False
        )
    network.register_to_config(_name_or_path="")  # or the next save would hold this user's path
    scheduler = EDMEulerScheduler.from_pretrained(folder, local_files_only=True)
    return network.float().requires_grad_(False), scheduler
