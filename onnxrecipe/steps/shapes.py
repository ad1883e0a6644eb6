"""`shapes`: overrides input shapes, and repairs what the old ones were baked into."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from onnxrecipe.errors import FitError, count, one_of
from onnxrecipe.graph import dims, facts, walk
from onnxrecipe.graph.dims import Shape
from onnxrecipe.graph.model import Model
from onnxrecipe.graph.resizing import repairs
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.steps._session import Session
from onnxrecipe.steps._tensors import choose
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

    def wanted(self, model: Model) -> tuple[dict[ir.Value, Shape], dict[str, int]]:
        """The shapes that change; and the axis of the batch in each input, if nothing but that changes."""
        old = {value: fact.shape for value in model.inputs if (fact := model.facts[value]).other is None}
        symbols = {
            str(dim): dim
            for shape in old.values()
            for dim in shape or ()
            if dims.is_symbolic(dim) and not dims.is_unknown(dim)
        }
        for name in sorted(self.named.keys() - symbols.keys()):
            raise FitError(
                f'no input has a dim "{name}"',
                hint=one_of(name, symbols) or "No input has a named dim; give a whole shape.",
            )
        renamed = {symbols[name]: dims.parse(size) for name, size in self.named.items() if size is not None}
        new = {
            value: tuple(renamed.get(dim, dim) for dim in shape) for value, shape in old.items() if shape is not None
        }
        axes = _batch_axes(old)
        if self.batch is not None:
            if not axes:
                raise FitError(
                    "no input has a first dim that could be the batch", hint="Give the whole shape under `inputs`."
                )
            size = dims.parse(self.batch)
            new |= {value: (*new[value][:axis], size, *new[value][axis + 1 :]) for value, axis in axes.items()}
        for name, wish in self.inputs.items():
            value = choose(model.inputs, name or None, "input", "Name it under `inputs`.")
            if value not in old or (old[value] is not None and len(old[value] or ()) != len(wish)):
                raise FitError(
                    f'the input "{value.name}" is {facts.declared(value)}, '
                    f"and the new shape has {count(len(wish), 'dim')}"
                )
            new[value] = parts.fulfil(wish, new.get(value), str(value.name))
        changed = {
            value: shape
            for value, shape in new.items()
            if old[value] is None or dims.show(shape) != dims.show(old[value])
        }
        moved = {
            (value, axis): was
            for value, shape in changed.items()
            for axis, was in enumerate(old[value] or ())
            if dims.show([was]) != dims.show([shape[axis]])
        }
        # A first dim that was not 1 may as well be time, unless the recipe calls it the batch.
        only_batch = moved.keys() == set(axes.items()) and all(
            was == 1 or self.batch is not None for was in moved.values()
        )
        return changed, {str(value.name): axis for value, axis in axes.items()} if only_batch else {}

    def run(self, session: Session) -> None:
        model, verifier = session.model, session.verifier
        with session.reporting(self) as result:
            labels = [walk.label(node) for node in model.graph] if self.leave else []
            for name in sorted(set(self.leave) - set(labels)):
                raise FitError(f'the model has no node "{name}"', hint=one_of(name, labels))
            shapes, axes = self.wanted(model)
            if not shapes:
                return
            only_pins = repairs.only_pins(model, shapes)
            if not only_pins:
                verifier.results_change(None)
            before = verifier.snapshot()
            result.notes += [f"repaired {note}" for note in repairs.resize(model, shapes, self.leave, session.place)]
            if axes and not self.changes_results:
                hint = "If samples are meant to mix, add `changes_results: true`; if it is rounding, a `tolerance`."
                by_sample = partial(batches.require_same_samples, axes=axes, tolerance=self.tolerance)
                verifier.step("the new batch", before, by_sample, hint)
            else:
                verifier.step("the new shapes", before, batches.require_runs)


def _batch_axes(shapes: Mapping[ir.Value, Shape | None]) -> dict[ir.Value, int]:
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
