"""Linear fits in closed form."""

from collections.abc import Iterable

import torch
from torch import Tensor

from marionette_env.flat.heads import LINEAR_FEATURES, LinearFit

STRENGTHS = (1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 1e6)  # for each row
LEAST_ERROR = 1e-3  # of a target's standard deviation
Pairs = Iterable[tuple[Tensor, Tensor]]


class Moments:
    """The sums that a linear fit needs, from ``(features, targets)`` that come piece by piece."""

    def __init__(self, pieces: Pairs) -> None:
        self.count, self.inputs = 0, 0
        self.origin, self.sums, self.products = torch.zeros(3, dtype=torch.float64)
        for features, targets in pieces:
            both = torch.cat([features[:, :LINEAR_FEATURES], targets], 1).cpu().double()
            if not self.count:  # so that nothing cancels
                self.origin, self.inputs = both[:1].sum(0), both.shape[1] - targets.shape[1]
            both -= self.origin
            self.count += len(both)
            self.sums, self.products = self.sums + both.sum(0), self.products + both.T @ both

    @property
    def mean(self) -> Tensor:
        return self.origin + self.sums / self.count

    @property
    def covariance(self) -> Tensor:
        return self.products / self.count - self.sums.outer(self.sums) / self.count**2

    def axes(self) -> tuple[Tensor, Tensor]:
        """The features' variances along their principal axes, and those axes."""
        variances, axes = torch.linalg.eigh(self.covariance[: self.inputs, : self.inputs])
        return variances.relu(), axes

    def squared_errors(self, weight: Tensor, bias: Tensor) -> Tensor:
        """The mean for each target."""
        mapping = torch.cat([weight, -torch.eye(len(bias), dtype=weight.dtype)])
        spread = (mapping * (self.covariance @ mapping)).sum(0)
        return spread.relu() + (self.mean @ mapping + bias).square()


def fit_linear(fit: LinearFit, fitted: Moments, held_out: Moments) -> None:
    """Each target gets the strength of regularisation that suits the held-out rows."""
    if not fitted.count:
        return
    size, (variances, axes) = fitted.inputs, fitted.axes()
    projected, tried = axes.T @ fitted.covariance[:size, size:], []
    for strength in STRENGTHS if held_out.count else STRENGTHS[-2:]:
        weight = axes @ (projected / (variances + strength)[:, None])
        bias = fitted.mean[size:] - fitted.mean[:size] @ weight
        own = fitted.squared_errors(weight, bias)
        judged = held_out.squared_errors(weight, bias) if held_out.count else own
        tried.append(torch.cat([weight, torch.stack([bias, own.maximum(judged), judged])]))
    table = torch.stack(tried)
    best = table[table[:, -1].argmin(0), :, torch.arange(table.shape[2])].T
    least = LEAST_ERROR * fitted.covariance.diagonal()[size:].relu().sqrt()
    fit.weight.copy_(best[:size])
    fit.bias.copy_(best[size])
    fit.error.copy_(best[size + 1].sqrt().maximum(least))
