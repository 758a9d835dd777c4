"""A Griffe extension: in the API reference, the comment beside or above a field describes it."""

import re
from itertools import takewhile
from typing import Any

import griffe


class CommentsDescribeFields(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: Any) -> None:
        if attr.docstring or not attr.parent or not attr.parent.is_class or not attr.lineno:
            return
        lines = [line.strip() for line in attr.module.lines[: attr.endlineno]]
        if beside := re.search(r"  # (?!noqa|type:)(.*)", lines[-1]):
            comment = [beside[1]]
        else:
            above = takewhile(lambda line: line.startswith("# "), lines[attr.lineno - 2 :: -1])
            comment = [line.removeprefix("# ") for line in above][::-1]
        if comment:
            attr.docstring = griffe.Docstring(" ".join(comment), parent=attr)
