"""A strict YAML reader in which every value knows its place.

Scalars are read as YAML 1.2 reads them, so `1e-5` is a number and `on` is a word. They also keep
their source text, so that a tensor can be called 0473.
"""

from __future__ import annotations

import itertools
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import yaml
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe import limits
from onnxrecipe.errors import InputError, Mistakes, Place
from onnxrecipe.lang.scope import Origin
from onnxrecipe.lang.syntax import Source

_WORDS: dict[str, bool | float | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    ".inf": math.inf,
    "-.inf": -math.inf,
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,60})")
_FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")
_MERGE = "<<"
_LOOKALIKE = re.compile("[\xa0\u3000\uff1a]")  # of a space and of a colon

Loaded = TypeVar("Loaded")
Json: TypeAlias = "bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None"


class Item(Struct, frozen=True):
    """A scalar, a list of items or a map of items."""

    value: Any
    place: Place
    text: str = ""  # a scalar as it was written
    start: Place | None = None  # of that text, past its quote or its `|`
    key_place: Place | None = None  # of the key that it stands under
    given: bool = False  # parameters made it, so it is never code, and may have lost keys
    origin: Origin | Path | None = None  # of a parameter's value, if that is not the recipe itself

    @classmethod
    def of(cls, value: object, place: Place) -> Item:
        """An item for a value that came from a program."""
        if isinstance(value, dict):
            return cls({str(key): cls.of(each, place) for key, each in value.items()}, place)
        if isinstance(value, list | tuple):
            return cls([cls.of(each, place) for each in value], place)
        if hasattr(value, "tolist") and not isinstance(value, type):
            return cls.of(value.tolist(), place)
        if not isinstance(value, int | float | str | None):
            value = str(value)
        if value != value or (isinstance(value, int) and value.bit_length() > limits.INTEGER_BITS):
            raise InputError(f"a number here is no NaN, and has at most {limits.INTEGER_BITS} bits", place)
        return cls(value, place, str(value))

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return [item.plain() for item in self.value] if isinstance(self.value, list) else self.value

    def __getitem__(self, key: str) -> Item:
        item: Item = self.value[key]
        return item

    def get(self, key: str) -> Item | None:
        """The item under a key; None if it is absent or null."""
        item = self.value.get(key) if isinstance(self.value, dict) else None
        return None if item is None or item.value is None else item

    def load(self, key: str, loader: Callable[..., Loaded], *arguments: object) -> Loaded | None:
        """What `loader` makes of the item under a key; None if there is none."""
        item = self.get(key)
        return None if item is None else loader(item, *arguments)

    def option(self, key: str, default: Any = None) -> Any:
        item = self.get(key)
        return default if item is None else item.plain()

    def name(self, key: str) -> str | None:
        """The text under a key, even if it looks like a number."""
        item = self.get(key)
        return None if item is None else item.text

    def entries(self, key: str | None = None) -> dict[str, Item]:
        """This map, or the one under a key; empty if there is none."""
        item = self if key is None else self.get(key)
        return item.value if item is not None and isinstance(item.value, dict) else {}

    def listed(self, key: str | None = None) -> list[Item]:
        """This list, or the one under a key. A single item counts as a list of one."""
        item = self if key is None else self.get(key)
        return [] if item is None else item.value if isinstance(item.value, list) else [item]

    def names(self, key: str | None = None) -> list[str]:
        return [item.text for item in self.listed(key)]

    @property
    def source(self) -> Source:
        return Source(repr(self.plain()) if self.given else self.text, self.start or self.place)

    def error(self, message: str, hint: str = "") -> InputError:
        return InputError(message, self.place, hint=hint)


def parse(data: bytes | str, file: str, mistakes: Mistakes | None = None) -> Item:
    """A duplicate key goes into `mistakes`, if that is given, so that reading can go on."""
    try:
        text = yaml.reader.Reader(data).buffer.removesuffix("\0").removeprefix("\ufeff")
    except yaml.reader.ReaderError as error:
        hint = "The recipe comes first, then the model." if file.lower().endswith(".onnx") else "Save it as UTF-8."
        raise InputError(f"{file} is not a recipe: byte {error.position} is not text", hint=hint) from None
    reader = _Reader(text, file, mistakes or Mistakes())
    try:
        item = reader.document()
    except yaml.MarkedYAMLError as error:
        raise reader.syntax_error(error) from None
    if mistakes is None:
        reader.mistakes.raise_all()
    return item


def of_data(data: Mapping[str, object]) -> Item:
    """A recipe that a program has written. With no file to point into, a place is named as `recipe.steps[0]`."""
    counter = itertools.count()

    def item(value: object, path: str, depth: int) -> Item:
        place = Place(path, 1, 1)
        if depth > limits.NESTING or next(counter) > limits.YAML_VALUES:
            raise InputError(f"a recipe has at most {limits.YAML_VALUES:,} values, nested {limits.NESTING} deep")
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        if isinstance(value, Mapping):
            return Item({str(key): item(each, f"{path}.{key}", depth + 1) for key, each in value.items()}, place)
        if isinstance(value, list | tuple):
            return Item([item(each, f"{path}[{index}]", depth + 1) for index, each in enumerate(value)], place)
        if not isinstance(value, int | float | str | os.PathLike | None):
            raise InputError(f"a recipe holds maps, lists, text and numbers, and no {type(value).__name__}", place)
        return Item(None, place) if value is None else Item.of(value, place)

    return item(data, "recipe", 0)


