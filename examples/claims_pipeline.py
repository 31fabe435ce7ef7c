"""Claims frequency from start to finish: fit, cross-validate, add zones, save, and score elsewhere.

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
    """Policies whose yearly rate rises for the young and old, in cities, with power, and in some zones."""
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
    # A few of the 400 zones are large. Many are so small that they have no claim.
    sizes = 1 / np.arange(1, 401)
    zone = random.choice(400, n, p=sizes / sizes.sum())
    rate *= random.lognormal(0, 0.3, 400)[zone]
    return policies.assign(
        zone=[f"Z{code:03}" for code in zone], claims=random.poisson(rate * policies.exposure)
    )


def add_zones(policies: pd.DataFrame) -> None:
    """Add the zones under a ridge penalty. Without one, a zone with no claim would have a rate of zero."""
    free = {"ns(age, df = 4)": 0, "region": 0, "log(power)": 0}
    path = linmod.ridge(
        f"claims {FORMULAS[-1]} + zone",
        policies,
        "poisson",
        lambdas=np.geomspace(100, 1e-4, 19),
        folds=5,
        penalty_factor=free,
        standardize=False,  # so that a small zone is pulled further than a large one
    )
    fit, held_out = path.best(), path.cv["deviance"]
    print(
        f"\nHeld-out deviance: {held_out.iloc[0]:.4f} without the zones, {held_out[fit.lam]:.4f} with them."
    )
    zones = np.exp(fit.coef.filter(like="zone"))
    print(f"The rate ratios of {len(zones)} zones run from {zones.min():.2f} to {zones.max():.2f}.")
    new = fit.predict(policies.head(1).assign(zone="Z999"), unseen="mean")
    print(f"A policy in a new zone takes the ratio 1, and expects {new.iloc[0]:.3f} claims.")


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
    add_zones(policies)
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
