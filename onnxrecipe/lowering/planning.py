"""Searches for a route that makes a node fit. It builds replacements beside the model, and never edits that.

A candidate works if each node that it builds fits, or has a route in turn. For a node of the model, all are compared.
Below that the first that works will do, since those nodes get their own comparison once they are in the model.

Rules that reshape have endless variants, so the search thinks in moves: a candidate, for an op that fails one
condition. It does not make a move again inside itself, and drops one that keeps failing. No search learns from
another, so the choice for a node does not depend on which came before it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe import limits
from onnxrecipe.analysis import shapes
from onnxrecipe.errors import FitError, Place
from onnxrecipe.graph import walk
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.lowering import measures
from onnxrecipe.lowering.candidates import Candidate, Change, Kind, Obstacle, Option
from onnxrecipe.lowering.target import Cause, Judge
from onnxrecipe.rewrite import replacing
from onnxrecipe.spec import ops
from onnxrecipe.spec.ops import OpKey
from onnxrecipe.transforms.opset import constraints

_DEAD_END = 2  # failures of a move, after which one search tries it no more
_FEW_TRIES = 30
_LONGEST_DETOUR = 3  # times the changes of a route that works; a longer one is hardly the cheaper
_REACHES = (1, 3, limits.LOWERING_DEPTH)  # short routes are looked for first, or the first that works may be a detour
_MOST_OBSTACLES = 2


class Move(NamedTuple):
    candidate: Candidate
    op: OpKey
    condition: Place | None  # that the node fails


class Rank(NamedTuple):
    """The least is the best."""

    kind: Kind
    misfits: int  # minus the number of those that its match does away with
    cost: int  # of what is left in the end, less what goes
    changes: int


class Lineage(Struct, frozen=True):
    """What a new node comes from. No candidate leads back to one of these, so rules may be each other's inverses."""

    states: tuple[Hashable, ...] = ()
    moves: tuple[Move, ...] = ()

    def allows(self, move: Move, option: Option) -> bool:
        """A rule may go on halving a node, or move on through the graph."""
        return move not in self.moves or move == self.moves[-1] or len(option.nodes) + len(option.consulted) > 1


class Route(Struct, frozen=True):
    candidate: Candidate
    rank: Rank
    lineage: Lineage  # of the nodes that it builds
    reads: frozenset[ir.Value]  # what it needs of the tensors that were there before
    fitting: frozenset[ir.Node]  # those that its first change builds, and that need no further one
    approximation: Candidate | None
    change: Change | None = None  # its first, if that was kept


class _Setting(Struct, frozen=True):
    """Where in a search a node lies."""

    graph: ir.Graph
    lineage: Lineage
    is_exact: bool
    gone: frozenset[ir.Node] = frozenset()  # by the changes that lead here
    originals: Mapping[ir.Value, ir.Value] = {}  # see `Judge.cause`


_Options = Sequence[tuple[Move, Option]]


