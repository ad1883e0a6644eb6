"""`weights`: computes new weights, and says where they are stored and whether they are listed as inputs."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.errors import Error, FitError, Mistakes, Place, in_bytes
from onnxrecipe.files.store import Storage
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import blocks, evaluation
from onnxrecipe.lang.env import Budget, Env
from onnxrecipe.lang.guards import first_objection
from onnxrecipe.lang.tree import Block, Guard, Symbol
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.transforms import annotating, storing
from onnxrecipe.transforms.builder import Builder

_OLD = Symbol("x")  # in its code: the weight. What its readers get is y.


def load(item: Item, context: Context) -> Sequence[Step]:
    if not item.entries() and not item.given:
        raise item.error("`weights` needs `nodes`, `storage` or `as_inputs`")
    steps: list[Step] = [Weights(item.option("storage"), item.option("as_inputs"))]
    if item.get("nodes") is None:
        for key in ("where", "changes_results", "tolerance"):
            if item.get(key):
                raise item[key].error(f"`{key}` goes with `nodes`")
        return steps
    mistakes, scope = Mistakes(), context.scope.plus([_OLD], fields=())
    nodes = parts.block(item["nodes"], scope, mistakes)
    with mistakes.catch():
        where = parts.guards(item.listed("where"), scope)
    mistakes.raise_all()
    blocks.require_assigned(nodes, ["y"], item["nodes"].source)
    return [NewWeights(where, nodes, item["nodes"].source.place, parts.effect(item, "the new weights")), *steps]


class NewWeights(Step, frozen=True):
    where: Sequence[Guard]
    nodes: Block
    place: Place
    effect: Effect

    def run(self, model: Model, log: Log) -> Effect:
        budget, before, number = Budget.for_step(model), constants.total_bytes(model), 0
        for old in filter(model.is_used, constants.weights(model)):
            try:
                number += self._replace(model, old, Env(model, {_OLD: old}, Budget(parent=budget)))
            except Error as error:
                error.details.append(f'at the weight "{old.name}"')
                raise
        log.matches = (log.matches or 0) + number
        if not number:
            return KeptResults()
        annotating.refresh(model, keep_names=True)
        return replace(
            self.effect, notes=[f"all weights: {in_bytes(before)} -> {in_bytes(constants.total_bytes(model))}"]
        )

    def _replace(self, model: Model, old: ir.Value, env: Env) -> bool:
        if first_objection(self.where, env):
            return False
        env.builder = builder = Builder(model, walk.home(old), self.place)
        with builder.discarded_on_error():
            evaluation.run(self.nodes, env)
            if builder.new_inputs or builder.new_outputs:
                raise FitError("these nodes cannot add an input or an output; a `rewrite` can", self.place)
            new = builder.tensor(env.value_of(self.nodes.assigns["y"]), shapes.fact(model, old).dtype)
            if any(node.graph is not None and old in walk.reads(node) for node in walk.upstream([new])):
                raise FitError("the nodes read a tensor that is computed from this weight", self.place)
        takeover = builder.standing_for([(old, new)], model.is_used)
        if takeover:
            editor.splice(model, builder, takeover)
        return bool(takeover)


class Weights(Step, frozen=True):
    storage: Storage | None
    as_inputs: bool | None

    def run(self, model: Model, log: Log) -> Effect:
        notes = [] if self.as_inputs is None else storing.list_as_inputs(model, self.as_inputs)
        return KeptResults(notes=notes + (storing.store(model, self.storage) if self.storage else []))
