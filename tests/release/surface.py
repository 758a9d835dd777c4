"""Lists the public names, their members and arguments, and the command line's flags."""

import argparse
import dataclasses
import importlib
import inspect
import re

from marionette_env.cli.main import build_parser

PACKAGES = ("", ".agents.comparison", ".data", ".data.importers", ".exporters", ".rules")
PACKAGES += (".tasks", ".wrappers")
# Named by the docs or by stored files, though no __all__ has them.
OTHERS = {
    ".agents.features": ("ImageFeatures", "StandardisedFields"),
    ".agents.planner": ("Planner",),
    ".envs.rollouts": ("Rollouts",),
    ".envs.sb3": ("MarionetteVecEnv",),
    ".envs.settings": ("Settings",),
    ".envs.single": ("SingleMarionetteEnv",),
    ".state.world_state": ("Ledger",),
}


def parameters(function):
    """Each parameter's name, kind and default. None if ``function`` has no signature."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[p.name, p.kind.name, None if p.default is p.empty else text(p.default)] for p in found]


def text(value):
    return re.sub(r" at 0x\w+", "", repr(value))


def members(owner):
    own = [base for base in owner.__mro__ if base.__module__.startswith("marionette_env")]
    names = {name for base in own for name in vars(base)}
    names |= (
        {f.name for f in dataclasses.fields(owner)} if dataclasses.is_dataclass(owner) else {*()}
    )
    return sorted(name for name in names if not name.startswith(("_", "model_")))


def names():
    """By dotted name: the parameters of what can be called, and None for the rest."""
    exported = dict.fromkeys(PACKAGES) | OTHERS
    found = {}
    for path, chosen in exported.items():
        module = importlib.import_module(f"marionette_env{path}")
        for name in chosen or module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            if not getattr(value, "__module__", "").startswith("marionette_env"):
                found[full] = None
            elif not inspect.isclass(value):
                found[full] = parameters(value)
            else:
                found[full] = parameters(value.__init__)
                for member in members(value):
                    method = getattr(value, member, None)
                    found[f"{full}.{member}"] = (
                        parameters(method) if inspect.isroutine(method) else None
                    )
    return found


def flags(parser=None):
    """By command and flag: how many values it takes, its default, and its choices."""
    parser, found = parser or build_parser(), {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                found |= flags(command)
            continue
        for name in action.option_strings or [action.dest]:
            choices = action.choices and list(action.choices)
            found[f"{parser.prog} {name}"] = [action.nargs, str(action.default), choices]
    return found
