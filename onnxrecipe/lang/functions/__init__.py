"""The function table: all that lower-case calls can do."""

from onnxrecipe.lang.functions import arrays, files, interface, lists, tensors
from onnxrecipe.lang.functions.table import FUNCTIONS

__all__ = ["FUNCTIONS", "arrays", "files", "interface", "lists", "tensors"]
