//! Maxima at the edge of the mean's range, where halved steps alone would stall.
//!
//! A logarithmic barrier keeps the iterates off the edge, and its optima are followed as it weakens.

use super::irls::{Goal, Irls, Iterate, Status};
use super::working::Point;
use super::{Family, Link, Model};
use crate::Result;
use nalgebra::DVector;

impl Model {
    /// Whether a finite predictor takes the mean to 0, and to 1, where only a response there has a finite deviance.
    pub(crate) fn reaches_limits(self) -> [bool; 2] {
        let lower = self.family != Family::Gaussian && self.link.vanishes_towards() == 0.0;
        [lower, self.family == Family::Binomial && !self.link.is_sigmoid()]
    }

    /// Whether the predictor must be positive, yet no response's deviance keeps it from zero.
    pub(crate) fn is_open_at_zero(self) -> bool {
        match (self.family, self.link) {
            (Family::Gaussian, Link::Sqrt | Link::Power(0.0..)) => true,
            (Family::InverseGaussian, Link::Inverse | Link::Power(-1.0..0.0)) => true,
            (Family::Tweedie(power), Link::Inverse) => power > 3.0,
            (Family::Tweedie(power), Link::Power(link)) => link < 0.0 && power + link >= 2.0,
            _ => false,
        }
    }
}

impl Point {
    /// Moves responses off the limits, which makes their own deviances the barrier.
    pub(super) fn bar_limits(&self, y: &mut [f64]) {
        let [lower, upper] = self.model.reaches_limits();
        let low = if lower { self.barrier * self.typical } else { f64::NEG_INFINITY };
        let high = if upper { 1.0 - self.barrier } else { f64::INFINITY };
        y.iter_mut().for_each(|y| *y = y.max(low).min(high));
    }

    /// Adds the derivatives of a deviance proportional to `ln(1 + unit / eta)`, and returns that deviance.
    pub(super) fn bar_zero(&self, prior: &[f64], eta: &[f64], weights: &mut [f64], score: &mut [f64]) -> f64 {
        if !self.model.is_open_at_zero() {
            return 0.0;
        }
        let (unit, mut deviance) = (self.unit(), 0.0);
        let strength = self.barrier * self.typical.powi(2) / self.model.family.variance(self.typical);
        for i in (0..prior.len()).filter(|&i| prior[i] > 0.0) {
            let (near, far, strength) = (1.0 / eta[i], 1.0 / (eta[i] + unit), strength * prior[i]);
            deviance += 2.0 * strength * (unit * near).ln_1p();
            score[i] += strength * (near - far);
            weights[i] += strength * (near * near - far * far);
        }
        deviance
    }
}

impl Irls<'_> {
    /// Whether some row's mean can be at an edge with a finite deviance.
    pub fn has_edge(&self) -> bool {
        let ([lower, upper], [low, high]) = (self.point.model.reaches_limits(), self.response_range);
        lower && low == 0.0 || upper && high == 1.0 || self.point.model.is_open_at_zero()
    }

    /// Evaluates a little beyond `coef`, on the line from `earlier`, or failing that at `coef`.
    fn extrapolate(&mut self, earlier: &DVector<f64>, coef: DVector<f64>, observed: bool) -> Result<Iterate> {
        match self.evaluate(&coef + 0.01 * (&coef - earlier), 0.0, observed, f64::INFINITY)? {
            Ok(at) if !self.has_lost_column(&at) => Ok(at),
            _ => self.revisit(coef, observed),
        }
    }

    /// Each barrier is a hundredth of the last, and the optimum is nearly linear in its strength.
    pub fn solve_within_barrier(&mut self, mut at: Iterate, goal: Goal) -> Result<(Iterate, Status)> {
        let (mut earlier, mut status) = (at.coef.clone(), Status::NotConverged);
        for stage in 1..=5 {
            self.point.barrier = 0.01f64.powi(stage);
            let tolerance = 1e-3 * self.point.barrier * at.factor.totals.size / self.qr.source.count() as f64;
            let start = self.extrapolate(if stage > 2 { &earlier } else { &at.coef }, at.coef.clone(), true)?;
            earlier = at.coef;
            // The first stage is solved in full because that is what reveals separation.
            (at, status) = self.solve(start, if stage % 4 == 1 { goal } else { Goal::Deviance(tolerance) })?;
            if status == Status::Converged {
                let stepped = self.evaluate(self.estimate(&at), 0.0, true, at.deviance())?;
                at = stepped.unwrap_or(at);
            }
        }
        self.point.barrier = 0.0;
        // An interior optimum shows itself by accepting full Newton steps once the barrier is gone.
        let unbarred = self.revisit(at.coef, true)?;
        if unbarred.observed
            && let Ok(next) = self.evaluate(&unbarred.coef + 2.0 * &unbarred.step, 0.0, true, f64::INFINITY)?
            && let Ok(next) = self.evaluate(&next.coef + &next.step, 0.0, false, unbarred.deviance_with_rounding())?
            && next.relative_step() < 1e-7
        {
            return Ok((next, status));
        }
        at = self.extrapolate(&earlier, unbarred.coef, false)?;
        // A Tweedie deviance falls as a root of the distance from the edge, so the last of that distance counts.
        if matches!(self.point.model.family, Family::Tweedie(_)) {
            let onwards = &at.coef - &earlier;
            for halvings in 10..50 {
                let nearer = self.evaluate(&at.coef + 0.5f64.powi(halvings) * &onwards, 0.0, false, at.deviance())?;
                at = nearer.ok().filter(|nearer| !self.has_lost_column(nearer)).unwrap_or(at);
            }
        }
        (at.step, at.decrement) = (0.0 * at.step, 0.0);
        Ok((at, if status == Status::Converged { Status::Boundary } else { status }))
    }
}
