"""Writes catalogue.md from the bundled recipes: `python docs/make_catalogue.py`."""

from pathlib import Path

from onnxrecipe import bundle
from onnxrecipe.commands import applying, authoring
from onnxrecipe.spec import classes


def topic(name):
    return f"| [{name}](../recipes/{name}.yaml) | {applying.load_recipe(name, None).description} |"


def catalogue():
    lines = ["# Catalogue", "", "<!-- Written by docs/make_catalogue.py. Edit the recipes, not this page. -->", ""]
    for problem, summaries in authoring.catalogue().items():
        lines += [f"| {problem} | |", "|---|---|"]
        lines += [*(f"| [{name}](#{name}) | {summary} |" for name, summary in summaries.items()), ""]
    lines.pop()
    for recipe in (applying.load_recipe(name, None) for name in bundle.recipes()):
        params = recipe.params.values()
        required = "".join(f" --set {param.name}=..." for param in params if param.default is None)
        lines += ["", f"## {recipe.name}", "", f"{recipe.description} ([source](../recipes/{recipe.path.name}))"]
        if recipe.name == bundle.LOWERINGS.name:
            lines += ["", "| Topic | Holds |", "|---|---|", *map(topic, bundle.lowerings())]
        else:
            lines += ["", f"    onnxrecipe apply {recipe.name} model.onnx{required}"]
        lines += ["", "| Parameter | Type | Default | Meaning |", "|---|---|---|---|"] if params else []
        for param in params:
            kind = ", ".join(map(str, param.choices)) or param.type
            lines.append(f"| `{param.name}` | {kind} | {param.shown_default} | {' '.join(param.help.split())} |")
    for name in bundle.definitions():
        file = applying.load_recipe(name, None)
        lines += ["", f"## {name}", "", f"{file.description} ([source](../recipes/definitions/{file.path.name}))"]
        lines += ["", "| Definition | Is |", "|---|---|"]
        lines += [f"| `{each.heading}` | {each.summary} |" for each in file.definitions.values()]
    lines += ["", "## Classes of ops", "", "| Class | Is | Ops |", "|---|---|---|"]
    lines += [f"| `{name}` | {text} | {', '.join(sorted(ops))} |" for name, (ops, text) in classes.TABLE.items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("catalogue.md").write_text(catalogue(), encoding="utf-8")
