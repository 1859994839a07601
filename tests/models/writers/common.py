"""What the writers of models share."""

import numpy as np
import tensorflow as tf

raw = tf.raw_ops
v1 = tf.compat.v1
rng = np.random.default_rng(0)


def values(*shape, dtype=np.float32):
    return rng.uniform(-1, 1, shape).astype(dtype)


def save_call(folder, number, inputs, expected):
    np.savez_compressed(folder / f"inputs{number}.npz", **inputs)
    # TensorFlow gives strings as objects, which NumPy would pickle.
    expected = {k: np.asarray(v, "S" if np.asarray(v).dtype == object else None) for k, v in expected.items()}
    np.savez_compressed(folder / f"expected{number}.npz", **expected)


def frozen(shapes, *calls):
    """Turns a function from placeholders to a dict of results into a writer of a GraphDef case."""

    def decorate(function):
        def write(folder):
            with tf.Graph().as_default() as graph, v1.Session() as session:
                inputs = {k: v1.placeholder(calls[0][k].dtype, shape, name=k) for k, shape in shapes.items()}
                results = {f"out_{k}": tf.identity(v, name=f"out_{k}") for k, v in function(**inputs).items()}
                (folder / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
                for number, call in enumerate(calls):
                    save_call(folder, number, call, session.run(results, {inputs[k]: v for k, v in call.items()}))

        return write

    return decorate


def save_signature_calls(folder, *calls):
    signature = tf.saved_model.load(str(folder / "saved_model")).signatures["serving_default"]
    for number, call in enumerate(calls):
        expected = signature(**{k: tf.constant(v) for k, v in call.items()})
        save_call(folder, number, call, {k: v.numpy() for k, v in expected.items()})
