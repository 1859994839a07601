"""Bits, quantization, special functions, losses, linear systems and random numbers."""

import numpy as np
import tensorflow as tf
from writers.common import frozen, raw, rng, values


@frozen({"i": [None, 4], "x": [None, 4]}, {"i": rng.integers(-(2**63), 2**63, (2, 4)), "x": values(2, 4)})
def bits(i, x):
    results = {}
    for dtype in [tf.int8, tf.uint16, tf.int64, tf.uint64]:
        a, b = tf.cast(i, dtype), tf.cast(tf.constant([0, 5, 70, -1]), dtype)
        for op in ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"]:
            results[f"{op}_{dtype.name}"] = getattr(raw, op)(x=a, y=b)
        results[f"inverted_{dtype.name}"] = raw.Invert(x=a)
        results[f"counted_{dtype.name}"] = raw.PopulationCount(x=a)
    return results | {
        "same": tf.bitcast(x, tf.int32),
        "unsigned": tf.bitcast(i, tf.uint64),
        "narrower": tf.bitcast(x, tf.uint8),
        "wider": tf.bitcast(tf.cast(i, tf.int16), tf.int64),
        "complex": tf.bitcast(x[:, :2], tf.complex64),
    }


@frozen({"x": [None, 3]}, {"x": values(8, 3) * 3})
def quantization(x):
    results = {}
    ranges = {"whole": (-1.3, 2.1, -1), "positive": (0.4, 2.0, -1), "each": ([-1.0, -2.5, 0.0], [2.0, 0.7, 1.1], 1)}
    for name, (low, high, axis) in ranges.items():
        for mode in ["MIN_COMBINED", "SCALED"] + ["MIN_FIRST"] * (axis < 0):
            for dtype, plain in [(tf.qint8, tf.int8), (tf.quint8, tf.uint8)]:
                if mode == "MIN_FIRST" and dtype == tf.quint8 and name == "whole":
                    continue  # TensorFlow's answer depends on whether it uses oneDNN
                options = {"mode": mode, "axis": axis, "narrow_range": dtype == tf.qint8 and axis > 0}
                levels, *used = raw.QuantizeV2(input=x, min_range=low, max_range=high, T=dtype, **options)
                key = f"{name}_{mode}_{plain.name}"
                results[f"levels_{key}"] = tf.bitcast(levels, plain)
                results[f"restored_{key}"] = raw.Dequantize(
                    input=levels, min_range=used[0], max_range=used[1], **options
                )
        limits = {"input": x, "input_min": low, "input_max": high, "axis": axis}
        results[f"given_{name}"] = raw.QuantizeAndDequantizeV3(**limits, num_bits=5)
        results[f"found_{name}"] = raw.QuantizeAndDequantizeV2(**limits, narrow_range=True, round_mode="HALF_UP")
        results[f"unsigned_{name}"] = raw.QuantizeAndDequantizeV4(**limits, signed_input=False, range_given=axis < 0)
    return results | {
        "fake": raw.FakeQuantWithMinMaxArgs(inputs=x),
        "fake_positive": raw.FakeQuantWithMinMaxArgs(inputs=x, min=0.3, max=2, num_bits=4, narrow_range=True),
        "fake_vars": raw.FakeQuantWithMinMaxVars(inputs=x, min=-1.1, max=2.3),
        "fake_each": raw.FakeQuantWithMinMaxVarsPerChannel(inputs=x, min=[-1, -2.5, 0], max=[2, 0.7, 1.1], num_bits=3),
    }


@frozen({"x": [None, 5], "labels": [None]}, {"x": values(4, 5), "labels": np.int32([0, 4, 2, 2])})
def statistics(x, labels):
    edges = tf.concat([x[0], [0, 1, -1, 2]], 0)
    loss, gradient = raw.SoftmaxCrossEntropyWithLogits(features=x * 9, labels=tf.nn.softmax(x[:1]))
    sparse_loss, sparse_gradient = raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=labels)
    stretched = raw.BroadcastGradientArgs(s0=[2, 1, 5], s1=tf.shape(x))
    return {
        **{op: getattr(raw, op)(x=x * 6) for op in ["Lgamma", "Digamma"]},
        **{f"{op}_edges": getattr(raw, op)(x=edges) for op in ["Lgamma", "Digamma", "Erfinv"]},
        "quantile": tf.math.ndtri(tf.abs(x) ** 9),
        "near": raw.ApproximateEqual(x=x, y=x * x, tolerance=0.2),
        "checked": tf.debugging.check_numerics(x, "x"),
        "loss": loss,
        "gradient": gradient,
        "sparse_loss": sparse_loss,
        "sparse_gradient": sparse_gradient,
        "stretched_first": stretched[0],
        "stretched_second": stretched[1],
        "in_top": raw.InTopKV2(predictions=tf.round(x * 2), targets=labels + 1, k=2),
        "in_top_v1": raw.InTopK(predictions=x, targets=labels, k=3),
    }


