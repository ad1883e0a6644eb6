"""Searches for a way to make a node fit. It builds replacements beside the model, and never edits that.

A way works if each node that it builds fits, or has a way in turn. For a node of the model, all ways are compared.
Below that the first that works will do, since those nodes get their own comparison once they are in the model.

Rules that reshape have endless variants, so the search thinks in moves: a way, for an op that fails one condition. It
does not make a move again inside itself, and drops one that keeps failing. That only decides what is tried: the way
that is chosen has always been built to its end, for this very node.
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
from onnxrecipe.lowering.target import Cause, Judge
from onnxrecipe.lowering.ways import Change, Kind, Obstacle, Option, Way
from onnxrecipe.rewrite import replacing
from onnxrecipe.spec import ops
from onnxrecipe.spec.ops import OpKey
from onnxrecipe.transforms.opset import constraints

_DEAD_END = 2  # failures of a move, after which one search tries it no more
_HABIT = 3  # equal outcomes for nodes of one kind, after which the next is expected to go likewise
_FEW_TRIES = 30  # for a node whose kind has been hopeless
_LONGEST_DETOUR = 3  # times the changes of a way that works
_REACHES = (1, 3, limits.LOWERING_DEPTH)  # short ways are looked for first, or the first that works may be a detour
_PATIENCE = 2000  # nodes built in vain for one op and condition, after which only short ways are looked for
_LAST_TRIES = 6  # for each of those
_MOST_OBSTACLES = 3


class Move(NamedTuple):
    way: Way
    op: OpKey
    condition: Place | None  # that the node fails

    @property
    def problem(self) -> Hashable:
        return self.op, self.condition


class Rank(NamedTuple):
    """The least is the best."""

    kind: Kind
    misfits: int  # minus the number of those that its match does away with
    cost: int  # of what is left in the end, less what goes
    changes: int


class Lineage(Struct, frozen=True):
    """What a new node comes from. No way leads back to one of these, so rules may be each other's inverses."""

    states: tuple[Hashable, ...] = ()
    moves: tuple[Move, ...] = ()

    def allows(self, move: Move, option: Option) -> bool:
        """A rule may go on halving a node, or move on through the graph."""
        return move not in self.moves or move == self.moves[-1] or len(option.nodes) + len(option.consulted) > 1


class Plan(Struct, frozen=True):
    way: Way
    rank: Rank
    lineage: Lineage  # of the nodes that it builds
    reads: frozenset[ir.Value]  # what it needs of the tensors that were there before
    fitting: frozenset[ir.Node]  # those that its first change builds, and that need no further one
    approximation: Way | None
    change: Change | None = None  # its first, if that was kept


class _Setting(Struct, frozen=True):
    """Where in a search a node lies."""

    graph: ir.Graph
    lineage: Lineage
    is_exact: bool
    gone: frozenset[ir.Node] = frozenset()  # by the changes that lead here
    originals: Mapping[ir.Value, ir.Value] = {}  # see `Judge.cause`


class _Effort(NamedTuple):
    tries: int
    reach: int  # how many different moves may follow each other


