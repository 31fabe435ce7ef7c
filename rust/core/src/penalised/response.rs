//! The response: where a fit starts, and each row's loss and derivatives.

use super::descent::Evaluation;
use super::folds::NO_FOLD;
use crate::design::Rows;
use crate::glm::unit::{self, Quantity};
use crate::glm::{Family, Link, Model};
use crate::kernels::elementary::{exp, ln, zero_unless};
use crate::kernels::panel::TILE;
use crate::kernels::products::lane_sum;
use crate::runtime::ensure_memory;
use crate::runtime::simd::vectorised;
use crate::{Error, Result};

/// The rows' responses, if the family allows them all.
pub fn checked_response(rows: Rows, family: Family) -> Result<Vec<f64>> {
    ensure_memory(rows.count())?;
    let y = rows.read(rows.table.response, 0.0);
    let refused = y.iter().position(|&y| !family.allows(y));
    refused.map_or(Ok(y), |i| Err(Error::Response { row: rows.tile(i / TILE).0.row(i % TILE) }))
}

pub(super) struct Responses {
    pub y: Vec<f64>,
    pub weights: Vec<f64>,
    pub offset: Vec<f64>,
}

/// The length of a fold's part of [`Responses::totals`].
pub(super) const TOTALS: usize = 3;

impl Responses {
    pub fn read(rows: Rows, family: Family) -> Result<Self> {
        let table = rows.table;
        let y = checked_response(rows, family)?;
        ensure_memory(2 * y.len())?;
        Ok(Self { y, weights: rows.read(table.weights, 1.0), offset: rows.read(table.offset, 0.0) })
    }

    /// For each of `count` folds, the weighted sums of one, the response and the offset.
    pub fn totals(&self, folds: &[u32], count: usize) -> Vec<f64> {
        let mut totals = vec![0.0; TOTALS * count];
        for (i, weight) in self.weights.iter().enumerate() {
            let own = &mut totals[TOTALS * folds.get(i).map_or(0, |&fold| fold as usize)..];
            own.iter_mut().zip([1.0, self.y[i], self.offset[i]]).for_each(|(total, value)| *total += weight * value);
        }
        totals
    }
}

/// Why a fit's intercept would be infinite.
pub(super) fn one_sided(fold: u32) -> Error {
    Error::Shape(if fold == NO_FOLD {
        "the rows used lack a class of the response, or all its counts are 0, so an intercept has no finite estimate"
    } else {
        "one fold holds every row of a class, or every count above 0, so the other rows cannot be fitted without it; \
         give folds that spread those rows"
    })
}

/// An intercept near that of the null model, from the fitted rows' totals.
pub(super) fn starting_intercept(Model { link, .. }: Model, totals: &[f64], fold: u32) -> Result<f64> {
    let predictor = link.apply(totals[1] / totals[0]);
    let is_inside = totals[1] != 0.0 && !(link.is_sigmoid() && totals[1] >= totals[0]);
    if is_inside && predictor.is_finite() { Ok(predictor - totals[2] / totals[0]) } else { Err(one_sided(fold)) }
}

/// Sums over some rows, from which an [`Evaluation`] is made.
pub(super) const SUMS: usize = 5;

pub(super) fn evaluation(sums: &[f64], weight: f64, gradient: Vec<f64>) -> Evaluation {
    Evaluation {
        loss: 0.5 * sums[0] / weight,
        held_out: sums[1],
        spread: (sums[2] / weight).sqrt(),
        rounding: 4e-15 * (sums[3] / weight).sqrt(),
        curvature: sums[4] / weight,
        gradient,
        ..Evaluation::default()
    }
}

/// Some rows, with the weights that they have in the fit and in the fold that it holds out.
pub(super) struct Observed<'a> {
    pub y: &'a [f64],
    pub fitted: &'a [f64],
    pub held_out: &'a [f64],
}

