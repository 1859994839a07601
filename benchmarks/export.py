"""Export the benchmark models as SavedModels with seeded weights. Needs TensorFlow.

Usage: python export.py FOLDER MODEL...
"""

import sys
from pathlib import Path

import keras
import numpy as np
import seeded
from models import MODELS


def seed_weights(name: str, model: keras.Model) -> None:
    """Give the model well-scaled weights."""
    for seed, weight in enumerate(model.weights):
        shape = tuple(weight.shape)
        if not keras.backend.is_float_dtype(weight.dtype) or weight.name in ("mean", "variance"):
            continue
        if len(shape) >= 2 and weight.name != "bias":
            fan_in = int(np.prod(shape[:-1]))
            if weight.name == "embeddings":
                fan_in = 4
            elif len(shape) == 3 and "attention_output" not in weight.path:
                fan_in = shape[0]
            bound = float(np.sqrt(3 / fan_in))
            weight.assign(seeded.uniform(seed, shape, bound))
        else:
            # A positive shift keeps an untrained deep network from amplifying rounding noise.
            centres = {"gamma": 1.0} if name == "bert_base" else {"gamma": 0.6, "beta": 0.8}
            weight.assign(centres.get(weight.name, 0.0) + seeded.uniform(seed, shape, 0.1))
    norms = [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    for layer in norms:
        layer.momentum = 0.0
    if norms:
        model(seeded.inputs(name, 8, seed=99), training=True)


def main(folder: str, *names: str) -> None:
    for name in names:
        keras.backend.clear_session()
        model = MODELS[name]()
        seed_weights(name, model)
        model.export(str(Path(folder, name, "saved_model")), verbose=False)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
