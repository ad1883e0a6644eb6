"""`new` and `list`."""

from __future__ import annotations

import tomllib
from pathlib import Path

from onnxrecipe import bundle
from onnxrecipe.errors import InputError
from onnxrecipe.files import writing
from onnxrecipe.recipe import document


def new(name: str) -> Path:
    path = Path(name if name.lower().endswith((".yaml", ".yml")) else f"{name}.yaml")
    writing.check_destination(path, set())
    if path.exists():
        raise InputError(f"{path} exists already", hint="Choose another name.")
    comment = f"# yaml-language-server: $schema={bundle.SCHEMA.as_uri()}\n"
    writing.write({path: [comment.encode(), Path(__file__).with_name("template.yaml").read_bytes()]})
    return path


def catalogue() -> dict[str, dict[str, str]]:
    """For each of the user's problems, the bundled recipes with the first line of their descriptions."""

    def summary(name: str) -> str:
        root = document.parse(bundle.recipes()[name].read_bytes(), name)
        return root["description"].text.partition("\n")[0]

    problems = tomllib.loads(bundle.CATALOGUE.read_text(encoding="utf-8"))
    return {problem: {name: summary(name) for name in names} for problem, names in problems.items()}
