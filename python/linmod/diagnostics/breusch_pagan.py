"""The Breusch-Pagan test of equal variance."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from linmod import _native
from linmod.diagnostics.projection import Projection, Selection, scaled_residuals
from linmod.errors import LinmodError, check_option, lists_keywords
from linmod.inference.arguments import normal_model
from linmod.model.fit import Fit
from linmod.model.protocol import Model
from linmod.report.base import HypothesisTest

if TYPE_CHECKING:
    from linmod._native import Floats


def variance_trend(
    model: Model, design: Selection, residuals: Floats, studentize: bool = True
) -> HypothesisTest:
    """The Breusch-Pagan test of any fit's scaled residuals."""
    from scipy.special import chdtrc

    squares, frame = residuals**2, design.rows.frame
    squares /= squares.mean()
    if not model.spec.intercept:
        labels = [term.label for term in model.spec.terms]
        frame = frame.with_spec(model.spec.keep_terms(labels, intercept=True, recode=False))
    response = design.scatter(squares)
    solution, norms = _native.lm(frame.table(design.positions, response, None, None))
    residual, explained = norms["residual_norm"], norms["explained_norm"]
    if not (df := solution["rank"] - 1):
        raise LinmodError("the model has no predictor for the variance to depend on")
    if np.ptp(squares) < 1e-10:  # residuals all of one size, up to rounding
        statistic = 0.0
    else:
        statistic = explained**2 * (design.n / (explained**2 + residual**2) if studentize else 0.5)
    return HypothesisTest(
        method=f"{'studentized ' * studentize}Breusch-Pagan test",
        data_name=model.spec.formula,
        statistic_name="BP",
        statistic=statistic,
        df=df,
        p_value=float(chdtrc(df, statistic)),
    )


@lists_keywords
def breusch_pagan(fit: Fit, studentize: bool = True) -> HypothesisTest:
    """Test whether a linear model's residual variance depends on its predictors, as `lmtest::bptest`.

    A weighted fit is tested on its weighted residuals, so it passes if the weights account for the
    variance.

    Parameters
    ----------
    fit : Fit
        A linear model.
    studentize : bool
        Whether to use Koenker's form, which does not need normal errors.

    Returns
    -------
    HypothesisTest
        The chi-squared `statistic`, `df` and `p_value`.

    References
    ----------
    Breusch, T. S. and Pagan, A. R. (1979). "A simple test for heteroscedasticity and random coefficient
    variation". *Econometrica* 47, 1287-1294.

    Koenker, R. (1981). "A note on studentizing a test for heteroscedasticity". *Journal of Econometrics*
    17, 107-112.

    Examples
    --------
    >>> from linmod import breusch_pagan, datasets, lm
    >>> fit = lm("dist ~ speed", datasets.load("cars"))
    >>> round(breusch_pagan(fit).p_value, 4)
    0.073
    """
    model = normal_model(fit, "breusch_pagan")
    check_option("studentize", studentize, (True, False))
    design = Projection(model, "breusch_pagan")
    return variance_trend(model, design, scaled_residuals(design), bool(studentize))
