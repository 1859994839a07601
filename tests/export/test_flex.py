"""Flex ops and custom ops. TensorFlow writes the models, gives the expected results, and runs the files.

The Flex delegate is in the package tensorflow 2.19, and not in tensorflow-cpu.
"""

import unittest

import numpy as np
import tensorflow as tf
from common import ExportTest, arguments_for, calls_of, schema
from flatbuffers import flexbuffers
from google.protobuf import text_format

ALLOW = ("--select-tf-ops", "allow")
FORCE = ("--select-tf-ops", "force")
ROWS = tf.TensorSpec([None, 3])
X = np.array([[2, 3, 5], [4, 2.5, 7], [3, 6, 2], [9, 2, 4]], np.float32)

BLEND = """
name: "Blend"
input_arg { name: "x" type_attr: "T" }
output_arg { name: "parts" type_attr: "T" number_attr: "count" }
output_arg { name: "total" type: DT_INT64 }
attr { name: "T" type: "type" }
attr { name: "count" type: "int" }
attr { name: "mode" type: "string" default_value { s: "soft" } }
"""
BLEND_ATTRIBUTES = """
attr { key: "T" value { type: DT_FLOAT } }
attr { key: "count" value { i: 2 } }
attr { key: "exact" value { b: true } }
attr { key: "rate" value { f: 0.5 } }
attr { key: "sizes" value { list { i: [3, 4] } } }
"""
ONE_SHAPE = 'attr { key: "_output_shapes" value { list { shape { dim { size: -1 } dim { size: 3 } } } } }'


def without_builtins(x):
    """Stoker lowers the first two, to ops that TensorFlow Lite lacks, and does not know the others."""
    text = tf.strings.upper(tf.strings.as_string(x, precision=1, scientific=True))
    q, r = tf.linalg.qr(x)
    return {"text": text, "zeta": tf.math.zeta(x, x) + 1, "q": tf.abs(q), "r": tf.abs(r)}


def checked(x):
    def positive():
        with tf.control_dependencies([tf.Assert(tf.reduce_max(x) < 100, ["too large"])]):
            return x * 2

    with tf.control_dependencies([tf.Assert(tf.reduce_min(x) > -100, ["too small"])]):
        return {"y": tf.cond(x[0, 0] > 0, positive, lambda: -x)}


def listed(x):
    def step(i, value, fixed, growing):
        value = tf.sin(value) + x
        return i + 1, value, fixed.write(i, value), growing.write(2 * i, value[0])

    arrays = tf.TensorArray(tf.float32, 50), tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[3])
    goes_on = lambda i, value, *_: (i < 3) | (tf.cast(i, tf.float32) < tf.reduce_max(value))  # noqa: E731
    _, _, fixed, growing = tf.while_loop(goes_on, step, (0, x, *arrays))
    return {"fixed": fixed.stack(), "growing": growing.stack()}


def options_of(file, name):
    (operator,) = (x for x in file.operators if file.name_of(x) == name)
    return flexbuffers.Loads(operator.customOptions.tobytes())


def flex_ops(file):
    return {name for name in file.ops if name.startswith("Flex")}


def runner(file):
    return tf.lite.Interpreter(str(file.path)).get_signature_runner("serving_default")


class SavedModelTest(ExportTest):
    def saved(self, function, *specs, **kept):
        module = tf.Module()
        module.kept = kept
        path = self.folder / function.__name__
        signature = tf.function(function, autograph=False).get_concrete_function(*specs or [ROWS])
        tf.saved_model.save(module, path, signature)
        return path

    def assert_computes(self, file, function):
        run = runner(file)
        for x in (X, X[:3]):
            results = tf.function(function, autograph=False)(x)
            expected = {k: v.numpy().astype("S") if v.dtype == tf.string else v.numpy() for k, v in results.items()}
            self.assert_same(run(x=x), expected)


