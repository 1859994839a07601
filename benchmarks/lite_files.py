"""Time .tflite files on the CPU under Stoker and under LiteRT with XNNPACK, in turns, on the shapes that they declare.

A time is the median call of the best turn. LiteRT gets one thread or all, whichever is faster. Only `invoke` counts.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter
from compare import HERE, json_lines, three_digits

TURNS = 7
SECONDS = 0.05


def time_litert(path: Path, threads: int) -> float:
    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    invoke, samples = interpreter.invoke, []
    end = time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        invoke()
        samples.append((time.perf_counter() - start) * 1e3)
    return statistics.median(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--stoker", type=Path, default=HERE.parent / "build/bin/stoker")
    options = parser.parse_args()
    print("| file | Stoker, µs | LiteRT, µs | ratio |\n| --- | ---: | ---: | ---: |")
    for path in options.files:
        own, peer = [], []
        for _ in range(TURNS):
            own.append(
                json_lines(options.stoker, "bench", path, "--device=cpu", "--seconds", SECONDS, "--json")[0]["ms"]
            )
            peer.append(min(time_litert(path, threads) for threads in (1, len(os.sched_getaffinity(0)))))
        mine, theirs = min(own) * 1e3, min(peer) * 1e3
        print(f"| {path} | {three_digits(mine)} | {three_digits(theirs)} | {theirs / mine:.2f} |", flush=True)


if __name__ == "__main__":
    main()
