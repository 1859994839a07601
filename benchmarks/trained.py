"""Export models with their published weights, and the data that agreement.py runs them on.

Usage: python trained.py FOLDER [resnet50|distilbert ...]

resnet50    microsoft/resnet-50, on the photographs that scikit-image and scikit-learn ship
distilbert  distilbert/distilbert-base-uncased-finetuned-sst-2-english, on generated reviews

Writes saved_model, calibration.npz and evaluation.npz in FOLDER/NAME. No photograph or review is in both sets, though
all reviews draw on the same phrases. Needs requirements-trained.txt, and downloads the weights from Hugging Face.
"""

import json
import os
import random
import sys
from pathlib import Path
from typing import Any

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="")

import keras
import numpy as np
import skimage
from huggingface_hub import hf_hub_download
from keras import layers, ops
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_image
from tokenizers import BertWordPieceTokenizer

RESNET = "microsoft/resnet-50"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TOKENS = 64
SHORT_SIDE = 448  # so that a crop shrinks by 2 at most, and needs no filter against aliasing
CALIBRATION_REVIEWS, EVALUATION_REVIEWS = 64, 1024

# By their names in skimage.data, or their files in sklearn.datasets.
CALIBRATION_PHOTOGRAPHS = (
    "astronaut",  # NASA, public domain
    "china.jpg",  # danielbuechele on Flickr, CC BY 2.0
    "gravel",  # CC0Textures, CC0
    "immunohistochemistry",  # Center for Microscopy and Molecular Imaging, no known restrictions
)
EVALUATION_PHOTOGRAPHS = (
    "brick",  # CC0Textures, CC0
    "camera",  # Lav Varshney, CC0
    "chelsea",  # Stefan van der Walt, CC0
    "clock",  # Stefan van der Walt, public domain
    "coffee",  # Rachel Michetti, CC0
    "coins",  # Brooklyn Museum, no known restrictions
    "flower.jpg",  # vultilion on Flickr, CC BY 2.0
    "grass",  # linolafett on DeviantArt, CC0
    "hubble_deep_field",  # NASA, public domain
    "retina",  # Mikael Häggström, CC0
    "rocket",  # SpaceX, public domain
    "stereo_motorcycle",  # Middlebury 2014 stereo benchmark, Daniel Scharstein and others
    "text",  # Wikipedia, public domain
)

# A review grows from "review": each {name} becomes one of that name's choices.
GRAMMAR = {
    "review": "{sentence}|{sentence}|{sentence} {sentence}|{sentence} {sentence} {verdict}.|{sentence} {verdict}.",
    "sentence": "{clause}.|{clause}.|{clause}, {link} {clause}.|although {clause}, {clause}.|{setting}, {clause}."
    "|{fact}.|{fact}, and {clause}.|i expected something {quality}, and what i got was {degree} {quality}.",
    "clause": "{subject} is {degree} {quality}|{subject} was {quality}|{subject} felt {quality} and {quality}"
    "|{subject} is not {quality}|{subject} {effect}|i found {subject} {degree} {quality}"
    "|{subject} is more {quality} than {quality}|{subject} is {middling}",
    "subject": "the film|the plot|the acting|the soundtrack|the last chapter|the dialogue|this sequel|the lead actor"
    "|the camera work|the novel|the translation|the second half|the soup|the service|the dessert|our room|the view"
    "|the battery|the keyboard|the manual|the album|the opening scene|the staging|the guided tour|the ending",
    "quality": "{good}|{bad}|{middling}",
    "good": "wonderful|gripping|warm|clever|elegant|generous|fresh|funny|moving|reliable|charming|superb|honest"
    "|inventive|comfortable|memorable|polished|lively",
    "bad": "dull|clumsy|bland|tedious|overpriced|confusing|shallow|noisy|stale|flimsy|awful|predictable|careless"
    "|pretentious|cramped|forgettable|sluggish|lifeless",
    "middling": "ordinary|adequate|familiar|quiet|long|simple|unusual|old-fashioned|passable|modest|strange|serious"
    "|average|small|about what you would expect|much the same as before",
    "degree": "very|rather|a little|almost|mostly|oddly|hardly|never|at times|thoroughly|surprisingly|fairly",
    "effect": "made me smile|put me to sleep|stayed with me for days|tested my patience|gets better with time"
    "|falls apart quickly|does the job|takes some getting used to|deserves a prize|left me cold|has its moments"
    "|could have been worse|could have been better|will divide opinion|won us over|goes nowhere",
    "link": "but|and|yet|while|even though|whereas|so",
    "setting": "on a second look|for the price|to be fair|after the first hour|by today's standards|in the end"
    "|despite the reviews|compared with the original|on a rainy afternoon|if you ask my family",
    "fact": "we went on a tuesday|it runs for two hours|the story is set in a fishing town|it comes in three colours"
    "|i ordered it in march|there are twelve tracks|the place is near the station|it is based on a play",
    "verdict": "highly recommended|save your money|i would go again|never again|three stars out of five"
    "|make of that what you will|i am still undecided|a pleasant surprise|what a waste|worth a try, perhaps",
}

