"""`rename`: gives tensors or nodes new names, all at once, so that two can swap."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe.errors import FitError, at, count
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.env import Budget, Env
from onnxrecipe.lang.evaluation import evaluate
from onnxrecipe.lang.tree import Expression, Symbol
from onnxrecipe.lang.values import NODE_FIELDS, NodeView, Value
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.steps import selection, wildcards
from onnxrecipe.transforms import interface

_TENSOR, _NODE, _NUMBER = Symbol("x"), Symbol("node"), Symbol("number")  # in a name that is an f-string
_LISTED = 6  # new names of inner tensors that the report shows


def load(item: Item, context: Context) -> Step:
    if nodes := item.entries("nodes"):
        if len(item.entries()) > 1:
            raise item.error("one `rename` is for tensors or for `nodes`", "Write two steps.")
        scope = context.scope.plus([_NODE], NODE_FIELDS).plus([_NUMBER])
        return RenameNodes({old: parts.text(new, scope) for old, new in nodes.items()})
    seen, scope = set(), context.scope.plus([_TENSOR, _NUMBER], fields=())
    names = {old: parts.text(new, scope) for old, new in item.entries().items()}
    for old, new in item.entries().items():
        if new.text in seen and "*" not in old and isinstance(names[old], str):
            raise new.error(f'two tensors cannot both be called "{new.text}"')
        seen.add(new.text)
    return Rename(names, item.entries())


class _Namer:
    def __init__(self, model: Model, names: Mapping[str, str | Expression]) -> None:
        self._model, self._names = model, names
        self._budget, self._numbers = Budget.for_step(model), Counter[str]()

    def new_name(self, hit: wildcards.Hit, symbol: Symbol, subject: Value) -> str:
        new = self._names[hit.pattern]
        env = Env(self._model, {symbol: subject, _NUMBER: self._numbers[hit.pattern]}, self._budget)
        self._numbers[hit.pattern] += 1
        return hit.fill(new) if isinstance(new, str) else str(evaluate(new, env))


class Rename(Step, frozen=True):
    names: Mapping[str, str | Expression]
    items: Mapping[str, Item]

    def run(self, model: Model, log: Log) -> Effect:
        taken = {name for graph in model.graphs() if not model.in_function(graph) for name in walk.tensors(graph)}
        hits, namer = wildcards.expand(self.names, walk.tensors(model.graph), "tensor"), _Namer(model, self.names)
        changes: dict[str, ir.Value] = {}
        for old, hit in hits.items():
            item = self.items[hit.pattern]
            if not model.find(old) and any(node.name == old for node in model.nodes()):
                raise FitError(f'"{old}" is a node', item.key_place, hint="Write `rename: {nodes: {OLD: NEW}}`.")
            with at(item.key_place):
                new = namer.new_name(hit, _TENSOR, value := model.tensor(old))
            if not new:
                raise FitError(f'the new name of "{old}" is empty', item.place)
            if new in changes:
                raise FitError(f'"{changes[new].name}" and "{old}" cannot both be called "{new}"', item.place)
            if new in taken and new not in hits:
                raise FitError(f'cannot rename "{old}": the model already has a tensor "{new}"', item.place)
            changes[new] = value
        effect = interface.rename(model, {value: new for new, value in changes.items()})
        many = [f"renamed {count(len(effect.notes), 'inner tensor')}"]
        return replace(effect, notes=many) if len(effect.notes) > _LISTED else effect


class RenameNodes(Step, frozen=True):
    names: Mapping[str, str | Expression]

    def run(self, model: Model, log: Log) -> Effect:
        hits, namer = selection.node_hits(model, list(self.names)), _Namer(model, self.names)
        chosen = ((node, hit) for node in model.nodes() if (hit := hits.get(walk.title(node))))
        names = {node: namer.new_name(hit, _NODE, NodeView(model, node)) for node, hit in chosen}
        holders = {(node.graph, node.name): node for node in model.nodes() if node not in names}
        for node, name in names.items():
            if name and (other := holders.setdefault((node.graph, name), node)) is not node:
                raise FitError(f'the nodes {walk.title(other)} and {walk.title(node)} cannot both be called "{name}"')
        changed = [node for node, name in names.items() if (node.name or "") != name]
        for node in changed:
            editor.rename_node(model, node, names[node])
        return KeptResults(notes=[f"renamed {count(len(changed), 'node')}"] if changed else [])
