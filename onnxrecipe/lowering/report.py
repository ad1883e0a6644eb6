"""What did not fit a target, and what became of it, in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx_ir as ir
from msgspec import Struct, field

from onnxrecipe.errors import FitError, Place, count, some
from onnxrecipe.graph import walk
from onnxrecipe.lowering.target import Cause
from onnxrecipe.rewrite.picture import Picture
from onnxrecipe.spec import ops

SHOWN_GROUPS = 5
_FOLLOWERS = "after them"


class Group(Struct, eq=False):
    """The nodes of one op that fail one condition; or the inputs that do."""

    subject: str
    cause: str  # for the first of them
    names: list[str] = []
    noun: str = "node"
    remedies: Counter[str] = field(default_factory=Counter)  # how many of them each candidate did away with
    nearest: list[str] = []  # for those that are left: what each candidate lacked

    @property
    def is_root(self) -> bool:
        """Whether its cause is its own, and not a tensor that it gets from another group."""
        return self.subject != _FOLLOWERS

    @property
    def heading(self) -> str:
        return f"{self.subject}, {count(len(self.names), self.noun)} ({some(self.names, 3)})"

    @property
    def is_lowered(self) -> bool:
        return self.remedies.total() == len(self.names)

    @property
    def outcome(self) -> str:
        left = len(self.names) - self.remedies.total()
        parts = [(number, f"lowered by {name}") for name, number in self.remedies.most_common()]
        parts += [(left, "left")] if left else []
        return parts[0][1] if len(parts) == 1 else ", ".join(f"{number:,} {what}" for number, what in parts)


class Use(Struct, eq=False):
    """All that one candidate has done."""

    name: str
    place: Place | None
    picture: Picture  # of the first time
    matches: int = 0
    growth: int = 0  # in nodes
    cost: int = 0  # that it has added; see `measures.cost`


class FitReport(Struct):
    nodes: int = 0  # that were judged at first
    found: list[Group] = []
    left: list[Group] = []
    uses: list[Use] = []

    @property
    def summary(self) -> str:
        if not self.found:
            return f"all of {count(self.nodes, 'node')} fit"
        rest = f"{total(self.left):,} left" if self.left else "none is left"
        return f"{total(self.found):,} of {count(self.nodes, 'node')} did not fit; {rest}"

    def lines_of_left(self) -> Iterator[str]:
        for group in self.left[:SHOWN_GROUPS]:
            yield group.heading
            yield from (f"  {line}" for line in (group.cause, *group.nearest) if group.is_root)
        if rest := self.left[SHOWN_GROUPS:]:
            yield "and " + some([f"{group.subject} ({len(group.names):,})" for group in rest], 20)


class MisfitError(FitError):
    def __init__(self, fit_report: FitReport, hint: str) -> None:
        message = f"{count(total(fit_report.left), 'node')} cannot be made to fit the target"
        super().__init__(message, details=list(fit_report.lines_of_left()), hint=hint)
        self.fit_report = fit_report


def total(groups: Iterable[Group]) -> int:
    return sum(len(group.names) for group in groups if group.noun == "node")


def grouped(misfits: Mapping[ir.Node, Cause], inputs: Sequence[Cause]) -> dict[Group, list[ir.Node]]:
    """Inputs that fail a condition come first. The nodes that only inherit a fault come last, as one group."""
    groups: dict[object, Group] = {}
    members: dict[Group, list[ir.Node]] = {}
    for cause in inputs:
        group = groups.setdefault(cause.place, Group("the model's inputs", _text(cause), noun="tensor"))
        group.names.append(str(cause.tensor and cause.tensor.name))
        members[group] = []
    for node, cause in misfits.items():
        maker = cause.tensor and cause.tensor.producer()
        follows = cause.tensor and (cause.place in groups or (maker is not node and maker in misfits))
        subject = _FOLLOWERS if follows else ops.full_name(ops.key_of(node))
        key = subject if follows else (subject, cause.place or cause.reason)
        group = groups.setdefault(key, Group(subject, _text(cause)))
        group.names.append(walk.title(node))
        members.setdefault(group, []).append(node)
    return dict(sorted(members.items(), key=lambda item: not item[0].is_root))


def _text(cause: Cause) -> str:
    return f"{cause.place}: {cause.reason}" if cause.place else cause.reason
