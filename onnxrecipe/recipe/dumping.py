"""From the data of a recipe to its text, in the style of the bundled ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import yaml

# A map with one of these keys takes a line for each. Any other goes onto one line.
_ON_LINES = "version use target avoid match model rewrite prepend append nodes shapes extract rename reorder"


def text(data: Mapping[str, object]) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    def represent_mapping(self, tag: str, mapping: Any, flow_style: bool | None = None) -> yaml.MappingNode:
        return super().represent_mapping(tag, mapping, mapping.keys().isdisjoint(_ON_LINES.split()))

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> yaml.SequenceNode:
        is_short = all(isinstance(each, int) or (isinstance(each, str) and each.isidentifier()) for each in sequence)
        return super().represent_sequence(tag, sequence, is_short)
