"""Loads a recipe, and those that it uses. Every mistake that needs no model is reported here, all at once."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe import bundle, limits
from onnxrecipe.errors import InputError, Mistakes, at, did_you_mean, one_of
from onnxrecipe.lang import blocks, datafiles, definitions
from onnxrecipe.lang.scope import Definition, Scope
from onnxrecipe.lang.tree import Guard
from onnxrecipe.recipe import declarations, document, params, parts, repositories, schema
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.plan import FOLDER, Entry, Once, Part, Recipe, Step, final_step
from onnxrecipe.recipe.repositories import Fetch, Pin
from onnxrecipe.rewrite import conditions

VERSION = 1

Reference = str | Mapping[str, object]  # a bundled name or a path; or a recipe as a program has written it
_UNSAVED = Path("recipe")  # where such a recipe is taken to lie

_compiled: dict[str, Recipe] = {}


class Context(Struct):
    """What a step is given when it is loaded."""

    loader: Loader
    scope: Scope
    is_trusted: bool  # a bundled recipe as its tests have it, so there is no mistake to find in it
    used: list[Recipe] = []
    pins: set[Pin] = set()

    def use(self, item: Item) -> Recipe:
        """The recipe that `item` names, as `name` or `{recipe, with, git, rev}`. Its ops come into scope."""
        recipe = self._load(item, with_steps=True)
        self.scope = replace(self.scope, declared={**recipe.ops, **self.scope.declared})
        return recipe

    def use_rules(self, item: Item) -> Recipe:
        """As `use`, for a recipe that is never run. The bundled library is large, so a process compiles it once."""
        if item.text != bundle.LOWERINGS.name:
            return self.use(item)
        if item.text in _compiled:
            self.used.append(_compiled[item.text])
        else:
            _compiled[item.text] = self.use(item)
        return _compiled[item.text]

    def import_all(self, items: Sequence[Item], mistakes: Mistakes) -> None:
        """Their definitions and ops come into scope. A later release may add to a bundled file, so that gives way."""
        found: dict[str, tuple[Definition, Recipe]] = {}
        for item in items:
            with mistakes.catch():
                recipe = self._load(item, with_steps=False)
                self.scope.declared.update(recipe.ops)
                for name, definition in recipe.definitions.items():
                    other, home = found.setdefault(name, (definition, recipe))
                    if _is_bundled(home.path) and not _is_bundled(recipe.path):
                        found[name] = definition, recipe
                    elif not _is_bundled(recipe.path) and not home.path.samefile(recipe.path):
                        raise item.error(f"two imports define {name}: at {other.place}, and at {definition.place}")
                    elif home.path.samefile(recipe.path) and home.values != recipe.values:
                        raise item.error(
                            f"this file is imported twice, with different values, so {name} has two meanings"
                        )
        self.scope = replace(self.scope, definitions={name: each for name, (each, _) in found.items()})

    def _load(self, item: Item, with_steps: bool) -> Recipe:
        reference, folder = item.get("recipe") or item, self.scope.folder
        with at(reference.place):
            if item.get("git") or item.get("rev"):
                self.pins.add(pin := self.loader.open_repository(item, folder))
                path = _in_repository(pin, reference.text)
            else:
                path = bundle.names().get(reference.text) or _existing(
                    reference.text, repositories.named_by(reference, folder)
                )
            recipe = self.loader.load_file(path, written_in(folder, item.entries("with")), with_steps)
            self.used.append(recipe.require_steps() if with_steps else recipe)
        return recipe


def written_in(folder: Path, values: Mapping[str, Item]) -> dict[str, Item]:
    """Values for parameters, which a recipe in that folder gives."""
    return {name: replace(item, origin=item.origin or folder) for name, item in values.items()}


def _is_bundled(path: Path) -> bool:
    return path.parent in (bundle.RECIPES, bundle.DEFINITIONS, bundle.LOWERINGS)


LoadStep = Callable[[Item, Context], Step | Sequence[Part]]


def _existing(reference: str, path: Path) -> Path:
    """`path`, which is what a reference that is no bundled name stands for, if there is such a file."""
    names = bundle.names()
    try:
        if path.is_file():
            return path
        what = "is a folder, not a recipe" if path.is_dir() else "is neither a file nor a bundled recipe"
    except (OSError, ValueError):
        what = "cannot be read"
    stem = (
        reference.removesuffix(".yaml") if reference.startswith(f"{bundle.LOWERINGS.name}/") else Path(reference).stem
    )
    alike = [name for name in bundle.recipes() if len(stem) > 2 and stem.lower() in name]
    hint = f"Did you mean {' or '.join(alike[:4])}?" if alike else did_you_mean(stem, names)
    hint = f'The bundled one is called just "{stem}".' if stem in names else hint
    raise InputError(f'"{reference}" {what}', hint=hint or "`onnxrecipe list` shows the bundled recipes.")


def _in_repository(pin: Pin, name: str) -> Path:
    path = repositories.confined(pin.folder, name)
    if not os.path.isfile(path):  # noqa: PTH113, since Path.is_file raises for a name that is too long
        known = (each.relative_to(pin.folder).as_posix() for each in sorted(pin.folder.rglob("*.y*ml")))
        raise InputError(f'{pin.shown_url} has no file "{name}" at {pin.rev[:12]}', hint=one_of(name, known))
    return path


class Loader:
    def __init__(self, steps: Mapping[str, LoadStep], fetch: Fetch | None = None) -> None:
        self._steps, self._fetch = steps, fetch
        self._pins: dict[Path | None, Pin] = {}  # by folder
        self._open: list[tuple[Path, bool]] = []
        self._imported: dict[Path, Recipe] = {}
        self._loaded = 0
        self._bytes = 0

    def open_repository(self, item: Item, folder: Path) -> Pin:
        """The one that a recipe in `folder` names."""
        if not item.get("git") or not item.get("rev"):
            raise item.error("`git` and `rev` go together", "A repository is pinned by the full hash of a commit.")
        pin = repositories.open_pin(item, self._pins.get(repositories.root_of(folder)), self._fetch)
        self._pins[pin.folder] = pin
        return pin

    def load(self, reference: Reference, given: Mapping[str, object] | None) -> Recipe:
        """`given` holds values for the parameters. With None, required parameters need none."""
        if isinstance(reference, str):
            return self.load_file(
                bundle.names().get(reference) or _existing(reference, Path(reference)), given, with_steps=True
            )
        return self._compile(_UNSAVED, _of_this_version(document.of_data(reference)), given, True, Mistakes())

    def load_text(self, text: str, path: Path) -> Recipe:
        """As if it were saved there."""
        return self._compile(path, document.parse(text, str(path)), {}, True, Mistakes())

    def load_file(self, path: Path, given: Mapping[str, object] | None, with_steps: bool) -> Recipe:
        key, may_be_shared = (path.resolve(), with_steps), not with_steps and not given
        if may_be_shared and key[0] in self._imported:
            return self._imported[key[0]]
        if key in self._open:
            cycle = [*(each for each, _ in self._open[self._open.index(key) :]), path]
            verb = "use" if with_steps else "import"
            raise InputError(f"recipes {verb} each other in a cycle: {' -> '.join(each.name for each in cycle)}")
        self._loaded += 1
        if len(self._open) >= limits.USE_DEPTH or self._loaded > limits.RECIPES_USED:
            raise InputError(f"recipes may use {limits.RECIPES_USED} others in all, and {limits.USE_DEPTH} deep")
        self._open.append(key)
        try:
            mistakes = Mistakes()
            recipe = self._compile(path, self._read(path, mistakes), given, with_steps, mistakes)
        finally:
            self._open.pop()
        return self._imported.setdefault(key[0], recipe) if may_be_shared else recipe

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
        shown = path.relative_to(bundle.RECIPES.parent).as_posix() if _is_bundled(path) else path
        root = document.parse(data, str(shown), mistakes)
        if root.value is None:
            raise InputError(f"{path} is empty", hint="`onnxrecipe new NAME` writes a recipe to start from.")
        if not isinstance(root.value, dict):
            raise root.error("this is not a recipe: it has no `version` and no `steps`")
        return _of_this_version(root)

    def _compile(
        self, path: Path, written: Item, given: Mapping[str, object] | None, with_steps: bool, mistakes: Mistakes
    ) -> Recipe:
        header = {"version": Item.of(VERSION, written.place), "steps": Item([], written.place)}
        only_params = replace(
            written, value=header | {key: item for key, item in written.entries().items() if key == "params"}
        )
        is_sound = _is_bundled(path) and given is not None  # its tests have seen to that; `check` looks again
        declared = params.declared(only_params if is_sound else _validated(only_params, mistakes), mistakes)
        if declared.keys() != written.entries("params").keys():
            mistakes.raise_all()  # or each use of the parameter would be reported too
        with mistakes.catch():
            values = params.resolve(declared, given, path.stem)
            live = {
                key: params.substitute(item, values, mistakes)
                for key, item in written.entries().items()
                if key in ("import", "ops", "steps")
            }
            root = replace(written, value=written.value | live)
            root = root if is_sound and not given else _validated(root, mistakes)
            origins = {name: item.origin for name, item in values.items() if item.origin}
            plain = {name: item.plain() for name, item in values.items()}
            scope = Scope(plain, origins, matches=conditions.matches, folder=path.parent)
            context = Context(self, scope, is_trusted=is_sound and not given)
            own = _load_names(root, context, mistakes)
            entries = self.entries(root.listed("steps"), context, mistakes) if with_steps else []
        mistakes.raise_all()

        name = root.name("name") or path.stem
        if entries and root.option("once", False):
            entries.insert(0, Entry("once", root["once"].key_place or root.place, [Once(name, repr(plain))]))
        digest = hashlib.sha256(json.dumps([written.plain(), *(each.digest for each in context.used)]).encode())
        hashes = {file: datafiles.digest(file) for file in dict.fromkeys(scope.files)}
        digest.update(b"".join(hashes[file] for file in scope.files))
        own_files = scope.files if path is _UNSAVED else [path, *scope.files]
        return Recipe(
            name=name,
            path=path,
            description=(root.name("description") or "").strip(),
            params=declared,
            scope=context.scope,
            definitions=own,
            entries=entries,
            has_steps="steps" in root.entries(),
            tests=tuple(root.listed("tests")),
            strict=root.option("strict", False),
            warnings=list(dict.fromkeys([*scope.warnings, *(line for each in context.used for line in each.warnings)])),
            files=frozenset({*own_files, *(file for each in context.used for file in each.files)}),
            pins=frozenset(context.pins).union(*(each.pins for each in context.used)),
            digest=digest.hexdigest(),
        )

    def entries(self, steps: Sequence[Item], context: Context, mistakes: Mistakes) -> list[Entry]:
        entries: list[Entry] = []
        for item in steps:
            with mistakes.catch():
                keys = [key for key in item.entries() if key in self._steps]
                if len(keys) > 1:
                    raise InputError(
                        f"one step cannot be both {keys[0]} and {keys[1]}",
                        item[keys[1]].key_place,
                        hint='Begin each step with "- ".',
                    )
                if not item.given and item.entries().keys() <= {"when", "repeat", "accept_doubts"}:
                    raise item.error("this step does nothing", f"Give it one of: {', '.join(self._steps)}.")
                if last := final_step(entries):
                    what = "one that writes several models" if FOLDER in last[1] else "an export"
                    raise item.error(f"no step can follow {what}")
                when: tuple[Guard, ...] = ()
                with mistakes.catch():
                    when = parts.guards(item.listed("when"), context.scope)
                for key in keys:  # there is none if the key is unknown, or its value a null parameter
                    loaded = self._steps[key](item[key], context)
                    members = [loaded] if isinstance(loaded, Step) else loaded
                    place = item[key].key_place or item.place
                    repeat, accepts = item.option("repeat", False), item.option("accept_doubts", False)
                    entries.append(Entry(key, place, members, when, repeat, accept_doubts=accepts))
        return entries


def _of_this_version(root: Item) -> Item:
    version = root.get("version")
    if version is not None and type(version.value) is int and version.value > VERSION:
        raise version.error(
            f"the recipe is of version {version.value}, and this onnxrecipe reads version {VERSION}",
            "Upgrade onnxrecipe.",
        )
    return root


def _load_names(root: Item, context: Context, mistakes: Mistakes) -> Mapping[str, Definition]:
    """`import`, `define`, `let` and `ops`. Returns the recipe's own definitions.

    What is wrong with an import or a `def` stops the load, or each use would be reported too. Checking the definitions
    that nothing uses takes time, which is saved for a trusted file.
    """
    own: Mapping[str, Definition] = {}
    imports = Mistakes()
    context.import_all(root.listed("import"), imports)
    imports.raise_all()
    if define := root.get("define"):
        own, context.scope = definitions.define(define.source, context.scope, root.entries("ops"))
    if let := root.get("let"):
        blocks.add_recipe_let(let.source, context.scope)
    declarations.declare(root, context.scope, mistakes)
    with mistakes.catch():
        definitions.check(() if context.is_trusted else own.values())
    return own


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
