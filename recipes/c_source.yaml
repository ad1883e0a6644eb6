version: 1
description: |
  Write the model as one C99 file and its header, with no allocation and no library beyond libm.
  It is a template to copy: plain loops, and one static block of memory, so one call at a time.
import: [shaping, exports]
params:
  prefix: {type: str, default: model, help: The C function is called PREFIX_run.}
  shape: {type: list, default: null, help: "For a dynamic model: the shape of the only input, as in 1,3,224,224."}
  inputs: {type: map, default: null, help: "Or shapes by input name, as in {x: [1, 8], mask: [1, 8]}."}
  dims: {type: map, default: null, help: "Or sizes for named dims, as in batch_size=1."}

define: |
  def loops(dims, letter="i"):
      """One loop for each axis, over i0, i1 and so on."""
      return join([f"for (long {letter}{k} = 0; {letter}{k} < {n}; {letter}{k}++) " for k, n in enumerate(dims)], "")

  def offset(steps, letter="i"):
      return join([f"{letter}{k} * {step}" for k, step in enumerate(steps) if step] or ["0"], " + ")

  def at(dims):
      """The place in a tensor of this shape that the loops have reached."""
      return offset(strides(dims))

  def elementwise(node, formula):
      """`formula` is C, with the operands a and b."""
      y = node.outputs[0]
      values = [f"{'ab'[k]} = x{k}[{at(aligned(x, rank(y)))}]" for k, x in enumerate(node.inputs)]
      return f"{loops(shape(y))}{{ const float {join(values, ', ')}; y[{at(shape(y))}] = {formula}; }}"

  def window(attr, y, kernel, first, channel, update):
      """The value v begins as `first`, and `update` takes in each a of the window. k0 counts its channels."""
      _, channels, height, width = shape(attr.X)
      h, w = [f"i{2 + k} * {attr.strides[k]} + k{1 + k} * {attr.dilations[k]} - {attr.pads[k]}" for k in [0, 1]]
      return [
          f"{loops(shape(y))}{{",
          f"    float v = {first};",
          f"    {loops(kernel, 'k')}{{",
          f"        const long h = {h}, w = {w};",
          f"        if (h < 0 || h >= {height} || w < 0 || w >= {width}) continue;",
          f"        const float a = x0[((i0 * {channels} + {channel}) * {height} + h) * {width} + w];",
          f"        {update};",
          "    }",
          f"    y[{at(shape(y))}] = v;",
          "}",
      ]

  def reduced(attr, first, update):
      x = attr.data
      kept = [1 if axis in (normal(attr).axes or []) else n for axis, n in enumerate(shape(x))]
      return [
          f"{loops([prod(kept)])}y[i0] = {first};",
          f"{loops(shape(x))}{{ const float a = x0[{at(shape(x))}]; float *v = &y[{at(kept)}]; {update}; }}",
      ]

  def copied(y, steps, start=0):
      return [f"{loops(shape(y))}y[{at(shape(y))}] = x0[{start} + {offset(steps)}];"]

