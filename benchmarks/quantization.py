"""Compare the error of Stoker's quantized .tflite files with that of TensorFlow's converter. Needs both, and LiteRT.

Usage: python quantization.py STOKER WORK CASE... [--modes MODE,...]

A CASE is a folder with a model, its case.json and its inputs.npz. Both tools calibrate on the same samples, and LiteRT
runs their files on others. An error is the norm of the difference from TensorFlow's float32 result over the norm of
that. Of several outputs, the table shows the one on which Stoker does worst. WORK keeps the converter's files, so that
each is made once.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="")

import numpy as np
import seeded
from ai_edge_litert.interpreter import Interpreter

MODES = ("dynamic", "float16", "int8", "int16x8")
BAR = 1.1
# For the models that `seeded` has inputs for: the batch, the samples that calibrate and those that measure.
SEEDED = {
    "resnet50": (1, 8, 2),
    "mobilenet_v2": (1, 8, 4),
    "efficientnet_b0": (1, 8, 4),
    "unet": (1, 8, 2),
    "bert_base": (2, 4, 2),
    "lstm": (4, 8, 8),
    "ranker": (32, 8, 8),
}
# The converter refuses this one's SavedModel for its open batch, so it is given the Keras model with a fixed one.
REBUILT = ("lstm",)
# TensorFlow Lite cannot decode a WAV file, so these models are fed the features that they compute from it.
FED_INSIDE = {"wav_data": "Mfcc"}

Sample = dict[str, Any]


def varied(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Data of the same kind: shifted along its longest axis, scaled a little, and with noise. Settings stay."""
    if x.dtype.kind != "f" or x.size < 4:
        return x
    moved = np.roll(x, random.integers(max(x.shape)), int(np.argmax(x.shape)))
    return (moved * random.uniform(0.8, 1.1) + random.normal(0, 0.05 * x.std(), x.shape)).astype(x.dtype)


class Case:
    def __init__(self, folder: Path, work: Path, stoker: str) -> None:
        self.name = folder.name
        self.stoker = stoker
        self.work = work / self.name
        self.work.mkdir(parents=True, exist_ok=True)
        self.facts = json.loads((folder / "case.json").read_text())
        self.model = str(folder / self.facts["model"])
        self.outputs: list[str] = sorted(self.facts["outputs"])
        if self.name in SEEDED:
            batch, calibrating, measuring = SEEDED[self.name]
            samples: list[Sample] = [
                seeded.inputs(self.name, batch, 32, 100 + 2 * i) for i in range(calibrating + measuring)
            ]
        else:
            given, random = self.given_inputs(folder / "inputs.npz"), np.random.default_rng(0)
            calibrating = 8 if sum(x.size for x in given.values()) > 20000 else 32
            samples = [{key: varied(x, random) for key, x in given.items()} for _ in range(2 * calibrating)]
        samples = [dict(sorted(sample.items())) for sample in samples]
        self.calibration, self.held_out = samples[:calibrating], samples[calibrating:]

    def given_inputs(self, path: Path) -> Sample:
        for key in FED_INSIDE.keys() & self.facts["inputs"]:
            features = self.work / "features.npz"
            command = [self.stoker, "run", self.model, "--fetch", FED_INSIDE[key], "--inputs", str(path)]
            subprocess.run([*command, "--outputs", str(features)], check=True)
            path = features
        return dict(np.load(path))

    def converter_file(self, mode: str, suffix: str = "tflite") -> Path:
        return self.work / f"converter_{mode}.{suffix}"


def rebuilt(name: str) -> Any:  # noqa: ANN401
    from models import MODELS

    from export import seed_weights

    model = MODELS[name]()
    seed_weights(name, model)
    return model


