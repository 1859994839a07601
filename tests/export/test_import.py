""".tflite files as models: entries, what is refused, and exporting them again."""

import json

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from common import MODELS, ExportTest, File, arguments_for, calls_of
from flatbuffers import flexbuffers


def path_of(name):
    return MODELS / name / "model.tflite"


class ImportTest(ExportTest):
    def results(self, path, calls, *words):
        for number, inputs in enumerate(calls):
            np.savez(self.folder / f"in{number}.npz", **inputs)
            words += (f"--inputs={self.folder}/in{number}.npz", f"--outputs={self.folder}/out{number}.npz")
        done = self.command("run", path, *words)
        self.assertEqual(done.returncode, 0, done.stderr)
        return [dict(np.load(self.folder / f"out{number}.npz")) for number in range(len(calls))]

    def complaint(self, path, *words):
        done = self.command("run", path, *words)
        self.assertEqual(done.returncode, 1, done.stderr)
        return done.stderr

    def saved(self, model):
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        path = self.folder / "edited.bin"
        path.write_bytes(builder.Output())
        return path


class Entries(ImportTest):
    def test_any_tensor_can_be_fed_and_fetched(self):
        fed = {"logical_not_53_0": np.array([False, False])}
        (got,) = self.results(path_of("lite_arithmetic"), [{**fed, "p": [True, False]}], "--fetch=logical_or_54_0")
        self.assert_same(got, {"logical_or_54_0": np.array([True, False])})
        self.assertIn("no tensor named nothing", self.complaint(path_of("lite_arithmetic"), "--fetch=nothing"))

    def test_inspect_shows_builtins_and_quantization(self):
        (entry,) = json.loads(self.command("inspect", path_of("lite_ties"), "--json").stdout)["entries"]
        self.assertEqual(entry["ops"], {"AVERAGE_POOL_2D": 3, "RESIZE_BILINEAR": 3})
        for port in entry["inputs"][0], entry["outputs"][0]:
            self.assertEqual(port["dtype"], "int8")
            self.assertEqual(port["quantization"], {"scales": [float(np.float32(0.03))], "zero_points": [-100]})

    def test_exported_files_run_with_open_sizes_loops_tables_and_state(self):
        for name in [
            "branches",
            "dilated",
            "frozen_tables",
            "loops",
            "recurrent_layers",
            "transformer",
            "two_signatures",
        ]:
            with self.subTest(name):
                inputs, expected = zip(*calls_of(name), strict=True)
                file = self.export(*arguments_for(name), f"--inputs={MODELS / name / 'inputs0.npz'}")
                for got, wanted in zip(self.results(file.path, inputs), expected, strict=True):
                    self.assert_same(got, wanted)

    def test_a_flex_op_runs_as_tensorflows(self):
        model = File(path_of("lite_arithmetic")).model
        absolute = model.subgraphs[0].operators[0]
        model.operatorCodes[absolute.opcodeIndex] = schema.OperatorCodeT(32, "FlexAsinh", 1, 32)
        absolute.customOptions = list(flexbuffers.Dumps(["Asinh", "\x12\x05Asinh"]))
        x = calls_of("lite_arithmetic")[0][0]["x"]
        (got,) = self.results(self.saved(model), [{"x": x}], "--fetch=abs_0_0")
        self.assert_same(got, {"abs_0_0": np.arcsinh(x)})


class Again(ImportTest):
    def test_a_file_is_exported_again(self):
        for name in "lite_control", "lite_layers", "lite_packed_weights", "lite_recurrent":
            with self.subTest(name):
                self.assert_gives_tensorflows_results(self.export(path_of(name)), name)

    def test_quantized_inputs_and_outputs_keep_their_parameters(self):
        run = self.export(path_of("lite_quantized")).runner()
        ((inputs, expected),) = calls_of("lite_quantized")
        for key, got in run(**inputs).items():
            np.testing.assert_allclose(got.astype(float), expected[key], atol=1, err_msg=key)
        source = File(path_of("lite_quantized")).interpreter()
        ports = run.get_input_details() | run.get_output_details()
        for port in source.get_input_details() + source.get_output_details():
            self.assertEqual(ports[port["name"]]["quantization"], port["quantization"], port["name"])


class Refusals(ImportTest):
    def test_unsupported_ops_are_named_at_once(self):
        model = File(path_of("lite_layers")).model
        model.operatorCodes[:2] = [schema.OperatorCodeT(32, "Relu", 1, 32)] * 2
        model.operatorCodes[2] = schema.OperatorCodeT(builtinCode=schema.BuiltinOperator.SKIP_GRAM)
        message = self.complaint(self.saved(model), f"--inputs={MODELS}/lite_layers/inputs0.npz")
        self.assertIn("Relu (custom) x2, such as conv_2d_0_0", message)
        self.assertIn("SKIP_GRAM x1", message)

    def test_a_file_that_is_cut_short(self):
        content = path_of("lite_control").read_bytes()
        for length in range(8, len(content) - 16, len(content) // 20):
            (self.folder / "cut.tflite").write_bytes(content[:length])
            self.assertIn("cut short or damaged", self.complaint(self.folder / "cut.tflite"))

    def test_a_file_that_contradicts_itself(self):
        inputs = f"--inputs={MODELS}/lite_control/inputs0.npz"
        for subgraph, message in (9, "subgraph 9, which does not exist"), (0, "calls itself"):
            file = File(path_of("lite_control"))
            next(x for x in file.operators if file.name_of(x) == "IF").builtinOptions.thenSubgraphIndex = subgraph
            self.assertIn(message, self.complaint(self.saved(file.model), inputs))
        model = File(path_of("lite_control")).model
        model.subgraphs[0].operators.reverse()
        self.assertIn("is read before it has a value", self.complaint(self.saved(model), inputs))
