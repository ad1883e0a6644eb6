"""Loads a recipe, and those that it uses. Every mistake that needs no model is reported here, all at once."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnxrecipe import bundle, limits
from onnxrecipe.errors import InputError, Mistakes, at, did_you_mean
from onnxrecipe.lang import blocks
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.tree import Guard
from onnxrecipe.recipe import declarations, document, params, parts, schema
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.plan import Entry, Part, Recipe, Step, final_export

VERSION = 1


@dataclass
class Context:
    """What a step is given when it is loaded."""

    loader: Loader
    scope: Scope
    used: list[Recipe] = field(default_factory=list)

    def use(self, item: Item) -> Recipe:
        """The recipe that `item` names, as `name` or `{recipe: name, with: {...}}`. Its ops come into scope."""
        reference = item.get("recipe") or item
        with at(reference.place):
            recipe = self.loader.load(reference.text, item.entries("with"), self.scope.folder)
        self.used.append(recipe)
        self.scope = replace(self.scope, declared={**recipe.ops, **self.scope.declared})
        return recipe


LoadStep = Callable[[Item, Context], Step | Sequence[Part]]


def locate(reference: str, folder: Path | None = None) -> Path:
    """A bare word is a bundled recipe; anything else is a path, from `folder` if another recipe names it."""
    names, path = bundle.recipes(), (folder or Path()) / reference
    if reference in names:
        return names[reference]
    try:
        if path.is_file():
            return path
        what = "is a folder, not a recipe" if path.is_dir() else "is neither a file nor a bundled recipe"
    except (OSError, ValueError):
        what = "cannot be read"
    stem = Path(reference).stem
    hint = f'The bundled one is called just "{stem}".' if stem in names else did_you_mean(stem, names)
    raise InputError(f'"{reference}" {what}', hint=hint or "`onnxrecipe list` shows the bundled recipes.")


class Loader:
    def __init__(self, steps: Mapping[str, LoadStep]) -> None:
        self._steps = steps
        self._open: list[Path] = []
        self._loaded = 0
        self._bytes = 0

    def load(self, reference: str, given: Mapping[str, object] | None, folder: Path | None = None) -> Recipe:
        """`given` holds values for the parameters. With None, required parameters need none."""
        path = locate(reference, folder)
        if path.resolve() in self._open:
            cycle = [*self._open[self._open.index(path.resolve()) :], path]
            raise InputError(f"recipes use each other in a cycle: {' -> '.join(each.name for each in cycle)}")
        self._loaded += 1
        if len(self._open) >= limits.USE_DEPTH or self._loaded > limits.RECIPES_USED:
            raise InputError(f"recipes may use {limits.RECIPES_USED} others in all, and {limits.USE_DEPTH} deep")
        self._open.append(path.resolve())
        try:
            return self._compile(path, given)
        finally:
            self._open.pop()

    def _read(self, path: Path, mistakes: Mistakes) -> Item:
        try:
            with path.open("rb") as file:
                data = file.read(limits.RECIPE_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot read the recipe {path}: {error.strerror}") from None
        if path.suffix.lower() == ".onnx":
            raise InputError(f"{path} is a model, not a recipe", hint="The recipe comes first, then the model.")
        self._bytes += len(data)
        if self._bytes > limits.RECIPE_BYTES:
            raise InputError(
                f"{path} is too large: a recipe, with those that it uses, has at most {limits.RECIPE_BYTES:,} bytes"
            )
        root = document.parse(data, f"recipes/{path.name}" if path.parent == bundle.RECIPES else str(path), mistakes)
        if root.value is None:
            raise InputError(f"{path} is empty", hint="`onnxrecipe new NAME` writes a recipe to start from.")
        if not isinstance(root.value, dict):
            raise root.error("this is not a recipe: it has no `version` and no `steps`")
        version = root.get("version")
        if version is not None and type(version.value) is int and version.value > VERSION:
            raise version.error(
                f"the recipe is of version {version.value}, and this onnxrecipe reads version {VERSION}",
                "Upgrade onnxrecipe.",
            )
        return root

    def _compile(self, path: Path, given: Mapping[str, object] | None) -> Recipe:
        mistakes = Mistakes()
        written = self._read(path, mistakes)
        header = {"version": Item.of(VERSION, written.place), "steps": Item([], written.place)}
        only_params = replace(
            written, value=header | {key: item for key, item in written.entries().items() if key == "params"}
        )
        declared = params.declared(_validated(only_params, mistakes), mistakes)
        if declared.keys() != written.entries("params").keys():
            mistakes.raise_all()  # or each use of the parameter would be reported too
        with mistakes.catch():
            values = params.resolve(declared, given, path.stem)
            live = {
                key: params.substitute(item, values, mistakes)
                for key, item in written.entries().items()
                if key in ("ops", "steps")
            }
            root = _validated(replace(written, value=written.value | live), mistakes)
            scope = Scope({name: item.plain() for name, item in values.items()}, folder=path.parent)
            if let := root.get("let"):
                scope = blocks.with_recipe_let(let.source, scope)
            context = Context(self, scope)
            entries = self._entries(root, context, mistakes)
        mistakes.raise_all()

        digest = hashlib.sha256(json.dumps([written.plain(), *(each.digest for each in context.used)]).encode())
        for file in scope.files:
            with file.open("rb") as opened:
                digest.update(hashlib.file_digest(opened, "sha256").digest())
        return Recipe(
            name=root.name("name") or path.stem,
            path=path,
            description=(root.name("description") or "").strip(),
            params=declared,
            values=scope.params,
            ops=context.scope.declared,
            entries=entries,
            tests=tuple(root.listed("tests")),
            strict=root.option("strict", False),
            warnings=list(dict.fromkeys([*scope.warnings, *(line for each in context.used for line in each.warnings)])),
            files=frozenset({path, *scope.files, *(file for each in context.used for file in each.files)}),
            digest=digest.hexdigest(),
        )

    def _entries(self, root: Item, context: Context, mistakes: Mistakes) -> list[Entry]:
        context.scope = replace(context.scope, declared=declarations.declared(root, context.scope, mistakes))
        entries: list[Entry] = []
        for item in root.listed("steps"):
            with mistakes.catch():
                keys = [key for key in item.entries() if key in self._steps]
                if len(keys) > 1:
                    raise InputError(
                        f"one step cannot be both {keys[0]} and {keys[1]}",
                        item[keys[1]].key_place,
                        hint='Begin each step with "- ".',
                    )
                if not item.given and item.entries().keys() <= {"when", "repeat"}:
                    raise item.error("this step does nothing", f"Give it one of: {', '.join(self._steps)}.")
                if final_export(entries):
                    raise item.error("no step can follow an export")
                when: tuple[Guard, ...] = ()
                with mistakes.catch():
                    when = parts.guards(item.listed("when"), context.scope)
                for key in keys:  # there is none if the key is unknown, or its value a null parameter
                    loaded = self._steps[key](item[key], context)
                    members = [loaded] if isinstance(loaded, Step) else loaded
                    place = item[key].key_place or item.place
                    entries.append(Entry(key, place, members, when, item.option("repeat", False)))
        return entries


def _validated(root: Item, mistakes: Mistakes) -> Item:
    """`root` without the steps, rules and declarations that break the schema, so that the rest can be compiled."""
    broken = set()
    for error, path, harmless in schema.violations(root):
        mistakes.add(error)
        if not harmless:
            # A path is like steps, 0, rewrite, 2, match. Where a step holds a list, only that one member goes.
            is_member = path[:1] == ("steps",) and len(path) > 3 and isinstance(path[3], int)
            broken.add(path[: 4 if is_member else 2])

    def without(item: Item, path: tuple[str | int, ...]) -> Item:
        if isinstance(item.value, dict):
            return replace(
                item,
                value={
                    key: without(each, (*path, key)) for key, each in item.value.items() if (*path, key) not in broken
                },
            )
        if isinstance(item.value, list):
            return replace(
                item,
                value=[
                    without(each, (*path, index))
                    for index, each in enumerate(item.value)
                    if (*path, index) not in broken
                ],
            )
        return item

    return without(root, ()) if broken else root
