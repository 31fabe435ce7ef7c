"""A tour of linear models: transformations, several predictors, model choice, and analysis of variance.

Run `python examples/linear_models_and_anova.py [FOLDER]`. The figures are saved in FOLDER, or in
examples/output.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from scipy import stats

from linmod import (
    aic,
    anova,
    box_cox,
    condition_number,
    datasets,
    ez_anova,
    lm,
    model_matrix,
    plot_pairs,
    shapiro_test,
    tukey_hsd,
    vif,
)

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "output"
folder.mkdir(parents=True, exist_ok=True)

# 1. Stopping distance curves upwards with speed. Its power 0.4, which Box-Cox suggests, does not.
cars = datasets.load("cars")
raw, straightened = lm("dist ~ speed", cars), lm("dist^.4 ~ speed", cars)
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
raw.plot_fit(interval=None, ax=left)
straightened.plot_fit(interval=None, ax=right)
figure.savefig(folder / "cars_transformation.png")
power = box_cox(raw)
print(power)
power.plot().savefig(folder / "cars_box_cox.png")

print(straightened.coef.to_string(float_format="{:.7f}".format), end="\n\n")
straightened.plot_fit(interval=None, residuals=True).savefig(folder / "cars_residuals.png")
print(anova(straightened))
print(straightened.summary())

# 2. Several predictors: the dot stands for every other column. A pore's area and perimeter go together,
# which the variance inflation factors show.
rock = datasets.load("rock")
plot_pairs(rock).savefig(folder / "rock_pairs.png")
permeability = lm("perm ~ .", rock)
print(permeability.summary())
print(vif(permeability)[["vif", "df", "tolerance"]])
print(f"Condition number: {condition_number(permeability):.3f}")

# 3. Six models of a reaction rate. None has residuals far from normal, so their AICs can be trusted,
# and the lowest goes to a line in log concentration for each state.
puromycin = datasets.load("Puromycin")
predictors = ["conc", ".", "conc * state", "log(conc)", "log(conc) + state", "log(conc) * state"]
fits = {f"a{number}": lm(f"rate ~ {terms}", puromycin) for number, terms in enumerate(predictors, 1)}
for name, fit in fits.items():
    print(shapiro_test(fit.residuals().rename(f"residuals of {name}, {fit.formula}")))
print(aic(**fits).to_string(float_format="{:.4f}".format), end="\n\n")
fits["a6"].plot_fit().savefig(folder / "puromycin_fit.png")

# 4. Analysis of variance is a linear model on indicator columns. With an intercept the coefficients are
# differences from the first level; without one they are the group means.
example = pd.DataFrame(
    {
        "ID": range(1, 10),
        "Condition": pd.Categorical(["A"] * 3 + ["B"] * 3 + ["Control"] * 3, ["Control", "A", "B"]),
        # R's rnorm(9) after set.seed(12345).
        "y": [
            *(0.58552881784385558, 0.70946601750952432, -0.10930331468105392),
            *(-0.45349717346276303, 0.60588745584039361, -1.8179559677037289),
            *(0.63009855106839086, -0.2761841052252158, -0.28415974394337079),
        ],
    }
)
for values in (
    lm("y ~ Condition", example).coef,
    example.groupby("Condition", observed=True)["y"].mean(),
    lm("y ~ 0 + Condition", example).coef,
):
    print(values.to_string(float_format="{:.8f}".format), end="\n\n")
indicators = model_matrix("~ 0 + Condition", example)
print(indicators.astype(int))
print(indicators.attrs, end="\n\n")

# An F statistic's p-value is the upper tail of its distribution.
print(f"P(F(1, 6) > 0.72) = {stats.f.sf(0.72, 1, 6):.7f}\n")
print(ez_anova(example, dv="y", wid="ID", between="Condition", type=3, detailed=True))

# 5. Two crossed factors with unequal cells, where the type of the sums of squares matters.
mtcars = datasets.load("mtcars").reset_index(names="ID")
print(ez_anova(mtcars, dv="mpg", wid="ID", between=["vs", "am"], type=3, detailed=True))

# Which cells differ in horsepower? Those that share a letter do not.
mtcars["Cells"] = [f"vs={vs:g}, am={am:g}" for vs, am in zip(mtcars["vs"], mtcars["am"], strict=True)]
comparisons = tukey_hsd(lm("hp ~ Cells", mtcars), "Cells")
print(comparisons)
comparisons.plot(kind="means").savefig(folder / "mtcars_means.png")
comparisons.plot().savefig(folder / "mtcars_differences.png")
