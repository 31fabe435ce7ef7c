//! Profile-likelihood intervals: where the least deviance with one coefficient fixed has risen by a given amount.

use super::irls::{Goal, Irls, Iterate, Status};
use super::{Model, prepare, scaled_coef};
use crate::design::Scaling;
use crate::pass::Source;
use crate::pass::survey::{Survey, with_scaling};
use crate::qr::Qr;
use crate::{Error, Result};
use nalgebra::DVector;

/// What a fit found; `coef` is in the user's units.
pub struct Fitted<'a> {
    pub model: Model,
    pub coef: &'a [f64],
    pub aliased: &'a [bool],
    pub separated: &'a [bool],
    pub deviance: f64,
}

/// The interval of each of `columns`. A bound that the deviance never reaches is infinite, and one that
/// could not be found is NaN.
pub fn intervals(source: Source, fit: &Fitted, columns: &[usize], rise: f64) -> Result<Vec<[f64; 2]>> {
    let p = source.layout.width();
    if [fit.coef.len(), fit.aliased.len(), fit.separated.len()] != [p; 3] || columns.iter().any(|&j| j >= p) {
        return Err(Error::Shape("the fit does not have the table's columns"));
    }
    // Only a coefficient of the engine's own columns can be held fixed. A margin's is one only while no origin is
    // moved, and the intercept's only on uncentred columns.
    let survey = |origins: bool| Survey { response: false, origins };
    with_scaling(source, survey(true), |moved| {
        let search = |scaling: &Scaling, wanted: &dyn Fn(usize) -> bool| {
            let wanted = columns.iter().copied().enumerate().filter(|&(_, j)| !fit.aliased[j] && wanted(j));
            intervals_under(source, scaling, fit, &wanted.collect::<Vec<_>>(), rise)
        };
        let is_margin = |j: usize| j > 0 && moved.origins.is_margin(j);
        let margins =
            |unmoved: Scaling| Ok([search(&unmoved.uncentred(), &|j| j == 0)?, search(&unmoved, &is_margin)?].concat());
        let margins = if moved.origins.is_empty() {
            margins(moved.clone())
        } else {
            with_scaling(source, survey(false), margins)
        };
        let mut intervals = vec![[f64::NAN; 2]; columns.len()];
        for (place, interval) in margins?.into_iter().chain(search(&moved, &|j| j > 0 && !is_margin(j))?) {
            intervals[place] = interval;
        }
        Ok(intervals)
    })
}

/// The interval of each wanted column, under the place that is given with it.
fn intervals_under(
    source: Source,
    scaling: &Scaling,
    fit: &Fitted,
    wanted: &[(usize, usize)],
    rise: f64,
) -> Result<Vec<(usize, [f64; 2])>> {
    let mut found = vec![];
    if wanted.is_empty() {
        return Ok(found);
    }
    let (mut irls, _) = prepare(Qr::new(source, scaling.clone())?, fit.model, 100)?;
    (irls.qr.held, irls.qr.knows_rank) = (fit.aliased.to_vec(), true);
    let Ok(best) = irls.evaluate(scaled_coef(fit.coef, scaling), 0.0, false, f64::INFINITY)? else { return Ok(found) };
    for &(place, column) in wanted {
        irls.qr.held[column] = true;
        let mut bound = |side: f64| {
            let search = Search { column, side, least: fit.deviance, rise, separated: fit.separated[column] };
            search.run(&mut irls, &best).map(|bound| bound * scaling.scale[column])
        };
        found.push((place, [bound(-1.0)?, bound(1.0)?]));
        irls.qr.held[column] = false;
    }
    Ok(found)
}

struct Search {
    column: usize,
    side: f64,
    least: f64,
    rise: f64,
    separated: bool,
}

/// A point of the profile: its distance from the estimate, the root of the deviance's rise, and the coefficients.
#[derive(Clone)]
struct Knot {
    distance: f64,
    height: f64,
    /// Otherwise the height is only an upper bound.
    exact: bool,
    coef: DVector<f64>,
}

