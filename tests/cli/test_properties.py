"""The command line reads plain properties straight from their slots."""

import subprocess
import sys
from operator import attrgetter

from onnxrecipe.cli import properties


def test_only_a_property_that_does_nothing_else_gives_way():
    class Thing:
        __slots__ = ("_fixed", "_free", "_lower", "_other", "_plain")
        _constant = 7

        @property
        def plain(self):
            """A doc string changes nothing."""
            return self._plain

        @plain.setter
        def plain(self, value):
            self._plain = value

        @property
        def lower(self):
            return self._lower

        @lower.setter
        def lower(self, value):
            self._lower = value.lower()

        @property
        def crossed(self):
            return self._plain

        @crossed.setter
        def crossed(self, value):
            self._other = value

        fixed = property(lambda self: self._fixed)
        computed = property(lambda self: self._free or 0)
        constant = property(lambda self: self._constant)

    properties.inline(Thing)
    left = {name for name, member in vars(Thing).items() if isinstance(member, property)}
    assert left == {"lower", "crossed", "computed", "constant"}
    thing = Thing()
    thing.plain, thing.lower, thing._fixed = 1, "A", 2
    assert (thing._plain, thing.plain, thing.lower, thing.fixed) == (1, 1, "a", 2)
    assert isinstance(Thing.lower.fget, attrgetter) and not isinstance(Thing.computed.fget, attrgetter)


def test_it_takes_hold_of_onnx_ir_and_the_library_leaves_that_alone():
    script = """if True:
        import onnx_ir as ir, onnx.parser, onnxrecipe
        from onnxrecipe.cli import properties
        model = '<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (float[4] y) { y = Relu(x) }'
        onnxrecipe.apply("simplify", onnx.parser.parse_model(model))
        assert isinstance(ir.Node.inputs, property)
        properties.inline_onnx_ir()
        assert not isinstance(ir.Node.inputs, property) and not isinstance(ir.Node.op_type, property)
        assert isinstance(ir.Value.name, property)  # its setter also renames an initializer in its graph
    """
    subprocess.run([sys.executable, "-c", script], check=True)
