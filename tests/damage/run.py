"""Runs models whose files are cut short or have a byte changed.

Stoker must refuse with a message or give a result. Under a checksum, that must be the whole file's result.
"""

import argparse
import json
import random
import resource
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np


def call(*words):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))

    return subprocess.run(list(map(str, words)), capture_output=True, timeout=60, preexec_fn=cap_memory, check=False)


def damaged(whole, rng):
    # Half of the changes go near the ends, where a file with large weights keeps its structure.
    at = rng.randrange(len(whole)) if rng.random() < 0.5 else rng.randrange(-4096, 4096) % len(whole)
    if rng.random() < 0.25:
        return f"cut at {at}", whole[:at]
    byte = whole[at] ^ rng.choice([1 << rng.randrange(8), rng.randrange(1, 256)])
    return f"byte {at} set to {byte}", whole[:at] + bytes([byte]) + whole[at + 1 :]


def outcome_of(run, expected):
    try:
        done, results = run()
    except subprocess.TimeoutExpired:
        return "FAULT: it hangs"
    if done.returncode == 0:
        return "ran" if expected in (None, results) else "FAULT: its result changed"
    if done.returncode == 1 and b"stoker: " in done.stderr and b"internal error" not in done.stderr:
        return "refused"
    return f"FAULT: exit {done.returncode}, {done.stderr[-200:]}"


def try_case(folder, stoker, count, seed):
    case, rng, outcomes = json.loads((folder / "case.json").read_text()), random.Random(f"{seed}{folder.name}"), []
    entry = [word for name in case["outputs"] for word in ("--fetch", name)]
    if case["signature"]:
        entry = ["--signature", case["signature"], "--tags", ",".join(case["tags"])]
    given = ["--device", "cpu", "--threads", 1, "--inputs", min(folder.glob("inputs*.npz"))]
    with tempfile.TemporaryDirectory() as scratch:
        model = shutil.copytree(folder, Path(scratch) / "case", copy_function=shutil.copyfile) / case["model"]
        built, target = Path(scratch) / "built.stoker", Path(scratch) / "got.npz"
        call(stoker, "build", model, *entry, *given, "-o", built).check_returncode()

        def run(*source):
            done = call(stoker, "run", *source, *given, "--outputs", target)
            return done, done.returncode == 0 and {key: x.tobytes() for key, x in np.load(target).items()}

        files = [path for path in [model, *sorted(model.rglob("*"))] if path.is_file() and path.stat().st_size > 0]
        for file in rng.choices([*files, built], [3] * len(files) + [1], k=count):
            run_it = partial(run, built) if file == built else partial(run, model, *entry)
            expected = run_it()[1] if file == built or file.parent.name == "variables" else None
            whole = file.read_bytes()
            how, changed = damaged(whole, rng)
            file.write_bytes(changed)
            outcomes.append((outcome_of(run_it, expected), f"{folder.name}, {file.name}, {how}"))
            file.write_bytes(whole)
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stoker")
    parser.add_argument("folder", type=Path, help="its folders hold a case.json, a model and inputs")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    folders = sorted(path.parent for path in options.folder.rglob("case.json"))
    each = partial(try_case, stoker=options.stoker, count=-(-options.count // len(folders)), seed=options.seed)
    with ProcessPoolExecutor() as pool:
        outcomes = [outcome for outcomes in pool.map(each, folders) for outcome in outcomes]
    faults = [f"{what}: {outcome}" for outcome, what in outcomes if outcome.startswith("FAULT")]
    print(*faults, dict(Counter(outcome.split(":")[0] for outcome, _ in outcomes)), sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
