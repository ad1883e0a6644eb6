"""`diff`: compares two models by structure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnxrecipe.diffing import differences
from onnxrecipe.diffing.differences import Line
from onnxrecipe.graph import serialization


@dataclass(frozen=True)
class Diff:
    """What `diff` found. It counts as true if there are differences."""

    differences: Sequence[Line]

    @property
    def same(self) -> bool:
        return not self.differences

    def __bool__(self) -> bool:
        return not self.same


def diff(first: Path | onnx.ModelProto, second: Path | onnx.ModelProto) -> Diff:
    return Diff(differences.diff(serialization.load(first), serialization.load(second)))
