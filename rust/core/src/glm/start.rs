//! The first iterate: valid for every row, with the aliased columns found and held.

use super::NullModel;
use super::irls::{Goal, Irls, Iterate, Status};
use crate::qr::Dependence;
use crate::{Error, Result};
use nalgebra::DVector;

impl Irls<'_> {
    /// Returns the iterate and the aliased columns' dependences. `given` is on the engine's columns.
    pub fn start(&mut self, given: Option<DVector<f64>>, null: &NullModel) -> Result<(Iterate, Vec<Dependence>)> {
        let (p, is_given) = (self.qr.held.len(), given.is_some());
        let guess =
            if is_given { given } else { self.fit_sample(null)?.map(|coef| self.step_thinly(coef)).transpose()? };
        let most_deviance = if is_given || null.deviance.is_nan() { f64::INFINITY } else { 2.0 * null.deviance };
        let guess = match guess {
            Some(coef) => self.evaluate(coef, 0.0, !is_given, most_deviance)?.ok(),
            None => None,
        };
        let guess = match guess {
            Some(at) if (0..p).all(|j| at.factor.keeps(j)) => return Ok((at, vec![])),
            None if is_given => return Err(Error::InvalidStart),
            guess => guess.map(|at| at.coef),
        };

        let first = self.at_responses()?;
        let dependences = first.factor.dependences(&self.qr.scaling)?;
        self.qr.held = (0..p).map(|j| !first.factor.keeps(j)).collect();
        let Some(mut coef) = guess else { return Ok((self.first_step(first, null)?, dependences)) };
        for j in (0..p).rev().filter(|&j| self.qr.held[j]) {
            coef -= coef[j] * first.factor.residual_coef(j);
        }
        Ok((self.evaluate(coef, 0.0, false, f64::INFINITY)?.map_err(|_| Error::InvalidStart)?, dependences))
    }

    /// Columns that share a huge outlier look dependent for as long as that row has weight. If some no longer do at
    /// `at`, this goes on with them, and returns the new iteration, its maximum, and the dependences that remain.
    pub fn solve_with_freed_columns(&self, at: &Iterate) -> Result<Option<(Self, Iterate, Vec<Dependence>)>> {
        if !(self.has_passed_outliers && self.point.separated.is_empty() && self.qr.held.contains(&true)) {
            return Ok(None);
        }
        let mut wider = Irls { qr: self.qr.clone(), point: self.point.clone(), ..*self };
        wider.qr.held.fill(false);
        wider.qr.knows_rank = false;
        let first = wider.revisit(at.coef.clone(), false)?;
        (wider.qr.held, wider.qr.knows_rank) = ((0..at.coef.len()).map(|j| !first.factor.keeps(j)).collect(), true);
        let is_wider = wider.qr.held.iter().zip(&self.qr.held).all(|(now, before)| now <= before);
        if !is_wider || wider.qr.held == self.qr.held {
            return Ok(None);
        }
        let dependences = first.factor.dependences(&wider.qr.scaling)?;
        let (best, status) = wider.solve(first, Goal::Estimate)?;
        Ok((status == Status::Converged).then_some((wider, best, dependences)))
    }

    /// The usual step from the responses if it is sound, else the null model, else a search for valid means.
    pub fn first_step(&mut self, at: Iterate, null: &NullModel) -> Result<Iterate> {
        self.iterations += 1;
        let fallback = null.intercept.filter(|_| null.deviance.is_finite());
        // Where there can be several maxima, a start near the responses leads to the best more often.
        let allowance = if self.point.model.has_one_maximum() { 1.0 } else { 100.0 };
        let most_deviance =
            if fallback.is_some() { allowance * null.deviance + 1e-9 * at.factor.totals.size } else { f64::INFINITY };
        if let Ok(next) = self.evaluate(at.step.clone(), 0.0, false, most_deviance)? {
            return Ok(next);
        }
        if let Some(intercept) = fallback
            && let Ok(next) = self.evaluate(constant(at.coef.len(), intercept), 0.0, false, f64::INFINITY)?
        {
            return Ok(next);
        }
        let coef = self.valid_coef(None)?.ok_or(Error::NoFeasibleStart)?;
        self.revisit(coef, false)
    }

    /// Steps from the responses towards the model, off the edges, until a whole step leaves every mean valid.
    /// `fixed` is a column and the coefficient that it must end with.
    pub fn valid_coef(&mut self, fixed: Option<(usize, f64)>) -> Result<Option<DVector<f64>>> {
        self.point.barrier = if self.has_edge() { 0.1 } else { 0.0 };
        let mut at = self.at_responses()?;
        for iteration in 0..100 {
            if let Some((j, value)) = fixed {
                at.step += (value - at.coef[j] - at.step[j]) * at.follow(j);
            }
            let Some(mut next) = self.advance(&at, iteration % 2 == 1)?.0 else { break };
            // A step that had to be shortened may end hard against an edge, which the next could not leave.
            if next.remainder > 0.0 {
                let (coef, remainder) = (0.5 * (&at.coef + &next.coef), 0.5 * (at.remainder + next.remainder));
                next = self.evaluate(coef, remainder, next.observed, f64::INFINITY)?.unwrap_or(next);
            }
            let is_jammed = next.remainder > (1.0 - 1e-6) * at.remainder;
            at = next;
            if at.remainder == 0.0 || is_jammed {
                break;
            }
        }
        self.point.barrier = 0.0;
        Ok((at.remainder == 0.0).then_some(at.coef))
    }

    /// Solves from `first` and, where the likelihood can have several maxima and another search is cheap, also
    /// by whole Fisher steps. Halved steps stay in the basin they start in; whole ones may find a better.
    pub fn solve_twice(&mut self, first: Iterate) -> Result<(Iterate, Status)> {
        let (at, status) = self.solve(first, Goal::Estimate)?;
        if self.point.model.has_one_maximum() || !self.qr.is_cheap() || !self.point.separated.is_empty() {
            return Ok((at, status));
        }
        let mut other = Irls { qr: self.qr.clone(), point: self.point.clone(), ..*self };
        let mut leap = other.at_responses()?;
        for _ in 0..25 {
            let (coef, blind) = (&leap.coef + &leap.step, f64::INFINITY);
            if status == Status::Converged && (&coef - &at.coef).lp_norm(1) < 0.03 * self.point.unit() {
                return Ok((at, status));
            }
            // A step is shortened only as far as keeps the means valid.
            let mut lengths = (0..if leap.remainder > 0.0 { 1 } else { 20 }).map(|halvings| 0.5f64.powi(halvings));
            let trial = |length: f64| {
                other.evaluate(&leap.coef + length * &leap.step, 0.0, false, blind).map(|next| next.ok()).transpose()
            };
            let Some(next) = lengths.find_map(trial) else { break };
            leap = next?;
        }
        if leap.remainder == 0.0
            && let (leap, Status::Converged) = other.solve(leap, Goal::Estimate)?
            && other.point.separated.is_empty()
            && (status != Status::Converged || leap.deviance() < (1.0 - 1e-9) * at.deviance())
        {
            return Ok((leap, Status::Converged));
        }
        Ok((at, status))
    }
}

/// The coefficients of an intercept alone.
pub(super) fn constant(width: usize, intercept: f64) -> DVector<f64> {
    DVector::from_fn(width, |j, _| if j == 0 { intercept } else { 0.0 })
}
