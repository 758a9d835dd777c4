"""Lists what a release's manual shows, and finds what of that no longer works.

``names`` has each import path, with its shown members and the arguments of what can be called.
``flags`` has each way of writing a command's flags, and ``examples`` the command lines in the text.
"""

import argparse
import ast
import contextlib
import inspect
import json
import pkgutil
import re
import shlex
from collections import defaultdict
from inspect import Parameter
from pathlib import Path

from marionette_env.cli.main import build_parser
from marionette_env.configs import DEFAULT_PRESETS, preset_names

PINNED = Path(__file__).with_name("manual.json")
ITSELF = "()"  # stands among a name's members for a call of the name
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def pin(checkout):
    """``checkout`` is of the installed release, and `make docs` has built its site."""
    pages = [checkout / "README.md", *sorted(checkout.glob("docs/**/*.md"))]
    text = "\n".join(page.read_text() for page in pages).replace("\\\n", " ")
    site = "".join(page.read_text() for page in checkout.glob("build/site/reference/**/*.html"))
    assert site, "Run `make docs` first."
    lines = re.findall(r"^marionette (.*)", text, re.MULTILINE)
    examples = sorted({shlex.join(shlex.split(line, comments=True)) for line in lines})
    parts = {"names": shown_names(text, site), "flags": flags(build_parser())}
    parts["presets"] = {kind: preset_names(kind) for kind in DEFAULT_PRESETS}
    entries = {
        part: ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in each.items())
        for part, each in parts.items()
    }
    tables = "".join(f'"{part}": {{\n{rows}\n}},\n' for part, rows in entries.items())
    PINNED.write_text(f'{{\n{tables}"examples": {json.dumps(examples, indent=0)}\n}}\n')


def shown_names(text, site):
    paths = set(re.findall(r"\bmarionette_env(?:\.\w+)+", text))
    for module, names in re.findall(r"from (marionette_env[\w.]*) import (.*)", text):
        paths |= {f"{module}.{name}" for name in names.split(", ")}
    paths |= set(re.findall(r'<h\d id="(marionette_env[\w.]+)"', site))
    shown = defaultdict(dict)
    for path in sorted(paths):
        owner, _, member = path.rpartition(".")
        if inspect.isclass(kind := pkgutil.resolve_name(owner)):
            shown[owner][member] = signature_text(getattr(kind, member, None))
        elif not inspect.ismodule(value := pkgutil.resolve_name(path)):
            shown[path][ITSELF] = signature_text(value)
    return shown


def signature_text(value):
    """None unless the package defines the call. A default that is no literal becomes ``...``."""
    function = value.__init__ if inspect.isclass(value) else value
    is_own = str(getattr(function, "__module__", "")).startswith("marionette_env")
    if not inspect.isroutine(function) or not is_own:
        return None
    plain = [
        each.replace(annotation=each.empty, default=literal(each.default))
        for each in inspect.signature(value).parameters.values()
    ]
    return str(inspect.Signature(plain)).replace("Ellipsis", "...")


def literal(default):
    with contextlib.suppress(ValueError, SyntaxError):
        return default if default is Parameter.empty else ast.literal_eval(repr(default))
    return ...


def flags(parser):
    """By command: each flag with each of its choices, or with X for any value."""
    found, forms = {}, []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                found |= flags(command)
            continue
        values = [""] if action.nargs == 0 else [*(action.choices or ["X"])]
        values += ["X X"] * (action.nargs in ("+", "*"))
        names = [name for name in action.option_strings if name not in ("-h", "--help")]
        forms += [f"{name} {value}".strip() for name in names for value in values]
    return found | {parser.prog: forms}


def breaks(manual):
    """Names each thing in ``manual`` that no longer works."""
    for path, members in manual["names"].items():
        yield from name_breaks(path, members)
    present = flags(parser := build_parser())
    for command, forms in manual["flags"].items():
        for form in forms:
            flag, *values = form.split()
            if not {form, " ".join([flag, *"X" * len(values)])} & {*present.get(command, ())}:
                yield f"{command} {flag}"
    for kind, names in manual["presets"].items():
        yield from (f"preset {kind}/{name}" for name in names if name not in preset_names(kind))
    for example in manual["examples"]:
        try:
            parser.parse_args(shlex.split(example))
        except SystemExit:
            yield f"marionette {example}"


def name_breaks(path, members):
    try:
        value = pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        yield path
        return
    for member, signature in members.items():
        name = path if member == ITSELF else f"{path}.{member}"
        if member != ITSELF and not has_member(value, member):
            yield name
        elif signature:
            function = value if member == ITSELF else getattr(value, member)
            yield from (f"{name}({each})" for each in argument_breaks(signature, function))


def has_member(kind, name):
    """A field, or an attribute that the constructor sets, is not on the class."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("marionette_env")]
    return hasattr(kind, name) or any(
        name in inspect.get_annotations(base)
        or re.search(rf"self\.{name}\b.* = ", inspect.getsource(base))
        for base in own
    )


def argument_breaks(signature, function):
    """Released arguments keep their names, places and defaults. New ones are optional."""
    old = inspect.signature(eval(f"lambda {signature[1:-1]}: None")).parameters
    new = inspect.signature(function).parameters
    kinds = {each.kind for each in new.values()}
    for place, (name, was) in enumerate(old.items()):
        now = new.get(name)
        if was.kind in VARIADIC:
            is_kept = was.kind in kinds
        elif now is None:
            is_kept = False
        else:
            is_placed = now.kind == was.kind and [*new].index(name) == place
            has_default = was.default == literal(now.default) or was.default is was.empty
            is_kept = has_default and (is_placed or was.kind == was.KEYWORD_ONLY)
        if not is_kept:
            yield name
    for name, now in new.items():
        if name not in old and now.default is now.empty and now.kind not in VARIADIC:
            yield name
