"""Keeps one of each set of equal weights, and of nodes that compute the same. Both are found by hashing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator

import onnx_ir as ir

from onnxrecipe.analysis import constants, settings
from onnxrecipe.graph import editor, stash, walk
from onnxrecipe.graph.effects import KeptResults
from onnxrecipe.graph.fragment import Basis, Fragment, Replacement
from onnxrecipe.graph.model import Model

_HEAD = 256  # bytes
_MOST_INDICES = 64  # in one constant; whether what reads a larger one is folded depends on who shares it
_CONSTANT = ("", "Constant")


def merge_weights(model: Model) -> None:
    """The first of each set stays. A large weight is read whole only if another begins as it does."""
    alike: dict[tuple[ir.DataType, object, bytes], list[tuple[ir.Value, ir.TensorProtocol]]] = defaultdict(list)
    for value in model.graph.initializers.values():
        if (tensor := _mergeable(model, value)) is not None and tensor.dtype != ir.DataType.STRING:
            blob = model.store.blob(tensor)
            head = next(blob.chunks(_HEAD), b"") if blob else tensor.tobytes()
            alike[tensor.dtype, tuple(tensor.shape), head[:_HEAD]].append((value, tensor))
    for (*_, head), group in alike.items():
        firsts: dict[bytes, ir.Value] = {}
        for value, tensor in group if len(group) > 1 else ():
            first = firsts.setdefault(head if len(head) < _HEAD else model.store.digest(tensor), value)
            if first is not value:
                _merge(model, value, first)


def merge_indices(model: Model) -> None:
    """An exporter may write a Constant node for each axis and index, so merging those first spares a fold much work.

    They are merged only into one that the fold cannot remove, so that the same name stays as after `merge_weights`.
    """
    if not model.has_op(_CONSTANT):
        return
    editor.remove_all_dead(model)
    unfoldable = {value.producer() for value in constants.depending_on_values(model)}
    staying: dict[Hashable, ir.Value] = {}
    for value in [each for node in model.nodes_of([_CONSTANT]) if node.graph is model.graph for each in node.outputs]:
        tensor = _mergeable(model, value)
        if tensor is None or tensor.dtype != ir.DataType.INT64 or tensor.size > _MOST_INDICES:
            continue
        key = constants.fingerprint(model, tensor)
        if key in staying:
            _merge(model, value, staying[key])
        elif not unfoldable.isdisjoint(value.consumers()):
            staying[key] = value


def _mergeable(model: Model, value: ir.Value) -> ir.TensorProtocol | None:
    tensor = constants.stored(model, value)
    return None if tensor is None or value.is_graph_output() or stash.is_sparse(tensor) else tensor


def _merge(model: Model, value: ir.Value, equal: ir.Value) -> None:
    editor.replace(model, Replacement([], Fragment(model.graph), {value: equal}, KeptResults(), Basis.IDENTITY))


def merge_nodes(model: Model, only: Container[ir.Node] | None = None, subject: str = "") -> int:
    """The last of each set stays. Returns how many nodes went."""
    merged = 0
    for graph in model.graphs():  # a body comes after the graph whose tensors it reads
        for *others, last in list(_sets_of_twins(model, graph, only)):
            for node in others:
                fragment = Fragment(graph)
                takeover = fragment.with_copies(dict(zip(node.outputs, last.outputs, strict=True)))
                editor.replace(model, Replacement([node, last], fragment, takeover, KeptResults(subject=subject)))
            merged += len(others)
    return merged


def _sets_of_twins(model: Model, graph: ir.Graph, only: Container[ir.Node] | None) -> Iterator[list[ir.Node]]:
    """Producers first. Readers of twins are twins in turn, so each result stands for that of the first in its set."""
    first_of: dict[ir.Value | None, ir.Value] = {}
    firsts: dict[Hashable, ir.Node] = {}  # by op and inputs. Most nodes have no equal even in that.
    sets: dict[Hashable, list[ir.Node]] = {}
    for node in (each for each in graph if only is None or each in only):
        inputs = tuple(map(first_of.get, node.inputs, node.inputs))
        key = (node.op_type, node.domain, len(node.outputs), inputs)  # the count of outputs can change what an op does
        first = firsts.setdefault(key, node)
        if first is node or not _may_merge(model, node):
            continue
        if _may_merge(model, first):
            sets.setdefault((key, _attributes(model, first)), [first])
        twins = sets.setdefault((key, _attributes(model, node)), [])
        twins.append(node)
        first_of.update(zip(node.outputs, twins[0].outputs, strict=True))
    return (twins for twins in sets.values() if len(twins) > 1)


def _may_merge(model: Model, node: ir.Node) -> bool:
    return (
        node.op_type != "Identity"  # it may be all that gives an output its name
        and any(node.inputs)
        and all(value.name for value in node.outputs)
        and not walk.bodies(node)
        and constants.is_deterministic(model, node)
    )


def _attributes(model: Model, node: ir.Node) -> Hashable:
    return frozenset(settings.fingerprints(model, node).items())
