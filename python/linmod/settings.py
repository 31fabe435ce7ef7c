"""The engine's threads and instruction set."""

from __future__ import annotations

import numbers
import os

from linmod import _native
from linmod.errors import LinmodError

MAX_THREADS = 1024


def set_threads(count: int | None) -> None:
    """Use at most `count` threads, or one for each core if None. No result depends on the number."""
    if count is not None and not (isinstance(count, numbers.Integral) and 1 <= count <= MAX_THREADS):
        raise LinmodError(f"the number of threads cannot be {count!r}; give 1 to {MAX_THREADS}, or None")
    _native.set_threads(int(count or 0))


def get_threads() -> int:
    """The most threads that one call uses: `LINMOD_THREADS` or the number of cores, until `set_threads`."""
    return _native.threads()


def get_simd() -> str:
    """The instruction set in use: `"avx512"`, `"avx2"`, `"neon"` or `"portable"`."""
    return _native.simd()


if _text := os.environ.get("LINMOD_THREADS"):
    if not _text.isdecimal():
        raise LinmodError(f"LINMOD_THREADS must be a whole number, not {_text!r}")
    set_threads(int(_text))
