"""How a problem is stated changes neither a marginal effect's test nor whether it has one."""

import numpy as np
import pytest
from invariance.changes import CHANGES, applies
from invariance.kinds import KINDS
from invariance.problems import SEEDS, random_problem
from numpy.testing import assert_allclose

from linmod import marginal_effects

pytestmark = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
@pytest.mark.parametrize("kind", ["lm", "logit", "lmer"])
def test_marginal_effects_do_not_depend_on_how_the_problem_is_stated(kind, seed):
    problem = random_problem(kind, seed)
    expected = marginal_effects(problem.fit()).table["statistic"]
    for change, restate in CHANGES.items():
        # Lazy data has no rows to average over.
        if applies(change, KINDS[kind]) and change != "partitions":
            restated = restate(problem, np.random.default_rng([seed, *change.encode()]))
            found = marginal_effects(restated.fit).table["statistic"]
            assert_allclose(found, expected, rtol=1e-4, atol=1e-5, err_msg=f"{change}: {problem.formula}")
