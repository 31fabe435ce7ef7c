"""A regression of lung volume on age, and a logistic model of smoking, on the bundled FEV data."""

from linmod import datasets, glm, lm

fev = datasets.load("fev")
print(lm("FEV ~ Age", fev).summary())
print(glm("Smoke ~ Age + Gender", fev, family="binomial").summary())
