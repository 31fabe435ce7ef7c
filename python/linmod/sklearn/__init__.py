"""`lm`, `glm` and their penalised fits as scikit-learn estimators.

`X` is an array, whose columns are named `x0`, `x1`, ..., a frame, or a SciPy sparse matrix. `formula` is
one-sided, as in `"~ age + region + offset(log(exposure))"`; without one, every column enters beside an
intercept.
"""

from linmod.errors import import_extra

import_extra("sklearn", "sklearn")
from linmod.sklearn.classifier import GLMClassifier  # noqa: E402
from linmod.sklearn.regressors import GLMRegressor, LinearModel  # noqa: E402

__all__ = ["GLMClassifier", "GLMRegressor", "LinearModel"]
