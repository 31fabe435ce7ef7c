"""Claims frequency from start to finish: fit with exposure, cross-validate, save, and score elsewhere.

Run `python examples/claims_pipeline.py`. It needs scikit-learn. The policies are simulated.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import linmod

# Without the offset, a policy held for a month would count as much as one held for a year.
FORMULAS = [
    "~ offset(log(exposure))",
    "~ age + region + log(power) + offset(log(exposure))",
    "~ ns(age, df = 4) + region + log(power) + offset(log(exposure))",
]


def simulate(n: int = 40_000) -> pd.DataFrame:
    """Policies whose yearly rate is high for the young and the old, in cities, and for powerful cars."""
    random = np.random.default_rng(1)
    policies = pd.DataFrame(
        {
            "age": random.integers(18, 85, n),
            "region": random.choice(["city", "coast", "hills"], n),
            "power": random.lognormal(4.4, 0.3, n).round(),
            "exposure": random.uniform(0.05, 1, n).round(2),
        }
    )
    rate = 0.12 * np.exp(((policies.age - 55) / 35) ** 2) * (policies.power / 80) ** 0.7
    rate *= policies.region.map({"city": 1.5, "coast": 1.0, "hills": 0.8})
    return policies.assign(claims=random.poisson(rate * policies.exposure))


def train(path: Path) -> None:
    """Choose a formula by cross-validation, and save its fit to all the policies."""
    from sklearn.model_selection import GridSearchCV

    from linmod.sklearn import GLMRegressor

    policies = simulate()
    search = GridSearchCV(GLMRegressor(family="poisson"), {"formula": FORMULAS}, cv=5)
    search.fit(policies.drop(columns="claims"), policies.claims)
    print("Share of the held-out deviance explained:")
    for formula, explained in zip(FORMULAS, search.cv_results_["mean_test_score"], strict=True):
        print(f"  {explained:6.1%}  {formula}")

    fit = search.best_estimator_.model_
    print(f"\nRate ratios of {fit.formula}:")
    ratios = fit.tidy(conf_int=True, exponentiate=True)
    print(ratios[["term", "estimate", "lower", "upper"]].round(3).to_string(index=False))
    fit.save(path)
    print(f"\nSaved {path.stat().st_size:,} bytes.", flush=True)


def score(path: Path) -> None:
    """Score a batch with the saved model. This needs neither the policies nor scikit-learn."""
    batch = pd.DataFrame(
        {
            "age": [22, 55, 55, None, 40],
            "region": ["city", "hills", "hills", "coast", "islands"],
            "power": [120, 70, 70, 90, 80],
            "exposure": [1, 1, 0.5, 1, 1],
        },
        index=["young", "full-year", "half-year", "no-age", "new-region"],
    )
    model = linmod.load(path)
    try:
        model.predict(batch)
    except linmod.LinmodError as error:
        print(f"\nBy default, an unseen level is refused: {error}")
    print("\nExpected claims:")
    print(model.predict(batch, interval="confidence", unseen="nan").round(4))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        score(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            saved = Path(folder) / "claims.json"
            train(saved)
            subprocess.run([sys.executable, __file__, saved], check=True)
