"""`test --junit`: the verdicts as JUnit XML, which CI systems show."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from onnxrecipe.commands.testing import Verdict
from onnxrecipe.files import writing
from onnxrecipe.report.terminal import safe

_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")  # beside what is unsafe in a terminal


def write(path: Path, verdicts: Sequence[Verdict]) -> None:
    root = ElementTree.Element("testsuites", name="onnxrecipe", attrib=_counts(verdicts))
    taken: dict[str, set[str]] = defaultdict(set)
    for recipe, group in itertools.groupby(verdicts, lambda verdict: verdict.recipe):
        own = list(group)
        suite = ElementTree.SubElement(root, "testsuite", name=_text([recipe]), attrib=_counts(own))
        for verdict in own:
            classname = _text([recipe])
            name = _unused(_text([verdict.name]), taken[classname])
            case = ElementTree.SubElement(suite, "testcase", classname=classname, name=name)
            if verdict.place:
                case.attrib |= {"file": _text([verdict.place.file]), "line": str(verdict.place.line)}
            if verdict.failures:
                failure = ElementTree.SubElement(case, "failure", message=_text(verdict.failures[:1]))
                failure.text = _text(verdict.failures)
            if verdict.unchecked:
                ElementTree.SubElement(case, "system-out").text = _text(verdict.unchecked)
    ElementTree.indent(root)
    writing.write({path: [ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"]})


def _unused(name: str, taken: set[str]) -> str:
    """Some CI systems keep only the first of two cases with one name."""
    numbered = (f"{name} ({number})" for number in itertools.count(2))
    found = next(each for each in itertools.chain([name], numbered) if each not in taken)
    taken.add(found)
    return found


def _counts(verdicts: Sequence[Verdict]) -> dict[str, str]:
    return {"tests": str(len(verdicts)), "failures": str(sum(bool(each.failures) for each in verdicts)), "errors": "0"}


def _text(lines: Iterable[str]) -> str:
    return "\n".join(_NOT_IN_XML.sub("\ufffd", safe(line)) for line in lines)
