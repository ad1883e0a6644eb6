"""Puts new files in the place of old ones, so that not even a kill leaves a model beside another run's weights.

The files are written into a hidden folder. Then the old ones move into that, the model first; and the new ones move
out, the model last. The next run in the folder undoes what a killed one has left half done, and removes its draft.
"""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = ".onnxrecipe-draft-"
_NEW, _OLD_MODEL, _OLD_OTHERS = "new", "old model", "old others"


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
            for name in (_NEW, _OLD_MODEL, _OLD_OTHERS):
                (self._root / name).mkdir()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def path_for(self, path: Path) -> Path:
        return self._root / _NEW / path.name

    def put_in_place(self, paths: Sequence[Path]) -> None:
        """The model is the last."""
        *others, model = paths
        with _locked(self._folder):
            try:
                for path in [model, *others] if others else ():
                    if os.path.lexists(path):
                        path.replace(self._root / (_OLD_MODEL if path is model else _OLD_OTHERS) / path.name)
                for path in paths:
                    self.path_for(path).replace(path)
            except BaseException:
                if self.path_for(model).exists():
                    for path in (each for each in others if not self.path_for(each).exists()):
                        path.unlink()
                    _restore(self._root)
                raise


def recover(folder: Path) -> None:
    """Clear up after the runs that were killed while they wrote there."""
    with suppress(OSError), _locked(folder):
        for root in folder.glob(f"{_PREFIX}*"):
            with suppress(OSError), _locked(root, wait=False) as is_dead:
                if is_dead and not root.is_symlink():
                    _discard(root)


def _discard(root: Path) -> None:
    with suppress(FileNotFoundError):
        if any(not os.path.lexists(root.parent / old.name) for old in (root / _OLD_MODEL).iterdir()):
            _restore(root)
    shutil.rmtree(root, ignore_errors=True)


def _restore(root: Path) -> None:
    for backups in (root / _OLD_OTHERS, root / _OLD_MODEL):
        for old in backups.iterdir() if not backups.is_symlink() else ():
            old.replace(root.parent / old.name)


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
