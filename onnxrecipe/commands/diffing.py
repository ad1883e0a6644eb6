"""`diff`: compares two models by structure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from onnxrecipe.diffing import differences, rules
from onnxrecipe.diffing.differences import Line
from onnxrecipe.graph import serialization
from onnxrecipe.spec import ops


@dataclass(frozen=True)
class Edit:
    """The same change, in one place or in many."""

    match: str
    replace: str
    nodes: Sequence[str]  # of the first model: the last one of each match


@dataclass(frozen=True)
class Diff:
    """What `diff` found. It counts as true if there are differences."""

    differences: Sequence[Line]
    edits: Sequence[Edit]
    _others: Sequence[Line] = field(repr=False)  # the differences that are in no edit

    @property
    def same(self) -> bool:
        return not self.differences

    def __bool__(self) -> bool:
        return not self.same


def diff(first: Path | onnx.ModelProto, second: Path | onnx.ModelProto) -> Diff:
    found = differences.compare(serialization.load(first), serialization.load(second))
    groups = list(filter(_is_clearer_as_a_rule, rules.groups(found.alignment)))
    covered = {node for group in groups for edit in group.edits for node in (*edit.old, *edit.new)}
    return Diff(
        differences=[line for line, _ in found.lines],
        edits=[Edit("\n".join(group.match), "\n".join(group.replace), group.ends) for group in groups],
        _others=[line for line, nodes in found.lines if covered.isdisjoint(nodes)],
    )


def _is_clearer_as_a_rule(group: rules.Group) -> bool:
    """If the same ops stand there, a line says best how a weight has changed, or one attribute."""
    old, new = (sorted(map(ops.key_of, nodes)) for nodes in (group.edits[0].old, group.edits[0].new))
    return old != new or (len(group.edits) > 1 and not group.lacks)
