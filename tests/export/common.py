"""Exports through the command in $STOKER, and reads and runs the files with LiteRT."""

import os
import subprocess
import tempfile
import unittest
from collections import Counter
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

MODELS = Path(__file__).resolve().parents[1] / "models"
STOKER = os.environ.get("STOKER", str(MODELS.parents[1] / "build/bin/stoker"))
BUILTINS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


class File:
    """A written .tflite, with what the command said of it."""

    def __init__(self, path, said=None):
        self.path = path
        self.stdout, self.stderr = (said.stdout, said.stderr) if said else ("", "")
        self.model = schema.ModelT.InitFromPackedBuf(path.read_bytes())

    def name_of(self, operator):
        code = self.model.operatorCodes[operator.opcodeIndex]
        return code.customCode.decode() if code.customCode else BUILTINS[code.builtinCode]

    @property
    def operators(self):
        return [operator for subgraph in self.model.subgraphs for operator in subgraph.operators or []]

    @property
    def ops(self):
        return Counter(map(self.name_of, self.operators))

    def interpreter(self):
        return Interpreter(str(self.path))

    def runner(self, signature="serving_default"):
        return self.interpreter().get_signature_runner(signature)


def calls_of(name):
    """The inputs of each call of a model in tests/models, with TensorFlow's results."""
    files = sorted((MODELS / name).glob("inputs*.npz"))
    return [(dict(np.load(x)), dict(np.load(x.with_name(x.name.replace("inputs", "expected"))))) for x in files]


def arguments_for(name):
    """What names that model and its entry to the command."""
    folder = MODELS / name
    if (folder / "saved_model").exists():
        return [folder / "saved_model"]
    return [next(folder.glob("model.*")), *(f"--fetch={key}" for key in calls_of(name)[0][1])]


class ExportTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.count = 0

    def command(self, *words):
        return subprocess.run([STOKER, *map(str, words)], capture_output=True, text=True, check=False)

    def export(self, *words):
        self.count += 1
        path = self.folder / f"{self.count}.tflite"
        done = self.command("export", *words, "-o", path)
        self.assertEqual(done.returncode, 0, done.stderr)
        return File(path, done)

    def refusal(self, *words, status=1):
        path = self.folder / "refused.tflite"
        done = self.command("export", *words, "-o", path)
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertFalse(path.exists())
        return done.stderr

    def assert_same(self, got, expected, tolerance=1e-4):
        self.assertEqual(set(got), set(expected))
        for key, want in expected.items():
            with self.subTest(output=key):
                have = got[key].astype("S") if got[key].dtype == object else got[key]
                self.assertEqual((have.shape, have.dtype.kind), (want.shape, want.dtype.kind))
                if want.dtype.kind in "fc":
                    np.testing.assert_allclose(have, want, rtol=tolerance, atol=tolerance)
                else:
                    np.testing.assert_array_equal(have, want)

    def assert_gives_tensorflows_results(self, file, name):
        run = file.runner()
        for inputs, expected in calls_of(name):
            self.assert_same(run(**inputs), expected)
