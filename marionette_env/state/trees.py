"""Row-wise operations on trees: nested dataclasses, dicts and tuples of tensors with a row axis."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Tree = TypeVar("Tree")
TORCH_GRAIN = 32768  # elements, past which torch shares an operation among threads


def map_tensors(function: Callable[..., Tensor], tree: Tree, *others: Tree) -> Tree:
    """Apply ``function`` to the matching tensors of trees with one structure."""
    result: Any
    if isinstance(tree, Tensor):
        result = function(tree, *others)
    else:
        branches = [_children(other) for other in others]
        result = {
            name: map_tensors(function, child, *(branch[name] for branch in branches))
            for name, child in _children(tree).items()
        }
        result = tuple(result.values()) if type(tree) is tuple else type(tree)(**result)
    return result


def named_tensors(tree: object, prefix: str = "") -> dict[str, Tensor]:
    """The tensors of a tree by dotted path."""
    if isinstance(tree, Tensor):
        return {prefix.removesuffix("."): tree}
    return {
        path: tensor
        for name, child in _children(tree).items()
        for path, tensor in named_tensors(child, f"{prefix}{name}.").items()
    }


def leaves(tree: object) -> list[Tensor]:
    if isinstance(tree, Tensor):
        return [tree]
    return [leaf for child in _children(tree).values() for leaf in leaves(child)]


def with_leaves(tree: Tree, tensors: Iterable[Tensor]) -> Tree:
    """The reverse of ``leaves``."""
    remaining = iter(tensors)
    return map_tensors(lambda _: next(remaining), tree)


def pop_branch(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Remove the tensors whose names start with ``prefix``, and return them without it."""
    names = [name for name in tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): tensors.pop(name) for name in names}


def take_rows(tree: Tree, rows: Any) -> Tree:
    return map_tensors(lambda tensor: tensor[rows], tree)


def clone(tree: Tree) -> Tree:
    return map_tensors(_clone, tree)


def copy_into(target: Tensor, source: Tensor) -> None:
    """Of the same type and shape."""
    if _would_wake_threads(source):
        as_numpy(target)[...] = as_numpy(source)
    else:
        target.copy_(source)


def copy_all(targets: Tree, sources: Tree) -> None:
    """On a GPU it takes one launch for each type."""
    pairs = defaultdict(list)
    matched = leaves(map_tensors(lambda _, source: source, targets, sources))
    for pair in zip(leaves(targets), matched, strict=True):
        pairs[pair[0].dtype].append(pair)
    for alike in pairs.values():
        torch._foreach_copy_([pair[0] for pair in alike], [pair[1] for pair in alike])


def to_host(tree: Tree) -> Tree:
    """In one copy, and so with one wait for the device."""
    tensors = leaves(tree)
    # The widest types go first, so that each begins at a multiple of its size.
    order = sorted(range(len(tensors)), key=lambda at: -tensors[at].element_size())
    # A slice of one element counts as contiguous whatever its stride, so that is given outright.
    flat = [tensors[at].contiguous().as_strided([tensors[at].numel()], [1]) for at in order]
    joined = torch.cat([each.view(torch.uint8) for each in flat])
    try:
        parts = joined.cpu().split([tensors[at].nbytes for at in order])
    except NotImplementedError:
        raise ValueError(
            "Tensors on device='meta' hold no data. Use gym.make_vec with output='torch'."
        ) from None
    for at, part in zip(order, parts, strict=True):
        # A view of a small part would keep the whole alive.
        part = part if 2 * len(part) > len(joined) else part.clone()
        tensors[at] = part.view(tensors[at].dtype).view(tensors[at].shape)
    return with_leaves(tree, tensors)


def as_numpy(tensor: Tensor) -> np.ndarray:
    """A view. NumPy has no bfloat16, so those come as their bits."""
    return (tensor.view(torch.int16) if tensor.dtype is torch.bfloat16 else tensor).numpy(
        force=True
    )


def from_numpy(array: np.ndarray, dtype: torch.dtype) -> Tensor:
    """The reverse of ``as_numpy``."""
    tensor = torch.from_numpy(array)
    return tensor if tensor.dtype is dtype else tensor.view(dtype)


def to_device(tree: Tree, device: torch.device | str) -> Tree:
    return map_tensors(lambda tensor: tensor.to(device), tree)


def where_rows(mask: Tensor, chosen: Tree, otherwise: Tree) -> Tree:
    """Rows of ``chosen`` where ``mask`` ``(rows,)`` is set, and of ``otherwise`` elsewhere."""

    def select(a: Tensor, b: Tensor) -> Tensor:
        return a if a is b else torch.where(mask.view(-1, *[1] * (a.dim() - 1)), a, b)

    return map_tensors(select, chosen, otherwise)


def may_be_set(mask: Tensor) -> bool:
    """False only if no entry is set. It does not ask a GPU, which would stall, or a tracer."""
    return not mask.is_cpu or torch.compiler.is_compiling() or bool(mask.any())


def _clone(tensor: Tensor) -> Tensor:
    if _would_wake_threads(tensor) and not tensor.requires_grad:
        return from_numpy(as_numpy(tensor).copy(), tensor.dtype)
    return tensor.clone()


def _would_wake_threads(tensor: Tensor) -> bool:
    """Torch's threads spin for a while after their work, and would take the kernels' cores."""
    return tensor.numel() > TORCH_GRAIN and tensor.is_cpu and not torch.compiler.is_compiling()


def _children(tree: object) -> dict[str, Any]:
    if type(tree) is tuple:
        return {str(at): child for at, child in enumerate(tree)}
    return tree if isinstance(tree, dict) else vars(tree)
