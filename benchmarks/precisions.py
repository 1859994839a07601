"""Time Stoker in several precisions, and print each one's time with its gain over the first.

Each is built with the timed inputs as its samples, so it is calibrated and held to its limit of error.
"""

import argparse
from pathlib import Path

from compare import HERE, MODELS, three_digits, time_stoker

PRECISIONS = {"cpu": ["fp32", "bf16", "int8"], "cuda": ["fp16", "bf16", "int8", "fp8"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    parser.add_argument("--stoker", type=Path, default=HERE.parent / "build/bin/stoker")
    parser.add_argument("--zoo", type=Path, default=HERE.parent / "build/zoo", help="holds MODEL/saved_model")
    parser.add_argument("--device", choices=list(PRECISIONS), default="cpu")
    parser.add_argument("--precisions", nargs="+")
    parser.add_argument("--batches", nargs="+", type=int, default=[1])
    options = parser.parse_args()
    precisions = options.precisions or PRECISIONS[options.device]
    print("| model | batch | " + " | ".join(precisions) + " |\n| --- |" + " ---: |" * (1 + len(precisions)))
    for model in options.models:
        for batch in options.batches:
            first, *others = (time_stoker(options, model, batch, precision)["ms"] for precision in precisions)
            cells = [three_digits(first), *(f"{three_digits(ms)} ({first / ms:.2f})" for ms in others)]
            print(f"| {model} | {batch} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
