"""The only code that changes a model.

It keeps names unique, nodes in order, dead nodes out, imports complete and the index right. It enters every
edit in the journal, and an edit that changes nothing is none. Before an edit that could change the results, it
tells the journal's observer.
"""

from onnxrecipe.graph.editor.bodies import make_body
from onnxrecipe.graph.editor.header import (
    drop_imports,
    drop_training,
    list_weights,
    set_aside,
    set_field,
    set_opset,
    set_property,
    set_storage,
    unused_domains,
    use_model_opset,
)
from onnxrecipe.graph.editor.moving import absorb, inline_branch
from onnxrecipe.graph.editor.naming import assign_names, inherit, rename, rename_node, set_label
from onnxrecipe.graph.editor.nodes import (
    insert,
    redirect,
    remove_all_dead,
    remove_dead,
    remove_function,
    replace,
    set_attribute,
    set_input,
    splice,
)
from onnxrecipe.graph.editor.notes import remove_doc_strings, remove_inner_properties
from onnxrecipe.graph.editor.order import sort, tidy
from onnxrecipe.graph.editor.tensors import (
    add_input,
    add_output,
    annotate,
    new_input,
    set_interface,
    take_over_output,
    trust,
)

__all__ = [
    "absorb",
    "add_input",
    "add_output",
    "annotate",
    "assign_names",
    "drop_imports",
    "drop_training",
    "inherit",
    "inline_branch",
    "insert",
    "list_weights",
    "make_body",
    "new_input",
    "redirect",
    "remove_all_dead",
    "remove_dead",
    "remove_doc_strings",
    "remove_function",
    "remove_inner_properties",
    "rename",
    "rename_node",
    "replace",
    "set_aside",
    "set_attribute",
    "set_field",
    "set_input",
    "set_interface",
    "set_label",
    "set_opset",
    "set_property",
    "set_storage",
    "sort",
    "splice",
    "take_over_output",
    "tidy",
    "trust",
    "unused_domains",
    "use_model_opset",
]
