"""One predictor, from correlation to diagnostics: does a child's lung capacity grow with age?

Run `python examples/simple_regression.py [FOLDER]`. The figures are saved in FOLDER, or in examples/output.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from linmod import breusch_pagan, cor_test, datasets, lm

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "output"
folder.mkdir(parents=True, exist_ok=True)

# FEV is the air, in litres, that a child can blow out in one second.
fev = datasets.load("fev")
print(f"{len(fev)} children, aged {fev['Age'].min()} to {fev['Age'].max()}")
print(fev.head())

# Is there a relation at all?
print(cor_test(fev["FEV"], fev["Age"]))

# The least-squares line. Read its summary from the bottom: the F test says that the model beats the mean,
# R-squared says by how much, and the slope is the gain in litres for each year of age.
fit = lm("FEV ~ Age", fev)
print(fit.summary())
fit.plot_fit().savefig(folder / "fev_fit.png")

# No other line has so small a sum of squared errors.
sample = fev.iloc[::22]
small = lm("FEV ~ Age", sample)
age, observed, fitted = sample["Age"], sample["FEV"], small.fitted
mean = np.full(len(sample), observed.mean())
figure, ax = plt.subplots(layout="constrained")
ax.plot(age, observed, "o", color="grey")
for name, line, color in [
    ("the mean", mean, "tab:red"),
    ("half the slope", (mean + fitted) / 2, "tab:green"),
    ("least squares", fitted, "tab:blue"),
]:
    ax.plot(age, line, color=color, label=f"{name}: {((observed - line) ** 2).sum():.1f}")
ax.set(xlabel="Age", ylabel="FEV", title=f"Three lines through {len(sample)} of the children")
ax.legend(title="Sum of squared errors")
figure.savefig(folder / "fev_candidate_lines.png")

# The variation about the mean splits into what the line explains and what it leaves.
print(f"TSS {fit.tss:.3f} = ESS {fit.ess:.3f} + RSS {fit.rss:.3f}")
print(f"R-squared = ESS / TSS = {fit.ess / fit.tss:.4f}")
figure, axes = plt.subplots(1, 3, figsize=(12, 4), sharey=True, layout="constrained")
parts = {
    f"Total: {small.tss:.1f}": (mean, observed),
    f"Explained: {small.ess:.1f}": (mean, fitted),
    f"Residual: {small.rss:.1f}": (fitted, observed),
}
for ax, (title, ends) in zip(axes, parts.items(), strict=True):
    small.plot_fit(interval=None, ax=ax)
    ax.axhline(observed.mean(), color="grey", linestyle="--")
    ax.vlines(age, *ends, color="tab:green")
    ax.set_title(title)
figure.savefig(folder / "fev_sums_of_squares.png")

# A significant model can still be the wrong one. The residuals bend, and fan out as the fitted values grow,
# though no single child has much influence. The model needs more than age.
fit.plot().savefig(folder / "fev_diagnostics.png")
print(breusch_pagan(fit))
print(fit.check())
