- id: onnxrecipe-check
  name: onnxrecipe check
  description: Reports every mistake in ONNX recipes.
  entry: onnxrecipe check --any-yaml
  language: python
  files: (^|/)recipes/.*\.ya?ml$
