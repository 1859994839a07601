"""Ops that find or move elements by position: slices, scans, scatters and diagonals."""

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from writers.common import frozen, raw, save_signature_calls, values


def bounds(i, j, index, size):
    return {
        "x": values(4, 5, 3),
        "i": np.int32(i),
        "j": np.int32(j),
        "index": np.int32(index),
        "size": np.int32(size),
    }


@frozen(
    {"x": [None, 5, 3], "i": [], "j": [], "index": [], "size": []},
    bounds(1, 3, 2, 2),
    bounds(-3, -1, -1, 0),
    bounds(9, -9, -4, 3),
    bounds(-9, 9, 0, 2),
)
def computed_bounds(x, i, j, index, size):
    head = x[:size]
    length = tf.shape(head)[0]
    open_or_size = tf.where(i < 0, -1, size)

    def updated(begin, end, strides, value, **masks):
        return raw.TensorStridedSliceUpdate(input=x, begin=begin, end=end, strides=strides, value=value, **masks)

    return {
        "row": x[index],
        "column": x[:, index, :],
        "both": x[index, tf.newaxis, ..., 1:, size - 1],
        "between": x[i:j],
        "from": x[:, i::2],
        "backward": x[j:i:-2, i::-1],
        "head_first": head[:2],
        "head_rest": head[1:-1],
        "head_last": head[-3:],
        "head_reversed": head[2::-1],
        "by_head": x[:, : length - 1],
        "row_by_head": x[length - 1],
        "window": tf.slice(x, [0, size, 1], [-1, 2, 1]),
        "rest": tf.slice(x, [size, 0, 0], [-1, open_or_size, 3]),
        "range": tf.range(i, i + size * 2, 3),
        "range_down": tf.range(size, -4, -size - 1),
        "range_float": tf.range(0.5, tf.cast(size, tf.float32) + 1, 0.4),
        "range_of_size": tf.range(tf.cast(tf.shape(x)[0], tf.float32)),
        "reshape": tf.reshape(x, [tf.where(i < 0, -1, 10), 6]),
        "reshape_head": tf.reshape(head, [length, -1]),
        "reshape_named": tf.reshape(head, [size, -1]),
        "fill": tf.fill([size, 2], i),
        "tile": tf.tile(x[0], [size, 2]),
        "pad": tf.pad(x[0], [[size, 1], [0, size]]),
        "mirror": tf.pad(x[0], [[size, 1], [0, 0]], "REFLECT"),
        "squeeze": tf.squeeze(head[:, :1]),
        "update_row": updated([0, index], [0, 0], [1, 1], x[:, 0] * 2, begin_mask=1, end_mask=1, shrink_axis_mask=2),
        "update_between": updated([i], [j], [2], -x[i:j:2]),
        "update_backward": updated([3, 1], [0, 4], [-2, 1], [1.0, 2.0, 3.0]),
    }


@frozen({"x": [None, 4], "k": []}, {"x": values(3, 4), "k": np.int32(2)}, {"x": values(5, 4), "k": np.int32(0)})
def order(x, k):
    results = {}
    for op in ["Cumsum", "Cumprod", "CumulativeLogsumexp"]:
        for axis, exclusive, reverse in [(0, False, False), (0, True, True), (-1, True, False), (1, False, True)]:
            scanned = getattr(raw, op)(x=x, axis=axis, exclusive=exclusive, reverse=reverse)
            results[f"{op}_{axis % 2}_{exclusive}"] = tf.maximum(scanned, -99)
    levels = tf.cast(x * 3, tf.int64)
    top, places = tf.math.top_k(levels, k)
    return results | {
        "counts": tf.cumsum(levels),
        "counted": tf.cumsum(tf.ones_like(levels)),
        "counted_back": tf.cumsum(tf.ones(tf.shape(x)), 1, exclusive=True, reverse=True),
        "top": top,
        "places": places,
        "unsorted": tf.math.top_k(tf.reshape(x, [-1]), 5, sorted=False).indices,
        "sorted": tf.sort(x, 0),
        "ranks": tf.math.invert_permutation(tf.argsort(x[:, 0])),
        "nth": raw.NthElement(input=x, n=k),
        "nth_largest": raw.NthElement(input=x, n=1, reverse=True),
        "rolled": tf.roll(x, [k, -5, 2], [0, -1, 1]),
        "reversed": tf.reverse_sequence(x, [0, 3, 2, k], seq_axis=0, batch_axis=1),
        "spaced": raw.LinSpace(start=x[0, 0], stop=x[1, 1], num=k * 3 + 1),
    }


