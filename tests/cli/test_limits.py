"""Small files that ask for too much. They must be answered in 2 GB, and not after the time that they ask for."""

import functools
import os
import resource
import struct

from common import MODELS, Test, stoker
from text_graphs import calling, chain_function, constant, function, node, placeholder


def cap_memory():
    # AddressSanitizer reserves terabytes of addresses.
    if "ASAN_OPTIONS" not in os.environ:
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


class Limits(Test):
    def answer(self, graph, *words, status=1):
        words = ("run", self.write("g.pbtxt", graph), "--fetch", "y", "--device", "cpu", "--threads", 2, *words)
        return stoker(*words, status=status, preexec_fn=cap_memory, timeout=120)

    def nested(self, depth, calls):
        functions = [chain_function(f"f{i}", *[f"f{i + 1}"] * calls) for i in range(depth - 1)]
        return calling("f0", [*functions, chain_function(f"f{depth - 1}", "Neg")])

    def test_nesting(self):
        self.assertIn("y: float32[1]", self.answer(self.nested(200, 1), "--shape", "1", status=0))
        self.assertIn("nest past the limit of 200", self.answer(self.nested(201, 1)))

    def test_nesting_of_frames(self):
        enters = "".join(node(f"x{i + 1}", "Enter", f"x{i}", frame_name=f's: "f{i}"') for i in range(50_000))
        graph = placeholder("x0", [1]) + enters + node("y", "Merge", "x50000", "x0")
        self.assertIn("nest past the limit of 200", self.answer(graph))

    def test_recursion(self):
        graph = calling("f", [chain_function("f", "g"), chain_function("g", "Neg", "f")])
        self.assertIn("f calls itself", self.answer(graph))

    def test_growth_by_inlining(self):
        self.assertIn("past the limit of 1000000 nodes", self.answer(self.nested(100, 2)))

    def growing_loops(self, depth):
        """Each starts from one element, and its body runs the next loop and then lengthens its value."""
        step = functools.partial(node, kind="node_def")
        zero = constant("zero", [], 0, dtype="INT32", kind="node_def")
        functions = [function("goes_on", zero + step("any", "Max", "x", "zero:output:0"), "any:output:0")]
        for i in range(depth):
            loop = step(
                "loop", "While", "first:output:0", cond='func { name: "goes_on" }', body=f'func {{ name: "f{i + 1}" }}'
            )
            body = zero + step("first", "Max", "x", "zero:output:0", keep_dims="b: true") + loop
            body += step("both", "ConcatV2", "x", "loop:output:0", "zero:output:0", N="i: 2")
            functions.append(function(f"f{i}", body, "both:output:0"))
        return calling("f0", [*functions, chain_function(f"f{depth}", "Neg")])

    def test_loops_whose_tries_multiply(self):
        stoker("inspect", self.write("g.pbtxt", self.growing_loops(6)), "--fetch", "y", "--stage", "imported")
        self.assertIn("more tries than the limit of 1024", self.answer(self.growing_loops(60), "--shape", "1"))

    def test_nodes(self):
        self.assertIn("1000001 nodes is past the limit", self.answer(b"\n\0" * 1_000_001))

    def test_nested_messages(self):
        self.assertIn("g.pbtxt is not a GraphDef", self.answer("a { " * 100_000))

    def test_a_constant_that_repeats_one_value(self):
        self.assertIn("past the limit of 1024 MiB", self.answer(constant("y", [1 << 15, 1 << 15], 1)))

    def test_a_first_state(self):
        def shapes(batch):
            return struct.pack("<3i", 2, batch, 4)

        whole = (MODELS / "lite_recurrent/model.tflite").read_bytes()
        model = self.write("model.tflite", whole.replace(shapes(5), shapes(1 << 28)))
        self.assertIn("past the limit of 1024 MiB", stoker("run", model, status=1, preexec_fn=cap_memory))

    def test_sizes_and_ranks(self):
        self.assertIn("no tensor can have the shape", self.answer(constant("y", [1 << 40, 1 << 40], 1)))
        self.assertIn("rank 255", self.answer(constant("y", [1] * 255, 1)))

    def doubled(self, dtype):
        graph = constant("c0", [1], 1, dtype=dtype) + constant("axis", [], 0, dtype="INT32")
        return graph + "".join(node(f"c{i + 1}", "ConcatV2", f"c{i}", f"c{i}", "axis", N="i: 2") for i in range(40))

    def test_growth_by_folding(self):
        self.assertIn("out of memory", self.answer(self.doubled("FLOAT") + node("y", "Neg", "c40")))

    def test_growth_of_what_import_must_know(self):
        graph = self.doubled("INT32") + node("y", "Transpose", "c0", "c40")
        self.assertIn("known", self.answer(graph))

    def test_a_size_whose_formula_explodes_is_computed_for_the_call(self):
        graph = placeholder("x", [-1]) + node("s0", "Shape", "x")
        graph += "".join(node(f"s{i + 1}", "Mul", f"s{i}", f"s{i}") for i in range(60))
        self.assertIn("y: int32[1] = 1", self.answer(graph + node("y", "Identity", "s60"), "--shape", "1", status=0))

    def test_an_array_of_strings_without_width(self):
        header = b"{'descr': '|S0', 'fortran_order': False, 'shape': (1000000000,), }\n"
        array = self.write("x.npy", b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header)
        self.assertIn("past the limit", self.answer(placeholder("y", [-1], "STRING"), "--input", f"y={array}"))
