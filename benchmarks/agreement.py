"""Measure how well Stoker's lower precisions agree with its fp32 on trained models, and print the table.

FOLDER is what trained.py wrote. An input is confident if fp32 gives its top class a probability above 0.5, which with
two classes it always does. Agreement is the share of those on which a precision picks the same class: no true labels
are involved. The error is the norm of the difference from fp32's logits over the norm of those, on all inputs.
The fp32 logits are kept in FOLDER/MODEL/fp32-DEVICE.npy; delete that file to compute them again.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
MODELS = ["resnet50", "distilbert"]
PRECISIONS = ["fp16", "bf16", "int8", "fp8"]
CALIBRATED = ["int8", "fp8"]
BATCH = 32
SIDE = 224
CROPS = {"calibration": 64, "evaluation": 1280}


def crop(photograph: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A random square, resampled bilinearly to the model's size and mirrored half of the time."""
    side = random.uniform(0.35, 1) * (min(photograph.shape[:2]) - 1)
    pixels = photograph
    for axis in (0, 1):
        length = photograph.shape[axis]
        at = random.uniform(0, length - 1 - side) + np.linspace(0, side, SIDE)
        below = np.minimum(at.astype(int), length - 2)
        weight = np.expand_dims(at - below, (1 - axis, 2))
        pixels = pixels.take(below, axis) * (1 - weight) + pixels.take(below + 1, axis) * weight
    mirrored = pixels[:, :: random.choice([1, -1])]
    return np.broadcast_to(mirrored.round().astype(np.uint8), (SIDE, SIDE, 3))


def write_calls(folder: Path, part: str, scratch: Path) -> list[Path]:
    """The calibration or evaluation inputs, in a file for each call."""
    arrays: dict[str, Any] = dict(np.load(folder / f"{part}.npz"))
    if folder.name == "resnet50":
        photographs, random = list(arrays.values()), np.random.default_rng(0)
        arrays = {"image": np.stack([crop(photographs[i % len(photographs)], random) for i in range(CROPS[part])])}
    calls = []
    for start in range(0, len(next(iter(arrays.values()))), BATCH):
        calls.append(scratch / f"{part}{start // BATCH}.npz")
        np.savez(calls[-1], **{name: array[start : start + BATCH] for name, array in arrays.items()})
    return calls


def stoker(options: argparse.Namespace, verb: str, model: Path, *words: object) -> None:
    """All that it prints goes to standard error, which leaves standard output to the table."""
    command = [options.stoker, verb, model, "--device", options.device, *words]
    if code := subprocess.run([str(word) for word in command], stdout=sys.stderr, check=False).returncode:
        sys.exit(f"stoker {verb} {model} failed with status {code}")


def logits(options: argparse.Namespace, model: Path, calls: list[Path]) -> np.ndarray:
    results = {call: call.with_suffix(".out.npz") for call in calls}
    stoker(options, "run", model, *(word for call in calls for word in ("--inputs", call, "--outputs", results[call])))
    return np.concatenate([np.load(result)["logits"] for result in results.values()])


def measure(options: argparse.Namespace, name: str, scratch: Path) -> Iterator[str]:
    """The table's rows for one model."""
    folder = options.folder / name
    model, cache, built = folder / "saved_model", folder / f"fp32-{options.device}.npy", scratch / "built.stoker"
    samples = [word for call in write_calls(folder, "calibration", scratch) for word in ("--inputs", call)]
    calls = write_calls(folder, "evaluation", scratch)
    if not cache.exists():
        np.save(cache, logits(options, model, calls))
    reference = np.load(cache).astype(np.float64)
    confident = reference.max(1) - np.logaddexp.reduce(reference, 1) > np.log(0.5)
    classes = reference[confident].argmax(1)
    print(f"{name}: {len(classes)} of {len(reference)} confident, in {len(set(classes))} classes", file=sys.stderr)
    for precision in options.precisions:
        for method in options.calibration if precision in CALIBRATED else [""]:
            settings = ["--precision", precision]
            if method not in ("", "default"):
                settings += ["--calibration", method]
            if options.max_error is not None:
                settings += ["--max-error", options.max_error]
            print(name, *settings, file=sys.stderr, flush=True)
            stoker(options, "build", model, *settings, *samples, "-o", built)
            result = logits(options, built, calls)
            agreement = np.mean(result[confident].argmax(1) == classes)
            error = np.linalg.norm(result - reference) / np.linalg.norm(reference)
            row = f"| {name} | {precision} | {method} | {len(classes)} | {agreement:.2%} | {error:.2e} |"
            # A later build may fail, and the table would then never be printed.
            print(row, file=sys.stderr, flush=True)
            yield row


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL", help=" ".join(MODELS))
    parser.add_argument("--stoker", type=Path, default=HERE.parent / "build/bin/stoker")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    methods = ["default", "minmax", "percentile", "entropy"]
    parser.add_argument("--calibration", nargs="+", choices=methods, default=["default"], help="for int8 and fp8")
    parser.add_argument("--max-error", type=float, help="passed to every build")
    return parser.parse_intermixed_args()


def main() -> None:
    options = parse_options()
    rows: list[str] = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            rows += measure(options, name, Path(scratch))
    print("| model | precision | calibration | confident inputs | top-1 agreement with fp32 | relative L2 error |")
    print("| --- | --- | --- | ---: | ---: | ---: |")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
