"""The rules of docs/architecture.md that import-linter cannot see."""

import re

from support import ROOT


def test_the_package_knows_no_model_and_no_target():
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "onnxrecipe").rglob("*.py"))
    assert not re.findall("pimcomp|op_conv|mobilenet|yolo", sources, re.IGNORECASE)
