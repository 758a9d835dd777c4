"""How far what a perception network reads is from the truth."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from marionette_env.perception.filming import Film
from marionette_env.perception.network import FLAGS, NUMBERS
from marionette_env.perception.reader import Perception


def measure_errors(perception: Perception, films: Iterable[Film]) -> dict[str, Any]:
    """For each value of each field: its error, and that of the best constant guess on these frames.

    A number's is the mean absolute error. That of a flag or a choice is the share that is wrong.
    """
    pairs = [(perception.read(film.frames), film.labels) for film in films]
    labels, fields = torch.cat([labels for _, labels in pairs]), {}
    for name, (kind, _) in perception.fields.items():
        read = torch.cat([own[name] for own, _ in pairs]).cpu()
        true = labels[:, perception.network.places[name]]
        guess = true.median(0).values if kind == NUMBERS else true.mean(0)
        errors = (_errors(kind, each, true) for each in (read, guess.expand_as(true)))
        fields[name] = {"kind": kind, **dict(zip(("error", "constant"), errors, strict=True))}
    return {"frames": len(labels), "fields": fields}


def _errors(kind: str, read: Tensor, true: Tensor) -> list[float]:
    if kind == NUMBERS:
        return (read - true).abs().mean(0).tolist()
    if kind == FLAGS:
        return (read.round() != true).float().mean(0).tolist()
    return [float((read.argmax(1) != true.argmax(1)).float().mean())]
