"""`load("weights.npy")`: the only way in which code reads a file."""

from __future__ import annotations

import ast

import numpy as np

from onnxrecipe.errors import gist, one_of
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.syntax import Source
from onnxrecipe.spec import dtypes
from onnxrecipe.spec.dtypes import Array


def load(call: ast.Call, scope: Scope, source: Source) -> Array:
    """Read the array when the recipe is loaded, so that `check` sees a missing file."""
    given = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "dtype")]
    texts = [
        each.value if isinstance(each, ast.Constant) else scope.params.get(getattr(each, "id", "")) for each in given
    ]
    if (
        not 1 <= len(texts) <= 2
        or len(texts) != len(call.args) + len(call.keywords)
        or not all(isinstance(text, str) for text in texts)
    ):
        raise source.error(call, "load takes a path, and perhaps a dtype: each in quotes, or a parameter")
    name, dtype = str(texts[0]), str(texts[-1]) if len(texts) > 1 else None
    if dtype is not None and dtype not in dtypes.BY_NAME:
        raise source.error(call, f'"{dtype}" is not a type', one_of(dtype, dtypes.BY_NAME))
    try:
        path = (scope.folder / name).resolve()
        if not path.is_relative_to(scope.folder.resolve()):
            raise source.error(call, f'"{name}" lies outside the folder of the recipe')
        if not path.is_file():
            raise source.error(call, f'there is no file "{name}" beside the recipe')
        array = np.array(np.lib.format.open_memmap(path, "r"))  # mapping checks the header against the size
        if array.dtype.kind == "V":  # how numpy saves bfloat16 and the float8 types
            if dtype is None:
                raise source.error(
                    call, f'"{name}" does not say what type it holds', f'Write load("{name}", dtype="bfloat16"), say.'
                )
            array = array.view(dtypes.BY_NAME[dtype].numpy())
        if dtype:
            array = array.astype(dtypes.BY_NAME[dtype].numpy())
        elif array.dtype.kind in "iufc":
            array = array.astype(array.dtype.newbyteorder("="))
        dtypes.of(array)
    except (OSError, ValueError, TypeError, EOFError, RuntimeError) as error:
        raise source.error(call, f'cannot read "{name}" as an .npy file: {gist(error)}') from None
    scope.files.append(path)
    array.flags.writeable = False
    return array
