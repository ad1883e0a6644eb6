"""`prepend`: puts nodes before an input. In its code, `x` is the new input and `y` what the model used to read."""

from __future__ import annotations

from dataclasses import dataclass, replace

import onnx_ir as ir

from onnxrecipe.errors import FitError, Mistakes, Place
from onnxrecipe.graph import dims, edit, facts
from onnxrecipe.graph.facts import Fact
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.lang import blocks, expressions, operators
from onnxrecipe.lang.blocks import Block, Guard, first_objection
from onnxrecipe.lang.source import Scope
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.steps._session import Session
from onnxrecipe.steps._tensors import choose, fits, require_runnable


@dataclass(frozen=True)
class Prepend:
    input: str | None
    where: tuple[Guard, ...]
    name: str | None
    shape: parts.Wish | expressions.Expression | None
    dtype: ir.DataType | None
    nodes: Block
    place: Place
    changes_results: bool

    @classmethod
    def load(cls, item: Item, context: Context) -> Prepend:
        mistakes, scope = Mistakes(), context.scope.plus(["y"], fields=())
        nodes, _ = parts.block(item["nodes"], replace(scope.plus(["x"], fields=()), builds=True), mistakes)
        with mistakes.catch():
            where = parts.guards(item.listed("where"), scope)
        with mistakes.catch():
            shape = item.load("shape", _shape, scope)
        mistakes.raise_all()
        blocks.require_assigned(nodes, ["y"], item["nodes"].source)
        dtype, changes = facts.DTYPES.get(item.option("dtype")), item.option("changes_results", True)
        return cls(
            item.name("input"), where, item.name("name"), shape, dtype, nodes, item["nodes"].source.place, changes
        )

    def run(self, session: Session) -> None:
        model = session.model
        with session.reporting(self):
            every = self.where and self.input is None
            inputs = model.inputs if every else [choose(model.inputs, self.input, "input", "Set `input`.")]
            inputs = [old for old in inputs if not first_objection(self.where, session.env(y=old))]
            if not inputs:
                return
            if self.changes_results:
                session.verifier.results_change(session.place)
            before = session.verifier.snapshot() if not self.changes_results else None
            renamed = dict(self._prepend(session, old) for old in inputs)
            edit.refresh_annotations(model)
            if not self.changes_results:
                session.verifier.step_keeps_results("prepend", before, renamed)

    def _prepend(self, session: Session, old: ir.Value) -> tuple[str, str]:
        model, old_name = session.model, str(old.name)
        wanted, name = model.facts[old], self.name or old_name
        if name != old_name and name in model.tensors():
            raise FitError(f'the model already has a tensor "{name}"')
        if name == old_name and old.is_graph_output():
            raise FitError(
                f'"{name}" is an output too, and keeps its name as that', hint="Give the new input a `name`."
            )
        new = ir.Value(name=name, doc_string=old.doc_string)
        facts.declare(new, Fact(self.dtype or wanted.dtype, self._shape(session, old)))
        model.names.add(name)
        env = session.env(x=new, y=old)
        env.fragment = fragment = Fragment(model, model.graph)
        self.nodes(env)
        result = fragment.tensor(env.variables["y"], wanted.dtype)
        fragment.keep_only([result])
        if result is old or any(old in node.inputs for node in fragment.nodes):
            raise FitError("the nodes read y, which they are to compute; the new input is x", self.place)
        if old.is_graph_output():
            result = fragment.op("Identity", result)
            result.name = old_name
            facts.declare(result, wanted)
        fragment.christen(name)
        require_runnable(fragment, self.place)
        if not fits(given := model.facts[result], wanted):
            hint = (
                "End with a Cast."
                if given.dtype != wanted.dtype
                else "A `shapes` step before this one can change that."
            )
            raise FitError(
                f'the nodes give {given}, and the model reads "{old_name}" as {wanted}', self.place, hint=hint
            )
        if result is not new and model.facts[result].shape is None:
            facts.declare(result, wanted)
        edit.insert(fragment, next(iter(model.graph), None), self.place)
        edit.redirect(model, old, result)
        model.graph.inputs[model.graph.inputs.index(old)] = new
        return old_name, name

    def _shape(self, session: Session, old: ir.Value) -> dims.Shape | None:
        shape = session.model.facts[old].shape
        if not isinstance(self.shape, expressions.Expression):
            return shape if self.shape is None else parts.fulfil(self.shape, shape, str(old.name))
        env = session.env(y=old)
        sizes = operators.items(env, self.shape(env))
        return tuple(
            size
            if dims.is_symbolic(size)
            else dims.parse(size if isinstance(size, str) else operators.integer(env, size))
            for size in sizes
        )


def _shape(item: Item, scope: Scope) -> parts.Wish | expressions.Expression:
    return parts.wish(item, scope) if isinstance(item.value, list) else expressions.expression(item.source, scope)
