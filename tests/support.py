"""Data and paths that many tests share."""

import json
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"

B = pd.DataFrame(
    {
        "x": [1.0, 2, 3, 4, 5, 6, 7, 8],
        "y": [1.2, 1.9, 3.4, 3.9, 5.3, 5.8, 7.4, 7.7],
        "z": [1.0, -1, 2, 0, -2, 1, 0, 3],
        "g": list("abababab"),
    }
)
D = pd.DataFrame(
    {
        "y": [2, 3, 5, 4, 8, 7, 12, 9, 15, 11],
        "x": range(1, 11),
        "a": list("ppppqqqrrr"),
        "b": list("uvuvuvvuuv"),
        "e": [1, 2, 1, 2, 4, 2, 4, 2, 5, 4],
    }
)


def fixture(name):
    """What `tests/r/<name>.R` recorded from R."""
    return json.loads((ROOT / "tests" / "fixtures" / f"{name}.json").read_text(encoding="utf-8"))
