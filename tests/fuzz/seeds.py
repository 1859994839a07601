"""Fills FOLDER/READER with the tests' own small files, for libFuzzer to start from. Usage: python seeds.py FOLDER"""

import sys
import zipfile
from pathlib import Path

MODELS = Path(__file__).resolve().parents[1] / "models"


def files(pattern):
    return [path.read_bytes() for path in sorted(MODELS.rglob(pattern))]


def checkpoints():
    for shard in sorted(MODELS.rglob("variables.data-00000-of-00001")):
        index = shard.with_name("variables.index").read_bytes()
        yield shard.read_bytes() + index + len(index).to_bytes(2, "little")


def arrays():
    for path in sorted(MODELS.rglob("inputs0.npz")):
        with zipfile.ZipFile(path) as archive:
            yield from map(archive.read, archive.namelist())


SEEDS = {
    "checkpoint": checkpoints(),
    "graph_def": files("*model.pb"),
    "npy": arrays(),
    "stoker_file": files("*.stoker"),
    "tflite": files("*.tflite"),
}

for reader, seeds in SEEDS.items():
    folder = Path(sys.argv[1]) / reader
    folder.mkdir(parents=True, exist_ok=True)
    for i, seed in enumerate(seeds):
        if len(seed) < 200_000:
            (folder / f"seed{i}").write_bytes(seed)
