"""`define` and `import`."""

from pathlib import Path

import pytest
from support import apply, assert_same, feed, graph, ops, refusal, result_of, rule, run, save, saved_recipe

import onnxrecipe
from onnxrecipe import InputError


def define(*lines):
    return "define: |\n" + "".join(f"  {line}\n" for text in lines for line in text.split("\n"))


def model(body, shape="4"):
    return graph(f"""g (float[{shape}] x) => (float[{shape}] y)
        <float half = {{0.5}}, float two = {{2}}, float three = {{3}}> {{ {body} }}""")


HALF = "def Half(x):\n    return Mul(x, 0.5) | Div(x, 2)"
RELU = model("y = Relu(x)")


def matches(match, text, *definitions, replace="y = Identity(x)", **keys):
    return result_of(rule(match, replace, **keys), model(text), header=define(*definitions)).steps[0].matches


def mistake(*definitions, steps="- fold: {}"):
    return refusal(steps, RELU, InputError, header=define(*definitions))


@pytest.mark.parametrize(("text", "found"), [("y = Mul(half, x)", 1), ("y = Div(x, two)", 1), ("y = Div(x, three)", 0)])
def test_a_definition_matches_any_alternative(text, found):
    assert matches("y = Half(x)", text, HALF) == found


def test_a_definition_builds_its_first_alternative():
    before = model("y = Div(x, two)")
    result = result_of(rule("y = Half(x)", "y = Half(x)"), before, header=define(HALF), verify="rules")
    assert (ops(result.model), result.checks[0].evidence) == (["Mul"], "same")


def test_each_use_chooses_for_itself():
    assert matches("y = Half(Half(x))", "t = Div(x, two) y = Mul(t, half)", HALF) == 1


def test_names_inside_are_its_own():
    scaled = "def Scaled(t):\n    x = Mul(t, k)\n    return x"
    assert matches("y = Scaled(Scaled(x))", "t = Mul(x, two) y = Mul(t, three)", scaled) == 1
    assert 'unknown name "k"' in mistake(scaled, steps=rule("y = Scaled(x)", "y = Mul(x, k)"))


def test_a_parameter_is_one_tensor_even_if_it_is_ignored():
    square = "def Square(t):\n    return Mul(t, t)"
    assert matches("y = Add(Square(_), x)", "t = Mul(x, x) y = Add(t, x)", square) == 1
    assert matches("y = Add(Square(_), x)", "t = Mul(x, two) y = Add(t, x)", square) == 0


@pytest.mark.parametrize(
    ("use", "found"), [("Over(x)", 1), ("Over(x, n=1 + 1)", 1), ("Over(x, 3)", 0), ("Over(x, k)", 1)]
)
def test_an_argument_is_a_constant_or_a_capture(use, found):
    assert matches(f"y = {use}", "y = Div(x, two)", "def Over(x, n=2):\n    return Div(x, n)") == found


def test_a_definition_computes_its_constants_and_asserts():
    last = "def Last(x):\n    axis = rank(x) - 1\n    assert shape(x)[axis] > 3\n    return Softmax(x, axis=axis)"
    assert matches("y = Last(x)", "y = Softmax<axis=0>(x)", last) == 1
    assert matches("y = Last(x)", "y = Softmax<axis=0>(x)", last.replace("> 3", "> 4")) == 0


def test_a_definition_may_stand_for_no_node():
    maybe = "def MaybeCast(x):\n    return Cast(x, **_) | x"
    for text in ("y = Relu(x)", "t = Cast<to=1>(x) y = Relu(t)"):
        assert matches("t = MaybeCast(x); y = Relu(t)", text, maybe, where='name(x) == "x"') == 1


def test_what_no_node_of_the_match_makes_is_not_replaced():
    maybe = "def MaybeCast(x):\n    return Cast(x, **_) | x"
    assert matches("t = MaybeCast(x); y = Relu(t)", "y = Relu(x)", maybe, replace="t = Neg(x)") == 0


