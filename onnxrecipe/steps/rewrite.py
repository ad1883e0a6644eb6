"""`rewrite`: replaces each match of a pattern."""

from __future__ import annotations

from dataclasses import dataclass, replace

from onnxrecipe.errors import Error, FitError, InputError, Mistakes, at, count, gist, one_of
from onnxrecipe.graph import edit, walk
from onnxrecipe.graph.change import Change
from onnxrecipe.graph.ops import full_name
from onnxrecipe.lang.source import Scope
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.rewrite import engine
from onnxrecipe.rewrite.matcher import Miss
from onnxrecipe.rewrite.rule import Rule
from onnxrecipe.steps._session import Session, StepResult, Trail
from onnxrecipe.steps.opset import Opset
from onnxrecipe.verify.samples import ChangedError


@dataclass(frozen=True)
class _Entry:
    """A rule, with what it promises."""

    rule: Rule
    opset: Opset | None
    expect: parts.Expectation | None
    changes_results: bool
    tolerance: float | None


@dataclass(frozen=True)
class Rewrite:
    entries: tuple[_Entry, ...]

    @classmethod
    def load(cls, item: Item, context: Context) -> Rewrite:
        mistakes, entries = Mistakes(), []
        for each in item.listed():
            with mistakes.catch():
                entries.append(
                    _Entry(
                        _rule(each, context.scope),
                        each.load("opset", Opset.load, context),
                        parts.Expectation.load(each.get("expect")),
                        each.option("changes_results", False),
                        each.option("tolerance"),
                    )
                )
        mistakes.raise_all()
        return cls(tuple(entries))

    def run(self, session: Session) -> None:
        for entry in self.entries:
            rule = entry.rule
            with at(rule.place), session.reporting(entry, "rewrite", rule.place, rule.id) as result:
                last_ops = " or ".join(sorted(map(full_name, rule.query.pattern.last_ops))) or "node"
                _Run(entry, session, session.trails.setdefault(id(entry), Trail(last_ops))).apply(result)


@dataclass
class _Run:
    """One rule at work: it verifies each change before it is made, and keeps the trail."""

    entry: _Entry
    session: Session
    trail: Trail

    def apply(self, result: StepResult) -> None:
        entry, model = self.entry, self.session.model
        if entry.opset and entry.opset.is_needed(model) and engine.applies(model, entry.rule):
            result.notes.append(entry.opset.convert(self.session))
        skipped: list[Error] = []
        wants_misses = self.session.explain or entry.expect is not None
        watch = engine.Watch(self.change, skipped.append, self.miss if wants_misses else None)
        matches = engine.rewrite(model, entry.rule, watch)
        if matches and entry.changes_results:
            edit.refresh_annotations(model)
        is_first_round, result.matches = result.matches is None, (result.matches or 0) + matches
        if is_first_round and skipped:
            result.notes.append(f"{count(len(skipped), 'match')} skipped: {gist(skipped[0])}")
        if is_first_round and entry.expect:
            nearest = max(self.trail.misses.values(), key=lambda miss: miss.progress, default=None)
            details = [f"nearest miss: {nearest.reason}"] if nearest and matches < entry.expect.least else []
            entry.expect.check(f'rule "{entry.rule.id}"', matches, details)

    def change(self, change: Change) -> None:
        entry, verifier, node = self.entry, self.session.verifier, walk.label(change.nodes[0])
        subject = f'rule "{entry.rule.id}"'
        self.trail.picture = self.trail.picture or change.picture()
        self.trail.misses.pop(node, None)
        if self.session.explain:
            self.trail.matched.append(", ".join(walk.label(each) for each in reversed(change.nodes)))
        if entry.changes_results:
            verifier.results_change(entry.rule.place)
            verifier.skip(subject, "it says `changes_results: true`")
        elif sampler := verifier.sampler(entry, subject, entry.tolerance):
            verifier.allow(entry.tolerance)
            try:
                sampler.consider(change)
            except ChangedError as error:
                hint = "Add a `where` guard, or `changes_results: true` if that is intended."
                if error.broken:
                    raise FitError(f"{subject} breaks the model at node {node}", details=[str(error)]) from None
                raise FitError(
                    f"{subject} changed the result at node {node}", details=[str(error)], hint=hint
                ) from None

    def miss(self, miss: Miss) -> None:
        self.trail.misses[walk.label(miss.node)] = miss


def _rule(item: Item, scope: Scope) -> Rule:
    mistakes = Mistakes()
    query, scope = parts.query(item, scope, mistakes)
    replacement, _ = parts.block(item["replace"], replace(scope, builds=True), mistakes)
    mistakes.raise_all()
    assert query is not None
    pattern, keep = query.pattern, item.entries("keep")
    ops = "-".join(dict.fromkeys(node.ops[0][1] for node in reversed(pattern.plans[0]) if node.ops))
    rule = Rule(
        id=item.name("id") or ops or "any",
        place=item.place,
        query=query,
        replace=replacement,
        allow_shared=item.option("shared") == "allow",
        repeat=item.option("repeat", False),
        keep_name=keep["name"].text if "name" in keep else None,
        keep_place=keep["place"].text if "place" in keep else None,
    )
    if not rule.taken_over:
        hint = f"Assign {' or '.join(reversed(pattern.results)) or 'a name, in both blocks'}."
        mistakes.add(
            InputError("`replace` assigns none of the pattern's results", item["replace"].source.place, hint=hint)
        )
    for each in keep.values():
        if each.text not in pattern.results:
            mistakes.add(
                each.error(f'"{each.text}" is not a result of the pattern', one_of(each.text, pattern.results))
            )
    mistakes.raise_all()
    return rule