steps:
  - use:
      - remove_weight_inputs
      - {recipe: static_shapes, with: {shape: $shape, inputs: $inputs, dims: $dims}}
      - float32
      - simplify
  - target: {opset: {min: 13}}
  - export:
      lower: true                       # what the table lacks is built from what it has
      tensors: dtype(x) == "float32" and size(x) > 0
      record:
        op: node.op
        reads: node.reads
        writes: node.writes
        sizes: "[size(y) for y in node.outputs] if node.op != 'constant' else []"
      constants: {op: constant, fields: {values: "node.outputs[0]"}}

      # `code` is lines of C. In them, x0, x1 and so on are the operands, and y is the result.
      ops:
        Conv:
          op: conv
          where: rank(attr.X) == 4
          operands: node.inputs
          ignore: [kernel_shape]
          let: |
            filters, *kernel = shape(attr.W)
            channel = f"i1 / {filters // attr.group} * {kernel[0]} + k0"
            update = f"v += a * x1[i1 * {prod(kernel)} + {offset(strides(kernel), 'k')}]"
          fields:
            code: window(attr, node.outputs[0], kernel, "x2[i1]" if attr.B else "0", channel, update)
        MaxPool:
          op: pool
          where: rank(attr.X) == 4 and len(node.outputs) == 1
          ignore: [ceil_mode, storage_order]    # the shape of the result shows the first
          fields:
            code: window(attr, node.outputs[0], [1] + attr.kernel_shape, "-INFINITY", "i1", "if (a > v) v = a")
        MatMul:
          op: matmul
          where: min(rank(attr.A), rank(attr.B)) >= 2
          operands: node.inputs
          let: |
            dims = shape(node.outputs[0])
            a, b = [strides(aligned(x, len(dims))) for x in node.inputs]
            product = f"x0[{offset(a[:-1])} + k0] * x1[{offset(b[:-2] + [0, b[-1]])} + k0 * {dims[-1]}]"
          fields:
            code: |
              [f"{loops(dims)}{{ float v = 0; {loops(shape(attr.A)[-1:], 'k')}v += {product}; y[{at(dims)}] = v; }}"]
        ReduceSum: {op: sum, ignore: &axes [keepdims, noop_with_empty_axes], fields: {code: 'reduced(attr, "0", "*v += a")'}}
        ReduceMax: {op: max, ignore: *axes, fields: {code: 'reduced(attr, "-INFINITY", "if (a > *v) *v = a")'}}

        Add: {op: add, operands: node.inputs, fields: {code: ['elementwise(node, "a + b")']}}
        Sub: {op: sub, operands: node.inputs, fields: {code: ['elementwise(node, "a - b")']}}
        Mul: {op: mul, operands: node.inputs, fields: {code: ['elementwise(node, "a * b")']}}
        Div: {op: div, operands: node.inputs, fields: {code: ['elementwise(node, "a / b")']}}
        Relu: {op: relu, fields: {code: ['elementwise(node, "a < 0 ? 0 : a")']}}
        Sigmoid: {op: sigmoid, fields: {code: ['elementwise(node, "1 / (1 + expf(-a))")']}}
        Exp: {op: exp, fields: {code: ['elementwise(node, "expf(a)")']}}
        Log: {op: log, fields: {code: ['elementwise(node, "logf(a)")']}}
        Sqrt: {op: sqrt, fields: {code: ['elementwise(node, "sqrtf(a)")']}}
        Erf: {op: erf, fields: {code: ['elementwise(node, "erff(a)")']}}

        Reshape: {op: copy, ignore: [allowzero], fields: {code: "copied(node.outputs[0], strides(shape(node.outputs[0])))"}}
        Transpose:
          op: transpose
          fields:
            code: copied(node.outputs[0], [strides(shape(attr.data))[axis] for axis in attr.perm])
        Slice:
          op: slice
          where: is_const(node.inputs[1:])
          let: |
            own = strides(shape(attr.data))
            start = sum([n * k for n, k in zip(own, normal(attr).starts)])
          fields:
            code: copied(node.outputs[0], [n * k for n, k in zip(own, normal(attr).steps)], start)
        Concat:
          op: concat
          operands: node.inputs
          let: |
            axis, steps = normal(attr).axis, strides(shape(node.outputs[0]))
            starts = [sum([shape(x)[axis] for x in node.inputs[:k]]) * steps[axis] for k in range(len(node.inputs))]
          fields:
            code: |
              [f"{loops(shape(x))}y[{starts[k]} + {offset(steps)}] = x{k}[{at(shape(x))}];" for k, x in enumerate(node.inputs)]

      # No name of the model gets into the source but through `identifiers`.
      let: |
        assert identifiers([prefix]) == [prefix], "`prefix` has to be a name of letters, digits and _"
        ends = inputs() + outputs()
        names = identifiers([("in_" if k < len(inputs()) else "out_") + name(x) for k, x in enumerate(ends)])
        arguments = [f"{'const ' if k < len(inputs()) else ''}float *{names[k]} /* {shape(x)} */" for k, x in enumerate(ends)]
        heading = f"void {prefix}_run({join(arguments, ', ')})"
        notice = "/* Written by onnxrecipe, from an ONNX model. */"

        offsets, total = memory_plan(records, [name(y) for y in outputs()])
        places = {**{name(x): names[k] for k, x in enumerate(inputs())}, **{key: f"arena + {offsets[key]}" for key in offsets}}
        arrays, body = [], []
        for number, record in enumerate(records):
            if record["op"] == "constant":
                places = {**places, record["writes"][0]: f"w{number}"}
                numbers = as_lines(record["values"], ".8e", words={"inf": "INFINITY", "nan": "NAN"})
                arrays += [[f"static const float w{number}[] = {{", numbers, "};"]]
            else:
                operands = join([f"*x{k} = {places[each]}" for k, each in enumerate(record["reads"])], ", ")
                start = f"    {{ const float {operands}; float *y = {places[record['writes'][0]]}; /* {record['op']} */"
                body += [[start, ["        " + line for line in record["code"]], "    }"]]
        results = [
            f"    {loops([size(y)])}{names[len(inputs()) + k]}[i0] = ({places[name(y)]})[i0];" for k, y in enumerate(outputs())
        ]
      files:
        c: |
          [notice, "#include <math.h>", arrays, f"static float arena[{max(total, 1)}];", heading, "{", body, results, "}"]
        h: |
          [notice, f"#ifndef {upper(prefix)}_H", f"#define {upper(prefix)}_H", f"{heading};", "#endif"]

tests:
  - name: a classifier, whose Softmax is built from other ops
    model: |
      g (float[1,1,6,6] image, float[2,1,3,3] w, float[8,3] v) => (float[1,3] scores) {
        c = Conv (image, w)  r = Relu (c)  p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)
        f = Flatten (p)  m = MatMul (f, v)  scores = Softmax (m)
      }
    weights: [w, v]
    expect:
      where: |
        document["h"][3] == "void model_run(const float *in_image /* [1, 1, 6, 6] */, float *out_scores /* [1, 3] */);"
  - name: an op that the table lacks
    model: g (float[1,8] x) => (int64[2,N] y) { y = NonZero (x) }
    expect: {refused: NonZero}
