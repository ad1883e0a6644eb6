"""`merge`: chains a second model after this one, or before it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from onnxrecipe.errors import FitError
from onnxrecipe.graph import edit, facts, reading
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.steps import opset
from onnxrecipe.steps._session import Session
from onnxrecipe.steps._tensors import choose, fits


@dataclass(frozen=True)
class Merge:
    path: Path
    connect: dict[str, str]  # from an output of the first model to an input of the second
    before: bool
    prefix: str

    @classmethod
    def load(cls, item: Item, context: Context) -> Merge:
        path = context.scope.folder / item["model"].text
        if not item["model"].given and not path.is_file():
            raise item["model"].error(f'there is no file "{item["model"].text}" beside the recipe')
        connect = {name: each.text for name, each in item.entries("connect").items()}
        return cls(path, connect, item.option("position") == "before", item.name("prefix") or f"{path.stem}/")

    def run(self, session: Session) -> None:
        model = session.model
        with session.reporting(self):
            other = reading.load(self.path, model.store)
            session.verifier.results_change(session.place)
            self._align(session, other)
            first, second = (other, model) if self.before else (model, other)
            links = {
                choose(second.inputs, target, "input", "Set `connect`."): choose(
                    list(first.graph.outputs), source, "output", "Set `connect`."
                )
                for source, target in self.connect.items() or [(None, None)]
            }
            for target, source in links.items():
                given, wanted = first.facts[source].filled_from(facts.declared(source)), second.facts[target]
                if not fits(given, wanted):
                    raise FitError(f'the output "{source.name}" is {given}, and the input "{target.name}" is {wanted}')
            self._make_names_unique(model, other, links)
            inputs = [*first.graph.inputs, *(value for value in second.graph.inputs if value not in links)]
            outputs = [*(value for value in first.graph.outputs if value not in links.values()), *second.graph.outputs]
            _move(other, model, at_start=self.before)
            model.graph.inputs.clear()
            model.graph.inputs.extend(inputs)
            model.graph.outputs.clear()
            model.graph.outputs.extend(outputs)
            for target, source in links.items():
                edit.redirect(model, target, source)
            edit.refresh_annotations(model)

    def _align(self, session: Session, other: Model) -> None:
        """Bring both to the newer opset."""
        model = session.model
        newest = max(model.opset() or 0, other.opset() or 0)
        for each in (model, other):
            if newest and each.opset() != newest:
                opset.convert(each, newest, session.place)
        for domain, version in other.graph.opset_imports.items():
            if model.graph.opset_imports.setdefault(domain, version) != version:
                raise FitError(
                    f"the two models import different versions of {domain}: {model.opset(domain)} and {version}"
                )
        for key, function in other.ir.functions.items():
            ours = model.ir.functions.setdefault(key, function)
            if ir.serde.serialize_function(ours) != ir.serde.serialize_function(function):
                raise FitError(f"the two models define the function {key[0]}.{key[1]} differently")
        model.ir.ir_version = max(model.ir.ir_version, other.ir.ir_version)

    def _make_names_unique(self, model: Model, other: Model, links: dict[ir.Value, ir.Value]) -> None:
        """The other model's names get the prefix, but for inputs and outputs whose names are free."""
        ends = {*other.graph.inputs, *other.graph.outputs} - {*links, *links.values()}
        model.names.update(other.names - model.names)
        ours = model.tensors()
        for graph in other.graphs():
            if not other.in_function(graph):
                for name, value in other.tensors(graph).items():
                    holder = ours.get(name)
                    if value in ends and holder in (*links, *links.values()):  # ours is no longer an input or output
                        holder.name = model.fresh_name(f"{name}/merged")
                    elif value not in ends or holder is not None:
                        value.name = model.fresh_name(self.prefix + name)
                for node in graph:
                    node.name = node.name and model.fresh_name(self.prefix + node.name)


def _move(source: Model, target: Model, at_start: bool) -> None:
    graph = source.graph
    nodes, weights = list(graph), list(graph.initializers.values())
    for collection in (graph.inputs, graph.outputs, graph.initializers):
        collection.clear()
    graph.remove(nodes)
    for weight in weights:
        target.graph.register_initializer(weight)
    if at_start and len(target.graph):
        target.graph.insert_before(target.graph[0], nodes)
    else:
        target.graph.extend(nodes)
    target.owners |= {
        body: node
        for body, node in source.owners.items()
        if source.root_of(body) is target.graph or source.root_of(body) in target.roots()
    }
