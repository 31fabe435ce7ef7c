"""A mixed model prints as in lme4, and its summary as in lmerTest."""

import numpy as np
import pandas as pd
import pytest
from support import fixture

import linmod
from linmod import LinmodError, datasets, glmer, lmer
from linmod.report.abbreviate import abbreviate

R = fixture("mixed_summary")
OATS, CBPP = datasets.load("oats"), datasets.load("cbpp")
SLEEP = datasets.load("sleepstudy").assign(
    w=lambda d: 1 + d.Days % 3,
    o=lambda d: d.Days / 2,
    late=lambda d: (d.Days // 4).astype(int).astype("category"),
    z=np.sin(np.arange(1, 181)),
)
HERDS = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
FITS = {
    "slopes": lambda: lmer("Reaction ~ Days + (Days | Subject)", SLEEP),
    "uncorrelated": lambda: lmer("Reaction ~ 1 + (Days || Subject)", SLEEP),
    "options": lambda: lmer(
        "Reaction ~ Days + (1 | Subject)", SLEEP, weights="w", offset="o", subset="Days < 9"
    ),
    "factor_slopes": lambda: lmer(
        "I(Reaction - 40 * Days) ~ late + poly(z, 2) + (0 + late | Subject)", SLEEP
    ),
    "negative": lambda: lmer("Reaction ~ Days + (I(9 - Days) | Subject)", SLEEP),
    "split_plot": lambda: lmer("Y ~ N * V + (1 | B:V)", OATS, df="kenward-roger"),
    "ml": lambda: lmer("Y ~ N + V + (1 | B / V)", OATS, reml=False),
    "laplace": lambda: glmer(HERDS, CBPP, "binomial"),
    "poisson": lambda: glmer("incidence ~ period + offset(log(size)) + (1 | herd)", CBPP, "poisson"),
}


def lines(printed):
    """Without the note on a singular fit, which is in other words than R's."""
    return [line.rstrip() for line in str(printed).partition("Singular fit")[0].rstrip().splitlines()]


def words(printed):
    return " ".join(str(printed).split())


@pytest.mark.parametrize("name", FITS)
def test_the_fit_and_its_summary_print_as_in_r(name):
    fit = FITS[name]()
    assert lines(repr(fit)) == R["fits"][name]["fit"]
    assert lines(fit.summary()) == R["fits"][name]["summary"]


@pytest.mark.parametrize("length", [6, 11])
def test_names_are_shortened_as_in_r(length):
    assert abbreviate(R["abbreviated"]["names"], length) == R["abbreviated"][str(length)]


def test_the_summary_holds_its_numbers():
    fit = FITS["slopes"]()
    summary = fit.summary()
    pd.testing.assert_frame_equal(summary.table, fit.tidy().set_index("term"))
    pd.testing.assert_frame_equal(summary.variances, fit.variances)
    assert summary.correlation == pytest.approx(fit.vcov().to_numpy() / np.outer(fit.se, fit.se))
    assert (summary.groups, summary.df_method, summary.reml) == ({"Subject": 18}, "Satterthwaite", True)


def test_the_heading_names_the_method():
    fit = FITS["slopes"]()
    assert "t-tests use" not in words(fit.with_vcov(df=5).summary())
    assert "Quadrature, nAGQ = 9)" in words(glmer(HERDS, CBPP, "binomial", nagq=9).summary())


def test_many_fixed_effects_have_no_table_of_correlations():
    summary = lmer("Reaction ~ factor(Days) + poly(z, 3) + (1 | Subject)", SLEEP).summary()
    assert "not shown, as p = 13 > 12" in str(summary)
    assert summary.correlation.shape == (13, 13)


@pytest.mark.parametrize(
    ("term", "response", "note"),
    [
        ("(1 | g)", "e", "in (1 | g), the variance is 0 for (Intercept)."),
        ("(x || g)", "e + g", "the variance is 0 for x."),
        ("(x | g)", "e + g - g * x", "in (x | g), the correlation of (Intercept) and x is -1."),
    ],
)
def test_a_singular_fit_is_noted_without_a_warning(term, response, note, recwarn):
    # The errors are orthogonal to each group's line, so they add no variance between the groups.
    data = pd.DataFrame({"g": np.repeat(np.arange(6), 4), "x": [-3, -1, 1, 3] * 6, "e": [1, -1, -1, 1] * 6})
    fit = lmer(f"y ~ x + {term}", data.assign(y=data.eval(response)))
    assert note in words(fit.summary()) and note in words(repr(fit))
    assert not recwarn


def test_a_loaded_fit_has_the_same_summary(tmp_path):
    for name in ("slopes", "laplace"):
        fit = FITS[name]()
        fit.save(tmp_path / "fit.json")
        assert str(linmod.load(tmp_path / "fit.json").summary()) == str(fit.summary())


def test_html_escapes_the_users_names():
    data = SLEEP.rename(columns={"Subject": "<b>", "Days": "<i>"})
    html = lmer("Reaction ~ `<i>` + (`<i>` | `<b>`)", data).summary()._repr_html_()
    assert "<b>" not in html and "<i>" not in html
    assert "&lt;b&gt;" in html and html.count("<table") == 4


@pytest.mark.parametrize(
    ("member", "instead"),
    [("fixef", "coef"), ("VarCorr", "variances"), ("random_effects", "ranef"), ("isSingular", "singular")],
)
def test_rs_members_name_ours(member, instead):
    with pytest.raises(AttributeError, match=f"use fit.{instead}"):
        getattr(FITS["slopes"](), member)


def test_rs_keywords_name_ours():
    fit = FITS["slopes"]()
    for call, keyword, instead in [
        (lmer, "REML", "reml="),
        (lmer, "ddf", "df="),
        (glmer, "nAGQ", "nagq="),
        (fit.predict, "re.form", "random=False"),
        (fit.predict, "allow_new_levels", "unseen='mean'"),
    ]:
        with pytest.raises(LinmodError, match=f"use {instead}"):
            call(**{keyword: None})
