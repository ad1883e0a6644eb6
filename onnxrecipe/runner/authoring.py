"""`new` and `list`."""

from __future__ import annotations

from pathlib import Path

from onnxrecipe import bundle
from onnxrecipe.errors import InputError
from onnxrecipe.files import writing
from onnxrecipe.recipe.plan import Recipe
from onnxrecipe.runner.applying import load_recipe


def new(name: str) -> Path:
    path = Path(name if name.lower().endswith((".yaml", ".yml")) else f"{name}.yaml")
    writing.check_destination(path, set())
    if path.exists():
        raise InputError(f"{path} exists already", hint="Choose another name.")
    comment = f"# yaml-language-server: $schema={bundle.SCHEMA.as_uri()}\n"
    writing.write({path: [comment.encode(), Path(__file__).with_name("template.yaml").read_bytes()]})
    return path


def bundled() -> list[Recipe]:
    return [load_recipe(name, None) for name in bundle.recipes()]
