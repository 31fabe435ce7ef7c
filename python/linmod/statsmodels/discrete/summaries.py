"""What a discrete model says of itself beside the model that has only constants."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from linmod.inference.anova.table import chi_squared_p
from linmod.statsmodels.iolib.summary import Facts, date_and_time
from linmod.statsmodels.iolib.summary2 import now


class AgainstNull:
    """Members of results that have `llf`, the likelihood ratio `llr`, and the number of `_steps` taken."""

    scale, method = 1.0, "MLE"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property
    def converged(self) -> bool:
        """Whether the iteration reached the likelihood's maximum. Under separation there is none."""
        return self._fit.converged and not self._fit.parameters.divergent.any()

    @property
    def mle_retvals(self) -> dict[str, Any]:
        """How the iteration ended. Each step evaluates the likelihood and its gradient together."""
        counts = dict.fromkeys(["iterations", "fcalls", "gcalls"], self._steps)
        ending = {"warnflag": int(not self.converged), "converged": self.converged}
        return {"fopt": -self.llf / self.nobs, **counts, **ending}

    @property
    def llnull(self) -> np.float64:
        """The log-likelihood with only a constant and the offset."""
        return self.llf - self.llr / 2

    @property
    def llr_pvalue(self) -> np.float64:
        """The p-value of `llr`."""
        return chi_squared_p(max(self.llr, np.float64(0)), self.df_model)

    @property
    def prsquared(self) -> np.float64:
        """McFadden's pseudo R squared."""
        return -self.llr / 2 / (self.llnull or np.nan)

    def _facts(self, yname: str) -> tuple[str, Facts, Facts]:
        model = type(self.model).__name__
        left = [
            ("Dep. Variable:", yname),
            ("Model:", model),
            ("Method:", self.method),
            *date_and_time(),
            ("converged:", str(self.converged)),
            ("Covariance Type:", self.cov_type),
        ]
        right = [
            ("No. Observations:", f"{self.nobs:6d}"),
            ("Df Residuals:", f"{self.df_resid:6.0f}"),
            ("Df Model:", f"{self.df_model:6.0f}"),
            ("Pseudo R-squ.:", f"{self.prsquared:#6.4g}"),
            ("Log-Likelihood:", f"{self.llf:#8.5g}"),
            ("LL-Null:", f"{self.llnull:#8.5g}"),
            ("LLR p-value:", f"{self.llr_pvalue:#6.4g}"),
        ]
        return f"{model} Regression Results", left, right

    def _facts2(self, yname: str) -> tuple[str, Facts]:
        model = type(self.model).__name__
        facts = [
            ("Model:", model),
            ("Dependent Variable:", yname),
            now(),
            ("No. Observations:", str(self.nobs)),
            ("Df Model:", f"{self.df_model:.0f}"),
            ("Df Residuals:", f"{self.df_resid:.0f}"),
            ("Converged:", f"{self.converged:.4f}"),
            ("No. Iterations:", f"{self._steps:.4f}"),
            ("Method:", self.method),
            ("Pseudo R-squared:", f"{self.prsquared:.3f}"),
            ("AIC:", f"{self.aic:.4f}"),
            ("BIC:", f"{self.bic:.4f}"),
            ("Log-Likelihood:", f"{self.llf:#.5g}"),
            ("LL-Null:", f"{self.llnull:#.5g}"),
            ("LLR p-value:", f"{self.llr_pvalue:#.5g}"),
            ("Scale:", f"{self.scale:#.5g}"),
        ]
        return f"Results: {model}", facts
