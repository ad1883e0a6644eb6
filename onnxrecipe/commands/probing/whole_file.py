"""What a runtime may need of the whole file: an older IR version, a recipe before the target, or another opset.

Each function returns a need only if it mends the piece that fails.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from onnxrecipe import remedies
from onnxrecipe.commands.probing.workbench import Workbench
from onnxrecipe.diagnosis.examiner import Examiner
from onnxrecipe.diagnosis.specimens import Specimen
from onnxrecipe.probing.tables import Table
from onnxrecipe.spec import ops, opsets

_OTHER_OPSETS = (11, 13, 17, 9, 7)  # to try. Between the first two, many ops changed their spelling.
_PLAIN_OPSET = 11


class Need(NamedTuple):
    table: Table  # that meets it
    text: str


def is_mended(workbench: Workbench, table: Table, piece: Specimen) -> bool:
    """By what the table does to the whole file, without its limits."""
    header = {"opset": table.opset or None, "ir_version": table.newest_ir}
    conversion = [{"target": header}] if table.opset else []
    return workbench.mends(piece, [*({"use": name} for name in table.first), *conversion])


def older_ir_version(workbench: Workbench, table: Table, piece: Specimen) -> Need | None:
    def loads(version: int) -> bool:
        return _any_works(workbench.examiner, workbench.examiner.trivial(_PLAIN_OPSET, version))

    now, oldest = piece.model.ir.ir_version, opsets.ir_version_for(_PLAIN_OPSET)
    if now <= oldest or loads(now) or not loads(oldest):
        return None
    newest = _last_that(loads, oldest, now)
    most = max(each for each in range(_PLAIN_OPSET, ops.latest_opset() + 1) if opsets.ir_version_for(each) <= newest)
    opset = {**table.opset, "max": min(most, table.opset.get("max", most))}
    return Need(replace(table, newest_ir=newest, opset=opset), f"IR version {newest} or older")


def preparations(workbench: Workbench, table: Table, piece: Specimen, whole: Specimen) -> Need | None:
    """The fewest of the recipes that may run before a target, such as one that folds constants."""

    def mend(names: Sequence[str]) -> bool:
        steps = [{"use": name} for name in names]
        if not all(map(piece.is_fixed, piece.nodes)):
            return workbench.mends(piece, steps)
        changed = workbench.changed(whole, steps).model  # the piece would be left with no node
        return not any((value := changed.find(name)) and value.producer() for name in piece.subject.outputs)

    names = [name for name in remedies.preparations() if name not in table.first]
    if not names or not mend(names):
        return None
    for name in list(names):
        if mend([each for each in names if each != name]):
            names.remove(name)
    if not names:
        return None
    first = [name for name in remedies.preparations() if name in (*table.first, *names)]
    return Need(replace(table, first=first), f"{' and '.join(names)} first")


def other_opset(
    workbench: Workbench, table: Table, piece: Specimen, suits_model: Callable[[Table], bool]
) -> Need | None:
    """One at which the same ops work. If the conversion replaces an op, the fault is that op's."""
    now = piece.model.opset() or 0

    def respelled(opset: int) -> bool:
        changed = workbench.changed(piece, [{"opset": opset}])
        old, new = ({(node.op_type, each.op_of(node)) for node in each.graph} for each in (piece.model, changed.model))
        is_alike = dict(old).keys() - {"Constant"} == dict(new).keys() - {"Constant"}
        return is_alike and old != new and not workbench.examiner.ask(changed).fails

    def loads(opset: int) -> bool:
        return _any_works(workbench.examiner, workbench.examiner.trivial(opset))

    test, others = (respelled, _OTHER_OPSETS[:2]) if loads(now) else (loads, _OTHER_OPSETS)
    least, most = table.opset.get("min", 0), table.opset.get("max", max(*others, now))
    works = next((each for each in others if least <= each <= most and each != now and test(each)), None)
    if works is None:
        return None
    works = _last_that(test, works, now)
    new = replace(table, opset={**table.opset, "max" if works < now else "min": works})
    if test is respelled and not (workbench.mends(piece, [{"opset": works}]) and suits_model(new)):
        return None
    return Need(new, f"opset {works} or {'older' if works < now else 'newer'}")


def _any_works(examiner: Examiner, pieces: Iterable[Specimen]) -> bool:
    return any(not examiner.ask(each).fails for each in pieces)


def _last_that(test: Callable[[int], bool], works: int, fails: int) -> int:
    while abs(works - fails) > 1:
        middle = (works + fails) // 2
        works, fails = (middle, fails) if test(middle) else (works, middle)
    return works
