"""Loops, branches, lists, recurrent layers and state."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from writers.common import frozen, raw, save_signature_calls, v1, values


def export(folder, function, *calls, **owned):
    """Saves a function as the signature. Each input is open along its first axis."""
    module = tf.Module()
    module.owned = owned
    specs = {k: tf.TensorSpec([None, *v.shape[1:]][: v.ndim], v.dtype, k) for k, v in calls[0].items()}
    signature = tf.function(function, autograph=False).get_concrete_function(**specs)
    tf.saved_model.save(module, str(folder / "saved_model"), signature)
    save_signature_calls(folder, *calls)


def recurrent_layers(folder):
    keras.utils.set_random_seed(0)
    frames, start = keras.Input((None, 5), name="x"), keras.Input((6,), name="start")
    ids = keras.Input((None,), dtype="int32", name="ids")
    words = layers.Embedding(9, 4, mask_zero=True)(ids)
    sequence, state, cell = layers.LSTM(6, return_sequences=True, return_state=True)(frames, initial_state=[start] * 2)
    outputs = {
        "sequence": sequence,
        "state": state,
        "cell": cell,
        "masked": layers.Bidirectional(layers.LSTM(3, return_sequences=True))(words),
        "backwards": layers.GRU(20, go_backwards=True)(words),
        "reset_before": layers.GRU(7, reset_after=False, return_sequences=True)(frames),
        "simple": layers.SimpleRNN(1, activation="relu")(frames),
        "stacked": layers.RNN([layers.LSTMCell(4), layers.GRUCell(3)])(frames),
    }
    model = keras.Model({"x": frames, "ids": ids, "start": start}, outputs)
    calls = [
        {"x": values(n, t, 5), "ids": np.arange(n * t, dtype=np.int32).reshape(n, t) % 4, "start": values(n, 6)}
        for n, t in [(3, 7), (1, 1), (18, 2)]
    ]
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    specs = {k: tf.TensorSpec(x.shape, x.dtype, k) for k, x in model.input.items()}
    signature = tf.function(lambda **inputs: model(inputs)).get_concrete_function(**specs)
    tf.saved_model.save(module, str(folder / "saved_model"), signature)
    save_signature_calls(folder, *calls)


def loops(folder):
    weights = tf.constant(values(4, 4))

    def count_to(limit, body, *state, **options):
        return tf.while_loop(lambda i, *_: i < limit, lambda i, *s: (i + 1, *body(i, *s)), (0, *state), **options)[1:]

    def function(x, n):
        rows = tf.shape(x)[0]
        growing = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        sums = tf.TensorArray(tf.float32, rows + 1, clear_after_read=False).write(0, tf.zeros(4))
        half = tf.TensorArray(tf.float32, 5, element_shape=[4])
        empty = raw.EmptyTensorList(element_shape=[4], max_num_elements=-1, element_dtype=tf.float32)
        (pushed,) = count_to(n, lambda i, s: [raw.TensorListPushBack(input_handle=s, tensor=x[0] * float_(i))], empty)
        open_rows = (tf.TensorShape([]), tf.TensorShape([None, 4]))

        def maybe_write(i, s):
            return [tf.cond(x[0, i] > 0, lambda: s.write(i, x[0]), lambda: s)]

        def triangle(i, s):
            return count_to(i, lambda j, t: [t * 0.5 + float_(j)], s)

        return {
            "until_small": tf.while_loop(lambda y: tf.norm(y) > 0.1, lambda y: [y @ weights * 0.3], [x])[0],
            "mapped": tf.map_fn(lambda row: tf.nn.softmax(row * 2)[::-1], x),
            "scanned": tf.scan(lambda total, row: total * 0.5 + row, x, reverse=True),
            "folded": tf.foldl(lambda total, row: tf.maximum(total, row), x),
            "grown": count_to(n, lambda i, s: [s.write(2 * i, x[0] + float_(i))], growing.write(0, x[0]))[0].stack(),
            "read_back": count_to(rows, lambda i, s: [s.write(i + 1, s.read(i) + x[i])], sums)[0].stack(),
            "in_branch": count_to(4, maybe_write, half)[0].stack(),
            "pushed": raw.TensorListStack(input_handle=pushed, element_shape=[4], element_dtype=tf.float32),
            "length": raw.TensorListLength(input_handle=pushed),
            "doubled": count_to(n, lambda i, s: [tf.concat([s, s + 1], 0)], x, shape_invariants=open_rows)[0],
            "nested": count_to(n, triangle, x)[0],
            "scattered": half.scatter([3, 0], tf.stack([x[0], -x[0]])).gather([0, 1, 3]),
        }

    export(
        folder, function, *({"x": values(rows, 4), "n": np.array(n, np.int32)} for rows, n in [(3, 2), (1, 0), (5, 4)])
    )


def ragged_lists(folder):
    def function(x, n):
        empty = tf.TensorArray(tf.float32, n, infer_shape=False, element_shape=[None, 4])
        _, heads = tf.while_loop(lambda i, _: i < n, lambda i, s: (i + 1, s.write(i, x[: i + 1])), (0, empty))
        parts = tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [1, tf.shape(x)[0] - 1])
        return {"heads": heads.concat(), "rest": parts.read(1)}

    export(
        folder, function, *({"x": values(rows, 4), "n": np.array(n, np.int32)} for rows, n in [(3, 2), (1, 0), (5, 4)])
    )


def float_(x):
    return tf.cast(x, tf.float32)


def branches(folder):
    def function(x, k):
        return {
            "case": tf.switch_case(k, [lambda: x + 1, lambda: x[:1] * 2, lambda: tf.concat([x, x], 0)]),
            "guarded": tf.cond(k < tf.shape(x)[0], lambda: tf.gather(x, tf.abs(k)), lambda: tf.zeros(3)),
            "nested": tf.cond(k > 0, lambda: tf.cond(k > 1, lambda: x, lambda: -x), lambda: x * x),
            "by_shape": tf.cond(tf.shape(x)[0] > 2, lambda: x[2], lambda: x[0]),
        }

    export(
        folder,
        function,
        *({"x": values(rows, 3), "k": np.array(k, np.int32)} for rows, k in [(3, 0), (2, 1), (2, 7), (4, -1)]),
    )


def state(folder):
    total, calls, scale = tf.Variable(tf.zeros(3)), tf.Variable(0), tf.Variable(2.0)

    def function(x):
        before = total.read_value()

        def add_row(i):
            total.assign_add(x[i] * scale)
            return [i + 1]

        tf.while_loop(lambda i: i < tf.shape(x)[0], add_row, [0])
        tf.cond(calls % 2 == 1, lambda: total.assign(-total), total.read_value)
        return {"before": before, "after": total.read_value(), "calls": calls.assign_add(1)}

    export(folder, function, *({"x": values(rows, 3)} for rows in (2, 1, 3)), total=total, calls=calls, scale=scale)


def with_frames(function):
    def wrapped(**inputs):
        v1.disable_control_flow_v2()
        try:
            return function(**inputs)
        finally:
            v1.enable_control_flow_v2()

    return wrapped


@frozen(
    {"x": [None, None, 3], "lengths": [None]},
    *({"x": values(2, 4, 3), "lengths": np.array(n, np.int32)} for n in ([3, 1], [4, 4], [0, 0])),
)
@with_frames
def frames(x, lengths):
    gates, candidate = tf.constant(values(8, 10)), tf.constant(values(8, 5))
    steps, longest = tf.shape(x)[1], tf.reduce_max(lengths)
    rows = tf.TensorArray(tf.float32, steps, clear_after_read=False).unstack(tf.transpose(x, [1, 0, 2]))

    def gru(t, h, written):
        reset, update = tf.split(tf.sigmoid(tf.concat([rows.read(t), h], 1) @ gates), 2, 1)
        new = update * h + (1 - update) * tf.tanh(tf.concat([rows.read(t), reset * h], 1) @ candidate)
        return t + 1, v1.where(t < lengths, new, h), written.write(t, new)

    first = (0, tf.zeros([tf.shape(x)[0], 5]), tf.TensorArray(tf.float32, steps, element_shape=[2, 5]))
    _, last, written = v1.while_loop(lambda t, *_: t < longest, gru, first, maximum_iterations=steps)
    long = longest > 3
    a, b = v1.cond(long, lambda: (x + 1, x * 2), lambda: (x, v1.cond(longest > 0, lambda: -x, lambda: tf.exp(x))))

    def collatz(n, count):
        return v1.cond(tf.equal(n % 2, 0), lambda: n // 2, lambda: 3 * n + 1), count + 1

    return {
        "last": last,
        "written": written.stack(),
        "same_predicate_again": v1.cond(long, lambda: a * b, lambda: a - b),
        "loop_in_branch": v1.cond(
            longest > 0, lambda: v1.while_loop(lambda n, _: n > 1, collatz, (longest, 0))[1], lambda: -1
        ),
    }


MODELS = {
    "branches": branches,
    "frames": frames,
    "loops": loops,
    "ragged_lists": ragged_lists,
    "recurrent_layers": recurrent_layers,
    "state": state,
}
