"""Models for what the exporter does with signatures, products, lists and tables."""

import numpy as np
import tensorflow as tf
from writers.common import frozen, save_signature_calls, values


def two_signatures(folder):
    module = tf.Module()
    module.weights, module.total = tf.Variable(values(64, 64)), tf.Variable(tf.zeros(64))

    def encode(x, bias):
        y = tf.nn.relu6(x @ module.weights + bias)
        return {"y": y, "total": module.total.assign_add(tf.reduce_sum(y, 0))}

    def peek(z):
        return {"shifted": z @ module.weights + module.total}

    rows = tf.TensorSpec([None, 64])
    signatures = {
        "serving_default": tf.function(encode).get_concrete_function(rows, tf.TensorSpec([64])),
        "peek": tf.function(peek).get_concrete_function(rows),
    }
    tf.saved_model.save(module, str(folder / "saved_model"), signatures)
    save_signature_calls(folder, *({"x": values(rows, 64), "bias": values(64)} for rows in (2, 1)))


def frozen_tables(folder):
    def table(keys, results, default):
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, results), default)

    module = tf.Module()
    numbers = tf.constant([7, -2, 40], tf.int64)
    module.tables = [
        table(["a", "bb", ""], numbers, -1),
        table(numbers, ["x", "yy", "z"], "?"),
        table(["a", "bb"], [0.5, 2.0], -3.0),
        table(numbers, numbers * 3, 5),
    ]

    def look_up(words, ids):
        return {f"found{i}": module.tables[i].lookup(keys) for i, keys in enumerate([words, ids, words, ids])}

    specs = tf.TensorSpec([None, 2], tf.string), tf.TensorSpec([None], tf.int64)
    tf.saved_model.save(module, str(folder / "saved_model"), tf.function(look_up).get_concrete_function(*specs))
    save_signature_calls(folder, {"words": np.array([["bb", "no"], ["", "a"]], "S"), "ids": np.array([40, 3, -2])})


@frozen({"a": [2, 3, 4], "b": [2, 4, 5]}, {"a": values(2, 3, 4), "b": values(2, 4, 5)})
def batched_product(a, b):
    wide = tf.concat([tf.reshape(a, [-1]), tf.fill([40_000], 0.25)], 0)
    return {"product": a @ b, "peak": tf.reduce_max(wide * tf.reduce_sum(b))}


@frozen(
    {"x": [None, 11, 9, 2], "s": [None, None, 2]},
    *({"x": values(n, 11, 9, 2), "s": values(n, t, 2)} for n, t in [(2, 10), (1, 7)]),
)
def dilated(x, s):
    filters, taps = values(3, 2, 2, 4), values(3, 2, 5)
    deep = tf.reshape(x[:, :8, :8], [-1, 2, 2, 2, 2, 2, 2, 2])
    return {
        "image": tf.nn.relu(tf.nn.atrous_conv2d(x, filters, 2, "SAME")),
        "valid": tf.nn.atrous_conv2d(x, filters, 3, "VALID"),
        "sequence": tf.nn.convolution(s, taps, dilations=2, padding="SAME"),
        "deep": tf.pad(tf.transpose(deep, [0, 7, 5, 3, 1, 2, 4, 6])[:, 1:, ..., ::-1], [[0, 0]] * 7 + [[1, 0]])
        * tf.reduce_sum(deep, [1, 2, 3, 4, 5, 6, 7], keepdims=True),
    }


@frozen({"x": [3]}, {"x": values(3)})
def twin_loops(x):
    def halved(y):
        return tf.while_loop(lambda y: tf.reduce_max(tf.abs(y)) > 0.01, lambda y: [y * 0.5], [y])[0]

    return {"y": halved(x) + halved(x + 3)}


MODELS = {
    "twin_loops": twin_loops,
    "batched_product": batched_product,
    "dilated": dilated,
    "frozen_tables": frozen_tables,
    "two_signatures": two_signatures,
}
