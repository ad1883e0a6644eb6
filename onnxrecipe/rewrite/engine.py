"""Applies one rule to a model: finds each match, builds its replacement, and splices that in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from onnxrecipe import limits
from onnxrecipe.errors import Error, FitError, UndecidedError
from onnxrecipe.graph import edit, walk
from onnxrecipe.graph.change import Change
from onnxrecipe.graph.fragment import Fragment
from onnxrecipe.graph.model import Model, home
from onnxrecipe.lang.views import label_of
from onnxrecipe.rewrite import obstacles
from onnxrecipe.rewrite.matcher import Miss
from onnxrecipe.rewrite.rule import Found, Rule, Search

_WIDELY_SHARED = 32  # one reader more or less of such a tensor opens no new match


@dataclass(frozen=True)
class Watch:
    """Who hears of a rule's work. `change` is called before each splice, and may stop the run."""

    change: Callable[[Change], None]
    skip: Callable[[Error], None] = lambda error: None  # all conditions hold, yet the replacement is undecided
    miss: Callable[[Miss], None] | None = None


def applies(model: Model, rule: Rule) -> bool:
    """Whether the rule has a match, whatever its replacement would be."""
    attempts = Search(model, rule.query).all()
    return any(isinstance(each, Found) and not obstacles.outside_use(rule, each.match) for each in attempts)


def rewrite(model: Model, rule: Rule, watch: Watch) -> int:
    """Apply `rule` everywhere, and return the number of matches."""
    return _Rewriter(model, rule, watch).run()


