"""Array arithmetic and the layers of feed-forward networks."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from writers.common import frozen, raw, rng, save_call, save_signature_calls, v1, values


@frozen({"x": [None, 6], "i": [None, 6]}, {"x": values(3, 6) * 3, "i": rng.integers(-9, 9, (3, 6), np.int32)})
def math(x, i):
    y, j = tf.constant([0.5, -2, 0, 1.5, 3, -0.25]), tf.constant([2, -3, 5, 1, -1, 4])
    unary = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv L2Loss Log Log1p
        LogSoftmax Neg OnesLike Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softmax Softplus
        Softsign Sqrt Square Tan Tanh ZerosLike LeakyRelu"""
    binary = """Add AddV2 Div Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum Minimum Mod Mul
        NotEqual SquaredDifference Sub TruncateDiv TruncateMod"""
    call = lambda op, *arguments: getattr(tf.raw_ops, op).__wrapped__(*arguments)  # noqa: E731
    results = {op: call(op, x) for op in unary.split()}
    results |= {op: call(op, x, y) for op in f"{binary} Atan2 DivNoNan MulNoNan Pow RealDiv".split()}
    results |= {f"{op}_int": call(op, i, j) for op in binary.split()}
    results |= {op: call(op, y, x) for op in ["Xdivy", "Xlogy", "Xlog1py"]}
    results |= {op: call(op, tf.math.log(x) / y) for op in ["IsFinite", "IsInf", "IsNan"]}
    results |= {op: call(op, x, [-1], True) for op in ["Sum", "Mean", "Prod", "Max", "Min"]}
    results |= {f"{op}_int": call(op, i, 1) for op in ["Sum", "Mean", "ArgMax", "ArgMin"]}
    return results | {
        "all": tf.reduce_all(x > -2, 0) | ~tf.reduce_any(x > 2, 0) & (y > 0),
        "argmax": tf.argmax(x, 0, tf.int32),
        "add_n": tf.add_n([x, x * x, x]),
        "clip": raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=0.5),
        "rows": raw.Select(condition=x[:, 0] > 0, x=x, y=-x),
        "where": tf.where(y > 0, x, 7.0),
        "casts": tf.cast(tf.cast(x, tf.int8), tf.float64) + tf.cast(tf.cast(x, tf.float16), tf.float64),
        "power": i ** tf.abs(j),
    }


