"""A compiled kernel is used again exactly as long as what it was compiled from means the same."""

import importlib
import shutil
import sys
from collections import namedtuple

import numba
import pytest

from marionette_env.kernels.digests import PACKAGE, signature_digest, source_digest

FILES = {
    "sizes": """
from typing import NamedTuple
import numpy as np
SCALE, OFFSET, UNUSED = 2, 10, 0
TABLE = np.array([100, 200])
class Pair(NamedTuple):
    first: int
    second: int
""",
    "parts": """
from drawn_on import sizes
from drawn_on.sizes import SCALE, TABLE, Pair
from marionette_env.kernels.formulas import twin_of
from marionette_env.kernels.jit import helper, inlined, intrinsic

def shifted(value):
    raise NotImplementedError

twin_of(shifted)(lambda value: value + 1000)

@intrinsic
def emitted(_, value):
    return value(value), lambda context, builder, _, given: builder.add(given[0], given[0])

@helper
def part(value, extra=7, other=0):
    if value < 0:
        return 0
    return shifted(value * SCALE) + sizes.OFFSET + TABLE[1] + Pair(1, 3).second + extra - other

def in_torch():
    return "unused"
""",
    "whole": """
from drawn_on.parts import emitted, part
from marionette_env.kernels.jit import kernel

def made(step):
    return kernel(lambda value: part(value, other=1) + emitted(value) + step)

run = made(5)
""",
}
RESULT = 1236
HARMLESS = {
    "nothing": ("", ""),
    "comment": ("@helper", "# Why.\n\n\n@helper"),
    "docstring": ("    if value < 0:", '    """What."""\n    if value < 0:'),
    "layout": ("shifted(value * SCALE)", "shifted(\n        value\n        * SCALE,\n    )"),
    "line of the kernel": ("def made", "\n\ndef made"),
    "other function": ('"unused"', '"changed"'),
    "other constant": ("2, 10, 0", "2, 10, 1"),
}
TELLING = {
    "helper": ("+ extra", "- extra", -14),
    "constant": ("2, 10, 0", "3, 10, 0", 3),
    "attribute": ("2, 10, 0", "2, 11, 0", 1),
    "array": ("100, 200", "100, 201", 1),
    "field": ("first: int\n    second", "second: int\n    first", -2),
    "default": ("extra=7", "extra=8", 1),
    "keyword": ("other=1", "extra=1", -5),
    "twin": ("+ 1000", "+ 1001", 1),
    "intrinsic": ("builder.add", "builder.mul", 3),
    "closure": ("made(5)", "made(6)", 1),
    "options": ("@helper", "@inlined", 0),
}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """Runs an edited copy of the files. Gives the result, and whether the cache had the kernel."""
    shared = tmp_path_factory.mktemp("cache")

    def run(old="", new="", cache_dir=str(shared)):
        run.folder = folder = tmp_path_factory.mktemp("checkout") / "drawn_on"
        folder.mkdir()
        assert any(old in text for text in FILES.values())
        for name, text in FILES.items():
            (folder / f"{name}.py").write_text(text.replace(old, new))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(numba.config, "CACHE_DIR", cache_dir)
            patch.syspath_prepend(folder.parent)
            kernel = importlib.import_module("drawn_on.whole").run
        for name in [name for name in sys.modules if name.startswith("drawn_on")]:
            del sys.modules[name]
        return kernel(3), bool(kernel.stats.cache_hits)

    assert run() == (RESULT, False)
    return run


@pytest.mark.parametrize("edit", HARMLESS)
def test_a_kernel_is_kept_across_checkouts_and_edits_that_cannot_change_it(checkout, edit):
    assert checkout(*HARMLESS[edit]) == (RESULT, True)


@pytest.mark.parametrize("edit", TELLING)
def test_a_change_to_anything_that_a_kernel_draws_on_renews_it(checkout, edit):
    old, new, difference = TELLING[edit]
    assert checkout(old, new) == (RESULT + difference, False)


def test_without_a_shared_folder_kernels_are_kept_beside_their_source(checkout):
    assert checkout(cache_dir="") == (RESULT, False)
    assert len([*checkout.folder.glob("__pycache__/*.nbc")]) == 1


def test_the_order_of_an_arguments_fields_counts():
    kinds = [numba.typeof((0, namedtuple("Pair", fields)(1, 2))) for fields in ("a b", "b a")]
    assert signature_digest((kinds[0],)) != signature_digest((kinds[1],))


def test_a_change_to_the_types_that_numba_is_taught_renews_every_kernel(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "copy", ignore=shutil.ignore_patterns("worlds"))
    (copy / "engine/deeper").mkdir()
    (copy / "engine/deeper/sizes.py").write_text("SIZE = 1")
    (copy / "engine/deeper/kinds.py").write_text(
        "from numba.extending import lower_builtin\nfrom marionette_env.engine.deeper import sizes"
    )

    def renews(name, line):
        before = source_digest.__wrapped__(copy)
        (copy / name).write_text(f"{line}\n{(copy / name).read_text()}")
        return source_digest.__wrapped__(copy) != before

    for name in ("kernels/structs", "kernels/lanes", "engine/deeper/kinds", "engine/deeper/sizes"):
        assert not renews(f"{name}.py", "# Why.\n")
        assert renews(f"{name}.py", "EDITED = True")
    assert not renews("engine/deeper/sizes.py", '"""What."""')
    assert not renews("engine/settings.py", "EDITED = True")
