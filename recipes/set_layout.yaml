version: 1
description: |
  Let a model take and give its images as NHWC, or as NCHW.
  The graph shows which layout each input and output of rank 4 has now. One that has the wanted layout stays.
  For nchw, it also runs cancel_transposes on the whole graph, to remove those that an export from TensorFlow has.
import: [images]
params:
  to: {type: str, default: nhwc, choices: [nhwc, nchw], help: The layout that you will feed and read.}
  ends: {type: str, default: both, choices: [both, inputs, outputs], help: Which to change.}
  names: {type: list, default: null, help: "The inputs and outputs to convert. If a layout cannot be inferred, it is taken to be the opposite of `to`."}

define: |
  def Planes():
      """The result of an op that has its channels first."""
      return (Convolution | Pool | GlobalPool | DepthToSpace | SpaceToDepth | GridSample | InstanceNormalization)(*_, **_)

  def layout_of_output(y):
      if matches(y, Unmoved(through(Planes(), Softmax | LogSoftmax | ArgMax))):
          return "nchw"
      return "nhwc" if matches(y, Unmoved(through(Transpose(Unmoved(Planes()), perm=[0, 2, 3, 1]), Softmax))) else None

  def layout_now(x):
      return shown_layout(x) if x in inputs else layout_of_output(x)

  def is_to_turn(x):
      return x in chosen and layout_now(x) != to

let: |
  candidates = (inputs if ends != "outputs" else []) + (outputs if ends != "inputs" else [])
  chosen = [tensor(each) for each in names] if names else [x for x in candidates if rank(x) == 4]
  order = [0, 2, 3, 1] if to == "nhwc" else [0, 3, 1, 2]

steps:
  - require:
      where: not names or all([each in [name(x) for x in candidates] for each in names])
      message: f"`names` takes inputs and outputs, here {[name(x) for x in candidates]}"
  - require:
      where: chosen and all([rank(x) == 4 for x in chosen])
      message: this needs inputs or outputs whose rank is inferred to be 4; --set ends=inputs leaves the outputs alone
  - require:
      where: names or all([layout_now(x) for x in chosen])
      message: >-
        f"the graph does not show the layout of {[name(x) for x in chosen if not layout_now(x)]}. List those to convert with --set names=A,B, or try --set ends=inputs"
  - prepend:
      where: is_to_turn(y)
      shape: "[shape(y)[axis] for axis in order]"
      nodes: y = Transpose(x, perm=argsort(order))
  - append:
      where: is_to_turn(x)
      nodes: y = Transpose(x, perm=order)
  - use: cancel_transposes
    when: to == "nchw"

tests:
  - name: both ends, with their dynamic dims
    opset: [7, 21]
    model: &planar |
      g (float[N,3,H,W] x, float[8,3,1,1] w) => (float[N,8,H,W] y) { c = Conv (x, w)  y = Relu (c) }
    weights: [w]
    expect: {shapes: {x: [N, H, W, 3], y: [N, H, W, 8]}}
  - name: the input alone
    model: *planar
    weights: [w]
    with: {ends: inputs}
    expect: {shapes: {x: [N, H, W, 3], y: [N, 8, H, W]}}
  - name: an export from TensorFlow loses its Transposes
    model: &interleaved |
      g (float[1,4,5,3] x, float[8,3,1,1] w) => (float[1,4,5,8] y) {
        n = Neg (x)  p = Transpose <perm = [0, 3, 1, 2]> (n)  c = Conv (p, w)  y = Transpose <perm = [0, 2, 3, 1]> (c)
      }
    weights: [w]
    with: {to: nchw}
    expect: {shapes: {x: [1, 3, 4, 5], y: [1, 8, 4, 5]}, ops: {Transpose: 0}}
  - name: the layout that it has
    model: *interleaved
    weights: [w]
    expect: {unchanged: true}
  - name: a layout that does not show
    model: &unclear g (float[1,2,1,2] x) => (float[1,2,1,2] y) { y = Neg (x) }
    expect: {refused: --set names=}
  - name: and is stated
    model: *unclear
    with: {names: [x]}
    inputs: {x: [[[[1, 2], [3, 4]]]]}
    expect: {outputs: {y: [[[[-1, -3]], [[-2, -4]]]]}}