class Planner:
    def __init__(self, judge: Judge, tiers: Sequence[Sequence[Way]]) -> None:
        """A later tier of ways is tried only if none of an earlier one works."""
        self.model, self.judge, self.tiers = judge.model, judge, tiers
        self.lineages: dict[ir.Node, Lineage] = {}  # of the nodes that plans have added to the model
        self._may_approximate = any(way.tolerance is not None for tier in tiers for way in tier)
        self._ways: dict[OpKey, list[list[Way]]] = {}
        self._worked: set[Move] = set()
        self._outcomes: Counter[Hashable] = Counter()  # which way won, or None, for nodes of a kind
        self.wasted: Counter[Hashable] = Counter()  # by op and condition
        self._built = 0  # nodes, since `_best` began
        # Of the search below one option:
        self._tries_left = self._most_moves = 0
        self._was_cut_short = False  # by its reach
        self._failures: Counter[Move] = Counter()
        self._looked_around = False  # its outcome depends on more than the node itself

    def plan(self, node: ir.Node, cause: Cause) -> Plan | None:
        """The best one for a node of the model, with its first change."""
        lineage = self.lineages.get(node, Lineage())
        for tier in self._ways_for(node):
            for is_exact in (True, False) if self._may_approximate else (True,):
                setting = _Setting(walk.home(node), lineage, is_exact)
                options = list(self._options(node, cause, tier, setting))
                if options and (plan := self._best(node, options, setting)):
                    return plan
        return None

    def obstacles(self, node: ir.Node, cause: Cause) -> list[tuple[Way, Obstacle]]:
        """The ways that came nearest for a node that has no plan."""
        setting, nearest = _Setting(walk.home(node), Lineage(), is_exact=False), []
        for tier in self._ways_for(node):
            found = {way.name: (way, each) for way in tier if (each := self._obstacle(node, cause, way, setting))}
            ranked = sorted(found.values(), key=lambda pair: -pair[1].progress)
            nearest += [pair for pair in ranked if pair[1].progress == math.inf] or ranked  # those that were built
        return nearest[:_MOST_OBSTACLES]

    def _obstacle(self, node: ir.Node, cause: Cause, way: Way, setting: _Setting) -> Obstacle | None:
        move, effort = Move(way, ops.key_of(node), cause.place), _Effort(_FEW_TRIES, _REACHES[-1])
        results = (
            each if isinstance(each, Obstacle) else self._search(node, move, each, setting, effort)
            for each in way.options(node, explain=True)
        )
        found = [each for each in results if isinstance(each, Obstacle) and not each.is_circular]
        return max(found, key=lambda obstacle: obstacle.progress, default=None)

    def _ways_for(self, node: ir.Node) -> list[list[Way]]:
        key = ops.key_of(node)
        if key not in self._ways:
            self._ways[key] = [[way for way in tier if way.may_hold(key)] for tier in self.tiers]
        return self._ways[key]

    def _options(
        self, node: ir.Node, cause: Cause, ways: Iterable[Way], setting: _Setting
    ) -> Iterator[tuple[Move, Option]]:
        for way in ways:
            move = Move(way, ops.key_of(node), cause.place)
            for option in way.options(node) if way.tolerance is None or not setting.is_exact else ():
                if isinstance(option, Obstacle) or not setting.gone.isdisjoint(option.nodes):
                    continue
                if setting.lineage.allows(move, option):
                    yield move, option

    def _best(self, node: ir.Node, options: Sequence[tuple[Move, Option]], setting: _Setting) -> Plan | None:
        kind = (setting.is_exact, setting.lineage.moves, *(move for move, _ in options))
        alike = (kind, *(measures.signature(self.model, each) for _, option in options for each in option.nodes))
        is_promised = bool(setting.lineage.moves)  # an earlier plan counts on it
        if self._outcomes[alike] >= _HABIT and not is_promised:
            return None
        is_hopeless = self._outcomes[kind, None] >= _HABIT and not is_promised
        tries = _FEW_TRIES if is_hopeless else limits.LOWERING_TRIES
        self._looked_around, self._built = False, 0

        usual = next((index for index in range(len(options)) if self._is_usual(kind, index, options, setting)), None)
        if usual is not None and (plan := self._kept(node, *options[usual], setting, tries)):
            return plan
        others = {index: each for index, each in enumerate(options) if index != usual}
        for _, index in sorted(self._ranked(node, others, setting, tries)):
            if plan := self._kept(node, *options[index], setting, tries):
                self._outcomes[kind, index] += 1
                return plan
        self._outcomes[kind, None] += 1
        self.wasted[options[0][0].problem] += self._built
        self._outcomes[alike] += not self._looked_around
        return None

    def _kept(self, node: ir.Node, move: Move, option: Option, setting: _Setting, tries: int) -> Plan | None:
        for reach in _REACHES:
            result = self._search(node, move, option, setting, _Effort(tries, reach), keep=True)
            if isinstance(result, Plan) or not self._was_cut_short:
                break
        return result if isinstance(result, Plan) else None

    def _ranked(
        self, node: ir.Node, options: Mapping[int, tuple[Move, Option]], setting: _Setting, tries: int
    ) -> Iterator[tuple[Rank, int]]:
        """Those that work, by their indices."""
        waiting = dict(options)
        for reach in _REACHES:
            for index, (move, option) in list(waiting.items()):
                if not setting.lineage.moves and self.wasted[move.problem] + self._built > _PATIENCE:
                    if reach > 1:
                        return
                    tries = min(tries, _LAST_TRIES)
                result = self._search(node, move, option, setting, _Effort(tries, reach))
                if isinstance(result, Plan) or not self._was_cut_short:
                    del waiting[index]
                if isinstance(result, Plan):
                    # A way that takes many more changes than one that works is hardly the cheaper.
                    tries = min(tries, _FEW_TRIES + _LONGEST_DETOUR * result.rank.changes)
                    yield result.rank, index

    def _is_usual(self, kind: Hashable, index: int, options: Sequence[tuple[Move, Option]], setting: _Setting) -> bool:
        """Whether to take an option, if it works, without looking at the others."""
        goes_on = setting.lineage.moves[-1:] == (options[index][0],)
        return len(options) == 1 or goes_on or self._outcomes[kind, index] >= _HABIT

    def _search(
        self, node: ir.Node, move: Move, option: Option, setting: _Setting, effort: _Effort, keep: bool = False
    ) -> Plan | Obstacle:
        self._tries_left, self._failures, self._was_cut_short = effort.tries, Counter(), False
        self._most_moves = len({*setting.lineage.moves, move}) + effort.reach
        return self._attempt(node, move, option, setting, keep)

    def _first(self, node: ir.Node, cause: Cause, setting: _Setting) -> Plan | None:
        """Any plan for a new node."""
        if self._state(node) in setting.lineage.states or len(setting.lineage.moves) >= limits.LOWERING_DEPTH:
            return None
        key, last = ops.key_of(node), setting.lineage.moves[-1].way
        for tier in self._ways_for(node):
            ways = sorted(tier, key=lambda way: (way is not last, Move(way, key, cause.place) not in self._worked))
            alive = (way for way in ways if self._failures[Move(way, key, cause.place)] < _DEAD_END)
            for move, option in self._options(node, cause, alive, setting):
                if self._tries_left <= 0:
                    return None
                if len({*setting.lineage.moves, move}) > self._most_moves:
                    self._was_cut_short = True
                    continue
                self._looked_around |= any(each.graph is not None for each in (*option.nodes, *option.consulted))
                if isinstance(result := self._attempt(node, move, option, setting), Plan):
                    self._worked.add(move)
                    return result
                self._failures[move] += not result.is_local
        return None

    def _attempt(
        self, node: ir.Node, move: Move, option: Option, setting: _Setting, keep: bool = False
    ) -> Plan | Obstacle:
        self._tries_left -= 1
        change = option.build(setting.graph, setting.gone)
        if isinstance(change, Obstacle):
            self._looked_around |= node.graph is not None
            return change._replace(is_local=True)
        fragment = change.replacement.fragment
        self._built += len(fragment.nodes)
        lineage = Lineage((*setting.lineage.states, self._state(node)), (*setting.lineage.moves, move))
        try:
            with fragment.provisionally_named():
                result = self._follow(node, change.replacement, replace(setting, lineage=lineage))
        except FitError as error:
            result = Obstacle(error.place or option.way.place, error.message)
        if keep and isinstance(result, Plan):
            return replace(result, change=change)
        for each in fragment.nodes:
            shapes.inference(self.model).drop(each)
        fragment.discard()
        return result

    def _follow(self, node: ir.Node, replacement: Replacement, setting: _Setting) -> Plan | Obstacle:
        """Go through the new nodes from the last to the first, since a way for one may take in some before it."""
        model, takeover, move = self.model, replacement.takeover, setting.lineage.moves[-1]
        way = move.way
        removed = measures.removed_by(replacement, setting.gone)
        if reason := _in_the_way(node, replacement, removed, setting):
            return Obstacle(way.place, reason, is_local=True)
        for value, fact in replacing.opaque_results(model, replacement):
            shapes.inference(model).known[value] = fact
        originals = {new: setting.originals.get(old, old) for old, new in takeover.items() if new.graph is None}
        inner = replace(setting, gone=setting.gone | removed, originals={**setting.originals, **originals})
        needed, plans, cost = set(takeover.values()), [], -sum(measures.cost(model, each) for each in removed)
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
            elif plan := self._first(new, cause, inner):
                needed.update(plan.reads)
                plans.append(plan)
            else:
                reason = f"it builds {ops.full_name(ops.key_of(new))}, and {cause.reason}"
                return Obstacle(cause.place, reason, is_circular=move == (way, ops.key_of(new), cause.place))
        approximations = [way if way.tolerance is not None else None, *(plan.approximation for plan in plans)]
        approximation = next(filter(None, approximations), None)
        rank = Rank(
            way.kind,
            -sum(each is node or self.judge.cause(each, setting.originals) is not None for each in removed),
            cost + sum(plan.rank.cost for plan in plans),
            1 + sum(plan.rank.changes for plan in plans),
        )
        return Plan(way, rank, setting.lineage, frozenset(needed), frozenset(fitting), approximation)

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
            return value.graph is not None and value.producer() not in self.lineages and value.const_value is None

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
