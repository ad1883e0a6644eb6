"""Recipes from git: what pins a repository, where its files are kept, and that its recipes stay inside it."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

import platformdirs
from msgspec import Struct

from onnxrecipe.errors import InputError, gist
from onnxrecipe.lang.scope import Origin
from onnxrecipe.recipe.document import Item

_HOST = r"(\w[\w.~%+:-]*@)?(\w[\w.-]*|\[[0-9A-Fa-f:.]+\])"  # neither part can begin as an option of ssh does
_URL = re.compile(rf"(https|ssh)://{_HOST}(:\d+)?/\S+|file:///.+|\w[\w.-]*@\w[\w.-]*:[\w~/][^\s:]*")
_COMMIT = re.compile(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}")


def _cache() -> Path:
    return (platformdirs.user_cache_path("onnxrecipe", appauthor=False) / "git").resolve()


class Pin(Struct, frozen=True, order=True):
    """A repository at one revision."""

    url: str
    rev: str

    @property
    def is_commit(self) -> bool:
        return bool(_COMMIT.fullmatch(self.rev))

    @property
    def why_unpinned(self) -> str:
        return f'only a full commit hash pins a recipe, and "{self.rev}" is none'

    @property
    def shown_url(self) -> str:
        """Without a token or a password."""
        return re.sub(r"^https://[^/]*@", "https://", re.sub(r"^(ssh://[^/:]*):[^/]*@", r"\1@", self.url))

    @property
    def folder(self) -> Path:
        """Where its files are, once it has been fetched."""
        name = re.sub(r"[^\w-]", "_", re.split("[/:]", self.url.rstrip("/"))[-1].removesuffix(".git"), flags=re.ASCII)
        return _cache() / f"{name[:40]}-{hashlib.sha256(self.shown_url.encode()).hexdigest()[:12]}" / self.rev

    @property
    def seal(self) -> Path:
        """Holds the digest of the files as they were fetched."""
        return self.folder.with_name(f"{self.rev}.sha256")

    def is_intact(self) -> bool:
        """Whether it has been fetched, and none of its files was edited since."""
        try:
            return self.folder.is_dir() and self.seal.read_bytes() == digest(self.folder)
        except OSError:
            return False


def digest(folder: Path) -> bytes:
    total = hashlib.sha256()
    for path in sorted(each for each in folder.rglob("*") if each.is_symlink() or each.is_file()):
        content = os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()
        total.update(os.fsencode(path.relative_to(folder)) + b"\0" + hashlib.sha256(content).digest())
    return total.hexdigest().encode()


Fetch = Callable[[Pin], None]


def open_pin(item: Item, outer: Pin | None, fetch: Fetch | None) -> Pin:
    """The repository that `{git, rev}` names, in a recipe that comes from `outer`. Only `fetch` can get it."""
    url, rev = item["git"], item["rev"]
    if not _URL.fullmatch(url.text) or not url.text.isprintable():
        hint = "Write https://HOST/PATH, ssh://HOST/PATH, USER@HOST:PATH or file:///PATH."
        raise url.error(f'"{gist(url.text)}" is not an https, ssh or file URL', hint)
    if outer and url.text.startswith("file:") and not outer.url.startswith("file:"):
        raise url.error("a recipe from another machine cannot name a repository on this one")
    pin = Pin(url.text, rev.text.lower() if _COMMIT.fullmatch(rev.text) else rev.text)
    try:
        if fetch:
            fetch(pin)
    except InputError as error:
        error.place = error.place or rev.place
        raise
    if not pin.is_commit:
        hint = "For a branch or a tag, `onnxrecipe fetch RECIPE` prints the hash to paste."
        raise rev.error(pin.why_unpinned, hint)
    if not pin.folder.is_dir():
        hint = "Run `onnxrecipe fetch RECIPE` once. No other command uses the network."
        raise url.error(f"{pin.shown_url} has not been fetched at {pin.rev[:12]}", hint)
    if not pin.is_intact():
        hint = "`onnxrecipe fetch RECIPE` gets them again. To keep an edit, commit it to the repository."
        raise url.error(f"the files in {pin.folder} are not known to be those of that commit", hint)
    return pin


def root_of(path: Path) -> Path | None:
    """The folder of the fetched repository that holds `path`, if one does."""
    cache = _cache()
    parts = path.relative_to(cache).parts if path.is_relative_to(cache) else ()
    return cache.joinpath(*parts[:2]) if len(parts) >= 2 else None


def named_by(item: Item, folder: Path) -> Path:
    """The file that `item` names, in a recipe in `folder`. For a fetched one, a parameter counts from who gave it."""
    if root_of(folder) is None or not (item.origin is Origin.USER or isinstance(item.origin, Path)):
        return confined(folder, item.text)
    return confined(item.origin, item.text) if isinstance(item.origin, Path) else Path(item.text)


def confined(folder: Path, name: str | Path) -> Path:
    """The file that a recipe in `folder` names. From a fetched repository, neither `..` nor a symlink leads out."""
    root = root_of(folder)
    if root is None:
        return folder / name
    try:
        path = (folder / name).resolve()
    except (OSError, RuntimeError, ValueError):  # a loop of symlinks, or a name that no file can have
        raise InputError(f'"{name}" cannot be read') from None
    if not path.is_relative_to(root):
        raise InputError(f'"{name}" lies outside the repository, and a fetched recipe can read only its own')
    return path
