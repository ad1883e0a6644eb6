"""Where the bundled files are: inside the package when it comes from a wheel, beside it in a clone."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent

RECIPES = _ROOT / "recipes"
DEFINITIONS = RECIPES / "definitions"
LOWERINGS = RECIPES / "lowerings"
CATALOGUE = RECIPES / "catalogue.toml"
REMEDIES = RECIPES / "remedies.toml"
HABITS = RECIPES / "assumptions" / "habits.yaml"
RUNTIMES = _ROOT / "runtimes"
SCHEMA = _ROOT / "schemas" / "recipe.schema.json"


def recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}


def definitions() -> dict[str, Path]:
    """The files that are there to be imported."""
    return {path.stem: path for path in sorted(DEFINITIONS.glob("*.yaml"))}


def lowerings() -> dict[str, Path]:
    """The topics of the library that targets use."""
    return {f"{LOWERINGS.name}/{path.stem}": path for path in sorted(LOWERINGS.glob("*.yaml"))}


def runtimes() -> dict[str, Path]:
    """A script that is named as its runtime would hide that from its own `import`."""
    return {path.stem.removeprefix("run_"): path for path in sorted(RUNTIMES.glob("run_*.py"))}


@cache
def names() -> Mapping[str, Path]:
    """All that a bare word may stand for."""
    return recipes() | definitions() | lowerings()
