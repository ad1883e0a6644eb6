"""`diff`: compares two models by structure."""

from __future__ import annotations

from pathlib import Path

from onnxrecipe.diffing import differences
from onnxrecipe.graph import serialization


def diff(first: Path, second: Path) -> dict[str, list[differences.Line]]:
    return differences.diff(serialization.load(first), serialization.load(second))
