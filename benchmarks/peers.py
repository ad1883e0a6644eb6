"""The scripts that onnxrecipe is measured against: `python benchmarks/peers.py PEER [RULE] INPUT OUTPUT`."""

import math
import sys


def graphsurgeon(source, target):
    """Turn the one Relu into a Max with 0."""
    import numpy as np
    import onnx
    import onnx_graphsurgeon as gs

    graph = gs.import_onnx(onnx.load(source))
    for node in graph.nodes:
        if node.op == "Relu":
            node.op = "Max"
            node.inputs.append(gs.Constant("zero", np.zeros((), np.float32)))
    onnx.save(gs.export_onnx(graph.cleanup().toposort()), target)


def onnxscript(name, source, target):
    import onnx_ir as ir
    from onnxscript.rewriter import pattern

    rules = {
        "neg-sub": (lambda op, a, b: op.Neg(op.Sub(a, b)), lambda op, a, b: op.Sub(b, a)),
        "hardswish": (
            lambda op, x: op.Mul(x, op.HardSigmoid(x, _outputs=["gate"])),
            lambda op, x, **_: op.HardSwish(x),
            lambda context, gate, **_: math.isclose(gate.producer().attributes["alpha"].value, 1 / 6, rel_tol=1e-3),
        ),
    }
    model = ir.load(source)
    assert pattern.RewriteRuleSet([pattern.RewriteRule(*rules[name])]).apply_to_model(model)
    ir.save(model, target)


if __name__ == "__main__":
    {"graphsurgeon": graphsurgeon, "onnxscript": onnxscript}[sys.argv[1]](*sys.argv[2:])
