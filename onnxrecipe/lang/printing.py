"""Writes nodes in the syntax of a pattern, which then matches them."""

from __future__ import annotations

import ast
import keyword
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe import limits
from onnxrecipe.analysis import constants, settings, shapes
from onnxrecipe.errors import UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import syntax
from onnxrecipe.lang.scope import CONSTANTS
from onnxrecipe.spec import classes, dtypes, ops
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.kinds import is_tensor

MOST_ITEMS = 32  # of a literal
_COMMENT_COLUMN = 80  # at the most


def neighbourhood(model: Model, centre: ir.Node, depth: int) -> str:
    """The nodes up to `depth` steps before and after `centre`. Constants are operands, not nodes."""
    chosen = {centre: None}
    for neighbours in (ir.Node.predecessors, ir.Node.successors):
        ring = [centre]
        for _ in range(depth):
            ring = [
                each for node in ring for each in neighbours(node) if each.graph is centre.graph and each not in chosen
            ]
            ring = [node for node in dict.fromkeys(ring) if not constants.is_const(model, node.outputs[0])][
                : limits.PATTERN_NODES // 2 - len(chosen)
            ]
            chosen |= dict.fromkeys(ring)
    return pattern(model, [node for node in model.nodes() if node in chosen])


def pattern(model: Model, nodes: Iterable[ir.Node]) -> str:
    """Each line ends in the node's name and what it gives."""
    printer, lines = Printer(model), []
    for node in nodes:
        call, comment = printer.call(node), f"{walk.title(node)}: {shapes.fact(model, node.outputs[0])}"
        if needs_declaring(model, node):
            call.op, comment = "_", f"{comment}; {call.op}, which `ops` can declare"
        lines.append((f"{printer.results(node)} = {call}", comment))
    return "\n".join(_aligned(lines))


def listing(model: Model) -> Iterator[str]:
    """The whole model, under its own names. A body follows its node, and the functions come last."""
    printer = _Lister(model)
    yield from _aligned(list(printer.lines(model.graph, "")))
    for (domain, name, _), function in model.ir.functions.items():
        yield from ["", f"# function {ops.full_name((domain, name))}"]
        yield from _aligned(list(printer.lines(function.graph, "")))


def needs_declaring(model: Model, node: ir.Node) -> bool:
    return node.domain in ops.STANDARD_DOMAINS and model.op_of(node) is None


def _aligned(lines: Sequence[tuple[str, str]]) -> Iterator[str]:
    width = min(max((len(code) for code, _ in lines), default=0), _COMMENT_COLUMN)
    for code, comment in lines:
        yield (
            f"{code:{width}}  # {' '.join(comment.split())}" if code.strip() else f"{code}# {' '.join(comment.split())}"
        )


class Call(Struct):
    op: str
    operands: list[str]
    keywords: dict[str, str]
    rest: str = ""  # the name after **

    def __str__(self) -> str:
        keywords = (f"{name}={text}" for name, text in self.keywords.items())
        return f"{self.op}({', '.join([*self.operands, *keywords, *([f'**{self.rest}'] if self.rest else [])])})"


