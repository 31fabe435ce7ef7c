//! Bias-reduced binomial and Poisson estimates, which are finite even under separation.

use super::irls::{Irls, Iterate, MOST_HALVINGS, Status};
use super::working::Point;
use crate::Result;
use nalgebra::DVector;

/// The deviance less the logarithm of the information's determinant.
fn penalised(at: &Iterate) -> f64 {
    let spreads = at.factor.root.diagonal();
    at.deviance() + 2.0 * spreads.iter().filter(|&&spread| spread > 0.0).map(|spread| spread.ln()).sum::<f64>()
}

impl Irls<'_> {
    /// `at` with its step aimed at a zero of the adjusted score; `None` where the information has vanished.
    fn adjust(&mut self, at: Iterate) -> Result<Option<Iterate>> {
        if self.has_lost_column(&at) {
            return Ok(None);
        }
        let point = Point { firth: Some(at.factor.root.as_slice().to_vec()), ..self.point_at(&at.coef) };
        let adjusted = self.qr.factor(Some(&point), f64::INFINITY)?.ok();
        Ok(adjusted.map(|factor| Iterate { step: factor.coef(), decrement: factor.explained(), ..at }))
    }

    /// Except under a canonical link the adjusted score is not the gradient of anything, so a step is judged by
    /// the decrement that it leaves. A shorter step may leave more, as the way to a zero is not always downhill.
    fn advance_firth(&mut self, at: &Iterate, mut step: DVector<f64>) -> Result<Option<Iterate>> {
        self.iterations += 1;
        let most_deviance = at.deviance() + 4.0 * at.coef.len() as f64 + at.decrement;
        for halvings in 0..MOST_HALVINGS {
            if let Ok(next) = self.evaluate(&at.coef + step, 0.0, false, most_deviance)?
                && let Some(next) = self.adjust(next)?
                && next.decrement < at.decrement * (1.0 + halvings as f64)
            {
                return Ok(Some(next));
            }
            step = &at.step * 0.5f64.powi(halvings as i32);
        }
        Ok(None)
    }

    /// A huge outlier gives the equations a second root, at which that row alone holds its column's coefficient
    /// near zero. Of two roots, this gives the one with the greater penalised likelihood.
    pub fn solve_firth(&mut self, start: Iterate) -> Result<(Iterate, Status)> {
        let (mut best, status) = self.find_firth_root(start)?;
        if status != Status::Converged {
            return Ok((best, status));
        }
        loop {
            let mut other = Irls { qr: self.qr.clone(), point: self.point.clone(), ..*self };
            let plain = other.revisit(best.coef.clone(), false)?;
            let others = other.step_of_others(&plain)?.filter(|others| others.decrement > plain.decrement + 1.0);
            let Some(others) = others else { break };
            let Some(start) = other.step_past_outliers(&plain, &others)? else { break };
            match other.find_firth_root(start)? {
                (root, Status::Converged) if penalised(&root) < penalised(&best) - 1e-6 => {
                    (best, self.iterations) = (root, other.iterations);
                }
                _ => break,
            }
        }
        Ok((best, status))
    }

    /// The steps ignore how the leverages change, so they converge only linearly; Anderson's extrapolation
    /// from the last two removes most of that slowness.
    fn find_firth_root(&mut self, start: Iterate) -> Result<(Iterate, Status)> {
        let coef = start.coef.clone();
        let Some(mut at) = self.adjust(start)? else { return Ok((self.revisit(coef, false)?, Status::NotConverged)) };
        let mut last: Option<Iterate> = None;
        for _ in 0..5 * self.most_iterations {
            let stalled = last.as_ref().is_some_and(|last| at.decrement >= last.decrement);
            if at.relative_step() <= if stalled { 1e-9 } else { 1e-11 } {
                return Ok((at, Status::Converged));
            }
            let mut step = at.step.clone();
            if let Some(last) = last.filter(|_| at.decrement < 0.01) {
                let change = &at.step - last.step;
                let share = (change.dot(&at.step) / change.norm_squared()).clamp(-10.0, 0.9);
                if share.is_finite() {
                    step -= share * (&at.coef - last.coef + change);
                }
            }
            let Some(next) = self.advance_firth(&at, step)? else { break };
            last = Some(std::mem::replace(&mut at, next));
        }
        Ok((at, Status::NotConverged))
    }
}
