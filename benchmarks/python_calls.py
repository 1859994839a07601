"""Time what Python adds to a call on a PyTorch tensor on the GPU, with the installed package.

Both sides count the host's time for calls at batch 1 that are queued back to back. Python's includes its results.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import seeded
import stoker
import torch
from compare import HERE

QUEUED = 20  # as in queued_calls.cc


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--zoo", type=Path, default=HERE.parent / "build/zoo", help="holds resnet50/saved_model")
    parser.add_argument("--native", type=Path, default=HERE.parent / "build/bin/queued_calls")
    options = parser.parse_args()
    sample = seeded.inputs("resnet50", 1)
    model = stoker.load(options.zoo / "resnet50/saved_model", device="cuda", precision="fp16").build(sample)
    image, samples = torch.from_numpy(sample["image"]).cuda(), []
    for _ in range(100):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(QUEUED):
            model(image=image)
        samples.append((time.perf_counter() - start) * 1e6 / QUEUED)
    with tempfile.TemporaryDirectory() as scratch:
        model.save(path := Path(scratch, "model.stoker"))
        native = float(subprocess.check_output([options.native, path]))
    python = statistics.median(samples)
    print(f"C++: {native:.1f} µs; Python: {python:.1f} µs; added: {python - native:.1f} µs")


if __name__ == "__main__":
    main()
