"""Puts the licenses of the libraries that a wheel carries beside them.

Usage: licenses.py FOLDER ENVIRONMENT, where FOLDER is the installed package and the libraries are from ENVIRONMENT.
"""

import json
import shutil
import sys
from pathlib import Path

# These have no library of their own, and are compiled in.
HEADERS_ALONE = {"cli11", "flatbuffers", "nanobind", "nlohmann_json"}


def main(folder: str, environment: str) -> None:
    carried = {f"lib/{library.name}" for library in Path(folder, "lib").iterdir()}
    target = Path(folder, "licenses")
    target.mkdir()
    index = []
    for record in sorted(Path(environment, "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        if package["name"] in HEADERS_ALONE or carried.intersection(package["files"]):
            index.append(f"{package['name']} {package['version']}: {package['license']}\n")
            for texts in Path(package["extracted_package_dir"]).glob("info/licenses"):
                shutil.copytree(texts, target / package["name"])
    (target / "index.txt").write_text("".join(index))


if __name__ == "__main__":
    main(*sys.argv[1:])
