"""All that a new kind of model needs. docs/architecture.md shows how to add one."""

from linmod.design.observations import Observations
from linmod.estimators import categorical, counts, mixed, penalised, robust  # noqa: F401 - to fill KINDS
from linmod.fitting import fit_formula
from linmod.grouped import GroupedFit
from linmod.model.abilities import (
    AbsorbedEffects,
    Deviances,
    Factored,
    Instruments,
    JointScores,
    LeastSquares,
    Likelihood,
    RandomEffects,
    Record,
    Scores,
    SeveralFits,
    require,
)
from linmod.model.covariance import Covariance
from linmod.model.fit import Fit
from linmod.model.mean import LinearPredictor, MeanFunction
from linmod.model.options import FormulaOptions, Keys
from linmod.model.parameters import Parameters, Solution
from linmod.model.problems import Problem
from linmod.model.protocol import KINDS, Estimator, Model
from linmod.model.rows import DenseRows
from linmod.saving.parameters import read_covariance, read_parameters, write_covariance, write_parameters

__all__ = [
    "KINDS",
    "AbsorbedEffects",
    "Covariance",
    "DenseRows",
    "Deviances",
    "Estimator",
    "Factored",
    "Fit",
    "FormulaOptions",
    "GroupedFit",
    "Instruments",
    "JointScores",
    "Keys",
    "LeastSquares",
    "Likelihood",
    "LinearPredictor",
    "MeanFunction",
    "Model",
    "Observations",
    "Parameters",
    "Problem",
    "RandomEffects",
    "Record",
    "Scores",
    "SeveralFits",
    "Solution",
    "fit_formula",
    "read_covariance",
    "read_parameters",
    "require",
    "write_covariance",
    "write_parameters",
]
