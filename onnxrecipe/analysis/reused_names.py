"""The inputs' shapes, in symbols that are equal only where the sizes have to be.

Exporters give one name to dims that differ, and runtimes do not check names. So where two dims of one name meet, they
are equal only if that is assumed, or if some node needs it. Inference tells which nodes do, at two sizes.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx_ir as ir

from onnxrecipe.analysis import input_dims
from onnxrecipe.analysis.inference import Inference
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec.dims import Dim, Symbolic
from onnxrecipe.spec.facts import Fact

_Pairs = set[tuple["Symbolic", "Symbolic"]]
_ONE, _OTHER, _REST = 96, 160, 64  # sizes that still differ behind a network's strides


def input_facts(model: Model) -> dict[ir.Value, Fact]:
    facts = {value: input_dims.of_annotation(model, value) for value in model.inputs}
    copies: dict[Symbolic, str] = {}
    for name in input_dims.names(model):
        positions = input_dims.positions(model, name)
        if len(positions) > 1 and not input_dims.is_shared(model, name):
            for number, (value, axis) in enumerate(positions, 1):
                shape, own = facts[value].shape or (), input_dims.symbol(model, name, number)
                facts[value] = facts[value]._replace(shape=(*shape[:axis], own, *shape[axis + 1 :]))
                copies[own] = name
    bare = copy.copy(model)
    bare.declared = {}  # a recipe's code for an op would ask for the very shapes that this is to find
    tied, met = _needed_equal(Inference(bare, facts), copies)
    apart = {copies[a] for a, b in met if tied.get(a, a) != tied.get(b, b)}
    tied |= {own: input_dims.symbol(model, name) for own, name in copies.items() if name not in apart}
    return {value: fact.substitute(tied) for value, fact in facts.items()}


def _needed_equal(inference: Inference, copies: Mapping[Symbolic, str]) -> tuple[dict[Symbolic, Dim], _Pairs]:
    """For each copy that has to equal another of its name, that other one; and all pairs that some node reads."""
    model, tied, met = inference.model, dict[Symbolic, Dim](), _Pairs()
    for node in _bodies_first(walk.upstream(model.graph.outputs if copies else ())):
        facts = [fact and fact.substitute(tied) for fact in inference.inputs_of(node)]
        is_opaque = not model.has_schema(node) and model.function_of(node) is None  # so the names are all that tells
        read = {each for fact in facts if fact for each in fact.symbols()}
        for kept, other in itertools.combinations([each for each in copies if each in read], 2):
            if copies[kept] == copies[other] and kept not in tied and other not in tied:
                met.add((kept, other))
                if is_opaque or _needs_equal(inference, node, facts, kept, other):
                    same: dict[Symbolic, Dim] = {other: kept}
                    if node.op_type != "Expand":
                        tied = {each: kept if to == other else to for each, to in tied.items()} | same
                    elif facts[0] and other in facts[0].symbols():
                        same = {kept: other}  # it is there for a size of 1, so a later node has to tell
                    facts = [fact and fact.substitute(same) for fact in facts]
        if len(copies) - len(tied) == len(set(copies.values())):
            break
        inference.record(node, inference.infer(node, facts))
    return tied, met


def _bodies_first(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    for node in nodes:
        for body in walk.bodies(node):
            yield from _bodies_first(body)
        yield node


def _needs_equal(inference: Inference, node: ir.Node, facts: Sequence[Fact | None], a: Symbolic, b: Symbolic) -> bool:
    def fails(sizes: Mapping[Symbolic, int]) -> bool:
        return bool(inference.infer(node, [fact and fact.at(sizes) for fact in facts]).conflict)

    def decides(others: dict[Symbolic, int]) -> bool:
        unequal = ({a: _ONE, b: _OTHER}, {a: _OTHER, b: _ONE})
        return all(fails(others | each) for each in unequal) and not fails(others | {a: _ONE, b: _ONE})

    symbols = {each for fact in facts if fact for each in fact.symbols()}
    return decides({}) or (len(symbols) > 2 and decides(dict.fromkeys(symbols, _REST)))
