"""Name resolution of a `match` block. Each use of a definition is written out, with names of its own."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from onnxrecipe import limits
from onnxrecipe.errors import InputError, Mistakes, count, gist
from onnxrecipe.lang import patterns, syntax, tree
from onnxrecipe.lang.alternatives import Choices, options
from onnxrecipe.lang.frames import ANYTHING, Frame, bare_names
from onnxrecipe.lang.patterns import IGNORED, Each, NodePattern, Operand, Pattern, Plan, Step, Through
from onnxrecipe.lang.scope import Definition, Scope
from onnxrecipe.lang.statements import Statements
from onnxrecipe.lang.syntax import Source, dotted, is_node_pattern
from onnxrecipe.lang.tree import Expression, Guard, Let, Symbol
from onnxrecipe.spec.ops import OpKey

DEFAULT_TOLERANCE = 1e-3
_FORM = "each line of a pattern is like `y = Relu(x)`"
_SIZE = f"a pattern has from 1 to {limits.PATTERN_NODES} nodes"
_AROUND_A_NODE = {
    "normal": "normal takes one node, as in normal(Softmax(x, axis=-1))",
    "named": 'named takes one node and its name, as in named(Relu(x), "Relu_3")',
}
_Tally = Counter[str]


class _TooLargeError(Exception):
    """It ends the work at once, where a mistake would only be noted."""


def pattern(source: Source, scope: Scope) -> Pattern:
    lines = []
    for statement in scope.parse(source):
        if not isinstance(statement, ast.Assign) or len(statement.targets) != 1:
            hint = "A line for a shape goes under `let`." if isinstance(statement, ast.AnnAssign) else ""
            raise source.error(statement, _FORM, hint)
        lines.append((statement.targets[0], statement.value))
    frame = Frame(source, scope, Mistakes())
    results = [[name for name in bare_names(target) if name != ANYTHING] for target, _ in lines]
    assigned = [name for names in results for name in names]
    symbols = {name: Symbol(name) for name in frame.captures((value for _, value in lines), assigned)}
    for name, symbol in symbols.items():
        frame.bind(name, Operand(symbol))

    def write(writer: _Writer) -> Plan:
        writer.symbols += symbols.values()
        for target, value in lines:
            with frame.mistakes.catch():
                writer.line(target, value, frame)
        return writer.plan(frame)

    plans = _whole(write, frame)
    return Pattern(plans, symbols, {name: symbols[name] for name in assigned}, [symbols[name] for name in results[-1]])


def condition(node: ast.expr, source: Source, scope: Scope) -> tuple[Pattern, Symbol]:
    """The pattern of a `matches`, with the symbol of the tensor that it is about."""
    frame, subject = Frame(source, replace(scope, builds=False, spells_patterns=False), Mistakes()), Symbol("")
    symbols = {name: Symbol(name) for name in frame.captures([node])}
    for name, symbol in symbols.items():
        frame.bind(name, Operand(symbol))

    def write(writer: _Writer) -> Plan:
        value = writer.pick(node, frame)
        if not _has_nodes(value, frame):
            raise source.error(value, "a node is needed here, as in matches(x, Relu(_))")
        writer.symbols += symbols.values()
        writer.assign((Operand(subject),), value, frame)
        return writer.plan(frame, [subject])

    return Pattern(_whole(write, frame), symbols, {}, ()), subject


def try_out(definition: Definition) -> None:
    """Raises the mistakes that any use of it in a pattern would have."""
    frame = Frame(definition.source, definition.scope, Mistakes())

    def write(writer: _Writer) -> Plan:
        given = {name: Operand(Symbol(name)) for name in definition.signature.parameters}
        result, inner = writer.enter(definition, given, replace(frame, operands={}))
        for each in result.elts if isinstance(result, ast.Tuple) else [result]:
            writer.operand(writer.pick(each, inner), inner)
        return Plan((), (), ())

    _whole(write, frame)


def _whole(write: Callable[[_Writer], Plan], frame: Frame) -> tuple[Plan, ...]:
    try:
        plans = _each_way(write, frame, Counter(), "whole")
    except _TooLargeError as error:
        raise InputError(str(error), frame.source.place) from None
    frame.mistakes.raise_all()
    return plans


def _each_way(write: Callable[[_Writer], Plan], frame: Frame, ways: _Tally, kind: str) -> tuple[Plan, ...]:
    plans, choices = [], Choices()
    for _ in choices:
        ways[kind] += 1
        if ways[kind] > limits.PATTERN_ALTERNATIVES:
            raise _TooLargeError(f"the alternatives combine in over {limits.PATTERN_ALTERNATIVES} ways")
        with frame.mistakes.catch():
            plans.append(write(_Writer(choices, ways)))
    return tuple(plans)


class _Writer:
    """Writes the steps for one way to choose among the alternatives."""

    def __init__(self, choices: Choices, ways: _Tally) -> None:
        self._choices, self._ways = choices, ways
        self.steps: list[Step] = []
        self.asserts: list[Guard] = []
        self.symbols: list[Symbol] = []
        self._nodes = self._uses = 0

    def pick(self, node: ast.expr, frame: Frame) -> ast.expr:
        return self._choices.pick(node, frame.scope.definitions)

    def new_symbol(self, name: str = "") -> Symbol:
        self.symbols.append(Symbol(name))
        return self.symbols[-1]

    def plan(self, frame: Frame, given: Sequence[Symbol] = ()) -> Plan:
        if frame.mistakes.found:
            return Plan((), (), ())
        if not given and not self._nodes:
            self._make_a_node(frame)
        assigned = Counter(symbol for step in self.steps for symbol in step.assigns)
        for step in self.steps:
            for symbol in step.assigns:
                if assigned[symbol] > 1 or symbol in step.reads:
                    hint = "In a pattern, each result has a name of its own."
                    raise InputError(f'"{symbol.name}" stands for two tensors', step.place, hint=hint)
        return Plan(patterns.in_order(self.steps, given), self.asserts, self.symbols)

    def _make_a_node(self, frame: Frame) -> None:
        """A pattern is tried at a node. So one that is nothing but a `through` needs at least one of its ops."""
        chain = next((step for step in reversed(self.steps) if isinstance(step, Through) and step.ops), None)
        if chain is None:
            raise InputError(_SIZE, frame.source.place)
        link = self.new_symbol()
        last = NodePattern(chain.ops, None, (Operand(link),), {}, IGNORED, (Operand(chain.result),), chain.place)
        self.steps = [*(replace(chain, result=link) if step is chain else step for step in self.steps), last]

    # Results

    def line(self, target: ast.expr, value: ast.expr, frame: Frame) -> None:
        value = self.pick(value, frame)
        if not _has_nodes(value, frame):
            raise frame.source.error(value, _FORM, "Ops are capitalised." if isinstance(value, ast.Call) else "")
        outputs = []
        for part, inner in _targets(target):
            if not isinstance(inner, ast.Name) or inner.id in frame.scope.params:
                raise frame.source.error(part, "a result needs a name, and not that of a parameter")
            outputs.append(Operand(frame.symbol(inner), starred=inner is not part))
        self.assign(tuple(outputs), value, frame)

    def assign(self, outputs: tuple[Operand, ...], value: ast.expr, frame: Frame) -> None:
        """Let `outputs` be what `value` gives, which has no alternatives left."""
        source = frame.source
        if isinstance(value, ast.Call) and (definition := _definition(value, frame)):
            result, inner = self._use(value, definition, frame)
            self.assign(outputs, result, inner)
        elif is_node_pattern(value):
            self._node(value, outputs, frame)
        elif isinstance(value, ast.Call) and (wrapper := frame.wrapper(value)) in _AROUND_A_NODE:
            self._around_a_node(value, str(wrapper), outputs, frame)
        elif isinstance(value, ast.Tuple) and len(value.elts) == len(outputs):
            for output, part in zip(outputs, value.elts, strict=True):
                self.assign((output,), self.pick(part, frame), frame)
        elif len(outputs) != 1 or isinstance(value, ast.Tuple):
            given = count(len(value.elts) if isinstance(value, ast.Tuple) else 1, "result")
            raise source.error(value, f"this gives {given}, and its use takes {len(outputs)}")
        else:
            self._through(value, outputs[0].symbol or self.new_symbol(), frame)

    def _around_a_node(self, call: ast.Call, wrapper: str, outputs: tuple[Operand, ...], frame: Frame) -> None:
        node = call.args[0] if len(call.args) == 1 + (wrapper == "named") and not call.keywords else None
        is_node = node and (
            (is_node_pattern(node) and not _definition(node, frame)) or frame.wrapper(node) in _AROUND_A_NODE
        )
        if node is None or not is_node:
            raise frame.source.error(call, _AROUND_A_NODE[wrapper])
        self.assign(outputs, node, frame)
        step = self.steps.pop()
        assert isinstance(step, NodePattern)
        if wrapper == "normal":
            self.steps.append(replace(step, normal=True))
        else:
            self.steps.append(replace(step, names=frame.resolver.expression(call.args[1], frame.scope)))

    def _through(self, value: ast.expr, result: Symbol, frame: Frame) -> None:
        """A `through`, or a plain name."""
        start, keys = value, []
        if isinstance(value, ast.Call) and frame.wrapper(value) == "through":
            if len(value.args) != 2 or syntax.spreads(value) or value.keywords or not self._ops(value.args[1], frame):
                raise frame.source.error(value, "through takes a tensor and ops, as in through(x, Reshape | Cast)")
            start, keys = value.args[0], self._ops(value.args[1], frame)
        operand = self.operand(start, frame)
        if operand.constant:
            raise frame.source.error(start, "a name or a node is needed here, not a constant")
        self.steps.append(
            Through(tuple(keys), operand.symbol or self.new_symbol(), result, frame.source.place_of(value))
        )

    # Nodes

    def _node(self, call: ast.Call, outputs: tuple[Operand, ...], frame: Frame) -> None:
        source = frame.source
        self._nodes += 1
        if self._nodes > limits.PATTERN_NODES:
            raise _TooLargeError(_SIZE)
        inputs = tuple(self.operand(argument, frame) for argument in call.args)
        keywords = {each.arg: self.operand(each.value, frame) for each in call.keywords if each.arg}
        rests = [each.value for each in call.keywords if not each.arg]
        if len(rests) > 1 or not all(isinstance(rest, ast.Name) for rest in rests):
            raise source.error(rests[-1], "a call takes one `**name` or `**_`")
        if sum(each.starred for each in inputs) > 1 or sum(each.starred for each in outputs) > 1:
            raise source.error(call, "a list of inputs or outputs takes one `*name`")
        func, op_symbol = call.func, None
        if isinstance(func, ast.NamedExpr):
            if not func.target.id[0].isupper():
                raise source.error(call, "the name of a captured op is capitalised, like an op")
            op_symbol, func = frame.symbol(func.target), func.value
        elif dotted(func) in frame.op_names:
            op_symbol, func = frame.symbol(func), ast.Name(ANYTHING)
        keys = tuple(dict.fromkeys(self._ops(func, frame)))
        if keys:
            frame.scope.check_call(keys, call, source)
        rest = frame.symbol(rests[0]) or IGNORED if rests else None
        self.steps.append(NodePattern(keys, op_symbol, inputs, keywords, rest, outputs, source.place_of(call)))

    def _ops(self, func: ast.expr, frame: Frame) -> list[OpKey]:
        keys = []
        for each in options(func):
            name = dotted(each)
            if name is None or name in frame.scope.definitions:
                raise frame.source.error(each, "an op is needed here, or several joined by |")
            keys += [] if name == ANYTHING else frame.scope.ops(name, frame.source.place_of(each))
        return keys

    # Operands

    def operand(self, node: ast.expr, frame: Frame, name: str = "") -> Operand:
        """`name` is what messages call the result of a node."""
        with frame.mistakes.catch():
            return self._operand(node, frame, name)
        return Operand(self.new_symbol())

    def _operand(self, node: ast.expr, frame: Frame, name: str) -> Operand:
        if isinstance(node, ast.Starred):
            is_name = isinstance(node.value, ast.Name)
            return Operand(frame.symbol(node.value) if is_name else self._each(node.value, frame), starred=True)
        if isinstance(node, ast.Name) and (node.id in frame.operands or node.id == ANYTHING):
            operand = frame.operands.get(node.id, Operand())
            if node.id in frame.scope.recipe_lets and operand.symbol and not frame.source.place.uses:
                frame.scope.warnings.append(
                    f'{frame.source.place_of(node)}: "{node.id}" captures anything here, and hides the name in '
                    "the recipe's `let`; to test for that value, capture under another name and add a `where`"
                )
            return operand
        if isinstance(node, ast.Call) and (definition := _definition(node, frame)):
            result, inner = self._use(node, definition, frame)
            if isinstance(result, ast.Tuple):
                raise inner.source.error(result, f"this gives {len(result.elts)} results, and its use takes 1")
            return self.operand(result, inner, name)
        if _has_nodes(node, frame):
            link = Operand(self.new_symbol(name))
            self.assign((link,), node, frame)
            return link
        if isinstance(node, ast.Call) and frame.wrapper(node):
            return self._wrapped(node, frame)
        return Operand(constant=frame.resolver.expression(node, frame.scope))

    def _wrapped(self, call: ast.Call, frame: Frame) -> Operand:
        match frame.wrapper(call), call:
            case "optional", ast.Call(args=[inner], keywords=[]) if not _has_nodes(inner, frame):
                return replace(self.operand(inner, frame), optional=True, starred=False)
            case "optional", _:
                raise frame.source.error(call, "optional takes one name or constant")
            case "each", ast.Call(args=[ast.Name(id=name)], keywords=[]) if name in frame.listed:
                return frame.operands[name]
            case "each", _:
                raise frame.source.error(call, "each takes one name, after a *, as in Concat(*Relu(each(xs)))")
            case "approx", ast.Call(args=[value], keywords=[]):
                tolerance = DEFAULT_TOLERANCE
            case "approx", ast.Call(args=[value, ast.Constant(value=float(tolerance))], keywords=[]):
                pass
            case _:
                raise frame.source.error(call, "approx takes a value, and perhaps a relative tolerance such as 1e-5")
        return Operand(constant=frame.resolver.expression(value, frame.scope), tolerance=tolerance)

    def _each(self, node: ast.expr, frame: Frame) -> Symbol:
        """The list of operands, of which each has to be `node`."""
        if not any(_has_nodes(each, frame) or frame.wrapper(each) == "each" for each in options(node)):
            raise frame.source.error(node, "a name is needed after *, or a pattern for each operand")
        calls = [each for each in ast.walk(node) if isinstance(each, ast.Call) and frame.wrapper(each) == "each"]
        names = {each.id: each for call in calls for each in call.args if isinstance(each, ast.Name)}
        member, collected = Symbol(""), {}
        inner = replace(frame, operands=dict(frame.operands), listed=frozenset(names))
        for name, where in names.items():
            whole = frame.symbol(where) or self.new_symbol()
            collected[whole] = Symbol(name)
            inner.bind(name, Operand(collected[whole]))

        def write(writer: _Writer) -> Plan:
            writer.symbols += collected.values()
            writer.assign((Operand(member),), writer.pick(node, inner), inner)
            return writer.plan(inner, [member])

        plans = _each_way(write, inner, self._ways, "operand")
        own = frozenset([member, *(symbol for plan in plans for symbol in plan.symbols)])
        self.steps.append(
            Each(operands := self.new_symbol(), member, plans, collected, own, frame.source.place_of(node))
        )
        return operands

    # Definitions

    def _use(self, call: ast.Call, definition: Definition, frame: Frame) -> tuple[ast.expr, Frame]:
        if syntax.spreads(call):
            raise frame.source.error(call, "a definition in a pattern takes no * or **", "Pass the name by itself.")
        given = {name: self.operand(each, frame, name) for name, each in definition.bind(call, frame.source).items()}
        place = definition.source.place.within(definition.name, frame.source.place_of(call))
        return self.enter(
            definition, given, Frame(replace(definition.source, place=place), definition.scope, frame.mistakes)
        )

    def enter(self, definition: Definition, given: dict[str, Operand], frame: Frame) -> tuple[ast.expr, Frame]:
        """Write the lines of a definition, in a frame that is new. Gives what it returns."""
        self._uses += 1
        if self._uses > limits.PATTERN_DEFINITIONS:
            raise _TooLargeError(f"a pattern uses definitions at most {limits.PATTERN_DEFINITIONS} times in all")
        body = syntax.without_docstring(definition.syntax)
        for name, parameter in definition.signature.parameters.items():
            operand = given.get(name) or self.operand(self.pick(parameter.default, frame), frame)
            frame.bind(
                name, operand if operand.symbol or operand.constant else Operand(self.new_symbol(name), optional=True)
            )
        assigned = {name for line in body if isinstance(line, ast.Assign) for name in bare_names(line.targets[0])}
        values = [line.value for line in body if isinstance(line, ast.Assign | ast.Return) and line.value]
        for name in frame.captures(each for value in values for each in _members(value)):
            if name not in frame.operands and name not in assigned:
                frame.bind(name, Operand(self.new_symbol(name)))
        for line in body:
            if isinstance(line, ast.Return) and line.value:
                return self.pick(line.value, frame), frame
            self._statement(line, frame)
        raise frame.source.error(definition.syntax, f"{definition.name} has no `return`")

    def _statement(self, line: ast.stmt, frame: Frame) -> None:
        match line:
            case ast.Assert():
                message = syntax.message_of(line, frame.source)
                self.asserts.append(frame.resolver.guard(line.test, frame.scope, message))
            case ast.Assign(targets=[ast.Name(id=name)]):
                operand = self.operand(self.pick(line.value, frame), frame, name)
                frame.bind(name, operand if operand.symbol or operand.constant else Operand(self.new_symbol(name)))
            case ast.Assign(targets=[target]) if any(_has_nodes(each, frame) for each in _members(line.value)):
                parts = [(str(dotted(inner)), inner is not part) for part, inner in _targets(target)]
                named = [(name, None if name == ANYTHING else self.new_symbol(name), star) for name, star in parts]
                outputs = tuple(Operand(symbol, starred=star) for _, symbol, star in named)
                self.assign(outputs, self.pick(line.value, frame), frame)
                for name, symbol, _ in named:
                    if symbol:
                        frame.bind(name, Operand(symbol))
            case ast.AnnAssign(value=None):
                test = ast.Call(ast.Name("matches"), [line.target, line.annotation], [])
                self.asserts.append(frame.resolver.guard(ast.copy_location(test, line), frame.scope))
                _compute(line, frame)
            case _:
                _compute(line, frame)


def _compute(line: ast.stmt, frame: Frame) -> None:
    """A statement of a definition that matches nothing. It runs when a constant or a condition needs its names."""
    if any(isinstance(each, ast.Return) or is_node_pattern(each) for each in ast.walk(line)):
        message = "a pattern has no nodes and no `return` under an `if` or a `for`, so only `replace` can use this"
        raise frame.source.error(line, message, "In a pattern, | gives alternatives.")
    let = Let()
    for statement in Statements(frame.source, frame.scope, {}).resolve([line]):
        let.add(statement)
    for symbol in let.needs:
        value = Expression(gist(symbol.name), frame.source.place_of(line), frozenset(), tree.Name(symbol, let))
        frame.bind(symbol.name, Operand(constant=value))


def _definition(call: ast.Call, frame: Frame) -> Definition | None:
    name = str(dotted(call.func))
    definition = frame.scope.definitions.get(name) if name not in frame.op_names else None
    return definition if definition and definition.has_nodes else None


def _has_nodes(node: ast.expr, frame: Frame) -> bool:
    return is_node_pattern(node) or frame.wrapper(node) in ("through", *_AROUND_A_NODE)


def _members(value: ast.expr) -> list[ast.expr]:
    """The alternatives, and the parts of those that are tuples."""
    return [part for each in options(value) for part in (each.elts if isinstance(each, ast.Tuple) else [each])]


def _targets(target: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    """Each part of the left side of an assignment, as it is written and without its star."""
    parts = target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
    return [(part, part.value if isinstance(part, ast.Starred) else part) for part in parts]