class _Reader:
    def __init__(self, text: str, file: str, mistakes: Mistakes) -> None:
        self.file, self.mistakes = file, mistakes
        self.lines = re.split("\r\n|[\r\n\x85\u2028\u2029]", text)
        self.events: Iterator[Any] = yaml.parse(text, yaml.CSafeLoader)
        self.anchors: dict[str, tuple[Item, int, int]] = {}  # with its size and its depth
        self.size = self.deepest = 0

    def place(self, mark: Any) -> Place:
        return Place(self.file, mark.line + 1, mark.column + 1)

    def document(self) -> Item:
        next(self.events)
        if isinstance(next(self.events), yaml.StreamEndEvent):
            return Item(None, Place(self.file, 1, 1))
        item = self.item(next(self.events), 0)
        for event in self.events:
            if isinstance(event, yaml.CollectionStartEvent) or getattr(event, "value", None):
                raise InputError(
                    "a recipe is one YAML document, and a second one begins here", self.place(event.start_mark)
                )
        return item

    def item(self, event: Any, depth: int) -> Item:
        place, before = self.place(event.start_mark), self.size
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise InputError(f"the alias *{event.anchor} has no finished anchor before it", place)
            item, size, height = self.anchors[str(event.anchor)]
            self.grow(size, depth + height, place)
            return item
        outer, self.deepest = self.deepest, depth
        self.grow(1 + len(getattr(event, "value", "")) // 20, depth, place)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise InputError(
                f"a recipe has no YAML tags, such as {event.tag}", place, hint="Quote text that begins with !."
            )
        if isinstance(event, yaml.ScalarEvent):
            item = self.scalar(event, place)
        elif isinstance(event, yaml.SequenceStartEvent):
            item = Item(list(self.children(depth)), place)
        else:
            item = Item(self.mapping(list(self.children(depth))), place)
        if event.anchor:
            self.anchors[event.anchor] = (item, self.size - before, self.deepest - depth)
        self.deepest = max(outer, self.deepest)
        return item

    def grow(self, size: int, depth: int, place: Place) -> None:
        self.size, self.deepest = self.size + size, max(self.deepest, depth)
        if self.size > limits.YAML_VALUES:
            raise InputError(f"with its aliases expanded, the recipe has over {limits.YAML_VALUES:,} values", place)
        if depth > limits.NESTING:
            raise InputError(f"the recipe is nested more than {limits.NESTING} deep", place)

    def children(self, depth: int) -> Iterator[Item]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self.item(event, depth + 1)

    def scalar(self, event: Any, place: Place) -> Item:
        text, value = event.value, event.value
        if event.style in ("|", ">"):
            body = (line for line in self.lines[place.line :] if line.strip())
            indent = len(line := next(body, "")) - len(line.lstrip(" "))
            return Item(value, place, text, Place(self.file, place.line + 1, indent + 1))
        if event.style or event.tag:
            return Item(value, place, text, place.moved(0, 1))
        if text in _WORDS:
            value = _WORDS[text]
        elif _INTEGER.fullmatch(text):
            value = int(text)
        elif _FLOAT.fullmatch(text):
            value = float(text)
        return Item(value, place, text)

    def mapping(self, children: list[Item]) -> dict[str, Item]:
        entries: dict[str, Item] = {}
        merged: dict[str, Item] = {}
        for key, item in zip(children[::2], children[1::2], strict=True):
            if isinstance(key.value, list | dict):
                raise key.error("a key has to be text", "Quote text that begins with a bracket.")
            if key.text == _MERGE and all(isinstance(each.value, dict) for each in item.listed()):
                for each in item.listed():
                    merged = each.entries() | merged
            elif key.text in entries:
                first = entries[key.text].key_place or key.place
                self.mistakes.add(
                    key.error(
                        f'duplicate key "{key.text}"',
                        f"It is on line {first.line} too, and one of the two would be lost.",
                    )
                )
            else:
                entries[key.text] = replace(item, key_place=key.place)
        return merged | entries

    def syntax_error(self, error: yaml.MarkedYAMLError) -> InputError:
        place = self.place(error.problem_mark or error.context_mark)
        line = self.lines[place.line - 1] if place.line <= len(self.lines) else ""
        if "\t" in line[: place.column]:
            return InputError("there is a tab here, which YAML does not allow", place, hint="Indent with spaces.")
        for number, near in enumerate(self.lines[max(place.line - 2, 0) : place.line], max(place.line - 1, 1)):
            if found := _LOOKALIKE.search(near.partition("#")[0]):
                where, what = Place(self.file, number, found.start() + 1), unicodedata.name(found[0]).lower()
                return InputError(f"this is a {what}, which YAML does not read as it looks", where, hint="Retype it.")
        if line.startswith("```"):
            return InputError("this is a Markdown fence, and no part of a recipe", place, hint="Remove the line.")
        hint = ""
        if "mapping values" in str(error.problem):
            hint = 'Check the indentation; and quote text that holds ": ".'
        elif any(bracket in line for bracket in "[{\"'"):
            hint = "Quote an expression that begins with a bracket or a quote, or that stands inside [...]."
        context = (
            f" ({error.context}, from line {error.context_mark.line + 1})"
            if error.context and error.context_mark
            else ""
        )
        return InputError(f"this is not valid YAML: {error.problem}{context}", place, hint=hint)