impl Search {
    /// The secant method on the root of the rise, which is nearly linear, kept within a bracket.
    fn run(&self, irls: &mut Irls, best: &Iterate) -> Result<f64> {
        let (j, target) = (self.column, self.rise.sqrt());
        let (se, mut slope) = (best.factor.root.row(j).norm(), self.side * best.follow(j));
        let mut inside = Knot { distance: 0.0, height: 0.0, exact: true, coef: best.coef.clone() };
        let (mut last, mut outside, mut is_sure) = (inside.clone(), f64::INFINITY, true);
        let mut distance = if self.separated || se == 0.0 { irls.point.unit() } else { target * se };
        let limit = 1e4 * (distance + best.coef.amax());
        // Another coefficient may be huge only because an outlier set its column's scale.
        let least_distance = 1e-2 * (distance + best.coef[j].abs());
        let bound = |distance: f64| Ok(best.coef[j] + self.side * distance);

        for _ in 0..100 {
            let (guess, mut alone) = (&last.coef + (distance - last.distance) * &slope, inside.coef.clone());
            alone[0] += (guess[j] - alone[j]) * irls.qr.scaling.shift(j);
            alone[j] = guess[j];
            let mut next = f64::NAN;
            match self.constrained(irls, [guess, alone], distance)? {
                None => (outside, is_sure) = (distance, !self.separated || inside.height > 1e-3),
                Some(knot) => {
                    let miss = target - knot.height;
                    next = distance + miss * (distance - last.distance) / (knot.height - last.height);
                    // The secant's error is about the product of the last two misses.
                    if (miss * (target - last.height)).abs() < 1e-8 * self.rise && knot.exact && next.is_finite() {
                        return bound(next);
                    }
                    slope = (&knot.coef - &last.coef) / (distance - last.distance);
                    if miss > 0.0 {
                        inside = knot.clone();
                    } else {
                        (outside, is_sure) = (distance, knot.exact);
                    }
                    last = knot;
                }
            }
            if inside.distance > limit {
                return bound(f64::INFINITY);
            }
            if outside - inside.distance < 1e-10 * inside.distance.max(least_distance) {
                return bound(if is_sure { inside.distance } else { f64::NAN });
            }
            let furthest = if outside.is_finite() { outside } else { 3.0 * inside.distance };
            let otherwise = if outside.is_finite() { 0.5 * (inside.distance + outside) } else { furthest };
            distance = if next > inside.distance && next < furthest { next } else { otherwise };
        }
        Ok(f64::NAN)
    }

    /// The profile at `distance`, from the first of `guesses` that leads there, or else afresh.
    /// `None` if no means are valid there.
    fn constrained(&self, irls: &mut Irls, guesses: [DVector<f64>; 2], distance: f64) -> Result<Option<Knot>> {
        let (j, value, mut found) = (self.column, guesses[0][self.column], vec![]);
        for guess in guesses {
            match self.descend(irls, guess, distance)? {
                Some(knot) if knot.exact => return Ok(Some(knot)),
                other => found.extend(other),
            }
        }
        irls.qr.held[j] = false;
        let fresh = irls.valid_coef(Some((j, value)))?;
        irls.qr.held[j] = true;
        found.extend(fresh.map(|coef| self.descend(irls, coef, distance)).transpose()?.flatten());
        Ok(found.into_iter().min_by(|a, b| a.height.total_cmp(&b.height)))
    }

    fn descend(&self, irls: &mut Irls, start: DVector<f64>, distance: f64) -> Result<Option<Knot>> {
        let Ok(start) = irls.evaluate(start, 0.0, true, f64::INFINITY)? else { return Ok(None) };
        let (at, status) = irls.solve(start, Goal::Deviance(1e-9 * self.rise))?;
        let converged = status != Status::NotConverged;
        let rise = at.deviance() - self.least - if converged { at.decrement } else { 0.0 };
        let coef = if converged && !irls.has_edge() { irls.estimate(&at) } else { at.coef };
        let exact = converged || rise < 1e-9 * self.rise;
        Ok(Some(Knot { distance, height: rise.max(0.0).sqrt(), exact, coef }))
    }
}