class Planner:
    def __init__(self, judge: Judge, tiers: Sequence[Sequence[Candidate]]) -> None:
        """A later tier of candidates is tried only if none of an earlier one works."""
        self.model, self.judge, self.tiers = judge.model, judge, tiers
        self.lineages: dict[ir.Node, Lineage] = {}  # of the nodes that routes have added to the model
        self._may_approximate = any(candidate.tolerance is not None for tier in tiers for candidate in tier)
        self._by_op: dict[OpKey, list[list[Candidate]]] = {}
        self._choices: dict[Hashable, int | None] = {}  # the best of some options, by all that a search looks at

    def route(self, node: ir.Node, cause: Cause) -> Route | None:
        """The best one for a node of the model, with its first change."""
        for tier in self.tiers_for(node):
            for is_exact in (True, False) if self._may_approximate else (True,):
                setting = _Setting(walk.home(node), self.lineages.get(node, Lineage()), is_exact)
                options = list(_options(node, cause, tier, setting))
                if options and (route := self._chosen(node, options, setting)):
                    return route
        return None

    def obstacles(self, node: ir.Node, cause: Cause) -> list[tuple[Candidate, Obstacle]]:
        """The candidates that came nearest for a node that has no route."""
        setting, nearest = _Setting(walk.home(node), Lineage(), is_exact=False), []
        for tier in self.tiers_for(node):
            found = {
                candidate.name: (candidate, each)
                for candidate in tier
                if candidate.is_about(ops.key_of(node)) and (each := self._obstacle(node, cause, candidate, setting))
            }
            ranked = sorted(found.values(), key=lambda pair: -pair[1].progress)
            nearest += [pair for pair in ranked if pair[1].progress == math.inf] or ranked  # those that were built
        return nearest[:_MOST_OBSTACLES]

    def _obstacle(self, node: ir.Node, cause: Cause, candidate: Candidate, setting: _Setting) -> Obstacle | None:
        move, found = Move(candidate, ops.key_of(node), cause.place), []
        for each in candidate.options(node, explain=True):
            search = _Search(self, _FEW_TRIES, _REACHES[-1])
            result = each if isinstance(each, Obstacle) else search.run(node, move, each, setting)
            if isinstance(result, Obstacle) and not result.is_circular:
                found.append(result)
        return max(found, key=lambda obstacle: obstacle.progress, default=None)

    def tiers_for(self, node: ir.Node) -> list[list[Candidate]]:
        key = ops.key_of(node)
        if key not in self._by_op:
            self._by_op[key] = [[candidate for candidate in tier if candidate.may_hold(key)] for tier in self.tiers]
        return self._by_op[key]

    def _chosen(self, node: ir.Node, options: _Options, setting: _Setting) -> Route | None:
        """The layers of a network repeat, so a node that looks like an earlier one is spared the comparison."""
        matched = dict.fromkeys(each for _, option in options for each in option.nodes)
        moves = [move for move, _ in options]
        key = setting.is_exact, setting.lineage.moves, *moves, measures.surroundings(self.model, matched)
        is_promised = bool(setting.lineage.moves)  # an earlier route counts on it
        if key in self._choices and self._choices[key] is None and not is_promised:
            return None
        # A rule that has halved a node goes on with the halves.
        going_on = next((index for index, move in enumerate(moves) if (move,) == setting.lineage.moves[-1:]), None)
        known = self._choices.get(key, going_on if len(options) > 1 else 0)
        if known is not None and (route := self._built(node, *options[known], setting)):
            return route
        others = {index: option for index, option in enumerate(options) if index != known}
        best = min(self._ranked(node, others, setting), default=(None, None))[1]
        self._choices[key] = best
        return None if best is None else self._built(node, *options[best], setting)

    def _built(self, node: ir.Node, move: Move, option: Option, setting: _Setting) -> Route | None:
        for reach in _REACHES:
            result = _Search(self, limits.LOWERING_TRIES, reach).run(node, move, option, setting, keep=True)
            if isinstance(result, Route) or not result.is_out_of_reach:
                break
        return result if isinstance(result, Route) else None

    def _ranked(
        self, node: ir.Node, options: Mapping[int, tuple[Move, Option]], setting: _Setting
    ) -> Iterator[tuple[Rank, int]]:
        """Those that work, by their indices."""
        waiting, tries = dict(options), limits.LOWERING_TRIES
        for reach in _REACHES:
            for index, (move, option) in list(waiting.items()):
                result = _Search(self, tries, reach).run(node, move, option, setting)
                if isinstance(result, Route):
                    tries = min(tries, _FEW_TRIES + _LONGEST_DETOUR * result.rank.changes)
                    yield result.rank, index
                if isinstance(result, Route) or not result.is_out_of_reach:
                    del waiting[index]


def _options(
    node: ir.Node, cause: Cause, candidates: Iterable[Candidate], setting: _Setting
) -> Iterator[tuple[Move, Option]]:
    for candidate in candidates:
        move = Move(candidate, ops.key_of(node), cause.place)
        for option in candidate.options(node) if candidate.tolerance is None or not setting.is_exact else ():
            if (
                isinstance(option, Option)
                and setting.gone.isdisjoint(option.nodes)
                and setting.lineage.allows(move, option)
            ):
                yield move, option


