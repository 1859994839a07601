"""Train the demo's model, a small CNN, on scikit-learn's 8x8 handwritten digits. Needs TensorFlow and scikit-learn.

The digits are the UCI data set "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (CC BY 4.0).
Writes saved_model/, and samples.npz with digits that training never saw.
"""

from pathlib import Path

import keras
import numpy as np
from keras import layers
from sklearn.datasets import load_digits

HERE = Path(__file__).resolve().parent
HELD_OUT = 360


def build() -> keras.Model:
    image = keras.Input((8, 8, 1), name="image")
    x = layers.Rescaling(1 / 16)(image)
    for width in (16, 32):
        x = layers.Conv2D(width, 3, padding="same", use_bias=False)(x)
        x = layers.MaxPooling2D()(layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x)))
    probabilities = layers.Dense(10, activation="softmax")(layers.Dropout(0.3)(layers.Flatten()(x)))
    return keras.Model({"image": image}, {"probabilities": probabilities})


def main() -> None:
    keras.utils.set_random_seed(1)
    digits = load_digits()
    images, labels = digits.images[..., None].astype(np.uint8), digits.target.astype(np.uint8)
    model = build()
    model.compile("adam", {"probabilities": "sparse_categorical_crossentropy"})
    model.fit({"image": images[:-HELD_OUT]}, {"probabilities": labels[:-HELD_OUT]}, epochs=30, verbose=0)
    # A copy that was never compiled leaves the optimizer's state out of the file.
    trained = build()
    trained.set_weights(model.get_weights())
    trained.export(str(HERE / "saved_model"), verbose=False)
    np.savez_compressed(HERE / "samples.npz", image=images[-HELD_OUT:], label=labels[-HELD_OUT:])
    guesses = model.predict({"image": images[-HELD_OUT:]}, verbose=0)["probabilities"].argmax(1)
    print(f"TensorFlow gets {(guesses == labels[-HELD_OUT:]).sum()} of {HELD_OUT} held-out digits right")


if __name__ == "__main__":
    main()
