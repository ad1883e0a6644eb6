"""Validation against schemas/recipe.schema.json, in the user's words."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from onnxrecipe import bundle
from onnxrecipe.errors import InputError, closest, gist, one_of
from onnxrecipe.recipe.document import Item

if TYPE_CHECKING:
    import jsonschema

_TYPE_WORDS = {
    "object": "a map",
    "array": "a list",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "null",
}
_QUOTED = r"-?(0|[1-9]\d*)(\.\d+)?|true|false"  # text like this can only have been in quotes
_PARAMETER = r"^\$\w+$"  # the schema lets an editor accept `$name` wherever a value goes


class Violation(NamedTuple):
    error: InputError
    path: tuple[str | int, ...]
    harmless: bool  # the rest of that part of the recipe can still be compiled


@cache
def _validator() -> jsonschema.protocols.Validator:
    import jsonschema  # slow to import, and a bundled recipe may not need it

    schema = json.loads(bundle.SCHEMA.read_bytes())
    base = jsonschema.Draft7Validator
    whole = base.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int)  # 2.0 is no dim
    validator = jsonschema.validators.extend(base, type_checker=whole)  # type: ignore[no-untyped-call]
    return cast("jsonschema.protocols.Validator", validator(schema))


def violations(root: Item) -> Iterator[Violation]:
    for error in _validator().iter_errors(root.plain()):
        item = root
        for part in error.absolute_path:
            item = item.value[part]
        path = tuple(error.absolute_path)
        if path[:1] == ("steps",) and len(path) == 2 and isinstance(item.value, str):
            form = f"use: {item.text}" if item.text in bundle.names() else f"{item.text}: {{}}"
            yield Violation(item.error(f"a step is a map, as in `- {form}`"), path, False)
            continue
        for mistake in _explain(
            error, item, next((f'"{part}"' for part in reversed(path) if isinstance(part, str)), "a recipe")
        ):
            yield Violation(mistake, path, error.validator == "additionalProperties")


def _explain(error: jsonschema.ValidationError, item: Item, subject: str) -> Iterator[InputError]:
    kind, rules = error.validator, cast("dict[str, Any]", error.schema)
    wanted, known = rules.get(str(kind), ()), list(rules.get("properties", ()))
    unknown = [key for key in item.entries() if key not in known]
    if kind in ("type", "pattern", "enum") and isinstance(item.value, str) and re.fullmatch(_QUOTED, item.text):
        yield item.error(f"{subject} cannot be the text {item.text}", "Write it without quotes.")
    elif kind == "additionalProperties":
        for key in unknown:
            hint = one_of(key, known)
            if item[key].value is None and not key.isidentifier():
                hint = "In {...}, YAML splits text at each comma; quote it."
            elif "use" in known and key in ("with", *bundle.names()):
                hint = f"Write `- use: {{recipe: {'NAME' if key == 'with' else key}, with: {{...}}}}`."
            yield InputError(f'unknown key "{key}"', item[key].key_place or item.place, hint=hint)
    elif kind == "required":
        meant = {closest(key, known): key for key in reversed(unknown)}
        for key in wanted:
            if key in item.entries():
                continue
            # A misspelt key is one mistake, not two. It is reported again here, to stop the compiling.
            typo = meant.get(key)
            if typo:
                yield InputError(f'unknown key "{typo}"', item[typo].key_place or item.place, hint=one_of(typo, known))
            else:
                yield item.error(f'{subject} needs the key "{key}"')
    elif kind == "type" or (kind == "pattern" and wanted == _PARAMETER):
        types = rules.get("type", [])
        types = [
            each
            for each in ([types] if isinstance(types, str) else types)
            if each != "string" or rules.get("pattern") != _PARAMETER
        ]
        if isinstance(item.value, dict | list):
            found = _TYPE_WORDS["object" if isinstance(item.value, dict) else "array"]
        else:
            found = "null" if item.value is None else gist(item.text or '""')
        hint = (
            'Quote code that holds ": ", or that begins with a bracket.'
            if "string" in types and isinstance(item.value, dict | list)
            else ""
        )
        yield item.error(f"{subject} takes {' or '.join(_TYPE_WORDS[each] for each in types)}, not {found}", hint)
    elif kind == "enum":
        choices = [str(each).lower() if isinstance(each, bool) else str(each) for each in wanted]
        yield item.error(f"{subject} cannot be {item.text or 'this'}", one_of(item.text, choices))
    elif kind in ("minItems", "minProperties", "minLength"):
        yield item.error(f"{subject} cannot be empty")
    elif kind in ("minimum", "exclusiveMinimum"):
        yield item.error(f"{subject} has to be {'at least' if kind == 'minimum' else 'over'} {wanted}, not {item.text}")
    else:
        yield item.error(f"{subject}: {gist(error.message)}")
