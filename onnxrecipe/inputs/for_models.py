"""The cases that a whole model gets. Each run is costly, so they are few."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto

from msgspec.structs import replace

from onnxrecipe.analysis import shapes
from onnxrecipe.errors import UndecidedError
from onnxrecipe.execution.engines import Run, run_all
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.inputs import values
from onnxrecipe.inputs.search import Runs, Search, Start
from onnxrecipe.inputs.values import Case
from onnxrecipe.spec.facts import Fact

_LENGTHS = (32, 64)
_LARGE = 1 << 18  # elements; a second run of so large an input costs much and shows little
_MOST_SIZES = 7  # beyond the first


class Seeded(Enum):
    """Which seeded cases to add to the user's."""

    NONE = auto()
    ORDINARY = auto()  # at one size
    LIFELIKE = auto()  # and with empty caches, since noise is no state that a decoder reaches
    VARIED = auto()  # other sizes, paddings and masks too


def runs(
    subject: Subject,
    seeded: Seeded,
    users: Sequence[Case] = (),
    facts: Mapping[str, Fact] | None = None,
    run: Run | None = None,
) -> Runs:
    """The cases on which the model runs, with its results or those of `run`. Raises UndecidedError if none does."""
    model, run = subject.model, run or subject.run
    found = list(zip(users, run_all(run, [case.feed for case in users]), strict=True))
    inputs = {model.tensor(name): fact for name, fact in (subject.inputs if facts is None else facts).items()}
    styles = [values.SETTINGS_NEAR_1 if subject.is_heavy else values.CAUTIOUS, values.CAUTIOUS_POSITIVE]
    search = Search(
        shapes.inference(model), model.graph, inputs, styles, _LENGTHS, empty_caches=seeded is Seeded.LIFELIKE
    )

    def further(start: Start) -> Iterator[Case]:
        if inputs and not subject.is_heavy and start.sizer.elements(start.sizes) < _LARGE and start.style is styles[0]:
            yield start.case(styles[1])
        with suppress(UndecidedError):
            yield from _varied(start) if seeded is Seeded.VARIED else ()

    try:
        for group in search.runs(run, further, math.inf) if seeded is not Seeded.NONE else ():
            found += [(replace(case, text="seeded inputs"), results) for case, results in group]
    except UndecidedError:
        if not found:
            raise
    return found


def _varied(start: Start) -> Iterator[Case]:
    domains = [each.domain for each in start.inputs.values()]
    if any(domain.assumed.padding or domain.usual == (0, 1) for domain in domains):
        yield from (start.case(replace(style, makes_masks=False)) for style in values.padded(start.style)[1:])
    yield from map(start.case, list(values.extreme(start.style, start.inputs))[:1])
    yield from (start.case(sizes=sizes) for sizes in start.other_sizes()[:_MOST_SIZES])
