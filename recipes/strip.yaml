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
      """An absolute one, of either kind. A URL is none, nor is a phoneme such as /a/ or an id such as /m/09x0r."""
      letter = "[!/ \n\t'\",;()]"
      folders = [join([letter] * length, "") + "/" for length in range(2, 25)]
      starts = [root + each for root in ["/", f"/{letter}/"] for each in folders] + ["~/", "[A-Za-z]:[\\/]", "file:///"]
      return any([like(text, f"{before}{start}{letter}*") for start in starts for before in ["", "*[ \n\t'\"=(:,;[]"]])

let: ends = inputs + outputs

steps:
  - strip: {doc_strings: true, props: "*", shapes: $shapes}
  - metadata:
      props: |
        {key: None for key in metadata() if key != "onnxrecipe.applied" and holds_a_path(metadata()[key])}
  - rename: {nodes: {"*": 'f"{node.op_type}_{number}"'}}
    when: names
  - rename: {"*": 'f"{name(x) if x in ends else ''tensor_'' + str(number)}"'}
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
  - name: paths in a list, on a later line and as a URL go, and vocabularies stay
    model: |
      <ir_version: 8, opset_import: ["": 17], metadata_props: [
        "files": "a.pt,/home/me/b.pt", "source": "file:///home/me/b.pt", "log": "from
      /home/me/b.pt", "config": "{'weights':'C:/runs/b.pt'}", "tagged": "model:/c/runs/b.pt", "drive": "C:\\runs\\b.pt",
        "letters": "['a', '/', 'km/h', '</s>']", "phonemes": "/a/ /ee/ /i/", "sounds": "['/m/09x0r', '/m/05zppz']"]>
      g (float[4] x) => (float[4] y) { y = Relu (x) }
    expect:
      where: sorted([key for key in metadata() if key != "onnxrecipe.applied"]) == ["letters", "phonemes", "sounds"]
  - name: an output that is called by a number
    model: g (float[4] x) => (float[4] "1") { hidden = Relu (x)  "1" = Neg (hidden) }
    with: {names: true}
    expect: {shapes: {tensor_1: [4]}}
  - name: the names of nodes and inner tensors
    model: |
      g (float[4] x) => (float[4] y) { [secret] hidden = Relu (x)  y = Neg (hidden) }
    with: {names: true}
    expect: {shapes: {x: [4], tensor_1: [4], y: [4]}, where: 'nodes()[0].name == "Relu_0"'}
  - name: a bare model
    model: g (float[4] x) => (float[4] y) { y = Relu (x) }
    expect: {unchanged: true}