@frozen({"x": [None, None, 6]}, {"x": values(2, 5, 6)}, {"x": values(3, 40, 6)}, {"x": values(1, 2, 6)})
def arrays(x):
    length = tf.shape(x)[1]
    slices = [x[:, 1:], x[:, -1], x[..., ::-2], x[:, :4], x[None, 0, ..., None, 1:5:3], x[:, 30:], x[:, -30:]]
    slices += [x[:, ::-1, 4:0:-1], x[:, 1 : length - 1], x[:, : length // 2], x[:, 3:1], x[:, -3:], x[:, : 2**40]]
    results = {f"slice{i}": value for i, value in enumerate(slices)}
    results |= {f"split{i}": v for i, v in enumerate([*tf.split(x, 3, 2), *tf.split(x, [1, -1, 2], -1)])}
    return results | {
        "shape": tf.concat([*tf.shape_n([x, x[0]]), [tf.size(x), tf.rank(x)]], 0),
        "flat": tf.reshape(x, [tf.shape(x)[0], -1]),
        "squeeze": tf.squeeze(x[:, :1]),
        "stack": tf.stack(tf.unstack(x, axis=2)[::2], 1),
        "slice": tf.slice(x, [0, 1, 2], [-1, 1, 3]),
        "tile": tf.tile(tf.expand_dims(x, -2), [1, 2, 3, 1]),
        "broadcast": tf.broadcast_to(x[:, :1], tf.broadcast_dynamic_shape(tf.shape(x), [2, 1, 1, 1])),
        "pad": tf.pad(x, [[0, 0], [1, length], [2, 0]], constant_values=3),
        "reflect": tf.pad(x, [[0, 0], [1, 1], [3, 2]], "REFLECT"),
        "symmetric": tf.pad(x, [[1, 0], [0, 2], [0, 0]], "SYMMETRIC"),
        "reverse": tf.reverse(tf.transpose(x, [2, 0, 1]), [0, -1]),
        "range": tf.range(length, -3, -2) * tf.fill([2, 1], length),
        "float_range": tf.range(0.1, 1.0, 0.3),
        "one_hot": tf.one_hot(tf.argmax(x, 2), 4, 2.0, -1.0, axis=1),
        "band": tf.linalg.band_part(x, 1, -1),
        "gather": tf.gather(x, [[5, 0], [2, 2]], axis=2),
        "batched_gather": tf.gather(x, tf.argmin(x, 2), axis=2, batch_dims=2),
        "gather_nd": tf.gather_nd(x, [[[0, 1]], [[0, 0]]]),
        "ensure": tf.ensure_shape(tf.stop_gradient(x), [None, None, 6]),
    }


@frozen({"a": [None, 3, 4, 5], "b": [3, 5, 4]}, {"a": values(2, 3, 4, 5), "b": values(3, 5, 4)})
def products(a, b):
    equations = ["abmk,bkn->nbam", "...mk,...kn->...mn", "abmk,bkm->a", "abmk,cdn->an"]
    return {f"einsum{i}": raw.Einsum(inputs=[a, b], equation=e) for i, e in enumerate(equations)} | {
        "unary": raw.Einsum(inputs=[a[..., :4]], equation="abii->ib"),
        "plain": tf.matmul(a, b),
        "adjoints": tf.matmul(a, b, adjoint_a=True, adjoint_b=True),
        "left_weights": tf.matmul(values(1, 1, 7, 4), a),
        "weights": tf.matmul(a, values(3, 2, 5), transpose_b=True),
        "matrices": tf.matmul(b[0], a[0, 0], transpose_a=True, transpose_b=True),
        "tensordot": tf.tensordot(a, values(5, 6, 3), [[1, 3], [2, 0]]),
    }


@frozen({"x": [None, None, None, 4]}, {"x": values(2, 8, 12, 4)}, {"x": values(1, 6, 10, 4)})
def images(x):
    nn, first, volume = tf.nn, tf.transpose(x, [0, 3, 1, 2]), tf.stack([x, -x, x * x], 1)
    batch, height, width = tf.unstack(tf.shape(x))[:3]
    moments = [values(4), values(4), values(4), values(4) + 2]
    resized = {
        f"{op.__name__}_{corners}_{centers}": op(
            images=x, size=[11, 5], align_corners=corners, half_pixel_centers=centers
        )
        for op in (raw.ResizeBilinear, raw.ResizeNearestNeighbor)
        for corners, centers in [(False, False), (True, False), (False, True)]
    }
    return resized | {
        "same": nn.conv2d(x, values(3, 2, 4, 5), [2, 3], "SAME"),
        "explicit": nn.conv2d(x, values(3, 3, 4, 2), 1, [[0, 0], [2, 0], [1, 3], [0, 0]], dilations=2),
        "grouped": nn.conv2d(x, values(2, 2, 2, 6), 1, "VALID"),
        "depthwise": nn.depthwise_conv2d(x, values(3, 3, 4, 2), [1, 2, 2, 1], "SAME"),
        "atrous": nn.atrous_conv2d(x, values(3, 3, 4, 2), 2, "SAME"),
        "conv3d": nn.conv3d(volume, values(2, 3, 3, 4, 2), [1, 1, 2, 2, 1], "SAME"),
        "up_same": nn.conv2d_transpose(x, values(3, 4, 2, 4), [batch, 2 * height, 3 * width - 1, 2], [2, 3], "SAME"),
        "up_valid": nn.conv2d_transpose(x, values(3, 3, 2, 4), [batch, 2 * height + 2, 2 * width + 1, 2], 2, "VALID"),
        "up_3d": nn.conv3d_transpose(volume, values(2, 1, 3, 2, 4), [batch, 6, 2 * height, 2 * width, 2], 2, "SAME"),
        "max": nn.max_pool2d(x, 3, 2, "SAME"),
        "max_v2": raw.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 1, 2, 1], padding="VALID"),
        "average": nn.avg_pool2d(x, [3, 4], 2, "SAME"),
        "pool3d": nn.avg_pool3d(volume, 2, 2, "SAME") + nn.max_pool3d(volume, 2, 2, "SAME"),
        "bias_first": nn.bias_add(first, values(4), "NCHW"),
        "norm": v1.nn.fused_batch_norm(x, *moments, is_training=False)[0],
        "norm_training": v1.nn.fused_batch_norm(x, *moments[:2])[0],
        "lrn": nn.local_response_normalization(x, 1, 2.0, 0.3, 0.75),
        "to_space": nn.depth_to_space(x, 2),
        "to_depth": nn.space_to_depth(x, 2),
    }


