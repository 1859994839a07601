"""Starts the `stoker` command. This stands outside the package, so that starting it does not import NumPy."""

import os
import sys


def main() -> None:
    command = os.path.join(os.path.dirname(__file__), "stoker", "bin", "stoker")
    os.execv(command, ["stoker", *sys.argv[1:]])
