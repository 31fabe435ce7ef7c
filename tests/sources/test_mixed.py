"""`lmer` on lazy data gives the fit that the same rows give in memory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from linmod import LinmodError, anova, glmer, lmer
from linmod.design.lazy.observations import Batched


@pytest.fixture(scope="module")
def grouped(data):
    """Each level of `run` is in one batch or two, those of `name` are everywhere, and `pair` has hundreds."""
    rng, rows = np.random.default_rng(1), np.arange(len(data))
    run, name, pair = rows // 17, rng.integers(15, size=len(rows)), rng.permutation(rows) // 2
    effects = rng.normal(size=(4, len(rows)))
    return data.assign(
        y=data.y + effects[0, run] + effects[1, run] * data.z + effects[2, name] + effects[3, pair],
        run=run,
        pair=pair,
        name=pd.Series([f"n{j}" for j in name], dtype=object).where(rows % 41 > 0),
        kind=pd.Categorical([f"k{j}" for j in run], [f"k{j}" for j in range(40, -1, -1)]),
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z + g + (z | run)", {"weights": "w"}),
        ("y ~ scale(x) + (z || kind) + (1 | name)", {"reml": False, "offset": "z"}),
        ("y ~ 0 + x + (1 | pair) + (1 | run) + (1 | name)", {}),
        ("y ~ z + (1 | name / k) + (0 + poly(z, 2) | run)", {"subset": "x > 2"}),
    ],
)
def test_the_fit_does_not_depend_on_the_batches(lazy, grouped, formula, options):
    found, expected = (lmer(formula, rows, **options) for rows in (lazy(grouped), grouped))
    new = grouped[::7]
    for table in (
        lambda fit: fit.tidy(),
        lambda fit: fit.glance(),
        lambda fit: fit.variances,
        lambda fit: fit.ranef().sort_values(["group", "term", "level"], ignore_index=True),
        lambda fit: anova(fit, type=3).table,
        lambda fit: fit.predict(new, interval="prediction", unseen="mean", se=True),
    ):
        assert_frame_equal(table(found), table(expected), rtol=1e-6, atol=1e-8)


def test_batches_that_declare_their_own_categories_are_merged(partitioned, grouped):
    unknown = partitioned(grouped).astype({"run": "category", "name": "category"})
    found, expected = (lmer("y ~ x + (1 | run) + (1 | name)", rows) for rows in (unknown, grouped))
    assert_frame_equal(found.ranef(), expected.ranef(), rtol=1e-6)


@pytest.mark.parametrize("module", ["polars", "pyarrow"])
def test_an_eager_frame_of_another_library_works(grouped, module):
    library = pytest.importorskip(module)
    rows = (library if module == "polars" else library.Table).from_pandas(grouped)
    for fit in (
        lambda data: lmer("y ~ z + (z | kind) + (1 | name)", data),
        lambda data: glmer("count ~ z + (1 | run) + (1 | name)", data, "poisson"),
    ):
        assert_allclose(fit(rows).fitted, fit(grouped).fitted, rtol=1e-7)


def test_testing_and_comparing_fits_reads_no_rows(lazy, grouped, monkeypatch):
    rows = lazy(grouped)
    fits = [lmer(formula, rows) for formula in ("y ~ z + (1 | run)", "y ~ z + x + (z | run)")]
    expected = anova(*(lmer(fit.formula, grouped) for fit in fits)).table
    monkeypatch.setattr(Batched, "fold", pytest.fail)
    assert_frame_equal(anova(*fits).table, expected, rtol=1e-6)
    assert fits[1].formula in str(fits[1].summary())


def test_glmer_refuses_before_it_reads(lazy, grouped, monkeypatch):
    monkeypatch.setattr(Batched, "__init__", pytest.fail)
    with pytest.raises(LinmodError, match=r"glmer .* cannot take lazy data.*collect"):
        glmer("count ~ z + (1 | run)", lazy(grouped), "poisson")
