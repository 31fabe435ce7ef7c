//! Bias-reduced binomial estimates, which are finite even under separation.

use super::irls::{Irls, Iterate, Status};
use super::working::Point;
use crate::{Error, Result};
use nalgebra::DVector;

impl Irls<'_> {
    /// The step towards a zero of the adjusted score, and its decrement.
    fn adjusted_step(&mut self, at: &Iterate) -> Result<(DVector<f64>, f64)> {
        let point = Point { firth: Some(at.factor.root.as_slice().to_vec()), ..self.point_at(&at.coef) };
        let factor = self.qr.factor(Some(&point), f64::INFINITY)?.map_err(|_| Error::Overflow)?;
        Ok((factor.coef(), factor.explained()))
    }

    /// The steps ignore how the leverages change, so they converge only linearly; Anderson's extrapolation
    /// from the last two removes most of that slowness.
    pub fn solve_firth(&mut self, mut at: Iterate) -> Result<(Iterate, Status)> {
        let mut last: Option<(DVector<f64>, DVector<f64>, f64)> = None;
        for _ in 0..5 * self.most_iterations {
            (at.step, at.decrement) = self.adjusted_step(&at)?;
            if at.relative_step() <= 1e-11 {
                return Ok((at, Status::Converged));
            }
            let mut step = at.step.clone();
            if let Some((coef, earlier, decrement)) = &last
                && at.decrement < 0.01
            {
                if at.decrement >= *decrement && at.relative_step() <= 1e-9 {
                    return Ok((at, Status::Converged));
                }
                let change = &at.step - earlier;
                let share = (change.dot(&at.step) / change.norm_squared()).clamp(-10.0, 0.9);
                if share.is_finite() && (at.decrement < *decrement || share > 0.0) {
                    step -= share * (&at.coef - coef + change);
                }
            }
            self.iterations += 1;
            let most = at.deviance() + 4.0 * at.coef.len() as f64 + at.decrement;
            let mut next = None;
            for halvings in 0..30 {
                next = self.evaluate(&at.coef + &step * 0.5f64.powi(halvings), 0.0, false, most)?.ok();
                if next.is_some() {
                    break;
                }
            }
            let Some(next) = next else { break };
            last = Some((at.coef, at.step, at.decrement));
            at = next;
        }
        Ok((at, Status::NotConverged))
    }
}
