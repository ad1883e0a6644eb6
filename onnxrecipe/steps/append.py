"""`append`: puts nodes after outputs. In its code, `x` is the old output and `y` the new one."""

from __future__ import annotations

from dataclasses import dataclass, replace

import onnx_ir as ir

from onnxrecipe.errors import FitError, Mistakes, Place
from onnxrecipe.graph import edit, facts
from onnxrecipe.graph.facts import Fact
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.graph.inference import STATED
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import blocks
from onnxrecipe.lang.blocks import Block, Guard, first_objection
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.steps._session import Session
from onnxrecipe.steps._tensors import choose, declare_interface, require_runnable


@dataclass(frozen=True)
class Append:
    output: str | list[str] | None
    where: tuple[Guard, ...]
    results: tuple[str, ...]  # names of the code that become outputs; none for the plain `y`
    name: str | None
    shape: parts.Wish | None
    dtype: ir.DataType | None
    keep: bool
    nodes: Block
    place: Place
    changes_results: bool

    @classmethod
    def load(cls, item: Item, context: Context) -> Append:
        mistakes, scope = Mistakes(), context.scope.plus(["x"], fields=())
        nodes, _ = parts.block(item["nodes"], replace(scope, builds=True), mistakes)
        with mistakes.catch():
            where = parts.guards(item.listed("where"), scope)
        mistakes.raise_all()
        results, shape, keep = item.names("results"), item.get("shape"), item.option("keep", False)
        blocks.require_assigned(nodes, results or ["y"], item["nodes"].source)
        if results and (item.get("name") or shape or item.get("dtype")):
            raise item["results"].error("`name`, `shape` and `dtype` describe `y`, and do not go with `results`")
        if keep and not results and not item.get("name"):
            raise item["keep"].error("the old output keeps its name, so the new one needs a `name`")
        output = item.names("output") if isinstance(item.option("output"), list) else item.name("output")
        dtype, changes = facts.DTYPES.get(item.option("dtype")), item.option("changes_results", True)
        place = item["nodes"].source.place
        return cls(
            output,
            where,
            tuple(results),
            item.name("name"),
            item.load("shape", parts.wish, scope),
            dtype,
            keep,
            nodes,
            place,
            changes,
        )

    def run(self, session: Session) -> None:
        outputs = list(dict.fromkeys(session.model.graph.outputs))
        with session.reporting(self):
            targets: list[ir.Value | list[ir.Value]]
            if isinstance(self.output, list):
                targets = [[choose(outputs, name, "output", "") for name in self.output]]
            else:
                targets = (
                    [*outputs]
                    if self.where and self.output is None
                    else [choose(outputs, self.output, "output", "Set `output`.")]
                )
            targets = [old for old in targets if not first_objection(self.where, session.env(x=old))]
            if not targets:
                return
            if self.changes_results:
                session.verifier.results_change(session.place)
            before = session.verifier.snapshot() if not self.changes_results else None
            renamed = dict(self._append(session, old) for old in targets)
            if not self.changes_results:
                session.verifier.step_keeps_results("append", before, {} if self.keep else renamed)

    def _append(self, session: Session, target: ir.Value | list[ir.Value]) -> tuple[str, str]:
        model, olds = session.model, target if isinstance(target, list) else [target]
        for old in olds:
            if model.facts[old].shape is None:  # then the declared shape is all that is known
                old.meta[STATED] = True
                model.facts.known.pop(old, None)
        old_name = str(olds[0].name)
        env = session.env(x=target)
        env.fragment = fragment = Fragment(model, model.graph)
        self.nodes(env)
        news: dict[str, ir.Value] = {}
        for variable, name in zip(self.results or ["y"], self.results or [self.name or old_name], strict=True):
            value = fragment.tensor(env.variables[variable])
            is_own = value.producer() in fragment.nodes and value not in news.values()
            news[name] = value if is_own else fragment.op("Identity", value)
        fragment.keep_only(list(news.values()))
        fragment.christen(old_name)
        edit.insert(fragment, None, self.place)
        require_runnable(fragment, self.place)
        for name, value in news.items():
            self._make_output(model, value, name, olds)
        outputs = model.graph.outputs
        position = len(outputs) if self.keep else outputs.index(olds[0])
        listed = [*outputs[:position], *news.values(), *outputs[position:]]
        outputs.clear()
        outputs.extend(value for value in listed if self.keep or value not in olds)
        edit.remove_dead(model, olds)
        return old_name, next(iter(news))

    def _make_output(self, model: Model, value: ir.Value, name: str, olds: list[ir.Value]) -> None:
        holder = model.tensors().get(name)
        if holder is not None:
            if holder.is_graph_input() or (holder.is_graph_output() and (self.keep or holder not in olds)):
                raise FitError(f'the model already has an input or output "{name}"', self.place)
            holder.name = model.fresh_name(f"{name}/before")
        value.name = name
        model.names.add(name)
        known = model.facts[value]
        stated = Fact(self.dtype, None if self.shape is None else parts.fulfil(self.shape, known.shape, name))
        if known.contradicts(stated):
            raise FitError(
                f"the nodes give {known}, which contradicts {stated.filled_from(Fact(known.dtype))}", self.place
            )
        facts.declare(value, known.filled_from(stated))
        declare_interface(model, value)
