from onnxrecipe.cli import main

main()
