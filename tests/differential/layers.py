"""The layers of networks, alone and in the runs that Stoker recognizes and fuses."""

import numpy as np
import tensorflow as tf
from graphs import ANY, FLOATS, REALS, require
from steps import op, step


def image(g, spatial=2, dtypes=FLOATS, finite=False):
    x = g.pick(dtypes, [spatial + 2], finite=finite)
    require(0 not in x.shape[1:])
    return x


def in_random_layout(g, name, rank, image_at=0, **attributes):
    """An op on channels-last images, which the graph may hold as its channels-first form between transposes.

    TensorFlow's CPU kernels take only channels last, so that form gives the expected values.
    """
    if g.chance(0.7):
        return op(name, **attributes)
    order = [0, rank - 1, *range(1, rank - 1)]
    moved = {
        key: [value[i] for i in order] for key, value in attributes.items() if key in ("strides", "dilations", "ksize")
    }
    if amounts := attributes.get("explicit_paddings"):
        moved["explicit_paddings"] = [amounts[2 * i + side] for i in order for side in range(2)]
    first = op(name, **attributes | moved, data_format="NCHW" if rank == 4 else "NCDHW")

    def function(*inputs):
        if tf.executing_eagerly():
            return op(name, **attributes)(*inputs)
        inputs = list(inputs)
        inputs[image_at] = tf.transpose(inputs[image_at], order)
        if image_at > 0:  # A transposed convolution starts with its result's shape.
            inputs[0] = [inputs[0][i] for i in order]
        return tf.transpose(first(*inputs), np.argsort(order))

    return function


def window(g, spatial, explicit=True):
    attributes = {"strides": [1, *g.choices([1, 1, 2, 3], k=spatial), 1]}
    attributes["padding"] = g.choice(["SAME", "SAME", "VALID", *(["EXPLICIT"] if explicit and spatial == 2 else [])])
    # Where SAME needs less than no padding, Eigen's 3D kernels crop, against TensorFlow's definition and other kernels.
    if spatial == 3 and attributes["padding"] == "SAME":
        attributes["strides"] = [min(stride, 2) for stride in attributes["strides"]]
    if attributes["padding"] == "EXPLICIT":
        attributes["explicit_paddings"] = [0, 0, *g.choices([0, 1, 2], k=4), 0, 0]
    return attributes


def finish_layer(g, y):
    """What follows a product in real models, and becomes its epilogue."""
    channels = y.shape[-1:]
    if g.chance(0.6):
        y = g.rounded(op("BiasAdd"), y, g.weights(y.dtype, channels))
    if g.chance(0.3):
        y = g.rounded(lambda t, a, b: t * a + b, y, g.weights(y.dtype, channels), g.weights(y.dtype, channels))
    if g.chance(0.3):
        y = g.rounded(op("AddV2"), y, g.alike(y.dtype, y.shape))
    if g.chance(0.6):
        g.rounded(g.choice([tf.nn.relu, tf.nn.relu6, tf.tanh, tf.sigmoid, tf.nn.gelu, lambda t: t * tf.sigmoid(t)]), y)


