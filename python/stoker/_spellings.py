"""The words that options take: Stoker's own, and those of TensorFlow's converters."""

import enum
import logging
from typing import Any

import numpy as np

from . import _native
from .errors import UsageError

notify = logging.getLogger("stoker").warning


def word_of(given: object) -> str:
    """A string, or the name of one of NumPy's or TensorFlow's dtypes or constants."""
    return np.dtype(given).name if isinstance(given, type) else str(getattr(given, "name", given))


def choose(option: str, given: object, choices: type[enum.Enum]) -> Any:
    if given is None:
        return None
    for choice in choices:
        if choice.name.lower() == word_of(given).lower():
            return choice
    raise UsageError(f"{option} cannot be {given!r}; it is one of {', '.join(choice.name for choice in choices)}")


def dtype_name(given: object) -> str:
    word = word_of(given).lower()
    return {"float": "float32", "quantized_uint8": "uint8", "str": "string", "bytes": "string"}.get(word, word)


def device(given: object) -> dict[str, object]:
    kind, colon, ordinal = str(given).partition(":")
    if colon and (kind != "cuda" or not ordinal.isdecimal()):
        raise UsageError(f"device cannot be {given!r}; it is one of auto, cpu, cuda, cuda:N and reference")
    return {"device": choose("device", kind, _native.Device), "ordinal": int(ordinal or 0)}


def names(given: Any) -> list[str]:
    """One name need not be in a list."""
    return [] if given is None else [given] if isinstance(given, str) else list(given)
