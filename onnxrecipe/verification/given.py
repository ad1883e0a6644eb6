"""The user's own data: `--inputs` and `--expect`."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct

from onnxrecipe.errors import FitError, InputError, gist, some
from onnxrecipe.spec import dims, literals
from onnxrecipe.spec.dims import Shape
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.facts import Fact
from onnxrecipe.verification.compare import ACROSS_TYPES, MODEL
from onnxrecipe.verification.evidence import ChangedError, Finding
from onnxrecipe.verification.judging import Case, Judge
from onnxrecipe.verification.models import Outcome, Subject
from onnxrecipe.verification.runtime import RunError

Source = str | os.PathLike[str] | Mapping[str, object]


class Arrays(Struct, frozen=True):
    """Arrays by name."""

    title: str
    arrays: Mapping[str, Array]
    path: Path | None = None

    def is_at_another_size(self, shapes: Mapping[str, Shape]) -> bool:
        """Whether they are anything but these inputs at these shapes, whatever the batch."""
        return any(
            name not in self.arrays or self.arrays[name].shape[1:] != shape[1:] for name, shape in shapes.items()
        )

    @classmethod
    def read(cls, source: Source) -> Arrays:
        if isinstance(source, Mapping):
            try:
                return cls("the given arrays", {str(name): np.asarray(each) for name, each in source.items()})
            except (ValueError, TypeError, RuntimeError) as error:
                raise InputError(f"this is not a map of arrays: {gist(error)}") from None
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"arrays come as an .npz file or as a map by name, not as {type(source).__name__}")
        path = Path(source)
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                return cls(str(path), {name: np.asarray(each) for name, each in archive.items()}, path)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, MemoryError) as error:
            why = error.strerror if isinstance(error, OSError) and error.strerror else gist(error)
            hint = "numpy.savez(FILE, NAME=array, ...) writes one."
            raise InputError(f"cannot read {path} as an .npz file: {why}", hint=hint) from None

    def case(self, inputs: Mapping[str, Fact]) -> Case:
        """The arrays that a model with these inputs takes, in its types. Others are ignored."""
        arrays = self.arrays
        if arrays.keys() == {"arr_0"} and len(inputs) == 1:  # numpy's name for an array that was saved without one
            arrays = dict.fromkeys(inputs, arrays["arr_0"])
        if missing := [name for name in inputs if name not in arrays]:
            has = some([f'"{name}"' for name in arrays]) or "none"
            raise InputError(
                f"""{self.title} has no array for {some([f'"{name}"' for name in missing])}; it has {has}"""
            )
        return Case(
            {name: self._fitted(name, arrays[name], fact) for name, fact in inputs.items()},
            self.title,
            source=self.title,
        )

    def _fitted(self, name: str, array: Array, fact: Fact) -> Array:
        if not fits(array, fact):
            message = f'"{name}" is {dims.show(array.shape)} in {self.title}, and the model takes {fact}'
            raise InputError(message, hint="--inputs are for the model before the recipe, and --expect for the result.")
        try:
            return literals.convert(array, fact.dtype) if fact.dtype else array
        except (FitError, TypeError, ValueError) as error:
            raise InputError(f'"{name}" in {self.title} does not suit the model: {gist(error)}') from None


def fits(array: Array, fact: Fact) -> bool:
    return not Fact(shape=array.shape).contradicts(Fact(shape=fact.shape))


def read_all(sources: Source | Sequence[Source] | None) -> list[Arrays]:
    if isinstance(sources, Sequence) and not isinstance(sources, str):
        return [Arrays.read(source) for source in sources]
    return [] if sources is None else [Arrays.read(sources)]


def require_expected(subject: Subject, expected: Arrays, stated: float | None) -> Finding:
    """The model has to give the outputs among the arrays for the inputs among them."""
    case, wanted = expected.case(subject.inputs), expected.arrays
    others = [name for name in wanted if name not in subject.inputs and name not in subject.outputs]
    if others or wanted.keys().isdisjoint(subject.outputs):
        what = f'"{others[0]}", which is no input or output of the result' if others else "no output of the result"
        raise FitError(f"{expected.title} holds {what}", hint=f"Its outputs are: {some(list(subject.outputs), 16)}.")
    try:
        [actual] = subject.run_all([case.feed])
    except RunError as error:
        raise ChangedError(f"the result does not run on these inputs: {error}", broken=True) from None
    usual = subject.usual * (ACROSS_TYPES if subject.usual > MODEL else 1)  # the arrays may come from float32
    tolerances = {name: subject.tolerance(name, stated, usual) for name in wanted if name in subject.outputs}
    judge = Judge(subject.run, tolerances)
    differences = judge.differences(case, wanted, actual)
    for name, difference in differences.items():
        if not difference.same:
            raise Outcome(case, name, wanted[name], actual[name], difference).error()
    largest = max(each.largest for each in differences.values())
    return Finding("same", f"the result gives {some(list(differences), 3)}, largest difference {largest:.2g}")
