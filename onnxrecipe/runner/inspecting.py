"""`inspect`: what a model is, in plain data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnxrecipe.errors import FitError, InputError, Place, one_of
from onnxrecipe.graph import check, dims, facts, history, ops, reading, walk
from onnxrecipe.graph.facts import Fact
from onnxrecipe.graph.model import Model
from onnxrecipe.graph.resizing import repairs
from onnxrecipe.lang import printing
from onnxrecipe.lang.source import Scope
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.params import Param
from onnxrecipe.steps.shapes import Shapes

VERSION = 1


def overrides(inputs: Sequence[str], named: Sequence[str], batch: str | None) -> Shapes:
    """The `shapes` step that `--input x=1,8,80`, `--dim N=1` and `--batch 3` stand for."""

    def read(kind: str, text: str) -> Item:
        item = Param("shape", kind, "", None, (), Place("", 0, 0)).read(text)
        if not all(isinstance(each.value, int | str | None) for each in item.listed()):
            raise InputError(f"{text} is not a shape")
        return item

    try:
        shapes = {
            name: parts.wish(read("list", text), Scope()) for name, _, text in (each.rpartition("=") for each in inputs)
        }
        sizes = {
            name: parts.dim(read("dim", text), Scope(), least=0)
            for name, _, text in (each.rpartition("=") for each in named)
        }
        return Shapes(shapes, sizes, None if batch is None else parts.dim(read("dim", batch), Scope()))
    except InputError as error:
        raise InputError(error.message, hint="Write --input x=1,3,224,224, --dim N=1 or --batch 4.") from None


def summary(path: Path, step: Shapes, with_nodes: bool) -> dict[str, Any]:
    model = reading.load(path)
    with check.explaining_crashes(model):
        return _summary(path, model, step, with_nodes)


def _summary(path: Path, model: Model, step: Shapes, with_nodes: bool) -> dict[str, Any]:
    shapes, notes, refusal = step.wanted(model), [], []
    if shapes:
        try:
            notes = repairs.resize(model, shapes, (), None)
        except FitError as error:
            refusal, model = error.lines(), reading.load(path)
            repairs.override(model, step.wanted(model))
    found = {
        "version": VERSION,
        "file": str(path),
        "bytes": sum(file.stat().st_size for file in model.store.files),
        "ir_version": model.ir.ir_version,
        "producer": " ".join(filter(None, (model.ir.producer_name, model.ir.producer_version))),
        "opsets": {domain or "ai.onnx": version for domain, version in model.graph.opset_imports.items()},
        "inputs": [_tensor(value, model.facts[value]) for value in model.inputs],
        "outputs": [_tensor(value, _output_fact(model, value, bool(shapes))) for value in model.graph.outputs],
        "node_count": model.node_count(),
        "ops": model.op_counts(),
        "parameters": sum(math.prod(tensor.shape.numpy()) for tensor in model.constants.all_stored()),
        "recipes": [str(entry.get("name")) for entry in history.entries(model)],
        "repairs": notes,
        "refusal": refusal,
        "problems": _problems(model, bool(shapes)),
    }
    if with_nodes:
        found["nodes"] = [
            {
                "name": node.name or "",
                "op": ops.full_name(ops.key_of(node)),
                "inputs": [_tensor(value, model.facts[value]) for value in node.inputs if value is not None],
                "outputs": [_tensor(value, model.facts[value]) for value in node.outputs if value.name],
            }
            for node in model.nodes()
            if node.graph is not None and not model.in_function(node.graph)
        ]
    return found


def around(path: Path, name: str, depth: int) -> str:
    """The neighbourhood of a node, given by its name or by one of its outputs, as a pattern."""
    model = reading.load(path)
    nodes = {str(value.name): node for node in model.nodes() for value in node.outputs if value.name}
    nodes |= {walk.label(node): node for node in reversed(list(model.nodes()))}
    if name not in nodes:
        raise InputError(
            f'the model has no node "{name}", and no node gives a tensor of that name', hint=one_of(name, nodes)
        )
    return printing.neighbourhood(model, nodes[name], depth)


def _output_fact(model: Model, value: ir.Value, resized: bool) -> Fact:
    fact, declared = model.facts[value], facts.declared(value)
    return fact.filled_from(Fact(declared.dtype, other=declared.other) if resized else declared)


def _tensor(value: ir.Value, fact: Fact) -> dict[str, Any]:
    shape = None if fact.shape is None else [dims.plain(dim) for dim in fact.shape]
    return {
        "name": value.name,
        "dtype": str(fact) if fact.other else fact.dtype and facts.dtype_name(fact.dtype),
        "shape": shape,
    }


def _problems(model: Model, resized: bool) -> list[dict[str, str]]:
    """The first contradiction, and the first node where inference stops. What follows from them is left out."""
    first: dict[str, dict[str, str]] = {}
    for node in model.graph:
        outcome = model.facts.outcome(node)
        conflict = outcome.conflict
        for value, fact in zip(node.outputs, outcome.outputs, strict=True):
            if not resized and not conflict and fact.contradicts(declared := facts.declared(value)):
                conflict = f'"{value.name}" is declared as {declared}, and is {fact}'
        for kind, reason in (("contradiction", conflict), ("unknown", outcome.gap)):
            if reason and kind not in first:
                inputs = ", ".join(str(fact) for fact in model.facts.inputs_of(node) if fact is not None)
                first[kind] = {
                    "kind": kind,
                    "node": walk.label(node),
                    "op": ops.full_name(ops.key_of(node)),
                    "reason": reason,
                    "inputs": inputs,
                }
    return list(first.values())
