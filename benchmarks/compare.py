"""Time Stoker beside its peers, on this machine and in one run, and print the table with ratios.

Each measurement has the machine to itself. The ratio is the fastest peer's time over Stoker's, so above 1 Stoker is
faster. Models that the zoo folder lacks are exported first, which needs TensorFlow. On the CPU these can be named too:
vit_small convnext_tiny densenet121 inception_v3 gru.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import seeded

HERE = Path(__file__).resolve().parent
MODELS = ["resnet50", "mobilenet_v2", "efficientnet_b0", "unet", "bert_base", "lstm", "ranker"]
PEERS = {"cpu": ["tensorflow", "xla", "litert", "openvino", "onnxruntime"], "cuda": ["inductor"]}
BATCHES = {"cpu": [1, 8], "cuda": [1, 64]}
SECONDS = {"cpu": 1, "cuda": 0.2}

Row = tuple[str, int, float, list[float]]  # model, batch, Stoker's time, the peers' times


def json_lines(*command: object, may_fail: bool = False) -> list[dict[str, Any]]:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if done.returncode:
        print(*command, f"failed:\n{done.stderr[-1000:]}", file=sys.stderr)
    if done.returncode and not may_fail:
        sys.exit(1)
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


def time_stoker(options: argparse.Namespace, model: str, batch: int, precision: str, *more: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Path(scratch, "inputs.npz")
        arrays: dict[str, Any] = seeded.inputs(model, batch)
        np.savez(inputs, **arrays)
        target = ["--device", options.device, "--precision", precision, "--seconds", SECONDS[options.device], *more]
        path = options.zoo / model / "saved_model"
        return json_lines(options.stoker, "bench", path, "--inputs", inputs, *target, "--json")[0]


def time_peer(options: argparse.Namespace, peer: str, model: str) -> list[float]:
    """One time for each batch, which is infinite where the peer cannot run the model."""
    if options.device == "cpu":
        script, setting = "cpu_peers.py", options.zoo
    else:
        script, setting = "gpu_peers.py", "float16" if options.precision == "fp16" else "float32"
    batches = ",".join(map(str, options.batches))
    rows = json_lines(sys.executable, HERE / script, peer, setting, batches, model, may_fail=True)
    return [row["ms"] for row in rows] + [math.inf] * (len(options.batches) - len(rows))


def three_digits(ms: float) -> str:
    return f"{float(f'{ms:.3g}'):g}" if math.isfinite(ms) else "fails"


def print_table(peers: list[str], rows: list[Row]) -> None:
    print("| model | batch | Stoker | " + " | ".join(peers) + " | ratio |")
    print("| --- |" + " ---: |" * (3 + len(peers)))
    for model, batch, own, others in rows:
        print(f"| {model} | {batch} | {' | '.join(map(three_digits, [own, *others]))} | {min(others) / own:.2f} |")
    mean = statistics.geometric_mean(min(others) / own for _, _, own, others in rows)
    print("| geometric mean |" + " |" * (2 + len(peers)) + f" {mean:.2f} |")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    parser.add_argument("--stoker", type=Path, default=HERE.parent / "build/bin/stoker")
    parser.add_argument("--zoo", type=Path, default=HERE.parent / "build/zoo", help="holds MODEL/saved_model")
    parser.add_argument("--device", choices=list(PEERS), default="cpu")
    parser.add_argument("--precision", choices=["fp32", "tf32", "fp16"], help="default: fp32 on cpu, fp16 on cuda")
    parser.add_argument("--peers", nargs="+", help="cpu: see cpu_peers.py; cuda: inductor xla eager")
    parser.add_argument("--batches", nargs="+", type=int)
    options = parser.parse_args()
    options.precision = options.precision or ("fp32" if options.device == "cpu" else "fp16")
    options.peers = options.peers or PEERS[options.device]
    options.batches = options.batches or BATCHES[options.device]
    return options


def main() -> None:
    options = parse_options()
    if missing := [model for model in options.models if not (options.zoo / model / "saved_model").exists()]:
        json_lines(sys.executable, HERE / "export.py", options.zoo, *missing)
    rows: list[Row] = []
    for model in options.models:
        others = [time_peer(options, peer, model) for peer in options.peers]
        for i, batch in enumerate(options.batches):
            report = time_stoker(options, model, batch, options.precision)
            rows.append((model, batch, report["ms"], [times[i] for times in others]))
            print(*rows[-1], f"in {report['steps']} steps", file=sys.stderr, flush=True)
    print(f"{report['device']}, {options.precision}\n")
    print_table(options.peers, rows)


if __name__ == "__main__":
    main()