Arrays = dict[str, Any]
Prepared = tuple[keras.Model, Arrays, Arrays]  # the model, its calibration data, its evaluation data


def applied(layer: keras.Layer, weights: list[np.ndarray], *inputs: object, **options: object) -> keras.KerasTensor:
    """A layer has no weights to set until its first call."""
    result = layer(*inputs, **options)
    layer.set_weights(weights)
    return result


def resnet(weights: Arrays) -> keras.Model:
    def convolution(x: keras.KerasTensor, name: str, stride: int = 1) -> keras.KerasTensor:
        kernel = weights[f"{name}.convolution.weight"].transpose(2, 3, 1, 0)
        size, width = kernel.shape[0], kernel.shape[3]
        # PyTorch pads both sides alike, which "same" does only at stride 1.
        if stride > 1 and size > 1:
            x = layers.ZeroPadding2D(size // 2)(x)
        x = applied(layers.Conv2D(width, size, stride, "same" if stride == 1 else "valid", use_bias=False), [kernel], x)
        norm = [weights[f"{name}.normalization.{part}"] for part in ("weight", "bias", "running_mean", "running_var")]
        return applied(layers.BatchNormalization(epsilon=1e-5), norm, x)

    image = keras.Input((224, 224, 3), dtype="uint8", name="image")
    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32) * 255
    x = (ops.cast(image, "float32") - mean) * (1 / deviation)
    x = ops.relu(convolution(x, "resnet.embedder.embedder", 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage, depth in enumerate((3, 4, 6, 3)):
        for block in range(depth):
            name = f"resnet.encoder.stages.{stage}.layers.{block}"
            stride = 2 if stage > 0 and block == 0 else 1
            shortcut = convolution(x, f"{name}.shortcut", stride) if block == 0 else x
            x = ops.relu(convolution(x, f"{name}.layer.0"))
            x = ops.relu(convolution(x, f"{name}.layer.1", stride))
            x = ops.relu(convolution(x, f"{name}.layer.2") + shortcut)
    head = [weights["classifier.1.weight"].T, weights["classifier.1.bias"]]
    logits = applied(layers.Dense(1000), head, layers.GlobalAveragePooling2D()(x))
    return keras.Model({"image": image}, {"logits": logits})


def distilbert(weights: Arrays) -> keras.Model:
    def pair(name: str) -> list[np.ndarray]:
        return [weights[f"{name}.weight"].T, weights[f"{name}.bias"]]

    def dense(x: keras.KerasTensor, name: str, activation: str | None = None) -> keras.KerasTensor:
        return applied(layers.Dense(len(weights[f"{name}.bias"]), activation), pair(name), x)

    def norm(x: keras.KerasTensor, name: str) -> keras.KerasTensor:
        return applied(layers.LayerNormalization(epsilon=1e-12), pair(name), x)

    def attention(x: keras.KerasTensor, name: str) -> keras.KerasTensor:
        # Keras gives the heads an axis of their own.
        parts = [w.reshape(*w.shape[:-1], 12, 64) for role in "qkv" for w in pair(f"{name}.{role}_lin")]
        kernel, bias = pair(f"{name}.out_lin")
        parts += [kernel.reshape(12, 64, 768), bias]
        return applied(layers.MultiHeadAttention(12, 64), parts, x, x, attention_mask=visible)

    ids = keras.Input((TOKENS,), dtype="int32", name="input_ids")
    mask = keras.Input((TOKENS,), dtype="int32", name="attention_mask")
    visible = ops.expand_dims(ops.cast(mask, "bool"), 1)
    words, positions = (weights[f"distilbert.embeddings.{kind}_embeddings.weight"] for kind in ("word", "position"))
    x = applied(layers.Embedding(*words.shape), [words], ids) + positions[None, :TOKENS]
    x = norm(x, "distilbert.embeddings.LayerNorm")
    for block in range(6):
        name = f"distilbert.transformer.layer.{block}"
        x = norm(x + attention(x, f"{name}.attention"), f"{name}.sa_layer_norm")
        x = norm(x + dense(dense(x, f"{name}.ffn.lin1", "gelu"), f"{name}.ffn.lin2"), f"{name}.output_layer_norm")
    logits = dense(dense(x[:, 0], "pre_classifier", "relu"), "classifier")
    return keras.Model({"input_ids": ids, "attention_mask": mask}, {"logits": logits})


def check(repository: str, model: keras.Model, inputs: Arrays, expected: list[str]) -> None:
    """A weight in the wrong place raises no error, but it shows in the predictions."""
    labels = json.loads(Path(hf_hub_download(repository, "config.json")).read_text())["id2label"]
    for word, row in zip(expected, np.asarray(ops.softmax(model(inputs)["logits"])), strict=True):
        label = labels[str(row.argmax())]
        print(f"{repository}: {label}, {row.max():.3f}")
        if word not in label:
            sys.exit(f"{repository} should have predicted {word}")


def resized(image: np.ndarray, shape: list[int]) -> np.ndarray:
    return skimage.transform.resize(image, shape, preserve_range=True).round().astype(np.uint8)


def photograph(name: str) -> np.ndarray:
    """Height x width x channels. A grey one keeps its single channel, to save space."""
    image = load_sample_image(name) if name.endswith(".jpg") else getattr(skimage.data, name)()
    image = np.atleast_3d(image[0] if name == "stereo_motorcycle" else image)
    scale = min(1, SHORT_SIDE / min(image.shape[:2]))
    return resized(image, [round(side * scale) for side in image.shape[:2]])


def prepare_resnet() -> Prepared:
    model = resnet(load_file(hf_hub_download(RESNET, "model.safetensors")))
    images = np.stack([resized(photograph(name), [224, 224]) for name in ("chelsea", "coffee")])
    check(RESNET, model, {"image": images}, ["cat", "espresso"])
    calibration = {name: photograph(name) for name in CALIBRATION_PHOTOGRAPHS}
    return model, calibration, {name: photograph(name) for name in EVALUATION_PHOTOGRAPHS}


def grown(name: str, generator: random.Random) -> str:
    text = generator.choice(GRAMMAR[name].split("|"))
    while "{" in text:
        inner = text[text.index("{") + 1 : text.index("}")]
        text = text.replace(f"{{{inner}}}", grown(inner, generator), 1)
    return text


def prepare_distilbert() -> Prepared:
    tokenizer = BertWordPieceTokenizer(hf_hub_download(DISTILBERT, "vocab.txt"))
    tokenizer.enable_padding(length=TOKENS)
    tokenizer.enable_truncation(TOKENS)

    def tokenized(texts: list[str]) -> Arrays:
        rows = tokenizer.encode_batch(texts)
        return {
            "input_ids": np.array([row.ids for row in rows], np.int32),
            "attention_mask": np.array([row.attention_mask for row in rows], np.int32),
        }

    model = distilbert(load_file(hf_hub_download(DISTILBERT, "model.safetensors")))
    plain = ["I loved this film.", "The soup was cold and the waiter was rude.", "Not bad at all!", "It is not good."]
    check(DISTILBERT, model, tokenized(plain), ["POSITIVE", "NEGATIVE", "POSITIVE", "NEGATIVE"])
    generator = random.Random(0)
    reviews: list[str] = []
    while len(reviews) < CALIBRATION_REVIEWS + EVALUATION_REVIEWS:
        if (review := grown("review", generator)) not in reviews:
            reviews.append(review)
    return model, tokenized(reviews[:CALIBRATION_REVIEWS]), tokenized(reviews[CALIBRATION_REVIEWS:])


MODELS = {"resnet50": prepare_resnet, "distilbert": prepare_distilbert}


def main(folder: str, *names: str) -> None:
    for name in names or MODELS:
        keras.backend.clear_session()
        model, calibration, evaluation = MODELS[name]()
        model.export(str(Path(folder, name, "saved_model")), verbose=False)
        np.savez_compressed(Path(folder, name, "calibration.npz"), **calibration)
        np.savez_compressed(Path(folder, name, "evaluation.npz"), **evaluation)
        # What agreement.py cached belongs to the files just replaced.
        for stale in Path(folder, name).glob("fp32-*.npy"):
            stale.unlink()


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(MODELS):
        sys.exit(__doc__)
    main(*sys.argv[1:])
