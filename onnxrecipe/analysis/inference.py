"""Works out shapes and types, node by node.

Nothing is worked out until it is asked for, and then only what lies upstream. A node's result
depends on its inputs' facts alone, so equal nodes share one answer. A model's own annotations may be
stale, so they count only where inference has nothing.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxrecipe.analysis import contrib, control_flow, input_dims, kernels, libraries
from onnxrecipe.analysis.shape_rules import RULES, ConflictError
from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.graph import stash, value_info, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims, facts, literals, ops
from onnxrecipe.spec.calls import Call
from onnxrecipe.spec.dims import Dim
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.facts import UNKNOWN, Fact
from onnxrecipe.spec.kinds import is_node, is_tensor

_MAX_CALL_DEPTH = 20
_MAX_LOOP_DEPTH = 4  # each Loop around a node doubles the work on it


class Outcome(NamedTuple):
    """What inference makes of one node."""

    outputs: Sequence[Fact]
    conflict: str = ""  # why the node cannot run
    gap: str = ""  # why less is known of its outputs than of its inputs


class Inference:
    def __init__(self, model: Model, given: Mapping[ir.Value, Fact] | None = None) -> None:
        self.model = model
        self.known: dict[ir.Value, Fact] = dict(given or {})
        self.outcomes: dict[ir.Node, Outcome] = {}  # only those with a conflict or a gap
        self._memo: dict[Hashable, Outcome] = {}
        self._tensors: dict[ir.TensorProtocol, Fact] = {}
        # Inside a function: the caller's attributes, the inputs that it left out, and how deep that is.
        self._attributes: Mapping[str, ir.Attr] | None = None
        self._absent: set[ir.Value] = set()
        self._depth = 0

    def __getitem__(self, value: ir.Value) -> Fact:
        known = self.known
        if value not in known:
            if value.producer() is None:
                known[value] = self._source(value)
            else:
                for node in walk.upstream([value], known.__contains__):
                    self.record(node, self.infer(node, self.inputs_of(node)))
        return known[value]

    def inputs_of(self, node: ir.Node) -> tuple[Fact | None, ...]:
        return tuple([None if value is None or value in self._absent else self[value] for value in node.inputs])

    def outcome(self, node: ir.Node) -> Outcome:
        outputs = [self[value] for value in node.outputs]
        return self.outcomes.get(node, Outcome(()))._replace(outputs=outputs)

    def conflict_in(self, graph: ir.Graph) -> str:
        """The first conflict that was found among the nodes of a body or a function."""
        found = ((node, self.outcomes[node].conflict) for node in graph if node in self.outcomes)
        return next((f"inside it, at {walk.title(node)}: {conflict}" for node, conflict in found if conflict), "")

    def record(self, node: ir.Node, outcome: Outcome) -> None:
        if outcome.conflict or outcome.gap:
            self.outcomes[node] = outcome
        else:
            self.outcomes.pop(node, None)
        for value, fact in zip(node.outputs, outcome.outputs, strict=True):
            if value_info.is_trusted(value) or (fact.shape is None and not self.model.has_schema(node)):
                fact = fact.filled_from(input_dims.of_annotation(self.model, value))
            elif fact.dtype is None and fact.container is None:  # an edit seldom changes a type
                fact = fact.filled_from(value_info.declared(value)._replace(shape=None))
            self.known[value] = fact

    def again(self, item: ir.Node | ir.Value) -> list[ir.Value]:
        """Infer a node, or a tensor that no node makes, once more if it is known. Returns the tensors that differ."""
        values = item.outputs if is_node(item) else [item]
        old = {value: self.known[value] for value in values if value in self.known}
        if old and is_node(item):
            self.record(item, self.infer(item, self.inputs_of(item)))
        elif old and is_tensor(item):
            self.known[item] = self._source(item)
        return [value for value, fact in old.items() if not fact.is_identical(self.known[value])]

    def drop(self, item: ir.Node | ir.Value) -> None:
        for value in item.outputs if is_node(item) else [item]:
            self.known.pop(value, None)
        if is_node(item):
            self.outcomes.pop(item, None)

    def _source(self, value: ir.Value) -> Fact:
        if value.const_value is not None and not value.is_graph_input():
            return self._of_tensor(value.const_value)
        owner = self.model.owners.get(value.graph) if value.graph is not None else None
        if owner is not None and value.is_graph_input():
            return control_flow.body_input(self.__getitem__, self.model.op_of(owner), owner, value)
        if value.is_graph_input() and walk.FUNCTION in walk.home(value).meta and self._attributes is None:
            return self._from_callers(value)
        return input_dims.of_annotation(self.model, value)

    def _from_callers(self, value: ir.Value) -> Fact:
        """The type and the rank of a function's input, where all its callers agree on them."""
        graph = walk.home(value)
        index, callers = list(graph.inputs).index(value), self.model.callers(graph)
        given = [self[each] for node in callers for each in node.inputs[index : index + 1] if each is not None]
        dtypes = {fact.dtype for fact in given}
        ranks = {None if fact.shape is None else len(fact.shape) for fact in given}
        rank = ranks.pop() if len(ranks) == 1 else None
        shape = None if rank is None else tuple(dims.unknown() for _ in range(rank))
        return Fact(dtypes.pop() if len(dtypes) == 1 else None, shape)

    def _of_tensor(self, tensor: ir.TensorProtocol) -> Fact:
        """A tensor is read once, though it may move from a Constant node to an initializer."""
        if tensor not in self._tensors:
            dtype, shape = tensor.dtype, tuple(tensor.shape.numpy())
            is_read = facts.holds_data(dtype, shape) and not stash.is_sparse(tensor)
            self._tensors[tensor] = facts.of_array(self.model.store.read(tensor)) if is_read else Fact(dtype, shape)
        return self._tensors[tensor]

    def attributes_of(self, node: ir.Node) -> Mapping[str, ir.Attr]:
        """The node's attributes, with those that refer to the caller's filled in."""
        if self._attributes is None:
            return node.attributes.data
        resolved = {}
        for name, attribute in node.attributes.items():
            source = self._attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if source is not None and source.value is not None:
                resolved[name] = source if source is attribute else ir.Attr(name, source.type, source.value)
        return resolved

    def _nested(self, given: Mapping[ir.Value, Fact]) -> Inference:
        inner = Inference(self.model, given)
        inner._memo, inner._tensors, inner._depth = self._memo, self._tensors, self._depth + 1
        return inner

    def inside(self, node: ir.Node, inputs: Sequence[Fact | None]) -> Inference:
        """Inference in the function that `node` calls."""
        function = self.model.ir.functions[node.op_identifier()]
        given = {formal: fact for formal, fact in zip(function.inputs, inputs, strict=False) if fact is not None}
        inner = self._nested(given)
        inner._attributes = {**function.attributes, **self.attributes_of(node)}
        inner._absent = set(function.inputs) - given.keys()
        return inner

    def rounds(self, loop: ir.Node) -> Iterator[Inference]:
        """Inference in a Loop's body, round by round, for as long as the carried values get other shapes."""
        given = {value: self[value] for value in walk.reads(loop) if value not in self._absent}
        body, carried = walk.bodies(loop)[0], [fact or UNKNOWN for fact in self.inputs_of(loop)[2:]]
        while True:
            pairs = zip(body.inputs[2:], carried, strict=False)
            inner = self._nested(
                given | {each: fact._replace(data=None) for each, fact in pairs if fact.shape is not None}
            )
            inner._attributes, inner._absent = self._attributes, self._absent
            yield inner
            earlier, carried = carried, [inner[value] for value in body.outputs[1 : 1 + len(carried)]]
            if [fact.shape for fact in earlier] == [fact.shape for fact in carried]:
                return

    def infer(self, node: ir.Node, inputs: Sequence[Fact | None]) -> Outcome:
        """What `node` would give for these inputs. Nothing is recorded."""
        op = self.model.op_of(node)
        attributes = self.attributes_of(node)
        if op is None or op.schema is None:
            return self._without_schema(node, inputs)
        key = []
        for name, attribute in attributes.items():
            if attribute.value is None:
                return _nothing(node, gap=f"its attribute {name} is set by the caller of the function")
            if stash.is_hidden(attribute):
                return _nothing(node, gap=f"its attribute {name} cannot be read")
            key.append((name, attribute.value if isinstance(attribute.value, Hashable) else repr(attribute.value)))
        if op.base == "Constant":
            literal = literals.of_constant_node(attributes)
            return Outcome([facts.of_array(literal) if isinstance(literal, np.ndarray) else self._of_tensor(literal)])
        if op.base in control_flow.OPS:
            results = control_flow.outputs(self.__getitem__, op, node, inputs)
            if op.base == "Loop" and self._depth < _MAX_LOOP_DEPTH and walk.bodies(node):
                results = control_flow.if_shapes_stay(next(self.rounds(node)).__getitem__, op, node, inputs) or results
            conflicts = [self.conflict_in(body) for body in control_flow.possible_bodies(node, inputs)]
            return _named(Outcome(results, conflicts[0] if conflicts and all(conflicts) else ""))
        if op.base == "Range":  # runtimes take a list of one for a scalar here, and exporters rely on it
            inputs = [fact._replace(shape=()) if fact and fact.shape == (1,) else fact for fact in inputs]
        present = tuple([value.name != "" for value in node.outputs])
        floats = [repr(fact.data) for fact in inputs if fact and fact.data and type(fact.data[0]) is float]
        memo_key = (op, tuple(key), tuple(inputs), present, *floats)  # == takes -0.0 for 0.0
        outcome = self._memo.get(memo_key)
        if outcome is None:
            call = Call(op, attributes, lambda i: inputs[i] if i < len(inputs) else None, len(inputs), len(present))
            outcome = self._memo[memo_key] = self._standard(call, inputs, present)
        return _named(outcome)

    def _without_schema(self, node: ir.Node, inputs: Sequence[Fact | None]) -> Outcome:
        if node.op_identifier() in self.model.ir.functions and self._depth < _MAX_CALL_DEPTH:
            inner = self.inside(node, inputs)
            results = [inner[value] for value in self.model.ir.functions[node.op_identifier()].outputs]
            padded = (results + [UNKNOWN] * len(node.outputs))[: len(node.outputs)]
            gap = "inference stops inside this function" if any(fact.shape is None for fact in padded) else ""
            return Outcome(padded, inner.conflict_in(self.model.ir.functions[node.op_identifier()].graph), gap)
        declaration = self.model.declaration_of(node)
        if declaration and declaration.body and self._depth < _MAX_CALL_DEPTH:
            try:
                fragment, values = declaration.body(self.model, node)
            except FitError as error:
                return _nothing(node, gap=f"the body that the recipe declares does not fit: {error.message}")
            try:
                inner = self._nested(
                    {value: fact for value, fact in zip(node.inputs, inputs, strict=True) if value and fact}
                )
                return Outcome([inner[value] for value in values])
            finally:
                fragment.discard()
        if declaration and declaration.facts:
            try:
                return Outcome(
                    [*declaration.facts(self.model, node, inputs), *[UNKNOWN] * len(node.outputs)][: len(node.outputs)]
                )
            except FitError as error:
                return _nothing(node, conflict=f"the outputs that the recipe declares do not fit: {error.title}")
        if node.domain == ops.CONTRIB_DOMAIN and node.op_type in contrib.KNOWN:
            found = contrib.outputs(
                node.op_type, self.attributes_of(node), inputs, lambda *call: self.infer(*call).outputs
            )
            found = [*found, *[UNKNOWN] * len(node.outputs)][: len(node.outputs)]
            return _named(Outcome(found, gap=_gap(inputs, found[:1])))
        return _nothing(node, gap=f"{ops.full_name(ops.key_of(node))} has no schema")

    def _standard(self, call: Call, inputs: Sequence[Fact | None], present: Sequence[bool]) -> Outcome:
        results, inputs = [UNKNOWN] * call.outputs, _with_shared_types(call.op, inputs)
        try:
            shapes = _by_rule(call)
            if all(fact is None or fact.dtype or fact.container for fact in inputs):
                results = libraries.ask_onnx(call, inputs, present, self.model.graph.opset_imports)
            elif call.op.base in ("Cast", "Shape", "Size"):
                results = [Fact(ir.DataType(call.given("to") or ir.DataType.INT64))]
        except ConflictError as conflict:
            typed = call.op.outputs and call.op.inputs and call.op.outputs[0].type_name == call.op.inputs[0].type_name
            dtype = inputs[0].dtype if typed and inputs and inputs[0] else None
            return Outcome([Fact(dtype), *results[1:]][: call.outputs], conflict=str(conflict))
        if call.op.base in ("LessOrEqual", "GreaterOrEqual"):  # onnx 1.18 infers nothing for these
            results = [Fact(ir.DataType.BOOL)]
        if shapes is not None:
            padded = [*map(tuple, shapes), *[None] * call.outputs]
            results = [fact._replace(shape=shape) for fact, shape in zip(results, padded, strict=False)]
        if results and facts.holds_data(results[0].dtype, results[0].shape):
            results = _with_data(call, inputs, results)
        return Outcome(
            results, gap=_gap(inputs, [fact for fact, there in zip(results, present, strict=True) if there][:1])
        )


