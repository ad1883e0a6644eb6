"""Applies one rule to a model: finds each match, builds its replacement, and splices that in."""

from __future__ import annotations

from collections.abc import Callable, Iterable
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
    rewriter = _Rewriter(model, rule, Watch(lambda change: None))
    attempts = (each for node in rewriter.search.matcher.candidates() for each in rewriter.search.at(node))
    return any(isinstance(each, Found) and rewriter.outsider(each) is None for each in attempts)


def rewrite(model: Model, rule: Rule, watch: Watch) -> int:
    """Apply `rule` everywhere, and return the number of matches."""
    return _Rewriter(model, rule, watch).run()


class _Rewriter:
    def __init__(self, model: Model, rule: Rule, watch: Watch) -> None:
        self.model, self.rule, self.watch = model, rule, watch
        self.search = Search(model, rule.query, explain=watch.miss is not None)
        self.taken_over = rule.taken_over
        self.context = [name for name in rule.query.pattern.results if name in rule.replace.reads]
        self.touched: list[ir.Value] = []
        self.unsorted = False

    def run(self) -> int:
        limit = limits.REWRITES + limits.REWRITES_PER_NODE * self.model.node_count()
        matches, waiting, matcher = 0, self.search.matcher.candidates(), self.search.matcher
        while waiting:
            for node in waiting:
                if node.graph is not None and self._is_alive(node) and self._try(node):
                    matches += 1
                    if matches > limit:
                        raise FitError(
                            (
                                f'rule "{self.rule.id}" never settles: '
                                f"after {limit:,} rewrites it still matches, at node {walk.label(node)}"
                            ),
                            self.rule.place,
                            hint="Its replacement matches its own pattern. Add a `where` guard, or drop `repeat`.",
                        )
            waiting = self._near_changes() if self.rule.repeat else []
            matcher.excluded.clear()
        if self.unsorted:
            self.model.sort()
        return matches

    def _is_alive(self, node: ir.Node) -> bool:
        """False for a node in the body of an If or Loop that has just been removed."""
        return node.graph is self.model.graph or self.model.root_of(home(node)) in self.model.roots()

    def _near_changes(self) -> list[ir.Node]:
        """The nodes where the pattern could end, within its own length of what changed."""
        pattern = self.rule.query.pattern
        ring = [
            node
            for value in self.touched
            for node in (value.producer(), *value.consumers())
            if node and node.graph is not None
        ]
        self.touched = []
        found = dict.fromkeys(ring)
        for _ in range(max(map(len, pattern.plans)) - 1):
            sideways = (each for node in ring for each in node.predecessors()) if pattern.roots > 1 else ()
            ring = [
                each
                for each in dict.fromkeys([*(each for node in ring for each in node.successors()), *sideways])
                if each not in found
            ]
            found |= dict.fromkeys(ring)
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

    def outsider(self, found: Found) -> Miss | None:
        """A use, outside the match, of a result that the rule would do away with."""
        if self.rule.allow_shared:
            return None
        match = found.match
        inside = set(match.nodes)
        replaced = _tensors(match.bindings[name] for name in self.taken_over)
        staying = set(_tensors(match.bindings[name] for name in self.context))
        needed = set(walk.upstream(staying, lambda value: value.producer() not in inside)) if staying else ()
        for node in match.nodes:
            for value in node.outputs if node not in needed else ():
                if value not in replaced:
                    user = next((use.node for use in value.uses() if use.node not in inside), None)
                    if user is not None or value.is_graph_output():
                        name = next(
                            (n for n in self.rule.query.pattern.results if match.bindings[n] is value),
                            f'"{value.name}"',
                        )
                        why = f"also used by {walk.label(user)}" if user else "also a graph output"
                        reason = f"{name} is {why}; `shared: allow` would keep it and rewrite all the same"
                        return found.miss(self.rule.query, match.plan[match.nodes.index(node)].place, reason)
        return None

    def _replace(self, found: Found) -> Miss | None:
        rule, match = self.rule, found.match
        if miss := self.outsider(found):
            return miss
        fragment = Fragment(self.model, home(match.nodes[0]))
        try:
            self.search.compute(found, len(rule.query.let.lines))
            found.env.fragment = fragment
            rule.replace(found.env)
            takeover = self._takeover(found, fragment)
        except UndecidedError as error:
            fragment.discard()
            self.watch.skip(error)
            return found.miss(rule.query, error.place or rule.place, error.message)
        fragment.keep_only(list(takeover.values()))
        strangers = self._strangers(found, fragment, takeover)
        is_plain = not strangers and self._is_plain(found, takeover)
        if reason := self._pointless(fragment, takeover) or (
            not is_plain and self._circular(found, fragment, takeover)
        ):
            fragment.discard()
            return found.miss(rule.query, rule.place, reason)

        fragment.christen(str(next(iter(takeover)).name))
        self.watch.change(Change(list(dict.fromkeys(match.nodes)), found.env.consulted or [], fragment, takeover))
        if rule.repeat:
            self.touched += [
                *takeover.values(),
                *(
                    value
                    for node in (*match.nodes, *fragment.nodes)
                    for value in node.inputs
                    if value and walk.use_count(value) < _WIDELY_SHARED
                ),
            ]
        self.search.matcher.excluded.update(fragment.nodes)
        self.unsorted |= not is_plain or rule.keep_place is not None
        self._splice(found, fragment, takeover)
        return None

    def _takeover(self, found: Found, fragment: Fragment) -> dict[ir.Value, ir.Value]:
        pairs = {}
        for name in self.taken_over:
            olds, news = found.match.bindings[name], found.env.variables[name]
            if not isinstance(olds, list):
                olds, news = [olds], [news]
            if not isinstance(news, list) or len(olds) != len(news) or any(new is None for new in news):
                raise FitError(
                    f"`replace` has to give {name} {'a tensor' if len(olds) == 1 else f'{len(olds)} tensors'}"
                )
            for old, new in zip(olds, news, strict=True):
                if old is not None:
                    pairs[old] = new if isinstance(new, ir.Value) else fragment.tensor(new, self.model.facts[old].dtype)
        return edit.settle(fragment, pairs)

    @staticmethod
    def _pointless(fragment: Fragment, takeover: dict[ir.Value, ir.Value]) -> str | None:
        if not takeover:
            return "the replacement is the match itself"
        if len(fragment.nodes) == 1 and fragment.nodes[0].op_type == "Identity":
            old = next(iter(takeover))
            node = old.producer()
            if len(takeover) == 1 and node and node.op_type == "Identity" and node.inputs == fragment.nodes[0].inputs:
                return f'"{old.name}" is a graph output, and needs this Identity to keep its name'
        return None

    def _strangers(self, found: Found, fragment: Fragment, takeover: dict[ir.Value, ir.Value]) -> list[ir.Value]:
        """What the replacement reads from beyond the match, as through `tensor(name)`. It has to be in scope."""
        near = {value for node in found.match.nodes for value in (*node.inputs, *node.outputs)}
        read = (*takeover.values(), *(value for node in fragment.nodes for value in node.inputs))
        strangers = [value for value in read if value and value not in near and value.graph is not None]
        for value in strangers:
            graph = fragment.graph
            while graph is not value.graph and graph in self.model.owners:
                graph = home(self.model.owners[graph])
            if graph is not value.graph:
                raise FitError(f'the replacement reads "{value.name}", which is out of reach of this body or function')
        return [value for value in strangers if value.producer() is not None]

    def _is_plain(self, found: Found, takeover: dict[ir.Value, ir.Value]) -> bool:
        """Whether only the last node's results are replaced, so that new nodes can simply take its place."""
        return self.rule.query.pattern.roots == 1 and all(old.producer() is found.match.nodes[0] for old in takeover)

    def _circular(self, found: Found, fragment: Fragment, takeover: dict[ir.Value, ir.Value]) -> str | None:
        """With several results, the new value of one may depend on a reader of another."""
        own, matched = set(fragment.nodes), set(found.match.nodes)
        # What feeds every replaced result cannot depend on any of them.
        feeding = [
            {
                value
                for node in walk.upstream([old], lambda each: each.producer() not in matched)
                for value in node.inputs
            }
            for old in takeover
        ]
        safe = set.intersection(*feeding) - takeover.keys()
        needs = {
            old: {
                value
                for node in walk.upstream([new], safe.__contains__)
                if node not in own
                for value in walk.reads(node)
                if value in takeover
            }
            for old, new in takeover.items()
        }
        while free := [old for old, needed in needs.items() if needed.isdisjoint(needs)]:
            for old in free:
                del needs[old]
        return f'the replacement of "{next(iter(needs)).name}" would depend on its own result' if needs else None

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


def _tensors(items: Iterable[Any]) -> list[ir.Value]:
    return [each for item in items for each in (item if isinstance(item, list) else [item]) if each is not None]


def _producer(bindings: dict[str, Any], name: str | None) -> ir.Node | None:
    return _tensors([bindings[name]])[0].producer() if name else None
