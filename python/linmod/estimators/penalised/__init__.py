"""Ridge, lasso and elastic net: paths over lambda, their cross-validation, and the fit at one lambda."""

from linmod.estimators.penalised.estimator import PenalisedEstimator
from linmod.estimators.penalised.fit import PenalisedFit
from linmod.estimators.penalised.functions import elastic_net, lasso, ridge
from linmod.estimators.penalised.path import GroupedPath, PenalisedPath

__all__ = [
    "GroupedPath",
    "PenalisedEstimator",
    "PenalisedFit",
    "PenalisedPath",
    "elastic_net",
    "lasso",
    "ridge",
]
