"""Name resolution: Python's syntax tree of an expression to our own. It finds every mistake that needs no model."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Sequence

from msgspec.structs import replace

from onnxrecipe.errors import InputError, Mistakes, did_you_mean, gist, one_of
from onnxrecipe.lang import datafiles, operators, shape_patterns, syntax, tree
from onnxrecipe.lang.functions import FUNCTIONS, interface
from onnxrecipe.lang.scope import CONSTANTS, Definition, Scope, members_of
from onnxrecipe.lang.syntax import Source, dotted, is_node_call
from onnxrecipe.lang.tree import Expr, Expression, Guard, Routine, Symbol
from onnxrecipe.lang.values import NODE_FIELDS
from onnxrecipe.spec import dtypes, ops

_BARE = ("inputs", "outputs")  # functions that may be written without their brackets
_BIT_OPERATORS = "bit operators are not part of the recipe language"


class Resolver:
    """Resolves the code of one source, and collects its mistakes."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.mistakes = Mistakes()
        self.reads: set[Symbol] = set()  # by all that it has resolved
        self.calls: set[str] = set()  # likewise: the names of functions

    def expression(self, node: ast.expr, scope: Scope, outputs: tree.Outputs | None = None) -> Expression:
        """With `outputs`, `node` is a capitalised call whose value is a list of them."""
        earlier, self.reads = self.reads, set()
        root = self._any(node, scope)
        if outputs and isinstance(root, tree.NodeCall | tree.RoutineCall):
            root = replace(root, outputs=outputs)
        own, self.reads = frozenset(self.reads), earlier
        self.reads |= own
        return Expression(gist(ast.unparse(node)), self.source.place_of(node), own, root)

    def guard(self, node: ast.expr, scope: Scope, message: str = "") -> Guard:
        test = self.expression(node, scope)
        parts, offenders = [self.expression(part, scope) for part in syntax.telling_parts(node)], syntax.offenders(node)
        return Guard(test, parts, message, self.expression(offenders, scope) if offenders else None)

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

        if scope.spells_patterns:
            node = self._as_built(node, scope)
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
            case ast.FormattedValue(format_spec=ast.expr() as spec, conversion=-1):
                return tree.FunctionCall("format", self._list([node.value, spec], scope), tree.MapOf(()))
            case ast.FormattedValue():
                raise self.source.error(node, "an f-string here takes no ! and no =: write {value} or {value:.3f}")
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
            case ast.Call(func=ast.Name(id=name)) if name in scope.definitions and not is_captured_op(name, scope):
                return self._definition_call(node, scope.definitions[name], scope)
            case ast.Call():
                return self._node_call(node, scope) if is_node_call(node) else self._function_call(node, scope)
            case ast.Lambda():
                raise self.source.error(node, "a lambda is only for the body of a node, such as an If's then_branch")
        raise self.source.error(node, f"`{gist(ast.unparse(node))}` is not part of the recipe language")

    def _as_built(self, node: ast.expr, scope: Scope) -> ast.expr:
        """What the syntax of a pattern stands for when it is built: the first and plainest of what it would match."""
        match node:
            case ast.BinOp(op=ast.BitOr(), left=first):
                return self._as_built(first, scope)
            case ast.Call(func=ast.BinOp(op=ast.BitOr(), left=first)):
                return self._as_built(ast.copy_location(ast.Call(first, node.args, node.keywords), node), scope)
            case ast.Call(
                func=ast.Name(id="approx" | "optional" | "through" | "normal" | "named" as name), args=[first, *_]
            ):
                is_wrapper = name not in scope.definitions and (name != "normal" or syntax.is_node_pattern(first))
                return self._as_built(first, scope) if is_wrapper else node
            case ast.Name(id="_") | ast.Call(func=ast.NamedExpr() | ast.Name(id="_" | "each")):
                if "_" not in scope.variables or not isinstance(node, ast.Name):
                    message = f"`{gist(ast.unparse(node))}` matches many things, so it cannot be built"
                    raise self.source.error(node, message, "Make it a parameter of the definition.")
        return node

    def _name(self, node: ast.Name, scope: Scope) -> Expr:
        name = node.id
        if name in scope.variables:
            self.reads.add(scope.variables[name].reference.symbol)
            return scope.variables[name].reference
        if name in scope.recipe_lets:
            return scope.recipe_lets[name]
        if name in scope.params or name in CONSTANTS:
            return tree.Literal(scope.params[name] if name in scope.params else CONSTANTS[name])
        if name in _BARE:
            return tree.FunctionCall(name, tree.ListOf(()), tree.MapOf(()))
        if name not in scope.definitions and (members := members_of(name)):
            return tree.Literal(members)
        hint = did_you_mean(name, [*scope.variables, *scope.recipe_lets, *scope.params, *_BARE])
        if name == self.source.text:
            hint = f"{hint} Text needs quotes of its own: \"'{name}'\".".strip()
        if name in FUNCTIONS or name in scope.definitions:
            hint = f"Call it: {name}(...)."
        raise self.source.error(node, f'unknown name "{name}"', hint)

    def _list(self, members: Sequence[ast.expr], scope: Scope) -> tree.ListOf:
        return tree.ListOf(
            [
                tree.Spread(self._any(each.value, scope)) if isinstance(each, ast.Starred) else self._any(each, scope)
                for each in members
            ]
        )

    def _check_operator(self, node: ast.BinOp) -> None:
        if type(node.op) not in operators.BINARY:
            raise self.source.error(node, _BIT_OPERATORS, "Use `and`, `or` and `not`; for nodes, And, Or and Not.")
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
        cost = syntax.cost(node)
        if isinstance(node, ast.DictComp):
            return tree.Comprehension(loops, self._any(node.key, scope), self._any(node.value, scope), cost)
        return tree.Comprehension(loops, None, self._any(node.elt, scope), cost)

    def _function_call(self, node: ast.Call, scope: Scope) -> Expr:
        name = dotted(node.func)
        if name == "load":
            return tree.Loaded(datafiles.load(node, scope, self.source))
        if name == "matches" and len(node.args) == 2 and shape_patterns.is_one(node.args[1]):
            return self.fitting(node.args[0], node.args[1], scope, is_required=False)
        if name == "matches" and scope.matches:
            if len(node.args) != 2 or node.keywords or syntax.spreads(node):
                raise self.source.error(node, "matches takes a tensor and a pattern, as in matches(x, Relu(_))")
            test = scope.matches(self._any(node.args[0], scope), node.args[1], self.source, scope)
            self.reads.update(each.symbol for each in test.given.values() if isinstance(each, tree.Name))
            return test
        if name is None or name not in FUNCTIONS:
            last = node.func.attr if isinstance(node.func, ast.Attribute) else name or ""
            known = [*FUNCTIONS, "load", "matches", *scope.definitions, *ops.names("")]
            hint = f"Write {last}(...)." if last in FUNCTIONS else did_you_mean(last, known)
            hint += " An op of that spelling is declared under `ops`." if last != last.lower() else ""
            raise self.source.error(node, f'unknown function "{gist(ast.unparse(node.func))}"', hint.strip())
        if name in interface.NAMES and not scope.builds:
            raise self.source.error(node, f"{name} changes the model, which only code that builds nodes can do")
        self.calls.add(name)
        call = tree.FunctionCall(name, self._list(node.args, scope), self._keywords(node.keywords, scope))
        if not syntax.spreads(node):
            signature = inspect.signature(FUNCTIONS[name])
            try:
                signature.bind(None, *node.args, **{str(each.arg): None for each in node.keywords})
            except TypeError as error:
                shown = [str(each.replace(annotation=each.empty)) for each in signature.parameters.values()][1:]
                hint = f"It is {name}({', '.join(shown)})."
                raise self.source.error(node, f"wrong call of {name}: {error}", hint) from None
        return call

    def fitting(self, subject: ast.expr, pattern: ast.expr, scope: Scope, is_required: bool) -> tree.Fitting:
        def is_free(name: str) -> bool:
            return not any(name in names for names in (scope.variables, scope.recipe_lets, scope.params, CONSTANTS))

        shapes = shape_patterns.resolve(pattern, self.source, is_free, lambda part: self._any(part, scope))
        return tree.Fitting(self._any(subject, scope), shapes, gist(ast.unparse(pattern)), is_required)

    def _keywords(self, keywords: Sequence[ast.keyword], scope: Scope) -> tree.MapOf:
        """Keywords that are written out win over those of `**attrs`."""
        ordered = sorted(keywords, key=lambda keyword: keyword.arg is not None)
        names = [keyword.arg for keyword in ordered if keyword.arg]
        if len(set(names)) < len(names):
            raise self.source.error(ordered[0], f"the keyword {max(names, key=names.count)} is given twice")
        return tree.MapOf(
            [(tree.Literal(each.arg) if each.arg else None, self._any(each.value, scope)) for each in ordered]
        )

    def _require_builds(self, node: ast.expr, name: str, scope: Scope) -> None:
        if not scope.builds:
            message = f"{name}(...) makes a node, which this block cannot do"
            raise self.source.error(node, message, did_you_mean(name, FUNCTIONS))

    def _definition_call(self, node: ast.Call, definition: Definition, scope: Scope) -> Expr:
        if definition.has_nodes:
            self._require_builds(node, definition.name, scope)
        arguments, keywords = self._list(node.args, scope), self._keywords(node.keywords, scope)
        if not syntax.spreads(node):
            definition.bind(node, self.source)
        return tree.RoutineCall(self._routine(node, definition), arguments, keywords, self.source.place_of(node))

    def _routine(self, use: ast.expr, definition: Definition) -> Routine:
        try:
            routine = definition.routine()
        except InputError as error:
            for each in (error, *error.others):
                each.place = each.place and each.place.within(definition.name, self.source.place_of(use))
            raise
        self.reads |= routine.reads
        self.calls |= routine.calls
        return routine

    def _node_call(self, node: ast.Call, scope: Scope) -> Expr:
        name, place = str(dotted(node.func)), self.source.place_of(node)
        if name.partition(".")[0] in scope.variables and "." in name:
            raise self.source.error(node, f'unknown function "{name}"', "Values have no methods.")
        self._require_builds(node, name, scope)
        bodies = {each.arg: body for each in node.keywords if each.arg and (body := self._body(each.value, scope))}
        arguments = self._list(node.args, scope)
        keywords = self._keywords([each for each in node.keywords if each.arg not in bodies], scope)
        if name in scope.variables:
            return tree.NodeCall(scope.variables[name].reference, arguments, keywords, place, bodies=bodies)
        key = scope.op(name, place)
        scope.check_call([key], node, self.source)
        return tree.NodeCall(key, arguments, keywords, place, bodies=bodies)

    def _body(self, node: ast.expr, scope: Scope) -> Routine | None:
        """A lambda, or the name of a definition."""
        if isinstance(node, ast.Name) and node.id in scope.definitions and node.id not in scope.variables:
            definition = scope.definitions[node.id]
            return self._routine(node, definition) if definition.has_nodes else None
        if not isinstance(node, ast.Lambda):
            return None
        signature = self.source.signature(node.args)
        own = {name: Symbol(name) for name in signature.parameters}
        result = self.expression(node.body, scope.plus(own.values()))
        lines, place = [tree.Return(Guard(result, ()))], self.source.place_of(node)
        signature = self.with_defaults(signature, scope)
        return Routine("", place, signature, own, list(own.values()), lines, result.reads, syntax.cost(node))

    def with_defaults(self, signature: inspect.Signature, scope: Scope) -> inspect.Signature:
        """The signature, with expressions in place of the syntax of its defaults."""
        parameters = [
            each if each.default is each.empty else each.replace(default=self.expression(each.default, scope))
            for each in signature.parameters.values()
        ]
        return signature.replace(parameters=parameters)


def is_captured_op(name: str, scope: Scope) -> bool:
    return name[0].isupper() and name in scope.variables
