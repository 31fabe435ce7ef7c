"""What a type checker tells a user: each result's type, and where a name or an option is misspelt."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

import linmod
import linmod.statsmodels.api as sm
import linmod.statsmodels.formula.api as smf
from linmod.statsmodels.base.results import Results

# Just enough of the two libraries, whose real types take long to read. As in pandas' own stubs, a frame
# answers to any attribute.
STUBS = {
    "pandas": """
from typing import Any
class Series: ...
class DataFrame:
    shape: tuple[int, int]
    def __getattr__(self, name: str) -> Series: ...
def __getattr__(name: str) -> Any: ...
""",
    "polars": """
from typing import Any
class Series: ...
class DataFrame:
    width: int
    def with_columns(self, *exprs: Any, **named_exprs: Any) -> DataFrame: ...
def __getattr__(name: str) -> Any: ...
""",
}
START = """
import numpy as np, pandas as pd, polars as pl
import linmod, linmod.sklearn, linmod.statsmodels.api as sm
from linmod import LinearFit, families, glm, glm_fit, lm, lm_fit
cars, X, polar, flag = linmod.datasets.load("cars"), np.ones((3, 1)), pl.DataFrame(), bool()
fit, counts, fits, bare = lm("", cars), glm("", cars, "poisson"), glm("", cars, by="g"), lm_fit(X, X)
plain: list[LinearFit] = [fit, bare]
some: linmod.GroupedFit = fits
"""
TYPES = {
    "fit": "LinearFit",
    "fit.with_vcov(fit.vcov()).update()": "LinearFit",
    "fit.summary()": "LmSummary",
    "fit.coef": "pandas.Series",
    "fit.confint()": "pandas.DataFrame",
    "counts.summary()": "GlmSummary",
    "glm('', cars, families.Gamma('log'), weights='w')": "GlmFit",
    "lm('', cars, by=['a', 'b'])": "GroupedFit[LinearFit]",
    "fits.with_vcov('HC1')[1]": "GlmFit",
    "linmod.load('')": "Fit | GroupedFit[Fit]",
    "fit.predict()": "pandas.Series",
    "fit.predict(cars, unseen='nan')": "pandas.Series",
    "fit.predict(cars, interval='confidence', level=0.9)": "pandas.DataFrame",
    "fits.predict(cars, se=True)": "pandas.DataFrame",
    "fit.predict(cars, se=flag)": "pandas.Series | pandas.DataFrame",
    "fit.predict(polar)": "polars.Series",
    "fit.predict(polar, se=True)": "polars.DataFrame",
    "bare.coef": "ndarray",
    "bare.with_vcov('HC0').vcov()": "ndarray",
    "bare.predict(X)": "ndarray",
    "bare.predict(X, se=True)": "pandas.DataFrame",
    "glm_fit(X, X).residuals()": "ndarray",
    "glm_fit(X, X).summary()": "GlmSummary",
    "linmod.sklearn.GLMRegressor().fit(X, X).model_": "GlmFit | PenalisedFit",
    "sm.add_constant(X)": "ndarray",
    "sm.add_constant(cars)": "pandas.DataFrame",
}
MISTAKES = [
    "linmod.anvoa",
    "fit.coefs",
    "counts.r_squared",
    "fits.summary()",
    "fit.summary().r_sqared",
    "lm('', cars, weight='w')",
    "lm('', cars, na_action='drop')",
    "lm('', cars, contrasts='summ')",
    "glm('', cars, 'binomal')",
    "glm('', cars, link='logt')",
    "fit.predict(cars, interval='conf')",
    "fit.predict(cars, levle=0.9)",
    "fit.residuals('pearsons')",
    "fit.tidy(vcov='HC7')",
    "linmod.datasets.load('mtcar')",
]


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    """mypy's messages about each line of a user's script."""
    pytest.importorskip("mypy")
    folder = tmp_path_factory.mktemp("types")
    for name, text in STUBS.items():
        (folder / f"{name}.pyi").write_text(text)
    lines = [*START.splitlines(), *(f"reveal_type({code})" for code in TYPES), *MISTAKES]
    (folder / "script.py").write_text("\n".join(lines))
    skipped = "matplotlib.*,scipy.*,sklearn.*,pyarrow.*,dask.*,distributed.*"
    (folder / "mypy.ini").write_text(
        f"[mypy]\nignore_missing_imports = True\n[mypy-{skipped}]\nfollow_imports = skip\n"
        "[mypy-linmod.*]\nignore_errors = True\n"
    )
    path = {"PYTHONPATH": str(Path(linmod.__file__).parents[1])}
    run = subprocess.run(
        [sys.executable, "-m", "mypy", "script.py"],
        cwd=folder,
        env=os.environ | path,
        capture_output=True,
        text=True,
    )
    found = {line: [] for line in lines}
    for number, message in re.findall(r"^script\.py:(\d+): (.*)", run.stdout, flags=re.MULTILINE):
        found[lines[int(number) - 1]].append(message)
    assert any(found.values()), run.stdout + run.stderr
    return found


def test_a_correct_script_passes(verdicts):
    assert [message for line in START.splitlines() for message in verdicts[line]] == []


@pytest.mark.parametrize("code", TYPES)
def test_a_result_has_its_type(verdicts, code):
    (message,) = verdicts[f"reveal_type({code})"]
    revealed = re.sub(r"(linmod|numpy)[\w.]*\.", "", message.split('"')[1])
    assert re.sub(r"^ndarray\[.*", "ndarray", revealed) == TYPES[code]


@pytest.mark.parametrize("code", MISTAKES)
def test_a_mistake_is_caught(verdicts, code):
    assert any(message.startswith("error") for message in verdicts[code])


def public_functions(holder, seen):
    """The functions and properties that can be reached from a module or class by public names."""
    names = dir(holder)
    if inspect.ismodule(holder):  # what it exports or else defines, but not what it imports for itself
        own = [name for name in names if getattr(getattr(holder, name), "__module__", "") == holder.__name__]
        names = vars(holder).get("__all__", own)
    for name in names:
        value = (getattr if inspect.ismodule(holder) else inspect.getattr_static)(holder, name, None)
        if name.startswith("_") and name not in ("__call__", "__getitem__"):
            continue
        for wrapper in ("fget", "func", "compute", "__func__"):
            if not inspect.ismodule(value) and inspect.getattr_static(value, wrapper, None):
                value = getattr(value, wrapper)
        home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
        if not str(home).startswith("linmod") or id(value) in seen:
            continue
        seen[id(value)] = value
        if inspect.isfunction(value):
            yield value
        elif inspect.isclass(value) or inspect.ismodule(value):
            yield from public_functions(value, seen)


def descendants(kind):
    return [kind, *(one for child in kind.__subclasses__() for one in descendants(child))]


def test_no_public_result_is_any():
    holders = [linmod, sm, smf, pytest.importorskip("linmod.sklearn")]
    holders += descendants(Results)
    found = {f for holder in holders for f in public_functions(holder, {})}
    assert (
        linmod.lm in found and {linmod.Fit.coef.fget, sm.add_constant, sm.families.links.Log.inverse} <= found
    )
    results = {f"{f.__module__}.{f.__qualname__}": f.__annotations__.get("return", "Any") for f in found}
    assert not (vague := [name for name, result in results.items() if result in ("Any", Any)]), " ".join(
        vague
    )


@pytest.mark.parametrize("by", [None, "am"])
@pytest.mark.parametrize("function", [linmod.lm, linmod.glm])
def test_every_member_that_shows_is_documented(function, by):
    fit = function("mpg ~ wt", linmod.datasets.load("mtcars"), by=by)
    members = [name for name in dir(fit) if not name.startswith("_")]
    assert [name for name in members if not hasattr(type(fit), name)] == ["model"]
    assert [
        name for name in members if name != "model" and not inspect.getdoc(getattr(type(fit), name))
    ] == []
