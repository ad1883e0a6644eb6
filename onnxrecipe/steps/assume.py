"""`assume`: says what callers will feed, so that the steps after it need be right only for that."""

from __future__ import annotations

import math

import msgspec
import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe.analysis import input_dims, shapes
from onnxrecipe.errors import FitError, one_of
from onnxrecipe.graph.assumptions import Entries, OfDim, OfInput, patterns_for
from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.spec import dtypes
from onnxrecipe.spec.dims import plain


def load(item: Item, context: Context) -> Step:
    entries = msgspec.convert(item.plain(), Entries)
    for each in (each for entry in item.entries("inputs").values() for each in entry.listed()):
        low, high = msgspec.convert(each.plain(), OfInput).range or (0, 0)
        if not low <= high:
            raise each.error(f"no number lies within {low:g}..{high:g}")
        if sum(each.get(key) is not None for key in ("range", "values", "padding")) > 1:
            raise each.error("an input takes only one of `range`, `values` and `padding`")
    for name, dim in entries.dims.items():
        if dim.max is not None and dim.max < (1 if dim.min is None else dim.min):
            raise item["dims"][name].error("`max` is below `min`, which is 1 unless it is given")
    return Assume(entries, item.option("most_samples", None))


class Assume(Step, frozen=True):
    entries: Entries
    most_samples: int | None

    def run(self, model: Model, log: Log) -> Effect:
        entries, dims = self.entries, input_dims.names(model)
        first = [plain(dim) for value in model.inputs[:1] for dim in (shapes.fact(model, value).shape or ())[:1]]
        if self.most_samples and first and isinstance(first[0], str):
            entries = replace(entries, dims={first[0]: OfDim(max=self.most_samples), **entries.dims})
        inputs = [str(value.name) for value in model.inputs]
        for role, patterns, names in ("input", entries.inputs, inputs), ("dim", entries.dims, dims):
            used = {pattern for name in names for pattern in patterns_for(name, list(patterns))}
            for pattern in (each for each in patterns if each not in used and each != "*"):
                log.warnings.append(f'`assume` finds no {role} "{pattern}". {one_of(pattern, names)}'.strip())
        if entries not in model.assumptions.stated[:1]:  # as in a later round of a repeating step
            model.assume(model.assumptions.plus(entries, model.inputs))
        for value in model.inputs:
            if (entry := entries.of_input(value)) and value.dtype and not _is_possible(entry, value.dtype):
                raise FitError(f'"{value.name}" is of type {dtypes.name(value.dtype)}, so it never {entry.text}')
        for name in dims:
            if (dim := model.assumptions.of_dim(name)).max is not None and dim.max < (dim.min or 0):
                raise FitError(f"with the earlier `assume`, {name} {dim.text}, which cannot be")
        return KeptResults()


def _is_possible(entry: OfInput, dtype: ir.DataType) -> bool:
    if not dtype.is_integer():
        return True
    least, most = int(dtype.min), int(dtype.max)
    low, high = entry.range or (least, most)
    has_number = low <= most and math.ceil(max(low, least)) <= high
    return has_number and all(least <= each <= most and each == int(each) for each in entry.values)
