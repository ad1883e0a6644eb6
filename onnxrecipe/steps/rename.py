"""`rename`: gives tensors or nodes new names, all at once, so that two can swap."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import onnx_ir as ir

from onnxrecipe.errors import FitError, at, count
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.env import Env
from onnxrecipe.lang.evaluation import evaluate
from onnxrecipe.lang.tree import Expression, Symbol
from onnxrecipe.lang.values import NODE_FIELDS, NodeView
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.steps import selection, wildcards
from onnxrecipe.transforms import interface

_NODE, _NUMBER = Symbol("node"), Symbol("number")  # in the f-string for a node's name


def load(item: Item, context: Context) -> Step:
    if nodes := item.entries("nodes"):
        if len(item.entries()) > 1:
            raise item.error("one `rename` is for tensors or for `nodes`", "Write two steps.")
        scope = context.scope.plus([_NODE], NODE_FIELDS).plus([_NUMBER])
        return RenameNodes({old: parts.text(new, scope) for old, new in nodes.items()})
    seen = set()
    for old, new in item.entries().items():
        if new.text in seen and "*" not in old:
            raise new.error(f'two tensors cannot both be called "{new.text}"')
        seen.add(new.text)
    return Rename(item.entries())


class Rename(Step, frozen=True):
    names: Mapping[str, Item]

    def run(self, model: Model, log: Log) -> Effect:
        taken = {name for graph in model.graphs() if not model.in_function(graph) for name in walk.tensors(graph)}
        hits = wildcards.expand(self.names, walk.tensors(model.graph), "tensor")
        changes: dict[str, ir.Value] = {}
        for old, hit in hits.items():
            item = self.names[hit.pattern]
            with at(item.key_place):
                value, new = model.tensor(old), hit.fill(item.text)
            if new in changes:
                raise FitError(f'"{changes[new].name}" and "{old}" cannot both be called "{new}"', item.place)
            if new in taken and new not in hits:
                raise FitError(f'cannot rename "{old}": the model already has a tensor "{new}"', item.place)
            changes[new] = value
        return interface.rename(model, {value: new for new, value in changes.items()})


class RenameNodes(Step, frozen=True):
    names: Mapping[str, str | Expression]

    def run(self, model: Model, log: Log) -> Effect:
        hits, numbers = selection.node_hits(model, list(self.names)), Counter[str]()
        names: dict[ir.Node, str] = {}
        env = Env.for_step(model)
        for node in model.nodes():
            if hit := hits.get(walk.title(node)):
                new = self.names[hit.pattern]
                env.variables = {_NODE: NodeView(model, node), _NUMBER: numbers[hit.pattern]}
                names[node] = hit.fill(new) if isinstance(new, str) else str(evaluate(new, env))
                numbers[hit.pattern] += 1
        holders = {(node.graph, node.name): node for node in model.nodes() if node not in names}
        for node, name in names.items():
            if name and (other := holders.setdefault((node.graph, name), node)) is not node:
                raise FitError(f'the nodes {walk.title(other)} and {walk.title(node)} cannot both be called "{name}"')
        changed = [node for node, name in names.items() if (node.name or "") != name]
        for node in changed:
            editor.rename_node(model, node, names[node])
        return KeptResults(notes=[f"renamed {count(len(changed), 'node')}"] if changed else [])
