"""linmod's warnings under the names by which scripts filter statsmodels'."""

from linmod.errors import ConvergenceWarning, RankWarning, SeparationWarning
from linmod.statsmodels.unsupported import missing_from

__all__ = ["ConvergenceWarning", "PerfectSeparationWarning", "SingularMatrixWarning"]
__getattr__ = missing_from(__name__)

PerfectSeparationWarning, SingularMatrixWarning = SeparationWarning, RankWarning
