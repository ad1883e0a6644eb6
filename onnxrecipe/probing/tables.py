"""What `probe` has learned of a runtime, as a recipe that a person can review."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import yaml
from msgspec import Struct

from onnxrecipe.diagnosis.specimens import Specimen
from onnxrecipe.diagnosis.verdicts import PHRASES, Verdict
from onnxrecipe.files import protos
from onnxrecipe.lowering.target import Target
from onnxrecipe.probing.variants import Sketch
from onnxrecipe.recipe import dumping
from onnxrecipe.recipe.loader import Loader
from onnxrecipe.recipe.plan import Recipe
from onnxrecipe.steps import STEPS
from onnxrecipe.steps.target import Lower

Data = dict[str, Any]

_DEFINITIONS = {"shaping": re.compile(r"\b(computed|stretched)\(")}  # the bundled files that conditions draw on
_WRITTEN_OUT = {"f": 8, "i": 32, "O": math.inf}  # values, by their kind; a larger weight gets seeded ones
_LONGEST_MESSAGE = 160
_FOLDERS = re.compile(r"(?<![\w.])(?:[A-Za-z]:)?[/\\](?:home|Users|tmp|var|opt|usr|mnt|root|work)\S*[/\\]")


class Limit(Struct, frozen=True):
    match: str
    where: Sequence[str]
    verdict: Verdict
    piece: Specimen

    @property
    def title(self) -> str:
        where = " and ".join(f"({each})" if " or " in each and len(self.where) > 1 else each for each in self.where)
        return "; ".join(self.match.splitlines()) + (f" where {where}" if where else "")

    def covers(self, other: Limit) -> bool:
        return self.match == other.match and set(self.where) <= set(other.where)

    def entry(self) -> Data:
        """For `avoid`. The message loses the folders of this machine."""
        message = (
            _FOLDERS.sub("", self.verdict.gist)
            if self.verdict.kind != "wrong"
            else self.verdict.text.partition(": ")[2]
        )
        message = "".join(filter(str.isprintable, message or self.verdict.text))
        message = (
            message
            if len(message) <= _LONGEST_MESSAGE
            else f"{message[: _LONGEST_MESSAGE // 2]} ... {message[-_LONGEST_MESSAGE // 2 :]}"
        )
        where = {"where": list(self.where) if len(self.where) > 1 else self.where[0]} if self.where else {}
        return {"match": self.match, **where, "because": f"{PHRASES[self.verdict.kind]} ({message})"}

    def test(self) -> Data:
        ops = ", ".join(node.op_type for node in self.piece.model.graph)
        return {"name": f"{ops} {PHRASES[self.verdict.kind]}", **_as_test(self.piece)}


class Table(Struct):
    description: str
    extends: str | None = None
    first: list[str] = []  # recipes that run before the target
    opset: dict[str, int] = {}
    avoid: list[Data] = []
    tests: list[Data] = []  # one for each limit
    newest_ir: int | None = None

    def data(self, **keys: object) -> Data:
        """`keys` are further ones for the target."""
        settings = {"extends": self.extends, "opset": self.opset, "ir_version": self.newest_ir}
        target = {key: value for key, value in settings.items() if value} | keys | {"avoid": self.avoid}
        imports = [
            name for name, used in _DEFINITIONS.items() if used.search(str([each.get("where") for each in self.avoid]))
        ]
        steps = [*([{"use": self.first}] if self.first else []), {"target": target}]
        parts = {"version": 1, "description": self.description, "import": imports, "steps": steps, "tests": self.tests}
        return {key: value for key, value in parts.items() if value}

    def text(self, **keys: object) -> str:
        dumped = dumping.text(self.data(**keys))
        return re.sub(r"\n(?=(steps|tests):)", "\n\n", dumped)

    @classmethod
    def read(cls, text: str) -> Table | None:
        """None unless the text is just as `text` gives it, so that writing it again loses no one's edit."""
        try:
            data = yaml.safe_load(text)
            *before, last = data["steps"]
            target, first = last["target"], before[0]["use"] if before else []
            table = cls(
                data["description"],
                target.get("extends"),
                first,
                target.get("opset", {}),
                target["avoid"],
                data.get("tests", []),
                target.get("ir_version"),
            )
            return table if table.text() == text else None
        except (yaml.YAMLError, LookupError, TypeError, ValueError, AttributeError):
            return None


