"""What a scorecard says of where its figures come from: the true world, the model and its data."""

import hashlib
import inspect
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.flat import FlatWorld
from marionette_env.worlds.folder import BUNDLED, load_world
from marionette_env.worlds.world import World

DEPTH = 4  # of attributes, lists and dicts in which a model's weights are looked for
MOST_ITEMS = 10_000  # in a list or dict that is searched


def true_world(world: World | FlatWorld) -> str:
    """The same for all models of one game or env, and different for any other."""
    if isinstance(world, FlatWorld):
        arguments = world.source.env_arguments
        return f"{world.source.env_id} {json.dumps(arguments, sort_keys=True)}".removesuffix(" {}")
    # Terrain and starts are those of the test split, so the manifest holds all that can differ.
    names = {_rules(load_world(name)): name for name in BUNDLED}
    return names.get(rules := _rules(world), f"the game {rules:.12}")


def _rules(world: World) -> str:
    rules = world.manifest.model_dump_json(
        exclude_defaults=True, exclude={"terrain_cell_size", "fields"}
    )
    return hashlib.sha256(rules.encode()).hexdigest()


def weights_of(*models: object) -> dict[str, Any]:
    """The hash of their torch modules' tensors, and their number of parameters.

    A model with no module has its plain tensors hashed and counted. With neither, both are None.
    """
    modules, loose = _parts(models)
    tensors = [each for module in modules for each in module.state_dict().values()] or loose
    counted = {id(each): each for module in modules for each in module.parameters()}.values()
    parameters = sum(each.numel() for each in counted or loose)
    return {"weights_hash": _digest(tensors) if tensors else None, "parameters": parameters or None}


def code_and_weights(*models: object) -> str:
    """Of a user's model, whose name outlasts an edit or a new fit. Give it in each of its forms."""
    modules, loose = _parts(models)
    digest = hashlib.sha256(f"{weights_of(*modules)}{_digest(loose)}".encode())
    for each in models:
        with suppress(TypeError, OSError):  # it has no file
            defined = each if inspect.isclass(each) or inspect.isroutine(each) else type(each)
            digest.update(Path(inspect.getfile(defined)).read_bytes())
    return digest.hexdigest()


def _parts(models: tuple[object, ...]) -> tuple[list[nn.Module], list[Tensor]]:
    found = {id(part): part for each in models for part in _search(each, DEPTH)}.values()
    return [x for x in found if isinstance(x, nn.Module)], [
        x for x in found if isinstance(x, Tensor)
    ]


def _search(holder: object, depth: int) -> Iterator[nn.Module | Tensor]:
    if isinstance(holder, nn.Module | Tensor):
        yield holder
        return
    inside: Any = getattr(holder, "__dict__", {}).values()
    if isinstance(holder, Mapping):
        inside = holder.values()
    elif isinstance(holder, list | tuple):
        inside = holder
    elif isinstance(holder, World | SkeletonEngine | type) or inspect.ismodule(holder):
        return
    if depth and len(inside) <= MOST_ITEMS:
        for each in inside:
            yield from _search(each, depth - 1)


def _digest(tensors: list[Any]) -> str:
    digest = hashlib.sha256()
    for each in filter(torch.is_tensor, tensors):
        digest.update(each.detach().cpu().flatten().contiguous().view(torch.uint8).numpy())
    return digest.hexdigest()
