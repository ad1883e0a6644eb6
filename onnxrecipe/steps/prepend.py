"""`prepend`: puts nodes before an input."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.errors import FitError, Mistakes, Place, one_of
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.effects import (
    ChangedInterface,
    Effect,
    KeptResults,
)
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import blocks, evaluation
from onnxrecipe.lang.env import Env
from onnxrecipe.lang.functions import arrays
from onnxrecipe.lang.guards import first_objection
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.tree import Block, Expression, Guard, Symbol
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.spec import dims, dtypes
from onnxrecipe.spec.facts import Fact
from onnxrecipe.steps import wildcards
from onnxrecipe.transforms import annotating, interface
from onnxrecipe.transforms.builder import Builder

_NEW, _OLD = Symbol("x"), Symbol("y")  # in its code: the new input, and what the model used to read


def load(item: Item, context: Context) -> Step:
    mistakes, scope = Mistakes(), context.scope.plus([_OLD], fields=())
    nodes = parts.block(item["nodes"], scope.plus([_NEW], fields=()), mistakes)
    with mistakes.catch():
        where = parts.guards(item.listed("where"), scope)
    with mistakes.catch():
        shape = item.load("shape", _shape, scope)
    with mistakes.catch():
        dtype = item.load("dtype", _dtype, scope)
    mistakes.raise_all()
    blocks.require_assigned(nodes, ["y"], item["nodes"].source)
    return Prepend(
        input=item.name("input"),
        where=where,
        name=item.name("name"),
        shape=shape,
        dtype=dtype,
        nodes=nodes,
        place=item["nodes"].source.place,
        changes_results=item.option("changes_results", True),
    )


def _shape(item: Item, scope: Scope) -> dims.ShapeSpec | Expression:
    return parts.shape(item, scope) if isinstance(item.value, list) else blocks.expression(item.source, scope)


def _dtype(item: Item, scope: Scope) -> ir.DataType | Expression:
    if item.text in dtypes.BY_NAME:
        return dtypes.BY_NAME[item.text]
    if item.given or item.text.isidentifier():
        raise item.error(f'"dtype" cannot be {item.text}', one_of(item.text, dtypes.BY_NAME))
    return blocks.expression(item.source, scope)


class Prepend(Step, frozen=True):
    input: str | None
    where: Sequence[Guard]
    name: str | None
    shape: dims.ShapeSpec | Expression | None
    dtype: ir.DataType | Expression | None
    nodes: Block
    place: Place
    changes_results: bool

    def run(self, model: Model, log: Log) -> Effect:
        chosen = wildcards.choose(model.inputs, self.input, "input", takes_all=bool(self.where))
        inputs = [old for old in chosen if not first_objection(self.where, Env.for_step(model, {_OLD: old}))]
        if not inputs:
            return KeptResults()
        renamed = {
            str(old.name): self._prepend(model, old, chosen[old].fill(self.name or "") or str(old.name))
            for old in inputs
        }
        annotating.refresh(model)
        return ChangedInterface() if self.changes_results else KeptResults(renamed=renamed)

    def _prepend(self, model: Model, old: ir.Value, name: str) -> str:
        """Returns the name of the new input."""
        wanted = shapes.fact(model, old)
        if name != old.name and model.find(name):
            raise FitError(f'the model already has a tensor "{name}"')
        if name == old.name and old.is_graph_output():
            hint = "Give the new input a `name`."
            raise FitError(f'"{name}" is an output too, and keeps its name as that', hint=hint)
        fact = Fact(self._dtype(model, old) or wanted.dtype, self._shape(model, old))
        new = editor.new_input(model, name, fact, old.doc_string)
        env = Env.for_step(model, {_NEW: new, _OLD: old})
        env.builder = builder = Builder(model, origin=self.place)
        evaluation.run(self.nodes, env)
        result = builder.tensor(env.value_of(self.nodes.assigns["y"]), wanted.dtype)
        builder.keep_only([result])
        if result is old or any(old in walk.reads(node) for node in builder.nodes):
            raise FitError("the nodes read y, which they are to compute; the new input is x", self.place)
        interface.prepend(builder, new, result, old)
        return name

    def _dtype(self, model: Model, old: ir.Value) -> ir.DataType | None:
        if not isinstance(self.dtype, Expression):
            return self.dtype
        return arrays.dtype_named(evaluation.evaluate(self.dtype, Env.for_step(model, {_OLD: old})))

    def _shape(self, model: Model, old: ir.Value) -> dims.Shape | None:
        shape = shapes.fact(model, old).shape
        if not isinstance(self.shape, Expression):
            return shape if self.shape is None else dims.resolve(self.shape, shape, str(old.name))
        env = Env.for_step(model, {_OLD: old})
        return arrays.shape_given(env, evaluation.evaluate(self.shape, env))
