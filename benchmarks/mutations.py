"""Small, plausible mistakes in the rules of a recipe."""

import ast
import copy
import re

OTHER_OPS = {
    "Add": "Sub", "Sub": "Add", "Mul": "Div", "Div": "Mul", "Min": "Max", "Max": "Min", "Relu": "Abs", "Sqrt": "Abs",
    "Erf": "Tanh", "Tanh": "Erf", "Sigmoid": "Tanh", "HardSigmoid": "Sigmoid", "HardSwish": "Relu", "Gelu": "Relu",
    "ReduceMean": "ReduceMax", "MaxPool": "AveragePool", "AveragePool": "MaxPool", "Squeeze": "Unsqueeze",
    "min": "max", "max": "min", "all": "any", "any": "all", "sorted": "reversed", "ones": "zeros", "zeros": "ones",
}  # fmt: skip
OTHER_OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult, ast.FloorDiv: ast.Mod}


def mutants(recipe, imported):
    """For a recipe as plain data: the kind of each mistake, where it is, and the recipe with it."""
    guards = " ".join(str(rule.get("where")) for _, rule in rules(recipe))
    patterns = " ".join(rule["match"] for _, rule in rules(recipe))
    definitions = used_definitions(recipe, imported)
    others = recipe
    for path, _ in rules(recipe):
        others = with_item(others, path, None)
    uncompared = reached(str([others["steps"], recipe.get("let"), recipe.get("ops")]), definitions)
    for name, code in definitions.items():
        if name in uncompared:  # a step that is meant to change the results uses it too
            continue
        is_pattern = name[0].isupper() and name in reached(patterns, definitions)
        key = "match" if is_pattern else "where" if name.startswith("is_") and name in guards else "replace"
        for kind, change, new in mistakes(key, code):
            yield kind, f"def {name}: {change}", recipe | {"define": "\n".join((definitions | {name: new}).values())}
    for path, rule in rules(recipe):
        for key in ("match", "let", "where", "replace"):
            written = rule.get(key, [])
            blocks = written if isinstance(written, list) else [written]
            for index, block in enumerate(blocks):
                for kind, change, code in mistakes(key, block):
                    changed = [*blocks[:index], code, *blocks[index + 1 :]] if isinstance(written, list) else code
                    yield kind, f"{rule.get('id')}: {key}, {change}", with_item(recipe, [*path, key], changed)


def used_definitions(recipe, imported):
    """The code of each, by its name."""
    blocks = [ast.parse(each.get("define", "")) for each in (*imported, recipe)]
    known = {node.name: ast.unparse(node) for block in blocks for node in block.body}
    return {name: known[name] for name in reached(str([recipe["steps"], recipe.get("let"), recipe.get("ops")]), known)}


def reached(code, definitions):
    names = [name for name in definitions if re.search(rf"\b{name}\(", code)]
    for name in names:  # grows
        names += [each for each in definitions if each not in names and re.search(rf"\b{each}\(", definitions[name])]
    return names


def rules(recipe):
    """Those that are to keep the results, each with its path."""
    for number, step in enumerate(recipe["steps"]):
        found = step.get("rewrite", [])
        for index, rule in enumerate(found if isinstance(found, list) else [found]):
            if not rule.get("changes_results") and "new_input" not in rule["replace"]:
                yield ["steps", number, "rewrite", *([index] if isinstance(found, list) else [])], rule


def with_item(data, path, item):
    """A copy that shares nothing on the path, since YAML anchors make rules share their parts."""
    changed = copy.copy(data)
    changed[path[0]] = with_item(data[path[0]], path[1:], item) if path[1:] else item
    return changed


def mistakes(key, code):
    find = {"match": in_pattern, "where": in_guard}.get(key, in_replacement)
    tree = ast.parse(" ".join(code.split()) if key == "where" and "\n" not in code.strip() else code)
    for position, node in enumerate(ast.walk(tree)):
        for kind, new in [*find(node), *in_assert(node)]:
            mutant = copy.deepcopy(tree)
            target = list(ast.walk(mutant))[position]
            target.__class__, target.__dict__ = type(new), dict(new.__dict__)
            change = f"{ast.unparse(node)[:60]} -> {ast.unparse(new)[:60]}"
            yield kind, change, ast.unparse(ast.fix_missing_locations(mutant))


def changed(node, **fields):
    return type(node)(**{name: fields.get(name, value) for name, value in ast.iter_fields(node)})


def without(items, index):
    return items[:index] + items[index + 1 :]


def is_number(node):
    return isinstance(node, ast.Constant) and type(node.value) in (int, float)


def in_guard(node):
    if isinstance(node, ast.Expr) and not isinstance(node.value, ast.Constant):
        yield "drop a guard", ast.Expr(ast.Constant(True))
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        for index in range(len(node.values)):
            yield "drop a guard", changed(node, values=[*without(node.values, index), ast.Constant(True)])


def in_assert(node):
    if isinstance(node, ast.Assert):
        for test in [ast.Constant(True), *(new for _, new in in_guard(node.test))]:
            yield "drop a guard", changed(node, test=test)


def in_pattern(node):
    """The pattern stops asking for something."""
    if not isinstance(node, ast.Call) or getattr(node.func, "id", "Op").islower():
        return
    anything = ast.Name("_")
    for index, argument in enumerate(node.args):
        if is_number(argument) or getattr(getattr(argument, "func", None), "id", "") == "approx":
            yield "drop a guard", changed(node, args=[*node.args[:index], anything, *node.args[index + 1 :]])
    for index, keyword in enumerate(node.keywords):
        if keyword.arg and not isinstance(keyword.value, ast.Name):
            yield (
                "drop a guard",
                changed(node, keywords=[ast.keyword(keyword.arg, anything), *without(node.keywords, index)]),
            )
    if all(keyword.arg for keyword in node.keywords):
        yield "drop an attribute", changed(node, keywords=[*node.keywords, ast.keyword(None, anything)])


def in_replacement(node):
    if isinstance(node, ast.Call):
        for index in range(len(node.keywords)):
            yield "drop an attribute", changed(node, keywords=without(node.keywords, index))
        if len(node.args) > 1:
            yield "swap operands", changed(node, args=[node.args[1], node.args[0], *node.args[2:]])
        if getattr(node.func, "id", None) in OTHER_OPS:
            yield "change an op", changed(node, func=ast.Name(OTHER_OPS[node.func.id]))
    if isinstance(node, ast.BinOp):
        yield "swap operands", changed(node, left=node.right, right=node.left)
        if type(node.op) in OTHER_OPERATORS:
            yield "change an op", changed(node, op=OTHER_OPERATORS[type(node.op)]())
    if isinstance(node, ast.IfExp):
        yield "swap operands", changed(node, body=node.orelse, orelse=node.body)
    if is_number(node):
        yield "change a constant", ast.Constant(node.value + 1 if isinstance(node.value, int) else node.value * 1.05)
