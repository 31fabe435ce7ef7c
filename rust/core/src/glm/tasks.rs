//! The passes that a GLM needs besides its cross-products.

use super::family::{Family, ResponseSums};
use super::link::{Link, with_link};
use super::working::{Direction, Point, Working};
use crate::design::{Combination, Layout, Tile};
use crate::kernels::elementary::{ln, ln_1p};
use crate::kernels::panel::Panel;
use crate::kernels::products::{axpy, lane_sum, range, sum};
use crate::kernels::special::{Tabulated, polygamma_differences};
use crate::pass::{Fold, Partial, Size};
use crate::runtime::simd::vectorised;
use serde::{Deserialize, Serialize};

/// Checks the response and sums what depends on it alone.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Response(pub Family);

pub(crate) struct ResponseReport {
    pub sums: ResponseSums,
    pub mean_offset: f64,
    /// Whether some binomial row has a count of successes or trials that is not whole.
    pub fractional: bool,
    /// Whether some binomial response is neither 0 nor 1.
    pub proportions: bool,
    pub first_invalid: Option<usize>,
    pub range: [f64; 2],
}

impl ResponseReport {
    pub fn read(partial: &Partial) -> Self {
        let [count, weights, response, log_weights, saturated, offset, fractional, proportions] =
            std::array::from_fn(|k| partial.sums[k]);
        Self {
            sums: ResponseSums { count, weights, response, log_weights, saturated },
            mean_offset: offset / weights,
            fractional: fractional > 0.0,
            proportions: proportions > 0.0,
            first_invalid: partial.maxima[0].is_finite().then(|| -partial.maxima[0] as usize),
            range: [-partial.maxima[1], partial.maxima[2]],
        }
    }
}

/// A binomial row as R's likelihood reads it: whole successes and trials, and the weight of that outcome.
fn binomial_counts(y: f64, weight: f64, trials: f64) -> [f64; 3] {
    [(y * trials).round_ties_even(), trials.round_ties_even(), weight / trials]
}

impl Fold for Response {
    fn size(&self, _: &Layout) -> Size {
        Size { sums: 8, maxima: 3, ..Size::default() }
    }

    fn row_cost(&self, _: &Layout) -> usize {
        10
    }

    fn start(&self, _: &Layout, rows: usize) -> impl FnMut(&Tile, &mut Partial) {
        let (family, mut panel) = (self.0, Panel::new(rows, 3));
        let mut by_count = Tabulated::new(move |y| family.saturated(y, 1.0));
        move |tile, partial| {
            let ([y, w, spare], table, len) = (panel.split(), tile.rows.table, tile.len);
            tile.read(table.response, 0.0, y);
            tile.read(table.weights, 1.0, w);
            tile.read(table.offset, 0.0, spare);
            let (y, w) = (&y[..len], &w[..len]);
            let dot = |other: &[f64]| vectorised!(lane_sum([w, other], |[w, other]| w * other));
            let (offset, (low, high)) = (dot(spare), range(y));
            partial.maxima[1] = partial.maxima[1].max(-low);
            partial.maxima[2] = partial.maxima[2].max(high);
            if !(family.allows(low) && family.allows(high)) {
                let first = y.iter().position(|&y| !family.allows(y)).unwrap_or(0);
                return partial.maxima[0] = partial.maxima[0].max(-(tile.span.row(first) as f64));
            }

            let logs = |values: &[f64], out: &mut [f64]| {
                vectorised!(out.iter_mut().zip(values).for_each(|(out, &v)| *out = ln(v)))
            };
            let [mut log_weights, mut saturated, mut fractional, mut proportions] = [0.0; 4];
            match family {
                Family::Gaussian | Family::Tweedie(_) => {
                    logs(w, spare);
                    log_weights = sum(&spare[..len]);
                }
                Family::Gamma | Family::InverseGaussian => {
                    logs(y, spare);
                    saturated = dot(spare) * family.saturated(std::f64::consts::E, 1.0);
                }
                Family::Poisson | Family::NegativeBinomial(_) => {
                    spare.iter_mut().zip(y).for_each(|(out, &y)| *out = by_count.at(y));
                    saturated = dot(spare);
                }
                Family::Binomial | Family::Bernoulli => {
                    tile.read(table.trials.or(table.weights), 1.0, spare);
                    proportions = vectorised!(lane_sum([y], |[y]| y * (1.0 - y)));
                    let single = proportions + vectorised!(lane_sum([&spare[..len]], |[m]| (m - 1.0).abs())) == 0.0;
                    for i in 0..if single { 0 } else { len } {
                        let [successes, trials, weight] = binomial_counts(y[i], w[i], spare[i]);
                        fractional += f64::from((successes - y[i] * spare[i]).abs() + (trials - spare[i]).abs() > 1e-7);
                        if successes > 0.0 && successes < trials {
                            saturated += weight * family.saturated(successes, trials);
                        }
                    }
                }
            }
            axpy(
                &mut partial.sums,
                1.0,
                &[len as f64, sum(w), dot(y), log_weights, saturated, offset, fractional, proportions],
            );
        }
    }
}

