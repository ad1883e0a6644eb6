version: 1
description: |
  Bring the input's size and batch up to date in the metadata, from where Ultralytics reads them back.
  The bundled recipes that change sizes end with this. Put it behind a `shapes` step of your own.
let: |
  old = metadata()
  batch = shape(inputs[0])[0]
  sides = shape(inputs[0])[2:]
  sizes = {"batch": batch if is_static(batch) else None, "imgsz": str(sides) if is_static(sides) else None}
  # A `dynamic` model is fed any batch and size. Any other gets `batch` and `imgsz`, whatever the caller asks for.
  is_dynamic = not any([is_static(side) for side in sides])
  args = with_entry(with_entry(old["args"], "dynamic", is_dynamic), "batch", sizes["batch"])
  new = {key: args if key == "args" else sizes[key] for key in ["imgsz", "batch", "args"] if key in old}

define: |
  def with_entry(text, key, value):
      """A Python dict as text, with another value for a key that it has."""
      parts = split(text, f"'{key}': ")
      if value is None or len(parts) != 2:
          return text
      word = split(split(parts[1], ",")[0], "}")[0]
      return f"{parts[0]}'{key}': {value}{parts[1][len(word):]}"

steps:
  - metadata:
      props: |
        {key: new[key] for key in new if new[key]} if "imgsz" in old and rank(inputs[0]) == 4 else {}

tests:
  - name: a fixed size
    model: |
      <ir_version: 8, opset_import: ["": 17],
       metadata_props: ["imgsz": "[64, 64]", "batch": "1", "args": "{'batch': 1, 'dynamic': True}"]>
      g (float[2,3,96,128] images) => (float[2,3,96,128] y) { y = Relu (images) }
    expect:
      where:
        - |
          metadata()["imgsz"] == "[96, 128]" and metadata()["batch"] == "2"
          metadata()["args"] == "{'batch': 2, 'dynamic': False}"
  - name: a dynamic size keeps the old one as its default
    model: |
      <ir_version: 8, opset_import: ["": 17], metadata_props: ["imgsz": "[64, 64]", "args": "{'dynamic': False}"]>
      g (float[N,3,H,W] images) => (float[N,3,H,W] y) { y = Relu (images) }
    expect:
      where:
        - |
          metadata()["imgsz"] == "[64, 64]" and metadata()["args"] == "{'dynamic': True}"
  - name: no such metadata
    model: |
      g (float[2] x) => (float[2] y) { y = Relu (x) }
    expect: {unchanged: true}
