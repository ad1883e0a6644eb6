"""Replaces a call by what it stands for: a local function, a body that the recipe declares, or ONNX's definition."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe import limits
from onnxrecipe.errors import FitError, NodeError, count, some
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.effects import KeptResults
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import ops
from onnxrecipe.spec.ops import OpKey
from onnxrecipe.transforms.builder import Builder
from onnxrecipe.transforms.copying import Copier
from onnxrecipe.transforms.opset import definitions
from onnxrecipe.transforms.opset.conversion import Conversion


def inline(model: Model, keys: Collection[OpKey] | None) -> KeptResults:
    """Those ops, also where inlining brings them in. With None, all local functions."""
    functions = [key for key in model.ir.functions if keys is None or key[:2] in keys]
    _require_bounded(model, functions)
    conversion = Conversion(model, KeptResults())
    wanted = {key[:2] for key in functions} if keys is None else keys
    seen: set[ir.Node] = set()
    shared: dict[ir.Value, ir.Value] = {}
    done: Counter[str] = Counter()
    most = model.node_count() + limits.EXPANDED_NODES
    for _ in range(limits.NESTING):
        doomed = {model.ir.functions[key].graph for key in functions}  # their nodes are inlined where they land
        calls = [
            node for node in model.nodes_of(wanted) if node not in seen and model.root_of(walk.home(node)) not in doomed
        ]
        seen.update(calls)
        for node in calls:
            if node.graph is not None and not _inline(node, conversion, shared, done) and keys is not None:
                why = "no local function has that name, ONNX does not define it by other ops, and no `body` is declared"
                raise NodeError(f"cannot inline node {walk.title_with_op(node)}", details=[why])
        if not calls or model.node_count() > most:
            break
    if calls:
        raise FitError(f"inlining does not end, at node {walk.title_with_op(calls[0])}", hint="See docs/limits.md.")
    effect = conversion.finish("cannot inline all nodes")
    for key in functions:
        editor.remove_function(model, key)
    notes = [f"inlined {count(done.total(), 'node')}: {some(list(done), 3)}"] if done else []
    return replace(effect, notes=[*notes, *effect.notes])


def _inline(node: ir.Node, conversion: Conversion, shared: dict[ir.Value, ir.Value], done: Counter[str]) -> bool:
    model = conversion.model
    function, declaration = model.function_of(node), model.declaration_of(node)
    if function is not None:
        builder = Builder(model, walk.home(node))
        copier = Copier({**function.attributes, **node.attributes}, constants=shared)
        _splice(model, node, builder, copier.copy(builder, function.graph, node.inputs))
    elif declaration and declaration.body:
        _splice(model, node, *declaration.body(model, node))
    elif definitions.has_definition(model.op_of(node)):
        conversion.spell_out(node)
        return True
    else:
        return False
    done[ops.full_name(ops.key_of(node))] += 1
    return True


def _splice(model: Model, node: ir.Node, fragment: Fragment, results: Sequence[ir.Value]) -> None:
    if any(map(model.is_used, node.outputs[len(results) :])):
        raise NodeError(f"node {walk.title(node)} has more outputs than what it stands for gives")
    takeover = fragment.standing_for(zip(node.outputs, results, strict=False), model.is_used)
    if takeover:
        editor.assign_names(model, fragment, node.name or str(node.outputs[0].name))
        editor.splice(model, fragment, takeover)
    else:
        editor.remove_dead(model, node.outputs)


def _require_bounded(model: Model, functions: Collection[ir.OperatorIdentifier]) -> None:
    """Functions that call each other twice over can stand for more nodes than there is room for."""
    sizes: dict[ir.OperatorIdentifier, int] = {}

    def added(graph: ir.Graph, depth: int) -> int:
        calls = (each.op_identifier() for node in graph for each in walk.with_inner_nodes(node))
        return sum(size(key, depth) if key in inlined else depth > 0 for key in calls)

    def size(key: ir.OperatorIdentifier, depth: int) -> int:
        if key not in sizes:
            if depth >= limits.NESTING - 1:
                raise FitError(
                    f"the function {ops.full_name(key[:2])} calls itself, or lies over {limits.NESTING} deep"
                )
            sizes[key] = added(model.ir.functions[key].graph, depth + 1)
        return sizes[key]

    inlined = set(functions)
    if (total := added(model.graph, 0)) > limits.EXPANDED_NODES:
        raise FitError(f"inlining would make {total:,} nodes, over the limit of {limits.EXPANDED_NODES:,}")
