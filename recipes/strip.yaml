version: 1
description: |
  Remove what should not ship: the stack traces, source paths and notes that exporters leave in a model.
  The model's own properties stay, such as its labels, unless they hold a path.
params:
  shapes: {type: bool, default: false, help: Remove the shapes of inner tensors too.}
  names: {type: bool, default: false, help: "Number all nodes, and the weights and inner tensors of the main graph, whose names show the source's modules."}
  record: {type: bool, default: false, help: Remove the record of the recipes that were applied.}

define: |
  def holds_a_path(text):
      """An absolute one, of either kind. A URL is none."""
      return any([like(" " + text, each) for each in ["*[ '\"=(:]/[!/ ]*/*", "*[ '\"=(][A-Za-z]:[\\/]*", "*[ '\"=(]~/*"]])

let: ends = inputs + outputs

steps:
  - strip: {doc_strings: true, props: "*", shapes: $shapes}
  - metadata:
      props: |
        {key: None for key in metadata() if key != "onnxrecipe.applied" and holds_a_path(metadata()[key])}
  - rename: {nodes: {"*": 'f"{node.op_type}_{number}"'}}
    when: names
  - rename: {"*": 'f"{name(x) if x in ends else number}"'}
    when: names
  - metadata: {props: {onnxrecipe.applied: null}}
    when: record

tests:
  - name: a path goes, and the labels and a URL stay
    model: |
      <ir_version: 8, opset_import: ["": 17], doc_string: "made in a hurry",
       metadata_props: ["data": "trained on /data/sets/coco.yaml", "disk": "D:/sets", "names": "cat/dog/bird", "docs": "https://example.com/a/b"]>
      g (float[4] x) => (float[4] y) { y = Relu (x) }
    expect:
      where: sorted([key for key in metadata() if key != "onnxrecipe.applied"]) == ["docs", "names"]
  - name: the names of nodes and inner tensors
    model: |
      g (float[4] x) => (float[4] y) { [secret] hidden = Relu (x)  y = Neg (hidden) }
    with: {names: true}
    expect: {shapes: {x: [4], 1: [4], y: [4]}, where: 'nodes()[0].name == "Relu_0"'}
  - name: a bare model
    model: g (float[4] x) => (float[4] y) { y = Relu (x) }
    expect: {unchanged: true}
