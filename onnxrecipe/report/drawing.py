"""One side of a picture as SVG: nodes in layers from the top down, and a lane for each edge that passes a layer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from statistics import fmean

from msgspec import Struct

from onnxrecipe.errors import count, limited
from onnxrecipe.report.terminal import safe
from onnxrecipe.rewrite.picture import Box, Picture

_MOST_BOXES = 40
_MOST_LINES = 8  # in a box
_WIDTH, _LINE, _PADDING, _LANE, _GAP, _BETWEEN_LAYERS = 184, 14, 10, 8, 12, 24  # pixels
_LETTERS = 26  # that fit into a box


class _Slot(Struct, eq=False):
    """A node, a tensor at either end, or a lane."""

    kind: str
    layer: int
    parents: list[_Slot] = []
    title: str = ""
    details: Sequence[str] = ()
    x: float = 0
    top: int = 0
    height: int = 0  # of its whole layer

    @property
    def width(self) -> int:
        return _LANE if self.kind == "lane" else _WIDTH


def svg(picture: Picture, boxes: Sequence[Box], results: Mapping[str, str]) -> str:
    """`results` has the tensor that gives each result."""
    shown = boxes[:_MOST_BOXES]
    slots = _slots(picture, shown, results if len(shown) == len(boxes) else {})
    layers = [
        [each for each in slots if each.layer == layer] for layer in range(max((s.layer for s in slots), default=0) + 1)
    ]
    width = max(sum(each.width + _GAP for each in layer) for layer in layers)
    top = 0
    for layer in layers:
        layer.sort(key=lambda slot: fmean([parent.x for parent in slot.parents] or [width]))
        left = (width - sum(each.width + _GAP for each in layer) + _GAP) / 2
        height = _PADDING + _LINE * max((1 + len(slot.details) for slot in layer), default=0)
        for slot in layer:
            slot.x, left = left + slot.width / 2, left + slot.width + _GAP
            slot.top, slot.height = top, height
        top += height + _BETWEEN_LAYERS
    height = top - _BETWEEN_LAYERS + 2
    parts = [*(path for slot in slots for path in _edges(slot)), *(_box(each) for each in slots if each.kind != "lane")]
    rest = f"<p>and {count(len(boxes) - len(shown), 'more node')}</p>" if len(shown) < len(boxes) else ""
    return f'<svg role="img" width="{width}" viewBox="0 -1 {width} {height}">{"".join(parts)}</svg>{rest}'


def _slots(picture: Picture, boxes: Sequence[Box], results: Mapping[str, str]) -> list[_Slot]:
    slots: list[_Slot] = []
    makers: dict[str, _Slot] = {}

    def maker(name: str) -> _Slot:
        if name not in makers:
            slots.append(_Slot("tensor", 0, [], name, [picture.types[name]] if name in picture.types else []))
            makers[name] = slots[-1]
        return makers[name]

    def add(kind: str, reads: Sequence[str], title: str, details: Sequence[str], least_layer: int) -> _Slot:
        parents = [maker(name) for name in dict.fromkeys(reads)]
        slot = _Slot(kind, max([least_layer, *(parent.layer + 1 for parent in parents)]), [], title, details)
        for parent in parents:
            for layer in range(parent.layer + 1, slot.layer):
                slots.append(parent := _Slot("lane", layer, [parent]))
            slot.parents.append(parent)
        slots.append(slot)
        return slot

    constants = set(picture.constants)
    for box in boxes:
        reads = [name for name in box.inputs if name not in constants]
        if box.inputs and not reads and set(box.outputs).isdisjoint(results.values()):
            constants.update(box.outputs)
            continue
        detail = picture.types.get(box.outputs[0], box.name) if box.outputs else box.name
        details = limited([*filter(None, [detail]), *box.settings], _MOST_LINES)
        makers |= dict.fromkeys(box.outputs, add("node", reads, box.op, details, 1))
    bottom = max((slot.layer for slot in slots), default=0) + 1
    for name, source in results.items():
        add("tensor", [source], name, [], bottom)
    return slots


def _edges(slot: _Slot) -> Iterator[str]:
    start, middle = slot.top - _BETWEEN_LAYERS, slot.top - _BETWEEN_LAYERS / 2
    onwards = f"v{slot.height}" if slot.kind == "lane" else ""
    for parent in slot.parents:
        curve = f"C{parent.x:g} {middle:g} {slot.x:g} {middle:g} {slot.x:g} {slot.top}"
        yield f'<path d="M{parent.x:g} {start}{curve}{onwards}"/>'


def _box(slot: _Slot) -> str:
    """A name is told by its end, and a setting by its beginning. The whole text shows under the pointer."""
    title = safe(slot.title)
    lines = [title if len(title) <= _LETTERS else f"…{title[1 - _LETTERS :]}"]
    lines += [each if len(each) <= _LETTERS else f"{each[: _LETTERS - 1]}…" for each in map(safe, slot.details)]
    first = slot.top + (slot.height - _LINE * len(lines)) // 2 + _LINE - 3
    styles = ["title", *["detail"] * len(slot.details)]
    texts = (
        f'<text class="{styles[row]}" x="{slot.x:g}" y="{first + row * _LINE}">{escape(line)}</text>'
        for row, line in enumerate(lines)
    )
    corner = _LINE if slot.kind == "tensor" else 4
    return (
        f'<g class="{slot.kind}"><title>{escape(safe("; ".join([slot.title, *slot.details])))}</title>'
        f'<rect x="{slot.x - _WIDTH / 2:g}" y="{slot.top}" width="{_WIDTH}" height="{slot.height}" rx="{corner}"/>'
        f"{''.join(texts)}</g>"
    )
