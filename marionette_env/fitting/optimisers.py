"""Muon for a network's hidden weights, and AdamW for the rest."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn


class _Muon(torch.optim.Muon):
    """torch's Muon takes only matrices, so a convolution's kernel is shown to it as one."""

    def __init__(self, weights: Iterable[Tensor], rate: float, decay: float) -> None:
        self.pairs = [(weight, _as_matrix(weight.detach())) for weight in weights]
        if any(weight.data_ptr() != matrix.data_ptr() for weight, matrix in self.pairs):
            raise ValueError("Convolution kernels must be in the channels-last memory format.")
        super().__init__(
            [matrix for _, matrix in self.pairs], rate, decay, adjust_lr_fn="match_rms_adamw"
        )

    def step(self, closure: Any = None) -> Any:
        for weight, matrix in self.pairs:
            matrix.grad = None if weight.grad is None else _as_matrix(weight.grad)
        return super().step(closure)


def make_optimisers(
    model: nn.Module, is_hidden: Callable[[str], bool], rate: float, decay: float
) -> list[torch.optim.Optimizer]:
    """``is_hidden`` picks, by name, the layers whose weights Muon trains and decays."""
    hidden = {name: p for name, p in model.named_parameters() if is_hidden(name) and p.dim() > 1}
    others = [p for name, p in model.named_parameters() if name not in hidden]
    return [
        _Muon(hidden.values(), rate, decay),
        torch.optim.AdamW(others, rate, betas=(0.9, 0.99), weight_decay=0.0, fused=True),
    ]


def _as_matrix(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1).flatten(1)
