"""One side of a picture as SVG: nodes in layers from the top down, and a lane for each edge that passes a layer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from statistics import fmean

from msgspec import Struct

from onnxrecipe.errors import count
from onnxrecipe.report.terminal import safe
from onnxrecipe.rewrite.picture import Box, Picture

_MOST_BOXES = 40
_WIDTH, _HEIGHT, _LANE, _GAP, _ROW = 148, 38, 8, 12, 62  # pixels
_LETTERS = 23  # that fit into a box


class _Slot(Struct, eq=False):
    """A node, a tensor at either end, or a lane."""

    kind: str
    layer: int
    parents: list[_Slot] = []
    title: str = ""
    detail: str = ""
    x: float = 0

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
    for layer in layers:
        layer.sort(key=lambda slot: fmean([parent.x for parent in slot.parents] or [width]))
        left = (width - sum(each.width + _GAP for each in layer) + _GAP) / 2
        for slot in layer:
            slot.x, left = left + slot.width / 2, left + slot.width + _GAP
    height = len(layers) * _ROW - (_ROW - _HEIGHT) + 2
    parts = [*(path for slot in slots for path in _edges(slot)), *(_box(each) for each in slots if each.kind != "lane")]
    rest = f"<p>and {count(len(boxes) - len(shown), 'more node')}</p>" if len(shown) < len(boxes) else ""
    return f'<svg role="img" width="{width}" viewBox="0 -1 {width} {height}">{"".join(parts)}</svg>{rest}'


def _slots(picture: Picture, boxes: Sequence[Box], results: Mapping[str, str]) -> list[_Slot]:
    slots: list[_Slot] = []
    makers: dict[str, _Slot] = {}

    def maker(name: str) -> _Slot:
        if name not in makers:
            slots.append(_Slot("tensor", 0, [], name, picture.types.get(name, "")))
            makers[name] = slots[-1]
        return makers[name]

    def add(kind: str, reads: Sequence[str], title: str, detail: str, least_layer: int) -> _Slot:
        parents = [maker(name) for name in dict.fromkeys(reads)]
        slot = _Slot(kind, max([least_layer, *(parent.layer + 1 for parent in parents)]), [], title, detail)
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
        makers |= dict.fromkeys(box.outputs, add("node", reads, box.op, detail, 1))
    bottom = max((slot.layer for slot in slots), default=0) + 1
    for name, source in results.items():
        add("tensor", [source], name, "", bottom)
    return slots


def _edges(slot: _Slot) -> Iterator[str]:
    top = slot.layer * _ROW
    start, middle = top - _ROW + _HEIGHT, top - (_ROW - _HEIGHT) / 2
    onwards = f"v{_HEIGHT}" if slot.kind == "lane" else ""
    for parent in slot.parents:
        curve = f"C{parent.x:g} {middle:g} {slot.x:g} {middle:g} {slot.x:g} {top}"
        yield f'<path d="M{parent.x:g} {start}{curve}{onwards}"/>'


def _box(slot: _Slot) -> str:
    top, corner = slot.layer * _ROW, _HEIGHT // 2 if slot.kind == "tensor" else 4
    lines = [(slot.title, 16, "title"), (slot.detail, 30, "detail")] if slot.detail else [(slot.title, 23, "title")]
    texts = (f'<text class="{style}" x="{slot.x:g}" y="{top + y}">{_short(text)}</text>' for text, y, style in lines)
    return (
        f'<g class="{slot.kind}"><title>{escape(safe(f"{slot.title} {slot.detail}"))}</title>'
        f'<rect x="{slot.x - _WIDTH / 2:g}" y="{top}" width="{_WIDTH}" height="{_HEIGHT}" rx="{corner}"/>'
        f"{''.join(texts)}</g>"
    )


def _short(text: str) -> str:
    shown = safe(text)
    return escape(shown if len(shown) <= _LETTERS else "…" + shown[1 - _LETTERS :])