@frozen(
    {"x": [None, 3], "ids": [None]},
    {"x": values(5, 3), "ids": np.int32([0, 0, 2, 3, 3])},
    {"x": values(0, 3), "ids": np.int32([])},
)
def scatters(x, ids):
    base = tf.constant(values(4, 3))
    pairs = tf.stack([ids, ids % 3], 1)
    results = {}
    for op in ["Sum", "Prod", "Min", "Max"]:
        unsorted = getattr(raw, f"UnsortedSegment{op}")
        results[f"unsorted_{op}"] = tf.clip_by_value(unsorted(data=x, segment_ids=2 - ids, num_segments=4), -9, 9)
        results[f"empty_{op}"] = unsorted(data=x, segment_ids=ids, num_segments=4)[1]
    for op in ["Sum", "Prod", "Min", "Max", "Mean"]:
        results[f"sorted_{op}"] = getattr(raw, f"Segment{op}")(data=x, segment_ids=ids)
    for op in ["Add", "Sub", "Min", "Max", "Update"]:
        results[f"rows_{op}"] = getattr(raw, f"TensorScatter{op}")(tensor=base, indices=ids[:, None], updates=x)
    return results | {
        "elements": tf.tensor_scatter_nd_add(base, pairs, x[:, 0]),
        "fresh": tf.scatter_nd(pairs, tf.cast(x * 9, tf.int64), [4, 3, 3]),
    }


def written_rows(folder):
    module = tf.Module()
    module.v = tf.Variable(values(4, 3))

    @tf.function(input_signature=[tf.TensorSpec([2, 3], name="x"), tf.TensorSpec([2], tf.int32, name="ids")])
    def call(x, ids):
        results = {}
        for op in ["update", "add", "sub", "mul", "div", "min", "max"]:
            getattr(module.v, f"scatter_{op}")(tf.IndexedSlices(x[::-1] if "i" in op else x, ids))
            results[op] = module.v + 0
        for op in ["update", "add", "sub", "min", "max"]:
            getattr(module.v, f"scatter_nd_{op}")(tf.stack([ids, [0, 2]], 1), x[:, len(results) % 3])
            results[f"nd_{op}"] = module.v + 0
        module.v[ids[0], 1:].assign(x[0, :2])
        return results | {"sliced": module.v + 0}

    tf.saved_model.save(module, str(folder / "saved_model"), call)
    save_signature_calls(folder, *({"x": values(2, 3), "ids": np.int32(ids)} for ids in [[3, 1], [0, 2]]))


@frozen({"x": [2, 3, 4]}, {"x": values(2, 3, 4)})
def diagonals(x):
    linalg = tf.linalg
    results = {}
    for align in ["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"]:
        band = linalg.diag_part(x, k=(-1, 2), padding_value=9, align=align)
        results[f"band_{align}"] = band
        results[f"set_{align}"] = linalg.set_diag(x, -band, k=(-1, 2), align=align)
        results[f"made_{align}"] = linalg.diag(x, k=(-1, 1), padding_value=7, align=align)
    return results | {
        "above": linalg.diag(x[0], k=2),
        "wide": linalg.diag(x[0], k=-1, num_rows=5, num_cols=6),
        "below": raw.MatrixDiagPartV2(input=x, k=-1, padding_value=0),
        "first_made": raw.MatrixDiag(diagonal=x[0]),
        "first_part": raw.MatrixDiagPart(input=x),
        "first_set": raw.MatrixSetDiag(input=x, diagonal=x[:, :, 0]),
        "tensor": raw.Diag(diagonal=x[:, 0, :2]),
        "tensor_part": raw.DiagPart(input=tf.reshape(x[:, :2], [2, 2, 2, 2])),
        "cross": linalg.cross(x[..., :3], x[..., 1:]),
    }


def patch(folder):
    module = tf.Module()
    signature = [tf.TensorSpec([4, 5], name="x"), tf.TensorSpec([2], tf.int32, name="at")]
    module.call = tf.function(
        lambda x, at: {"y": xla.dynamic_update_slice(x, -x[:2, :3], at), "z": xla.dynamic_slice(x, at, [2, 3])},
        input_signature=signature,
        jit_compile=True,
    )
    tf.saved_model.save(module, str(folder / "saved_model"), module.call)
    save_signature_calls(folder, *({"x": values(4, 5), "at": np.int32(at)} for at in [[1, 2], [9, -1]]))


MODELS = {
    "computed_bounds": computed_bounds,
    "diagonals": diagonals,
    "order": order,
    "patch": patch,
    "scatters": scatters,
    "written_rows": written_rows,
}