class _Search:
    """Below one option. It builds at most so many replacements, in `reach` further moves."""

    def __init__(self, planner: Planner, tries: int, reach: int) -> None:
        self.planner, self.model, self.judge = planner, planner.model, planner.judge
        self._tries_left, self._most_moves = tries, reach
        self._failures: Counter[Move] = Counter()
        self._worked: set[Move] = set()
        self._out_of_reach: set[Move] = set()

    def run(self, node: ir.Node, move: Move, option: Option, setting: _Setting, keep: bool = False) -> Route | Obstacle:
        self._most_moves += len({*setting.lineage.moves, move})
        result = self._attempt(node, move, option, setting, keep)
        return result if isinstance(result, Route) else result._replace(is_out_of_reach=bool(self._out_of_reach))

    def _first(self, node: ir.Node, cause: Cause, setting: _Setting) -> Route | None:
        """Any route for a new node."""
        if self._state(node) in setting.lineage.states or len(setting.lineage.moves) >= limits.LOWERING_DEPTH:
            return None
        key, last = ops.key_of(node), setting.lineage.moves[-1].candidate
        for tier in self.planner.tiers_for(node):
            candidates = sorted(
                tier,
                key=lambda candidate: (candidate is not last, Move(candidate, key, cause.place) not in self._worked),
            )
            alive = (
                candidate for candidate in candidates if self._failures[Move(candidate, key, cause.place)] < _DEAD_END
            )
            for move, option in _options(node, cause, alive, setting):
                if self._tries_left <= 0:
                    return None
                if len({*setting.lineage.moves, move}) > self._most_moves:
                    self._out_of_reach.add(move)
                elif isinstance(result := self._attempt(node, move, option, setting), Route):
                    self._worked.add(move)
                    return result
                else:
                    self._failures[move] += not result.is_local
        return None

    def _attempt(
        self, node: ir.Node, move: Move, option: Option, setting: _Setting, keep: bool = False
    ) -> Route | Obstacle:
        self._tries_left -= 1
        change = option.build(setting.graph, setting.gone)
        if isinstance(change, Obstacle):
            return change._replace(is_local=True)
        fragment = change.replacement.fragment
        lineage = Lineage((*setting.lineage.states, self._state(node)), (*setting.lineage.moves, move))
        try:
            with fragment.provisionally_named():
                result = self._follow(node, change.replacement, replace(setting, lineage=lineage))
        except FitError as error:
            result = Obstacle(error.place or option.candidate.place, error.message)
        if keep and isinstance(result, Route):
            return replace(result, change=change)
        for each in fragment.nodes:
            shapes.inference(self.model).drop(each)
        fragment.discard()
        return result

    def _follow(self, node: ir.Node, replacement: Replacement, setting: _Setting) -> Route | Obstacle:
        """Go through the new nodes from the last to the first, since a candidate for one may take in some before it."""
        model, takeover, move = self.model, replacement.takeover, setting.lineage.moves[-1]
        candidate = move.candidate
        removed = measures.removed_by(replacement, setting.gone)
        if reason := _in_the_way(node, replacement, removed, setting):
            return Obstacle(candidate.place, reason, is_local=True)
        for value, fact in replacing.opaque_results(model, replacement):
            shapes.inference(model).known[value] = fact
        originals = {new: setting.originals.get(old, old) for old, new in takeover.items() if new.graph is None}
        inner = replace(setting, gone=setting.gone | removed, originals={**setting.originals, **originals})
        needed, routes, cost = set(takeover.values()), [], -sum(measures.cost(model, each) for each in removed)
        fitting = set()
        for new in reversed(replacement.fragment.nodes):
            cost += measures.cost(model, new)
            if needed.isdisjoint(new.outputs):
                continue
            self._require_sound(new, setting.graph)
            is_output = any(inner.originals.get(value, value).is_graph_output() for value in new.outputs)
            if not is_output and measures.is_known(model, new):
                cost -= measures.cost(model, new)
            elif not (cause := self.judge.cause(new, inner.originals)):
                fitting.add(new)
                needed.update(walk.reads(new))
            elif not self._is_no_progress(replacement, new, cause, move) and (route := self._first(new, cause, inner)):
                needed.update(route.reads)
                routes.append(route)
            else:
                reason = f"it builds {ops.full_name(ops.key_of(new))}, and {cause.reason}"
                return Obstacle(cause.place, reason, is_circular=move == (candidate, ops.key_of(new), cause.place))
        approximations = [
            candidate if candidate.tolerance is not None else None,
            *(route.approximation for route in routes),
        ]
        approximation = next(filter(None, approximations), None)
        rank = Rank(
            candidate.kind,
            -sum(each is node or self.judge.cause(each, setting.originals) is not None for each in removed),
            cost + sum(route.rank.cost for route in routes),
            1 + sum(route.rank.changes for route in routes),
        )
        return Route(candidate, rank, setting.lineage, frozenset(needed), frozenset(fitting), approximation)

    def _is_no_progress(self, replacement: Replacement, new: ir.Node, cause: Cause, move: Move) -> bool:
        """Whether a rule for one node has built that very node again, with the same fault."""
        old, *others = replacement.nodes
        is_alike = not others and measures.signature(self.model, old) == measures.signature(self.model, new)
        return is_alike and cause.place == move.condition

    def _require_sound(self, node: ir.Node, graph: ir.Graph) -> None:
        """A rule need not know each type that the model's opset denies an op. A new body has to fit as it is built."""
        op = self.model.op_of(node)
        if op is not None and op.schema is not None:
            constraints.check(self.model, graph, node, op, node.outputs)
        for each in walk.with_inner_nodes(node):
            if each is not node and (cause := self.judge.cause(each)):
                raise FitError(f"it builds a body with {each.op_type}, and {cause.reason}", cause.place)

    def _state(self, node: ir.Node) -> Hashable:
        """A Reshape that moves up past two Relus looks the same twice, so what it reads of the model counts too."""

        def is_original(value: ir.Value) -> bool:
            return (
                value.graph is not None and value.producer() not in self.planner.lineages and value.const_value is None
            )

        read = [value for value in node.inputs if value is not None]
        makers = [maker.op_type for value in read if (maker := value.producer()) and value.const_value is None]
        return measures.signature(self.model, node), *filter(is_original, read), *makers


def _in_the_way(node: ir.Node, replacement: Replacement, removed: Container[ir.Node], setting: _Setting) -> str | None:
    if node not in removed:
        return "the node would stay, since its result is still needed"
    for old, new in replacement.takeover.items():
        will_be_output = old.graph is None and setting.originals.get(old, old).is_graph_output()
        if will_be_output and new.producer() not in replacement.fragment.nodes:
            return "an output needs a node to keep its name"
    return None
