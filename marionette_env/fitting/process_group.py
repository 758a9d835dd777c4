"""The processes that share one fit under ``torchrun`` or ``accelerate launch``.

Every process draws the same batch and works on its own rows of it, so the result is that of one
process, up to rounding.
"""

import atexit
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as distributed
from torch import Tensor

from marionette_env.writing import locked

CPU = torch.device("cpu")


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device = CPU  # this process's
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes."""
        return self.rank == 0

    @property
    def rows(self) -> slice:
        """This process's share of a batch."""
        return slice(self.rank, None, self.size)

    def writing(self, folder: Path) -> AbstractContextManager:
        """The leader keeps other commands from writing ``folder``."""
        return locked(folder) if self.leads else nullcontext()

    def check_batch(self, clips: int, least_each: int) -> None:
        if clips < least_each * self.size:
            raise ValueError(
                f"{self.size} processes need a batch of at least {least_each * self.size} clips, "
                f"and it has {clips}. Raise it with --set clips=N, or use fewer processes."
            )

    def total(self, values: Tensor) -> Tensor:
        """The sum over all processes. Its gradient is that of this process's part."""
        if self.size == 1:
            return values
        summed = values.detach().clone()
        distributed.all_reduce(summed)
        return summed + (values - values.detach())

    def add_gradients(self, parameters: Iterable[Tensor]) -> None:
        if self.size > 1:
            gradients = [each.grad for each in parameters if each.grad is not None]
            summed = self.total(torch.cat([each.flatten() for each in gradients]))
            for each, part in zip(
                gradients, summed.split([g.numel() for g in gradients]), strict=True
            ):
                each.copy_(part.view(each.shape))

    def agree(self, *values: float) -> list[float]:
        """The greatest of each over all processes, once all have got here."""
        if self.size == 1:
            return list(values)
        greatest = torch.tensor(values or [0], dtype=torch.float64)
        distributed.all_reduce(greatest, distributed.ReduceOp.MAX)
        return greatest.tolist()


ALONE = ProcessGroup()


def launched_group(device: torch.device) -> ProcessGroup:
    """The group that a launcher has described in the environment, or else this process alone."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return ProcessGroup(device)
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        here = int(os.environ.get("LOCAL_WORLD_SIZE", device.index + 1))
        if here > (gpus := torch.cuda.device_count()):
            raise ValueError(
                f"The launcher started {here} processes on a machine with {gpus} CUDA GPUs, and "
                f"each needs its own. Use --nproc-per-node {gpus}, or --device cpu."
            )
        torch.cuda.set_device(device)
    if not distributed.is_initialized():  # one program can run several fits
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(distributed.destroy_process_group)
    return ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
