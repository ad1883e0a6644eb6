"""A block of code with its place in the recipe, and Python's syntax tree of it."""

from __future__ import annotations

import ast
import inspect
import io
import re
import sys
import tokenize
import warnings
from collections.abc import Container
from functools import cached_property
from typing import TypeGuard

from msgspec import Struct

from onnxrecipe import limits
from onnxrecipe.errors import InputError, Place
from onnxrecipe.lang.functions import FUNCTIONS

_BRACKETS = (("(", ")"), ("[", "]"), ("{", "}"))
_PYTHON_MODULES = ("np", "numpy", "math", "os")  # a call into one of these is a slip of habit, and no op
_IN_BRACES = "In the braces of an f-string, use the other kind of quotes, and no backslash or line break."
_SYNTAX_PER_STEP = 4  # parts of an expression that count as one step of the budget


class Source(Struct, frozen=True, dict=True):
    text: str
    place: Place  # of the first character; every line begins in this column

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    def place_of(self, node: ast.AST) -> Place:
        line = getattr(node, "lineno", 1)
        before = self._lines[line - 1].encode()[: getattr(node, "col_offset", 0)]
        return self.place.moved(line - 1, len(before.decode()))

    def error(self, node: ast.AST, message: str, hint: str = "") -> InputError:
        return InputError(message, self.place_of(node), hint=hint)

    def parse(self, lower_case_ops: Container[str] = ()) -> list[ast.stmt]:
        """A call of one of those ops comes back in quotes, as any op may be written."""
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(self.text)
        except SyntaxError as error:
            place = self.place.moved((error.lineno or 1) - 1, max(error.offset or 1, 1) - 1)
            raise InputError(f"this is not valid code: {error.msg}", place, hint=self._syntax_hint(error.msg)) from None
        except (RecursionError, MemoryError, ValueError):
            raise InputError("this code is nested too deeply, or is not text", self.place) from None
        level: list[ast.AST] = [tree]
        for _ in range(limits.NESTING):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise InputError(f"this code is nested more than {limits.NESTING} deep", self.place)
        self._require_portable_quotes()
        for node in ast.walk(tree) if lower_case_ops else ():
            if isinstance(node, ast.Call) and (name := dotted(node.func)) in lower_case_ops:
                node.func = ast.copy_location(ast.Constant(name), node.func)
        return tree.body

    def _require_portable_quotes(self) -> None:
        """From Python 3.12 on, the braces of an f-string take what 3.11 refuses. A recipe has to run on both."""
        if sys.version_info < (3, 12) or not re.search("[fF][rR]?[\"']", self.text):
            return
        quotes: list[str] = []  # of the f-strings that are open
        for token in tokenize.generate_tokens(io.StringIO(self.text).readline):
            kind, text = tokenize.tok_name[token.type], token.string
            if kind == "FSTRING_END":
                quotes.pop()
            elif quotes and kind != "FSTRING_MIDDLE":
                breaks_line = kind == "NL" and any(len(quote) == 1 for quote in quotes)
                if breaks_line or kind == "COMMENT" or any(sign in text for sign in (*quotes, "\\")):
                    place = self.place.moved(token.start[0] - 1, token.start[1])
                    raise InputError("this is not valid code in Python 3.11", place, hint=_IN_BRACES)
            if kind == "FSTRING_START":
                quotes.append(text.lstrip("fFrR"))

    def signature(self, arguments: ast.arguments) -> inspect.Signature:
        """Of a definition or a lambda. Its defaults are syntax."""
        if odd := next(filter(None, [arguments.vararg, arguments.kwarg, *arguments.kwonlyargs]), None):
            raise self.error(odd, "parameters here are plain names", "Pass a list or a map as one argument.")
        names = [*arguments.posonlyargs, *arguments.args]
        defaults = [*[inspect.Parameter.empty] * (len(names) - len(arguments.defaults)), *arguments.defaults]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        try:
            pairs = zip(names, defaults, strict=True)
            return inspect.Signature([inspect.Parameter(each.arg, kind, default=default) for each, default in pairs])
        except ValueError:
            raise self.error(names[-1], "two parameters have one name") from None

    def _syntax_hint(self, message: str) -> str:
        if "f-string" in message:
            return _IN_BRACES
        if "\n" not in self.text.strip() and any(self.text.count(a) != self.text.count(b) for a, b in _BRACKETS):
            return (
                "In [...] and {...}, YAML splits text at each comma. Quote the expression, or write it in block style."
            )
        return "In code, a parameter is written without its $." if "$" in self.text else ""


