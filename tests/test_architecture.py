"""The rules of docs/architecture.md that import-linter cannot see."""

import ast
import re

import pytest
from support import ROOT

PACKAGE = ROOT / "onnxrecipe"
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}

# What onnx-ir lets a program change, on a model, a graph, a node or a tensor.
FIELDS = "name type shape dtype const_value doc_string op_type domain version overload graph ir_version".split()
METHODS = """replace_input_with resize_inputs resize_outputs replace_all_uses_with merge_shapes register_initializer
    insert_before insert_after""".split()
COLLECTIONS = "graph inputs outputs initializers attributes opset_imports functions metadata_props meta".split()
COLLECTION_METHODS = "add append extend insert remove pop clear sort update setdefault".split()
# The editor, the fragments that are not yet part of a model, and the code that opens one or works on protos.
MAY_EDIT = (
    "graph/editor/",
    "graph/fragment.py",
    "graph/serialization.py",
    "graph/stash.py",
    "graph/header.py",
)
PROTOS = re.compile(r"proto|^context$")  # what protobuf messages and the checker's context are called


def is_own(node):
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"


def is_collection(node):
    return isinstance(node, ast.Attribute) and node.attr in COLLECTIONS and not is_own(node)


def edits(source):
    for node in ast.walk(ast.parse(source)):
        is_written = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        if isinstance(node, ast.Attribute) and not is_own(node):
            is_proto = PROTOS.search(ast.unparse(node.value))
            changes_collection = node.attr in COLLECTION_METHODS and is_collection(node.value)
            if not is_proto and (node.attr in METHODS or (is_written and node.attr in FIELDS) or changes_collection):
                yield ast.unparse(node)
        elif isinstance(node, ast.Subscript) and is_written and is_collection(node.value):
            yield ast.unparse(node)


@pytest.mark.parametrize(
    "code",
    ["value.name = 'x'", "node.replace_input_with(0, v)", "model.graph.outputs.clear()", "node.attributes['a'] = b"],
)
def test_an_edit_is_recognised(code):
    assert list(edits(code))


def test_only_the_editor_changes_a_model():
    found = {name: list(edits(source)) for name, source in SOURCES.items() if not name.startswith(MAY_EDIT)}
    assert {name: lines for name, lines in found.items() if lines} == {}


def test_no_private_name_of_another_library_is_used():
    text = "\n".join(SOURCES.values())
    ours = set(re.findall(r"(?m)(?:def |self\.|^ +)(_\w+)", text)) | {"_replace", "_exit"}  # those two are public
    assert set(re.findall(r"[\w)\]]\.(_[a-z]\w*)", text)) <= ours
    assert not re.findall(r"import .*\b_\w+", text)


def test_any_is_rare():
    assert sum(len(re.findall(r"\bAny\b", source)) for source in SOURCES.values()) < 200


def test_the_package_knows_no_model_and_no_target():
    assert not re.findall("pimcomp|op_conv|mobilenet|yolo|llama|opencv|rknn", "".join(SOURCES.values()), re.IGNORECASE)


def test_the_tests_mirror_the_rooms():
    def rooms(folder):
        return {path.parent.name for path in folder.glob("*/*.py")}

    assert rooms(ROOT / "tests") == rooms(PACKAGE) | {"library"}


def test_no_message_names_a_bundled_recipe():
    """The remedies are data. A name of one word may just be that word."""
    names = [path.stem for path in (ROOT / "recipes").glob("*.yaml") if "_" in path.stem]
    names.remove("external_data")  # a field of ONNX's too
    texts = (
        node.value
        for source in SOURCES.values()
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Constant)
    )
    assert not re.findall("|".join(names), "\n".join(text for text in texts if isinstance(text, str)))
