"""Stoker in one process with TensorFlow or PyTorch."""

import shutil
import subprocess
import sys
import unittest
from pathlib import Path

import numpy as np
import stoker
from common import DIGITS, IMAGES, IS_INSTALLED, RIGHT, Test, count_right, needs

WORK = {
    "stoker": "stoker.load(sys.argv[1])(np.zeros((1, 8, 8, 1)))['probabilities'].sum()",
    "tensorflow": "tensorflow.saved_model.load(sys.argv[1]).signatures['serving_default']"
    "(image=tensorflow.zeros((1, 8, 8, 1)))['probabilities'].numpy().sum()",
    "torch": "torch.nn.Conv2d(8, 8, 3)(torch.ones(4, 8, 16, 16)).flatten().softmax(0).sum().item()",
}


class OneProcess(Test):
    def expect_peace_with(self, other):
        # Libraries that are loaded for all to see are the hardest case.
        for first, second in ("stoker", other), (other, "stoker"):
            for flags in "os.RTLD_LOCAL", "os.RTLD_GLOBAL":
                if flags == "os.RTLD_GLOBAL" and first == "tensorflow":
                    continue  # It clashes with its own parts.
                program = f"""
                    import os, sys, numpy as np
                    sys.setdlopenflags(os.RTLD_NOW | {flags})
                    import {first}
                    sys.setdlopenflags(os.RTLD_NOW)
                    import {second}
                    print(*(round(float(x), 2) for x in [{WORK[first]}, {WORK[second]}, {WORK[first]}]))
                """
                with self.subTest(first=first, flags=flags):
                    self.assertEqual(self.python(program, DIGITS), "1.0 1.0 1.0\n")

    @needs("tensorflow")
    def test_with_tensorflow_in_either_order(self):
        self.expect_peace_with("tensorflow")

    @needs("torch")
    def test_with_pytorch_in_either_order(self):
        self.expect_peace_with("torch")

    @needs("torch")
    def test_pytorchs_tensors_in_host_memory_are_inputs(self):
        import torch

        self.assertEqual(count_right(stoker.load(DIGITS)(torch.tensor(IMAGES, requires_grad=True).bfloat16())), RIGHT)


@unittest.skipUnless(IS_INSTALLED, "the package is not from a wheel")
class Wheel(Test):
    @unittest.skipUnless(shutil.which("nm"), "it needs nm")
    def test_its_libraries_share_no_name_with_others(self):
        for library in Path(stoker.__file__).with_name("lib").iterdir():
            self.assertTrue(library.name.startswith("libstoker_"), library)
            rows = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True).splitlines()
            self.assertEqual([row for row in rows if " A " not in row and " stoker_" not in row], [], library)

    def test_it_loads_nothing_from_where_it_was_built(self):
        maps = self.python("import stoker; print(open('/proc/self/maps').read())")
        own = [line for line in maps.splitlines() if any(x in line for x in ("stoker_", "protobuf", "dnnl", "absl"))]
        self.assertEqual(
            {Path(line.split(maxsplit=5)[5]).parent for line in own}, {Path(stoker.__file__).resolve().with_name("lib")}
        )

    def test_the_command_is_inside(self):
        said = subprocess.check_output(
            [sys.executable, "-c", "import _stoker_command as c; c.main()", "inspect", DIGITS], text=True
        )
        self.assertIn("probabilities", said)


@needs("tensorflow")
class LiveModels(Test):
    def expect_same(self, model, live, x, **options):
        [got] = stoker.load(model, **options)(x).values()
        np.testing.assert_allclose(got, live(x), 1e-4, 1e-5)

    def test_keras_3_and_keras_2(self):
        import keras
        import tf_keras

        for k in keras, tf_keras:
            model = k.Sequential([k.Input((5, 4)), k.layers.LSTM(3), k.layers.Dense(2, "softmax")])
            self.expect_same(model, model, np.linspace(-1, 1, 60, dtype=np.float32).reshape(3, 5, 4))

    def test_modules_and_functions(self):
        import tensorflow as tf

        class Scaler(tf.Module):
            def __init__(self):
                self.scale = tf.Variable([2.0, 3.0])

            def __call__(self, x):
                return x * self.scale

        module, specs, x = Scaler(), [tf.TensorSpec([None, 2])], np.ones((3, 2), np.float32)
        with self.assertRaisesRegex(stoker.UsageError, "input_signature"):
            stoker.load(module)
        self.expect_same(module, module, x, input_signature=specs)
        function = tf.function(lambda x: module(x), input_signature=specs)
        self.expect_same(function, module, x)
        self.expect_same(function.get_concrete_function(), module, tf.constant(x))
        module.serve = function
        self.expect_same(module, module, x)

    def test_tensorflows_constants_are_options(self):
        import tensorflow as tf

        path = self.folder / "digits.tflite"
        stoker.export_tflite(DIGITS, path, quantize=tf.lite.Optimize.DEFAULT, samples=IMAGES, output_dtype=tf.int8)
        call = tf.lite.Interpreter(str(path)).get_signature_runner("serving_default")
        results = call(image=IMAGES)
        self.assertEqual(results["probabilities"].dtype, np.int8)
        self.assertAlmostEqual(count_right(results), RIGHT, delta=4)
