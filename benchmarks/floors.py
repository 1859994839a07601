"""Print how far each model's time is from its floor on this machine.

The ceilings are measured first: a large matrix product and a large copy. On a GPU both are PyTorch's. On a CPU the
copy is NumPy's and the product Stoker's own, since NumPy's can be far below what the cores do.
A step's floor is the longer of its arithmetic and of its reads and writes at those rates. A model's is their sum.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from compare import BATCHES, HERE, MODELS, json_lines, three_digits, time_stoker

PRODUCT = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "w" op: "Const"
       attr { key: "value" value { tensor { dtype: DT_FLOAT tensor_shape { SHAPE } float_val: 3 } } } }
node { name: "y" op: "MatMul" input: "x" input: "w" }
"""


def shortest(action: Callable[[], object]) -> float:
    samples = []
    for _ in range(10):
        start = time.perf_counter()
        action()
        samples.append(time.perf_counter() - start)
    return min(samples)


def cpu_ceilings(stoker: Path) -> tuple[float, float]:
    """Floating-point operations and bytes in a second."""
    side = 2048
    shape = f"dim {{ size: {side} }} dim {{ size: {side} }}"
    with tempfile.TemporaryDirectory() as scratch:
        graph = Path(scratch, "product.pbtxt")
        graph.write_text(PRODUCT.replace("SHAPE", shape))
        words = ("bench", graph, "--fetch=y", f"--shape={side}x{side}", "--device=cpu", "--seconds=0.3", "--json")
        product = min(json_lines(stoker, *words)[0]["ms"] for _ in range(5)) / 1e3
    source = np.ones(1 << 26, np.float32)
    target = source.copy()
    return 2 * side**3 / product, 2 * source.nbytes / shortest(lambda: np.copyto(target, source))


def gpu_ceilings() -> tuple[float, float]:
    import torch

    side = 8192
    matrix, source = torch.randn(side, side, device="cuda").half(), torch.ones(1 << 30, device="cuda")
    target = source.clone()
    product = shortest(lambda: (matrix @ matrix.T, torch.cuda.synchronize()))
    return 2 * side**3 / product, 2 * source.nbytes / shortest(lambda: (target.copy_(source), torch.cuda.synchronize()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    parser.add_argument("--stoker", type=Path, default=HERE.parent / "build/bin/stoker")
    parser.add_argument("--zoo", type=Path, default=HERE.parent / "build/zoo", help="holds MODEL/saved_model")
    parser.add_argument("--device", choices=list(BATCHES), default="cpu")
    options = parser.parse_args()
    rate, bandwidth = gpu_ceilings() if options.device == "cuda" else cpu_ceilings(options.stoker)
    print(f"{rate / 1e12:.3g} TFLOP/s, {bandwidth / 1e9:.4g} GB/s", file=sys.stderr)
    print("| model | batch | steps | arithmetic alone | floor | time over floor |\n| --- |" + " ---: |" * 5)
    for model in options.models:
        for batch in BATCHES[options.device]:
            report = time_stoker(options, model, batch, "fp16" if options.device == "cuda" else "fp32", "--steps")
            steps = [(step["flops"] / rate * 1e3, step["bytes"] / bandwidth * 1e3) for step in report["profile"]]
            arithmetic, floor = sum(step[0] for step in steps), sum(map(max, steps))
            cells = (
                model,
                batch,
                len(steps),
                three_digits(arithmetic),
                three_digits(floor),
                f"{report['ms'] / floor:.1f}",
            )
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
