"""A Griffe extension: in the API reference, the comment beside or above a field describes it."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import griffe


class CommentsDescribeFields(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: Any) -> None:
        if attr.docstring or not attr.parent or not attr.parent.is_class or not attr.lineno:
            return
        if comment := field_comment(attr.module.lines[: attr.endlineno], attr.lineno):
            attr.docstring = griffe.Docstring(comment, parent=attr)


def field_comment(source: Sequence[str], first_line: int) -> str:
    """Of the field that begins on ``first_line``, counted from 1, and ends ``source``."""
    lines = [line.strip() for line in source]
    if beside := re.search(r"  # (?!noqa|type:)(.*)", "\n".join(lines[first_line - 1 :])):
        return beside[1]
    above = takewhile(lambda line: line.startswith("# "), lines[first_line - 2 :: -1])
    return " ".join([line.removeprefix("# ") for line in above][::-1])
