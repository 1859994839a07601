"""Export each model with Stoker and with TensorFlow's converter, and print what that costs and how the files run.

Both keep the batch open and use builtin ops alone. The files take turns under LiteRT with XNNPACK on all cores, at a
batch of 1. FOLDER is what export.py wrote.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import seeded
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from compare import HERE, MODELS, three_digits

CONVERT = """
import sys, tensorflow as tf
open(sys.argv[2], "wb").write(tf.lite.TFLiteConverter.from_saved_model(sys.argv[1], ["serving_default"]).convert())
"""


@dataclass
class Export:
    path: Path
    seconds: float
    megabytes: float

    def op_count(self) -> int:
        model = schema.Model.GetRootAs(self.path.read_bytes())
        return sum(model.Subgraphs(i).OperatorsLength() for i in range(model.SubgraphsLength()))


def measured(path: Path, *command: object) -> Export | None:
    start = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    return None if status else Export(path, time.perf_counter() - start, usage.ru_maxrss / 1024)


def export_both(stoker: Path, folder: Path, scratch: Path) -> list[Export]:
    """Stoker's file, then the converter's if it writes one."""
    mine, theirs = scratch / f"{folder.name}.tflite", scratch / f"{folder.name}.converted.tflite"
    own = measured(mine, stoker, "export", folder / "saved_model", "--signature=serving_default", "-o", mine)
    if own is None:
        sys.exit(f"Stoker did not export {folder}")
    peer = measured(theirs, sys.executable, "-c", CONVERT, folder / "saved_model", theirs)
    return [own, peer] if peer else [own]


def median_times(paths: list[Path], model: str) -> list[float]:
    feeds = seeded.inputs(model, 1)
    runners: list[Callable[..., object]] = [
        Interpreter(str(path), num_threads=os.cpu_count()).get_signature_runner("serving_default") for path in paths
    ]
    samples: list[list[float]] = [[] for _ in paths]
    for _ in range(8):
        for run, own in zip(runners, samples, strict=True):
            run(**feeds)
            end = time.perf_counter() + 0.25
            while (start := time.perf_counter()) < end:
                run(**feeds)
                own.append((time.perf_counter() - start) * 1e3)
    return [statistics.median(own) for own in samples]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    parser.add_argument("--stoker", type=Path, default=HERE.parent / "build/bin/stoker")
    options = parser.parse_args()
    print("Each cell is Stoker's figure, then the converter's.\n")
    print("| model | ops | a call, ms | exporting, s | peak memory, MB |\n| --- |" + " ---: |" * 4)
    with tempfile.TemporaryDirectory() as scratch:
        # A child's peak memory starts from its parent's, so no file is run until all are written.
        written = {
            model: export_both(options.stoker, options.folder / model, Path(scratch)) for model in options.models
        }
        for model, exports in written.items():
            columns = [
                [str(x.op_count()) for x in exports],
                [three_digits(ms) for ms in median_times([x.path for x in exports], model)],
                [three_digits(x.seconds) for x in exports],
                [f"{x.megabytes:.0f}" for x in exports],
            ]
            cells = [" / ".join([*column, "refused"][:2]) for column in columns]
            print(f"| {model} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
