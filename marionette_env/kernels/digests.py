"""Digests of what a kernel is compiled from. Comments, docstrings and layout are no part of it."""

import ast
import dis
import hashlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import cache, partial
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core.typing.templates import builtin_registry

PACKAGE = Path(__file__).parent.parent
_LIBRARIES = {"llvmlite", "numba", "numpy", "torch", *sys.stdlib_module_names}
_EXTENDS_NUMBA = re.compile(
    rb"\b(lower_(builtin|cast|constant|[gs]etattr)|overload(_method|_attribute|\(operator))"
)
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


def digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def kernel_digest(function: Any) -> str:
    """Of the function, and of every function and constant that it names, however indirectly.

    It reads them from memory, as Numba does, so a file that is edited meanwhile cannot mislead it.
    """
    return digest(_Reader().read(function, ()))


def signature_digest(kind: Any) -> str:
    """Numba's own name for the type of a named tuple leaves out its fields."""
    members: Any = kind if isinstance(kind, tuple | types.BaseTuple) else getattr(kind, "args", ())
    fields = kind.fields if isinstance(kind, types.NamedTuple | types.NamedUniTuple) else ()
    return digest(str(kind), fields, [*map(signature_digest, members)])


@cache
def source_digest(package: Path = PACKAGE) -> str:
    """Of the files that teach Numba new types, which kernels use without naming them."""
    files = {path for path in package.rglob("*.py") if _EXTENDS_NUMBA.search(path.read_bytes())}
    trees: dict[Path, str] = {}
    while files := files - trees.keys():
        path = files.pop()
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            files.update(_imported_files(node, package))
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                node.body = node.body[ast.get_docstring(node, clean=False) is not None :]
        trees[path] = ast.dump(tree)
    return digest(sorted(trees.values()))


def _imported_files(node: ast.AST, package: Path) -> Iterator[Path]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        origin = getattr(node, "module", None)
        names = [f"{origin}.{each.name}" if origin else each.name for each in node.names]
        for first, *others in (name.split(".") for name in [*names, origin or ""]):
            path = package.joinpath(*others).with_suffix(".py")
            if first == PACKAGE.name and path.is_file():
                yield path


class _Reader:
    """Turns values into nested plain data."""

    def __init__(self) -> None:
        self.seen: dict[Any, int] = {}
        self.overloads: dict[int, list] = defaultdict(list)
        for function, kind in builtin_registry.globals:
            self.overloads[id(function)] += getattr(kind, "templates", ())

    def read(self, value: Any, names: tuple[str, ...]) -> Any:
        """Of a module or a class, only the attributes among ``names`` count."""
        if isinstance(value, FunctionType | ModuleType | type):
            return self._named(value, names)
        if isinstance(value, np.ndarray | np.generic):
            return str(value.dtype), value.shape, value.strides, digest(value.tobytes())
        if isinstance(value, tuple | list):
            return getattr(value, "_fields", ()), [self.read(each, names) for each in value]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, Mapping):
            return self.read(list(value.items()), names)
        if isinstance(value, partial):
            return self.read((value.func, value.args, value.keywords), names)
        if isinstance(value, Enum):
            return self.read((type(value), value.value), names)
        if hasattr(value, "__wrapped__"):  # a kernel, an intrinsic or a cached function
            return self.read((value.__wrapped__, getattr(value, "targetoptions", None)), names)
        if isinstance(value, BuiltinFunctionType):  # whose repr may hold an address
            return value.__module__, value.__qualname__
        return repr(value)

    def _named(self, value: Any, names: tuple[str, ...]) -> Any:
        if isinstance(value, FunctionType):
            names = ()
        if (value, names) in self.seen:
            return self.seen[value, names]
        self.seen[value, names] = len(self.seen)
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
        if module.partition(".")[0] in _LIBRARIES:
            return module, value.__name__
        if isinstance(value, FunctionType):
            return self._function(value)
        wanted = (*names, "_fields", "_field_defaults")
        attributes = {name: getattr(value, name) for name in wanted if hasattr(value, name)}
        return module, value.__name__, self.read(attributes, names)

    def _function(self, function: FunctionType) -> Any:
        instructions, names, global_names = _instructions(function.__code__)
        named = [function.__globals__.get(name) for name in global_names]
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        overloads = [
            (each._overload_func, each._jit_options)
            for each in self.overloads.get(id(function), ())
            if hasattr(each, "_overload_func")
        ]
        defaults = function.__defaults__, function.__kwdefaults__
        return instructions, self.read((named, enclosed, overloads, defaults), names)


@cache
def _instructions(code: CodeType) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """A digest of the code without its positions, the names in it, and those that are global."""
    every, names = list(dis.get_instructions(code)), code.co_names
    global_names = tuple(each.argval for each in every if each.opname == "LOAD_GLOBAL")
    steps: list[tuple[str, Any]] = []
    places = {}
    for each in every:
        places[each.offset] = len(steps)
        if each.opname in ("NOP", "EXTENDED_ARG"):
            continue
        if isinstance(each.argval, CodeType):
            argument, inner, inner_globals = _instructions(each.argval)
            names, global_names = names + inner, global_names + inner_globals
        elif isinstance(each.argval, frozenset):
            argument = repr(sorted(map(repr, each.argval)))
        elif each.opname == "KW_NAMES":  # which Python 3.11 does not look up
            argument = repr(code.co_consts[each.arg or 0])
        else:
            argument = each.argrepr or repr(each.argval)
        steps.append((each.opname, each.argval if each.opcode in _JUMPS else argument))
    steps = [(name, places[to] if isinstance(to, int) else to) for name, to in steps]
    counts = code.co_argcount, code.co_kwonlyargcount, code.co_flags
    return digest(steps, counts, code.co_varnames, code.co_freevars), names, global_names