def test_a_definition_has_several_results_in_both_blocks():
    pair = "def Pair(x):\n    a, b = Split(x)\n    return Relu(a), b"
    before = graph("g (float[4] x) => (float[4] y) { a, b = Split(x) r = Relu(a) y = Concat<axis=0>(r, b) }")
    steps = rule("p, q = Pair(x); y = Concat(p, q, axis=0)", "u, v = Pair(x); y = Concat(u, v, axis=0)", expect=1)
    assert_same(before, apply(steps, before, header=define(pair)))


def test_a_returned_node_has_as_many_outputs_as_its_use_takes():
    steps = rule("y = Relu(x)", "a, b, c, d = Parts(Relu(x)); y = Concat(a, b, c, d, axis=0)")
    assert_same(RELU, apply(steps, RELU, header=define("def Parts(x):\n    return Split(x)")))


def test_a_definition_is_an_alternative_to_an_op():
    assert [matches("y = (Half | Neg)(x)", text, HALF) for text in ("y = Neg(x)", "y = Div(x, two)")] == [1, 1]


def test_lower_case_computes_with_branches_and_loops_in_any_order():
    header = "params: {n: {default: 4}}\nlet: total = triangle(n)\n" + define(
        "def triangle(n):\n    total = 0\n    for i in range(n + 1):\n        total += odd(i)\n    return total",
        'def odd(i):\n    """Or 0."""\n    if i % 2:\n        return i\n    return 0',
    )
    after = apply("- append: {nodes: 'y = Add(x, total)'}", RELU, header=header)
    assert (run(after, feed(RELU))[0] - run(RELU, feed(RELU))[0]).round(4).tolist() == [4] * 4


def test_a_definition_wins_over_a_function_and_warns_of_an_op():
    header = define("def rank(x):\n    return 7", "def Relu(x):\n    return ai.onnx.Relu(x) | Max(x, 0)")
    result = result_of(rule("y = Relu(x)", "y = Relu(x)", where="rank(x) == 7"), model("y = Relu(x)"), header=header)
    assert result.steps[0].matches == 1
    assert "hides the op Relu" in result.warnings[0]


def test_a_loop_builds_nodes_on_a_name_of_the_pattern():
    before = model("a = Tanh(x) b = Tanh(a) y = Tanh(b)")
    steps = rule("y = Tanh(Tanh(Tanh(x)))", "for _ in range(3):;     x = Tanh(x); y = x", expect=1)
    assert_same(before, apply(steps, before))


def test_a_variable_does_not_outlive_a_call():
    header = define("def pick(flag):\n    if flag:\n        k = 1\n    return k")
    assert '"k" has no value' in refusal(rule("y = Relu(x)", "y = Add(x, pick(1) + pick(0))"), RELU, header=header)


def test_an_assert_skips_a_match_and_refuses_an_append():
    header = define('def Wide(x):\n    assert rank(x) == 2, "it takes matrices"\n    return Relu(x)')
    [step] = result_of(rule("y = Relu(x)", "y = Wide(x)"), RELU, header=header).steps
    assert (step.matches, "it takes matrices" in step.notes[0]) == (0, True)
    message = refusal("- append: {nodes: y = Wide(x)}", RELU, header=header)
    assert "r.yaml:4:14: it takes matrices (`rank(x) == 2` is false: rank(x) is 1)\n  in Wide, used at" in message


def test_an_error_points_into_each_definition_and_at_each_use(cli):
    header = define("def inner(x):\n    return 1 // 0", "def Outer(x):\n    return Add(x, inner(x))")
    lines = cli("apply", saved_recipe(rule("y = Relu(x)", "y = Outer(x)"), header), save("m.onnx", RELU)).err.split(
        "\n"
    )
    assert lines[0].startswith("r.yaml:4:14: cannot compute `1 // 0`")
    assert lines[1:3] == ["  in inner, used at r.yaml:6:21", "  in Outer, used at r.yaml:13:11"]