def target_of(recipe: Recipe) -> Target:
    step = recipe.entries[-1].parts[-1]
    assert isinstance(step, Lower)
    return step.target


def compiled(pattern: str, conditions: Sequence[str]) -> Target:
    return target_of(Loader(STEPS).load(Table("", avoid=[{"match": pattern, "where": list(conditions)}]).data(), {}))


def _as_test(piece: Specimen) -> Data:
    """Its tensors get plain names, since ONNX text cannot hold every name."""
    sketch, skeleton = Sketch.of(piece), piece.program.skeleton
    names = {name: f"x{number or ''}" for number, name in enumerate(piece.feed)}
    names |= {
        name: f"w{number or ''}" for number, name in enumerate(each for each in sketch.arrays if each not in names)
    }
    names |= {name: f"y{number or ''}" for number, name in enumerate(sketch.outputs)}
    inner = (name for node in sketch.nodes for name in node.output if name and name not in names)
    names |= {name: f"t{number or ''}" for number, name in enumerate(inner)}
    weights = {name: each for name, each in sketch.arrays.items() if name not in piece.feed}
    seeded = {name: each for name, each in weights.items() if each.size > _WRITTEN_OUT.get(each.dtype.kind, 8)}
    proto = onnx.ModelProto(ir_version=max(skeleton.ir_version, 4), opset_import=skeleton.opset_import)
    proto.graph.name = "g"
    graph = proto.graph
    graph.input.extend(each for each in skeleton.graph.input if each.name in piece.feed)
    for name, array in weights.items():
        tensor = protos.from_array(array, name)
        if name in seeded:
            graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, array.shape))
        else:
            graph.initializer.append(tensor)
    graph.node.extend(sketch.nodes)
    graph.output.extend(skeleton.graph.output)
    _rename(proto, names)
    expressions = {names[name]: _seeded_like(array) for name, array in seeded.items()}
    text = _compact(onnx.printer.to_text(graph))
    if any(node.domain for node in graph.node):
        imports = ", ".join(f'"{each.domain}": {each.version}' for each in skeleton.opset_import)
        model: Data = {"model": f"<ir_version: {proto.ir_version}, opset_import: [{imports}]>\n{text}\n"}
    else:
        model = {"opset": piece.model.opset(), "model": f"{text}\n"}
    if expressions:
        model["weights"] = list(expressions) if set(expressions.values()) == {"random"} else expressions
    return model


def _seeded_like(array: np.ndarray) -> str:
    if array.dtype == bool:
        return "random > 0"
    return "abs(random)" if (array.astype(np.float32) > 0).all() else "random"


def _rename(proto: onnx.ModelProto, names: Mapping[str, str]) -> None:
    graph, dims = proto.graph, dict[str, str]()
    for tensor_proto in graph.initializer:
        tensor_proto.name = names[tensor_proto.name]
    for info_proto in (*graph.input, *graph.output):
        info_proto.name = names[info_proto.name]
        info_proto.ClearField("metadata_props")
        for dim in (each for each in info_proto.type.tensor_type.shape.dim if each.dim_param):
            dim.dim_param = dims.setdefault(dim.dim_param, f"N{len(dims) or ''}")
    for scope in protos.parts(proto).scopes:
        for node in scope.node:
            for field in "name", "doc_string", "metadata_props":
                node.ClearField(field)
            node.input[:], node.output[:] = (
                [names.get(name, name) for name in side] for side in (node.input, node.output)
            )


def _compact(text: str) -> str:
    """Without the types of attributes that their values show, and laid out as the bundled tests are."""
    text = re.sub(r"(?<=\w): (?:ints?|string) = (?!\[\])", " = ", text.strip())
    return re.sub(r" +\n", "\n", text).replace(">\n{", "> {").replace("=  {", "= {").replace("   ", "  ")
