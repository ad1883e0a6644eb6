"""Evaluates constant subgraphs and known shape arithmetic, and drops what nothing uses.

Dynamic dims stay dynamic. Random ops, quantized weights, and results that would make the file
grow by more than the cap stay as they are.
"""

from __future__ import annotations

from collections.abc import Container
from functools import cache

import onnx_ir as ir

from onnxrecipe.analysis import constants, control_flow, shapes
from onnxrecipe.errors import UndecidedError, count
from onnxrecipe.graph import editor, stash, walk
from onnxrecipe.graph.effects import KeptResults
from onnxrecipe.graph.fragment import Basis, Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes
from onnxrecipe.transforms.builder import Builder

_QUANTIZERS = (*classes.QUANTIZER, "DynamicQuantizeLinear", "DequantizePacked", "Unpack")
_FOLDED = KeptResults(hint="onnx and onnxruntime disagree on the value of this node.")


def fold(model: Model, max_bytes: int, only: Container[ir.Node] | None = None) -> KeptResults:
    if only is None:
        editor.remove_all_dead(model)
    notes: list[str] = []
    while _fold_once(model, max_bytes, notes, only):
        pass
    return KeptResults(notes=notes)


def fold_node(model: Model, node: ir.Node) -> None:
    """One whose results are known, however large they are, and even if they are quantized weights."""
    for value in node.outputs:
        if model.is_used(value):
            _replace(model, value, ())


def _fold_once(model: Model, max_bytes: int, notes: list[str], only: Container[ir.Node] | None) -> bool:
    """Returns whether a size became a constant, since a Range up to it, say, can then be folded too."""
    doomed, bases = _doomed_bodies(model), set()

    def ifs() -> list[ir.Node]:
        found = model.nodes_of([("", "If")])
        return [node for node in found if node.graph not in doomed and (only is None or node in only)]

    while taken := sum(_take_branch(model, node) for node in ifs()):
        notes.append(f"took the one branch of {count(taken, 'If')}")
    for graph in model.graphs():
        foldable = _foldable(model, graph, max_bytes, only) if graph not in doomed else {}
        for value in foldable:
            # Only the last of a run of foldable nodes is computed; the others go with it.
            results = (each for node in value.consumers() for each in node.outputs if model.is_used(each))
            if value.is_graph_output() or not all(map(foldable.__contains__, results)):
                bases.add(_replace(model, value, foldable))
    return Basis.INFERENCE in bases


def _foldable(model: Model, graph: ir.Graph, max_bytes: int, only: Container[ir.Node] | None) -> dict[ir.Value, int]:
    """Each tensor to fold, with the bytes that folding it frees."""
    found: dict[ir.Value, int] = {}
    in_function = model.in_function(graph)

    @cache
    def freed(value: ir.Value) -> int | None:
        """One reader's share of a constant that goes once all its readers have; None for any other tensor."""
        stored = constants.stored(model, value)
        if (stored is None and value not in found) or (stored is not None and stash.is_sparse(stored)):
            return None
        size = stored.nbytes if stored is not None and stored.dtype != ir.DataType.STRING else found.get(value, 0)
        goes = all(constants.is_const(model, reader.outputs[0]) for reader in value.consumers() if reader.outputs)
        return size // max(model.use_count(value), 1) if goes else 0

    for node in (each for each in graph if only is None or each in only):
        if node.op_type in _QUANTIZERS or walk.bodies(node) or (in_function and node.op_type == "Constant"):
            continue
        results = {value: shapes.fact(model, value) for value in node.outputs if value.name}
        if all(fact.is_concrete for fact in results.values()):
            found |= dict.fromkeys(results, 0)
        elif constants.is_const(model, node.outputs[0]) and not _widens_quantized(model, node):
            sizes = [freed(value) for value in (node.outputs if node.op_type == "Constant" else walk.reads(node))]
            gain = sum(filter(None, sizes))
            cost = 0 if node.op_type in ("Identity", "Constant") else sum(fact.nbytes for fact in results.values())
            if None not in sizes and cost <= gain + max_bytes:
                found |= dict.fromkeys(results, gain)
    return found


def _replace(model: Model, old: ir.Value, foldable: Container[ir.Value]) -> Basis | None:
    node = old.producer()
    assert node is not None
    if node.graph is None:
        return None
    builder, fact, source = Builder(model, walk.home(node)), shapes.fact(model, old), walk.past_copies(old)
    stored = constants.stored(model, source)
    if stored is not None and old.is_graph_output():
        return None  # it is a constant already, and the node is there to name it
    if stored is not None:
        stays = source is not old and (source.is_initializer() or source not in foldable)
        new, basis = source if stays else builder.add_initializer(stored), Basis.IDENTITY
    else:
        try:
            new = builder.constant(fact.array() if fact.is_concrete else constants.read(model, old))
        except UndecidedError:
            return None
        basis = Basis.CLAIM if constants.is_const(model, old) else Basis.INFERENCE
    editor.replace(model, Replacement([node], builder, builder.with_copies({old: new}), _FOLDED, basis))
    return basis


def _widens_quantized(model: Model, node: ir.Node) -> bool:
    source = (
        shapes.fact(model, node.inputs[0]).dtype if node.op_type in ("Cast", "CastLike") and node.inputs[0] else None
    )
    return source is not None and source not in (ir.DataType.BOOL, ir.DataType.STRING) and source.bitwidth <= 8


def _doomed_bodies(model: Model) -> set[ir.Graph]:
    """Bodies that cannot run at these sizes. Folded, a runtime would see that too, and refuse the whole model."""
    doomed = [body for body in model.owners if any(shapes.outcome(model, node).conflict for node in body)]
    for body in doomed:  # grows
        doomed += [inner for node in body for inner in walk.bodies(node)]
    return set(doomed)


def _take_branch(model: Model, node: ir.Node) -> bool:
    """Replace an If whose condition is known by the nodes of that branch."""
    if node.graph is None:
        return False  # it went with an If around it
    branch, *others = control_flow.possible_bodies(node, shapes.inputs_of(model, node))
    if others or (branch.initializers and model.in_function(branch)):  # a function cannot hold initializers
        return False
    is_const = constants.is_const(model, walk.reads(node)[0])
    editor.inline_branch(model, node, branch, _FOLDED, Basis.IDENTITY if is_const else Basis.INFERENCE)
    return True