@pytest.mark.parametrize(
    ("definition", "match", "where", "reason"),
    [
        ("def F(x):\n    return Neg(x)", "y = Relu(F(x))", "true", 'r.yaml:4:14: "x" comes from no node'),
        (
            "def F(x):\n    assert rank(x) == 4\n    return Relu(x)",
            "y = F(x)",
            "true",
            "r.yaml:4:14: `rank(x) == 4` is",
        ),
        (
            "def f(x):\n    return rank(x) == 4",
            "y = Relu(x)",
            "f(x)",
            "r.yaml:4:14: `rank(x) == 4` is false: rank(x) is 1",
        ),
    ],
)
def test_explain_points_into_a_definition_and_at_its_use(cli, definition, match, where, reason):
    recipe = saved_recipe(rule(match, "y = x", where=where), define(definition))
    *_, inside, use = cli("explain", recipe, save("m.onnx", RELU)).out.splitlines()
    assert reason in inside
    assert use.strip().lower().startswith("in f, used at r.yaml:")


@pytest.mark.parametrize(
    ("definitions", "message"),
    [
        (["def F(x):\n    return F(x)"], "there is no recursion, and F uses itself"),
        (["def f(x):\n    return g(x)", "def g(x):\n    return f(x)"], "there is no recursion"),
        (["def B(i, go, v):\n    return go, Loop(2, None, v, body=B)"], "there is no recursion"),
        ([HALF, HALF], "Half is defined twice"),
        (["k = 1"], "holds only definitions"),
        (["def F(x):\n    y = Relu(x)"], "F has no `return`"),
        (["def F(x):\n    return Rleu(x)"], 'Did you mean "Relu"?'),
        (["def F(x):\n    return Cast(Rleu(x), **_)"], 'Did you mean "Relu"?'),
        (["def f(x):\n    return Relu(x)"], "makes a node, which this block cannot do"),
        (["def f(x):\n    return z"], 'unknown name "z"'),
        (["def f(*xs):\n    return 1"], "parameters here are plain names"),
        (["def f(x):\n    xs = []\n    xs.append(x)\n    return xs"], "write `xs += [...]`"),
        (["def f(x):\n    while x:\n        x = 0\n    return x"], "The only loop is a `for`"),
    ],
)
def test_a_mistake_shows_though_nothing_uses_the_definition(definitions, message):
    assert message in mistake(*definitions)


@pytest.mark.parametrize(
    ("definition", "match", "replace", "message"),
    [
        (HALF, "y = Half(x, 2)", "y = x", "wrong call of Half: too many"),
        (HALF, "y = Relu(x)", "y = Half()", "wrong call of Half: missing"),
        (HALF, "y = Hlaf(x)", "y = x", 'Did you mean "Half"?'),
        ("def F(x):\n    return Cast(x, **_)", "y = Relu(x)", "y = F(x)", "`_` matches many things"),
        ("def F(x):\n    if rank(x):\n        x = Neg(x)\n    return x", "y = F(x)", "y = x", "only `replace` can use"),
        ("def F(x):\n    return Neg(x), x", "y = F(x)", "y = x", "this gives 2 results, and its use takes 1"),
    ],
)
def test_a_mistake_in_a_use(definition, match, replace, message):
    assert message in mistake(definition, steps=rule(match, replace))


def doubling(name, first, template, depth=30):
    lines = [f"def {name}{i + 1}(x):\n    return {template.format(f'{name}{i}')}" for i in range(depth)]
    return [f"def {name}0(x):\n    return {first}", *lines]


@pytest.mark.parametrize(
    ("definitions", "match", "replace", "message"),
    [
        (doubling("F", "Neg(x)", "{0}({0}(x))"), "y = F30(x)", "y = x", "a pattern"),
        (doubling("F", "x", "{0}({0}(x))"), "y = Relu(F30(x))", "y = x", "uses definitions at most 200 times"),
        (doubling("F", "Neg(x) | Abs(x)", "{0}({0}(x))", 4), "y = F4(x)", "y = x", "combine in over 256 ways"),
        (doubling("F", "Neg(x)", "{0}({0}(x))"), "y = Relu(x)", "y = F30(x)", "over its budget of steps"),
        (doubling("f", "x", "{0}({0}(x))"), "y = Relu(x)", "y = f30(x)", "over its budget of steps"),
        (doubling("f", "z", "{0}({0}(x))"), "y = Relu(x)", "y = f30(x)", 'unknown name "z"'),
        (doubling("f", "x", "{0}(x)", 45), "y = Relu(x)", "y = x", "more than 40 deep"),
        ([HALF], "y = Relu(x)", "for i in range(10**5):;     x = Neg(x); y = x", "over its budget of steps"),
    ],
)
def test_budgets_hold(definitions, match, replace, message):
    assert message in refusal(rule(match, replace), RELU, onnxrecipe.Error, header=define(*definitions))


