"""The forms that a model's files may take."""

import shutil

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2
from writers.common import frozen, raw, save_call, save_signature_calls, v1, values


def text_graph(folder):
    """Functions, and constants of several dtypes, in protobuf's text format."""

    @tf.function
    def halves(x):
        low, high = tf.split(x, 2, 1)
        return low * [1.5, -np.inf], tf.cast(high, tf.float16) > tf.constant([0.25, -0.5], tf.float16)

    @frozen({"x": [None, 4]}, {"x": values(3, 4)})
    def write(x):
        return dict(zip(["scaled", "above"], halves(x @ values(4, 4)), strict=True))

    write(folder)
    graph = v1.GraphDef.FromString((folder / "model.pb").read_bytes())
    tf.io.write_graph(graph, str(folder), "model.pb", as_text=True)


def text_saved_model(folder):
    """Its assets are in a collection of `Any`, which the text format spells out."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2], name="x")
        y = x * v1.get_variable("w", initializer=values(2), use_resource=False)
        (folder / "note.txt").write_text("An asset.\n")
        asset = tf.constant(str(folder / "note.txt"), name="asset")
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder / "saved_model"))
        signatures = {"serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, assets_collection=[asset])
        builder.save(as_text=True)
        (folder / "note.txt").unlink()
        written = folder / "saved_model/saved_model.pbtxt"
        model = text_format.Parse(written.read_text().replace(f"{folder}/", ""), saved_model_pb2.SavedModel())
        written.write_text(text_format.MessageToString(model))
        call = {"x": values(3, 2)}
        save_call(folder, 0, call, {"y": session.run(y, {x: call["x"]})})


def save_function(path, function, **specs):
    module = tf.Module()
    tf.saved_model.save(module, str(path), tf.function(function).get_concrete_function(**specs))


def versions(folder):
    """Version 10 is the newest that is whole, though 9 sorts after it as text."""
    for name, factor in [("9", 9.0), ("10", 10.0), ("99_backup", 99.0)]:
        save_function(folder / "saved_model" / name, lambda x, factor=factor: {"y": x * factor}, x=tf.TensorSpec([2]))
        shutil.rmtree(folder / "saved_model" / name / "variables")
    (folder / "saved_model/11").mkdir()
    (folder / "saved_model/10/fingerprint.pb").rename(folder / "saved_model/11/fingerprint.pb")
    save_call(folder, 0, {"x": np.float32([1, -2])}, {"y": np.float32([10, -20])})


def unknown_rank(folder):
    def function(x):
        centered = x - tf.reduce_mean(x, tf.range(tf.rank(x)))
        return {"centered": centered, "flipped": tf.transpose(tf.nn.relu(x)), "shape": tf.shape(x)}

    save_function(folder / "saved_model", function, x=tf.TensorSpec(None))
    save_signature_calls(folder, *({"x": values(*shape)} for shape in [(2, 3), (4,), (), (2, 1, 3)]))


def composites(folder):
    with tf.Graph().as_default(), v1.Session() as session:
        sparse = v1.sparse_placeholder(tf.float32)
        ragged = v1.ragged.placeholder(tf.float32, 1, [])
        outputs = {
            "wider": tf.SparseTensor(sparse.indices + 1, -sparse.values, sparse.dense_shape + 1),
            "doubled": ragged.with_values(ragged.values * 2),
        }
        signature = v1.saved_model.predict_signature_def({"sparse": sparse, "ragged": ragged}, outputs)
        builder = v1.saved_model.Builder(str(folder / "saved_model"))
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
        builder.save()
        entries = v1.SparseTensorValue(np.int64([[0, 1], [2, 0]]), values(2), np.int64([3, 2]))
        rows = v1.ragged.RaggedTensorValue(values(3), np.int64([0, 2, 2, 3]))
        results = session.run(outputs, {sparse: entries, ragged: rows})

    def components(sparse_key, sparse, ragged_key, ragged):
        arrays = {f"{sparse_key}.{part}": array for part, array in sparse._asdict().items()}
        return arrays | {f"{ragged_key}.0": ragged.values, f"{ragged_key}.1": ragged.row_splits}

    expected = components("wider", results["wider"], "doubled", results["doubled"])
    save_call(folder, 0, components("sparse", entries, "ragged", rows), expected)


def make_engine(node, **attributes):
    """Turns a call into the node that TF-TRT leaves in its place."""
    node.op = "TRTEngineOp"
    node.ClearField("attr")
    for key, value in attributes.items():
        node.attr[key].CopyFrom(v1.AttrValue(**value))


@tf.function
def segment(a, b):
    first, second = tf.split(tf.nn.relu(a - b), 2, 1)
    return second * 3, first


def serialized_segment():
    with tf.Graph().as_default() as graph:
        inputs = [v1.placeholder(tf.float32, [None, 4], name=f"TensorRTInputPH_{i}") for i in range(2)]
        for i, result in enumerate(segment.python_function(*inputs)):
            tf.identity(result, name=f"TensorRTOutputPH_{i}")
    return graph.as_graph_def().SerializeToString()


def tensorrt_graph(folder):
    """Engines as TensorFlow 1 wrote them. The results are those of the graph before."""

    @frozen({"x": [None, 4]}, {"x": values(3, 4)})
    def write(x):
        results = [result for _ in range(2) for result in segment(x, values(1, 4) * x)]
        tf.identity(segment(x, x)[0], name="from_static")
        return dict(enumerate(results))

    write(folder)
    graph = v1.GraphDef.FromString((folder / "model.pb").read_bytes())
    named, dynamic, static = (node for node in graph.node if node.op == "PartitionedCall")
    make_engine(
        named, segment_funcdef_name={"s": named.attr["f"].func.name.encode()}, serialized_segment={"s": b"ptrt"}
    )
    make_engine(dynamic, static_engine={"b": False}, serialized_segment={"s": serialized_segment()})
    make_engine(static, segment_func={"func": {}}, serialized_segment={"s": b"ptrt"})
    (folder / "model.pb").write_bytes(graph.SerializeToString())


def tensorrt_saved_model(folder):
    """An engine within a function, and an init op that loads its cache, as TensorFlow 2 wrote them."""

    class Cache(tf.saved_model.experimental.TrackableResource):
        def _create_resource(self):
            return raw.VarHandleOp(dtype=tf.string, shape=[], shared_name="engines")

        def _initialize(self):
            raw.AssignVariableOp(resource=self.resource_handle, value="engines", name="load_engines")

    module = tf.Module()
    module.cache, module.w = Cache(), tf.Variable(values(1, 4))
    function = tf.function(lambda x: dict(zip("ab", segment(x, x * module.w), strict=True)))
    tf.saved_model.save(module, str(folder / "saved_model"), function.get_concrete_function(tf.TensorSpec([None, 4])))
    save_signature_calls(folder, {"x": values(3, 4)})

    path = folder / "saved_model/saved_model.pb"
    model = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    graph = model.meta_graphs[0].graph_def
    for function in [None, *graph.library.function]:
        nodes = function.node_def if function else graph.node
        for node in nodes:
            if node.name == "load_engines":
                node.op = "InitializeTRTResource"
            elif node.op == "VarHandleOp" and node.attr["dtype"].type == tf.string.as_datatype_enum:
                node.op = "CreateTRTResourceHandle"
            elif node.op == "PartitionedCall" and "_segment_" in (callee := node.attr["f"].func.name):
                make_engine(node, segment_func={"func": {"name": callee}}, static_engine={"b": False})
                for reader in nodes:
                    reader.input[:] = [
                        i.replace(f"{node.name}:output:", f"{node.name}:out_tensor:") for i in reader.input
                    ]
    written = model.SerializeToString()
    assert all(op in written for op in [b"TRTEngineOp", b"InitializeTRTResource", b"CreateTRTResourceHandle"])
    path.write_bytes(written)


def jax_export(folder):
    """The one op that jax2tf writes, without a program in it."""
    with tf.Graph().as_default() as graph:
        v1.placeholder(tf.float32, [2], name="x")
    written = graph.as_graph_def()
    written.node.add(name="y", op="XlaCallModule", input=["x"])
    (folder / "model.pb").write_bytes(written.SerializeToString())


MODELS = {
    "composites": composites,
    "jax_export": jax_export,
    "tensorrt_graph": tensorrt_graph,
    "tensorrt_saved_model": tensorrt_saved_model,
    "text_graph": text_graph,
    "text_saved_model": text_saved_model,
    "unknown_rank": unknown_rank,
    "versions": versions,
}