impl Observed<'_> {
    /// Fills the weighted first and second derivatives of half the deviance by `eta`. The first output is scratch.
    pub fn derivatives(&self, model: Model, eta: &[f64], out: [&mut [f64]; 3]) -> Result<[f64; SUMS]> {
        let len = eta.len();
        let (y, [deviance, first, second]) = (&self.y[..len], out.map(|out| &mut out[..len]));
        macro_rules! fill {
            ($family:expr, $link:expr) => {
                vectorised! {
                    let outputs = deviance.iter_mut().zip(first.iter_mut()).zip(second.iter_mut());
                    for (((deviance, first), second), (&y, &eta)) in outputs.zip(y.iter().zip(eta)) {
                        let row = $family.contribution(y, $link.mean(eta));
                        (*deviance, *first, *second) = (row.deviance, row.score, row.fisher);
                    }
                }
            };
        }
        let is_binary = || vectorised!(y.iter().fold(true, |all, &y| all & (y * (1.0 - y) == 0.0)));
        match (model.family, model.link) {
            (Family::Gaussian, Link::Identity) => fill!(Family::Gaussian, Link::Identity),
            (Family::Poisson, Link::Log) => fill!(Family::Poisson, Link::Log),
            (Family::Binomial, Link::Logit) if is_binary() => fill!(Family::Bernoulli, Link::Logit),
            _ => {
                unit::evaluate(model, Quantity::Deviance, eta, y, deviance)?;
                unit::evaluate(model, Quantity::Score, eta, y, first)?;
                unit::evaluate(model, Quantity::ObservedWeight, eta, y, second)?;
            }
        }
        let (fitted, unit) = (&self.fitted[..len], model.link.unit(0.0));
        Ok(vectorised! {
            let weighted = |weight: f64, value: f64| zero_unless(weight > 0.0, weight * value);
            let sums = [
                lane_sum([fitted, deviance], |[w, d]| weighted(w, d)),
                lane_sum([&self.held_out[..len], deviance], |[w, d]| weighted(w, d)),
                lane_sum([fitted, first], |[w, s]| weighted(w, s * s)),
                lane_sum([fitted, second, eta], |[w, h, eta]| weighted(w, h * h * (eta * eta + unit))),
                lane_sum([fitted, second], |[w, h]| weighted(w, h)),
            ];
            for ((first, second), &weight) in first.iter_mut().zip(second.iter_mut()).zip(fitted) {
                (*first, *second) = (weighted(weight, -*first), weighted(weight, *second));
            }
            sums
        })
    }

    /// For a multinomial, whose `y` is the class: turns the predictors, class by class, into probabilities, and
    /// fills the weighted derivatives.
    pub fn class_derivatives(&self, eta: &mut [f64], first: &mut [f64]) -> [f64; SUMS] {
        let n = self.y.len();
        let (mut top, mut total) = (vec![f64::NEG_INFINITY; n], vec![0.0; n]);
        eta.chunks(n).for_each(|eta| top.iter_mut().zip(eta).for_each(|(top, eta)| *top = top.max(*eta)));
        let mut deviance: Vec<_> = (0..n).map(|i| top[i] - eta[self.y[i] as usize * n + i]).collect();
        let (mut squares, mut curvature) = (0.0, 0.0);
        vectorised! {
            for eta in eta.chunks_mut(n) {
                for ((eta, top), total) in eta.iter_mut().zip(&top).zip(&mut total) {
                    *eta = exp(*eta - top);
                    *total += *eta;
                }
            }
            deviance.iter_mut().zip(&total).for_each(|(deviance, &total)| *deviance = 2.0 * (*deviance + ln(total)));
            for (class, (chances, first)) in eta.chunks_mut(n).zip(first.chunks_mut(n)).enumerate() {
                chances.iter_mut().zip(&total).for_each(|(chance, total)| *chance /= total);
                let residual = |chance: f64, y: f64| chance - f64::from(y == class as f64);
                for ((first, &chance), (&y, weight)) in first.iter_mut().zip(&*chances).zip(self.y.iter().zip(self.fitted)) {
                    *first = weight * residual(chance, y);
                }
                squares += lane_sum([first, chances, self.y], |[first, chance, y]| first * residual(chance, y));
                curvature += lane_sum([self.fitted, chances], |[w, chance]| w * chance * (1.0 - chance));
            }
        }
        let [fitted, held_out] = [self.fitted, self.held_out].map(|w| lane_sum([w, &deviance], |[w, d]| w * d));
        [fitted, held_out, squares, self.fitted.iter().sum(), curvature * n as f64 / eta.len() as f64]
    }
}
