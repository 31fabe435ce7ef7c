"""What people bring from other packages gets a message that names the right call."""

import numpy as np
import pandas as pd
import pytest

from linmod import LinmodError, lm

DATA = pd.DataFrame({"y": np.arange(8.0) ** 2, "x": np.arange(8.0) + 7654321})


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        ("rcs(x, 4)", r"ns\(x, df = k - 1\)"),
        ("s(x, bs = 'cr')", r"ns\(x"),
        ("te(x, y)", "tensor product"),
        ("lspline(x, 3)", "degree = 1"),
        ("Error(x / y)", "ez_anova"),
        ("strata(x)", r"factor\(g\)"),
        ("facter(x)", "did you mean 'factor'"),
        ("lgo(x)", "did you mean 'log'"),
        ("f(x)", r"formulas \(pass your own"),
        ("cs(x)", r"formulas \(pass your own"),
    ],
)
def test_an_unknown_function_gets_apt_advice_or_none(term, advice):
    with pytest.raises(LinmodError, match=advice):
        lm(f"y ~ {term}", DATA)


def test_swapped_arguments_get_the_order_and_show_no_data():
    with pytest.raises(LinmodError, match=r"as in lm\('y ~ x', data\)") as caught:
        lm(DATA, "y ~ x")
    assert "7654321" not in str(caught.value)


def test_an_array_given_for_a_setting_is_not_printed():
    with pytest.raises(LinmodError, match="one finite number") as caught:
        lm("y ~ log(x, base = k)", DATA, env={"k": DATA.x.tolist()})
    assert "7654321" not in str(caught.value)