@frozen(
    {"seed": [2], "logits": [None, 4]},
    {"seed": np.int64([3, -7]), "logits": values(2, 4)},
    {"seed": np.int64([2**40, 1]), "logits": values(3, 4)},
)
def random_numbers(seed, logits):
    shape = [tf.shape(logits)[0], 7]
    seeds = {"seed": 11, "seed2": 12}
    results = {}
    for dtype in [tf.float32, tf.float64]:
        for op in ["RandomUniform", "RandomStandardNormal", "TruncatedNormal"]:
            results[f"{op}_{dtype.name}"] = getattr(raw, op)(shape=shape, dtype=dtype, **seeds)
    for op in ["StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal"]:
        results[op] = getattr(raw, op)(shape=shape, seed=seed)
    return results | {
        "half": raw.RandomUniform(shape=shape, dtype=tf.float16, **seeds),
        "integers": raw.RandomUniformInt(shape=shape, minval=-3, maxval=9, **seeds),
        "classes": raw.Multinomial(logits=logits, num_samples=5, **seeds),
        "uniform": tf.random.stateless_uniform(shape, seed),
        "normal": tf.random.stateless_normal(shape, tf.cast(seed, tf.int32)),
        "truncated": tf.random.stateless_truncated_normal(shape, seed),
        "wide": tf.random.stateless_uniform(shape, seed, -5, 2**50, tf.int64),
        "words": tf.random.stateless_uniform(shape, seed, None, None, tf.uint32),
        "categories": tf.random.stateless_categorical(logits, 6, seed, tf.int32),
    }


@frozen(
    {"x": [None, 3, 3], "sides": [None, 3, 2]},
    {"x": values(4, 3, 3) + np.eye(3, dtype=np.float32)[::-1], "sides": values(4, 3, 2)},
)
def linear_systems(x, sides):
    linalg = tf.linalg
    sign, logarithm = linalg.slogdet(x)
    return {
        "inverse": linalg.inv(x),
        "inverse_adjoint": linalg.inv(tf.cast(x, tf.float64), adjoint=True),
        "solution": linalg.solve(x, sides),
        "lower": linalg.triangular_solve(x, sides[0]),
        "upper": linalg.triangular_solve(x[0], sides, lower=False, adjoint=True),
        "determinant": linalg.det(x),
        "singular": linalg.det(x * [1, 0, 1]),
        "empty": linalg.det(x[:, :0, :0]),
        "sign": sign,
        "logarithm": logarithm,
        "root": linalg.cholesky(tf.matmul(x, x, transpose_b=True) + tf.eye(3)),
        "no_root": linalg.band_part(linalg.cholesky(x - 9), -1, 0),
    }


@frozen({"x": [None, 6, 6, 16]}, {"x": values(2, 6, 6, 16)})
def trained_for_int8(x):
    def rounded(y, low, high, narrow=False):
        return raw.FakeQuantWithMinMaxVars(inputs=y, min=low, max=high, narrow_range=narrow)

    def layer(y, side):
        return tf.nn.conv2d(y, rounded(values(side, side, 16, 16) * 0.2, -0.2, 0.2, True), 1, "SAME") + values(16)

    hidden = rounded(tf.nn.relu(layer(rounded(x, -1.2, 1.0), 3)), 0.0, 3.0)
    return {"y": layer(hidden, 1)}


MODELS = {
    "bits": bits,
    "linear_systems": linear_systems,
    "quantization": quantization,
    "random_numbers": random_numbers,
    "statistics": statistics,
    "trained_for_int8": trained_for_int8,
}
