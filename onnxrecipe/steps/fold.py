"""`fold`: evaluates constant subgraphs and known shape arithmetic, and drops what nothing uses.

Dynamic dims stay dynamic. Random ops, quantized weights, and results that would make the file
grow by more than the cap stay as they are.
"""

from __future__ import annotations

import hashlib
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx_ir as ir

from onnxrecipe.errors import FitError, UndecidedError, count
from onnxrecipe.graph import carry, control_flow, edit, walk
from onnxrecipe.graph.change import Change
from onnxrecipe.graph.facts import Fact
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.graph.model import Model, home
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.steps._session import Session
from onnxrecipe.verify.samples import ChangedError

_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "DequantizePacked", "Unpack")


@dataclass(frozen=True)
class Fold:
    max_bytes: int
    deduplicate: bool

    @classmethod
    def load(cls, item: Item, context: Context) -> Fold:
        return cls(item.option("max_bytes", 1_000_000), item.option("deduplicate", False))

    def run(self, session: Session) -> None:
        model = session.model
        with session.reporting(self) as result:
            edit.remove_all_dead(model)
            doomed = _doomed_bodies(model)
            while decided := [
                node for node in model.nodes_of([("", "If")]) if node.graph not in doomed and _take_branch(model, node)
            ]:
                result.notes.append(f"took the one branch of {count(len(decided), 'If')}")
            for graph in model.graphs():
                foldable = self._foldable(model, graph) if graph not in doomed else {}
                for value in foldable:
                    # Only the last of a run of foldable nodes is computed; the others go with it.
                    results = [each for node in value.consumers() for each in node.outputs if walk.is_used(each)]
                    if value.is_graph_output() or not all(map(foldable.__contains__, results)):
                        self._replace(session, value, foldable)
            if self.deduplicate:
                _deduplicate(model)

    def _foldable(self, model: Model, graph: ir.Graph) -> dict[ir.Value, int]:
        """Each tensor to fold, with the bytes that folding it frees."""
        found: dict[ir.Value, int] = {}
        in_function = model.in_function(graph)

        @cache
        def freed(value: ir.Value) -> int | None:
            """One reader's share of a constant that goes once all its readers have; None for any other tensor."""
            stored = model.constants.stored(value)
            if (stored is None and value not in found) or (stored is not None and carry.is_sparse(stored)):
                return None
            size = stored.nbytes if stored is not None and stored.dtype != ir.DataType.STRING else found.get(value, 0)
            goes = all(model.constants.is_const(reader.outputs[0]) for reader in value.consumers() if reader.outputs)
            return size // max(walk.use_count(value), 1) if goes else 0

        for node in graph:
            if node.op_type in _QUANTIZERS or walk.bodies(node) or (in_function and node.op_type == "Constant"):
                continue
            results = {value: model.facts[value] for value in node.outputs if value.name}
            sources = node.outputs if node.op_type == "Constant" else walk.reads(node)
            sizes = [freed(value) for value in sources]
            if all(fact.is_concrete for fact in results.values()):
                found |= dict.fromkeys(results, 0)
            elif None not in sizes and model.constants.is_const(node.outputs[0]) and not _widens_quantized(model, node):
                gain = sum(filter(None, sizes))
                cost = 0 if node.op_type in ("Identity", "Constant") else sum(map(_bytes, results.values()))
                if cost <= gain + self.max_bytes:
                    found |= dict.fromkeys(results, gain)
        return found

    def _replace(self, session: Session, old: ir.Value, foldable: dict[ir.Value, int]) -> None:
        model, node = session.model, old.producer()
        assert node is not None
        if node.graph is None:
            return
        fragment, fact, source = Fragment(model, home(node)), model.facts[old], walk.past_copies(old)
        stored = model.constants.stored(source)
        if stored is not None and old.is_graph_output():
            return  # it is a constant already, and the node is there to name it
        if stored is not None and source is not old and (source.is_initializer() or source not in foldable):
            new = source
        elif stored is not None:
            fragment.constants.append(new := ir.Value(const_value=stored))
            fragment.hints[new] = "constant"
        else:
            try:
                new = fragment.constant(fact.array() if fact.is_concrete else model.constants.read(old))
            except UndecidedError:
                return
        takeover = edit.settle(fragment, {old: new})
        fragment.christen(str(old.name))
        sampler = session.verifier.sampler(self, "fold") if stored is None and model.constants.is_const(old) else None
        try:
            if sampler:
                sampler.consider(Change([node], [], fragment, takeover))
        except ChangedError as error:
            raise FitError(
                f"onnx and onnxruntime disagree on the value of node {walk.label(node)}", details=[str(error)]
            ) from None
        edit.splice(fragment, takeover, node, session.place)


