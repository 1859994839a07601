"""Float exports: TensorFlow's results under LiteRT, signatures, shapes, and what each switch does to the file."""

import numpy as np
from common import MODELS, ExportTest, arguments_for, calls_of

SHAPE_OPS = {"SHAPE", "RANGE", "FILL", "PACK", "BROADCAST_ARGS"}


def names_in(ports):
    return [port.name.decode() for port in ports]


class Results(ExportTest):
    def test_models_give_tensorflows_results(self):
        names = """branches diagonals dilated frames frozen_tables fused_cells images loops products recurrent_layers
            sampling state transformer"""
        for name in names.split():
            with self.subTest(name):
                samples = [f"--inputs={MODELS / name / 'inputs0.npz'}"]
                self.assert_gives_tensorflows_results(self.export(*arguments_for(name), *samples), name)

    def test_elementwise_ops_and_array_ops(self):
        # TensorFlow Lite has no float64 arithmetic, and LiteRT cannot hand out an empty slice.
        for name, left_out in [("math", "out_casts"), ("arrays", "out_slice5")]:
            for inputs, expected in calls_of(name):
                del expected[left_out]
                file = self.export(MODELS / name / "model.pb", *(f"--fetch={key}" for key in expected))
                self.assert_same(file.runner()(**inputs), expected)

    def test_layers_take_their_builtin_forms(self):
        ops = self.export(*arguments_for("two_signatures"), "--signature=serving_default").ops
        self.assertEqual((ops["FULLY_CONNECTED"], ops["RELU6"], ops["MINIMUM"]), (1, 0, 0))
        file = self.export(MODELS / "dilated/model.pb", "--fetch=out_image")
        self.assertEqual(file.ops, {"CONV_2D": 1})
        self.assertEqual(file.operators[0].builtinOptions.dilationHFactor, 2)
        self.assertEqual(self.export(MODELS / "dilated/model.pb", "--fetch=out_sequence").ops["CONV_2D"], 1)
        self.assertEqual(self.export(*arguments_for("frozen_tables")).ops["HASHTABLE_FIND"], 3)

    def test_versions_are_the_lowest_that_serve(self):
        def versions(*words):
            file = self.export(*words)
            return {file.name_of(op): file.model.operatorCodes[op.opcodeIndex].version for op in file.operators}

        self.assertEqual(versions(*arguments_for("two_signatures"))["FULLY_CONNECTED"], 1)
        self.assertEqual(versions(*arguments_for("transformer"))["FULLY_CONNECTED"], 5)

    def test_ops_without_a_builtin_are_named_with_the_way_out(self):
        message = self.refusal(*arguments_for("string_ops"))
        for word in ("StringSplit", "StaticRegexReplace", "--select-tf-ops"):
            self.assertIn(word, message)


