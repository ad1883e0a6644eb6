"""The record, in a model's metadata, of the recipes that were applied to it."""

from __future__ import annotations

import json
from typing import Any

from onnxrecipe.graph.model import Model

KEY = "onnxrecipe.applied"


def entries(model: Model) -> list[dict[str, Any]]:
    try:
        found = json.loads(model.ir.metadata_props.get(KEY, "[]"))
    except (ValueError, RecursionError):
        return []
    return [entry for entry in found if isinstance(entry, dict)] if isinstance(found, list) else []


def was_applied(model: Model, name: str) -> bool:
    """Whether a recipe of that name was applied, by itself or through `use`."""
    return any(
        entry.get("name") == name or (isinstance(entry.get("uses"), list) and name in entry["uses"])
        for entry in entries(model)
    )


def add(model: Model, entry: dict[str, Any]) -> None:
    model.ir.metadata_props[KEY] = json.dumps([*entries(model), entry], ensure_ascii=False)
