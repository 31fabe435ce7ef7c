"""R's results for error strata, several responses and effect sizes, and the data that they are of."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from support import fixture

from linmod import datasets, emmeans

R = fixture("anova_designs")
MTCARS, OATS = datasets.load("mtcars"), datasets.load("oats")
DATA = {name: pd.DataFrame(columns) for name, columns in R["data"].items()}
DATA |= {"oats": OATS, "gaps": OATS.drop([0, 19, 32]), "holes": DATA["obk"].drop([2, 19, 20, 76, 99])}


def close(found, expected, rtol=1e-9, atol=1e-12):
    assert_allclose(np.asarray(found, float), np.array(expected, float), rtol=rtol, atol=atol)


def lines(text):
    return [line.rstrip() for line in str(text).replace("‘", "'").replace("’", "'").strip().splitlines()]


def check_means(result, case):
    means = emmeans(result, case["term"], case["by"])
    close(means.table[["estimate", "std_error", "df"]], case["means"])
    check_pairs(means, case)


def check_pairs(means, case):
    pairs, expected = means.pairs().table, np.array(case["pairs"])
    close(pairs[["estimate", "std_error", "df"]], expected[:, :3])
    close(pairs["p_value"], expected[:, 3], rtol=1e-5, atol=1e-7)  # R's ptukey is no closer


def check_shares(sizes, expected):
    """effectsize finds its limits by an optimiser, to about five digits."""
    for name, values in expected.items():
        close(sizes.table[name], np.array(values)[:, 0])
        close(sizes.table[[f"{name}_lower", f"{name}_upper"]], np.array(values)[:, 1:], atol=2e-5)