def _nothing(node: ir.Node, gap: str = "", conflict: str = "") -> Outcome:
    return Outcome([UNKNOWN] * len(node.outputs), conflict, gap)


def _with_shared_types(op: ops.Op, inputs: Sequence[Fact | None]) -> list[Fact | None]:
    """An input of unknown type has that of another which the schema ties it to."""
    groups = [slot.type_name if (slot := op.input_at(index)) else "" for index in range(len(inputs))]
    types = {group: fact.dtype for group, fact in zip(groups, inputs, strict=True) if group and fact and fact.dtype}
    return [fact and fact.filled_from(Fact(types.get(group))) for group, fact in zip(groups, inputs, strict=True)]


def _by_rule(call: Call) -> Sequence[Sequence[Dim | None]] | None:
    name = call.op.base or f"{call.op.domain}.{call.op.name}"
    try:
        return RULES[name](call) if name in RULES else None
    except (UndecidedError, IndexError, TypeError, ValueError, ArithmeticError):
        return None  # too little is known, or the node is malformed, which onnx puts into words


def _with_data(call: Call, inputs: Sequence[Fact | None], results: list[Fact]) -> list[Fact]:
    """Follow shape arithmetic."""
    base, first = call.op.base, results[0]
    try:
        if base == "Shape":
            return [first._replace(data=call.shape()[call.get("start") : call.get("end")])]
        if base == "Size":
            return [first._replace(data=(dims.product(call.shape()),))]
        arrays = [None if fact is None else _data_or_blanks(fact, base) for fact in inputs]
        if base == "Split" and all(facts.holds_data(fact.dtype, fact.shape) for fact in results):
            ends = np.cumsum([(fact.shape or ())[call.get("axis")] for fact in results])
            parts = np.split(np.asarray(arrays[0]), ends[:-1], call.get("axis"))
            return [fact._replace(data=tuple(part.ravel().tolist())) for fact, part in zip(results, parts, strict=True)]
        return [first._replace(data=tuple(kernels.run(call, first, arrays).ravel().tolist())), *results[1:]]
    except UndecidedError:
        return results