class Signatures(ExportTest):
    source = MODELS / "two_signatures/saved_model"

    def test_signatures_share_weights_and_state(self):
        file = self.export(self.source)
        self.assertEqual([x.signatureKey for x in file.model.signatureDefs], [b"peek", b"serving_default"])
        self.assertLess(file.path.stat().st_size, 1.5 * 64 * 64 * 4)
        interpreter = file.interpreter()
        for inputs, expected in calls_of("two_signatures"):
            self.assert_same(interpreter.get_signature_runner("serving_default")(**inputs), expected)
        peeked = interpreter.get_signature_runner("peek")(z=np.zeros((1, 64), np.float32))
        self.assert_same(peeked, {"shifted": expected["total"][None]})

    def test_expected_arrays_are_checked_and_give_the_order(self):
        one = [self.source, "--signature=serving_default"]
        (signature,) = self.export(*one, "--input-arrays=x,bias", "--output-arrays=y,total").model.signatureDefs
        self.assertEqual((names_in(signature.inputs), names_in(signature.outputs)), (["x", "bias"], ["y", "total"]))
        self.assertIn("[x], and are [bias, x]", self.refusal(*one, "--input-arrays=x"))
        self.assertIn("[y, sum], and are [total, y]", self.refusal(*one, "--output-arrays=y,sum"))
        self.assertIn("peek, serving_default", self.refusal(self.source, "--input-arrays=z", status=2))

    def test_a_graph_needs_its_outputs_named(self):
        self.assertIn("--fetch", self.refusal(MODELS / "dilated/model.pb"))

    def test_sizes_stay_open_unless_pinned(self):
        inputs, expected = calls_of("transformer")[0]
        model = arguments_for("transformer")
        pins = [f"--shape={key}={'x'.join(map(str, x.shape))}" for key, x in inputs.items()]
        open_file, pinned = self.export(*model), self.export(*model, *pins)
        self.assertTrue(all(x["shape_signature"][0] == -1 for x in open_file.runner().get_input_details().values()))
        self.assertTrue(all(tensor.shapeSignature is None for tensor in pinned.model.subgraphs[0].tensors))
        self.assertFalse(SHAPE_OPS & set(pinned.ops))
        self.assert_same(pinned.runner()(**inputs), expected)

    def test_a_stoker_file_is_exported_too(self):
        built = self.folder / "model.stoker"
        self.assertEqual(self.command("build", *arguments_for("transformer"), "-o", built).returncode, 0)
        file = self.export(built)
        self.assertEqual(file.ops["SOFTMAX"], self.export(*arguments_for("transformer")).ops["SOFTMAX"])
        self.assert_gives_tensorflows_results(file, "transformer")


class Switches(ExportTest):
    def both(self, name, switch):
        plain, switched = self.export(*arguments_for(name)), self.export(*arguments_for(name), switch)
        self.assertEqual(switched.stderr, "")
        self.assert_gives_tensorflows_results(plain, name)
        self.assert_gives_tensorflows_results(switched, name)
        return plain, switched

    def test_resource_variables(self):
        ops = self.export(*arguments_for("state")).ops
        self.assertEqual((ops["CALL_ONCE"], ops["VAR_HANDLE"]), (1, 4))
        self.assertIn("--resource-variables", self.refusal(*arguments_for("state"), "--no-resource-variables"))

    def test_unfold_batch_matmul(self):
        plain, unfolded = self.both("batched_product", "--unfold-batch-matmul")
        self.assertEqual((plain.ops["BATCH_MATMUL"], plain.ops["FULLY_CONNECTED"]), (1, 0))
        self.assertEqual((unfolded.ops["BATCH_MATMUL"], unfolded.ops["FULLY_CONNECTED"]), (0, 2))

    def test_unfold_large_splat(self):
        plain, unfolded = self.both("batched_product", "--unfold-large-splat")
        self.assertEqual((plain.ops["FILL"], unfolded.ops["FILL"]), (0, 1))
        self.assertGreater(plain.path.stat().st_size - unfolded.path.stat().st_size, 150_000)

    def test_dynamic_update_slice(self):
        plain, switched = self.both("loops", "--dynamic-update-slice")
        self.assertEqual(plain.ops["DYNAMIC_UPDATE_SLICE"], 0)
        self.assertGreater(switched.ops["DYNAMIC_UPDATE_SLICE"], 0)

    def test_one_use_functions(self):
        def callees(file):
            options = [vars(op.builtinOptions) for op in file.operators if file.name_of(op) in ("WHILE", "IF")]
            return [index for each in options for index in each.values()]

        plain, switched = self.both("twin_loops", "--one-use-functions")
        self.assertLess(len(set(callees(plain))), len(callees(plain)))
        self.assertEqual(sorted(callees(switched)), list(range(1, len(switched.model.subgraphs))))

    def test_a_switch_without_effect_is_warned_of(self):
        for switch in (
            "--unfold-batch-matmul",
            "--unfold-large-splat",
            "--dynamic-update-slice",
            "--one-use-functions",
        ):
            self.assertIn(f"{switch} has no effect", self.export(*arguments_for("two_signatures"), switch).stderr)