def _bytes(fact: Fact) -> float:
    if fact.dtype is None or not fact.is_static:
        return math.inf
    return math.prod(fact.shape or ()) * (8 if fact.dtype == ir.DataType.STRING else fact.dtype.bitwidth / 8)


def _widens_quantized(model: Model, node: ir.Node) -> bool:
    source = model.facts[node.inputs[0]].dtype if node.op_type in ("Cast", "CastLike") and node.inputs[0] else None
    return source is not None and source not in (ir.DataType.BOOL, ir.DataType.STRING) and source.bitwidth <= 8


def _doomed_bodies(model: Model) -> set[ir.Graph]:
    """Bodies that cannot run at these sizes. Folded, a runtime would see that too, and refuse the whole model."""
    doomed = [body for body in model.owners if any(model.facts.outcome(node).conflict for node in body)]
    for body in doomed:  # grows
        doomed += [inner for node in body for inner in walk.bodies(node)]
    return set(doomed)


def _take_branch(model: Model, node: ir.Node) -> bool:
    """Replace an If whose condition is known by the nodes of that branch."""
    if node.graph is None or not model.holds(home(node)):
        return False  # it went with an If around it
    branch, *others = control_flow.possible_bodies(node, model.facts.inputs_of(node))
    if others:
        return False
    if branch.initializers and model.in_function(branch):
        return False  # a function cannot hold them
    fragment, results = Fragment(model, home(node)), list(branch.outputs)
    fragment.nodes, fragment.constants = list(branch), list(branch.initializers.values())
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(fragment.nodes)
    for value in (*fragment.constants, *(value for inner in fragment.nodes for value in inner.outputs if value.name)):
        value.name = model.fresh_name(str(value.name))  # a body's names may stand in other bodies too
    for inner in fragment.nodes:
        inner.name = inner.name and model.fresh_name(inner.name)
    takeover = edit.settle(fragment, dict(zip(node.outputs, results, strict=True)))
    fragment.christen(str(node.outputs[0].name))
    edit.splice(fragment, takeover, node, None)
    edit.remove_dead(model, results)
    return True


def _deduplicate(model: Model) -> None:
    """Keep one of each set of equal weights. A large one is read whole only if another begins as it does."""
    groups: dict[Any, list[ir.Value]] = defaultdict(list)
    for value in model.graph.initializers.values():
        tensor = model.constants.stored(value)
        if tensor is None or value.is_graph_output() or carry.is_sparse(tensor) or tensor.dtype == ir.DataType.STRING:
            continue
        blob = model.store.blob(tensor)
        start = next(blob.chunks(256), b"") if blob else model.store.read(tensor).tobytes()
        groups[tensor.dtype, tuple(tensor.shape), start[:256]].append(value)
    for group in groups.values():
        firsts: dict[bytes, ir.Value] = {}
        for value in group if len(group) > 1 else ():
            first = firsts.setdefault(hashlib.sha256(model.constants.read(value).tobytes()).digest(), value)
            if first is not value:
                edit.redirect(model, value, first)
                edit.remove_dead(model, [value])