def _data_or_blanks(fact: Fact, base: str) -> Array:
    if fact.data is not None:
        return fact.array()
    if base == "Concat" and fact.dtype == ir.DataType.INT64 and fact.is_static and len(fact.shape or ()) == 1:
        return np.full(fact.shape or (), None)  # the other parts of a shape are still worth knowing
    raise UndecidedError("an input's value is not known")


def _gap(inputs: Sequence[Fact | None], results: Sequence[Fact]) -> str:
    def vague(fact: Fact) -> bool:
        return fact.container is None and (fact.shape is None or any(dim is None for dim in fact.shape))

    if not any(map(vague, results)) or any(fact is not None and vague(fact) for fact in inputs):
        return ""
    return "the size of its output depends on values, or on dims, that are not known"


def _named(outcome: Outcome) -> Outcome:
    """Give each unknown an identity of its own. Outcomes are shared between nodes; unknowns must not be."""
    items = (item for fact in outcome.outputs for item in (*(fact.shape or ()), *(fact.data or ())))
    if all(item is not None for item in items):  # `None in` would ask sympy
        return outcome

    def name(fact: Fact) -> Fact:
        shape = fact.shape and tuple(dims.unknown() if dim is None else dim for dim in fact.shape)
        data = fact.data and tuple(dims.any_integer() if item is None else item for item in fact.data)
        return fact._replace(shape=shape, data=data)

    return outcome._replace(outputs=[name(fact) for fact in outcome.outputs])
