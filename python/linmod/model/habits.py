"""Members that R and statsmodels have taught people to reach for, and what to write instead."""

from __future__ import annotations

from linmod.data.text import suggestion

_INSTEAD = {
    "coefficients coefs coef_ params beta fixef fe_params fixed_effects": "fit.coef",
    "bse std_err stderr": "fit.se",
    "resid resid_response": "fit.residuals()",
    "resid_pearson": 'fit.residuals("pearson")',
    "resid_deviance": 'fit.residuals("deviance")',
    "fittedvalues fitted_values": "fit.fitted",
    "pvalues p_values": 'fit.tidy()["p_value"]',
    "tvalues": 'fit.tidy()["statistic"]',
    "conf_int": "fit.confint()",
    "cov_params": "fit.vcov()",
    "get_robustcov_results": 'fit.with_vcov("HC3")',
    "get_prediction": 'fit.predict(new, interval="confidence")',
    "get_influence hatvalues cooks_distance covratio dfbeta": "fit.influence()",
    "termplot crPlots": "fit.plot_terms()",
    "avPlots": "fit.plot_added()",
    "outlier_test outlierTest": "linmod.outlier_test(fit)",
    "plot_coef": "linmod.plot_coef(fit)",
    "to_latex as_latex": "linmod.model_table(fit).to_latex()",
    "df_resid": "fit.df_residual",
    "llf logLik": "fit.loglik",
    "AIC": "fit.aic",
    "BIC": "fit.bic",
    "rsquared r2": "fit.r_squared, on a fit from lm",
    "rsquared_adj": "fit.adj_r_squared, on a fit from lm",
    "fvalue": "fit.f_statistic, on a fit from lm",
    "ssr": "fit.rss, on a fit from lm",
    "VarCorr varcorr cov_re vcomp": "fit.variances, on a mixed model",
    "random_effects ranefs blups": "fit.ranef(), on a mixed model",
    "isSingular is_singular": "fit.singular, on a mixed model",
    "REMLcrit": "fit.deviance",
    "ngrps n_groups": "fit.summary().groups, on a mixed model",
    "dotplot": "fit.plot_ranef(), on a mixed model",
    "first_stage": "instruments, as in lm('y ~ x | price ~ cost', data), for a fit that has one",
    "summary2": "fit.summary()",
    "fit": "the fit as it is, since it has already been fitted",
    "anova Anova anova_lm": "linmod.anova(fit)",
    "t_test f_test wald_test linear_hypothesis": 'linmod.linear_hypothesis(fit, "a = b")',
    "emmeans": 'linmod.emmeans(fit, "term")',
    "tukey_hsd TukeyHSD": 'linmod.tukey_hsd(fit, "term")',
    "drop1": "linmod.drop1(fit)",
    "add1": "linmod.add1(fit, scope)",
    "step": "linmod.step(fit)",
    "vif": "linmod.vif(fit)",
}
_HABITS = {name: call for names, call in _INSTEAD.items() for name in names.split()}


def unknown_member(fit: object, name: str) -> AttributeError:
    """The error for a member that `fit` lacks."""
    message = f"a {type(fit).__name__} has no member {name!r}"
    if name in _HABITS:
        message += f"; use {_HABITS[name]}"
    elif not name.startswith("_"):
        message += suggestion(name, [member for member in dir(type(fit)) if not member.startswith("_")])
    return AttributeError(message)
