//! The negative binomial's theta by maximum likelihood, in turn with the coefficients.

use super::Family;
use super::irls::{Goal, Irls, Iterate, Status};
use super::tasks::ThetaScore;
use crate::Result;
use crate::pass::Source;
use nalgebra::DVector;

pub struct Theta {
    pub estimate: f64,
    /// NaN where the estimate is at its limit, because the counts are not overdispersed.
    pub se: f64,
}

impl Irls<'_> {
    /// Newton's method in log theta, kept within a bracket; it stops after a step below `tolerance`.
    fn best_theta(&self, source: Source, coef: &DVector<f64>, theta: f64, tolerance: f64) -> Result<Theta> {
        let most = (1e6 * self.point.typical.max(1.0)).ln();
        let (mut log, mut low, mut high, mut se) = (theta.ln(), -25.0, f64::INFINITY, f64::NAN);
        for _ in 0..100 {
            let theta = log.exp();
            let partial = source.run(&self.qr.scaling, &ThetaScore { point: self.point_at(coef), theta })?;
            let (score, information) = (partial.sums[0], partial.sums[1]);
            if score >= 0.0 && log >= most - 1e-9 {
                return Ok(Theta { estimate: theta, se: f64::NAN });
            }
            *(if score > 0.0 { &mut low } else { &mut high }) = log;
            let curvature = theta * information - score;
            let step = if curvature > 0.0 { (score / curvature).clamp(-2.0, 2.0) } else { 2f64.copysign(score) };
            let next = if (low..=high).contains(&(log + step)) { log + step } else { 0.5 * (low + high) };
            let (next, last) = (next.min(most), log);
            (log, se) = (next, information.sqrt().recip());
            if (next - last).abs() < tolerance && next < most {
                break;
            }
        }
        Ok(Theta { estimate: log.exp(), se })
    }

    /// Theta and the coefficients are orthogonal, so taking them in turn converges quickly.
    pub fn solve_with_theta(&mut self, mut at: Iterate, mut theta: f64) -> Result<(Iterate, Status, Theta)> {
        let source = self.qr.source;
        let mut status;
        (at, status) = self.solve(at, Goal::Deviance(1.0))?;
        theta = self.best_theta(source.sample(1 << 13), &at.coef, theta, 0.05)?.estimate;
        let (mut found, mut is_solved) = (Theta { estimate: theta, se: f64::NAN }, false);
        for round in 0..self.most_iterations {
            let coef = if at.relative_step() < 1e-2 && status == Status::Converged {
                self.estimate(&at)
            } else {
                at.coef.clone()
            };
            // Theta will move again, so on long data the first round is not worth finishing.
            let rough = round == 0 && !self.qr.is_cheap();
            found = self.best_theta(source, &coef, theta, if rough { 0.1 } else { 1e-3 })?;
            if is_solved && (found.estimate / theta).ln().abs() < 1e-9 * (1.0 + theta.sqrt()) {
                return Ok((at, status, Theta { estimate: theta, ..found }));
            }
            theta = found.estimate;
            self.point.model.family = Family::NegativeBinomial(theta);
            at = match self.evaluate(coef, 0.0, round == 0, f64::INFINITY)? {
                Ok(next) => next,
                Err(_) => self.revisit(at.coef, false)?,
            };
            (at, status) = self.solve(at, if rough { Goal::Deviance(1.0) } else { Goal::Estimate })?;
            is_solved = !rough;
        }
        Ok((at, Status::NotConverged, found))
    }
}
