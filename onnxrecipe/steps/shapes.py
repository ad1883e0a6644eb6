"""`shapes`: overrides input shapes, and repairs what the old ones were baked into."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from onnxrecipe.errors import FitError, count, one_of
from onnxrecipe.graph import dims
from onnxrecipe.graph.dims import Shape
from onnxrecipe.graph.model import Model
from onnxrecipe.graph.resizing import repairs
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.steps._session import Session
from onnxrecipe.steps._tensors import choose, require_nodes
from onnxrecipe.verify import batches


@dataclass(frozen=True)
class Shapes:
    inputs: Mapping[str, parts.Wish]  # the name "" stands for the only input
    named: Mapping[str, int | str | None]
    batch: int | str | None
    leave: tuple[str, ...] = ()
    changes_results: bool = False
    tolerance: float | None = None

    @classmethod
    def load(cls, item: Item, context: Context) -> Shapes:
        scope, only = context.scope, item.get("input")
        inputs = {
            name: parts.wish(each, scope)
            for name, each in (item.entries("inputs") | ({"": only} if only else {})).items()
        }
        named = {name: parts.dim(each, scope, least=0) for name, each in item.entries("dims").items()}
        return cls(
            inputs,
            named,
            item.load("batch", parts.dim, scope),
            tuple(item.names("leave")),
            item.option("changes_results", False),
            item.option("tolerance"),
        )

    def wanted(self, model: Model) -> dict[ir.Value, Shape]:
        """The new shape of each input that changes. `batch` overrides `dims`, and `inputs` both."""
        old = _shapes(model)
        new = self._with_named_dims(old)
        if self.batch is not None:
            size, axes = dims.parse(self.batch), _batch_axes(old)
            if not axes:
                raise FitError("no input has a first dim that could be the batch", hint="Give a whole shape.")
            new |= {value: (*new[value][:axis], size, *new[value][axis + 1 :]) for value, axis in axes.items()}
        for name, wish in self.inputs.items():
            value = choose(model.inputs, name or None, "input", "Name it under `inputs`.")
            if model.facts[value].other or len(old.get(value, wish)) != len(wish):
                dim_count = count(len(wish), "dim")
                raise FitError(f'the input "{value.name}" is {model.facts[value]}, and the new shape has {dim_count}')
            new[value] = parts.fulfil(wish, new.get(value), str(value.name))
        return {value: shape for value, shape in new.items() if dims.show(shape) != dims.show(old.get(value))}

    def _with_named_dims(self, old: Mapping[ir.Value, Shape]) -> dict[ir.Value, Shape]:
        symbols = {name: dim for shape in old.values() for dim in shape if isinstance(name := dims.plain(dim), str)}
        for name in sorted(self.named.keys() - symbols.keys()):
            hint = one_of(name, symbols) or "No input has a named dim; give a whole shape."
            raise FitError(f'no input has a dim "{name}"', hint=hint)
        sizes = {symbols[name]: dims.parse(size) for name, size in self.named.items() if size is not None}
        return {value: tuple(sizes.get(dim, dim) for dim in shape) for value, shape in old.items()}

    def _changed_batch(self, model: Model, new: Mapping[ir.Value, Shape]) -> dict[str, int]:
        """The axis of the batch in each input, if nothing else changes."""
        old = _shapes(model)
        axes = _batch_axes(old)
        changed = {
            (value, axis): was
            for value, shape in new.items()
            for axis, was in enumerate(old.get(value, ()))
            if dims.plain(was) != dims.plain(shape[axis])
        }
        # A first dim that was not 1 may as well be time, unless the recipe calls it the batch.
        is_batch = self.batch is not None or set(changed.values()) == {1}
        only_batch = is_batch and changed.keys() == set(axes.items())
        return {str(value.name): axis for value, axis in axes.items()} if only_batch else {}

    def run(self, session: Session) -> None:
        model, verifier = session.model, session.verifier
        with session.reporting(self) as result:
            require_nodes(model, self.leave)
            shapes = self.wanted(model)
            if not shapes:
                return
            axes = self._changed_batch(model, shapes)
            if not repairs.only_pins(model, shapes):
                verifier.results_change(None)
            before = verifier.snapshot()
            result.notes += [f"repaired {note}" for note in repairs.resize(model, shapes, self.leave, session.place)]
            if axes and not self.changes_results:
                hint = "If samples are meant to mix, add `changes_results: true`; if it is rounding, a `tolerance`."
                by_sample = partial(batches.require_same_samples, axes=axes, tolerance=self.tolerance)
                verifier.step("the new batch", before, by_sample, hint)
            else:
                verifier.step("the new shapes", before, batches.require_runs)


def _shapes(model: Model) -> dict[ir.Value, Shape]:
    return {value: shape for value in model.inputs if (shape := model.facts[value].shape) is not None}


def _batch_axes(shapes: Mapping[ir.Value, Shape]) -> dict[ir.Value, int]:
    """The batch is the first dim of the first input. In the others, it has that name or that place."""
    ranked = {value: shape for value, shape in shapes.items() if shape}
    lead = next(iter(ranked.values()), (None,))[0]
    axes = {}
    for value, shape in ranked.items():
        if dims.is_symbolic(lead) and lead in shape:
            axes[value] = shape.index(lead)
        elif shape[0] == lead or (dims.is_symbolic(lead) and dims.is_symbolic(shape[0])):
            axes[value] = 0
    return axes
