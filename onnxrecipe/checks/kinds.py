"""How hard to look at each of a step's replacements. Effort is counted, not timed, so that runs agree."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.checks import context
from onnxrecipe.graph import stash, walk
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.inputs import domains
from onnxrecipe.inputs.for_matches import Effort
from onnxrecipe.spec import literals
from onnxrecipe.spec.facts import Fact

_MOST_SEARCHED = 24  # replacements of a new kind that get the whole search
_MOST_KINDS = 1000  # and those that get at least a short one
_MOST_VARIANTS = 128  # that differ from an earlier one only in sizes, or in the values of their weights
_VARIANT_ELEMENTS = 1 << 22  # in the inputs and the weights of all those
_READ_BYTES = 256 << 20  # of weights, to tell their kind
_PLAIN = (int, float, str)


class Kinds:
    """Two replacements are of one kind if they agree in ops, attributes, small constants, types and ranks; in which
    dims are 1, odd or dynamic; in which inputs are one tensor; and in the signs and magnitudes of their weights."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._kinds: set[Hashable] = set()
        self._leaning: set[Hashable] = set()
        self._operands: dict[ir.Value, Hashable] = {}
        self._domains: dict[ir.Value, str | None] = {}
        self._elements = self._bytes = self._variants_run = 0

    def leans_on_context(self, replacement: Replacement) -> None:
        """This match passed only with its upstream nodes. A similar match may have others, so it is checked again."""
        self._leaning.add(self._outline(replacement))

    def identity(self, replacement: Replacement) -> Hashable:
        """Something that is equal only for replacements that are the same in all their nodes, constants and shapes."""
        old, new = [*replacement.nodes, *replacement.context], replacement.fragment
        places: dict[ir.Value | None, int] = {None: 0}
        described: list[Hashable] = [len(old), new.graph]  # a function's callers decide what its nodes get
        for node in (*old, *new.nodes):
            described += (
                node.domain,
                node.op_type,
                node.overload,
                self._attributes(node) if node.attributes.data else (),
            )
            described += (places.setdefault(value, len(places)) for value in (*node.inputs, None, *node.outputs))
        described += (places.setdefault(value, len(places)) for pair in replacement.takeover.items() for value in pair)
        made = {value for node in (*old, *new.nodes) for value in node.outputs}
        return *described, *(self._exactly(value) for value in places if value is not None and value not in made)

    def _exactly(self, value: ir.Value) -> Hashable:
        """A tensor that comes from outside a match. A weight stands only for itself."""
        fact = shapes.fact(self.model, value)
        if fact.data is not None:
            return fact.dtype, fact.shape, repr(fact.data) if fact.is_concrete else fact.data  # == takes -0.0 for 0.0
        return value if constants.is_const(self.model, value) else (fact, self._kind_of_tensor(value, fact))

    def effort(self, replacement: Replacement) -> Effort | None:
        """None if it is so like earlier ones that a run of the whole model will do."""
        if len(self._kinds) >= _MOST_KINDS:
            return None
        outline, read = self._outline(replacement), _read_by(replacement.nodes)
        if outline in self._leaning:
            inputs = dict.fromkeys(value for value in read if value.producer() not in replacement.nodes)
            around = context.guarantees(self.model, inputs, ())
            outline = outline, self._described(list(walk.upstream(inputs, lambda each: each.producer() not in around)))
        facts = [shapes.fact(self.model, value) for value in read]
        kind = (outline, *map(self._kind_of_tensor, read, facts))
        if kind not in self._kinds:
            self._kinds.add(kind)
            return Effort.FULL if len(self._kinds) <= _MOST_SEARCHED else Effort.SHORT
        elements = sum(int(np.prod([dim for dim in fact.shape or () if isinstance(dim, int)])) for fact in facts)
        if self._variants_run >= _MOST_VARIANTS or self._elements + elements > _VARIANT_ELEMENTS:
            return None
        self._variants_run, self._elements = self._variants_run + 1, self._elements + elements
        return Effort.SHORT

    def _outline(self, replacement: Replacement) -> Hashable:
        new = tuple([node.op_type for node in replacement.fragment.nodes])
        return self._described([*replacement.nodes, *replacement.context]), new

    def _described(self, nodes: Sequence[ir.Node]) -> Hashable:
        described: list[Hashable] = []
        places: dict[ir.Value, int] = {}  # where each tensor is first read
        for node in nodes:
            described += node.op_type, node.overload, self._attributes(node) if node.attributes.data else ()
            for value in node.inputs:
                if value in places:
                    described.append(places[value])
                elif value is not None:
                    places[value] = len(places)
                    described.append(self._operand(value))
        return tuple(described)

    def _kind_of_tensor(self, value: ir.Value, fact: Fact) -> Hashable:
        return fact.dtype, fact.shape and tuple(map(_kind_of_dim, fact.shape)), self._domain(value)

    def _domain(self, value: ir.Value) -> str | None:
        """It is worked out once for a tensor, since that looks at all its readers, and each may be a match."""
        if value not in self._domains:
            is_const = constants.is_const(self.model, value)
            self._domains[value] = None if is_const else repr(domains.of(value, shapes.inference(self.model)))
        return self._domains[value]

    def _attributes(self, node: ir.Node) -> Hashable:
        found: list[object] = []
        for name, attribute in node.attributes.data.items():
            value = attribute.value
            if isinstance(value, _PLAIN):
                found += name, value
            elif attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                found += name, constants.fingerprint(self.model, literals.tensor_of(attribute))
            else:
                found += name, attribute.ref_attr_name, value if isinstance(value, Hashable) else repr(value)
        return tuple(found)

    def _operand(self, value: ir.Value) -> Hashable:
        """A small constant by its values, a weight by their kind, and any other tensor as None."""
        node = value.producer()
        if node is not None and node.op_type not in ("Constant", "Identity"):
            return None
        if value not in self._operands:
            tensor = constants.stored(self.model, walk.past_copies(value))
            self._operands[value] = (
                None if tensor is None else self._describe(tensor, shapes.fact(self.model, value).data)
            )
        return self._operands[value]

    def _describe(self, tensor: ir.TensorProtocol, data: tuple[object, ...] | None) -> Hashable:
        if data is not None and (len(data) == 1 or not tensor.dtype.is_floating_point()):
            return repr(data)
        if tensor.dtype == ir.DataType.STRING or stash.is_sparse(tensor) or self._bytes + tensor.nbytes > _READ_BYTES:
            return "weight"
        self._bytes += tensor.nbytes
        ends = [(part.min(), part.max(), part.all()) for part in self.model.store.slices(tensor) if part.size]
        low, high = min((each[0].real for each in ends), default=0), max((each[1].real for each in ends), default=0)
        return _kind_of_number(low), _kind_of_number(high), bool(low == high), all(each[2] for each in ends)


def _read_by(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    return [value for node in nodes for value in node.inputs if value is not None]


def _kind_of_dim(dim: object) -> str:
    return "dynamic" if not isinstance(dim, int) else str(dim) if dim < 2 else "odd" if dim % 2 else "even"


def _kind_of_number(number: float) -> Hashable:
    """Where it lies among the numbers at which rules tend to stop holding."""
    return tuple(np.sign(np.nan_to_num(float(number)) - np.array([-1e4, -1, 0, 1, 1e4])))
