"""The claims-frequency example, run as a user would."""

import re
import runpy
import subprocess
import sys

import numpy as np
from numpy.testing import assert_allclose
from support import ROOT

from linmod import glm

SCRIPT = ROOT / "examples" / "claims_pipeline.py"


def test_the_claims_pipeline_scores_elsewhere_as_the_chosen_fit_does():
    done = subprocess.run([sys.executable, SCRIPT], capture_output=True, text=True, check=True)
    assert done.stderr == "" and "region has the level 'islands'" in done.stdout
    without, with_zones = map(
        float, re.search(r"deviance: (\S+) without the zones, (\S+)", done.stdout).groups()
    )
    assert with_zones < without
    scores = [line.split()[1:] for line in done.stdout.splitlines()[-5:]]

    example = runpy.run_path(str(SCRIPT))
    fit = glm(f"claims {example['FORMULAS'][-1]}", example["simulate"](), "poisson")
    known = {"age": [22, 55], "region": ["city", "hills"], "power": [120, 70], "exposure": 1}
    young, full_year = fit.predict(known, interval="confidence").to_numpy()
    expected = [young, full_year, full_year / 2, [np.nan] * 3, [np.nan] * 3]
    assert_allclose(np.array(scores, dtype=float), expected, atol=5e-5)
