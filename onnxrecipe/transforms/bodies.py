"""Builds an If, a Loop or a Scan, from code that builds its bodies."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import control_flow, shapes
from onnxrecipe.errors import FitError, count
from onnxrecipe.graph import editor
from onnxrecipe.spec import dims, dtypes, ops
from onnxrecipe.spec.facts import Fact
from onnxrecipe.spec.kinds import is_tensor
from onnxrecipe.spec.ops import OpKey
from onnxrecipe.spec.opsets import FIRST_SCAN_WITHOUT_BATCH
from onnxrecipe.transforms.builder import Builder, NewerOpsetError

_COUNTER, _TRUTH = Fact(ir.DataType.INT64, ()), Fact(ir.DataType.BOOL, ())


class Body(NamedTuple):
    parameters: Sequence[str]
    build: Callable[[Builder, Sequence[ir.Value]], Sequence[object]]  # from its inputs, its results


class _Built(Struct):
    builder: Builder
    inputs: Sequence[ir.Value]
    results: Sequence[object]  # tensors, or literals that have no type yet

    def facts(self) -> list[Fact]:
        return [_fact(self.builder, each) if is_tensor(each) else Fact() for each in self.results]

    def settle(self, wanted: Sequence[Fact]) -> list[Fact]:
        """Turn the literals into constants, with the types of the results that they stand beside."""
        types = [*(fact.dtype for fact in wanted), *[None] * len(self.results)]
        self.results = [self.builder.tensor(each, dtype) for each, dtype in zip(self.results, types, strict=False)]
        return self.facts()


def add(
    builder: Builder, key: OpKey, arguments: Sequence[object], given: Mapping[str, object], bodies: Mapping[str, Body]
) -> Sequence[ir.Value]:
    """The node has an output for each result of its bodies."""
    if key[0] or key[1] not in _KINDS:
        raise FitError(f"a recipe can build the bodies of If, Loop and Scan, and not those of {ops.full_name(key)}")
    names, make = _KINDS[key[1]]
    if bodies.keys() != set(names):
        raise FitError(f"{key[1]} takes a lambda or a definition for {' and '.join(names)}, and for nothing else")
    blanks = {name: ir.AttrInt64(name, 0) for name in bodies}
    inputs, attributes = builder.arrange(key, arguments, {**given, **blanks}, 1)
    attributes = [each for each in attributes if each.name not in bodies]
    with ExitStack() as on_failure:
        built = make(_Maker(builder, key[1], on_failure), inputs, {each.name: each for each in attributes}, bodies)
        outputs = len(built[0].results) - (key[1] == "Loop")
        if outputs < 1:
            raise FitError(f"this {key[1]} would have no output")
        on_failure.pop_all()
    for name, each in zip(names, built, strict=True):
        results = [each.builder.tensor(result) for result in each.results]
        ends = ([(value, _fact(builder, value)) for value in side] for side in (each.inputs, results))
        attributes.append(editor.make_body(builder.model, each.builder, builder, name, *ends))
    made = builder.add_node(key, inputs, attributes, outputs)
    if key[1] == "If":
        builder.ifs.append(builder.nodes[-1])
    return made


def _fact(builder: Builder, value: ir.Value | None) -> Fact:
    return Fact() if value is None else shapes.fact(builder.model, value)._replace(data=None)


class _Maker(Struct):
    outer: Builder
    op: str
    on_failure: ExitStack

    def run(self, body: Body, given: Sequence[Fact], meaning: str) -> _Built:
        if len(body.parameters) != len(given):
            takes = count(len(body.parameters), "parameter")
            raise FitError(f"a body of this {self.op} gets {meaning}, and this one takes {takes}")
        builder = self.outer.for_body()
        self.on_failure.callback(builder.discard)
        inputs = [shapes.stand_in(builder.model, fact) for fact in given]
        builder.hints |= zip(inputs, body.parameters, strict=True)
        results = body.build(builder, inputs)
        if any(each is None for each in results):
            raise FitError(f"a body of this {self.op} returns None where a tensor is needed")
        return _Built(builder, inputs, results)

    def require_types(self, what: str, first: Sequence[Fact], second: Sequence[Fact]) -> None:
        for a, b in zip(first, second, strict=False):
            if a.dtype and b.dtype and a.dtype != b.dtype:
                raise FitError(f"{what} is {dtypes.name(a.dtype)} and then {dtypes.name(b.dtype)}; add a Cast")


_Inputs = Sequence[ir.Value | None]
_Attributes = Mapping[str, ir.Attr]
_Bodies = Mapping[str, Body]


def _if(maker: _Maker, inputs: _Inputs, attributes: _Attributes, bodies: _Bodies) -> list[_Built]:
    then, otherwise = (maker.run(bodies[name], (), "nothing") for name in ("then_branch", "else_branch"))
    if len(then.results) != len(otherwise.results):
        raise FitError(f"one branch gives {count(len(then.results), 'result')}, and the other {len(otherwise.results)}")
    first = then.settle(otherwise.facts())
    maker.require_types("a result of the two branches", first, otherwise.settle(first))
    return [then, otherwise]


def _loop(maker: _Maker, inputs: _Inputs, attributes: _Attributes, bodies: _Bodies) -> list[_Built]:
    """It is built for the shapes that the carried values come with; and again for vaguer ones, if it changes them."""
    carried = [_fact(maker.outer, value) for value in inputs[2:]]
    meaning = f"the round, the condition and {count(len(carried), 'carried value')}"
    while True:
        built = maker.run(bodies["body"], [_COUNTER, _TRUTH, *carried], meaning)
        if len(built.results) <= len(carried):
            raise FitError(
                f"the body of this Loop has to return the condition and {count(len(carried), 'carried value')}"
            )
        if (not inputs or inputs[0] is None) and (built.results[0] is True or built.results[0] is built.inputs[1]):
            raise FitError("this Loop never ends: it has no count, and its body does not compute the condition")
        results = built.settle([_TRUTH, *carried])
        maker.require_types("the condition or a carried value of this Loop", [_TRUTH, *carried], results)
        vaguer = [_covering(old, new) for old, new in zip(carried, results[1:], strict=False)]
        if vaguer == carried:
            return [built]
        built.builder.discard()
        carried = vaguer


def _covering(old: Fact, new: Fact) -> Fact:
    """A dim that is unknown covers any, so this settles."""
    if old.shape is None or new.shape is None or len(old.shape) != len(new.shape):
        return old._replace(shape=None)
    pairs = zip(old.shape, new.shape, strict=True)
    return old._replace(shape=tuple(a if a == b or dims.is_unknown(a) else dims.unknown() for a, b in pairs))


def _scan(maker: _Maker, inputs: _Inputs, attributes: _Attributes, bodies: _Bodies) -> list[_Built]:
    if (opset := maker.outer.model.opset() or 0) < FIRST_SCAN_WITHOUT_BATCH:
        raise NewerOpsetError("a new Scan", FIRST_SCAN_WITHOUT_BATCH, opset)
    facts, scanned = [_fact(maker.outer, value) for value in inputs], attributes["num_scan_inputs"].as_int()
    if not 0 < scanned <= len(inputs):
        raise FitError(f"num_scan_inputs is {scanned}, and this Scan has {count(len(inputs), 'input')}")
    axes = attributes["scan_input_axes"].as_ints() if "scan_input_axes" in attributes else [0] * scanned
    if len(axes) != scanned:
        raise FitError(f"scan_input_axes needs {count(scanned, 'value')}")
    for fact, axis in zip(facts[-scanned:], axes, strict=True):
        if fact.shape is not None and not -len(fact.shape) <= axis < len(fact.shape):
            raise FitError(f"this Scan goes along axis {axis} of an input that is {fact}")
    states = facts[:-scanned]
    slices = [control_flow.without_axis(fact, axis) for fact, axis in zip(facts[-scanned:], axes, strict=True)]
    built = maker.run(
        bodies["body"], [*states, *slices], f"{count(len(states), 'state')} and {count(scanned, 'slice')}"
    )
    if len(built.results) < len(states):
        raise FitError(f"the body of this Scan has to return its {count(len(states), 'state')} first")
    results = built.settle(states)
    for old, new in zip(states, results, strict=False):
        if old.contradicts(new):
            raise FitError(f"a state of this Scan is {old}, and its body makes it {new}")
    stacked = results[len(states) :]
    axes = attributes["scan_output_axes"].as_ints() if "scan_output_axes" in attributes else [0] * len(stacked)
    if len(axes) != len(stacked):
        raise FitError(f"scan_output_axes needs {count(len(stacked), 'value')}")
    for fact, axis in zip(stacked, axes, strict=True):
        if fact.shape is not None and not -len(fact.shape) - 1 <= axis <= len(fact.shape):
            raise FitError(f"this Scan stacks slices that are {fact} along axis {axis}")
    return [built]


_KINDS = {"If": (("then_branch", "else_branch"), _if), "Loop": (("body",), _loop), "Scan": (("body",), _scan)}
