"""TensorFlow Lite's builtins."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType

from .common import rng, values
from .lite_files import Subgraph, lite, type_code

f32, i32 = np.float32, np.int32
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
VALID = 1


def levels(*shape, dtype=np.int8):
    return rng.integers(np.iinfo(dtype).min + 1, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@lite()
def arithmetic(g):
    x, y = g.input("x", 4 * values(2, 5)), g.input("y", values(5) + 2)
    n, p = g.input("n", i32([[7, -7, 3], [0, 9, -2]])), g.input("p", [True, False])
    for name in [
        "ABS",
        "CEIL",
        "COS",
        "ELU",
        "EXP",
        "FLOOR",
        "HARD_SWISH",
        "LOGISTIC",
        "LOG_SOFTMAX",
        "NEG",
        "ROUND",
        "SIGN",
        "SIN",
        "SQUARE",
        "TANH",
    ]:
        g.op(name, x)
    for name in ["RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ZEROS_LIKE"]:
        g.op(name, x)
    for name in ["LOG", "RSQRT", "SQRT"]:
        g.op(name, y)
    for name in ["FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "PRELU", "SQUARED_DIFFERENCE"]:
        g.op(name, x, y)
    for name in ["EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"]:
        g.op(name, n, [7, 0, -2], gives="?")
    for name in ["BITWISE_XOR", "DIV", "FLOOR_DIV", "FLOOR_MOD", "RIGHT_SHIFT"]:
        g.op(name, n, [2, 3, 1], gives="i")
    for activation, name in enumerate(["Add", "Sub", "Mul", "Div"]):
        g.op(name.upper(), x, y, options=name, fusedActivationFunction=activation)
    for name in ["MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM"]:
        g.op(name, x, [-1], options="Reducer", keepDims=name == "MEAN")
    for name in "REDUCE_ALL", "REDUCE_ANY":
        g.op(name, p, [0], gives="?", options="Reducer")
    for name in "LOGICAL_AND", "LOGICAL_OR":
        g.op(name, p, g.op("LOGICAL_NOT", p, gives="?"), gives="?")
    g.op("ADD_N", x, x, x)
    g.op("ARG_MAX", x, [1], gives="l", options="ArgMax", outputType=type_code("l"))
    g.op("ARG_MIN", x, [0], gives="i", options="ArgMin", outputType=type_code("i"))
    g.op("ATAN2", x, values(2, 5))
    g.op("BITCAST", n, gives="B")
    g.op("CAST", x, gives="i")
    g.op("CUMSUM", x, i32(1), options="Cumsum", exclusive=True, reverse=True)
    g.op("FAKE_QUANT", x, options="FakeQuant", min=-1, max=2, numBits=5)
    g.op("GELU", x, options="Gelu")
    g.op("GELU", x, options="Gelu", approximate=True)
    g.op("LEAKY_RELU", x, options="LeakyRelu", alpha=0.3)
    g.op("POW", y, x)
    g.op("SELECT", p, x, values(2, 5))
    g.op("SELECT_V2", p, f32([[1], [2]]), f32(3))
    spectrum = g.op("RFFT2D", x, [2, 4], gives="F")
    for name in "COMPLEX_ABS", "IMAG", "REAL":
        g.op(name, spectrum)


@lite()
def arrays(g):
    x, image, ids = g.input("x", values(3, 4)), g.input("image", values(1, 2, 4, 4)), g.input("ids", i32([2, 0, 2]))
    g.op("BATCH_TO_SPACE_ND", g.op("SPACE_TO_BATCH_ND", image, [2, 2], [[1, 1], [0, 2]]), [2, 2], [[0, 1], [1, 0]])
    g.op(
        "BROADCAST_TO",
        x,
        g.op("BROADCAST_ARGS", g.op("SHAPE", x, gives="i", options="Shape", outType=2), [2, 1, 1], gives="i"),
    )
    g.op("BUCKETIZE", x, gives="i", options="Bucketize", boundaries=[-0.5, 0, 0.3])
    g.op("CONCATENATION", x, values(3, 1), options="Concatenation", axis=-1)
    g.op("DEPTH_TO_SPACE", image, options="DepthToSpace", blockSize=2)
    g.op("DYNAMIC_UPDATE_SLICE", x, values(2, 2), [2, 1])
    g.op("EMBEDDING_LOOKUP", ids, x)
    g.op("FILL", [2, 1], f32(1.5))
    g.op("GATHER", x, ids, options="Gather", axis=1, batchDims=1)
    g.op("GATHER_ND", x, [[2, 3], [0, 1]])
    g.op("HASHTABLE_LOOKUP", ids, [1, 2, 5], x, gives="fB")
    g.op("MATRIX_DIAG", x)
    g.op("MATRIX_SET_DIAG", x, values(3))
    for mode in 0, 1:
        g.op("MIRROR_PAD", x, [[1, 2], [2, 0]], options="MirrorPad", mode=mode)
    g.op("ONE_HOT", ids, i32(4), f32(2), f32(-1), options="OneHot", axis=0)
    g.op("PACK", *g.op("UNPACK", x, gives="fff", options="Unpack", num=3), options="Pack", valuesCount=3, axis=1)
    g.op("PAD", x, [[1, 0], [0, 2]])
    g.op("PADV2", x, [[1, 0], [0, 2]], f32([7]))
    g.op("RANGE", g.op("RANK", x, gives="i"), i32(9), i32(3), gives="i")
    g.op("RESHAPE", x, options="Reshape", newShape=[2, -1])
    g.op("REVERSE_SEQUENCE", x, ids, options="ReverseSequence", seqDim=1)
    g.op("REVERSE_V2", x, [1])
    g.op("SCATTER_ND", [[1], [3], [1]], x, [5, 4])
    g.op("SEGMENT_SUM", x, [0, 0, 1])
    g.op("SLICE", x, [1, 1], [-1, 2])
    g.op("SPACE_TO_DEPTH", image, options="SpaceToDepth", blockSize=2)
    g.op("SPARSE_TO_DENSE", [3, 1], [5], f32([1, 2]), f32(9))
    g.op("SPLIT", i32(1), x, gives="ff", options="Split", numSplits=2)
    g.op("SPLIT_V", x, [1, -1], i32(0), gives="ff", options="SplitV", numSplits=2)
    g.op("SQUEEZE", g.op("EXPAND_DIMS", image, i32(-1)), options="Squeeze", squeezeDims=[0])
    g.op("STRIDED_SLICE", x, [1, 3], [2, 0], [1, -2], options="StridedSlice", shrinkAxisMask=1, endMask=2)
    g.op("STRIDED_SLICE", x, [1, 1], [1, 2], [1, 1], options="StridedSlice", offset=True)
    g.op("TILE", x, [2, 1])
    g.op("TOPK_V2", x, i32(2), gives="fi")
    g.op("TRANSPOSE", image, [3, 0, 2, 1])
    g.op("UNIQUE", ids, gives="ii", options="Unique")
    for name in "MAX", "MIN", "PROD", "SUM":
        g.op("UNSORTED_SEGMENT_" + name, x, [1, 0, 1], i32(2))
    g.op("WHERE", ids, gives="l")


STRIDES = {"strideH": 2, "strideW": 1}
POOL = {"options": "Pool2D", "filterHeight": 2, "filterWidth": 3, **STRIDES}


# The reference kernel of LOCAL_RESPONSE_NORMALIZATION leaves out the last channel of its window.
@lite(kernels=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
def layers(g):
    x, volume = g.input("x", values(2, 5, 4, 4)), g.input("volume", values(1, 3, 4, 3, 2))
    g.op("CONV_2D", x, values(6, 2, 3, 2), values(6), options="Conv2D", fusedActivationFunction=RELU6, **STRIDES)
    g.op("CONV_2D", x, values(2, 2, 2, 4), values(2), options="Conv2D", padding=VALID, dilationWFactor=2, **STRIDES)
    g.op("DEPTHWISE_CONV_2D", x, values(1, 3, 2, 8), values(8), options="DepthwiseConv2D", depthMultiplier=2, **STRIDES)
    g.op("TRANSPOSE_CONV", [2, 9, 4, 3], values(3, 3, 2, 4), x, values(3), options="TransposeConv", **STRIDES)
    g.op("CONV_3D", volume, values(2, 2, 3, 2, 3), values(3), options="Conv3D", strideD=2, **STRIDES)
    g.op("CONV_3D_TRANSPOSE", [1, 3, 8, 3, 3], values(2, 3, 2, 3, 2), volume, options="Conv3D", strideD=1, **STRIDES)
    for name in "AVERAGE", "L2", "MAX":
        g.op(name + "_POOL_2D", x, fusedActivationFunction=RELU_N1_TO_1, **POOL)
    g.op("FULLY_CONNECTED", x, values(3, 8), None, options="FullyConnected", fusedActivationFunction=RELU)
    g.op("FULLY_CONNECTED", x, values(3, 4), values(3), options="FullyConnected", keepNumDims=True)
    g.op("BATCH_MATMUL", x, values(5, 2, 4), options="BatchMatMul", adjX=True, adjY=True)
    g.op("L2_NORMALIZATION", x, options="L2Norm")
    g.op("LOCAL_RESPONSE_NORMALIZATION", x, options="LocalResponseNormalization", radius=1, bias=2, alpha=0.5, beta=0.7)
    g.op("RESIZE_BILINEAR", x, [3, 6], options="ResizeBilinear", halfPixelCenters=True)
    g.op("RESIZE_NEAREST_NEIGHBOR", x, [3, 7], options="ResizeNearestNeighbor", alignCorners=True)
    g.op("SOFTMAX", x, options="Softmax", beta=2)


@lite()
def packed_weights(g):
    x, rows = g.input("x", values(2, 3, 3, 8)), g.input("rows", values(2, 3, 8))

    def bytes_of(*shape, axis=None):
        return g.constant(levels(*shape), (0.01, 0) if axis is None else (rng.uniform(0.005, 0.01, shape[axis]), axis))

    for asymmetric in False, True:
        hybrid = {"asymmetricQuantizeInputs": asymmetric}
        g.op("FULLY_CONNECTED", x, bytes_of(3, 8), values(3), options="FullyConnected", **hybrid)
        g.op("BATCH_MATMUL", rows, bytes_of(8, 3), options="BatchMatMul", **hybrid)
    for axis in None, 0:
        g.op("CONV_2D", x, bytes_of(3, 2, 2, 8, axis=axis), values(3), options="Conv2D", **STRIDES)
    g.op(
        "DEPTHWISE_CONV_2D",
        x,
        bytes_of(1, 2, 2, 8, axis=3),
        values(8),
        options="DepthwiseConv2D",
        depthMultiplier=1,
        **STRIDES,
    )
    g.op("EMBEDDING_LOOKUP", g.input("ids", i32([2, 0])), bytes_of(3, 4, axis=0))
    g.op("ADD", x, g.op("DEQUANTIZE", values(8, dtype=np.float16), shown=False))

    nibbles = g.constant(levels(4), (0.5, 0))
    g.own.tensors[nibbles].type, g.own.tensors[nibbles].shape = schema.TensorType.INT4, [8]
    g.op("MUL", x, g.op("DEQUANTIZE", nibbles, shown=False))

    # Three blocks of 1x2 in a matrix of 3x8.
    sparse = g.constant(values(6))

    def listed(numbers):
        return (schema.SparseIndexVector.Int32Vector, schema.Int32VectorT(numbers))

    columns = schema.DimensionMetadataT(1, 0, *listed([0, 2, 2, 3]), *listed([0, 3, 1]))
    axes = [schema.DimensionMetadataT(0, 3), columns, schema.DimensionMetadataT(0, 2)]
    g.own.tensors[sparse].shape = [3, 8]
    g.own.tensors[sparse].sparsity = schema.SparsityParametersT([0, 1, 2], [1], axes)
    g.op("SUB", x, g.op("DENSIFY", sparse, shown=False))


def quantized_layers(g, dtype):
    """Each op reads the input, so that no error grows."""
    span = np.iinfo(dtype).max - np.iinfo(dtype).min + 1
    middle = 128 if dtype == np.uint8 else 0

    def grid(width, shift=0):
        return (width / span, 0 if dtype == np.int16 else middle + shift)

    own = grid(4, -20)
    x = g.input(np.dtype(dtype).name, levels(1, 4, 4, 4, dtype=dtype), own)

    def op(*words, grid=own, **fields):
        return g.op(*words, gives=[dtype], grid=grid, **fields)

    def weights(*shape, axis):
        scales = rng.uniform(0.002, 0.004, shape[axis])
        bias = rng.integers(-20 * span, 20 * span, shape[axis], np.int64 if dtype == np.int16 else i32)
        if dtype == np.uint8:
            return g.constant(levels(*shape, dtype=dtype), (0.003, 120)), g.constant(bias, (0.003 * own[0], 0))
        return g.constant(levels(*shape), (scales, axis)), g.constant(bias, (scales * own[0], 0))

    op(
        "CONV_2D",
        x,
        *weights(3, 2, 2, 4, axis=0),
        grid=grid(6, 9),
        options="Conv2D",
        fusedActivationFunction=RELU,
        **STRIDES,
    )
    op("DEPTHWISE_CONV_2D", x, *weights(1, 2, 2, 4, axis=3), options="DepthwiseConv2D", depthMultiplier=1, **STRIDES)
    op("FULLY_CONNECTED", x, *weights(3, 16, axis=0), grid=grid(6), options="FullyConnected")
    kernel, bias = weights(2, 3, 3, 4, axis=0)
    op("TRANSPOSE_CONV", [1, 8, 4, 2], kernel, x, bias, grid=grid(8), options="TransposeConv", **STRIDES)
    other = g.constant(levels(4, dtype=dtype), grid(3, 7))
    for name in "ADD", "MUL", "SUB":
        op(name, x, other, grid=grid(7, 3))
    op("MAX_POOL_2D", x, **POOL)
    op("MEAN", x, [1, 2], grid=grid(2), options="Reducer")
    op("PAD", x, [[0, 0], [1, 0], [0, 0], [0, 1]])
    op("LEAKY_RELU", x, grid=grid(3, -50), options="LeakyRelu", alpha=0.2)
    op("TRANSPOSE", x, [0, 3, 1, 2])
    op("QUANTIZE", g.op("DEQUANTIZE", x), grid=grid(3.3, 5))
    if dtype != np.int16:
        op("LOGISTIC", x, grid=grid(1, -128))
        op("SOFTMAX", x, grid=grid(1, -128), options="Softmax", beta=1)
        op("TANH", x, grid=grid(2))


@lite(steps=1)
def quantized(g):
    for dtype in np.int8, np.uint8, np.int16:
        quantized_layers(g, dtype)


@lite()
def ties(g):
    for dtype, grid in (np.int8, (0.03, -100)), (np.uint8, (0.03, 128)), (np.int16, (0.001, 0)):
        x = g.input(np.dtype(dtype).name, levels(1, 4, 4, 4).astype(dtype), grid)
        g.op("AVERAGE_POOL_2D", x, gives=[dtype], grid=grid, **POOL)
        g.op("RESIZE_BILINEAR", x, [8, 8], gives=[dtype], grid=grid, options="ResizeBilinear")


def lstm_weights(features, units, coupled=False, peepholes=False, projected=0):
    def gates(*shape):
        return [None if coupled else values(*shape)] + [values(*shape) for _ in range(3)]

    looks = gates(units)[:3] if peepholes else [None] * 3
    projection = [values(projected, units), values(projected)] if projected else [None] * 2
    return gates(units, features) + gates(units, projected or units) + looks + gates(units) + projection


@lite(calls=2)
def recurrent(g):
    x, steps = g.input("x", values(2, 3)), g.input("steps", values(2, 5, 3))

    def plain(batch):
        return [values(4, 3), values(4, 4), values(4), g.state(batch, 4)]

    squashed = {"fusedActivationFunction": TANH}
    g.op("RNN", x, *plain(2), options="RNN", fusedActivationFunction=RELU)
    g.op("UNIDIRECTIONAL_SEQUENCE_RNN", steps, *plain(5), options="SequenceRNN", timeMajor=True, **squashed)
    both = {"options": "BidirectionalSequenceRNN", "mergeOutputs": True, **squashed}
    g.op("BIDIRECTIONAL_SEQUENCE_RNN", steps, *plain(2), *plain(2), None, None, None, **both)
    g.op("SVDF", x, values(4, 3), values(4, 3), values(2), g.state(2, 12), options="SVDF", rank=2, **squashed)

    norms = [values(4) for _ in range(4)]
    weights = lstm_weights(3, 4, peepholes=True, projected=2)
    g.op(
        "LSTM",
        x,
        *weights,
        g.state(2, 2),
        g.state(2, 4),
        *norms,
        options="LSTM",
        cellClip=0.5,
        projClip=0.9,
        **squashed,
    )
    weights = lstm_weights(3, 4, coupled=True, peepholes=True)
    one_way = {"options": "UnidirectionalSequenceLSTM", **squashed}
    g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", steps, *weights, g.state(2, 4), g.state(2, 4), **one_way)
    weights = lstm_weights(3, 4) + lstm_weights(3, 4)
    both = {"options": "BidirectionalSequenceLSTM", "gives": "ff", **squashed}
    g.op("BIDIRECTIONAL_SEQUENCE_LSTM", steps, *weights, *[g.state(5, 4) for _ in range(4)], *[None] * 9, **both)


@lite(calls=3)
def control(g):
    """A loop and a branch that both add to a variable, a composite and a table."""

    def variable(graph):
        return graph.op("VAR_HANDLE", gives=[None], shown=False, options="VarHandle", sharedName="total")

    def table(graph):
        types = {"keyDtype": type_code("S"), "valueDtype": type_code("l")}
        return graph.op("HASHTABLE", gives=[None], shown=False, options="Hashtable", tableId=4, **types)

    def add_to_total(graph, amount):
        total = graph.op("READ_VARIABLE", variable(graph), shown=False)
        graph.op("ASSIGN_VARIABLE", variable(graph), graph.op("ADD", total, amount, shown=False), gives="")

    first, test, body, then, otherwise = (Subgraph(g.model) for _ in range(5))
    first.op("ASSIGN_VARIABLE", variable(first), f32([1, 2]), gives="")
    first.op("HASHTABLE_IMPORT", table(first), np.array([b"one", b"two"]), np.int64([1, 2]), gives="")
    test.op("LESS", test.input("round", i32([0])), [3], gives="?")
    test.input("x", values(2))
    body.op("ADD", body.input("round", i32([0])), [1], gives="i")
    add_to_total(body, body.op("MUL", body.input("x", values(2)), f32(0.5)))
    add_to_total(then, then.op("NEG", then.input("x", values(2))))
    otherwise.op("EXP", otherwise.input("x", values(2)))

    g.op("CALL_ONCE", gives="", options="CallOnce", initSubgraphIndex=first.number)
    x = g.input("x", f32([1, 3]))
    before = g.op("SUM", g.op("READ_VARIABLE", variable(g), shown=False), [0], options="Reducer", keepDims=True)
    g.op("WHILE", [0], x, gives="if", options="While", condSubgraphIndex=test.number, bodySubgraphIndex=body.number)
    is_large = g.op("GREATER", before, f32(5), gives="?")
    g.op("IF", is_large, x, options="If", thenSubgraphIndex=then.number, elseSubgraphIndex=otherwise.number)
    g.op("STABLEHLO_COMPOSITE", x)
    g.own.operators[-1].builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
    g.own.operators[-1].builtinOptions2 = schema.StableHLOCompositeOptionsT("exp", otherwise.number, [0])
    g.op("ABS", g.op("READ_VARIABLE", variable(g), shown=False))
    g.op("HASHTABLE_FIND", table(g), g.input("words", [b"two", b"three"]), np.int64([-1]), gives="l")
    g.op("HASHTABLE_SIZE", table(g), gives="l")


@lite()
def detection(g):
    corners = rng.uniform(0, 0.4, (12, 2))
    # The first two overlap by exactly the threshold.
    boxes = g.input("boxes", f32([[0, 0, 1, 1], [0, 0, 1, 0.5], *np.hstack([corners, corners + 0.5])]))
    scores = g.input("scores", f32([0.99, 0.98, *rng.uniform(0, 0.9, 12)]))
    limits = [i32(14), f32(0.5), f32(0.1)]
    g.op("NON_MAX_SUPPRESSION_V4", boxes, scores, *limits, gives="ii")
    for softness in 0, 0.5:
        g.op("NON_MAX_SUPPRESSION_V5", boxes, scores, *limits, f32(softness), gives="ifi")

    inputs = g.input("offsets", values(1, 12, 4)), g.input("classes", abs(values(1, 12, 4)))
    anchors = f32(np.hstack([rng.uniform(0, 1, (12, 2)), np.full((12, 2), 0.5)]))
    settings = {"max_detections": 4, "num_classes": 3, "nms_score_threshold": 0.1, "nms_iou_threshold": 0.3}
    settings |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0, "detections_per_class": 2}
    for regular, classes in (False, 1), (False, 2), (True, 1):
        custom = {**settings, "use_regular_nms": regular, "max_classes_per_detection": classes}
        g.op("TFLite_Detection_PostProcess", *inputs, anchors, gives="ffff", custom=custom)


MODELS = {
    "lite_arithmetic": arithmetic,
    "lite_arrays": arrays,
    "lite_control": control,
    "lite_detection": detection,
    "lite_layers": layers,
    "lite_packed_weights": packed_weights,
    "lite_quantized": quantized,
    "lite_recurrent": recurrent,
    "lite_ties": ties,
}
