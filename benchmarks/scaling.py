"""Time how importing and optimizing grow with a graph's size, and print the table.

Each shape of graph is written as a GraphDef of about so many nodes. A time is that of `stoker inspect`, up to the
optimized graph, in seconds. The last column is the time for each node at the largest size over that at the smallest.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="")

import numpy as np
import tensorflow as tf
from compare import HERE, three_digits

WIDTH = 8


class Writer:
    """Appends nodes to a GraphDef, which is far faster than tracing them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.graph = tf.compat.v1.GraphDef()
        self.random = np.random.default_rng(0)
        self.input = self.node("Placeholder", dtype=tf.float32, shape=tf.TensorShape([None, WIDTH]))

    def has_room(self) -> bool:
        return len(self.graph.node) < self.size

    def node(self, op: str, *inputs: str, **attributes: tf.DType | tf.TensorShape | np.ndarray | int) -> str:
        node = self.graph.node.add(name=f"n{len(self.graph.node)}", op=op, input=inputs)
        for key, value in {**({"T": tf.float32} if inputs else {}), **attributes}.items():
            if isinstance(value, np.ndarray):
                node.attr[key].tensor.CopyFrom(tf.make_tensor_proto(value))
            elif isinstance(value, int):
                node.attr[key].i = value
            elif isinstance(value, tf.DType):
                node.attr[key].type = value.as_datatype_enum
            else:
                node.attr[key].shape.CopyFrom(value.as_proto())
        return str(node.name)

    def weights(self, *shape: int) -> str:
        return self.node("Const", dtype=tf.float32, value=self.random.uniform(-0.5, 0.5, shape).astype(np.float32))

    def dense(self, x: str) -> str:
        product = self.node("MatMul", x, self.weights(WIDTH, WIDTH))
        return self.node("Relu", self.node("BiasAdd", product, self.weights(WIDTH)))


def residual_layers(w: Writer) -> str:
    x = w.input
    while w.has_room():
        x = w.node("AddV2", x, w.dense(x))
    return x


def elementwise_chain(w: Writer) -> str:
    x = w.input
    while w.has_room():
        x = w.node("Tanh", w.node("AddV2", w.node("Mul", x, w.weights(WIDTH)), w.input))
    return x


def unrolled_cell(w: Writer) -> str:
    x, weights = w.input, w.weights(WIDTH, WIDTH)
    while w.has_room():
        x = w.node("Mul", x, w.node("Sigmoid", w.node("Identity", w.node("MatMul", x, weights))))
    return x


def parallel_branches(w: Writer) -> str:
    branches = []
    while w.has_room():
        branches.append(w.dense(w.dense(w.input)))
    axis = w.node("Const", dtype=tf.int32, value=np.array(1, np.int32))
    return w.node("ConcatV2", *branches, axis, N=len(branches), Tidx=tf.int32)


def summed_branches(w: Writer) -> str:
    total = w.input
    while w.has_room():
        total = w.node("AddV2", total, w.node("Tanh", w.node("Mul", w.input, w.weights(WIDTH))))
    return total


SHAPES = [residual_layers, elementwise_chain, unrolled_cell, parallel_branches, summed_branches]


def seconds(options: argparse.Namespace, draw: Callable[[Writer], str], size: int) -> float:
    writer = Writer(size)
    output = draw(writer)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "graph.pb")
        path.write_bytes(writer.graph.SerializeToString())
        start = time.perf_counter()
        command = [options.stoker, "inspect", path, "--fetch", output, "--stage", "optimized"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--stoker", type=Path, default=HERE.parent / "build/bin/stoker")
    parser.add_argument("--sizes", nargs="+", type=int, default=[10000, 30000, 100000])
    options = parser.parse_args()
    print("| graph | " + " | ".join(f"{size:,} nodes" for size in options.sizes) + " | growth |")
    print("| --- |" + " ---: |" * (1 + len(options.sizes)))
    for draw in SHAPES:
        times = [seconds(options, draw, size) for size in options.sizes]
        growth = times[-1] / times[0] * options.sizes[0] / options.sizes[-1]
        print(
            f"| {draw.__name__.replace('_', ' ')} | {' | '.join(map(three_digits, times))} | {growth:.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
