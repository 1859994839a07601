"""Write the models in this folder, with TensorFlow's results for them. Needs TensorFlow and ai-edge-litert.

Each is a folder with saved_model/, model.pb or model.tflite, and pairs of inputsN.npz and expectedN.npz. A GraphDef is
fed and fetched by the keys of those files. The results of a .tflite are LiteRT's, and its integer outputs may be off by
the number in steps.txt. Each module in writers/ lists its own in MODELS.
Usage: python generate.py [NAME...]
"""

import importlib
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent

if __name__ == "__main__":
    writers = {}
    for module in sorted(HERE.glob("writers/*.py")):
        writers |= getattr(importlib.import_module(f"writers.{module.stem}"), "MODELS", {})
    for name in sys.argv[1:] or writers:
        shutil.rmtree(HERE / name, ignore_errors=True)
        (HERE / name).mkdir()
        writers[name](HERE / name)