def library(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(f"version: 1\n{text}", encoding="utf-8")


def test_an_import_brings_definitions_and_ops_and_counts_in_the_hash(cli):
    twice = "ops: {my.Twice: {inputs: [x], body: 'y = Add(x, x)'}}\nimport: [spellings]\n"
    recipe = saved_recipe(rule("y = Relu(x)", "y = Same(Relu(x))"), "import: [./our folder/ours.yaml]")
    results = []
    for comment in ("", '    """Changed."""\n'):
        library("our folder/ours.yaml", twice + define(f"def Same(x):\n{comment}    return my.Twice(Half(x))"))
        results.append(onnxrecipe.apply(recipe, RELU))
    assert (ops(results[0].model), results[0].checks[0].evidence) == (["Relu", "Mul", "Twice"], "same")
    assert results[0].model.metadata_props != results[1].model.metadata_props
    assert cli("check", "our folder/ours.yaml").status == 0
    assert "has no `steps`" in cli("apply", "our folder/ours.yaml", save("m.onnx", RELU)).err


def test_an_imported_definition_sees_its_own_file(cli):
    library(
        "a.yaml", "params: {k: {default: 2}}\n" + define("def one():\n    return 1", "def f():\n    return k * one()")
    )
    header = "params: {k: {default: 5}}\nimport: [{recipe: ./a.yaml, with: {k: 3}}]\n" + define(
        "def one():\n    return 9"
    )
    assert not onnxrecipe.apply(saved_recipe("- require: f() == 3 and one() == 9", header), RELU).changed


def test_two_imports_cannot_define_one_name_but_a_bundled_one_gives_way(cli):
    for name in ("a.yaml", "b.yaml"):
        library(name, define("def is_quantized(w):\n    return 5"))
    assert (
        "two imports define is_quantized"
        in cli("check", saved_recipe("- fold: {}", "import: [./a.yaml, ./b.yaml]")).err
    )
    for imports in ("./a.yaml, spellings, ./a.yaml", "spellings, ./a.yaml"):
        assert not onnxrecipe.apply(
            saved_recipe("- require: is_quantized(0) == 5", f"import: [{imports}]"), RELU
        ).changed


def test_one_file_cannot_be_imported_with_two_sets_of_values(cli):
    library("a.yaml", "params: {k: {type: int, default: 1}}\n" + define("def f():\n    return k"))
    header = "import: [./a.yaml, {recipe: ./a.yaml, with: {k: 2}}]"
    assert "imported twice" in cli("check", saved_recipe("- fold: {}", header)).err


def test_an_import_names_its_mistakes_and_cycles(cli):
    library("a.yaml", define("def f():\n    return z"))
    library("b.yaml", "import: [./b.yaml]\n" + define(HALF))
    assert "a.yaml:4:14: unknown name" in cli("check", saved_recipe("- fold: {}", "import: [./a.yaml]")).err
    assert "import each other in a cycle" in cli("check", "b.yaml").err
    assert 'Did you mean "spellings"' in cli("check", saved_recipe("- fold: {}", "import: [spelings]")).err


def test_the_bundled_definitions_are_listed_and_sound(cli):
    assert cli("check", "spellings").status == 0
    assert "Half(x)" in cli("list", "spellings").out


def test_a_variable_that_holds_a_number_is_that_constant_in_matches():
    model = graph("g (float[2] x) => (float[2] y) <float two = {2}> { a = Mul(x, two) y = Relu(a) }")
    steps = [rule("y = Relu(a)", "y = Abs(a)", let=f"k = {k}", where="matches(a, Mul(_, k))") for k in (2, 3)]
    assert [ops(apply(each, model))[-1] for each in steps] == ["Abs", "Relu"]
