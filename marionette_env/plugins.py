"""Finds a user's dynamics, painter, task or rule by a name such as "my_package.models:GRU"."""

import inspect
import os
import re
import sys
from collections.abc import Collection
from importlib import import_module
from operator import attrgetter
from traceback import walk_tb
from typing import Any

REMEDY = "Write module:name, for a module that is installed or under the working directory."
_named_packages: set[str] = set()


def names_code(text: object) -> bool:
    """Whether ``text`` has the form "module:name"."""
    return isinstance(text, str) and re.fullmatch(r"[\w./\\-]+:[\w.]+", text) is not None


def search_working_directory() -> None:
    """For modules. Python does that for a script, and not for the `marionette` command."""
    if not {"", os.getcwd()} & set(sys.path):
        sys.path.append(os.getcwd())


def refuse_unasked(source: object, names: Collection[str], allow_import: bool) -> None:
    """``names`` is the code that the stored ``source`` names, and the user has not."""
    if names and not allow_import:
        raise ValueError(
            f"{source} names code to import: {', '.join(sorted(names))}. Importing runs that code. "
            "If you trust it, add --allow-import, or in Python allow_import=True."
        )


def find(kind: str, text: str) -> Any:
    """What ``text`` names. Its module is imported, which runs it."""
    module, _, name = text.partition(":")
    if module.endswith(".py") or not all(map(str.isidentifier, module.split("."))):
        raise ValueError(f"Cannot import the {kind} {text!r}: it looks like a path. {REMEDY}")
    search_working_directory()
    _named_packages.add(module.partition(".")[0])
    try:
        return attrgetter(name)(import_module(module))
    except Exception as error:
        cause, remedy = f"{type(error).__name__}: {error}", "Correct that module."
        remedy = remedy if isinstance(error, SyntaxError) or from_users_code(error) else REMEDY
        raise ValueError(f"Cannot import the {kind} {text!r} ({cause}). {remedy}") from error


def from_users_code(error: BaseException) -> BaseException | None:
    """``error`` or its cause, if that was raised in or through a module that a user named."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    if any(module.partition(".")[0] in _named_packages for module in modules):
        return error
    return error.__cause__ and from_users_code(error.__cause__)


def build(kind: str, text: str, found: Any) -> Any:
    """Calls a class or function with no arguments. Any other object is used as it is."""
    if not (inspect.isclass(found) or inspect.isroutine(found)):
        return found
    try:
        return found()
    except Exception as error:
        raise ValueError(
            f"Cannot make the {kind} {text!r} ({type(error).__name__}: {error}). Name an object, "
            "or a class or function that can be called with no arguments."
        ) from error


def resolve(kind: str, given: Any) -> Any:
    """The object that ``given`` is, or names."""
    if inspect.isclass(given):
        name = given.__name__
        raise ValueError(f"Got the class {name} as the {kind}. Give an object: {name}().")
    return build(kind, given, find(kind, given)) if names_code(given) else given
