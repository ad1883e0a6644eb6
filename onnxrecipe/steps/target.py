"""`target`: says what the runtime accepts, and has the model lowered to that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from onnxrecipe import bundle
from onnxrecipe.analysis import constants
from onnxrecipe.errors import Mistakes, count, gist
from onnxrecipe.graph.effects import Effect, KeptResults
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.tree import Guard
from onnxrecipe.lang.values import NODE_FIELDS
from onnxrecipe.lowering import dividing
from onnxrecipe.lowering.avoiding import ATTR, NODE, Avoided
from onnxrecipe.lowering.driver import Lowering
from onnxrecipe.lowering.report import SHOWN_GROUPS
from onnxrecipe.lowering.target import TENSOR, Cause, Offer, Row, Target
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import FOLDER, Entry, Log, Member, Part, Several, Step
from onnxrecipe.spec import classes
from onnxrecipe.spec.ops import OpKey
from onnxrecipe.steps import opset, tables
from onnxrecipe.steps.metadata import Metadata
from onnxrecipe.steps.rewrite import Rewrite


def load(item: Item, context: Context) -> Sequence[Part]:
    earlier, base = tables.extended(item, context, "target", Lower)
    target, given, mistakes = base.target if base else Target(), item.entries(), Mistakes()
    if "using" in given or base is None:  # first, since the table may list ops that those recipes declare
        with mistakes.catch():
            target = replace(target, using=using(item, context))
    if "opset" in given:
        with mistakes.catch():
            least, most = item.load("opset", _opsets) or (None, None)
            target = replace(target, least_opset=least, most_opset=most)
    if "ir_version" in given:
        target = replace(target, ir_version=item["ir_version"].value)
    if "tensors" in given:
        with mistakes.catch():
            scope = context.scope.plus([TENSOR], fields=())
            target = replace(target, tensors=parts.guards(item.listed("tensors"), scope))
    if table := item.get("ops"):
        target = _with_ops(target, table, context.scope, base is not None, mistakes)
    if "avoid" in given:
        own = [avoided(each, context.scope, mistakes) for each in item.listed("avoid")]
        target = replace(target, avoid=[*target.avoid, *filter(None, own)] if item.get("avoid") else ())
    mistakes.raise_all()
    if base is None and not any(map(item.get, ("ops", "avoid", "opset", "ir_version", "tensors"))):
        raise item.error("`target` needs `ops`, `avoid`, `opset`, `tensors` or `extends`")
    otherwise = item.option("otherwise", target.otherwise)
    target = replace(target, approximate=item.option("approximate", target.approximate), otherwise=otherwise)
    return [*earlier, Lower(target)]


def using(item: Item, context: Context) -> list[list[Offer]]:
    """The rules of each recipe that `item` lists under `using`."""
    found, mistakes = [], Mistakes()
    for each in item.listed("using") if item.get("using") else [Item.of(bundle.LOWERINGS.name, item.place)]:
        with mistakes.catch():
            recipe = context.use_rules(each)
            found.append(list(_offers(recipe.entries, ())))
            if not found[-1]:
                raise each.error(f"{recipe.name} has no rules", "A target uses only `rewrite` steps.")
    mistakes.raise_all()
    return found


def _offers(members: Sequence[Part], when: Sequence[Guard]) -> Iterator[Offer]:
    for part in members:
        if isinstance(part, Entry):
            yield from _offers(part.parts, (*when, *part.when))
        elif isinstance(part, Rewrite):
            yield Offer(part.compiled.rule, when, part.least_opset)


def _opsets(item: Item) -> tuple[int | None, int | None]:
    if not isinstance(item.value, dict):
        return opset.version(item), opset.version(item)
    least, most = item.load("min", opset.version, True), item.load("max", opset.version)
    if least and most and least > most:
        raise item.error(f"no opset is at least {least} and at most {most}")
    return least, most


def avoided(item: Item, scope: Scope, mistakes: Mistakes) -> Avoided | None:
    """None if the pattern has a mistake."""
    query, _ = parts.query(item, scope.plus([NODE], NODE_FIELDS).plus([ATTR]), mistakes)
    pattern = gist("; ".join(item["match"].text.strip().splitlines()))
    because = gist(item.name("because") or "is to be avoided")
    return Avoided(item.place, query, f"`{pattern}` {because}") if query else None


def _with_ops(target: Target, table: Item, scope: Scope, extends: bool, mistakes: Mistakes) -> Target:
    """An op with nothing after its colon is accepted in any form. A written `null` takes it out."""
    rows, denied = dict(target.ops or {}), dict(target.denied)
    if isinstance(table.value, list):
        entries = [(each.text, Item(None, each.place)) for each in table.value]
    else:
        entries = list(table.entries().items())
    nulls = {name for name, item in entries if item.value is None and item.text}
    only_denies = bool(nulls) and len(nulls) == len(entries)
    for name, item in sorted(entries, key=lambda entry: entry[0] not in classes.TABLE):  # an op's own entry wins
        with mistakes.catch():
            keys = scope.ops(name, item.key_place or item.place)
            if name not in nulls or not (extends or only_denies):
                rows |= {key: _rows(item, (target.ops or {}).get(key, ()), keys, scope, mistakes) for key in keys}
                denied = {key: cause for key, cause in denied.items() if key not in keys}
            elif target.ops is None:
                denied |= dict.fromkeys(keys, Cause(item.key_place, "the table rules this op out"))
            elif not [rows.pop(key) for key in keys if key in rows]:
                hint = f"To accept it, write nothing after `{name}:`."
                raise item.error(f"`null` takes an op out, and the extended target does not list {name}", hint)
    return replace(target, ops=None if target.ops is None and only_denies else rows, denied=denied)


def _rows(item: Item, base: Sequence[Row], keys: Sequence[OpKey], scope: Scope, mistakes: Mistakes) -> list[Row]:
    """An empty entry in a list stands for those of the base."""
    scope = scope.plus([NODE], NODE_FIELDS).plus([ATTR], scope.keywords(keys))
    inherited = base[0] if len(base) == 1 and isinstance(item.value, dict) else None
    rows: list[Row] = []
    for each in item.listed():
        start = replace(inherited or Row(each.place), place=each.place)
        is_rest = base and isinstance(item.value, list) and not each.entries()
        rows += base if is_rest else [tables.with_conditions(start, each, scope, mistakes)[0]]
    return rows


class Lower(Step, frozen=True):
    target: Target

    @property
    def endings(self) -> Sequence[str]:
        return [FOLDER] if self.target.otherwise == "split" else ()

    def run(self, model: Model, log: Log) -> Effect:
        return self._split(model, log) if self.target.otherwise == "split" else self._lower(model, log)

    def _lower(self, model: Model, log: Log) -> Effect:
        lowering = Lowering(model, self.target)
        log.fit_report = lowering.fit_report
        effect = lowering.run()
        log.warnings += lowering.warnings
        if (newest := self.target.ir_version) and model.ir.ir_version > newest:
            Metadata({"ir_version": newest}, {}).run(model, log)
            return replace(effect, notes=[*effect.notes, f"IR version {newest}"])
        return effect

    def _split(self, model: Model, log: Log) -> Effect:
        divided, causes = dividing.divide(model, self.target)
        if not any(fits for _, fits in divided):
            return self._lower(model, log)  # which says why
        assert model.journal.place is not None
        lower = Entry("target", model.journal.place, [Lower(replace(self.target, otherwise="refuse"))])
        members = [Member(str(k), part, [lower] if fits else [], fits) for k, (part, fits) in enumerate(divided)]
        log.several = Several(members, are_parts=True)
        weights = [(constants.total_bytes(part), fits) for part, fits in divided]
        if 2 * sum(size for size, fits in weights if fits) < sum(size for size, _ in weights):
            log.warnings.append(
                "most of the weights are in parts that do not fit; `otherwise: refuse` says what would help"
            )
        notes = [f"cut around {op}: {cause}" for op, cause in causes.items()]
        more = [f"and {count(len(notes) - SHOWN_GROUPS, 'more op')}"] if len(notes) > SHOWN_GROUPS else []
        return KeptResults(notes=notes[:SHOWN_GROUPS] + more)
