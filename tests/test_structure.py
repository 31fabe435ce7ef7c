"""Imports run one way, and importing the package stays light."""

import ast
import subprocess
import sys

import pytest
from support import ROOT

PACKAGE = ROOT / "python" / "linmod"
# A module may import its own layer and those before it.
LAYERS = [
    {"errors", "_native"},
    {"data", "formula", "report", "families", "settings", "datasets"},
    {"plot"},
    {"design"},
    {"model", "estimators", "grouped", "inference", "diagnostics", "saving"},
    {"fitting"},
    {"__init__"},
    {"sklearn", "statsmodels"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported(path):
    """The parts of the package that a file imports as it loads."""
    for node in ast.parse(path.read_text("utf-8")).body:
        if isinstance(node, ast.ImportFrom) and node.module == "linmod":
            yield from (alias.name if alias.name in DEPTH else "__init__" for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("linmod."):
            yield node.module.split(".")[1]


@pytest.mark.parametrize(
    "part", sorted({path.stem for path in PACKAGE.glob("[!.]*")} - {"__pycache__", "py", "_native.abi3"})
)
def test_imports_run_one_way(part):
    files = [*PACKAGE.glob(f"{part}.py"), *(PACKAGE / part).rglob("*.py")]
    upward = {(path.name, name) for path in files for name in imported(path) if DEPTH[name] > DEPTH[part]}
    assert upward == set()


def test_importing_and_fitting_load_no_slow_or_optional_package():
    code = (
        "import sys, pandas; before = set(sys.modules); import linmod;"
        "linmod.lm('dist ~ speed', linmod.datasets.load('cars')).summary(); print(*set(sys.modules) - before)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    slow = {"scipy.stats", "scipy.optimize", "matplotlib", "sklearn", "polars", "dask", "tqdm", "statsmodels"}
    assert loaded & slow == set()
