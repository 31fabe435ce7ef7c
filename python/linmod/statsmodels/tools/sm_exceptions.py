"""linmod's warnings under the names by which scripts filter statsmodels'."""

from linmod.errors import ConvergenceWarning, LinmodError, RankWarning, SeparationWarning
from linmod.statsmodels.unsupported import missing_from

__all__ = [
    "ConvergenceWarning",
    "PerfectSeparationError",
    "PerfectSeparationWarning",
    "SingularMatrixWarning",
]
__getattr__ = missing_from(__name__)

PerfectSeparationWarning, SingularMatrixWarning = SeparationWarning, RankWarning


class PerfectSeparationError(LinmodError):
    """Separation in a model whose `raise_on_perfect_prediction` is set; otherwise it only warns."""