def load_in_tensorflow(case: Case) -> tuple[Callable[[Sample], Any], Callable[[], Any]]:
    """What computes the outputs, and what makes a converter. Shapes are fixed, which the converter's loops need."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    first = case.calibration[0]
    if case.facts["signature"] is None:
        graph = tf.Graph()
        with graph.as_default():
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(Path(case.model).read_bytes()), name="")
        session = tf.compat.v1.Session(graph=graph)
        shapes = [(key, list(x.shape)) for key, x in first.items()]
        return (
            lambda sample: session.run([f"{x}:0" for x in case.outputs], {f"{k}:0": x for k, x in sample.items()}),
            lambda: tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(
                case.model, list(first), case.outputs, dict(shapes)
            ),
        )
    model = rebuilt(case.name) if case.name in REBUILT else tf.saved_model.load(case.model, case.facts["tags"])

    @tf.function
    def call(*inputs: Any) -> list[Any]:  # noqa: ANN401
        if case.name in REBUILT:
            return tf.nest.flatten(model(dict(zip(first, inputs, strict=True))))
        results = model.signatures[case.facts["signature"]](**dict(zip(first, inputs, strict=True)))
        return [results[key] for key in case.outputs]

    concrete = call.get_concrete_function(*map(tf.constant, first.values()))
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=False)

    def make_converter() -> Any:  # noqa: ANN401
        if "tf1" in case.facts.get("features", []):
            return tf.lite.TFLiteConverter.from_saved_model(case.model, [case.facts["signature"]])
        return tf.lite.TFLiteConverter.from_concrete_functions([frozen])

    return lambda sample: call(*map(tf.constant, sample.values())), make_converter


def save_results(path: Path, results: list[list[np.ndarray]]) -> None:
    """One flat array for each output, over all samples."""
    np.savez(path, *(np.concatenate([np.ravel(x) for x in output]) for output in zip(*results, strict=True)))


def run_converted(path: Path, sample: Sample) -> list[np.ndarray]:
    interpreter = Interpreter(str(path))
    inputs = list(zip(interpreter.get_input_details(), sample.values(), strict=True))
    for detail, x in inputs:
        interpreter.resize_tensor_input(detail["index"], x.shape)
    interpreter.allocate_tensors()
    for detail, x in inputs:
        interpreter.set_tensor(detail["index"], x)
    interpreter.invoke()
    details = sorted(interpreter.get_output_details(), key=lambda detail: detail["name"])
    return [interpreter.get_tensor(detail["index"]) for detail in details]


def convert_in_mode(case: Case, converter: Any, mode: str) -> bytes:  # noqa: ANN401
    import tensorflow as tf

    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if mode == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if mode.startswith("int"):
        converter.representative_dataset = lambda: (list(sample.values()) for sample in case.calibration)
    if mode == "int16x8":
        wide = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [wide, tf.lite.OpsSet.TFLITE_BUILTINS]
    return converter.convert()


def convert(case: Case, modes: list[str]) -> None:
    """Leave for each mode a note of what failed, or an empty one and the results. A crash leaves the last note."""
    log = os.open(case.work / "converter.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    case.converter_file(modes[0], "txt").write_text("cannot load it")
    compute, make_converter = load_in_tensorflow(case)
    save_results(case.work / "float.npz", [compute(sample) for sample in case.held_out])
    for mode in modes:
        note, path = case.converter_file(mode, "txt"), case.converter_file(mode)
        note.write_text("crashes")
        failure = "refuses"
        try:
            path.write_bytes(convert_in_mode(case, make_converter(), mode))
            note.write_text(failure := "its file does not run")
            save_results(path.with_suffix(".npz"), [run_converted(path, sample) for sample in case.held_out])
            note.write_text("")
        except Exception as error:
            print(mode, error, flush=True)
            note.write_text(failure)


def convert_apart(case: Case, modes: list[str]) -> None:
    while missing := [mode for mode in modes if not case.converter_file(mode, "txt").exists()]:
        import tensorflow  # noqa: F401  Once, for all the processes.

        process = multiprocessing.get_context("fork").Process(target=convert, args=(case, missing))
        process.start()
        process.join()


def export_with_stoker(case: Case, mode: str) -> Path | None:
    """Stoker's file, with its results beside it."""
    path = case.work / f"stoker_{mode}.tflite"
    command = [case.stoker, "export", case.model, "-o", str(path), "--quantize", mode]
    if case.facts["signature"] is None:
        command += [word for output in case.outputs for word in ("--fetch", output)]
    else:
        command += ["--signature", case.facts["signature"]]
    for key, x in case.calibration[0].items():
        command += ["--shape", f"{key}={'x'.join(map(str, x.shape))}"] if x.ndim else []
    for number, sample in enumerate(case.calibration if mode.startswith("int") else case.calibration[:1]):
        np.savez(case.work / f"sample{number}.npz", **sample)
        command += ["--inputs", str(case.work / f"sample{number}.npz")]
    with open(case.work / f"stoker_{mode}.log", "w") as log:
        if subprocess.run(command, stdout=log, stderr=log).returncode != 0:
            return None
    runner = Interpreter(str(path)).get_signature_runner()
    results = [runner(**sample) for sample in case.held_out]
    save_results(path.with_suffix(".npz"), [[result[key] for key in case.outputs] for result in results])
    return path


def errors_of(case: Case, file: Path) -> np.ndarray:
    pairs = zip(np.load(file.with_suffix(".npz")).values(), np.load(case.work / "float.npz").values(), strict=True)
    return np.array([np.linalg.norm(x - y) / np.linalg.norm(y) if x.shape == y.shape else np.inf for x, y in pairs])


def compare(case: Case, mode: str) -> list[str]:
    """Stoker's error, the converter's, their ratio, and the two sizes."""
    ours, theirs = export_with_stoker(case, mode), case.converter_file(mode)
    cells = ["" if ours else "refuses", case.converter_file(mode, "txt").read_text(), "", "", ""]
    files = {0: ours, 1: theirs if theirs.with_suffix(".npz").exists() else None}
    errors = {column: errors_of(case, file) for column, file in files.items() if file}
    # What float32 itself loses is no error of quantization.
    ratios = np.maximum(errors[0], 1e-6) / np.maximum(errors[1], 1e-6) if len(errors) == 2 else None
    for column, file in files.items():
        if file:
            cells[column] = f"{errors[column][np.argmax(errors[column] if ratios is None else ratios)]:.2e}"
            cells[3 + column] = f"{file.stat().st_size / 1024:.0f}"
    if ratios is not None:
        cells[2] = f"{ratios.max():.2f}" + ("" if ratios.max() <= BAR else " (over)")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stoker")
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--modes", type=lambda words: words.split(","), default=list(MODES))
    arguments = parser.parse_args()
    print("| model | mode | Stoker | converter | ratio | Stoker, KiB | converter, KiB |\n" + "| --- " * 7 + "|")
    for folder in arguments.cases:
        case = Case(folder, arguments.work, arguments.stoker)
        convert_apart(case, arguments.modes)
        for mode in arguments.modes:
            print("|", " | ".join([case.name, mode, *compare(case, mode)]), "|", flush=True)


if __name__ == "__main__":
    main()
