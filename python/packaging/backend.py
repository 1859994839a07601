"""The build backend: scikit-build-core, with the compiler and the libraries that `make` installs."""

import os
import subprocess
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import build_sdist, get_requires_for_build_sdist

# Its hook for metadata is left out, since that looks for CMake before the tools are there. pip then reads the wheel's.
__all__ = ["build_sdist", "build_wheel", "get_requires_for_build_sdist"]

# The wheel needs no newer C library than the sysroot in environment.yml.
os.environ["_PYTHON_HOST_PLATFORM"] = "manylinux_2_28_x86_64"


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    checkout = Path.cwd()
    tools = checkout / ".env"
    subprocess.run(["make", "tools"], check=True)
    # Flags that another toolchain has left in the environment do not suit this one.
    for name in ("CFLAGS", "CPPFLAGS", "CXXFLAGS", "LDFLAGS", "CMAKE_ARGS"):
        os.environ.pop(name, None)
    os.environ.update(
        CONDA_PREFIX=str(tools),
        PATH=f"{tools / 'bin'}{os.pathsep}{os.environ['PATH']}",
        CMAKE_EXECUTABLE=str(tools / "bin/cmake"),
        CCACHE_BASEDIR=str(checkout),
        CCACHE_NOHASHDIR="1",
    )
    return build.build_wheel(wheel_directory, config_settings, metadata_directory)
