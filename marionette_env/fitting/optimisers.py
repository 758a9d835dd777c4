"""Muon for a network's hidden weights, and AdamW for the rest."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from marionette_env.precision import has_fast_bfloat16

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # the published coefficients, for five rounds
ADAMW_STEP_SIZE = 0.2  # root mean square; matching it lets both share one learning rate


class _Muon(torch.optim.Optimizer):
    """torch's own takes no convolution kernels, and uses bfloat16 even where that is emulated."""

    def __init__(self, weights: Iterable[Tensor], rate: float, decay: float) -> None:
        super().__init__([{"params": list(weights)}], {"lr": rate, "weight_decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in (each for each in group["params"] if each.grad is not None):
            velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
            ahead = weight.grad.lerp(velocity.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
            update = _orthogonalised(ahead.flatten(1))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            rate = group["lr"] * ADAMW_STEP_SIZE * max(update.shape) ** 0.5
            weight.sub_(update.reshape(weight.shape), alpha=rate)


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


def _orthogonalised(matrix: Tensor) -> Tensor:
    """``matrix`` with every singular value brought near 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    x = matrix / matrix.norm().clamp_min(1e-7)
    x = x.bfloat16() if has_fast_bfloat16(x.device) else x
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
