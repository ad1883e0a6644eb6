"""`inspect`: what a model is, in plain data."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.checks import validity
from onnxrecipe.errors import FitError, InputError, Place, one_of
from onnxrecipe.graph import history, serialization, value_info, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import printing
from onnxrecipe.lang.scope import Scope
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.params import Param
from onnxrecipe.spec import dims, dtypes, ops
from onnxrecipe.spec.facts import Fact
from onnxrecipe.transforms.resizing import repairs
from onnxrecipe.transforms.resizing.request import Request

VERSION = 1


@dataclass(frozen=True)
class Tensor:
    name: str | None
    dtype: str | None
    shape: list[int | str | None] | None


@dataclass(frozen=True)
class Node:
    name: str
    op: str
    inputs: list[Tensor]
    outputs: list[Tensor]


@dataclass(frozen=True)
class Problem:
    kind: str
    node: str
    op: str
    reason: str
    inputs: str


@dataclass(frozen=True)
class Inspection:
    """What `inspect` found."""

    file: str
    bytes: int
    ir_version: int
    producer: str
    opsets: dict[str, int]
    inputs: list[Tensor]
    outputs: list[Tensor]
    node_count: int
    ops: dict[str, int]
    parameters: int
    recipes: list[str]
    repairs: list[str]
    refusal: list[str]
    problems: list[Problem]
    nodes: list[Node] | None  # if they were asked for


def as_json(found: Inspection) -> str:
    fields = {key: value for key, value in asdict(found).items() if value is not None}
    return json.dumps({"version": VERSION, **fields}, indent=2)


def overrides(inputs: Sequence[str], named: Sequence[str], batch: str | None) -> Request:
    """The `shapes` step that `--input x=1,8,80`, `--dim N=1` and `--batch 3` stand for."""

    def read(kind: str, text: str) -> Item:
        item = Param("shape", kind, "", None, (), Place("", 0, 0)).read(text)
        if not all(isinstance(each.value, int | str | None) for each in item.listed()):
            raise InputError(f"{text} is not a shape")
        return item

    try:
        given = {
            name: parts.shape(read("list", text), Scope())
            for name, _, text in (each.rpartition("=") for each in inputs)
        }
        sizes = {
            name: parts.dim(read("dim", text), Scope(), least=0)
            for name, _, text in (each.rpartition("=") for each in named)
        }
        return Request(given, sizes, None if batch is None else parts.dim(read("dim", batch), Scope()))
    except InputError as error:
        raise InputError(error.message, hint="Write --input x=1,3,224,224, --dim N=1 or --batch 4.") from None


def summary(path: Path | onnx.ModelProto, request: Request, with_nodes: bool) -> Inspection:
    model = serialization.load(path)
    with validity.explaining_crashes(model):
        return _summary(path, model, request, with_nodes)


def _summary(path: Path | onnx.ModelProto, model: Model, request: Request, with_nodes: bool) -> Inspection:
    resized, notes, refusal = bool(request.new_shapes(model)), [], []
    try:
        notes = list(repairs.resize(model, request).notes)
    except FitError as error:
        refusal, model = error.lines(), serialization.load(path)
        repairs.override(model, request.new_shapes(model))
    return Inspection(
        file=str(path) if isinstance(path, Path) else "",
        bytes=sum(file.stat().st_size for file in model.store.files) if isinstance(path, Path) else path.ByteSize(),
        ir_version=model.ir.ir_version,
        producer=" ".join(filter(None, (model.ir.producer_name, model.ir.producer_version))),
        opsets={domain or "ai.onnx": version for domain, version in model.graph.opset_imports.items()},
        inputs=[_tensor(value, shapes.fact(model, value)) for value in model.inputs],
        outputs=[_tensor(value, _output_fact(model, value, resized)) for value in model.graph.outputs],
        node_count=model.node_count(),
        ops=model.op_counts(),
        parameters=sum(math.prod(tensor.shape.numpy()) for tensor in constants.all_stored(model)),
        recipes=[str(entry.get("name")) for entry in history.entries(model)],
        repairs=notes,
        refusal=refusal,
        problems=_problems(model, resized),
        nodes=_nodes(model) if with_nodes else None,
    )


def _nodes(model: Model) -> list[Node]:
    return [
        Node(
            name=node.name or "",
            op=ops.full_name(ops.key_of(node)),
            inputs=[_tensor(value, shapes.fact(model, value)) for value in node.inputs if value is not None],
            outputs=[_tensor(value, shapes.fact(model, value)) for value in node.outputs if value.name],
        )
        for node in model.nodes()
        if node.graph is not None and not model.in_function(node.graph)
    ]


def graph(path: Path) -> list[str]:
    model = serialization.load(path)
    with validity.explaining_crashes(model):
        return list(printing.listing(model))


def around(path: Path, name: str, depth: int) -> list[str]:
    """The neighbourhood of a node as a pattern. It is given by its name, by an output, or as the first of its op."""
    model = serialization.load(path)
    last_first = list(model.nodes())[::-1]
    nodes = {op: node for node in last_first for op in (node.op_type, ops.full_name(ops.key_of(node)))}
    nodes |= {str(value.name): node for node in model.nodes() for value in node.outputs if value.name}
    nodes |= {walk.title(node): node for node in last_first}
    if name not in nodes:
        raise InputError(
            f'the model has no node or op "{name}", and no node gives a tensor of that name', hint=one_of(name, nodes)
        )
    return printing.neighbourhood(model, nodes[name], depth).split("\n")


def _output_fact(model: Model, value: ir.Value, resized: bool) -> Fact:
    fact, declared = shapes.fact(model, value), value_info.declared(value)
    return fact.filled_from(Fact(declared.dtype, container=declared.container) if resized else declared)


def _tensor(value: ir.Value, fact: Fact) -> Tensor:
    shape = None if fact.shape is None else [dims.plain(dim) for dim in fact.shape]
    dtype = str(fact) if fact.container else dtypes.name(fact.dtype) if fact.dtype else None
    return Tensor(value.name, dtype, shape)


def _problems(model: Model, resized: bool) -> list[Problem]:
    """The first contradiction, and the first node where inference stops. What follows from them is left out."""
    first: dict[str, Problem] = {}
    for node in model.graph:
        outcome = shapes.outcome(model, node)
        conflict = outcome.conflict
        for value, fact in zip(node.outputs, outcome.outputs, strict=True):
            if not resized and not conflict and fact.contradicts(declared := value_info.declared(value)):
                conflict = f'"{value.name}" is declared as {declared}, and is {fact}'
        for kind, reason in (("contradiction", conflict), ("unknown", outcome.gap)):
            if reason and kind not in first:
                inputs = ", ".join(str(fact) for fact in shapes.inputs_of(model, node) if fact is not None)
                first[kind] = Problem(kind, walk.title(node), ops.full_name(ops.key_of(node)), reason, inputs)
    return list(first.values())
