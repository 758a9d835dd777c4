"""Reads batches on the host while a GPU works on earlier ones."""

from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from marionette_env.state.trees import map_tensors

Key = TypeVar("Key", bound=Hashable)


class Prefetcher(Generic[Key]):
    """``read(key)`` gives a tree of tensors, and anything else that is to stay on the host. It must
    depend on the key alone. A fit on the CPU has no core to spare, so it reads nothing ahead."""

    def __init__(self, read: Callable[[Key], tuple[Any, Any]], device: torch.device) -> None:
        self.read, self.device = read, device
        self._reader = None if device.type == "cpu" else ThreadPoolExecutor(1, "prefetch")
        self._pending: dict[Key, Future] = {}

    def take(self, key: Key) -> tuple[Any, Any]:
        """With the tensors on the device."""
        if self._reader is None:
            return self.read(key)
        future = self._pending.pop(key, None) or self._reader.submit(self._pinned, key)
        tensors, rest = future.result()
        return map_tensors(lambda each: each.to(self.device, non_blocking=True), tensors), rest

    def expect(self, keys: Iterable[Key]) -> None:
        """Begin to read these, and forget any others."""
        if reader := self._reader:
            self._pending = {
                key: self._pending.get(key) or reader.submit(self._pinned, key) for key in keys
            }

    def _pinned(self, key: Key) -> tuple[Any, Any]:
        tensors, rest = self.read(key)
        if self.device.type != "cuda":
            return tensors, rest
        with torch.cuda.device(self.device):
            return map_tensors(Tensor.pin_memory, tensors), rest