class Printer:
    """Gives each tensor a variable that tells its role."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.names: dict[ir.Value, str] = {}
        self.taken = {"_", *CONSTANTS}
        self._numbers = Counter[str]()

    def fresh(self, stem: str) -> str:
        name = stem = re.sub(r"\W+", "_", stem, flags=re.ASCII).strip("_")
        if not stem.isidentifier() or keyword.iskeyword(stem) or ops.history(("", stem)) or stem in classes.TABLE:
            name = stem = f"t_{stem}".strip("_")
        while name in self.taken:
            self._numbers[stem] += 1
            name = f"{stem}{'_' if stem[-1].isdigit() else ''}{self._numbers[stem] + 1}"
        self.taken.add(name)
        return name

    def variable(self, value: ir.Value, role: str) -> str:
        if value not in self.names:
            self.names[value] = self.fresh(role.lower())
        return self.names[value]

    def results(self, node: ir.Node) -> str:
        return ", ".join(self.variable(value, node.op_type) if value.name else "_" for value in node.outputs)

    def call(self, node: ir.Node) -> Call:
        """Settings go by keyword, so that the pattern serves every opset."""
        op, inputs = self.model.op_of(node), walk.given_inputs(node)
        positional = len(inputs)
        if op and op.inputs and not op.inputs[-1].variadic:
            by_keyword = (at for at in range(1, len(inputs)) if inputs[at] is None or self._is_setting(node, op, at))
            positional = next(by_keyword, positional)
        operands = [self.operand(value, _role(node, op, at)) for at, value in enumerate(inputs[:positional])]
        call = Call(_op_name(node), operands, {})
        for name, given in settings.stated(node, op, positional).items():
            if not name.isidentifier() or keyword.iskeyword(name):
                call.rest = "_"
            elif is_tensor(given) and given in self.names:
                call.keywords[name] = self.names[given]
            elif not (op and op.schema) or settings.is_telling(self.model, node, name):
                call.keywords[name] = self._setting(node, name)
        return call

    def operand(self, value: ir.Value | None, role: str) -> str:
        if value is None:
            return "_"
        if value in self.names or not constants.is_const(self.model, value):
            return self.variable(value, "x")
        return self.constant(value, role)

    def constant(self, value: ir.Value, role: str) -> str:
        """One number is written out."""
        fact = shapes.fact(self.model, value)
        if fact.data is not None and len(fact.data) == 1 and len(fact.shape or ()) < 2:
            item = ops.shortest(fact.data[0]) if fact.dtype == ir.DataType.FLOAT else fact.data[0]
            return literal([item] if fact.shape else item) or self.variable(value, role)
        return self.variable(value, role)

    def _is_setting(self, node: ir.Node, op: ops.Op, index: int) -> bool:
        slot = op.input_at(index)
        return (
            slot is not None
            and node.inputs[index] not in self.names
            and node.op_type not in ("Add", "Sub", "Mul", "Div", "Equal")
            and not is_tensor(settings.value_of(self.model, node, slot.name))
        )

    def _setting(self, node: ir.Node, name: str) -> str:
        try:
            found = settings.value_of(self.model, node, name)
        except UndecidedError:
            return "_"
        if (node.op_type, name) == ("Cast", "to") and found in list(ir.DataType):
            found = dtypes.name(ir.DataType(found))
        if is_tensor(found):
            return self.operand(found, name)
        return (array_literal(found) if isinstance(found, np.ndarray) else literal(found)) or "_"


class _Lister(Printer):
    """Each variable is the tensor's name, as far as code can spell that. The comment has the rest."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._new: list[ir.Value] = []  # that the current line has named

    def variable(self, value: ir.Value, role: str) -> str:
        if value not in self.names:
            self.names[value] = self.fresh(str(value.name))
            self._new.append(value)
        return self.names[value]

    def lines(self, graph: ir.Graph, indent: str) -> Iterator[tuple[str, str]]:
        for value in (each for each in graph.inputs if not each.is_initializer()):
            yield indent, f"input {self._described(value)}"
        for node in graph:
            if node.op_type == "Constant" or not node.outputs:
                continue
            self._new = []
            call = self.call(node)
            weights, results = [self._described(value) for value in self._new], self.results(node)
            made = ", ".join(self._described(value, with_variable=False) for value in node.outputs if value.name)
            yield f"{indent}{results} = {call}", "; ".join([f"{node.name}: {made}" if node.name else made, *weights])
            for name, attribute in node.attributes.items():
                if attribute.type == ir.AttributeType.GRAPH and attribute.value is not None:
                    yield indent, f"{name}:"
                    yield from self.lines(attribute.value, f"{indent}    ")
        for value in graph.outputs:
            yield indent, f"output {self._described(value)}"

    def _described(self, value: ir.Value, with_variable: bool = True) -> str:
        variable = self.variable(value, "")
        words = [variable] if with_variable else []
        if variable != value.name:
            words.append(f'"{value.name}"')
        return " ".join([*words, str(shapes.fact(self.model, value))])


def _role(node: ir.Node, op: ops.Op | None, index: int) -> str:
    """Of a constant operand. The schema's word for it may say nothing, as the B of an Add does."""
    slot = op.input_at(index) if op and index else None
    return "k" if node.op_type in classes.ELEMENTWISE else slot.name if slot and not slot.variadic else "w"


def _op_name(node: ir.Node) -> str:
    name = ops.full_name(ops.key_of(node))
    is_plain = all(part.isidentifier() and part.isascii() and not keyword.iskeyword(part) for part in name.split("."))
    return name if is_plain and syntax.is_node_call(ast.parse(f"{name}()", mode="eval").body) else literal(name) or name


def literal(item: object) -> str | None:
    """Of a number, a text, or a short list of them."""
    if isinstance(item, list):
        members = [literal(each) for each in item] if len(item) <= MOST_ITEMS else [None]
        return None if None in members else f"[{', '.join(map(str, members))}]"
    if isinstance(item, str):
        return f'"{item}"' if re.fullmatch(r"[ !#-\[\]-~]*", item) else ascii(item)
    return repr(item) if isinstance(item, int) or (isinstance(item, float) and not math.isnan(item)) else None


def array_literal(array: Array, is_typed: bool = True) -> str | None:
    """Of a small array."""
    if not 0 < array.size <= MOST_ITEMS or array.dtype.kind not in "biuf":
        return None
    shortest = np.vectorize(ops.shortest, otypes=[float])(array) if array.dtype == np.float32 else array
    text = literal(shortest.tolist())
    return f'array({text}, "{dtypes.name(dtypes.of(array))}")' if text and is_typed else text
