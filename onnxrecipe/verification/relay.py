"""A run in pieces that is planned whole beforehand, so that it can go on while the model is edited.

A `Tracer` cuts out each piece only when its turn has come, and so has to have the model to itself.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims, dtypes
from onnxrecipe.spec.facts import Fact
from onnxrecipe.verification import runnable, tracing
from onnxrecipe.verification.judging import Results
from onnxrecipe.verification.runnable import Runnable
from onnxrecipe.verification.runtime import Feed, RunError, Runtime


class Leg(Struct, frozen=True):
    piece: Runnable
    outputs: Sequence[str]
    kept: frozenset[str]  # the tensors that are wanted in the end, or that a later leg reads


def plan(model: Model, values: Sequence[ir.Value]) -> list[Leg] | None:
    """What computes some tensors that are no constants from the model's inputs.

    None if inference does not tell the type of all that is handed on, or if the legs would hold too many weights.
    """
    pieces = tracing.into_pieces(model, walk.upstream(values, lambda value: constants.is_const(model, value)))
    legs: list[Leg] = []
    needed = set(values)
    for own in reversed(pieces):
        nodes = tracing.with_constants(model, own)
        made = {value: None for node in nodes for value in node.outputs}
        read = (value for node in nodes for value in walk.reads(node) if value not in made)
        inputs = {value: _with_rank(shapes.fact(model, value)) for value in read if value.const_value is None}
        if any(fact.dtype not in dtypes.IN_NUMPY for fact in inputs.values()):
            return None
        outputs = [value for value in made if value in needed]
        piece = runnable.cut_out(model, nodes, inputs, outputs, shapes.inference(model))
        if not piece.detach(among=len(pieces)):
            return None
        legs.insert(0, Leg(piece, _names(outputs), frozenset(_names(needed))))
        needed.update(inputs)
    return legs


def run(legs: Sequence[Leg], runtime: Runtime, given: Sequence[Feed]) -> list[Results | RunError]:
    """For each feed, the tensors by name. Raises RunError if a piece does not load."""
    known = dict(enumerate(given))
    errors: dict[int, RunError] = {}
    for leg in legs:
        results = leg.piece.runner(runtime, leg.outputs, {})(list(known.values())) if known else []
        for index, result in zip(list(known), results, strict=True):
            if isinstance(result, RunError):
                errors[index] = result
                del known[index]
            else:
                known[index] = {name: datum for name, datum in {**known[index], **result}.items() if name in leg.kept}
    return [errors.get(index) or known[index] for index in range(len(given))]


def _names(values: Iterable[ir.Value]) -> list[str]:
    return [str(value.name) for value in values]


def _with_rank(fact: Fact) -> Fact:
    return Fact(fact.dtype, fact.shape and tuple(dims.unknown() for _ in fact.shape))
