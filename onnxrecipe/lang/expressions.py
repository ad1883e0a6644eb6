"""Compiles Python syntax into closures of our own. Nothing reaches `eval`, or an attribute of a Python object."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnxrecipe.errors import Error, FitError, InputError, Mistakes, Place, did_you_mean, gist, one_of
from onnxrecipe.graph import facts, ops
from onnxrecipe.lang import arrayfiles, operators
from onnxrecipe.lang.env import AbsentError, Env
from onnxrecipe.lang.functions import CONSTANTS, FUNCTIONS
from onnxrecipe.lang.source import Scope, Source, dotted
from onnxrecipe.lang.views import NODE_FIELDS

Run = Callable[[Env], Any]
Assign = Callable[[Env, Any], None]

_BARE = ("inputs", "outputs")  # functions that may be written without their brackets
_YAML_WORDS = {"true": True, "false": False, "null": None}
# What Python and numpy raise when code gives an operator or a function the wrong thing.
_MISUSE = (TypeError, ValueError, ArithmeticError, LookupError, AttributeError, RecursionError, MemoryError)


@dataclass(frozen=True)
class Expression:
    text: str
    place: Place
    reads: frozenset[str]
    run: Run = field(repr=False)

    def __call__(self, env: Env) -> Any:
        try:
            return self.run(env)
        except Error as error:
            error.place = error.place or self.place
            raise
        except _MISUSE as error:
            raise FitError(f"cannot compute `{self.text}`: {gist(error)}", self.place) from None


class Compiler:
    """Compiles the code of one source, and collects its mistakes."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.mistakes = Mistakes()
        self._reads: set[str] = set()

    def expression(self, node: ast.expr, scope: Scope) -> Expression:
        return self.finish(node, self.compile(node, scope))

    def finish(self, node: ast.expr, run: Run) -> Expression:
        """Wrap up what has been compiled since the last call."""
        reads, self._reads = frozenset(self._reads), set()
        return Expression(gist(ast.unparse(node)), self.source.place_of(node), reads, run)

    def compile(self, node: ast.expr, scope: Scope) -> Run:
        with self.mistakes.catch():
            method = getattr(self, f"_{type(node).__name__.lower()}", None)
            if method is None:
                raise self.source.error(node, f"`{gist(ast.unparse(node))}` is not part of the recipe language")
            run: Run = method(node, scope)
            return run
        return lambda env: None  # never runs: the mistake stops the load

    def target(self, node: ast.expr) -> tuple[list[str], Assign]:
        """The names that an assignment or a loop binds, and how."""
        if isinstance(node, ast.Name):
            return [node.id], lambda env, value: env.variables.__setitem__(node.id, value)
        if not isinstance(node, ast.Tuple | ast.List):
            raise self.source.error(node, "only names can be assigned", "Arrays are read-only: compute a new one.")
        star = next((i for i, part in enumerate(node.elts) if isinstance(part, ast.Starred)), None)
        parts = [self.target(part.value if isinstance(part, ast.Starred) else part) for part in node.elts]

        def assign(env: Env, value: Any) -> None:
            members = operators.items(env, value)
            if star is not None and len(members) >= len(parts) - 1:
                end = len(members) - (len(parts) - star - 1)
                members = [*members[:star], members[star:end], *members[end:]]
            if len(members) != len(parts):
                raise AbsentError(f"{len(members)} values cannot be given to {len(parts)} names")
            for (_, inner), member in zip(parts, members, strict=True):
                inner(env, member)

        return [name for names, _ in parts for name in names], assign

    def _constant(self, node: ast.Constant, scope: Scope) -> Run:
        value = node.value
        if isinstance(value, bytes | complex):
            raise self.source.error(node, "bytes and complex numbers are not part of the recipe language")
        return lambda env: value

    def _name(self, node: ast.Name, scope: Scope) -> Run:
        name = node.id
        if name in scope.names:
            self._reads.add(name)
            return lambda env: env.variables[name]
        if name in scope.shorthands:
            return scope.shorthands[name]
        fixed = {**CONSTANTS, **_YAML_WORDS, **scope.params}
        if name in fixed:
            value = fixed[name]
            return lambda env: value
        if name in _BARE:
            return FUNCTIONS[name]
        hint = did_you_mean(name, [*scope.names, *scope.shorthands, *scope.params, *_BARE])
        if name == self.source.text:
            hint = f"{hint} Text needs quotes of its own: \"'{name}'\".".strip()
        raise self.source.error(node, f'unknown name "{name}"', f"Call it: {name}(...)." if name in FUNCTIONS else hint)

    def _list(self, node: ast.List | ast.Tuple, scope: Scope) -> Run:
        members = self._spread(node.elts, scope)
        return lambda env: env.made(members(env))

    _tuple = _list

    def _spread(self, nodes: Sequence[ast.expr], scope: Scope) -> Callable[[Env], list[Any]]:
        stars = [isinstance(node, ast.Starred) for node in nodes]
        runs = [self.compile(node.value if isinstance(node, ast.Starred) else node, scope) for node in nodes]
        if not any(stars):
            return lambda env: [run(env) for run in runs]
        pairs = list(zip(stars, runs, strict=True))
        return lambda env: [
            item for star, run in pairs for item in (env.made(operators.items(env, run(env))) if star else [run(env)])
        ]

    def _dict(self, node: ast.Dict, scope: Scope) -> Run:
        keys = [self.compile(key, scope) if key else None for key in node.keys]
        return self._merged(keys, [self.compile(value, scope) for value in node.values], charge=True)

    @staticmethod
    def _merged(keys: Sequence[Run | None], values: Sequence[Run], charge: bool = False) -> Run:
        """A map from keys and values. A value without a key is a map to merge in."""

        def run(env: Env) -> Any:
            result: dict[Any, Any] = {}
            for key, value in zip(keys, values, strict=True):
                result |= {key(env): value(env)} if key else {**value(env)}
            return env.made(result) if charge else result

        return run

    def _joinedstr(self, node: ast.JoinedStr, scope: Scope) -> Run:
        parts = [self.compile(part, scope) for part in node.values]
        return lambda env: FUNCTIONS["join"](env, env.made([part(env) for part in parts]), "")

    def _formattedvalue(self, node: ast.FormattedValue, scope: Scope) -> Run:
        if node.format_spec or node.conversion != -1:
            raise self.source.error(node, "an f-string here takes no format: write {value}")
        return self.compile(node.value, scope)

    def _binop(self, node: ast.BinOp, scope: Scope) -> Run:
        kind = type(node.op)
        if kind not in operators.BINARY:
            raise self.source.error(
                node, "bit operators are not part of the recipe language", "Use `and`, `or` and `not`."
            )
        if any(map(is_node_call, (node.left, node.right))):
            raise self.source.error(
                node, "an operator computes now, and a node has no value yet", "Write Add(a, b) and so on."
            )
        left, right = self.compile(node.left, scope), self.compile(node.right, scope)
        return lambda env: operators.binary(env, kind, left(env), right(env))

    def _unaryop(self, node: ast.UnaryOp, scope: Scope) -> Run:
        operand = self.compile(node.operand, scope)
        if isinstance(node.op, ast.Not):
            return lambda env: not operators.truth(env, operand(env))
        if isinstance(node.op, ast.Invert):
            raise self.source.error(node, "bit operators are not part of the recipe language", "Use `not`.")
        return operand if isinstance(node.op, ast.UAdd) else lambda env: operators.negate(env, operand(env))

    def _boolop(self, node: ast.BoolOp, scope: Scope) -> Run:
        *firsts, last = (self.compile(value, scope) for value in node.values)
        decisive = isinstance(node.op, ast.Or)

        def run(env: Env) -> Any:
            for first in firsts:
                if operators.truth(env, value := first(env)) == decisive:
                    return value
            return last(env)

        return run

    def _compare(self, node: ast.Compare, scope: Scope) -> Run:
        if isinstance(node.left, ast.Call) and dotted(node.left.func) == "dtype":
            self._check_type_names(node.comparators[0])
        first = self.compile(node.left, scope)
        links = [(type(op), self.compile(right, scope)) for op, right in zip(node.ops, node.comparators, strict=True)]

        def run(env: Env) -> Any:
            left, result = first(env), True
            for kind, following in links:
                if not operators.truth(env, result):
                    return False
                right = following(env)
                left, result = right, operators.compare(env, kind, left, right)
            return result

        return run

    def _check_type_names(self, node: ast.expr) -> None:
        for each in node.elts if isinstance(node, ast.List | ast.Tuple) else [node]:
            text = each.value if isinstance(each, ast.Constant) else None
            if isinstance(text, str) and "(" not in text and text != facts.dtype_name(facts.DTYPES.get(text)):
                close = facts.dtype_name(facts.DTYPES[text]) if text in facts.DTYPES else text
                raise self.source.error(each, f'dtype() never gives "{text}"', one_of(close, facts.DTYPES))

    def _ifexp(self, node: ast.IfExp, scope: Scope) -> Run:
        test, body, other = (self.compile(part, scope) for part in (node.test, node.body, node.orelse))
        return lambda env: body(env) if operators.truth(env, test(env)) else other(env)

    def _subscript(self, node: ast.Subscript, scope: Scope) -> Run:
        container = self.compile(node.value, scope)
        if isinstance(node.slice, ast.Tuple):
            parts = [self.compile(part, scope) for part in node.slice.elts]
            return lambda env: operators.index(env, container(env), tuple(part(env) for part in parts))
        key = self.compile(node.slice, scope)
        return lambda env: operators.index(env, container(env), key(env))

    def _slice(self, node: ast.Slice, scope: Scope) -> Run:
        parts = [part and self.compile(part, scope) for part in (node.lower, node.upper, node.step)]
        return lambda env: slice(*(part and operators.integer(env, part(env)) for part in parts))

    def _attribute(self, node: ast.Attribute, scope: Scope) -> Run:
        base, name = self.compile(node.value, scope), node.attr
        fields = scope.names.get(node.value.id) if isinstance(node.value, ast.Name) else None
        if isinstance(node.value, ast.Call):
            fields = NODE_FIELDS if dotted(node.value.func) == "producer" else fields
        if name.startswith("_") or (fields is not None and name not in fields):
            owner = ast.unparse(node.value)
            hint = f"Write {name}({owner})." if name in FUNCTIONS else one_of(name, fields or ())
            raise self.source.error(node, f'`{gist(owner)}` has no field "{name}"', hint)
        return lambda env: operators.field(base(env), name)

    def _listcomp(self, node: ast.ListComp | ast.GeneratorExp | ast.DictComp, scope: Scope) -> Run:
        loops = []
        for loop in node.generators:
            source = self.compile(loop.iter, scope)
            names, assign = self.target(loop.target)
            scope = scope.plus(names)
            loops.append((source, assign, [self.compile(test, scope) for test in loop.ifs]))
        parts = [
            self.compile(part, scope)
            for part in ([node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt])
        ]
        cost = 1 + sum(isinstance(inner, ast.expr) for inner in ast.walk(node)) // 4

        def rounds(env: Env, depth: int) -> Iterator[list[Any]]:
            if depth == len(loops):
                yield [part(env) for part in parts]
                return
            source, assign, tests = loops[depth]
            for member in operators.items(env, source(env)):
                env.budget.spend(cost)
                assign(env, member)
                if all(operators.truth(env, test(env)) for test in tests):
                    yield from rounds(env, depth + 1)

        if isinstance(node, ast.DictComp):
            return lambda env: env.made({row[0]: row[1] for row in rounds(env.child({}), 0)})
        return lambda env: env.made([row[0] for row in rounds(env.child({}), 0)])

    _generatorexp = _dictcomp = _listcomp

    def _call(self, node: ast.Call, scope: Scope) -> Run:
        if is_node_call(node):
            build = self.node_call(node, scope)
            return lambda env: build(env, None)[0]
        name = dotted(node.func)
        if name == "load":
            array = arrayfiles.load(node, scope, self.source)
            return lambda env: arrayfiles.granted(env, array)
        if name not in FUNCTIONS:
            last = node.func.attr if isinstance(node.func, ast.Attribute) else name or ""
            hint = (
                f"Write {last}(...)." if last in FUNCTIONS else did_you_mean(last, [*FUNCTIONS, "load", *ops.names("")])
            )
            raise self.source.error(node, f'unknown function "{gist(ast.unparse(node.func))}"', hint)
        body = FUNCTIONS[name]
        arguments, keywords = self._spread(node.args, scope), self._keywords(node, scope)
        if not any(isinstance(each, ast.Starred) for each in node.args) and all(each.arg for each in node.keywords):
            try:
                inspect.signature(body).bind(None, *node.args, **{str(each.arg): None for each in node.keywords})
            except TypeError as error:
                raise self.source.error(node, f"wrong call of {name}: {error}", f"It is {signature(name)}.") from None
        return lambda env: env.made(body(env, *arguments(env), **keywords(env)))

    def _keywords(self, node: ast.Call, scope: Scope) -> Run:
        """Keywords that are written out win over those of `**attrs`."""
        ordered = sorted(node.keywords, key=lambda keyword: keyword.arg is not None)
        names = [keyword.arg for keyword in ordered if keyword.arg]
        if len(set(names)) < len(names):
            raise self.source.error(node, f"the keyword {max(names, key=names.count)} is given twice")
        keys = [self._constant(ast.Constant(each.arg), scope) if each.arg else None for each in ordered]
        return self._merged(keys, [self.compile(keyword.value, scope) for keyword in ordered])

    def node_call(self, node: ast.Call, scope: Scope) -> Callable[[Env, int | None], Sequence[Any]]:
        """Compile a capitalised call. It is run with the number of outputs that are wanted, if that is known."""
        name = str(dotted(node.func))
        if name.partition(".")[0] in scope.names and "." in name:
            raise self.source.error(node, f'unknown function "{name}"', "Values have no methods.")
        if not scope.builds:
            raise self.source.error(
                node, f"{name}(...) makes a node, which this block cannot do", did_you_mean(name, FUNCTIONS)
            )
        arguments, keywords = self._spread(node.args, scope), self._keywords(node, scope)
        key = None
        if name not in scope.names:  # otherwise the pattern captured an op under this name
            key = scope.op(name, self.source.place_of(node))
            scope.check_call([key], node, self.source)
        place = self.source.place_of(node)

        def build(env: Env, outputs: int | None) -> Sequence[Any]:
            assert env.fragment is not None
            env.budget.spend(100)
            which, operands, given = key or ops.parse_name(env.variables[name]), arguments(env), keywords(env)
            op = env.model.op(which)
            needed = sum(not slot.optional for slot in op.outputs) if op else 1
            parts = given.get("num_outputs") or len(given["split"] if isinstance(given.get("split"), list) else ())
            count = max(outputs or operators.integer(env, parts), needed, 1)
            env.budget.spend(10 * count)
            try:
                return env.fragment.add(which, [_read_inside(env, item) for item in operands], given, count)
            except Error as error:
                error.place = error.place or place
                raise

        return build


