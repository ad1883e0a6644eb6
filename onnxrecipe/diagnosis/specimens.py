"""A model with one set of inputs: what a runtime is asked about. Any of its nodes make another."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.execution.engines import Engine, Feed, Results, RunError, run_all
from onnxrecipe.execution.programs import Program
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.files import writing
from onnxrecipe.graph import serialization, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.inputs import for_models, values
from onnxrecipe.inputs.domains import Domain
from onnxrecipe.inputs.for_models import Seeded
from onnxrecipe.spec import dims, dtypes
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.facts import Fact


def seeded_feeds(model: Model, engines: Sequence[Engine]) -> list[Feed]:
    """Those on which it runs; or some that fit its inputs, if only the user's runtime has its ops."""
    subject = Subject(model, engines)
    try:
        runs = for_models.runs(subject, Seeded.ORDINARY)
    except RunError:
        runs = for_models.runs(subject, Seeded.ORDINARY, run=lambda feeds: [{}] * len(feeds))
    return [case.feed for case, _ in runs]


class Specimen(Struct, frozen=True, dict=True, eq=False):
    """Its model is not edited any more."""

    model: Model
    feed: Feed
    engines: Sequence[Engine]  # that give the right results
    files: Mapping[Path, writing.Pieces] = {}  # as in `Program`
    export: Callable[[Model], Mapping[Path, writing.Pieces]] | None = None  # makes those, for a runtime without ONNX

    @cached_property
    def subject(self) -> Subject:
        return Subject(self.model, self.engines, "the model")

    @cached_property
    def program(self) -> Program:
        files = self.files or (self.export(self.copy()) if self.export else {})
        return Program(onnx.ModelProto.FromString(serialization.skeleton(self.model)), self.model.store, files)

    def exported_by(self, export: Callable[[Model], Mapping[Path, writing.Pieces]] | None) -> Specimen:
        """Raises UndecidedError if the table does not take it."""
        specimen = replace(self, export=export)
        try:
            _ = specimen.program
        except FitError as error:
            raise UndecidedError(error.message) from None
        return specimen

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for pieces in self.program.files().values():
            for chunk in writing.chunks(pieces):
                digest.update(chunk)
        for name, array in self.feed.items():
            data = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
            digest.update(repr((name, array.shape)).encode() + data)
        return digest.hexdigest()

    @cached_property
    def expected(self) -> Results | RunError:
        """Its outputs that are arrays, or why they are not known."""
        try:
            [results] = run_all(self.subject.run, [self.feed])
        except RunError as error:
            return error
        return {name: each for name, each in results.items() if isinstance(each, np.ndarray)}

    @cached_property
    def random_outputs(self) -> list[str]:
        """Each runtime draws numbers of its own."""
        if not self.subject.is_random:
            return []

        def draws(node: ir.Node) -> bool:
            called = (each for function in self._called_by([node]) for each in function)
            return any(constants.is_random(inner) for each in (node, *called) for inner in walk.with_inner_nodes(each))

        return [name for name, value in self.subject.outputs.items() if any(map(draws, walk.upstream([value])))]

    @cached_property
    def nodes(self) -> list[ir.Node]:
        """In an order that keeps each chain together."""
        return list(dict.fromkeys([*walk.upstream(self.model.graph.outputs), *self.model.graph]))

    @cached_property
    def _varying(self) -> set[ir.Value]:
        return {value for value in constants.depending_on_values(self.model) if not value.is_initializer()}

    @property
    def is_static(self) -> bool:
        return all(each.is_static for each in self.subject.inputs.values())

    def is_fixed(self, node: ir.Node) -> bool:
        """Whether it computes only with constants and shapes."""
        return self._varying.isdisjoint(node.outputs)

    def with_sources(self, nodes: Collection[ir.Node], among: Container[ir.Node | None] | None = None) -> list[ir.Node]:
        """With the nodes that compute their constants and shapes."""

        def ends(value: ir.Value) -> bool:
            return value in self._varying or (among is not None and value.producer() not in among)

        return [*nodes, *walk.upstream([value for node in nodes for value in walk.reads(node)], ends)]

    def twin(self, number: int) -> Specimen:
        """The same model, with the values of each input in another order."""
        return replace(self, feed={name: np.roll(array, number) for name, array in self.feed.items()})

    def copy(self) -> Model:
        """To edit. Its store shares the data, and has a say of its own in where that is written."""
        return serialization.reopen(self.model, serialization.skeleton(self.model), copy.copy(self.model.store))

    def edited(self, model: Model) -> Specimen:
        """A changed copy of its model, with the same inputs in the types that it takes."""
        model = serialization.reopen(model, serialization.skeleton(model))
        types = {str(value.name): (value.dtype or ir.DataType.FLOAT).numpy() for value in model.inputs}
        return Specimen(
            model, {name: np.asarray(self.feed[name], dtype) for name, dtype in types.items()}, self.engines
        )

    def part(self, nodes: Collection[ir.Node]) -> Specimen:
        """They are fed the tensors that reach them here, and keep all else: names, opsets, how weights are stored.

        Raises UndecidedError if one of those tensors cannot be had.
        """
        model, whole, chosen = self.model, self.program.skeleton.graph, set(nodes)
        ordered = [(node, proto) for node, proto in zip(model.graph, whole.node, strict=True) if node in chosen]
        read = {value: None for node, _ in ordered for value in walk.reads(node)}
        made = [value for node, _ in ordered for value in node.outputs if value.name]
        ends = [each for each in made if each.is_graph_output() or (each not in read and self._is_result(each))]
        cut = self.tensors([value for value in read if value.producer() not in chosen and not value.is_initializer()])
        weights = {value.name for value in read if value.is_initializer()}
        inner = {value.name for value in made if value not in ends}
        feed = {str(value.name): array for value, array in cut.items() if value in self._varying}

        proto = onnx.ModelProto.FromString(self._header)
        proto.graph.name = whole.name
        graph = proto.graph
        graph.node.extend(each for _, each in ordered)
        graph.initializer.extend(each for each in whole.initializer if each.name in weights)
        graph.sparse_initializer.extend(each for each in whole.sparse_initializer if each.values.name in weights)
        graph.value_info.extend(each for each in whole.value_info if each.name in inner | weights)
        for value, array in cut.items():
            if value.name not in feed:
                graph.initializer.append(ir.serde.serialize_tensor(model.store.tensor(array)))
                proto.graph.initializer[-1].name = str(value.name)
            if value.name in feed or proto.ir_version < 4:  # which lists each weight as an input
                graph.input.append(self._info(value))
        graph.input.extend(each for each in whole.input if each.name in weights)
        graph.output.extend(map(self._info, ends))
        called = {function.identifier() for function in self._called_by(chosen)}
        functions = self.program.skeleton.functions
        proto.functions.extend(each for each in functions if (each.domain, each.name, each.overload) in called)
        return Specimen(serialization.reopen(model, proto.SerializeToString()), feed, self.engines).exported_by(
            self.export
        )

    def _called_by(self, nodes: Iterable[ir.Node]) -> set[ir.Function]:
        found, pending = set[ir.Function](), list(nodes)
        while pending:
            for function in filter(None, map(self.model.function_of, walk.with_inner_nodes(pending.pop()))):
                pending += function if function not in found else ()
                found.add(function)
        return found

    def _is_result(self, value: ir.Value) -> bool:
        node = value.producer()
        return self.model.is_used(value) or (node is not None and not any(map(self.model.is_used, node.outputs)))

    @cached_property
    def _header(self) -> bytes:
        proto = onnx.ModelProto.FromString(serialization.skeleton(self.model))
        for field in "graph", "metadata_props", "doc_string", "training_info", "functions":
            proto.ClearField(field)
        return proto.SerializeToString()

    def _info(self, value: ir.Value) -> onnx.ValueInfoProto:
        """A dim stays dynamic only in a model that has dynamic inputs."""
        fact = shapes.fact(self.model, value)
        if not fact.dtype or fact.shape is None or (self.is_static and not fact.is_static):
            array = self.tensors([value])[value]
            fact = Fact(fact.dtype or dtypes.of(array), array.shape)
        return onnx.helper.make_value_info(str(value.name), fact.to_proto(dims.plain))

    @cached_property
    def _tensors(self) -> dict[ir.Value, Array]:
        return {self.model.tensor(name): array for name, array in self.feed.items()}

    def tensors(self, wanted: Iterable[ir.Value]) -> dict[ir.Value, Array]:
        """Behind an op that no engine has, they are seeded ones."""
        known, wanted = self._tensors, list(wanted)
        if missing := {str(value.name): value for value in wanted if value not in known}:
            facts = {name: shapes.fact(self.model, value) for name, value in missing.items()}
            try:
                [found] = run_all(lambda feeds: self.subject.tracer(feeds).get(missing.values()), [self.feed])
            except RunError:
                inputs = {name: values.Input(fact, Domain()) for name, fact in facts.items()}
                found = values.make(inputs, {}, values.CAUTIOUS).feed
            for name, value in missing.items():
                if not isinstance(found[name], np.ndarray):
                    raise UndecidedError(f'"{name}" is no tensor')
                known[value] = np.asarray(found[name], (facts[name].dtype or dtypes.of(found[name])).numpy())
        return {value: known[value] for value in wanted}
