"""Which of a rule's matches are worth running: those unlike any before."""

from __future__ import annotations

from collections.abc import Hashable

import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.graph.model import Model

_MOST_KINDS = 64  # changes that differ in their ops, attributes, small constants, types or ranks
_MOST_SIZES = 6  # further ones that differ only in the sizes of their tensors
_WITH_SHAPES = 200  # changes; on a huge graph, the shapes of later ones are not worth inferring


class Distinct:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._seen: set[Hashable] = set()
        self._changes = self._kinds = self._sizes = 0

    def is_new(self, change: Replacement) -> bool:
        self._changes += 1
        if self._kinds >= _MOST_KINDS:
            return False
        kind: Hashable = (*map(self._describe, change.nodes), *(node.op_type for node in change.fragment.nodes))
        signs = [kind]
        if self._changes <= _WITH_SHAPES:
            facts = [shapes.fact(self.model, value) for node in change.nodes for value in node.inputs if value]
            kind = (kind, *((fact.dtype, fact.shape and len(fact.shape)) for fact in facts))
            signs += [kind, (kind, *(fact.shape for fact in facts))]
        if kind not in self._seen:
            self._kinds += 1
        elif signs[-1] not in self._seen and self._sizes < _MOST_SIZES:
            self._sizes += 1
        else:
            return False
        self._seen.update(signs)
        return True

    def _describe(self, node: ir.Node) -> Hashable:
        attributes = ((name, attribute.value) for name, attribute in node.attributes.data.items())
        settings = tuple(pair for pair in attributes if isinstance(pair[1], int | float | str | tuple))
        return node.op_type, settings, tuple(map(self._operand, node.inputs))

    def _operand(self, value: ir.Value | None) -> Hashable:
        """A setting by its value; any other input by its kind."""
        if value is None:
            return None
        if value.const_value is None and getattr(value.producer(), "op_type", None) != "Constant":
            return "tensor"
        fact = shapes.fact(self.model, value)
        is_setting = fact.data is not None and (len(fact.data) == 1 or (fact.dtype and fact.dtype.is_integer()))
        return fact.data if is_setting else "weight"
