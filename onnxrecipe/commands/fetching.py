"""`fetch`: brings the repositories that recipes name into the user's cache. Nothing else uses the network.

Files are written straight from git's objects. With no checkout, no hook, filter or submodule can come into play.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, NamedTuple

from onnxrecipe import limits
from onnxrecipe.errors import InputError, gist, some
from onnxrecipe.recipe import repositories
from onnxrecipe.recipe.loader import Loader
from onnxrecipe.recipe.repositories import Pin
from onnxrecipe.steps import STEPS

_GIT = ["git", "-c", f"core.hooksPath={os.devnull}", "-c", "transfer.fsckObjects=true", "-c", "maintenance.auto=false"]
# In a hook of the user's own repository, these would point git at that one.
_OF_ANOTHER_REPOSITORY = "GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_OBJECT_DIRECTORY GIT_SHALLOW_FILE"
_SYMLINK = "120000"
_LISTING_BYTES = 1_000  # that are read for each file of the limit


class _File(NamedTuple):
    mode: str
    blob: str
    size: int
    path: str


def fetch(recipe: str, params: Mapping[str, object] | None, tell: Callable[[Pin, bool], None]) -> None:
    """Load a recipe, fetching what it needs on the way. `tell` hears of each repository, and whether it is new."""

    def provide(pin: Pin) -> None:
        try:
            if not pin.is_commit:
                raise _unpinned(pin)
            if is_new := not pin.is_intact():
                _download(pin)
        except OSError as error:
            raise InputError(f"cannot fetch {pin.shown_url}: {error.strerror}: {error.filename}") from None
        tell(pin, is_new)

    Loader(STEPS, provide).load(recipe, params)


def _unpinned(pin: Pin) -> InputError:
    """All refs are listed, so that `rev` is never an argument of git."""
    with tempfile.TemporaryDirectory() as folder:
        listing = _git(pin, Path(folder), "ls-remote", "--", pin.url)
    refs = {name: commit for commit, _, name in (line.partition("\t") for line in listing.splitlines())}
    names = (f"{prefix}{pin.rev}{peeled}" for prefix in ("", "refs/tags/", "refs/heads/") for peeled in ("^{}", ""))
    commits = [refs[name] for name in names if name in refs]
    commits += [commit for commit in refs.values() if len(pin.rev) >= 4 and commit.startswith(pin.rev.lower())]
    if commits:
        return InputError(pin.why_unpinned, hint=f"It now stands for this one: rev: {commits[0]}")
    known = [
        name.split("/", 2)[2] for name in refs if name.startswith(("refs/heads/", "refs/tags/")) and "^" not in name
    ]
    return InputError(
        f"{pin.why_unpinned}, nor a branch or a tag of {pin.shown_url}", hint=f"It has: {some(known, 8)}."
    )


def _download(pin: Pin) -> None:
    """The files appear by one rename. If another fetch has been quicker, it has written the same."""
    pin.folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=pin.folder.parent, ignore_cleanup_errors=True) as draft:
        objects, files = Path(draft, "objects"), Path(draft, "files")
        objects.mkdir()
        _get_commit(pin, objects)
        _write(objects, _files(pin, objects), files)
        Path(draft, "seal").write_bytes(repositories.digest(files))
        Path(draft, "seal").replace(pin.seal)
        try:
            if pin.folder.is_dir() and not pin.is_intact():
                pin.folder.rename(Path(draft, "edited"))
            files.rename(pin.folder)
        except OSError:
            if not pin.is_intact():
                raise


def _get_commit(pin: Pin, objects: Path) -> None:
    hashes = [] if len(pin.rev) == 40 else ["--object-format=sha256"]  # git before 2.28 lacks the option
    _git(pin, objects, "init", "--quiet", "--bare", "--template=", *hashes)
    command = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"]
    try:
        _git(pin, objects, *command, "--depth=1", "--", pin.url, pin.rev)
    except InputError:  # some servers give only what a branch or a tag leads to
        _git(pin, objects, *command, "--", pin.url, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
    try:
        commit = _git(pin, objects, "rev-parse", "--verify", "--quiet", f"{pin.rev}^{{commit}}").strip()
    except InputError:
        raise InputError(f"{pin.shown_url} has no commit {pin.rev}", hint="Has it been pushed?") from None
    if commit != pin.rev:
        raise InputError(f"{pin.rev[:12]} is the hash of a tag", hint=f"Its commit is this one: rev: {commit}")


def _files(pin: Pin, objects: Path) -> list[_File]:
    """A small repository can describe a tree without end, so only so much of its listing is read."""
    most = limits.REPOSITORY_FILES * _LISTING_BYTES
    with _reading(objects, "ls-tree", "-r", "-l", "-z", pin.rev) as stream:
        listing = stream.read(most)
    if len(listing) == most or listing.count(b"\0") > limits.REPOSITORY_FILES:
        raise InputError(f"{pin.shown_url} has over {limits.REPOSITORY_FILES:,} files")
    files = []
    for line in listing.split(b"\0")[:-1]:
        about, _, path = os.fsdecode(line).partition("\t")
        mode, kind, blob, size = about.split()
        if PurePath(path).anchor or ".." in PurePath(path).parts:
            raise InputError(f'{pin.shown_url} has a file "{path}", which would lie outside it')
        if kind == "blob":  # and no submodule
            files.append(_File(mode, blob, int(size), path))
    if sum(file.size for file in files) > limits.REPOSITORY_BYTES:
        raise InputError(f"{pin.shown_url} has over {limits.REPOSITORY_BYTES:,} bytes of files")
    return files


def _write(objects: Path, files: Sequence[_File], root: Path) -> None:
    """Every folder is made first, so that nothing is ever written through a symlink."""
    for folder in {root, *((root / file.path).parent for file in files)}:
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile() as wanted:
        wanted.write("".join(f"{file.blob}\n" for file in files).encode())
        wanted.seek(0)
        with _reading(objects, "cat-file", "--batch", stdin=wanted) as stream:
            for file in files:
                _, data, end = stream.readline(), stream.read(file.size), stream.read(1)
                if end != b"\n":
                    raise InputError(f'git could not read "{file.path}"')
                if file.mode == _SYMLINK:
                    (root / file.path).symlink_to(os.fsdecode(data.partition(b"\0")[0]))
                else:
                    with (root / file.path).open("xb") as written:
                        written.write(data)
                    (root / file.path).chmod(0o444)


def _environment(folder: Path) -> dict[str, str]:
    if shutil.which("git") is None:
        raise InputError("`fetch` needs git, which is not installed")
    own = {name: text for name, text in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY.split()}
    return own | {"GIT_ALLOW_PROTOCOL": "https:ssh:file", "GIT_DIR": str(folder), "GIT_DEFAULT_HASH": "sha1"}


def _git(pin: Pin, folder: Path, *arguments: str) -> str:
    done = subprocess.run(
        [*_GIT, *arguments], env=_environment(folder), stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").replace(pin.url, pin.shown_url)
        raise InputError(f"cannot fetch {pin.shown_url}", details=[f"git says: {gist(said)}"])
    return done.stdout.decode(errors="replace")


@contextmanager
def _reading(folder: Path, *arguments: str, stdin: IO[bytes] | None = None) -> Iterator[IO[bytes]]:
    command, pipe, nowhere = [*_GIT, *arguments], subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, env=_environment(folder), stdin=stdin, stdout=pipe, stderr=nowhere) as process:
        assert process.stdout is not None
        try:
            yield process.stdout
        finally:
            process.kill()