def dotted(node: ast.expr) -> str | None:
    """`com.microsoft.Gelu` as text; None for anything but names and dots, or an op in quotes."""
    if _is_quoted(node):
        return str(node.value)
    if isinstance(node, ast.Attribute):
        base = None if _is_quoted(node.value) else dotted(node.value)
        return base and f"{base}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _is_quoted(node: ast.expr) -> TypeGuard[ast.Constant]:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def is_node_call(node: ast.expr) -> bool:
    """Whether this is a capitalised call, one into a domain, or one of an op in quotes."""
    if isinstance(node, ast.Call) and _is_quoted(node.func):
        return True
    name = dotted(node.func) if isinstance(node, ast.Call) else None
    if name is None:
        return False
    domain, _, last = name.rpartition(".")
    is_foreign = bool(domain) and domain not in _PYTHON_MODULES and last not in FUNCTIONS and not last.startswith("_")
    return last[0].isupper() or is_foreign


def is_node_pattern(node: ast.AST) -> TypeGuard[ast.Call]:
    """As `is_node_call`; a pattern may also leave the op open, or capture it."""
    if not isinstance(node, ast.Call):
        return False
    return is_node_call(node) or isinstance(node.func, ast.BinOp | ast.NamedExpr) or dotted(node.func) == "_"


def spreads(call: ast.Call) -> bool:
    """Whether it has a * or a **."""
    return any(isinstance(each, ast.Starred) for each in call.args) or not all(each.arg for each in call.keywords)


def cost(node: ast.AST) -> int:
    """Of running it once, in steps of the budget."""
    return 1 + sum(isinstance(inner, ast.expr) for inner in ast.walk(node)) // _SYNTAX_PER_STEP


def message_of(statement: ast.Assert, source: Source) -> str:
    if statement.msg is None:
        return ""
    if not isinstance(statement.msg, ast.Constant) or not isinstance(statement.msg.value, str):
        raise source.error(statement.msg, "the message of an `assert` is plain text in quotes")
    return statement.msg.value


def without_docstring(definition: ast.FunctionDef) -> list[ast.stmt]:
    return definition.body[ast.get_docstring(definition) is not None :]


def telling_parts(node: ast.expr) -> list[ast.expr]:
    """The parts of a condition whose values show why it is false."""
    if isinstance(node, ast.BoolOp):
        return [part for value in node.values for part in telling_parts(value)]
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        is_list = isinstance(node.operand, ast.ListComp | ast.Name) or _called(node.operand) in ("nodes", "consumers")
        return [node.operand] if is_list else telling_parts(node.operand)
    if isinstance(node, ast.Compare):
        sides = (node.left, *node.comparators)
        return [side for side in sides if any(isinstance(each, ast.Name) for each in ast.walk(side))]
    if isinstance(node, ast.Call) and dotted(node.func) == "is_const" and len(node.args) > 1:
        return [ast.copy_location(ast.Call(node.func, [argument], []), node) for argument in node.args]
    if isinstance(node, ast.Call) and dotted(node.func) in ("all", "any"):
        lists = [argument for argument in node.args if isinstance(argument, ast.Name)]
        return [*lists, *(part for argument in node.args for part in telling_parts(argument))]
    if isinstance(node, ast.Call) and dotted(node.func) in ("same", "isclose", "is_static"):
        return [argument for argument in node.args if not isinstance(argument, ast.Constant | ast.Starred)]
    if _called(node) == "is_finite":
        return [node]
    return []


def offenders(node: ast.expr) -> ast.expr | None:
    """For `all([test for x in xs])` and `not any([...])`: the list of those x that make it false."""
    match node:
        case ast.Call(func=ast.Name("all"), args=[ast.ListComp() | ast.GeneratorExp() as tests]):
            offends: ast.expr = ast.copy_location(ast.UnaryOp(ast.Not(), tests.elt), tests.elt)
        case ast.UnaryOp(
            ast.Not(), ast.Call(func=ast.Name("any"), args=[ast.ListComp() | ast.GeneratorExp() as tests])
        ):
            offends = tests.elt
        case _:
            return None
    *outer, last = tests.generators
    if not isinstance(last.target, ast.Name):
        return None
    loops = [*outer, ast.comprehension(last.target, last.iter, [*last.ifs, offends], last.is_async)]
    return ast.copy_location(ast.ListComp(ast.copy_location(ast.Name(last.target.id), last.target), loops), tests)


def _called(node: ast.expr) -> str | None:
    return dotted(node.func) if isinstance(node, ast.Call) else None
