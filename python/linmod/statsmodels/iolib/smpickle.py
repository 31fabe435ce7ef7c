"""Results to and from a pickle."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from linmod.statsmodels.unsupported import missing_from

if TYPE_CHECKING:
    from linmod.statsmodels.base.results import Results

__getattr__ = missing_from(__name__)


def save_pickle(obj: Any, fname: Any) -> None:
    """Pickle `obj` to a path or an open binary file."""
    pickled = pickle.dumps(obj)  # first, so that a failure leaves an old file as it was
    (fname.write if hasattr(fname, "write") else Path(fname).write_bytes)(pickled)


def load_pickle(fname: Any) -> Results:
    """The results in a path or an open binary file. A pickle can run any code: load only what you trust."""
    return pickle.load(fname) if hasattr(fname, "read") else pickle.loads(Path(fname).read_bytes())
