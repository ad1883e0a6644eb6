"""Exports Ultralytics' detectors with both of torch's exporters, at 320 x 320 and with seeded weights.

    pip install torch torchvision ultralytics onnxscript
    python benchmarks/detectors.py FOLDER

`targets.py` reads the folder.
"""

import sys
import warnings
from pathlib import Path

import torch
from exports import calibrate, images
from ultralytics import YOLO

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in ("yolov8n", "yolov8n-seg", "yolov8n-pose", "yolo11n"):
        torch.manual_seed(0)
        module = calibrate(YOLO(f"{name}.yaml").model, images(4, 320, 320)).fuse(verbose=False)
        head = module.model[-1]
        head.export, head.format = True, "onnx"  # as `YOLO.export` sets them
        for layer in module.modules():
            layer.forward = getattr(layer, "forward_split", layer.forward)
        example = (*images(1, 320, 320).values(),)
        module(*example)  # makes the anchors
        for exporter, options in {"legacy": {"dynamo": False, "opset_version": 17}, "dynamo": {}}.items():
            path = Path(sys.argv[1]) / f"{name}_{exporter}.onnx"
            torch.onnx.export(module, example, path, input_names=["images"], external_data=False, **options)
