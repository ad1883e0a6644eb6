"""Applies one rule to a model: finds each match, builds its replacement, and has the editor make it."""

from __future__ import annotations

from dataclasses import dataclass, field

import onnx_ir as ir

from onnxrecipe import limits
from onnxrecipe.analysis import shapes
from onnxrecipe.errors import Error, FitError, NodeError, UndecidedError
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.effects import ChangedInterface, Effect, KeptResults
from onnxrecipe.graph.fragment import Replacement, Takeover
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import evaluation
from onnxrecipe.lang.env import AbsentError
from onnxrecipe.lang.tree import Symbol
from onnxrecipe.rewrite import obstacles
from onnxrecipe.rewrite.binding import tensors_in
from onnxrecipe.rewrite.matcher import Match, Miss
from onnxrecipe.rewrite.picture import Picture, picture
from onnxrecipe.rewrite.rule import Found, Rule, Search
from onnxrecipe.spec import ops
from onnxrecipe.transforms import annotating, interface
from onnxrecipe.transforms.builder import Builder

_WIDELY_SHARED = 32  # one reader more or less of such a tensor opens no new match


@dataclass
class Attempts:
    """Where a rule matched and missed, over all its rounds."""

    last_ops: str  # that the pattern ends in
    lists_matches: bool  # either takes time
    lists_misses: bool
    matched: list[str] = field(default_factory=list)
    misses: dict[str, Miss] = field(default_factory=dict)
    skipped: list[Error] = field(default_factory=list)  # all conditions held, yet the replacement was undecided
    picture: Picture | None = None  # of the first match
    changed_interface: bool = False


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
        rule, match = self.rule, found.match
        if shared := obstacles.outside_use(rule, match):
            return found.miss(rule.query, *shared)
        builder = Builder(self.model, walk.home(match.nodes[0]))
        if self.model.ir.functions:
            builder.overloads = {ops.key_of(node): node.overload for node in reversed(match.nodes)}
        takeover = self._build(found, builder)
        if isinstance(takeover, Error):
            builder.discard()
            self.attempts.skipped.append(takeover)
            return found.miss(rule.query, takeover.place or rule.place, takeover.message)
        in_place = obstacles.fits_in_place(rule, match, builder, takeover)
        reason = obstacles.no_change(builder, takeover)
        if reason := reason or (None if in_place else obstacles.cycle(match, builder, takeover)):
            builder.discard()
            return found.miss(rule.query, rule.place, reason)

        nodes = list(dict.fromkeys(match.nodes))
        replacement = Replacement(nodes, builder, takeover, self._effect_of(builder), context=found.env.consulted or ())
        self._note(replacement)
        self._keep_shapes_of_unknown_ops(replacement)
        self._make(match, replacement, builder)
        return None

    def _effect_of(self, builder: Builder) -> Effect:
        """What depends on a new input has nothing to be compared with."""
        if not builder.new_inputs:
            return self.rule.effect
        self.attempts.changed_interface = True
        return ChangedInterface(subject=self.rule.effect.subject)

    def _build(self, found: Found, builder: Builder) -> Takeover | Error:
        """Run `let` and `replace`. Returns the new tensor for each old one, or why the match has to be skipped."""
        try:
            evaluation.run_let(self.rule.query.let, found.env)
        except (UndecidedError, AbsentError) as error:  # as in a guard, which may have been the first to need it
            return error
        found.env.builder = builder
        try:
            evaluation.run(self.rule.replace, found.env)
            takeover = builder.with_copies(self._pairs(found, builder))
        except UndecidedError as error:
            return error
        builder.keep_only(list(takeover.values()))
        return takeover

    def _pairs(self, found: Found, builder: Builder) -> Takeover:
        pairs = {}
        for result, variable in self.rule.taken_over.items():
            olds, news = found.match.bindings[result], found.env.value_of(variable)
            wanted = f"{len(olds)} tensors" if isinstance(olds, list) else "a tensor"
            if not isinstance(olds, list):
                olds, news = [olds], [news]
            if not isinstance(news, list) or len(olds) != len(news) or any(new is None for new in news):
                raise FitError(f"`replace` has to give {result.name} {wanted}")
            for old, new in zip(olds, news, strict=True):
                if isinstance(old, ir.Value):
                    is_tensor = isinstance(new, ir.Value)
                    pairs[old] = builder.tensor(new, None if is_tensor else shapes.fact(self.model, old).dtype)
        return pairs

    def _note(self, replacement: Replacement) -> None:
        attempts, fragment = self.attempts, replacement.fragment
        if attempts.picture is None:
            editor.assign_names(self.model, fragment, str(next(iter(replacement.takeover)).name))
            attempts.picture = picture(replacement)
        if attempts.misses:
            attempts.misses.pop(walk.title(replacement.nodes[0]), None)
        if attempts.lists_matches:
            attempts.matched.append(", ".join(map(walk.title, reversed(replacement.nodes))))
        if self.rule.repeat:
            read = (value for node in (*replacement.nodes, *fragment.nodes) for value in node.inputs if value)
            self.touched += replacement.takeover.values()
            self.touched += (value for value in read if self.model.use_count(value) < _WIDELY_SHARED)
        self.search.matcher.excluded.update(fragment.nodes)

    def _keep_shapes_of_unknown_ops(self, replacement: Replacement) -> None:
        """Inference can say nothing of such a new node, so its result is taken to be like the one that it replaces."""
        model = self.model
        for old, new in replacement.takeover.items():
            node = new.producer()
            if node is not None and node.graph is None and not model.has_schema(node):
                declaration = model.declaration_of(node)
                if declaration is None or declaration.body is None:
                    was = shapes.fact(model, old)
                    stated = shapes.fact(model, new) if declaration and declaration.facts else was
                    if stated.contradicts(was) and isinstance(replacement.effect, KeptResults):
                        raise FitError(f'{node.op_type} is declared to give {stated}, and "{old.name}" is {was}')
                    editor.annotate(model, new, stated.filled_from(was))

    def _make(self, match: Match, replacement: Replacement, builder: Builder) -> None:
        model, nodes, takeover = self.model, replacement.fragment.nodes, replacement.takeover
        namesake, anchor = (_producer(match, symbol) for symbol in (self.rule.keep_name, self.rule.keep_place))
        label = walk.label(namesake) if namesake else ""
        heir = next((node for new in takeover.values() if (node := new.producer()) in nodes), None)
        interface.add_new_inputs(builder, list(takeover.values()))
        editor.replace(model, replacement, anchor)
        annotating.declared_outputs(model, nodes)

        # A new node takes the name of a removed one: the one that `keep` names, or else one of its op.
        gone = {node.op_type: node for node in match.nodes if node.graph is None and node is not namesake}
        for node in reversed(nodes):
            old = namesake if node is heir and namesake and namesake.graph is None else gone.pop(node.op_type, None)
            if old:
                editor.inherit(model, node, old, documentation=old.op_type == node.op_type)
        if heir and namesake:
            editor.set_label(model, heir, label)
            output = namesake.outputs[0]
            if namesake.graph is None and not heir.outputs[0].is_graph_output() and output not in takeover:
                editor.rename(model, {heir.outputs[0]: str(output.name)})
        interface.add_new_outputs(builder)


def _producer(match: Match, symbol: Symbol | None) -> ir.Node | None:
    return tensors_in(match.bindings[symbol])[0].producer() if symbol else None
