"""Time what a call from host memory costs beyond the model itself, beside bare copies from and to pinned memory.

Stoker's inputs are in ordinary memory. The bare copies move the same tensors in one stream, which is then awaited once.
"""

import argparse
import ctypes
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import seeded
from compare import HERE, MODELS, three_digits, time_stoker


class Driver:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", self.make("cuDevicePrimaryCtxRetain", 0))
        self.stream = self.make("cuStreamCreate", 1)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, name)(*arguments):
            raise RuntimeError(f"{name} failed with status {status}")

    def make(self, name: str, *arguments: object) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle

    def time_copies(self, uploads: list[int], downloads: list[int]) -> float:
        copies = []
        for i, size in enumerate(map(ctypes.c_size_t, uploads + downloads)):
            host, device = self.make("cuMemHostAlloc", size, 0), self.make("cuMemAlloc_v2", size)
            ctypes.memset(host, 1, size.value)
            copies.append((device, host, size) if i < len(uploads) else (host, device, size))
        copy, wait, samples = self.library.cuMemcpyAsync, self.library.cuStreamSynchronize, []
        for _ in range(100):
            start = time.perf_counter()
            for target, source, size in copies:
                copy(target, source, size, self.stream)
            wait(self.stream)
            samples.append(time.perf_counter() - start)
        self.call("cuStreamSynchronize", self.stream)
        return statistics.median(samples) * 1e3


def tensor_sizes(options: argparse.Namespace, model: str, batch: int) -> tuple[list[int], list[int]]:
    """The bytes of each input and of each output."""
    with tempfile.TemporaryDirectory() as scratch:
        inputs, outputs = Path(scratch, "inputs.npz"), Path(scratch, "outputs.npz")
        arrays: dict[str, Any] = seeded.inputs(model, 1)
        np.savez(inputs, **arrays)
        run = [options.stoker, "run", options.zoo / model / "saved_model", "--device", "cpu"]
        subprocess.run([*run, "--inputs", inputs, "--outputs", outputs], check=True, capture_output=True)
        return [x.nbytes * batch for x in arrays.values()], [y.nbytes * batch for y in np.load(outputs).values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    parser.add_argument("--stoker", type=Path, default=HERE.parent / "build/bin/stoker")
    parser.add_argument("--zoo", type=Path, default=HERE.parent / "build/zoo", help="holds MODEL/saved_model")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 64])
    options = parser.parse_args(namespace=argparse.Namespace(device="cuda"))
    driver = Driver()
    print("| model | batch | on the GPU | from host to host | difference | bare copies |\n| --- |" + " ---: |" * 5)
    for model in options.models:
        for batch in options.batches:
            report = time_stoker(options, model, batch, "fp16")
            alone, whole = report["ms"], report["ms_with_copies"]
            cells = alone, whole, whole - alone, driver.time_copies(*tensor_sizes(options, model, batch))
            print(f"| {model} | {batch} | " + " | ".join(map(three_digits, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
