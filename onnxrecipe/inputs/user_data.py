"""The user's own data, as a model takes it: `--inputs` and `--expect`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.errors import FitError, InputError, gist, some
from onnxrecipe.graph.assumptions import OfInput
from onnxrecipe.inputs.array_files import Arrays
from onnxrecipe.inputs.values import Case
from onnxrecipe.spec import dims, literals
from onnxrecipe.spec.dims import Shape
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.facts import Fact


class UserData(Struct, frozen=True):
    inputs: Sequence[Arrays] = ()
    expected: Sequence[Arrays] = ()

    @property
    def files(self) -> list[Path]:
        return [file for each in (*self.inputs, *self.expected) for file in each.files]

    @property
    def lends_inputs(self) -> bool:
        """Whether `--expect` names single results, which then are those for `--inputs`."""
        return bool(self.inputs) and any(each.is_single for each in self.expected)

    def cases(self, inputs: Mapping[str, Fact]) -> list[Case]:
        """`--inputs`, for the model before the recipe."""
        try:
            return [case_of(each, inputs) for each in _by_name(self.inputs, list(inputs), [])]
        except InputError:
            if self.lends_inputs:  # they may be for the result alone, as at a new size
                return []
            raise

    def expects_another_size(self, shapes: Mapping[str, Shape]) -> bool:
        """Whether some results are for other inputs than these, whatever the batch."""
        sets = [each.arrays for each in self.expected if not each.is_single]
        if singles := [each for each in self.expected if each.is_single]:
            sets.append(
                {f"{each.title}:{name}": each.arrays[name] for each in (*singles, *self.inputs) for name in each.arrays}
            )

        def has(arrays: Mapping[str, Array], name: str, shape: Shape) -> bool:
            candidates = [arrays[name]] if name in arrays else arrays.values()  # a later step may rename the input
            return any(not Fact(shape=each.shape[1:]).contradicts(Fact(shape=shape[1:])) for each in candidates)

        return any(not has(arrays, name, shape) for arrays in sets for name, shape in shapes.items())

    def expectations(self, inputs: list[str], outputs: list[str]) -> list[Arrays]:
        """`--expect`, each with its inputs, for a result that has these."""
        expected = _by_name(self.expected, inputs, outputs, has_inputs=not self.lends_inputs)
        if not self.lends_inputs:
            return expected
        lent = _by_name(self.inputs, inputs, [])
        if len(lent) != len(expected):
            raise InputError(f"--inputs has {len(lent)} sets of inputs, and --expect the results for {len(expected)}")
        return [
            Arrays(b.title, {name: a.arrays[name] for name in inputs if name in a.arrays} | dict(b.arrays))
            for a, b in zip(lent, expected, strict=True)
        ]


def fitting(cases: Sequence[Case], inputs: Mapping[str, Fact], old_names: Mapping[str, str]) -> list[Case]:
    """Those of the cases that a later model takes, for its inputs."""
    known = (case for case in cases if all(old_names.get(name) in case.feed for name in inputs))
    renamed = (replace(case, feed={name: case.feed[old_names[name]] for name in inputs}) for case in known)
    return [case for case in renamed if all(_fits(case.feed[name], fact) for name, fact in inputs.items())]


def require_assumed(cases: Sequence[Case], name: str, assumed: OfInput) -> None:
    for case in cases:
        if not assumed.admits(case.feed[name]):
            raise FitError(f'the recipe assumes that "{name}" {assumed.text}, and in {case.text} that is not so')


def _fits(array: Array, fact: Fact) -> bool:
    return not Fact(shape=array.shape).contradicts(Fact(shape=fact.shape))


def _by_name(given: Sequence[Arrays], inputs: list[str], outputs: list[str], has_inputs: bool = True) -> list[Arrays]:
    """With the model's names for the arrays. Single ones in a row are put together, until a name comes again."""
    sides = {"input": inputs, "output": outputs}
    unnamed = [side[0] for side in (inputs if has_inputs else [], outputs) if len(side) == 1]
    found: list[Arrays] = []
    for each in given:
        open_set = found[-1].arrays if each.is_single and found and found[-1].is_single else {}
        arrays = {}
        for name, array in each.arrays.items():
            side, position = each.places.get(name, ("", 0))
            if name in inputs or name in outputs:
                arrays[name] = array
            elif position < len(sides.get(side, ())):
                arrays[sides[side][position]] = array
            elif each.is_single and unnamed and not side:
                arrays[next((free for free in unnamed if free not in open_set), unnamed[0])] = array
            else:
                arrays[name] = array
        if open_set and open_set.keys().isdisjoint(arrays):
            found[-1] = Arrays(f"{found[-1].title} and {each.title}", {**open_set, **arrays}, is_single=True)
        else:
            found.append(Arrays(each.title, arrays, is_single=each.is_single))
    return found


def case_of(given: Arrays, inputs: Mapping[str, Fact]) -> Case:
    """The arrays that a model with these inputs takes, in its types. Others are ignored."""
    if missing := [f'"{name}"' for name in inputs if name not in given.arrays]:
        has = some([f'"{name}"' for name in given.arrays]) or "none"
        hint = (
            "For several inputs, name each file after its input, or save them in one .npz." if given.is_single else ""
        )
        raise InputError(f"{given.title} has no array for {some(missing)}; it has {has}", hint=hint)
    return Case({name: _fitted(given, name, fact) for name, fact in inputs.items()}, given.title, is_users=True)


def _fitted(given: Arrays, name: str, fact: Fact) -> Array:
    array = given.arrays[name]
    if not _fits(array, fact):
        message = f'"{name}" is {dims.show(array.shape)} in {given.title}, and the model takes {fact}'
        raise InputError(message, hint="--inputs are for the model before the recipe, and --expect for the result.")
    try:
        return literals.convert(array, fact.dtype) if fact.dtype else array
    except (FitError, TypeError, ValueError) as error:
        raise InputError(f'"{name}" in {given.title} does not suit the model: {gist(error)}') from None
