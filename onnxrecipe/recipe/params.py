"""Parameters: their declarations, their values, and `$name` in the YAML."""

from __future__ import annotations

import json
import keyword
import re
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.errors import InputError, Mistakes, Place, gist, one_of
from onnxrecipe.lang.scope import Origin
from onnxrecipe.recipe import document
from onnxrecipe.recipe.document import Item, Json

# Each type, the Python types that it takes, and a value that stands in when `check` has none.
_TYPES: dict[str, tuple[tuple[type, ...], Json]] = {
    "int": ((int,), 1),
    "float": ((int, float), 1.0),
    "bool": ((bool,), False),
    "str": ((str, int, float, bool), "text"),
    "dim": ((int, str), 1),
    "list": ((list,), [1]),
    "map": ((dict,), {}),
}
_SYNONYMS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_REFERENCE = re.compile(r"\$(\w+)")


class Param(Struct, frozen=True):
    name: str
    type: str
    help: str
    default: Item | None  # None if the parameter is required
    choices: tuple[Json, ...]
    place: Place

    @property
    def shown_default(self) -> str:
        if self.default is None:
            return "required"
        return self.default.text if isinstance(self.default.value, str) else json.dumps(self.default.plain())

    def accept(self, item: Item) -> Item:
        """`item` as a value of this parameter."""
        if item.value is None:
            if self.default is not None and self.default.value is not None and self.type != "dim":
                raise item.error(f'the parameter "{self.name}" cannot be null')
            return item
        if type(item.value) not in _TYPES[self.type][0]:
            raise item.error(f'the parameter "{self.name}" is of type {self.type}, and got {item.text or item.plain()}')
        if self.type in ("str", "float"):
            item = replace(item, value=item.text if self.type == "str" else float(item.value))
        if self.choices and item.plain() not in self.choices:
            raise item.error(f'the parameter "{self.name}" cannot be {item.text}', one_of("", map(str, self.choices)))
        return item

    def read(self, given: object) -> Item:
        """Accept a value from the command line, or from a program. Text is read as the parameter's type."""
        try:
            if not isinstance(given, str) or (self.type == "str" and given != "null"):
                return self.accept(Item.of(given, self.place))
            text = given.strip()
            opening, closing = {"list": ("[", "]"), "map": ("{", "}")}.get(self.type, ("", ""))
            if text != "null" and not text.startswith(opening):
                text = opening + text + closing
            if self.type == "map":  # in a shell, {x:1} and x=1 are easier to type than YAML's {x: 1}
                text = re.sub(r"=|:(?=[\[-])|:(?=\w+\s*[,}])", ": ", text)
            return self.accept(document.parse(text, f"--set {self.name}"))
        except InputError as error:
            error.details.append(f"in --set {self.name}={gist(str(given)) if given != '' else ''}")
            error.place = None  # no line of the recipe is at fault
            raise


def declared(root: Item, mistakes: Mistakes) -> dict[str, Param]:
    params = {}
    for name, item in root.entries("params").items():
        default = item.entries().get("default")
        guessed = type(default.value).__name__ if default is not None and default.value is not None else "str"
        kind = item.option("type", {"dict": "map"}.get(guessed, guessed))
        kind, place = _SYNONYMS.get(kind, kind), item.key_place or item.place
        choices = item.names("choices") if kind == "str" else item.option("choices", ())
        params[name] = param = Param(name, kind, item.name("help") or "", default, tuple(choices), place)
        with mistakes.catch():
            if not name.isidentifier() or keyword.iskeyword(name):
                raise InputError(
                    f'"{name}" cannot name a parameter', place, hint="Use letters, digits and _, and no Python keyword."
                )
            params[name] = replace(param, default=default and param.accept(default))
    return params


def resolve(params: Mapping[str, Param], given: Mapping[str, object] | None, recipe: str) -> dict[str, Item]:
    """The value of each parameter. If `given` is None, required ones get a stand-in."""
    mistakes, values = Mistakes(), {}
    for name, value in (given or {}).items():
        with mistakes.catch():
            if name not in params:
                place = value.key_place if isinstance(value, Item) else None
                raise InputError(
                    f'{recipe} has no parameter "{name}"', place, hint=one_of(name, params) or "It has none at all."
                )
            if isinstance(value, Item):
                values[name] = params[name].accept(value)
            else:
                values[name] = replace(params[name].read(value), origin=Origin.USER)
    mistakes.raise_all()
    for name, param in params.items():
        if name not in values and param.default is None and given is not None:
            hint = f"Pass --set {name}=..." + (f" ({param.help})" if param.help else "")
            mistakes.add(InputError(f'the parameter "{name}" has no value', param.place, hint=hint))
        stand_in = Item.of((*param.choices, _TYPES[param.type][1])[0], param.place)
        values.setdefault(name, param.default or replace(stand_in, origin=Origin.STAND_IN))
    mistakes.raise_all()
    return {name: values[name] for name in params}


def substitute(item: Item, values: Mapping[str, Item], mistakes: Mistakes) -> Item:
    """Replace each `$name`. A key whose value becomes null is left out; a key that becomes null is empty."""

    def look_up(text: str, place: Place) -> Item | None:
        found = _REFERENCE.fullmatch(text)
        if found and found[1] not in values:
            mistakes.add(
                InputError(
                    f'unknown parameter "{text}"', place, hint=one_of(found[1], values) or "Declare it under `params`."
                )
            )
            return Item(None, place)
        return values[found[1]] if found else None

    if isinstance(item.value, list):
        return replace(item, value=[substitute(each, values, mistakes) for each in item.value])
    if isinstance(item.value, dict):
        entries = {}
        for key, each in item.value.items():
            named, new = look_up(key, each.key_place or each.place), substitute(each, values, mistakes)
            if new.value is not None or each.value is None:
                entries[key if named is None else "" if named.value is None else named.text] = new
        return replace(item, value=entries, given=len(entries) < len(item.value))
    if isinstance(item.value, str) and item.value.startswith("$$"):
        return replace(item, value=item.value[1:], text=item.text[1:])
    value = look_up(item.value, item.place) if isinstance(item.value, str) else None
    return item if value is None else replace(_moved(value, item.place), key_place=item.key_place)


def _moved(item: Item, place: Place) -> Item:
    value = item.value
    if isinstance(value, dict):
        value = {key: _moved(each, place) for key, each in value.items()}
    elif isinstance(value, list):
        value = [_moved(each, place) for each in value]
    return Item(value, place, item.text, given=True, origin=item.origin)
