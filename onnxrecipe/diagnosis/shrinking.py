"""Finds the fewest nodes of a specimen on which a runtime fails in the same way.

It halves from the end to find the node that brings the failure in; widens from that node until the failure is back,
since runtimes fuse; and then drops what is not needed. A part that fails in another way does not count: the cut may
have caused that.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import onnx_ir as ir

from onnxrecipe.analysis import constants, settings, shapes
from onnxrecipe.diagnosis.examiner import Examiner
from onnxrecipe.diagnosis.specimens import Specimen
from onnxrecipe.diagnosis.verdicts import Verdict
from onnxrecipe.errors import FitError, Place, UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes
from onnxrecipe.transforms import folding, freezing, inlining, unrolling

_FEW = 3  # nodes; a larger part is unusual enough to make sure of the answers that led to it
_MOST_CHUNKS = 16  # to try and drop from a part. One that needs them all is wrong as a whole, as from rounding.
_MOST_HINTS = 2
_UNROLLED, _FOLDED_BYTES = 64, 1 << 20


class Fault(NamedTuple):
    piece: Specimen
    verdict: Verdict
    nodes: Sequence[ir.Node]  # as the specimen has them, or a larger part of it


def look_of(model: Model, node: ir.Node) -> Hashable:
    """Something that is equal for nodes with the same op, settings, types and shapes."""
    operands = [value and (shapes.fact(model, value), constants.is_const(model, value)) for value in node.inputs]
    known = [each and (each[0].dtype, each[0].shape, each[1], _whole_numbers(each[0].data)) for each in operands]
    return node.domain, node.op_type, *settings.fingerprints(model, node).items(), *known, *walk.bodies(node)


def _whole_numbers(data: tuple[object, ...] | None) -> Hashable:
    return data if data and not isinstance(data[0], float) else None


class Shrinker:
    def __init__(self, examiner: Examiner) -> None:
        self.examiner = examiner
        self._cleared: set[Hashable] = set()  # nodes that were in a part that was right, with the ops before them

    def shrink(self, specimen: Specimen, verdict: Verdict) -> Fault:
        """Raises FlakyError. The piece is the specimen itself if no part of it fails."""
        search = _Search(self, specimen, verdict, verdict.is_like)
        fault = search.run()
        # Another failure may be the cause of this one, as a wrong shape is. Or the runtime's messages vary.
        within = [each for each in search.others if each.verdict.kind == "wrong" and set(each.nodes) < set(fault.nodes)]
        if others := search.others if len(fault.nodes) > _FEW else within:
            piece, other, _ = min(others, key=lambda each: len(each.nodes))
            second = _Search(self, piece, other, lambda each: each.kind == other.kind).run()
            fault = min(fault, second, key=lambda each: len(each.nodes))
        self.examiner.confirm(fault.piece, 1 if len(fault.nodes) == 1 else 2)
        for piece in search.cleared_nodes if 1 < len(fault.nodes) <= _FEW else ():
            if piece.nodes[0].outputs[0].name in (node.outputs[0].name for node in fault.nodes):
                self.examiner.confirm(piece)  # that it takes several
        for opened in _opened(fault.piece) if len(fault.nodes) == 1 and not specimen.export else ():
            if (inner := self.examiner.ask(opened)).is_like(fault.verdict):
                return self.shrink(opened, inner)._replace(nodes=fault.nodes)
        return fault

    def clear(self, specimen: Specimen, nodes: Collection[ir.Node]) -> None:
        self._cleared.update(_setting_of(specimen.model, node) for node in nodes)

    def suspects(self, specimen: Specimen, nodes: Sequence[ir.Node]) -> list[int]:
        """The positions of those that are not cleared, nor like an earlier one."""
        first: dict[Hashable, int] = {}
        for position, node in enumerate(nodes):
            first.setdefault(_setting_of(specimen.model, node), position)
        return [position for setting, position in first.items() if setting not in self._cleared]


def _setting_of(model: Model, node: ir.Node) -> Hashable:
    operands = [(shapes.fact(model, value), value.producer()) for value in walk.reads(node)]
    around = [(fact.dtype, len(fact.shape or ()), maker and maker.op_type) for fact, maker in operands]
    return node.op_type, *settings.fingerprints(model, node).items(), *around


class _Search:
    def __init__(
        self, shrinker: Shrinker, specimen: Specimen, verdict: Verdict, counts: Callable[[Verdict], bool]
    ) -> None:
        self.shrinker, self.examiner, self.specimen = shrinker, shrinker.examiner, specimen
        self.verdict, self.counts = verdict, counts
        self._named = _named_in(verdict, specimen.nodes)
        self._suspected = set(self._named)
        self.others: list[Fault] = []  # parts that fail in another way
        self.cleared_nodes: list[Specimen] = []  # parts of one node that work

    def run(self) -> Fault:
        specimen, verdict = self.specimen, self.verdict
        whole = Fault(specimen, verdict, specimen.nodes)
        nodes = [node for node in specimen.nodes if not specimen.is_fixed(node)]
        if len(specimen.nodes) == 1:
            return whole
        hinted = (self._fault_with_sources([node]) for node in self._named)
        if fault := next(filter(None, hinted), None):
            return self._thinned(fault)
        self.others.clear()
        start = self._shortest_start(nodes, whole)
        fails_earlier = bool(self.others)
        near = self._widened(start, 2 * _FEW if fails_earlier else len(nodes)) if nodes else None
        return start if near is None and fails_earlier else self._thinned(near or start)

    def _fault(self, nodes: Collection[ir.Node]) -> Fault | None:
        """Many runtimes cannot give a constant as an output. So none is, unless its node is under suspicion."""
        needed = self.specimen.with_sources([node for node in nodes if not self.specimen.is_fixed(node)], set(nodes))
        nodes = {*needed, *self._suspected.intersection(nodes)}
        try:
            piece = self.specimen.part(nodes) if nodes else None
        except UndecidedError:
            piece = None
        if piece is None:
            return None
        verdict = self.examiner.ask(piece)
        fault = Fault(piece, verdict, [each for each in self.specimen.nodes if each in nodes])
        if self.counts(verdict):
            return fault
        if verdict.fails:
            self.others.append(fault)
        else:
            self.shrinker.clear(self.specimen, nodes)
            self.cleared_nodes += [piece] if len(nodes) == 1 else []
        return None

    def _fault_with_sources(self, nodes: Sequence[ir.Node]) -> Fault | None:
        return self._fault(self.specimen.with_sources(nodes))

    def _shortest_start(self, nodes: Sequence[ir.Node], fault: Fault) -> Fault:
        """The layers of a network repeat, so the halves are those of the nodes that are new."""
        passes, fails = 0, len(nodes)  # numbers of nodes
        while fails - passes > 1:
            new = [each + 1 for each in self.shrinker.suspects(self.specimen, nodes[:fails]) if each >= passes]
            middle = new[(len(new) - 1) // 2] if new else (passes + fails) // 2
            middle = min(middle, fails - 1)
            if found := self._fault_with_sources(nodes[:middle]):
                fault, fails = found, middle
            else:
                passes = middle
        return fault

    def _widened(self, start: Fault, most: int) -> Fault | None:
        among = {node for node in start.nodes if not self.specimen.is_fixed(node)}
        nearest = [next(node for node in reversed(start.nodes) if node in among)]
        among.remove(nearest[0])
        for node in nearest:  # grows
            neighbours = [*(value.producer() for value in walk.reads(node)), *node.successors()]
            neighbours += [each for value in walk.reads(node) for each in value.consumers()]
            nearest += [each for each in dict.fromkeys(neighbours) if each in among]
            among.difference_update(neighbours)
        size = 1
        while size < len(nearest) + bool(among) and size <= most:
            if found := self._fault_with_sources(nearest[:size]):
                return found
            if size == _FEW:
                self.examiner.confirm(start.piece)
            size += 1 if size < _FEW else size
        return start if len(nearest) <= 2 * _FEW else None

    def _thinned(self, fault: Fault) -> Fault:
        varying = [node for node in fault.nodes if not self.specimen.is_fixed(node)]
        if 0 < len(varying) < len(fault.nodes):
            fault = self._fault(varying) or fault
        size = len(fault.nodes) // 2
        while size and size * _MOST_CHUNKS >= len(fault.nodes):
            nodes = fault.nodes
            for start in range(0, len(nodes), size):
                if rest := [node for node in fault.nodes if node not in nodes[start : start + size]]:
                    fault = self._fault(rest) or fault
            size = min(size // 2, len(fault.nodes) // 2) if size > 1 or len(fault.nodes) == len(nodes) else 1
        return self._without_readers(fault)

    def _without_readers(self, fault: Fault) -> Fault:
        """If it takes a node that computes a constant, the node that reads that may be innocent."""
        fixed = [node for node in fault.nodes if self.specimen.is_fixed(node)]
        if len(fixed) != 1 or len(fault.nodes) != 2 or not fixed[0].inputs or fixed[0].op_type in classes.MEASURING:
            return fault
        self._suspected.update(fixed)
        return self._fault(fixed) or fault


def _named_in(verdict: Verdict, nodes: Sequence[ir.Node]) -> list[ir.Node]:
    """Those that a message names, or else the first of an op that it names."""
    text = " ".join(verdict.telling_lines)
    words = {*re.findall(r"[\w/.:-]*\w", text), *re.findall(r"[\w/.]*\w", text)}
    words = {word for word in words if len(word) > 2} if verdict.kind != "wrong" else set()
    named = [node for node in nodes if node.name in words or any(value.name in words for value in node.outputs)]
    first_of_op = {node.op_type: node for node in reversed(nodes) if node.op_type in words}
    return list(dict.fromkeys([*named, *first_of_op.values()]))[:_MOST_HINTS]


def _opened(piece: Specimen) -> Iterator[Specimen]:
    """A call, a Loop or an If, with what it runs in the main graph. An If comes with each branch."""
    [node] = piece.nodes
    if not walk.bodies(node) and not piece.model.function_of(node):
        return
    deciding = [value for value in node.inputs[: 2 if node.op_type == "Loop" else 1] if value and walk.bodies(node)]
    settled = {str(each.name): piece.feed[str(each.name)] for each in deciding if each.name in piece.feed}
    for given in [settled, {name: ~each for name, each in settled.items()}] if node.op_type == "If" else [settled]:
        model = piece.copy()
        with suppress(FitError):
            if given and node.op_type != "Scan":
                freezing.freeze(model, {model.tensor(name): (each, Place("", 0, 0)) for name, each in given.items()})
            inlining.inline(model, None)
            folding.fold(model, _FOLDED_BYTES, set(model.nodes_of([("", "If")])))
            unrolling.unroll(model, _UNROLLED)
            if [each.op_type for each in model.graph] != [node.op_type]:
                yield piece.edited(model)
