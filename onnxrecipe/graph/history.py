"""The record, in a model's metadata, of the recipes that were applied to it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from onnxrecipe.graph import editor
from onnxrecipe.graph.model import Model

KEY = "onnxrecipe.applied"
MEMBER = "part"  # in a record: which of a run's several models this is


def entries(model: Model) -> list[dict[str, object]]:
    return parse(model.ir.metadata_props.get(KEY, "[]"))


def parse(text: str) -> list[dict[str, object]]:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return []
    return [entry for entry in found if isinstance(entry, dict)] if isinstance(found, list) else []


def was_applied(model: Model, name: str) -> bool:
    """Whether a recipe of that name was applied, by itself or through `use`."""
    return name in model.journal.recipes or any(
        entry.get("name") == name or (isinstance(uses := entry.get("uses"), list) and name in uses)
        for entry in entries(model)
    )


def set_entries(model: Model, records: Sequence[Mapping[str, object]]) -> None:
    if model.journal.leaves_record:
        editor.set_property(model, KEY, json.dumps(records, ensure_ascii=False))


def stop(model: Model) -> None:
    """A recipe has removed the record, so this run adds none."""
    model.journal.leaves_record = False