def _read_inside(env: Env, item: Any) -> Any:
    """A list that holds arrays or constants, as one array."""
    nested = isinstance(item, list) and not all(isinstance(each, int | float | str) for each in item)
    return env.array(item) if nested and not any(isinstance(each, list) for each in item) else item


def is_node_call(node: ast.expr) -> bool:
    """Whether this is a capitalised call, or one into a domain."""
    name = dotted(node.func) if isinstance(node, ast.Call) else None
    if name is None:
        return False
    domain, _, last = name.rpartition(".")
    return last[0].isupper() or (
        bool(domain)
        and domain not in ("np", "numpy", "math", "os")
        and last not in FUNCTIONS
        and not last.startswith("_")
    )


def signature(name: str) -> str:
    parameters = list(inspect.signature(FUNCTIONS[name]).parameters.values())[1:]
    return f"{name}({', '.join(str(each.replace(annotation=each.empty)) for each in parameters)})"


def conditions(source: Source, scope: Scope) -> list[Expression]:
    """One expression for each line of a block."""
    compiler, found = Compiler(source), []
    for statement in source.parse():
        if isinstance(statement, ast.Expr):
            found.append(compiler.expression(statement.value, scope))
        else:
            hint = "To compare, write ==." if isinstance(statement, ast.Assign) else ""
            compiler.mistakes.add(source.error(statement, "an expression is needed here", hint))
    compiler.mistakes.raise_all()
    return found


def expression(source: Source, scope: Scope) -> Expression:
    found = conditions(source, scope)
    if len(found) != 1:
        raise InputError(f"one expression is needed here, not {len(found)}", source.place)
    return found[0]
