"""A model that is being edited: onnx-ir's graph, with its weights, its ops and what is known of it."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from functools import cached_property

import onnx
import onnx_ir as ir

from onnxrecipe.errors import FitError, Place, one_of
from onnxrecipe.graph import carry, ops, walk
from onnxrecipe.graph.constants import Constants
from onnxrecipe.graph.envelope import Envelope
from onnxrecipe.graph.inference import Inference
from onnxrecipe.graph.ops import Op, OpKey
from onnxrecipe.graph.weights import Store

# What these libraries log, the checks here report in the user's terms.
for _library in ("onnx_ir", "onnx_shape_inference"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class Model:
    def __init__(self, proto: onnx.ModelProto, store: Store) -> None:
        self.store = store
        self._original = proto.SerializeToString()  # a skeleton: what the result is held against
        self._envelope = Envelope(proto)
        annotated = carry.pack(proto)
        self.ir = ir.serde.deserialize_model(proto)
        self.graph = self.ir.graph
        if "ai.onnx" in self.graph.opset_imports:  # the default domain's other name
            self.graph.opset_imports[""] = self.graph.opset_imports.pop("ai.onnx")

        self.declared: dict[OpKey, Op] = {}  # ops without a schema that a recipe describes
        self.owners: dict[ir.Graph, ir.Node] = {}  # the If or Loop that holds each body
        self.origins: dict[ir.Node, Place] = {}  # the recipe line that made each new node
        self.labels: dict[ir.Node, str] = {}  # given by a rule's `keep`
        self.literals: dict[Hashable, ir.Value] = {}  # small constants that edits have made
        self.revision = 0  # grows with each edit
        self.facts = Inference(self)
        self.constants = Constants(self)
        self._index: tuple[int, dict[OpKey, list[ir.Node]]] = (-1, {})
        self._suffixes: Counter[str] = Counter()

        for function in self.ir.functions.values():
            function.graph.meta[walk.FUNCTION] = function.name
        in_order = [self._survey(graph) for graph in self.roots()]
        if not all(in_order):
            self.sort()
        for graph in self.graphs():
            for name, weight in graph.initializers.items():
                if name not in annotated and not weight.is_graph_input() and not weight.is_graph_output():
                    weight.type = weight.shape = None  # or onnx-ir would add an annotation for it

    def _survey(self, graph: ir.Graph, ready: set[ir.Node] | None = None) -> bool:
        """Note the owner of each body, and tell whether producers come first."""
        ready = set() if ready is None else ready
        ordered = True
        for node in graph:
            for value in node.inputs:
                if value is not None and (producer := value.producer()) is not None and producer not in ready:
                    ordered = False
            for body in walk.bodies(node) if node.attributes.data else ():
                self.owners[body] = node
                ordered &= self._survey(body, ready)
            ready.add(node)
        return ordered

    def as_it_was(self) -> Model:
        """A new model, as this one was before any edit."""
        model = Model(onnx.ModelProto.FromString(self._original), self.store)
        model.declared = self.declared
        return model

    def to_proto(self) -> onnx.ModelProto:
        """The model as a skeleton: its lazy tensors still point into the store."""
        for graph in self.roots() if self.owners and self.revision else ():
            self._unshadow(graph, set())
        proto = ir.serde.serialize_model(self.ir)
        carry.unpack(proto)
        self._envelope.restore(proto)
        return proto

    def _unshadow(self, graph: ir.Graph, outer: set[str | None]) -> None:
        """A file links tensors by name, so rename those of a body that an edit has brought into conflict."""
        captured = {value.name for node in graph for value in walk.reads(node) if value.graph is not graph}
        sources = [*graph.inputs, *graph.initializers.values()]
        for value in sources:
            if value.name in captured:
                value.name = self.fresh_name(str(value.name))
        visible = outer | {value.name for value in sources}
        for node in graph:
            for body in walk.bodies(node):
                self._unshadow(body, visible)
            for value in node.outputs:
                if value.name and value.name in outer:
                    value.name = self.fresh_name(value.name)
                visible.add(value.name)

    def opset(self, domain: str = "") -> int | None:
        if domain in self.graph.opset_imports:
            return self.graph.opset_imports[domain]
        versions = (graph.opset_imports[domain] for graph in self.roots() if domain in graph.opset_imports)
        return max(versions, default=None)

    def op(self, key: OpKey) -> Op | None:
        """What the op is in this model; None if it has neither a schema nor a declaration."""
        opset = self.graph.opset_imports.get(key[0]) or self.opset(key[0]) or ops.latest_opset(key[0])
        return ops.standard(key, opset) or self.declared.get(key)

    def has_schema(self, node: ir.Node) -> bool:
        op = self.op((node.domain, node.op_type))
        return op is not None and op.schema is not None

    @property
    def inputs(self) -> list[ir.Value]:
        """The inputs that a caller has to feed."""
        return [value for value in self.graph.inputs if not value.is_initializer()]

    def roots(self) -> list[ir.Graph]:
        return [self.graph, *(function.graph for function in self.ir.functions.values())]

    def root_of(self, graph: ir.Graph) -> ir.Graph:
        """The main graph, or the function, that `graph` lies in."""
        while graph in self.owners:
            graph = home(self.owners[graph])
        return graph

    def in_function(self, graph: ir.Graph) -> bool:
        return self.root_of(graph) is not self.graph

    def holds(self, graph: ir.Graph) -> bool:
        """False for the body of an If or a Loop that has been removed."""
        return graph is self.graph or self.root_of(graph) in self.roots()

    def graphs(self) -> list[ir.Graph]:
        return [*self.roots(), *self.owners]

    def nodes(self) -> Iterator[ir.Node]:
        """Every node, those of bodies and functions too. Within a graph, producers come first."""
        for graph in self.graphs():
            yield from graph

    def nodes_of(self, keys: Collection[OpKey]) -> list[ir.Node]:
        """The nodes of some ops, in the order of `nodes`."""
        index = self._by_op()
        present = [key for key in keys if key in index]
        if len(present) > 1:
            return [node for node in self.nodes() if (node.domain, node.op_type) in keys]
        return list(index[present[0]]) if present else []

    def op_counts(self) -> dict[str, int]:
        counts = {ops.full_name(key): len(nodes) for key, nodes in self._by_op().items()}
        return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))

    def _by_op(self) -> dict[OpKey, list[ir.Node]]:
        if self._index[0] != self.revision:
            index = defaultdict(list)
            for node in self.nodes():
                index[node.domain, node.op_type].append(node)
            self._index = (self.revision, index)
        return self._index[1]

    def node_count(self) -> int:
        return sum(map(len, self.graphs()))

    def tensors(self, graph: ir.Graph | None = None) -> dict[str, ir.Value]:
        """The tensors of a graph by name; of the main graph by default."""
        graph = self.graph if graph is None else graph
        values = (*graph.inputs, *graph.initializers.values(), *(out for node in graph for out in node.outputs))
        return {value.name: value for value in values if value.name}

    def tensor(self, name: str) -> ir.Value:
        tensors = self.tensors()
        if name not in tensors:
            raise FitError(f'the model has no tensor "{name}"', hint=one_of(name, tensors))
        return tensors[name]

    @cached_property
    def names(self) -> set[str | None]:
        """Every name that a tensor or a node has or had."""
        taken = {node.name for node in self.nodes()}
        for graph in self.graphs():
            taken.update(self.tensors(graph))
        return taken

    def fresh_name(self, wanted: str) -> str:
        name = wanted
        while name in self.names:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        self.names.add(name)
        return name

    def sort(self) -> None:
        for graph in self.roots():
            graph.sort()
        self.revision += 1

    def forget(self) -> None:
        """Note an edit after which nothing that was worked out can be trusted."""
        self.facts = Inference(self)
        self.constants = Constants(self)
        self.revision += 1


def home(item: ir.Node | ir.Value) -> ir.Graph:
    """The graph that holds a node or a tensor."""
    assert isinstance(item.graph, ir.Graph)
    return item.graph
