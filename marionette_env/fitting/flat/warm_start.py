"""What a fit takes over from a world that was fitted to less of the data."""

from typing import Any

import torch

from marionette_env.flat.layout import Layout, Variable
from marionette_env.flat.network import TypedModel
from marionette_env.flat.world import FlatWorld

MOST_DRIFT = 2.0  # the factor by which a scale may be off and still be kept
MEASURED = {"mean", "scale", "change_scale", "low", "step"}


def kept_layout(found: Layout, earlier: FlatWorld | None) -> Layout:
    """The earlier one while it still describes the data, since the weights depend on its scales."""
    if not (earlier and (before := earlier.layout)):
        return found
    lists = {"variables", "actions"}
    old, new = ((*each.variables, *each.actions) for each in (before, found))
    is_alike = before.model_dump(exclude=lists) == found.model_dump(exclude=lists)
    return before if is_alike and len(old) == len(new) and all(map(_is_alike, old, new)) else found


@torch.no_grad()
def take_weights(model: TypedModel, earlier: FlatWorld, networks: list[str]) -> None:
    """Of each of the ``networks`` that has the same shapes. ``model`` has been calibrated."""
    modules, is_same = dict(earlier.model.named_modules()), earlier.layout == model.layout
    for name in networks:
        new: Any = model.get_submodule(name)
        old: Any = modules.get(name)
        if old is None or _shapes(old) != _shapes(new):
            continue
        for own, theirs in zip(new.parameters(), old.parameters(), strict=True):
            own.copy_(theirs)
        # The weights correct a first guess, so that stays too while its error is about the same.
        if is_same and name == "ending":
            new.usual.copy_(old.usual)
        elif is_same and hasattr(new, "linear"):
            errors = (each.linear.error.tolist() for each in (old, new))
            if all(map(_is_near, *errors)):
                new.linear.load_state_dict(old.linear.state_dict())


def _shapes(network: torch.nn.Module) -> list[torch.Size]:
    return [each.shape for each in network.parameters()]


def _is_near(first: float, second: float) -> bool:
    return max(first, second) <= MOST_DRIFT * min(first, second)


def _is_alike(old: Variable, new: Variable) -> bool:
    return (
        old.model_dump(exclude=MEASURED) == new.model_dump(exclude=MEASURED)
        and _is_near(old.scale, new.scale)
        and (old.is_exact or _is_near(old.change_scale, new.change_scale))
        and abs(old.mean - new.mean) <= MOST_DRIFT * old.scale
        and abs(old.step - new.step) <= 1e-5 * abs(old.step)
        and abs(old.low - new.low) <= 1e-3 * old.period
    )