@step(6)
def convolution(g):
    spatial = g.choice([2, 2, 2, 3])
    x = image(g, spatial)
    taps, channels = g.choices([1, 2, 3], k=spatial), x.shape[-1]
    attributes = window(g, spatial)
    if spatial == 2 and g.chance(0.25):
        attributes["strides"][2] = attributes["strides"][1]
        name, shape = "DepthwiseConv2dNative", [channels, g.randint(1, 2)]
    else:
        groups = g.choice([1, 1, *(n for n in (2, 3) if channels % n == 0 and spatial == 2)])
        attributes["dilations"] = [1, *g.choices([1, 1, 2] if spatial == 2 else [1], k=spatial), 1]
        name, shape = f"Conv{spatial}D", [channels // groups, groups * max(g.size(), 1)]
    function, weights = in_random_layout(g, name, x.rank, **attributes), g.weights(x.dtype, taps + shape)
    # An activation that oneDNN fuses into a convolution loses NaN, in TensorFlow as in Stoker.
    y = g.rounded(function, x, weights)
    if np.isfinite(x.array).all():
        finish_layer(g, y)


@step(2)
def transposed_convolution(g):
    spatial = g.choice([2, 2, 3])
    x = image(g, spatial, finite=True)
    taps, attributes = g.choices([1, 2, 3, 4], k=spatial), window(g, spatial)
    amounts = attributes.get("explicit_paddings", [0] * 2 * x.rank)
    shape = x.shape
    for axis, tap in enumerate(taps, 1):
        stride = attributes["strides"][axis]
        reach = 1 if attributes["padding"] == "SAME" else tap - sum(amounts[2 * axis : 2 * axis + 2])
        shape[axis] = (shape[axis] - 1) * stride + reach + g.randrange(stride)
    shape[-1] = g.randint(1, 5)
    require(min(shape[1:]) > 0)
    name = "Conv2DBackpropInput" if spatial == 2 else "Conv3DBackpropInputV2"
    weights = g.weights(x.dtype, [*taps, shape[-1], x.shape[-1]])
    finish_layer(g, g.rounded(in_random_layout(g, name, x.rank, 2, **attributes), shape, weights, x))


@step(3)
def pool(g):
    name = g.choice(["MaxPool", "AvgPool", "MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"])
    spatial = 3 if name.endswith("3D") else 2
    # Whether a maximum over a window notices NaN depends on the machine.
    x = image(g, spatial, finite=name.startswith("Max"))
    sizes = [1, *g.choices([1, 2, 3], k=spatial), 1]
    function = in_random_layout(g, name, x.rank, ksize=sizes, **window(g, spatial, explicit=name == "MaxPool"))
    (g.exact if name.startswith("Max") else g.rounded)(function, x)


@step(4)
def dense(g):
    x = g.pick(FLOATS, range(2, 5))
    for _ in range(g.choice([1, 1, 3])):  # Layers on one input are merged.
        finish_layer(g, g.rounded(tf.matmul, x, g.weights(x.dtype, [x.shape[-1], g.size()])))


@step()
def bias(g):
    x = g.pick(REALS, range(2, 6))
    layout = g.choice(["NHWC", "NCHW"])
    g.rounded(op("BiasAdd", data_format=layout), x, g.new(x.dtype, [x.shape[1 if layout == "NCHW" else -1]]))


@step(2)
def batch_norm(g):
    x, layout, training = image(g, dtypes=["float32"], finite=True), g.choice(["NHWC", "NCHW"]), g.chance(0.3)
    require(x.array.size > 0)
    channels = [x.shape[1 if layout == "NCHW" else -1]]
    parameters = [g.weights("float32", channels, *bounds) for bounds in [(-1, 1)] * 3 + [(0.5, 2)]]
    name = g.choice(["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"])
    attributes = {"epsilon": g.choice([1e-4, 0.01]), "exponential_avg_factor": g.choice([1.0, 0.25])}
    function = op(name, data_format=layout, is_training=training, **attributes)
    count = g.choice([1, 1, 3])
    g.rounded(lambda *inputs: function(*inputs)[:count], x, *parameters)


@step(2)
def normalize(g):
    x = g.pick(FLOATS, range(1, 5))
    axes = g.choice([[-1], [-1], g.axes(x.rank)])
    mean = g.rounded(op("Mean", keep_dims=True), x, np.int32(axes))
    variance = g.rounded(lambda t, m: tf.reduce_mean(tf.math.squared_difference(t, m), axes, True), x, mean)
    scale, shift = (g.weights(x.dtype, x.shape[-1:]) for _ in range(2))
    if g.chance():
        return g.rounded(tf.nn.batch_normalization, x, mean, variance, shift, scale, 0.01)
    return g.rounded(lambda t, m, v, a, b: (t - m) * tf.math.rsqrt(v + 0.01) * a + b, x, mean, variance, scale, shift)


@step(3)
def softmax(g):
    x = g.pick(FLOATS, range(1, 5))
    axis = g.axis(x.rank)

    def spelled_out(t):
        powers = tf.exp(t - tf.reduce_max(t, axis, True))
        return powers / tf.reduce_sum(powers, axis, True)

    g.rounded(g.choice([op("Softmax"), op("LogSoftmax"), spelled_out]), x)


@step()
def gelu(g):
    approximate = g.chance()
    g.rounded(lambda t: tf.nn.gelu(t, approximate), g.pick(FLOATS))


@step(2)
def attention(g):
    query = g.pick(FLOATS, range(3, 5), finite=True)
    length = g.size()
    key, value = (g.new(query.dtype, [*query.shape[:-2], length, n], -1, 1, True) for n in [query.shape[-1], g.size()])
    mask = g.new("bool", g.broadcastable([*query.shape[:-1], length]))
    masking = g.choice([lambda s, m: s, lambda s, m: tf.where(m, s, -1e4), lambda s, m: s + tf.cast(m, s.dtype)])

    def attend(q, k, v, m):
        return tf.matmul(tf.nn.softmax(masking(tf.matmul(q, k, transpose_b=True) * 0.25, m)), v)

    g.rounded(attend, query, key, value, mask)


@step()
def local_response(g):
    attributes = {"depth_radius": g.randint(0, 3), "bias": 1.5, "alpha": 0.25, "beta": g.choice([0.5, 0.75, 1.0])}
    g.rounded(op("LRN", **attributes), image(g, dtypes=["float32"], finite=True))


@step(2)
def resize(g):
    x = image(g, dtypes=REALS, finite=True)
    corners, centers = g.choice([(False, False), (True, False), (False, True)])
    name = g.choice(["ResizeBilinear", "ResizeNearestNeighbor"])
    function = op(name, align_corners=corners, half_pixel_centers=centers)
    (g.rounded if name == "ResizeBilinear" else g.exact)(function, x, [g.randint(1, 9), g.randint(1, 9)])


@step(2)
def blocks(g):
    x = image(g, dtypes=ANY)
    if g.chance():
        name = "DepthToSpace" if x.shape[-1] % 4 == 0 else "SpaceToDepth"
        return g.exact(in_random_layout(g, name, 4, block_size=2), x)
    sizes = g.choices([1, 2, 3], k=g.randint(1, 2))
    low = g.choices([0, 1], k=len(sizes))
    amounts = [[a, -(size + a) % n] for a, size, n in zip(low, x.shape[1:], sizes, strict=False)]
    y = g.exact(op("SpaceToBatchND"), x, sizes, amounts)
    return g.exact(op("BatchToSpaceND"), y, sizes, g.array("int32", [len(sizes), 2], 0, 1))


@step()
def fake_quantize(g):
    x = g.pick(["float32"], exact=True, finite=True)
    attributes = {"num_bits": g.choice([3, 8]), "narrow_range": g.chance()}
    g.rounded(op("FakeQuantWithMinMaxArgs", min=g.uniform(-3, 0), max=g.uniform(0.5, 3), **attributes), x)


@step()
def cross_entropy(g):
    x = g.pick(FLOATS, [2], finite=True)
    if g.chance():
        return g.rounded(op("SoftmaxCrossEntropyWithLogits"), x, g.weights(x.dtype, x.shape, 0, 1))
    return g.rounded(op("SparseSoftmaxCrossEntropyWithLogits"), x, g.indices(x.shape[:1], x.shape[1]))
