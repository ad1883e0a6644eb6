"""An exported document as JSON, YAML or CSV."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping

import yaml

from onnxrecipe.errors import FitError
from onnxrecipe.recipe.document import Json

# What a spreadsheet would run as a formula, or turn into a date or another number.
_NOT_TEXT = re.compile(r"\s*[=+\-@].*|[\t\r].*|(?![1-9]\d{0,14}$|0$)\d[\d.,/:eE%+\- ]*", re.DOTALL)


def _json(document: Json) -> str:
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def _yaml(document: Json) -> str:
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _csv(document: Json) -> str:
    if not isinstance(document, list) or not all(isinstance(record, dict) for record in document):
        raise FitError(
            "CSV needs a document that is a list of records", hint="Write JSON or YAML, or set `document: records`."
        )
    rows = [dict(_cells(record, "")) for record in document]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    csv.writer(text).writerows([map(_as_text, columns), *([row.get(column) for column in columns] for row in rows)])
    return text.getvalue()


def _cells(record: Mapping[str, Json], prefix: str) -> Iterator[tuple[str, Json]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{key}.")
        else:
            yield (prefix + key, json.dumps(value, ensure_ascii=False) if isinstance(value, list) else _as_text(value))


def _as_text(value: Json) -> Json:
    return f"'{value}" if isinstance(value, str) and _NOT_TEXT.fullmatch(value) else value


WRITERS: dict[str, Callable[[Json], str]] = {"json": _json, "yaml": _yaml, "yml": _yaml, "csv": _csv}
