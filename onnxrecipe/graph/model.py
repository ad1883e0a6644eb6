"""A model in memory, and the questions that its structure answers. Only `graph.editor` changes it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Self

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.errors import FitError, one_of
from onnxrecipe.files.store import Store
from onnxrecipe.graph import walk
from onnxrecipe.graph.assumptions import Assumptions
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.graph.header import Header
from onnxrecipe.graph.index import Index
from onnxrecipe.graph.journal import Entry, Journal
from onnxrecipe.graph.references import References
from onnxrecipe.spec import ops
from onnxrecipe.spec.facts import Fact
from onnxrecipe.spec.kinds import is_node, is_tensor
from onnxrecipe.spec.ops import Op, OpKey


class Declaration(Struct, frozen=True):
    """An op without a schema, as a recipe describes it."""

    op: Op
    # Builds what a node computes, from other ops: a fragment to discard after use, and its results.
    body: Callable[[Model, ir.Node], tuple[Fragment, Sequence[ir.Value]]] | None = None
    # Without a body: the types and shapes of a node's outputs, for those of its inputs.
    facts: Callable[[Model, ir.Node, Sequence[Fact | None]], Sequence[Fact]] | None = None


class Model:
    def __init__(
        self,
        loaded: ir.Model,
        header: Header,
        references: References,
        store: Store,
        original: bytes,
        declared: Mapping[OpKey, Declaration],
    ) -> None:
        self.ir, self.graph, self.header = loaded, loaded.graph, header
        self._imports = self.graph.opset_imports
        self.references = references
        self.store = store
        self.original = original  # the skeleton as it was read
        self.declared = declared
        self.index = Index(loaded)
        self.owners: Mapping[ir.Graph, ir.Node] = self.index.owners  # the If or Loop that holds each body
        self.journal = Journal()
        self.caches: dict[type[Cache], Cache] = {}
        self.assumptions = Assumptions({each: Assumptions().of_input(each) for each in self.inputs})

    def assume(self, assumptions: Assumptions) -> None:
        """This is no edit, but what was worked out so far may not hold any more."""
        self.assumptions, self.caches = assumptions, {}

    # Ops

    def opset(self, domain: str = "") -> int | None:
        if domain in self._imports:
            return self._imports[domain]
        versions = (graph.opset_imports[domain] for graph in self.roots() if domain in graph.opset_imports)
        return max(versions, default=None)

    def op(self, key: OpKey, opset: int | None = None) -> Op | None:
        """What the op is in this model; None if nothing is known of it."""
        op = ops.standard(key, opset or self._imports.get(key[0]) or self.opset(key[0]) or ops.latest_opset(key[0]))
        return op or (self.declared[key].op if key in self.declared else ops.contrib(key))

    def op_of(self, node: ir.Node) -> Op | None:
        """A node has a version of its own only while it waits to be converted to the model's opset."""
        return self.op((node.domain, node.op_type), node.version)

    def has_schema(self, node: ir.Node) -> bool:
        op = self.op_of(node)
        return op is not None and op.schema is not None

    def declaration_of(self, node: ir.Node) -> Declaration | None:
        return None if self.has_schema(node) else self.declared.get(ops.key_of(node))

    # Graphs

    def roots(self) -> list[ir.Graph]:
        """The main graph, and the functions."""
        return self.index.roots()

    def graphs(self) -> list[ir.Graph]:
        return [*self.roots(), *self.owners]

    def root_of(self, graph: ir.Graph) -> ir.Graph:
        while graph in self.index.owners:
            graph = walk.home(self.index.owners[graph])
        return graph

    def around(self, node: ir.Node) -> Iterator[ir.Node]:
        """The Ifs and Loops that hold a node, from the inside out."""
        while node.graph is not None and node.graph in self.index.owners:
            node = self.index.owners[node.graph]
            yield node

    def outermost(self, node: ir.Node) -> ir.Node:
        return [node, *self.around(node)][-1]

    def in_function(self, graph: ir.Graph) -> bool:
        return self.root_of(graph) is not self.graph

    def callers(self, graph: ir.Graph) -> list[ir.Node]:
        """The nodes that call the function whose graph this is; none for any other graph."""
        keys = [key for key, function in self.ir.functions.items() if function.graph is graph]
        return [node for key in keys for node in self.nodes_of([key[:2]]) if node.overload == key[2]]

    # Nodes

    def nodes(self) -> Iterator[ir.Node]:
        """Every node, those of bodies and functions too. Within a graph, producers come first."""
        return self.index.nodes()

    def nodes_of(self, keys: Collection[OpKey]) -> list[ir.Node]:
        """The nodes of some ops, in the order of `nodes`."""
        present = [key for key in keys if self.has_op(key)]
        if len(present) != 1:
            wanted = set().union(*(self.index.by_op[key] for key in present))
            return list(filter(wanted.__contains__, self.nodes())) if present else []
        if present[0] in self.index.unordered:
            self.index.put_in_order()
        return list(self.index.by_op[present[0]])

    def has_op(self, key: OpKey) -> bool:
        return bool(self.index.by_op.get(key))

    def op_counts(self) -> dict[str, int]:
        counts = {ops.full_name(key): len(nodes) for key, nodes in self.index.by_op.items() if nodes}
        return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))

    def function_of(self, node: ir.Node) -> ir.Function | None:
        return None if self.has_schema(node) else self.ir.functions.get(node.op_identifier())

    def node_count(self) -> int:
        return sum(map(len, self.graphs()))

    # Tensors

    @property
    def inputs(self) -> list[ir.Value]:
        """The inputs that a caller has to feed."""
        return [value for value in self.graph.inputs if not value.is_initializer()]

    def find(self, name: str) -> ir.Value | None:
        """A tensor of the main graph."""
        value = _TensorsByName.of(self).tensors.get(name)
        return value if value is not None and value.name == name and value.graph is self.graph else None

    def tensor(self, name: str) -> ir.Value:
        if (value := self.find(name)) is None:
            raise FitError(f'the model has no tensor "{name}"', hint=one_of(name, walk.tensors(self.graph)))
        return value

    def use_count(self, value: ir.Value) -> int:
        return self.index.uses.get(value, 0)

    def is_used(self, value: ir.Value) -> bool:
        return self.index.uses.get(value, 0) > 0 or value.is_graph_output() or value in self.references.held


class Cache(ABC):
    """Something that is worked out from a model, and kept until the journal shows that it is stale."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._position = len(model.journal)

    @classmethod
    def of(cls, model: Model) -> Self:
        """The model's cache of this kind, up to date. Ask again after an edit."""
        cache = model.caches.get(cls)
        if cache is None:
            cache = model.caches[cls] = cls(model)
        elif cache._position != len(model.journal.entries):
            entries, cache._position = model.journal.since(cache._position), len(model.journal)
            cache.notice(entries)
        assert isinstance(cache, cls)
        return cache

    @abstractmethod
    def notice(self, entries: Sequence[Entry]) -> None:
        """Drop or mend what these edits have made stale."""


class _TensorsByName(Cache):
    """It also holds tensors that have gone, or have another name by now; `Model.find` tells."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.tensors = walk.tensors(model.graph)

    def notice(self, entries: Sequence[Entry]) -> None:
        for _, subject in entries:
            for value in subject.outputs if is_node(subject) else [subject]:
                if is_tensor(value) and value.name and value.graph is self.model.graph:
                    self.tensors[value.name] = value
