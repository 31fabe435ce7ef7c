"""Random terms in formulas."""

import numpy as np
import pandas as pd
import pytest
from support import fixture

import linmod
from linmod import LinmodError, lmer
from linmod.formula import parse
from linmod.sklearn import LinearModel
from linmod.statsmodels.formula import api as smf

D = pd.DataFrame(fixture("mixed_examples")["data"]["crossed"])[["y", "x", "a", "b", "o", "hit"]]


@pytest.mark.parametrize(
    ("right", "labels"),
    [
        ("(1 | a)", ["(1 | a)"]),
        ("x + (1 + x | a) + (0 + x | b)", ["(1 + x | a)", "(0 + x | b)"]),
        ("(x || a)", ["(x || a)"]),
        ("(1 | a:b)", ["(1 | a:b)"]),
        ("(1 | a / b)", ["(1 | b:a)", "(1 | a)"]),
        ("(1 | (a / b))", ["(1 | b:a)", "(1 | a)"]),
        ("(x | a / b / c)", ["(x | c:b:a)", "(x | b:a)", "(x | a)"]),
        ("(1 | a * b)", ["(1 | a)", "(1 | b)", "(1 | a:b)"]),
        ("(1 | factor(a))", ["(1 | factor(a))"]),
        ("((1 | a) + (1 | b))", ["(1 | a)", "(1 | b)"]),
        ("(1 | a) + (1 | a)", ["(1 | a)"]),
        ("(x | a) + (1 + x | a)", ["(x | a)"]),
        ("(1 | a / b) + (1 | a:b)", ["(1 | b:a)", "(1 | a)"]),
        ("(1 | a / b) - (1 | a:b)", ["(1 | a)"]),
        ("I(p | q) + (1 | a)", ["(1 | a)"]),
    ],
)
def test_the_terms_that_a_formula_has(right, labels):
    assert [term.label for term in parse(f"y ~ {right}", random=True).random] == labels


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("y ~ x + (x || a)", "y ~ x + (1 | a) + (0 + x | a)"),
        ("y ~ x + (x - 1 | a)", "y ~ x + (0 + x | a)"),
        ("y ~ (1 | a / b)", "y ~ (1 | a) + (1 | interaction(a, b))"),
        ("y ~ (1 | a) - 1", "y ~ 0 + (1 | factor(a))"),
        ("y ~ . + (1 | a) + (1 | b)", "y ~ x + o + hit + (1 | a) + (1 | b)"),
        ("y ~ (factor(hit) | a)", "y ~ (0 + factor(hit) | a)"),
    ],
)
def test_two_spellings_give_one_fit(one, other):
    one, other = lmer(one, D), lmer(other, D)
    assert one.loglik == pytest.approx(other.loglik, abs=1e-7)
    assert one.coef.index.equals(other.coef.index) and len(one.variances) == len(other.variances)


def test_backticks_hide_a_bar():
    fit = lmer("y ~ (`p|q` | `my group`)", D.rename(columns={"x": "p|q", "a": "my group"}))
    assert fit.loglik == lmer("y ~ (x | a)", D).loglik


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (". ~ . + (1 | hit)", "y ~ x + (x | a) + (1 | b) + (1 | hit)"),
        (". ~ . - (1 | b)", "y ~ x + (x | a)"),
        (". ~ . - (1 + x | a) + (1 | a)", "y ~ x + (1 | b) + (1 | a)"),
        (". ~ . - x", "y ~ (x | a) + (1 | b)"),
        (". ~ . * o", "y ~ x + o + x:o + (x | a) + (1 | b)"),
        ("o ~ (1 | b)", "o ~ (1 | b)"),
    ],
)
def test_update(change, expected):
    fit = lmer("y ~ x + (x | a) + (1 | b)", D).update(change)
    assert fit.formula == expected and fit.loglik == lmer(expected, D).loglik


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x", "needs a random term"),
        ("x | a", "goes in parentheses"),
        ("(| a)", "cannot read the formula"),
        ("(1 |)", "cannot read the formula"),
        *[
            (f"(1 | {groups})", "followed by the groups")
            for groups in ("a | b", "1", ".", "a - 1", "(1 | a)")
        ],
        *[(f"({effects} | a)", "must follow the effects") for effects in ("0", ".", "offset(o)", "(1 | b)")],
        ("x:(1 | a)", "part of an interaction"),
        ("x * (1 | a)", "part of an interaction"),
        ("(1 | b) - (1 | a)", r"no \(1 \| a\) to remove"),
        ("(1 | poly(x, 2))", "must be one column"),
        ("(1 | absent)", "no column 'absent'"),
        pytest.param("(" * 3000 + "1 | a" + ")" * 3000, "nested more than", id="deep"),
        pytest.param(" + ".join(f"(1 | g{i})" for i in range(101)), "the limit is 100", id="many"),
        pytest.param(f"(1 | {' / '.join(f'g{i}' for i in range(2000))})", "too many terms", id="long"),
    ],
)
def test_refusals(right, message):
    with pytest.raises(LinmodError, match=message):
        lmer(f"y ~ {right}", D)


@pytest.mark.parametrize(
    "door",
    [
        lambda: linmod.lm("y ~ x + (1 | a)", D),
        lambda: linmod.glm("hit ~ x + (1 | a)", D, "binomial"),
        lambda: linmod.lm("y ~ x", D).update(". ~ . + (1 | a)"),
        lambda: linmod.model_matrix("y ~ (x || a)", D),
        lambda: smf.ols("y ~ x + (1 | a)", D).fit(),
        lambda: LinearModel(formula="~ x + (1 | a)").fit(D, np.asarray(D.y)),
    ],
)
def test_other_functions_name_lmer(door):
    with pytest.raises(LinmodError, match=r"lmer .* glmer"):
        door()