def transformer(folder):
    keras.utils.set_random_seed(2)
    ids, mask = keras.Input((None,), dtype="int32", name="ids"), keras.Input((None,), dtype="bool", name="mask")
    x = layers.Embedding(20, 16)(ids)
    for dropout, approximate in [(0.0, False), (0.1, True)]:
        attended = layers.MultiHeadAttention(2, 8, dropout=dropout)(x, x, attention_mask=mask[:, None])
        x = layers.LayerNormalization(gamma_initializer="random_normal", beta_initializer="random_normal")(x + attended)
        x = x + layers.Dense(16)(keras.ops.gelu(layers.Dense(24)(x), approximate))
    keras.Model({"ids": ids, "mask": mask}, {"hidden": x}).export(str(folder / "saved_model"), verbose=False)
    calls = [((2, 5), (2, 5)), ((1, 9), (1, 9)), ((3, 4), (1, 4))]  # the last broadcasts its mask
    save_signature_calls(
        folder, *({"ids": rng.integers(0, 20, a, np.int32), "mask": values(*b) < 0.5} for a, b in calls)
    )


def tf1_partitioned(folder):
    """A variable stored in slices, one that the init op sets, two tag sets and two signatures."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 150], name="x")
        w = v1.get_variable("w", [150, 3], partitioner=v1.fixed_size_partitioner(2), use_resource=False)
        scale = v1.get_variable("scale", initializer=2.0, use_resource=False)
        init = tf.group(scale.assign(scale * 3))
        y = tf.multiply(tf.matmul(x, w, name="product"), scale, name="y")
        session.run(v1.global_variables_initializer())
        signature = v1.saved_model.predict_signature_def
        signatures = {"serving_default": signature({"x": x}, {"y": y}), "negated": signature({"x": x}, {"z": -y})}
        builder = v1.saved_model.Builder(str(folder / "saved_model"))
        builder.add_meta_graph_and_variables(session, ["train"])
        builder.add_meta_graph(["serve"], signatures, main_op=init, strip_default_attrs=True)
        builder.save()
        session.run(init)
        call = {"x": values(2, 150)}
        save_call(folder, 0, call, {"y": session.run(y, {x: call["x"]})})


def unsupported(folder):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [3, 3], name="x")
        tf.identity(raw.MatrixLogarithm(input=tf.cast(x, tf.complex64), name="unused"))
        tf.identity(raw.Zeta(x=raw.Zeta(x=x, q=x, name="first"), q=raw.Qr(input=x, name="factors").q), name="y")
        tf.negative(x, name="fine")
    (folder / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())


MODELS = {
    "arrays": arrays,
    "images": images,
    "math": math,
    "products": products,
    "tf1_partitioned": tf1_partitioned,
    "transformer": transformer,
    "unsupported": unsupported,
}
