"""The scripts that onnxrecipe is measured against: `python benchmarks/peers.py NAME INPUT OUTPUT`."""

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


def onnxscript(source, target):
    """Turn each Neg of a Sub into the opposite Sub."""
    import onnx_ir as ir
    from onnxscript.rewriter import pattern

    rule = pattern.RewriteRule(lambda op, a, b: op.Neg(op.Sub(a, b)), lambda op, a, b: op.Sub(b, a))
    model = ir.load(source)
    pattern.RewriteRuleSet([rule]).apply_to_model(model)
    ir.save(model, target)


if __name__ == "__main__":
    {"graphsurgeon": graphsurgeon, "onnxscript": onnxscript}[sys.argv[1]](*sys.argv[2:])