/// The binomial log-likelihood with successes and trials rounded, as R has it where they are not whole.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RoundedBinomial(pub Point);

impl Fold for RoundedBinomial {
    fn size(&self, _: &Layout) -> Size {
        Size { sums: 1, ..Size::default() }
    }

    fn row_cost(&self, layout: &Layout) -> usize {
        self.0.row_cost(layout)
    }

    fn start(&self, layout: &Layout, rows: usize) -> impl FnMut(&Tile, &mut Partial) {
        let (mut working, link) = (Working::new(&self.0, layout, rows), self.0.model.link);
        move |tile, partial| {
            let [y, w, eta, trials] = working.read(tile);
            tile.read(tile.rows.table.trials.or(tile.rows.table.weights), 1.0, trials);
            with_link!(link, {
                for (((y, w), eta), &trials) in y.iter_mut().zip(&mut *w).zip(&mut *eta).zip(&*trials) {
                    let ([successes, whole, weight], mean) = (binomial_counts(*y, *w, trials), link.mean(*eta));
                    (*y, *w, *eta) = (successes, weight, successes * mean.log_mu + (whole - successes) * mean.log_rest);
                }
            });
            for i in (0..tile.len).filter(|&i| w[i] > 0.0) {
                let (successes, failures) = (y[i], trials[i].round_ties_even() - y[i]);
                let ways = if successes * failures > 0.0 { log_choose(successes, failures) } else { 0.0 };
                partial.sums[0] += w[i] * (ways + eta[i]);
            }
        }
    }
}

fn log_choose(a: f64, b: f64) -> f64 {
    libm::lgamma(a + b + 1.0) - libm::lgamma(a + 1.0) - libm::lgamma(b + 1.0)
}

/// Tests whether a direction raises the likelihood for ever, over the rows not yet separated.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Escape {
    pub point: Point,
    pub direction: Direction,
    /// The size of predictor at which a mean is as good as at its limit.
    pub far: f64,
}

pub(crate) struct EscapeReport {
    /// The most that any row is moved away from its response.
    pub harm: f64,
    /// How long a step takes every marked row to `far`; `None` if no row is marked.
    pub distance: Option<f64>,
}

impl EscapeReport {
    pub fn read(partial: &Partial) -> Self {
        Self { harm: partial.maxima[0], distance: Some(partial.maxima[1]).filter(|distance| distance.is_finite()) }
    }
}

impl Fold for Escape {
    fn size(&self, _: &Layout) -> Size {
        Size { maxima: 2, ..Size::default() }
    }

    fn row_cost(&self, layout: &Layout) -> usize {
        self.point.row_cost(layout)
    }

    fn start(&self, layout: &Layout, rows: usize) -> impl FnMut(&Tile, &mut Partial) {
        let (mut working, escape) = (Working::new(&self.point, layout, rows), self.point.model.escape());
        let direction = Combination::new(layout, [&self.direction.coef[..]]);
        move |tile, partial| {
            let [y, w, eta, moved] = working.read(tile);
            direction.apply(tile, 0, &mut [moved]);
            for i in (0..tile.len).filter(|&i| w[i] > 0.0) {
                let sign = escape(y[i]);
                let gain = if sign == 0.0 { -moved[i].abs() } else { sign * moved[i] };
                partial.maxima[0] = partial.maxima[0].max(-gain);
                if gain > self.direction.tolerance {
                    partial.maxima[1] = partial.maxima[1].max((self.far - sign * eta[i]) / gain);
                }
            }
        }
    }
}

/// The negative binomial likelihood's first derivative in theta, and minus its second.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ThetaScore {
    pub point: Point,
    pub theta: f64,
}

impl Fold for ThetaScore {
    fn size(&self, _: &Layout) -> Size {
        Size { sums: 2, ..Size::default() }
    }

    fn row_cost(&self, layout: &Layout) -> usize {
        self.point.row_cost(layout)
    }

    fn start(&self, layout: &Layout, rows: usize) -> impl FnMut(&Tile, &mut Partial) {
        let (mut working, theta, link) = (Working::new(&self.point, layout, rows), self.theta, self.point.model.link);
        let mut by_count = Tabulated::new(move |y| polygamma_differences(theta, y));
        move |tile, partial| {
            let [y, w, first, second] = working.read(tile);
            with_link!(link, {
                for ((first, second), &y) in first.iter_mut().zip(&mut *second).zip(&*y) {
                    let mu = link.mean(*first).mu;
                    let share = 1.0 / (mu + theta);
                    *first = (mu - y) * share - ln_1p(mu / theta);
                    *second = (mu / theta - (mu - y) * share) * share;
                }
            });
            let [mut score, mut information] = [0.0; 2];
            for i in (0..tile.len).filter(|&i| w[i] > 0.0) {
                let [digamma, trigamma] = by_count.at(y[i]);
                score += w[i] * (digamma + first[i]);
                information -= w[i] * (trigamma + second[i]);
            }
            axpy(&mut partial.sums, 1.0, &[score, information]);
        }
    }
}
