"""Runs the snippets in the manual, on the demo's model."""

import os
import re
import shlex
import subprocess
import unittest
from importlib.util import find_spec

import numpy as np
import stoker
from common import DIGITS, IMAGES, ROOT, Test

PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}

# What the C++ snippets leave to the reader. Whole programs are in examples/, and are run.
CPP_CONTEXT = """
#include <stoker/cancellation.h>
#include <stoker/custom_op.h>
#include <stoker/session.h>
extern stoker::Session session;
extern stoker::NamedTensors sample, inputs;
extern std::string path;
extern void *images, *logits, *stream;
extern decltype(stoker::CustomOp::result_types) peak_types;
extern decltype(stoker::CustomOp::kernel) find_peaks;
"""


def blocks(language, text):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def can_run(block):
    imported = re.findall(r"^(?:import|from) (\w+)", block, re.MULTILINE)
    return all(map(find_spec, imported)) and ('"cuda"' not in block or stoker.has_gpu())


class Snippets(Test):
    def setUp(self):
        super().setUp()
        for name in "my_model", "model":
            (self.folder / name).symlink_to(DIGITS)
        (self.folder / "peaks.pbtxt").symlink_to(ROOT / "examples/peaks.pbtxt")
        for name in "in", "a", "b":
            np.savez(self.folder / name, image=IMAGES)
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

    def test_python(self):
        ran = 0
        for name, text in PAGES.items():
            runnable = list(filter(can_run, blocks("python", text)))
            # A page's later snippets go on from its first.
            if runnable and runnable[0] == blocks("python", text)[0]:
                with self.subTest(name):
                    self.python("".join(runnable), cwd=self.folder)
                ran += len(runnable)
        self.assertGreaterEqual(ran, 8)

    @unittest.skipUnless("STOKER" in os.environ, "$STOKER does not name the command")
    def test_commands(self):
        lines = re.findall(r"^(?: {4}|build/bin/)?stoker ([a-z]+ .*)", "\n".join(PAGES.values()), re.MULTILINE)
        self.assertGreaterEqual(len(lines), 8)
        for line in lines:
            command = [os.environ["STOKER"], *shlex.split(line, comments=True)]
            done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
            self.assertEqual(done.returncode, 0, f"{line}: {done.stderr}")

    @unittest.skipUnless("CXX" in os.environ, "$CXX does not name a compiler")
    def test_cpp_compiles(self):
        snippets = [block for text in PAGES.values() for block in blocks("cpp", text)]
        self.assertGreaterEqual(len(snippets), 3)
        source = CPP_CONTEXT + "".join(f"void snippet{i}() {{\n{block}}}\n" for i, block in enumerate(snippets))
        command = [os.environ["CXX"], "-std=c++20", "-fsyntax-only", f"-I{ROOT / 'include'}", "-xc++", "-"]
        done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stderr)
