//! Profile-likelihood intervals, by Newton's method on the signed root of the rise in the loss.

use super::newton::Minimum;
use super::{MOST_ITERATIONS, Problem};
use crate::{Error, Result};
use nalgebra::DVector;

impl Problem<'_> {
    /// For each of these parameters, in the user's units, where its profile has risen by `rise` above `best`.
    pub(super) fn intervals(&self, best: &Minimum, parameters: &[usize], rise: f64) -> Result<Vec<[f64; 2]>> {
        let (size, mut bounds) = (best.coef.len(), vec![]);
        for &j in parameters {
            let (basis, range) =
                self.predictors().find(|(_, range)| range.contains(&j)).ok_or(Error::Shape("no such parameter"))?;
            let mut function = DVector::zeros(size);
            for k in range.clone() {
                let unit: Vec<_> = range.clone().map(|other| f64::from(other == k)).collect();
                function[k] = basis.in_user_units(&unit)[j - range.start];
            }
            // The function is measured in its standard errors, along which `follow` moves the best parameters.
            let error = best.root.tr_mul(&(&function / function.amax())).norm() * function.amax();
            let (estimate, function) = (function.dot(&best.coef), function / error);
            let follow = &best.root * best.root.tr_mul(&function);
            let problem = Problem { fixed: Some(function), ..self.clone() };
            let [low, high] = [-1.0, 1.0].map(|sign| problem.end(best, &(sign * &follow), (2.0 * rise).sqrt()));
            bounds.push([estimate - error * low?, estimate + error * high?]);
        }
        Ok(bounds)
    }

    /// How many times `follow` the profile goes until its signed root is `target`.
    fn end(&self, best: &Minimum, follow: &DVector<f64>, target: f64) -> Result<f64> {
        let (mut coef, mut here, mut next, mut inside, mut outside) =
            (best.coef.clone(), 0.0, target, 0.0, f64::INFINITY);
        for _ in 0..100 {
            let start = self.evaluate(&coef + (next - here) * follow)?;
            let found =
                start.map(|at| self.minimise(at, best.limits.clone(), MOST_ITERATIONS, Some(1e-7))).transpose()?;
            let Some(found) = found.filter(|found| found.converged) else {
                next = (here + next) / 2.0;
                continue;
            };
            let root = (2.0 * (found.value - best.value)).max(0.0).sqrt();
            let step = (target - root) * root / found.gradient.dot(follow);
            if step.abs() <= 1e-6 * next {
                return Ok(next + step);
            }
            *(if root < target { &mut inside } else { &mut outside }) = next;
            (coef, here) = (found.coef, next);
            let furthest = outside.min(3.0 * here);
            next = if inside < here + step && here + step < furthest { here + step } else { (inside + furthest) / 2.0 };
        }
        Ok(f64::NAN)
    }
}
