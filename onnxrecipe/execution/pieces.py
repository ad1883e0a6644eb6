"""The values that a model's tensors take on given inputs, worked out a piece at a time.

Neither all weights nor all activations are ever in memory: a piece has a bounded share of each, and between pieces
only the tensors that a later node reads are kept. A constant is computed again by each piece that needs it.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.execution.cutouts import Cutout
from onnxrecipe.execution.engines import Datum, Engine, Feed, Results, RunError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims, dtypes
from onnxrecipe.spec.facts import Fact

PIECE_WEIGHTS = 64 << 20  # bytes
_GROUP_ACTIVATIONS = 48 << 20
_UNKNOWN_SIZE = 1 << 20  # what a tensor counts as where inference cannot tell


class Tracer:
    """It follows a model that is being edited, while the edits keep the results. Ask for tensors in graph order."""

    def __init__(
        self,
        model: Model,
        engines: Sequence[Engine],
        title: str,
        branches: Mapping[ir.Node, bool],
        feeds: Sequence[Feed],
    ) -> None:
        self.model, self.engines, self.title, self.branches = model, engines, title, branches
        self.errors: dict[int, RunError] = {}  # by the position of the feed
        fed = [value for value in model.graph.inputs if feeds and value.name in feeds[0]]
        self._known = [{value: feed[str(value.name)] for value in fed} for feed in feeds]
        self._ready = set(fed)
        self._done: set[ir.Node] = set()
        facts = {str(value.name): shapes.fact(model, value) for value in fed}
        self._sizes = [sizes_in(facts, feed) for feed in feeds]

    def get(self, values: Collection[ir.Value]) -> list[Results | RunError]:
        """For each feed, the tensors by name. Raises RunError if no feed can run."""
        wanted = dict.fromkeys(values)
        found = [{str(value.name): known[value] for value in wanted if value in known} for known in self._known]
        pieces = _in_pieces(self.model, walk.upstream(wanted, lambda value: self._needs_no_piece(value, wanted)))
        self._done.difference_update(*pieces)
        weights = [value for value in wanted if value.producer() is None and value not in self._ready]
        for piece in pieces or ([[]] if weights else []):
            self._run(piece, [*weights, *(each for node in piece for each in node.outputs if each in wanted)], found)
            weights = []
        return [self.errors.get(index, each) for index, each in enumerate(found)]

    def groups(self, values: Iterable[ir.Value]) -> Iterator[list[ir.Value]]:
        """`values` in groups that are small enough to be asked for at once."""
        group: list[ir.Value] = []
        total = 0.0
        for value in values:
            facts = (shapes.fact(self.model, value)._replace(data=None).at(sizes) for sizes in self._sizes)
            size = sum(fact.nbytes if fact.is_static and fact.dtype else _UNKNOWN_SIZE for fact in facts)
            if group and total + size > _GROUP_ACTIVATIONS:
                yield group
                group, total = [], 0
            group.append(value)
            total += size
        if group:
            yield group

    def _needs_no_piece(self, value: ir.Value, wanted: Container[ir.Value]) -> bool:
        return value in self._ready or (value not in wanted and constants.is_const(self.model, value))

    def _is_awaited(self, value: ir.Value) -> bool:
        readers = (self.model.outermost(node) for node in value.consumers() if node.graph is not None)
        return any(node not in self._done for node in readers)

    def _run(self, nodes: Sequence[ir.Node], wanted: Sequence[ir.Value], found: list[dict[str, Datum]]) -> None:
        model, alive = self.model, [index for index in range(len(self._known)) if index not in self.errors]
        if not alive:
            return
        self._done.update(nodes)
        nodes = list(dict.fromkeys([*_constant_makers(model, nodes), *nodes]))
        made = {value: None for node in nodes for value in node.outputs if value.name}
        awaited = {value: None for value in made if not constants.is_const(model, value) and self._is_awaited(value)}
        outputs = {str(value.name): value for value in (*wanted, *awaited)}
        read = {
            value: None for node in nodes for value in walk.reads(node) if value in self._ready and value not in made
        }
        inputs = {value: _type_of(model, value, [self._known[index][value] for index in alive]) for value in read}
        piece = Cutout(shapes.inference(model), nodes, inputs, outputs, self.branches)
        feeds = [{str(value.name): self._known[index][value] for value in read} for index in alive]
        for index, results in zip(alive, piece.runnable(self.engines, self.title)(feeds), strict=True):
            if isinstance(results, RunError):
                self.errors[index] = results
            else:
                self._known[index] |= {value: results[str(value.name)] for value in awaited}
                found[index] |= {str(value.name): results[str(value.name)] for value in wanted}
        self._ready.update(awaited)
        for value in [each for each in self._ready if not each.is_graph_input() and not self._is_awaited(each)]:
            self._ready.remove(value)
            for known in self._known:
                known.pop(value, None)


def _constant_makers(model: Model, nodes: Iterable[ir.Node]) -> list[ir.Node]:
    read = (value for node in nodes for value in walk.reads(node))
    return list(walk.upstream([value for value in read if constants.is_const(model, value)]))


def _weight_bytes(model: Model, nodes: Sequence[ir.Node]) -> int:
    """Of the stored weights that some nodes need, and of the constants that are computed from those."""
    makers = _constant_makers(model, nodes)
    computed = (shapes.fact(model, value) for each in makers if each.inputs for value in each.outputs)
    size = constants.weight_bytes(model, dict.fromkeys([*makers, *nodes]))
    return size + sum(int(fact.nbytes) for fact in computed if fact.is_static and fact.dtype)


def _in_pieces(model: Model, nodes: Iterable[ir.Node]) -> list[list[ir.Node]]:
    """The nodes in their order, cut so that each piece has a bounded share of the weights."""
    pieces: list[list[ir.Node]] = []
    total = 0
    sizes: dict[Hashable, int] = {}
    for node in nodes:
        key = _source_of_weights(model, node)
        size = sizes[key] = sizes[key] if key in sizes else _weight_bytes(model, [node])
        if not pieces or (size and total and total + size > PIECE_WEIGHTS):
            pieces.append([])
            total = 0
        pieces[-1].append(node)
        total += size
    return pieces


def _source_of_weights(model: Model, node: ir.Node) -> Hashable:
    """Something that is equal for nodes that need the same weights. Most need none, or the same few indices."""
    if node.op_type == "Constant" or walk.bodies(node):
        return node
    read = filter(None, node.inputs)
    return frozenset(value for value in read if value.const_value is not None or constants.is_const(model, value))


def sizes_in(inputs: Mapping[str, Fact], feed: Feed) -> dict[dims.Symbolic, int]:
    arrays = {name: datum for name, datum in feed.items() if name in inputs and isinstance(datum, np.ndarray)}
    pairs = (zip(inputs[name].shape or (), array.shape, strict=False) for name, array in arrays.items())
    return {dim: size for each in pairs for dim, size in each if dims.is_symbolic(dim)}


def _type_of(model: Model, value: ir.Value, data: Sequence[Datum]) -> Fact:
    """With its rank, without which onnx's inference rejects some nodes that read a Shape of it."""
    fact, ranks = shapes.fact(model, value), {datum.ndim if isinstance(datum, np.ndarray) else None for datum in data}
    rank = ranks.pop() if len(ranks) == 1 else None
    if fact.container is not None:
        return Fact(fact.dtype, container=fact.container)
    if isinstance(data[0], list):
        element = Fact(dtypes.of(data[0][0]) if data[0] else ir.DataType.FLOAT).to_proto()
        return Fact(container=onnx.helper.make_sequence_type_proto(element).SerializeToString())
    is_widened = fact.dtype and fact.dtype not in dtypes.IN_NUMPY
    dtype = fact.dtype if fact.dtype and is_widened else dtypes.of(np.asarray(data[0]))
    # As a proto, since an unknown dim of our own would make a static model import sympy.
    type_ = onnx.helper.make_tensor_type_proto(dtype, None if rank is None else [None] * rank)
    return Fact(dtype, container=type_.SerializeToString())
