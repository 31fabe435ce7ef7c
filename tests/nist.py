"""NIST's linear least squares problems, from a folder of `<name>.csv` files and their `expected.json`."""

import json
import warnings

import numpy as np
import pandas as pd

from linmod import LinmodWarning, lm


def digits(ours, exact):
    """The correct digits of the worst value, at most 15; decimal places where the exact value is zero."""
    exact = np.atleast_1d(exact)
    error = np.abs(np.asarray(ours) - exact) / np.where(np.abs(exact) < 1e-50, 1, np.abs(exact))
    return float(-np.log10(np.maximum(error.max(), 1e-15)))


def scores(folder):
    """For each problem, the digits of our coefficients, errors and sigma, and those recorded for it."""
    rows = {}
    for name, exact in json.loads((folder / "expected.json").read_text(encoding="utf-8")).items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", LinmodWarning)  # two of the fits are perfect
            fit = lm(exact["formula"], pd.read_csv(folder / f"{name}.csv", dtype=str).astype(float))
        ours = {what: digits(getattr(fit, what), exact[what]) for what in ("coef", "se", "sigma")}
        rows[name] = ours | exact["digits"]
    return pd.DataFrame.from_dict(rows, orient="index")
