"""OpenCV's DNN module, 4.6 or later: pip install opencv-python-headless

python run_opencv.py MODEL INPUTS.npz OUTPUTS.npz
"""

import sys

import cv2
import numpy as np

model, inputs, outputs = sys.argv[1:]
try:
    net = cv2.dnn.readNetFromONNX(model)
    for name, array in np.load(inputs).items():
        if cv2.__version__.startswith("4."):  # which computes with nothing else
            array = array.astype(np.float32)
        net.setInput(cv2.Mat(array, wrap_channels=False), name)  # or an array of rank 3 would be taken for an image
    names = net.getUnconnectedOutLayersNames()
    np.savez(outputs, **dict(zip(names, net.forward(names))))
except cv2.error as error:
    sys.exit(" ".join(str(error).rpartition("OpenCV(")[2].partition("error: ")[2].split()).strip("> ") or str(error))
