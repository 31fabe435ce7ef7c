"""linmod's warnings under the names by which scripts filter statsmodels'."""

from linmod.data.errors import MissingValueError
from linmod.errors import ConvergenceWarning, LinmodError, LinmodWarning, RankWarning, SeparationWarning
from linmod.statsmodels.unsupported import missing_from

__all__ = [
    "ConvergenceWarning",
    "MissingDataError",
    "PerfectSeparationError",
    "PerfectSeparationWarning",
    "SingularMatrixWarning",
    "ValueWarning",
]
__getattr__ = missing_from(__name__)

PerfectSeparationWarning, SingularMatrixWarning = SeparationWarning, RankWarning
MissingDataError = MissingValueError


class ValueWarning(LinmodWarning):
    """A default that is unlikely to be what was meant."""


class PerfectSeparationError(LinmodError):
    """Separation in a model whose `raise_on_perfect_prediction` is set; otherwise it only warns."""