class SelectTfOpsTest(SavedModelTest):
    def test_allow_keeps_only_what_has_no_builtin_form(self):
        model = self.saved(without_builtins)
        refusal = self.refusal(model)
        for word in ("AsString", "StringUpper", "Qr", "Zeta", "--select-tf-ops allow"):
            self.assertIn(word, refusal)
        file = self.export(model, *ALLOW)
        self.assertEqual(flex_ops(file), {"FlexAsString", "FlexStringUpper", "FlexQr", "FlexZeta"})
        self.assertIn("ADD", file.ops)
        self.assertEqual(file.stderr, "")
        self.assert_computes(file, without_builtins)

    def test_allow_within_loops_and_with_sizes_that_depend_on_data(self):
        def halved(x):
            large = tf.cast(tf.boolean_mask(x, x[:, 0] > 2), tf.float64)
            return {"y": tf.while_loop(lambda y: tf.reduce_sum(y) > 1, lambda y: [tf.tanh(y) / 2], [large])[0]}

        file = self.export(self.saved(halved), *ALLOW)
        self.assertLessEqual({"WHILE", "FlexTanh"}, set(file.ops))
        self.assert_computes(file, halved)

    def test_force_keeps_every_op_and_still_knows_the_shapes(self):
        weights = tf.Variable(X.T)

        def layer(x):
            y = tf.nn.relu(x @ weights - 30)
            return {"y": tf.reshape(y, [tf.shape(x)[0] * 2, -1])}

        file = self.export(self.saved(layer, weights=weights), *FORCE)
        ops = {"MatMul", "Sub", "Relu", "Shape", "StridedSlice", "Mul", "Pack", "Reshape"}
        self.assertEqual(set(file.ops), {"Flex" + op for op in ops})
        self.assertEqual(list(runner(file).get_output_details()["y"]["shape_signature"]), [-1, 2])
        self.assert_computes(file, layer)

    def test_models_give_tensorflows_results(self):
        for name, mode in [
            ("string_conversions", ALLOW),
            ("complex_numbers", ALLOW),
            ("transformer", FORCE),
            ("math", FORCE),
        ]:
            with self.subTest(name):
                file = self.export(*arguments_for(name), *mode)
                self.assertTrue(flex_ops(file))
                run = runner(file)
                for inputs, expected in calls_of(name):
                    self.assert_same(run(**inputs), expected)

    def test_a_resource_is_never_given_to_a_flex_op(self):
        state, square = tf.Variable(X[0]), tf.Variable(X[1])

        def trained(x):
            tf.raw_ops.ResourceApplyAdagrad(var=state.handle, accum=square.handle, lr=0.1, grad=x[0])
            return {"y": x + state}

        refusal = self.refusal(self.saved(trained, state=state, square=square), *ALLOW)
        self.assertRegex(refusal, "ResourceApplyAdagrad.*takes a variable")

    def test_warns_if_idle(self):
        def plain(x):
            return {"y": x + 1}

        switches = ["--allow-custom-ops", "--preserve-assert", "--no-lower-tensor-lists"]
        file = self.export(self.saved(plain), *ALLOW, "--custom-opdefs", BLEND, *switches)
        for switch in ["--select-tf-ops", "--custom-opdefs", *switches]:
            self.assertIn(f"{switch} has no effect", file.stderr)


class AssertTest(SavedModelTest):
    def test_is_dropped_unless_preserved(self):
        model = self.saved(checked)
        self.assertEqual(flex_ops(self.export(model)), set())
        file = self.export(model, "--preserve-assert")
        self.assertEqual((file.ops["FlexAssert"], file.stderr), (2, ""))
        self.assert_computes(file, checked)
        for x, message in [(X * 100, "too large"), (X * -100, "too small")]:
            with self.assertRaisesRegex(RuntimeError, message):
                runner(file)(x=x)
        np.testing.assert_array_equal(runner(file)(x=X * 100 - 250)["y"], 250 - X * 100)


class TensorListTest(SavedModelTest):
    def test_lists_stay_variants_unless_lowered(self):
        model = self.saved(listed)
        self.assertEqual(flex_ops(self.export(model, *ALLOW)), set())
        self.assertIn("--select-tf-ops", self.refusal(model, "--no-lower-tensor-lists"))
        file = self.export(model, "--no-lower-tensor-lists", *ALLOW)
        self.assertEqual(flex_ops(file), {"FlexTensorList" + op for op in ("FromTensor", "SetItem", "Stack")})
        self.assertIn(schema.TensorType.VARIANT, [x.type for x in file.model.subgraphs[0].tensors])
        self.assertEqual(file.stderr, "")
        self.assert_computes(file, listed)

    def test_lowered_lists_of_other_dtypes_are_moved_by_flex_ops(self):
        def mapped(x):
            texts = tf.map_fn(tf.strings.as_string, x, fn_output_signature=tf.string)
            return {"texts": texts, "sums": tf.scan(lambda total, row: total * 2 + row, tf.cast(x, tf.float64))}

        file = self.export(self.saved(mapped), *ALLOW)
        self.assertLessEqual({"WHILE", "FlexConcatV2", "FlexGatherV2"}, set(file.ops))
        self.assert_computes(file, mapped)

    def test_a_recurrent_layer_appends_to_its_history(self):
        file = self.export(*arguments_for("recurrent_layers"), "--no-lower-tensor-lists", *ALLOW)
        self.assertIn("FlexTensorListPushBack", file.ops)
        run = runner(file)
        for inputs, expected in calls_of("recurrent_layers"):
            self.assert_same(run(**inputs), expected)


