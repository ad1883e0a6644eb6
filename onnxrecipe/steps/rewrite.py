"""`rewrite`: replaces each match of a pattern."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from onnxrecipe.errors import FitError, InputError, Mistakes, count, gist, one_of
from onnxrecipe.graph import walk
from onnxrecipe.graph.effects import (
    ChangedInterface,
    ChangedResults,
    Effect,
    KeptResults,
)
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import expansion
from onnxrecipe.lang.env import Env
from onnxrecipe.lang.evaluation import evaluate
from onnxrecipe.lang.patterns import NodePattern, Pattern
from onnxrecipe.lang.scope import Scope
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Entry, Log, Part, Step
from onnxrecipe.rewrite import engine
from onnxrecipe.rewrite.rule import Rule
from onnxrecipe.spec import ops, stars
from onnxrecipe.steps import opset
from onnxrecipe.transforms import annotating

_OPS_IN_A_NAME = 3


def load(item: Item, context: Context) -> Sequence[Part]:
    mistakes, entries = Mistakes(), []
    for each in item.listed():
        with mistakes.catch():
            rule, needed = _Compiled(each, context), each.load("opset", opset.load, context)
            steps: list[Step] = [_ConvertFor(rule, needed)] if needed else []
            steps.append(Rewrite(rule, parts.Expectation.load(each.get("expect")), needed.version if needed else 0))
            entries.append(Entry("rewrite", each.place, steps, rule=_name(each, rule.pattern)))
    mistakes.raise_all()
    return entries


class _Compiled:
    """Most rules of a bundled recipe find nothing in a given model. So only their patterns are compiled at once."""

    def __init__(self, item: Item, context: Context) -> None:
        self._item, self._scope = item, context.scope
        self._rule = None if context.is_trusted else _rule(item, context.scope, None)
        self.pattern = self._rule.query.pattern if self._rule else expansion.pattern(item["match"].source, self._scope)

    @property
    def rule(self) -> Rule:
        self._rule = self._rule or _rule(self._item, self._scope, self.pattern)
        return self._rule

    def may_apply(self, model: Model) -> bool:
        return self._rule is not None or engine.occurs(model, self.pattern)


def _name(item: Item, pattern: Pattern) -> str:
    nodes = [step for step in pattern.plans[0].all_steps() if isinstance(step, NodePattern)]
    names = list(dict.fromkeys(node.ops[0][1] for node in reversed(nodes) if node.ops))
    return item.name("id") or "-".join(names if len(names) <= _OPS_IN_A_NAME else [names[0], "to", names[-1]]) or "any"


def _rule(item: Item, scope: Scope, pattern: Pattern | None) -> Rule:
    mistakes = Mistakes()
    query, scope = parts.query(item, scope, mistakes, pattern)
    replacement = parts.block(item["replace"], scope, mistakes)
    mistakes.raise_all()
    assert query is not None
    results, keep = query.pattern.results, item.entries("keep")
    if results.keys().isdisjoint(replacement.assigns) and "new_output" not in replacement.calls:
        message = "`replace` assigns none of the pattern's results"
        hint = f"Assign {' or '.join(reversed(list(results))) or 'a name, in both blocks'}."
        mistakes.add(InputError(message, item["replace"].source.place, hint=hint))
    for each in keep.values():
        if each.text not in results:
            mistakes.add(each.error(f'"{each.text}" is not a result of the pattern', one_of(each.text, results)))
    mistakes.raise_all()
    name = _name(item, query.pattern)
    return Rule(
        id=name,
        place=item.place,
        query=query,
        replace=replacement,
        effect=parts.effect(item, f'rule "{name}"'),
        allow_shared=item.option("shared") == "allow",
        repeat=item.option("repeat", False),
        deduplicate=item.option("deduplicate", False),
        keep_name=results[keep["name"].text] if "name" in keep else None,
        keep_place=results[keep["place"].text] if "place" in keep else None,
    )


def _require_named_nodes(model: Model, pattern: Pattern) -> None:
    """A slip in a name would leave its node as it is. Among alternatives, some may be for another export."""
    [plan, *alternatives] = pattern.plans
    for step in () if alternatives else plan.steps:
        if isinstance(step, NodePattern) and step.names and not step.names.reads:
            wanted = evaluate(step.names, Env.for_step(model))
            known = dict.fromkeys(name for node in model.nodes() for name in walk.names_of(node))
            for name in map(str, wanted if isinstance(wanted, list) else [wanted]):
                if name not in known and not any(stars.fits_any([name], each) for each in known):
                    raise FitError(f'the model has no node "{name}"', step.names.place, hint=one_of(name, known))


class _ConvertFor(Step, frozen=True):
    """Converts the model to the opset that a rule needs, if the rule has a match."""

    compiled: _Compiled
    opset: opset.Opset

    def run(self, model: Model, log: Log) -> Effect:
        is_needed = self.opset.is_needed(model) and self.compiled.may_apply(model)
        if is_needed and engine.applies(model, self.compiled.rule):
            return self.opset.run(model, log)
        return KeptResults()


class Rewrite(Step, frozen=True):
    compiled: _Compiled
    expect: parts.Expectation | None
    least_opset: int

    def run(self, model: Model, log: Log) -> Effect:
        if not (log.explain or self.expect or self.compiled.may_apply(model)):
            log.matches = log.matches or 0
            return KeptResults()
        rule, is_first_round = self.compiled.rule, log.attempts is None
        if is_first_round:
            _require_named_nodes(model, rule.query.pattern)
        last_ops = " or ".join(sorted(map(ops.full_name, rule.query.pattern.last_ops))) or "node"
        log.attempts = attempts = log.attempts or engine.Attempts(
            last_ops, log.explain, log.explain or bool(self.expect)
        )
        matches = engine.rewrite(model, rule, attempts)
        log.matches = (log.matches or 0) + matches
        if matches and (isinstance(rule.effect, ChangedResults) or attempts.changed_interface):
            annotating.refresh(model)
        if is_first_round and self.expect:
            nearest = max(attempts.misses.values(), key=lambda miss: miss.progress, default=None)
            details = nearest.lines if nearest and matches < self.expect.least else []
            self.expect.check(rule.effect.subject, matches, details)
        notes = []
        if is_first_round and attempts.skipped:
            first, *_ = attempts.skipped.values()
            notes.append(f"{count(len(attempts.skipped), 'match')} skipped: {gist(first)}")
        if attempts.changed_interface:
            return ChangedInterface(subject=rule.effect.subject, notes=notes)
        return replace(rule.effect, notes=notes)
