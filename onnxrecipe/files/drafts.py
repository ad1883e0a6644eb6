"""Puts new files in the place of old ones, so that not even a kill leaves a model beside another run's weights.

The files are written into a hidden folder. Then the old ones move into that, the models first; and the new ones move
out, the models last. The next run in the folder undoes what a killed one has left half done, and removes its draft.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = ".onnxrecipe-draft-"
_NEW, _OLD_MODELS, _OLD_OTHERS = "new", "old models", "old others"
_STAMPS = "stamps.json"  # by which the new files are known, once they have moved out


class Draft:
    def __init__(self, folder: Path) -> None:
        self._folder, self._stack = folder, ExitStack()

    def __enter__(self) -> Draft:
        self._folder.mkdir(parents=True, exist_ok=True)
        recover(self._folder)
        with self._stack as stack, _locked(self._folder):
            self._root = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=self._folder))
            stack.enter_context(_locked(self._root))  # which tells other runs that this one is alive
            stack.callback(_discard, self._root)
            for name in (_NEW, _OLD_MODELS, _OLD_OTHERS):
                (self._root / name).mkdir()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def path_for(self, path: Path) -> Path:
        return self._root / _NEW / path.name

    def become(self, folder: Path) -> None:
        (self._root / _NEW).rename(folder)

    def put_in_place(self, paths: Sequence[Path], removed: Sequence[Path] = ()) -> None:
        """The last is a model, whatever its name."""
        with _locked(self._folder):
            try:
                if len(paths) > 1 or removed:
                    stamps = {path.name: _stamp(self.path_for(path)) for path in reversed(paths)}
                    (self._root / _STAMPS).write_text(json.dumps(stamps), encoding="utf-8")
                    for path in filter(os.path.lexists, [*removed, *reversed(paths)]):
                        is_model = path == paths[-1] or path.suffix == ".onnx"
                        path.replace(self._root / (_OLD_MODELS if is_model else _OLD_OTHERS) / path.name)
                for path in paths:
                    self.path_for(path).replace(path)
            except BaseException:
                _undo(self._root)
                raise


def recover(folder: Path) -> None:
    """Clear up after the runs that were killed while they wrote there."""
    with suppress(OSError), _locked(folder):
        for root in folder.glob(f"{_PREFIX}*"):
            with suppress(OSError), _locked(root, wait=False) as is_dead:
                if is_dead and not root.is_symlink():
                    _discard(root)


def _discard(root: Path) -> None:
    _undo(root)
    shutil.rmtree(root, ignore_errors=True)


def _undo(root: Path) -> None:
    """If not all of the new files have moved out. A model that someone has put there meanwhile stays."""
    folder = root.parent
    with suppress(FileNotFoundError, ValueError):
        stamps = dict(json.loads((root / _STAMPS).read_bytes()))
        if not any((root / _NEW).iterdir()) or any(each.is_symlink() for each in root.iterdir()):
            return
        for path, stamp in ((folder / Path(name).name, stamp) for name, stamp in stamps.items()):
            if os.path.lexists(path) and _stamp(path) == stamp:
                path.unlink()
        if not any(os.path.lexists(folder / old.name) for old in (root / _OLD_MODELS).iterdir()):
            for old in [*(root / _OLD_OTHERS).iterdir(), *(root / _OLD_MODELS).iterdir()]:
                old.replace(folder / old.name)


def _stamp(path: Path) -> list[int]:
    status = path.lstat()
    return [status.st_ino, status.st_mtime_ns]


@contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[bool]:
    """Gives whether it has the lock. Windows has none, and neither have some network drives."""
    with ExitStack() as stack:
        has_lock = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                handle = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
                has_lock = True
        yield has_lock
