"""Name resolution: Python's syntax tree of an expression to our own. It finds every mistake that needs no model."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Sequence

from onnxrecipe.errors import Mistakes, did_you_mean, gist, one_of
from onnxrecipe.lang import arrayfiles, operators, tree
from onnxrecipe.lang.functions import FUNCTIONS
from onnxrecipe.lang.scope import CONSTANTS, Scope
from onnxrecipe.lang.syntax import Source, dotted
from onnxrecipe.lang.tree import Expr, Expression, Symbol
from onnxrecipe.lang.values import NODE_FIELDS
from onnxrecipe.spec import dtypes, ops

_BARE = ("inputs", "outputs")  # functions that may be written without their brackets
_PYTHON_MODULES = ("np", "numpy", "math", "os")  # a call into one of these is a slip of habit, and no op
_SYNTAX_PER_STEP = 4  # parts of a comprehension that count as one step of the budget
_BIT_OPERATORS = "bit operators are not part of the recipe language"


class Resolver:
    """Resolves the code of one source, and collects its mistakes."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.mistakes = Mistakes()
        self._reads: set[Symbol] = set()

    def expression(self, node: ast.expr, scope: Scope, outputs: tree.Outputs | None = None) -> Expression:
        """With `outputs`, `node` is a capitalised call whose value is a list of them."""
        self._reads = set()
        root = (
            self._node_call(node, scope, outputs) if outputs and isinstance(node, ast.Call) else self._any(node, scope)
        )
        return Expression(gist(ast.unparse(node)), self.source.place_of(node), frozenset(self._reads), root)

    def target(self, node: ast.expr, own: dict[str, Symbol]) -> tree.Target:
        """What an assignment or a loop binds. `own` holds the variables of its scope, and gets the new ones."""
        if isinstance(node, ast.Name):
            return own.setdefault(node.id, Symbol(node.id))
        if not isinstance(node, ast.Tuple | ast.List):
            raise self.source.error(node, "only names can be assigned", "Arrays are read-only: compute a new one.")
        star = next((index for index, part in enumerate(node.elts) if isinstance(part, ast.Starred)), None)
        parts = [self.target(part.value if isinstance(part, ast.Starred) else part, own) for part in node.elts]
        return tree.Unpacking(parts, star)

    def _any(self, node: ast.expr, scope: Scope) -> Expr:
        with self.mistakes.catch():
            return self._resolve(node, scope)
        return tree.Literal(None)  # never runs: the mistake stops the load

    def _resolve(self, node: ast.expr, scope: Scope) -> Expr:
        def each(*parts: ast.expr) -> list[Expr]:
            return [self._any(part, scope) for part in parts]

        match node:
            case ast.Constant(value=bytes() | complex()):
                raise self.source.error(node, "bytes and complex numbers are not part of the recipe language")
            case ast.Constant():
                return tree.Literal(node.value)
            case ast.Name():
                return self._name(node, scope)
            case ast.List() | ast.Tuple():
                return self._list(node.elts, scope)
            case ast.Dict():
                keys = [self._any(key, scope) if key else None for key in node.keys]
                return tree.MapOf(list(zip(keys, each(*node.values), strict=True)))
            case ast.JoinedStr():
                return tree.Text(each(*node.values))
            case ast.FormattedValue(format_spec=None, conversion=-1):
                return self._any(node.value, scope)
            case ast.FormattedValue():
                raise self.source.error(node, "an f-string here takes no format: write {value}")
            case ast.BinOp():
                self._check_operator(node)
                return tree.Binary(type(node.op), *each(node.left, node.right))
            case ast.UnaryOp():
                return self._unary(node, scope)
            case ast.BoolOp():
                return tree.Logical(isinstance(node.op, ast.Or), each(*node.values))
            case ast.Compare():
                self._check_type_names(node)
                first, *others = each(node.left, *node.comparators)
                return tree.Comparison(first, list(zip(map(type, node.ops), others, strict=True)))
            case ast.IfExp():
                return tree.Conditional(*each(node.test, node.body, node.orelse))
            case ast.Subscript(slice=ast.Tuple(elts=parts)):
                return tree.Subscript(self._any(node.value, scope), tuple(self._key(part, scope) for part in parts))
            case ast.Subscript():
                return tree.Subscript(self._any(node.value, scope), self._key(node.slice, scope))
            case ast.Attribute():
                return self._field(node, scope)
            case ast.ListComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(node, scope)
            case ast.Call():
                return self._node_call(node, scope, None) if is_node_call(node) else self._function_call(node, scope)
        raise self.source.error(node, f"`{gist(ast.unparse(node))}` is not part of the recipe language")

    def _name(self, node: ast.Name, scope: Scope) -> Expr:
        name = node.id
        if name in scope.variables:
            self._reads.add(scope.variables[name].reference.symbol)
            return scope.variables[name].reference
        if name in scope.recipe_lets:
            return scope.recipe_lets[name]
        if name in scope.params or name in CONSTANTS:
            return tree.Literal(scope.params[name] if name in scope.params else CONSTANTS[name])
        if name in _BARE:
            return tree.FunctionCall(name, tree.ListOf(()), tree.MapOf(()))
        hint = did_you_mean(name, [*scope.variables, *scope.recipe_lets, *scope.params, *_BARE])
        if name == self.source.text:
            hint = f"{hint} Text needs quotes of its own: \"'{name}'\".".strip()
        raise self.source.error(node, f'unknown name "{name}"', f"Call it: {name}(...)." if name in FUNCTIONS else hint)

    def _list(self, members: Sequence[ast.expr], scope: Scope) -> tree.ListOf:
        return tree.ListOf(
            [
                tree.Spread(self._any(each.value, scope)) if isinstance(each, ast.Starred) else self._any(each, scope)
                for each in members
            ]
        )

    def _check_operator(self, node: ast.BinOp) -> None:
        if type(node.op) not in operators.BINARY:
            raise self.source.error(node, _BIT_OPERATORS, "Use `and`, `or` and `not`.")
        if is_node_call(node.left) or is_node_call(node.right):
            message = "an operator computes now, and a node has no value yet"
            raise self.source.error(node, message, "Write Add(a, b) and so on.")

    def _unary(self, node: ast.UnaryOp, scope: Scope) -> Expr:
        operand = self._any(node.operand, scope)
        if isinstance(node.op, ast.Invert):
            raise self.source.error(node, _BIT_OPERATORS, "Use `not`.")
        if isinstance(node.op, ast.Not):
            return tree.Not(operand)
        return operand if isinstance(node.op, ast.UAdd) else tree.Negation(operand)

    def _check_type_names(self, node: ast.Compare) -> None:
        if not isinstance(node.left, ast.Call) or dotted(node.left.func) != "dtype":
            return
        other = node.comparators[0]
        for each in other.elts if isinstance(other, ast.List | ast.Tuple) else [other]:
            text = each.value if isinstance(each, ast.Constant) else None
            if isinstance(text, str) and "(" not in text and text != dtypes.name(dtypes.BY_NAME.get(text)):
                close = dtypes.name(dtypes.BY_NAME[text]) if text in dtypes.BY_NAME else text
                raise self.source.error(each, f'dtype() never gives "{text}"', one_of(close, dtypes.BY_NAME))

    def _key(self, node: ast.expr, scope: Scope) -> Expr | tree.Span:
        if isinstance(node, ast.Slice):
            return tree.Span([self._any(part, scope) if part else None for part in (node.lower, node.upper, node.step)])
        return self._any(node, scope)

    def _field(self, node: ast.Attribute, scope: Scope) -> Expr:
        owner, name, fields = self._any(node.value, scope), node.attr, None
        if isinstance(node.value, ast.Name) and node.value.id in scope.variables:
            fields = scope.variables[node.value.id].fields
        elif isinstance(owner, tree.FunctionCall) and owner.name == "producer":
            fields = NODE_FIELDS
        if name.startswith("_") or (fields is not None and name not in fields):
            text = ast.unparse(node.value)
            hint = f"Write {name}({text})." if name in FUNCTIONS else one_of(name, fields or ())
            raise self.source.error(node, f'`{gist(text)}` has no field "{name}"', hint)
        return tree.Field(owner, name)

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp | ast.DictComp, scope: Scope) -> Expr:
        loops = []
        for loop in node.generators:
            own: dict[str, Symbol] = {}
            source, target = self._any(loop.iter, scope), self.target(loop.target, own)
            scope = scope.plus(own.values())
            loops.append(tree.Loop(target, source, [self._any(test, scope) for test in loop.ifs]))
        cost = 1 + sum(isinstance(inner, ast.expr) for inner in ast.walk(node)) // _SYNTAX_PER_STEP
        if isinstance(node, ast.DictComp):
            return tree.Comprehension(loops, self._any(node.key, scope), self._any(node.value, scope), cost)
        return tree.Comprehension(loops, None, self._any(node.elt, scope), cost)

    def _function_call(self, node: ast.Call, scope: Scope) -> Expr:
        name = dotted(node.func)
        if name == "load":
            return tree.LoadedArray(arrayfiles.load(node, scope, self.source))
        if name is None or name not in FUNCTIONS:
            last = node.func.attr if isinstance(node.func, ast.Attribute) else name or ""
            known = [*FUNCTIONS, "load", *ops.names("")]
            hint = f"Write {last}(...)." if last in FUNCTIONS else did_you_mean(last, known)
            raise self.source.error(node, f'unknown function "{gist(ast.unparse(node.func))}"', hint)
        call = tree.FunctionCall(name, self._list(node.args, scope), self._keywords(node, scope))
        if not any(isinstance(each, ast.Starred) for each in node.args) and all(each.arg for each in node.keywords):
            signature = inspect.signature(FUNCTIONS[name])
            try:
                signature.bind(None, *node.args, **{str(each.arg): None for each in node.keywords})
            except TypeError as error:
                shown = [str(each.replace(annotation=each.empty)) for each in signature.parameters.values()][1:]
                hint = f"It is {name}({', '.join(shown)})."
                raise self.source.error(node, f"wrong call of {name}: {error}", hint) from None
        return call

    def _keywords(self, node: ast.Call, scope: Scope) -> tree.MapOf:
        """Keywords that are written out win over those of `**attrs`."""
        ordered = sorted(node.keywords, key=lambda keyword: keyword.arg is not None)
        names = [keyword.arg for keyword in ordered if keyword.arg]
        if len(set(names)) < len(names):
            raise self.source.error(node, f"the keyword {max(names, key=names.count)} is given twice")
        return tree.MapOf(
            [(tree.Literal(each.arg) if each.arg else None, self._any(each.value, scope)) for each in ordered]
        )

    def _node_call(self, node: ast.Call, scope: Scope, outputs: tree.Outputs | None) -> Expr:
        name, place = str(dotted(node.func)), self.source.place_of(node)
        if name.partition(".")[0] in scope.variables and "." in name:
            raise self.source.error(node, f'unknown function "{name}"', "Values have no methods.")
        if not scope.builds:
            message = f"{name}(...) makes a node, which this block cannot do"
            raise self.source.error(node, message, did_you_mean(name, FUNCTIONS))
        arguments, keywords = self._list(node.args, scope), self._keywords(node, scope)
        if name in scope.variables:
            return tree.NodeCall(scope.variables[name].reference, arguments, keywords, place, outputs)
        key = scope.op(name, place)
        scope.check_call([key], node, self.source)
        return tree.NodeCall(key, arguments, keywords, place, outputs)


def is_node_call(node: ast.expr) -> bool:
    """Whether this is a capitalised call, or one into a domain."""
    name = dotted(node.func) if isinstance(node, ast.Call) else None
    if name is None:
        return False
    domain, _, last = name.rpartition(".")
    is_foreign = bool(domain) and domain not in _PYTHON_MODULES and last not in FUNCTIONS and not last.startswith("_")
    return last[0].isupper() or is_foreign
