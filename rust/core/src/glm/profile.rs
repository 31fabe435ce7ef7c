//! Profile-likelihood intervals: where the least deviance with one coefficient fixed has risen by a given amount.

use super::irls::{Goal, Irls, Iterate, Status};
use super::{Model, prepare, scaled_coef};
use crate::pass::Source;
use crate::pass::survey::choose_scaling;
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
    let centred = choose_scaling(source, false)?;
    // The intercept at the origin is a coefficient only of uncentred columns.
    let uncentred = centred.uncentred();
    let mut intervals = vec![[f64::NAN; 2]; columns.len()];
    for (scaling, intercept) in [(uncentred, true), (centred, false)] {
        let wanted = |j: usize| !fit.aliased[j] && (j == 0) == intercept;
        if !columns.iter().any(|&j| wanted(j)) {
            continue;
        }
        let coef = scaled_coef(fit.coef, &scaling);
        let (mut irls, _) = prepare(Qr::new(source, scaling)?, fit.model, 100)?;
        irls.qr.held = fit.aliased.to_vec();
        let Ok(best) = irls.evaluate(coef, 0.0, false, f64::INFINITY)? else { continue };
        for (interval, &column) in intervals.iter_mut().zip(columns).filter(|(_, j)| wanted(**j)) {
            irls.qr.held[column] = true;
            for (bound, side) in interval.iter_mut().zip([-1.0, 1.0]) {
                let search = Search { column, side, least: fit.deviance, rise, separated: fit.separated[column] };
                *bound = search.run(&mut irls, &best)? * irls.qr.scaling.scale[column];
            }
            irls.qr.held[column] = false;
        }
    }
    Ok(intervals)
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
            if outside - inside.distance < 1e-10 * inside.distance.max(1e-6 * limit) {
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
