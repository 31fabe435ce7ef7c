"""The engine's threads and instruction set."""

from __future__ import annotations

import numbers
import os
import re

from linmod import _native
from linmod.errors import LinmodError, described

MAX_THREADS = 1024


def set_threads(count: int | None) -> None:
    """Limit the threads that one call uses. No result depends on their number.

    Parameters
    ----------
    count : int or None
        From 1 to 1,024, or None for one for each core.

    Examples
    --------
    >>> import linmod
    >>> linmod.set_threads(1)
    """
    if count is not None and not (isinstance(count, numbers.Integral) and 1 <= count <= MAX_THREADS):
        raise LinmodError(
            f"the number of threads cannot be {described(count)}; give 1 to {MAX_THREADS}, or None"
        )
    _native.set_threads(int(count or 0))


def get_threads() -> int:
    """The most threads that one call uses.

    Returns
    -------
    int
        What `set_threads`, `LINMOD_THREADS` or `OMP_NUM_THREADS` says, in that order of priority, or else
        the number of cores.

    Examples
    --------
    >>> import linmod
    >>> linmod.set_threads(1)
    >>> linmod.get_threads()
    1
    """
    return _native.threads()


def get_simd() -> str:
    """The instruction set in use, which `LINMOD_SIMD` can narrow.

    Returns
    -------
    str
        `"avx512"`, `"avx2"`, `"neon"` or `"portable"`.

    Examples
    --------
    >>> import linmod
    >>> linmod.get_simd() in ("avx512", "avx2", "neon", "portable")
    True
    """
    return _native.simd()


if _text := os.environ.get("LINMOD_THREADS"):
    if not _text.isdecimal():
        raise LinmodError(f"LINMOD_THREADS must be a whole number, not {_text!r}")
    set_threads(int(_text))
# OpenMP's variable lists a count for each level of nesting. It is not ours, so any other text is ignored.
elif _found := re.match(r"\s*\+?0*([1-9][0-9]{0,8})\s*(,|$)", os.environ.get("OMP_NUM_THREADS", "")):
    set_threads(min(int(_found[1]), MAX_THREADS))

try:
    from threadpoolctl import LibController, register
except ImportError:
    pass
else:

    class _Controller(LibController):
        """Lets `threadpoolctl.threadpool_limits` limit the engine's threads."""

        user_api = internal_api = "linmod"
        filename_prefixes = ("_native.",)
        check_symbols = ("linmod_engine",)

        def get_num_threads(self) -> int:
            return get_threads()

        def set_num_threads(self, num_threads: int) -> None:
            set_threads(min(num_threads, MAX_THREADS) if num_threads > 0 else None)

        def get_version(self) -> str:
            return _native.VERSION

    register(_Controller)
