"""`append`: puts nodes after outputs."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.errors import Mistakes, Place
from onnxrecipe.graph import editor
from onnxrecipe.graph.effects import (
    ChangedInterface,
    Effect,
    KeptResults,
)
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import blocks, evaluation
from onnxrecipe.lang.env import Env
from onnxrecipe.lang.guards import first_objection
from onnxrecipe.lang.tree import Block, Guard, Symbol
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.spec import dims, dtypes
from onnxrecipe.steps import wildcards
from onnxrecipe.transforms import interface
from onnxrecipe.transforms.builder import Builder

_OLD = Symbol("x")  # in its code: the old output. The new one is y.


def load(item: Item, context: Context) -> Step:
    mistakes, scope = Mistakes(), context.scope.plus([_OLD], fields=())
    nodes = parts.block(item["nodes"], scope, mistakes)
    with mistakes.catch():
        where = parts.guards(item.listed("where"), scope)
    mistakes.raise_all()
    results, keep = item.names("results"), item.option("keep", False)
    blocks.require_assigned(nodes, results or ["y"], item["nodes"].source)
    if results and (item.get("name") or item.get("shape") or item.get("dtype")):
        raise item["results"].error("`name`, `shape` and `dtype` describe `y`, and do not go with `results`")
    if keep and not results and not item.get("name"):
        raise item["keep"].error("the old output keeps its name, so the new one needs a `name`")
    return Append(
        output=item.names("output") if isinstance(item.option("output"), list) else item.name("output"),
        where=where,
        results=results,
        name=item.name("name"),
        shape=item.load("shape", parts.shape, scope),
        dtype=dtypes.BY_NAME.get(item.option("dtype")),
        keep=keep,
        nodes=nodes,
        place=item["nodes"].source.place,
        changes_results=item.option("changes_results", True),
    )


class Append(Step, frozen=True):
    output: str | list[str] | None
    where: Sequence[Guard]
    results: Sequence[str]  # names of the code that become outputs; none for the plain `y`
    name: str | None
    shape: dims.ShapeSpec | None
    dtype: ir.DataType | None
    keep: bool
    nodes: Block
    place: Place
    changes_results: bool

    def run(self, model: Model, log: Log) -> Effect:
        outputs = list(dict.fromkeys(model.graph.outputs))
        targets: Sequence[tuple[ir.Value | list[ir.Value], str | None]]  # each with the name for its result
        if isinstance(self.output, list):
            targets = [([old for name in self.output for old in wildcards.choose(outputs, name, "output")], self.name)]
        else:
            chosen = wildcards.choose(outputs, self.output, "output", takes_all=bool(self.where))
            targets = [(old, self.name and hit.fill(self.name)) for old, hit in chosen.items()]
        targets = [each for each in targets if not first_objection(self.where, Env.for_step(model, {_OLD: each[0]}))]
        renamed = dict(self._append(model, *each) for each in targets)
        if targets and self.changes_results:
            return ChangedInterface()
        return KeptResults(renamed={} if self.keep else renamed)

    def _append(self, model: Model, target: ir.Value | list[ir.Value], new_name: str | None) -> tuple[str, str]:
        """Returns the names of the first output, before and after."""
        olds = target if isinstance(target, list) else [target]
        for old in olds:
            if shapes.fact(model, old).shape is None:  # then the declared shape is all that is known
                editor.trust(model, old)
        old_name = str(olds[0].name)
        env = Env.for_step(model, {_OLD: target})
        env.builder = builder = Builder(model, origin=self.place)
        evaluation.run(self.nodes, env)
        variables = {name: name for name in self.results} or {new_name or old_name: "y"}
        results = {name: builder.tensor(env.value_of(self.nodes.assigns[each])) for name, each in variables.items()}
        interface.append(builder, olds, results, self.keep, self.dtype, self.shape)
        return old_name, next(iter(results))