class CustomOpTest(SavedModelTest):
    def graph(self, attributes, reader="Identity", result=0):
        path = self.folder / "graph.pb"
        written = f"""
            node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
                    attr {{ key: "shape" value {{ shape {{ dim {{ size: -1 }} dim {{ size: 3 }} }} }} }} }}
            node {{ name: "blend" op: "Blend" input: "x" {attributes} }}
            node {{ name: "y" op: "{reader}" input: "blend:{result}" }}"""
        path.write_bytes(text_format.Parse(written, tf.compat.v1.GraphDef()).SerializeToString())
        return path, "--fetch", "y"

    def test_an_opdef_gives_the_dtypes_and_the_defaults(self):
        model = self.graph(BLEND_ATTRIBUTES, result=2)
        self.assertRegex(self.refusal(*model), "(?s)Blend x1.*--allow-custom-ops")
        self.assertIn("--custom-opdefs", self.refusal(*model, "--allow-custom-ops"))
        (self.folder / "ops.pbtxt").write_text(f"op {{ {BLEND} }}")
        for given in (BLEND, self.folder / "ops.pbtxt"):
            file = self.export(*model, "--allow-custom-ops", "--custom-opdefs", given)
            self.assertEqual((file.ops, file.stderr), ({"Blend": 1}, ""))
            types = [file.model.subgraphs[0].tensors[x].type for x in file.operators[0].outputs]
            self.assertEqual(types, [schema.TensorType.FLOAT32] * 2 + [schema.TensorType.INT64])
            options = options_of(file, "Blend")
            self.assertEqual(options, {"T": 0, "count": 2, "exact": True, "mode": "soft", "rate": 0.5, "sizes": [3, 4]})
            self.assertIs(options["exact"], True)

    def test_the_nodes_own_notes_give_the_types(self):
        file = self.export(*self.graph(BLEND_ATTRIBUTES + ONE_SHAPE, "Tanh"), "--allow-custom-ops")
        self.assertEqual(file.ops, {"Blend": 1, "TANH": 1})
        subgraph = file.model.subgraphs[0]
        self.assertEqual(list(subgraph.tensors[subgraph.outputs[0]].shapeSignature), [-1, 3])

    def test_a_rank_is_never_guessed_for_other_ops(self):
        model = self.graph(BLEND_ATTRIBUTES, "Rank")
        self.assertIn("_output_shapes", self.refusal(*model, "--allow-custom-ops", "--custom-opdefs", BLEND))

    def test_bad_opdefs_are_refused(self):
        model = self.graph(BLEND_ATTRIBUTES)
        self.assertIn("no name", self.refusal(*model, "--custom-opdefs", 'nmae: "Blend"', status=2))
        self.assertIn("line 1", self.refusal(*model, "--custom-opdefs", "name: {", status=2))
        self.assertIn("cannot read", self.refusal(*model, "--custom-opdefs", self.folder / "absent"))

    def test_a_saved_model_declares_its_own_ops(self):
        def factored(x):
            return {"y": tf.linalg.qr(x, full_matrices=True)[1] + 1}

        file = self.export(self.saved(factored), "--allow-custom-ops")
        self.assertEqual(options_of(file, "Qr"), {"T": 0, "full_matrices": True})
        factors, add = file.operators
        self.assertIn(factors.outputs[1], add.inputs)

    def test_detection_replaces_the_function_that_stands_in_for_it(self):
        settings = {"max_detections": "i: 2", "max_classes_per_detection": "i: 1", "num_classes": "i: 2"}
        settings |= {"nms_score_threshold": "f: 0.1", "nms_iou_threshold": "f: 0.5", "use_regular_nms": "b: false"}
        settings |= {f"{axis}_scale": "f: 1" for axis in "yxhw"}
        attributes = " ".join(f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in settings.items())

        @tf.function(experimental_implements=f'name: "TFLite_Detection_PostProcess" {attributes}', autograph=False)
        def stand_in(encodings, scores, anchors):
            return [tf.constant(0.0) for _ in range(4)]

        def detect(encodings, scores):
            # Centres and sizes, of which the first two overlap.
            anchors = tf.constant([[0.5, 0.5, 1, 1], [0.5, 0.6, 1, 1], [5, 5, 2, 2]])
            return dict(zip(("boxes", "classes", "scores", "count"), stand_in(encodings, scores, anchors), strict=True))

        model = self.saved(detect, tf.TensorSpec([1, 3, 4]), tf.TensorSpec([1, 3, 3]))
        self.assertRegex(self.refusal(model, *ALLOW), "(?s)TFLite_Detection_PostProcess.*--allow-custom-ops")
        file = self.export(model, "--allow-custom-ops")
        self.assertEqual(file.ops, {"TFLite_Detection_PostProcess": 1})
        scores = np.float32([[[0, 0.9, 0], [0, 0.8, 0], [0, 0, 0.7]]])
        expected = {"boxes": [[[0, 0, 1, 1], [4, 4, 6, 6]]], "classes": [[0, 1]], "scores": [[0.9, 0.7]], "count": [2]}
        self.assert_same(
            runner(file)(encodings=np.zeros((1, 3, 4), np.float32), scores=scores),
            {key: np.float32(value) for key, value in expected.items()},
        )


if __name__ == "__main__":
    unittest.main()
