version: 1
description: |
  Let a classifier give its probabilities as a tensor, in place of the list of maps that ZipMap makes.
  The metadata gets the label of each column, as NAME.labels.

define: |
  def zipped(y):
      """The ZipMap that makes an output, if any."""
      return producer(y) if matches(y, ai.onnx.ml.ZipMap(_, **_)) else None

  def labels(node):
      return node.attr.classlabels_int64s or node.attr.classlabels_strings

steps:
  - require:
      where: any([zipped(y) for y in outputs()])
      message: no output comes from a ZipMap
  - metadata:
      props: |
        {f"{name(y)}.labels": join(labels(zipped(y)), ",") for y in outputs() if zipped(y)}
  - append:
      where: zipped(x)
      nodes: |
        shares, classes = zipped(x).inputs[0], len(labels(zipped(x)))
        y = Reshape(shares, [-1, classes])

tests:
  - name: the output keeps its name
    model: |
      g (float[N,2] x) => (seq(map(int64, float)) p) {
        shares = Softmax (x)  p = ai.onnx.ml.ZipMap <classlabels_int64s = [3, 7]> (shares)
      }
    expect: {shapes: {p: [N, 2]}, where: 'metadata()["p.labels"] == "3,7"'}
  - name: the output is a tensor already
    model: g (float[N,2] x) => (float[N,2] p) { p = Softmax (x) }
    expect: {refused: no output comes from a ZipMap}
