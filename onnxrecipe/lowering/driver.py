"""Makes a model fit a target: inlines, converts and folds what needs that, and carries out a route for each misfit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe import limits, remedies
from onnxrecipe.analysis import constants, quantization, shapes
from onnxrecipe.errors import FitError, at, count, gist
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.effects import KeptResults
from onnxrecipe.graph.journal import Event
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.env import Env
from onnxrecipe.lang.guards import first_objection
from onnxrecipe.lowering import measures, requantizing
from onnxrecipe.lowering.candidates import Candidate, Definition, RuleCandidate, Spelling
from onnxrecipe.lowering.planning import Planner, Route
from onnxrecipe.lowering.report import SHOWN_GROUPS, FitReport, Group, MisfitError, Use, grouped
from onnxrecipe.lowering.target import Cause, Judge, Offer, Target
from onnxrecipe.rewrite.picture import picture
from onnxrecipe.spec import ops
from onnxrecipe.spec.kinds import is_node
from onnxrecipe.transforms import duplicates, folding, inlining, unrolling
from onnxrecipe.transforms.opset import conversion, definitions, respelling

_FOLDED_BYTES = 1_000_000  # by which a constant may grow the file, unless its node does not fit
_NOTABLE_GROWTH, _NOTABLE_COST = 3, 1_000_000  # see `measures.cost`
_FOLDING, _INLINING, _UNROLLING = "folding", "inlining", "unrolling"
_NEIGHBOURS = "a change to its neighbours"


class Lowering:
    def __init__(self, model: Model, target: Target) -> None:
        self.model, self.target, self.judge = model, target, Judge(model, target)
        self.fit_report = FitReport()
        self._notes: list[str] = []
        self._conversion = conversion.Conversion(model, KeptResults())
        self._first_opset, self._first_edit = model.opset(), len(model.journal)
        self._candidates: list[list[Candidate]] = []
        self._uses: dict[Candidate, Use] = {}
        self._groups: dict[ir.Node, Group] = {}  # of the nodes that did not fit at first
        self._stuck: dict[ir.Node, tuple[object, ...]] = {}  # those that had no route, with their neighbours then
        self._deferred: set[ir.Node] = set()
        self._for_quantized: set[ir.Node] = set()  # new nodes, in place of layers that computed in integers
        self._first_cost = 0
        self._most_nodes = limits.NODES + limits.NODES_PER_NODE * model.node_count()

    def run(self) -> KeptResults:
        """Raises MisfitError, unless the target keeps what is left."""
        if misfits := self._start():
            self._lower(misfits)
        self._require_converted()
        tolerances = [candidate.tolerance for candidate in self._uses if candidate.tolerance is not None]
        return KeptResults(
            subject="the lowered model",
            notes=[*self._notes, self.fit_report.summary, *self.fit_report.lines_of_left()],
            hint="No single match shows it. `--verify off` and then `onnxrecipe verify` name the first tensor.",
            tolerance=max(tolerances, default=None),
            doubts=self._conversion.doubts,
        )

    def trial(self) -> list[ir.Node]:
        """The nodes that cannot be made to fit. The model is of no use afterwards."""
        misfits = self._start()
        return list(self._search(self._planner(self.target.approximate), misfits)) if misfits else []

    @property
    def warnings(self) -> list[str]:
        """An error in a rule's code ends no run, since another candidate may work."""
        failed = [
            (candidate, candidate.failure)
            for tier in self._candidates
            for candidate in tier
            if isinstance(candidate, RuleCandidate) and candidate.failure
        ]
        return [f"{candidate.title} was passed over: {error.title}" for candidate, error in failed] + self._growth()

    def _growth(self) -> list[str]:
        cost = self._cost() if self._uses else 0
        if cost < max(_NOTABLE_GROWTH * self._first_cost, _NOTABLE_COST):
            return []
        culprit = max(self._uses, key=lambda candidate: self._uses[candidate].cost)
        times = cost / self._first_cost
        return [f"the lowered model reads and writes {times:.0f} times as much, mostly for {culprit.title}"]

    def _cost(self) -> int:
        return sum(measures.cost(self.model, node) for node in self.model.nodes())

    # Before the search

    def _start(self) -> dict[ir.Node, Cause]:
        if self.model.ir.functions:
            self._inline(spared=[RuleCandidate(self.model, offer.rule) for tier in self.target.using for offer in tier])
        self._convert()
        self._tidy()
        misfits = self.judge.misfits()
        self.fit_report.nodes = sum(1 for _ in self.judge.subjects())
        computing = {node: cause for node, cause in misfits.items() if node.op_type != "Constant"}  # those are weights
        for group, nodes in self._grouped(computing).items():
            self.fit_report.found.append(group)
            self._groups |= dict.fromkeys(nodes, group)
        return misfits

    def _inline(self, spared: Sequence[RuleCandidate] = ()) -> bool:
        """The local functions that the table does not list, and no rule names. Returns whether there were any."""
        model, target = self.model, self.target
        keys = {key[:2] for key in model.ir.functions if not target.lists(key[:2])}
        keys = {key for key in keys if not any(candidate.is_about(key) for candidate in spared)}
        if keys and target.ops is None and not any(model.in_function(walk.home(each)) for each in self.judge.misfits()):
            return False
        if keys:
            with self._crediting(_INLINING):
                self._notes += inlining.inline(model, sorted(keys)).notes
        return bool(keys)

    def _unroll(self) -> bool:
        """The loops that do not fit, and are of a known length. Returns whether there were any."""
        edits = len(self.model.journal)
        with self._crediting(_UNROLLING):
            self._notes += unrolling.unroll(self.model, None, self.judge.cause).notes
        return len(self.model.journal) > edits

    def _convert(self) -> None:
        """A node that the new opset lacks goes on waiting. It is a misfit then, and rules have their turn at it."""
        model, target = self.model, self.target
        current = model.opset()
        if current is None:
            return
        wanted = max(min(current, target.most_opset or current), target.least_opset or 0)
        if wanted != current:
            self._conversion = conversion.between(model, wanted)
            waiting = editor.set_opset(model, wanted)
            self._conversion.convert(node for node in waiting if respelling.exists_at(node.op_type, wanted))
            self._notes += self._conversion.effect.notes

    # The search

    def _lower(self, misfits: dict[ir.Node, Cause]) -> None:
        planner = self._planner(self.target.approximate)
        if not self.target.keeps_misfits and (bad_inputs := self._bad_inputs()):
            # No rule changes an input, so a search would be in vain. Only an op that has no rule is a cause of its own.
            own = self._without_remedy(planner, misfits)
            causes = {node: cause if node in own else bad_inputs[0] for node, cause in misfits.items()}
            self.fit_report.left += self._grouped(causes)
            raise MisfitError(self.fit_report, self._hint())
        misfits = self._search(planner, misfits)
        self.fit_report.uses = list(self._uses.values())
        for group in (group for node, group in self._groups.items() if node not in misfits):
            group.remedies[_NEIGHBOURS] += 1
        for number, (group, nodes) in enumerate(self._grouped(misfits).items()):
            cause = self.judge.cause(nodes[0]) if nodes and group.is_root and number < SHOWN_GROUPS else None
            group.nearest = self._nearest(planner, nodes[0], cause) if cause and not self._bad_inputs() else []
            self.fit_report.left.append(group)
        if misfits and not self.target.keeps_misfits:
            raise MisfitError(self.fit_report, self._hint())

    def _search(self, planner: Planner, misfits: dict[ir.Node, Cause]) -> dict[ir.Node, Cause]:
        """Returns those that are left."""
        self._first_cost = self._cost()
        self.model.journal.announce()  # rules that are each right within rounding may not be so together
        self._candidates = [list(tier) for tier in planner.tiers]
        misfits = self._settle(planner, misfits)
        if self._inline():
            misfits = self._settle(planner, self.judge.misfits())
        if any(map(walk.bodies, misfits)) and self._unroll():
            misfits = self._settle(planner, self.judge.misfits())
        if misfits and self.target.keeps_misfits and self._spell_out_waiting():
            misfits = self._settle(planner, self.judge.misfits())
        if self._tidy():
            misfits = self.judge.misfits()
        if self._for_quantized:
            computing = (node for node in self.model.nodes() if not measures.is_known(self.model, node))
            in_floats = requantizing.keep_quantized(
                self.model, list(filter(self._for_quantized.__contains__, computing))
            )
            misfits = in_floats | self.judge.misfits()
        return misfits

    def _without_remedy(self, planner: Planner, nodes: Iterable[ir.Node]) -> set[ir.Node]:
        """Those that cannot be folded, and have neither a definition nor a rule for their op."""
        model, varying = self.model, constants.depending_on_values(self.model)
        rules = [each for tier in planner.tiers for each in tier if isinstance(each, RuleCandidate)]
        return {
            node
            for node in nodes
            if not (varying.isdisjoint(node.outputs) or model.function_of(node) or Definition(model).applies(node))
            and not any(rule.is_about(ops.key_of(node)) for rule in rules)
        }

    def _planner(self, approximate: bool) -> Planner:
        model = self.model

        def admits(offer: Offer) -> bool:
            effect = offer.rule.effect
            return (
                isinstance(effect, KeptResults)
                and (approximate or effect.tolerance is None)
                and offer.opset <= (model.opset() or 0)
                and not first_objection(offer.when, Env.for_step(model))
            )

        tiers: list[list[Candidate]] = [
            [RuleCandidate(model, offer.rule) for offer in tier if admits(offer)] for tier in self.target.using or [()]
        ]
        tiers[-1] += [Spelling(model, self._conversion.doubted), Definition(model)]
        return Planner(self.judge, tiers)

    def _settle(self, planner: Planner, misfits: dict[ir.Node, Cause]) -> dict[ir.Node, Cause]:
        """Returns those that are left. A change may open a route for a node that had none, so this goes in rounds."""
        model = self.model
        for _ in range(limits.STEP_ROUNDS):
            if not misfits:
                break
            edits = len(model.journal)
            with self._crediting(_FOLDING):
                folding.fold(model, _FOLDED_BYTES, self._known_before(misfits))
            # The last goes first, so that a rule can take in the nodes before it. The file's order plays no part.
            order = (node for graph in model.graphs() for node in walk.upstream(graph.outputs))
            waiting = [node for node in dict.fromkeys((*order, *misfits)) if node in misfits]
            while waiting:
                node = waiting.pop()
                if node.graph is not None and (cause := self.judge.cause(node)):
                    waiting += self._lower_one(planner, node, cause)
            if len(model.journal) == edits:
                break
            editor.sort(model)
            misfits = self.judge.misfits()
        return misfits

    def _known_before(self, misfits: Iterable[ir.Node]) -> set[ir.Node]:
        """The nodes, and those that compute their inputs from constants and shapes alone."""
        nodes, varying = set(misfits), constants.depending_on_values(self.model)
        read = (value for node in nodes for value in walk.reads(node))
        return nodes | set(walk.upstream(read, varying.__contains__))

    def _lower_one(self, planner: Planner, node: ir.Node, cause: Cause) -> Sequence[ir.Node]:
        """Returns the new nodes that may not fit yet."""
        model = self.model
        if not any(map(model.is_used, node.outputs)):
            with self._crediting(_FOLDING):
                editor.remove_dead(model, node.outputs)
            return ()
        # A constant that is an output needs a node to give it its name. A rule may find one that fits.
        if measures.is_known(model, node) and not (node in planner.lineages and node.outputs[0].is_graph_output()):
            with self._crediting(_FOLDING):
                folding.fold_node(model, node)
        # A change far upstream may have made its shapes known.
        neighbours = (*node.inputs, *node.successors(), measures.signature(model, node), cause.place)
        if node.graph is None or self._stuck.get(node) == neighbours:
            return ()
        if (route := planner.route(node, cause) or _route_for_another(planner, cause)) is None:
            self._stuck[node] = neighbours
            return ()
        if node not in self._deferred and (first := self._misfits_before(node, route)):
            self._deferred.add(node)
            return [node, *first]
        new = self._carry_out(route)
        planner.lineages |= dict.fromkeys(new, route.lineage)
        return [each for each in new if each not in route.fitting]

    def _misfits_before(self, node: ir.Node, route: Route) -> list[ir.Node]:
        """If the route only sets the node apart from those, it is discarded: they may go by themselves."""
        assert route.change is not None
        fragment, look = route.change.replacement.fragment, measures.signature(self.model, node)
        stays = any(
            each.op_type == node.op_type and measures.signature(self.model, each) == look for each in fragment.nodes
        )
        found = list(filter(self.judge.cause, node.predecessors())) if stays else []
        if found:
            fragment.discard()
        return found

    def _carry_out(self, route: Route) -> list[ir.Node]:
        assert route.change is not None
        model, candidate, replacement = self.model, route.candidate, route.change.replacement
        if candidate not in self._uses:
            editor.assign_names(model, replacement.fragment, replacement.stem)
            self._uses[candidate] = Use(
                candidate.name, candidate.place, picture(model, replacement, partial(shapes.fact, model))
            )
        use, nodes = self._uses[candidate], model.node_count()
        replacement.fragment.origin = candidate.place
        if any(each in self._for_quantized or quantization.is_in_integers(model, each) for each in replacement.nodes):
            self._for_quantized.update(replacement.fragment.nodes)
        use.cost -= sum(measures.cost(model, each) for each in replacement.nodes)
        with self._crediting(candidate.title), at(candidate.place):
            route.change.make()
        use.matches += 1
        use.cost += sum(measures.cost(model, each) for each in replacement.fragment.nodes if each.graph is not None)
        use.growth += model.node_count() - nodes
        if model.node_count() > self._most_nodes:
            raise FitError(
                f"{candidate.title} has grown the model to {model.node_count():,} nodes, over the limit",
                candidate.place,
            )
        return replacement.fragment.nodes

    @contextmanager
    def _crediting(self, remedy: str) -> Iterator[None]:
        """Note it for each of the first misfits that goes meanwhile."""
        position = len(self.model.journal)
        yield
        for event, subject in self.model.journal.since(position):
            if event is Event.REMOVED and is_node(subject) and subject in self._groups:
                self._groups.pop(subject).remedies[remedy] += 1

    # After it

    def _waiting(self) -> list[ir.Node]:
        return [node for node in self.model.nodes() if node.version is not None]

    def _spell_out_waiting(self) -> bool:
        """Even a node that is kept has to be of the model's opset."""
        defined = [node for node in self._waiting() if definitions.has_definition(self.model.op_of(node))]
        with self._crediting(Definition.name):
            self._conversion.convert(defined)
        return bool(defined)

    def _require_converted(self) -> None:
        first, now = self._first_opset, self.model.opset()
        if first is not None and now is not None and first != now:
            self._conversion.blocked.clear()
            self._conversion.block_retired(first, now)
            self._conversion.convert(self._waiting())
            self._conversion.finish(f"cannot convert the model from opset {first} to {now}")

    def _tidy(self) -> bool:
        """Among the new nodes, fold constants and merge duplicates. Returns whether there were any."""
        model, edits = self.model, len(self.model.journal)
        added = (each for event, each in model.journal.since(self._first_edit) if event is Event.ADDED)
        made = (each for each in added if is_node(each) and each.version is None)
        new = {node for node in made if node.graph is not None and not any(map(ir.Value.is_graph_output, node.outputs))}
        if new:
            folding.fold(model, _FOLDED_BYTES, new)
            duplicates.merge_nodes(model, new)
        if gone := sum(node.graph is None for node in new):
            self._notes.append(f"folded or merged {count(gone, 'new node')}")
        return len(model.journal) > edits

    def _bad_inputs(self) -> list[Cause]:
        used = (value for value in self.model.inputs if self.model.is_used(value))
        return [cause for value in used if (cause := self.judge.of_tensor(value))]

    def _grouped(self, misfits: dict[ir.Node, Cause]) -> dict[Group, list[ir.Node]]:
        return grouped(misfits, self._bad_inputs() if misfits else ())

    def _nearest(self, planner: Planner, node: ir.Node, cause: Cause) -> list[str]:
        lines = []
        lenient = self._planner(approximate=True)
        if not self.target.approximate and (route := lenient.route(node, cause)):
            assert route.change is not None
            route.change.replacement.fragment.discard()
            if candidate := route.approximation:
                lines.append(
                    f"{candidate.title} would do, within {candidate.tolerance:g}; `approximate: true` admits it"
                )
        for candidate, obstacle in planner.obstacles(node, cause):
            where = f" ({candidate.place})" if candidate.place else ""
            lines.append(f"nearest: {candidate.title}{where}: {gist(obstacle.reason)}")
        return lines

    def _hint(self) -> str:
        not_split = "No part of the model fits, so it is not split. " if self.target.otherwise == "split" else ""
        return not_split + self._remedy()

    def _remedy(self) -> str:
        if self._bad_inputs():
            remedy = remedies.recipe_first("dynamic-dim")
            return f"Mend the inputs first, and the rest may fit. For a dynamic one, {remedy}."
        if self._for_quantized and not self.judge.misfits():
            return f"To compute those layers in floats, {remedies.recipe_first('quantized-layer')}."
        if self.target.only_records:
            return "Add entries to the table, or replace these nodes in a step before it."
        if self.target.otherwise == "split":
            return "Add a rule under `using`."
        return "Add a rule under `using`; or keep these nodes with `otherwise: keep`, or cut with `otherwise: split`."


def _route_for_another(planner: Planner, cause: Cause) -> Route | None:
    """An avoided pattern is gone too once one of its other nodes is made of other ops."""
    judge = planner.judge
    for node in (each for each in cause.others if each.graph is not None):
        denied = {**judge.target.denied, ops.key_of(node): cause._replace(others=())}
        stricter = Planner(Judge(judge.model, replace(judge.target, denied=denied)), planner.tiers)
        stricter.lineages = planner.lineages
        if route := stricter.route(node, cause):
            return route
    return None
