"""Applies one rule to a model: finds each match, and replaces it."""

from __future__ import annotations

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe import limits
from onnxrecipe.errors import Error, FitError, NodeError
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.env import Budget
from onnxrecipe.lang.patterns import Pattern
from onnxrecipe.rewrite import obstacles, replacing
from onnxrecipe.rewrite.matcher import Matcher, Miss
from onnxrecipe.rewrite.picture import Picture, picture
from onnxrecipe.rewrite.rule import Found, Rule, Search
from onnxrecipe.transforms import duplicates

_WIDELY_SHARED = 32  # one reader more or less of such a tensor opens no new match


class Attempts(Struct):
    """Where a rule matched and missed, over all its rounds."""

    last_ops: str  # that the pattern ends in
    lists_matches: bool  # either takes time
    lists_misses: bool
    matched: list[str] = []
    misses: dict[str, Miss] = {}
    skipped: dict[ir.Node, Error] = {}  # all conditions held, yet the replacement was undecided
    picture: Picture | None = None  # of the first match
    changed_interface: bool = False


def occurs(model: Model, pattern: Pattern) -> bool:
    """Whether the pattern has a match, whatever a rule's conditions would say."""
    matcher = Matcher(model, pattern, Budget.for_step(model))
    nodes = (node for node in matcher.candidates() if not matcher.is_hopeless(node))
    return any(not isinstance(attempt, Miss) for node in nodes for attempt in matcher.attempts(node))


def applies(model: Model, rule: Rule) -> bool:
    """Whether the rule has a match, whatever its replacement would be."""
    attempts = Search(model, rule.query).all()
    return any(isinstance(each, Found) and not obstacles.outside_use(rule, each.match) for each in attempts)


def rewrite(model: Model, rule: Rule, attempts: Attempts) -> int:
    """Apply `rule` everywhere, and return the number of matches."""
    return _Rewriter(model, rule, attempts).run()


class _Rewriter:
    def __init__(self, model: Model, rule: Rule, attempts: Attempts) -> None:
        self.model, self.rule, self.attempts = model, rule, attempts
        self.search = Search(model, rule.query, explain=attempts.lists_misses)
        self.touched: list[ir.Value] = []
        self.built: set[ir.Node] = set()

    def run(self) -> int:
        limit = limits.REWRITES + limits.REWRITES_PER_NODE * self.model.node_count()
        matches, waiting, matcher = 0, self.search.matcher.candidates(), self.search.matcher
        while waiting:
            for node in waiting:
                if node.graph is not None and self._try(node):
                    matches += 1
                    if matches > limit:
                        raise self._unsettled(node, limit)
            waiting = self._near_changes() if self.rule.repeat else []
            matcher.excluded.clear()
        if self.built:
            editor.tidy(self.model)
            duplicates.merge_nodes(self.model, self.built, f"merging equal nodes of {self.rule.effect.subject}")
        return matches

    def _unsettled(self, node: ir.Node, limit: int) -> FitError:
        return FitError(
            f'rule "{self.rule.id}" never settles: after {limit:,} rewrites it matches at node {walk.title(node)}',
            self.rule.place,
            hint="Its replacement matches its own pattern. Add a `where` guard, or drop `repeat`.",
        )

    def _near_changes(self) -> list[ir.Node]:
        """The nodes where the pattern could end, within its own length of what changed."""
        pattern = self.rule.query.pattern
        if pattern.reach is None:
            has_changed, self.touched = bool(self.touched), []
            return self.search.matcher.candidates() if has_changed else []
        beside = (node for value in self.touched for node in (value.producer(), *value.consumers()))
        ring = found = dict.fromkeys(node for node in beside if node and node.graph is not None)
        self.touched = []
        for _ in range(pattern.reach):
            following = [each for node in ring for each in node.successors()]
            following += [each for node in ring for each in node.predecessors()] if pattern.roots > 1 else []
            ring = dict.fromkeys(node for node in following if node not in found)
            found = found | ring
        keys = pattern.last_ops
        return [node for node in found if not keys or (node.domain, node.op_type) in keys]

    def _try(self, node: ir.Node) -> bool:
        if not self.attempts.lists_misses and self.search.matcher.is_hopeless(node):
            return False
        nearest: Miss | None = None
        for attempt in self.search.at(node):
            try:
                miss = attempt if isinstance(attempt, Miss) else self._replace(attempt)
            except Error as error:
                if not isinstance(error, NodeError):
                    error.details.append(f'in rule "{self.rule.id}", at node {walk.title(node)}')
                error.place = error.place or self.rule.place
                raise
            if miss is None:
                return True
            if nearest is None or miss.progress > nearest.progress:
                nearest = miss
        if nearest and self.attempts.lists_misses:
            self.attempts.misses[walk.title(node)] = nearest
        return False

    def _replace(self, found: Found) -> Miss | None:
        rule = self.rule
        proposal = replacing.propose(self.model, rule, found, walk.home(found.match.nodes[0]))
        if isinstance(proposal, Error):
            self.attempts.skipped.setdefault(found.match.nodes[0], proposal)
            return found.miss(rule.query, proposal.place or rule.place, proposal.message)
        if isinstance(proposal, Miss):
            return proposal
        if proposal.builder.new_inputs:
            self.attempts.changed_interface = True
        self._note(proposal.replacement)
        replacing.make(self.model, proposal)
        return None

    def _note(self, replacement: Replacement) -> None:
        attempts, fragment = self.attempts, replacement.fragment
        if attempts.picture is None:
            editor.assign_names(self.model, fragment, replacement.stem)
            attempts.picture = picture(self.model, replacement) if replacement.takeover else None
        if attempts.misses:
            attempts.misses.pop(walk.title(replacement.nodes[0]), None)
        if attempts.lists_matches:
            attempts.matched.append(", ".join(map(walk.title, reversed(replacement.nodes))))
        if self.rule.repeat:
            read = (value for node in (*replacement.nodes, *fragment.nodes) for value in node.inputs if value)
            self.touched += replacement.takeover.values()
            self.touched += (value for value in read if self.model.use_count(value) < _WIDELY_SHARED)
        if self.rule.deduplicate:
            self.built.update(fragment.nodes)
        self.search.matcher.excluded.update(fragment.nodes)
