"""Corners where the differential test found a wrong answer or a refusal."""

import numpy as np
import tensorflow as tf
from writers.common import frozen, raw, values

NOT_FINITE = np.float32([[np.nan, 1, 2], [np.inf, 0, 0], [-1, 0.5, 2]])


@frozen(
    {"x": [3, 3], "w": [3, 4], "image": [2, 3, None, 4], "none": [4, 0]},
    {"x": NOT_FINITE, "w": np.abs(values(3, 4)), "image": values(2, 3, 1, 4), "none": values(4, 0)},
)
def corners(x, w, image, none):
    parameters = {"scale": values(4), "offset": values(4), "mean": values(4), "variance": values(4) + 2}
    norm = raw.FusedBatchNormV3(x=image, **parameters, exponential_avg_factor=0.25)
    repeated = tf.broadcast_to(tf.exp(image[:, :, 0]), [5, 2, 3, 4])
    one_element = tf.boolean_mask(w[0], tf.range(4) < 1 + tf.cast(w[0, 0], tf.int32))
    wide = tf.cast(image, tf.float64)
    z = tf.complex(w * [1, 0, -1, 0], w * [-1, 0, 0, 1])
    return {
        "relu_keeps_nan": tf.nn.relu6(x @ w),
        "gelu_keeps_infinity": tf.nn.gelu(x @ (w * 2)),
        "empty_quotient": tf.truncatediv(tf.zeros_like(none, tf.int32), tf.cast(none, tf.int32)),
        "empty_product": none @ tf.transpose(none) + 1,
        "both_repeat": tf.einsum("abcd,ec->abde", repeated, tf.transpose(w)),
        "window_too_large": tf.nn.conv2d(wide, values(1, 5, 4, 2, dtype=np.float64), [1, 3], "VALID"),
        "batch_mean": norm.batch_mean,
        "batch_variance": norm.batch_variance,
        "stretches_data_size": one_element + w,
        "stretches_batch": (one_element[:, None, None] * w) @ values(5, 4, 2),
        "complex_where": tf.where(z),
        "complex_product": tf.reduce_prod(z, 0),
        "complex_running_product": tf.math.cumprod(z, 0, exclusive=True),
        "complex_typed_product": raw.BatchMatMulV3(x=z, y=z, Tout=tf.complex64, adj_y=True),
        # A coefficient that is nearly GELU's, and an error that float64 can see.
        "nearly_gelu": (0.5 * wide * (1 + tf.math.erf(wide * 0.7071)) - tf.nn.gelu(wide)) * 1e6,
    }


MODELS = {"corners": corners}