class _Rewriter:
    def __init__(self, model: Model, rule: Rule, watch: Watch) -> None:
        self.model, self.rule, self.watch = model, rule, watch
        self.search = Search(model, rule.query, explain=watch.miss is not None)
        self.touched: list[ir.Value] = []
        self.unsorted = False

    def run(self) -> int:
        limit = limits.REWRITES + limits.REWRITES_PER_NODE * self.model.node_count()
        matches, waiting, matcher = 0, self.search.matcher.candidates(), self.search.matcher
        while waiting:
            for node in waiting:
                if node.graph is not None and self.model.holds(home(node)) and self._try(node):
                    matches += 1
                    if matches > limit:
                        raise self._unsettled(node, limit)
            waiting = self._near_changes() if self.rule.repeat else []
            matcher.excluded.clear()
        if self.unsorted:
            self.model.sort()
        return matches

    def _unsettled(self, node: ir.Node, limit: int) -> FitError:
        return FitError(
            f'rule "{self.rule.id}" never settles: after {limit:,} rewrites it matches at node {walk.label(node)}',
            self.rule.place,
            hint="Its replacement matches its own pattern. Add a `where` guard, or drop `repeat`.",
        )

    def _near_changes(self) -> list[ir.Node]:
        """The nodes where the pattern could end, within its own length of what changed."""
        pattern = self.rule.query.pattern
        beside = (node for value in self.touched for node in (value.producer(), *value.consumers()))
        ring = found = dict.fromkeys(node for node in beside if node and node.graph is not None)
        self.touched = []
        for _ in range(max(map(len, pattern.plans)) - 1):
            following = [each for node in ring for each in node.successors()]
            following += [each for node in ring for each in node.predecessors()] if pattern.roots > 1 else []
            ring = dict.fromkeys(node for node in following if node not in found)
            found = found | ring
        keys = pattern.last_ops
        return [node for node in found if not keys or (node.domain, node.op_type) in keys]

    def _try(self, node: ir.Node) -> bool:
        nearest: Miss | None = None
        for attempt in self.search.at(node):
            try:
                miss = attempt if isinstance(attempt, Miss) else self._replace(attempt)
            except Error as error:
                if not any(walk.label(node) in line for line in error.lines()):
                    error.details.append(f'in rule "{self.rule.id}", at node {walk.label(node)}')
                error.place = error.place or self.rule.place
                raise
            if miss is None:
                return True
            if nearest is None or miss.progress > nearest.progress:
                nearest = miss
        if nearest and self.watch.miss:
            self.watch.miss(nearest)
        return False

    def _replace(self, found: Found) -> Miss | None:
        rule, match = self.rule, found.match
        if shared := obstacles.outside_use(rule, match):
            return found.miss(rule.query, *shared)
        fragment = Fragment(self.model, home(match.nodes[0]))
        try:
            takeover = self._build(found, fragment)
        except UndecidedError as error:
            fragment.discard()
            self.watch.skip(error)
            return found.miss(rule.query, error.place or rule.place, error.message)
        in_place = obstacles.fits_in_place(rule, match, fragment, takeover)
        reason = obstacles.no_change(fragment, takeover)
        if reason := reason or (None if in_place else obstacles.cycle(match, fragment, takeover)):
            fragment.discard()
            return found.miss(rule.query, rule.place, reason)

        fragment.christen(str(next(iter(takeover)).name))
        self.watch.change(Change(list(dict.fromkeys(match.nodes)), found.env.consulted or [], fragment, takeover))
        if rule.repeat:
            read = (value for node in (*match.nodes, *fragment.nodes) for value in node.inputs if value)
            self.touched += [*takeover.values(), *(value for value in read if walk.use_count(value) < _WIDELY_SHARED)]
        self.search.matcher.excluded.update(fragment.nodes)
        self.unsorted |= not in_place or rule.keep_place is not None
        self._splice(found, fragment, takeover)
        return None

    def _build(self, found: Found, fragment: Fragment) -> dict[ir.Value, ir.Value]:
        """Run `let` and `replace`, and return the new tensor for each old one."""
        self.search.compute(found, len(self.rule.query.let.lines))
        found.env.fragment = fragment
        self.rule.replace(found.env)
        pairs = {}
        for name in self.rule.taken_over:
            olds, news = found.match.bindings[name], found.env.variables[name]
            wanted = f"{len(olds)} tensors" if isinstance(olds, list) else "a tensor"
            if not isinstance(olds, list):
                olds, news = [olds], [news]
            if not isinstance(news, list) or len(olds) != len(news) or any(new is None for new in news):
                raise FitError(f"`replace` has to give {name} {wanted}")
            for old, new in zip(olds, news, strict=True):
                if old is not None:
                    pairs[old] = new if isinstance(new, ir.Value) else fragment.tensor(new, self.model.facts[old].dtype)
        takeover = edit.settle(fragment, pairs)
        fragment.keep_only(list(takeover.values()))
        return takeover

    def _splice(self, found: Found, fragment: Fragment, takeover: dict[ir.Value, ir.Value]) -> None:
        model, rule, match = self.model, self.rule, found.match
        namesake, anchor = (_producer(match.bindings, name) for name in (rule.keep_name, rule.keep_place))
        kept = (label_of(model, namesake), namesake.outputs[0]) if namesake else None
        heir = next((node for new in takeover.values() if (node := new.producer()) in fragment.nodes), None)
        edit.splice(fragment, takeover, anchor or next(iter(takeover)).producer(), rule.place)

        # A new node takes the name of a removed one: the one that `keep` names, or else one of its op.
        gone = {node.op_type: node for node in match.nodes if node.graph is None and node is not namesake}
        for node in reversed(fragment.nodes):
            old = namesake if node is heir and namesake and namesake.graph is None else gone.pop(node.op_type, None)
            node.name = (old and old.name) or node.name
        if kept and heir and namesake:
            model.labels[heir] = kept[0]
            if namesake.graph is None and not heir.outputs[0].is_graph_output() and kept[1] not in takeover:
                heir.outputs[0].name = kept[1].name


def _producer(bindings: dict[str, Any], name: str | None) -> ir.Node | None:
    return obstacles.tensors([bindings[name]])[0].producer() if name else None
