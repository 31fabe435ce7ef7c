//! Infinite estimates: found, proved, and set aside.
//!
//! The likelihood has no maximum exactly when some direction moves a few rows towards their own responses
//! for ever and leaves every other row alone. A drifting step suggests which rows those are; the null space
//! of the other rows turns it into an exact direction; one more pass proves it. Nothing is flagged without
//! that proof, so a strong but finite effect never is. The fit then goes on with the other rows.

use super::irls::{Irls, Iterate};
use super::tasks::{Escape, EscapeReport};
use super::working::{Direction, Point};
use crate::Result;
use crate::qr::Factor;
use nalgebra::DVector;

impl Irls<'_> {
    /// Whether some response lies where a mean can only get by an infinite predictor.
    fn can_separate(&self) -> bool {
        self.response_range.into_iter().any(|y| self.point.model.escape()(y) != 0.0)
    }

    /// The factor of the rows that none of `separated` marks, with only the `held` columns left out.
    pub fn factor_without(&self, separated: Vec<Direction>, held: &[bool]) -> Result<Factor> {
        let mut others = Irls { qr: self.qr.clone(), point: Point { separated, ..self.point.clone() }, ..*self };
        others.qr.held = held.to_vec();
        Ok(others.at_responses()?.factor)
    }

    /// How far out the predictor is, in the direction of escape, where the mean is this share of a typical one.
    fn extreme(&self, share: f64) -> f64 {
        let link = self.point.model.link;
        link.vanishes_towards() * link.apply(share * if link.is_sigmoid() { 1.0 } else { self.point.typical })
    }

    fn test(&self, coef: &DVector<f64>, earlier: &[Direction], direction: &Direction) -> Result<EscapeReport> {
        let point = Point { separated: earlier.to_vec(), ..self.point_at(coef) };
        // Where the mean falls only as a power of the predictor, going further would cost the other rows digits.
        let far = self.extreme(1e-11).min(1e7 * self.point.unit());
        let task = Escape { point, direction: direction.clone(), far };
        Ok(EscapeReport::read(&self.qr.source.run(&self.qr.scaling, task)?))
    }

    /// If `at` reveals separated rows, sets them aside and holds the columns that the others do not determine.
    pub fn find_separation(&mut self, at: &Iterate) -> Result<bool> {
        if !self.can_separate() {
            return Ok(false);
        }
        let (earlier, held) = (self.point.separated.clone(), self.qr.held.clone());
        let newly_free =
            |factor: &Factor| (0..held.len()).filter(|&j| !held[j] && !factor.keeps(j)).collect::<Vec<_>>();
        let marks = |coef: &DVector<f64>, tolerance: f64| Direction { coef: coef.as_slice().to_vec(), tolerance };
        let suspects = [marks(&at.step, 1e-3 * self.point.unit()), marks(&at.coef, self.extreme(1e-9).max(0.0))];
        let others = self.factor_without([&earlier[..], &suspects].concat(), &held)?;
        let free: Vec<_> = newly_free(&others).into_iter().map(|j| (j, others.dependence(j))).collect();
        if free.is_empty() {
            return Ok(false);
        }
        for guide in [&at.step, &at.coef] {
            let coef = free.iter().fold(0.0 * guide, |sum, (j, dependence)| sum + guide[*j] * dependence);
            let direction = marks(&coef, 1e-10 * coef.lp_norm(1));
            let report = self.test(&at.coef, &earlier, &direction)?;
            if report.harm > direction.tolerance || report.distance.is_none() {
                continue;
            }
            let separated = [&earlier[..], &[direction]].concat();
            let undetermined = newly_free(&self.factor_without(separated.clone(), &held)?);
            if !undetermined.is_empty() {
                undetermined.into_iter().for_each(|j| self.qr.held[j] = true);
                self.point.separated = separated;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Moves `coef` along each direction until the separated rows are as good as at their limits.
    /// The first direction goes last, as it alone leaves the rows of all the later ones unmoved.
    pub fn approach_limit(&self, coef: &mut DVector<f64>) -> Result<()> {
        for (k, direction) in self.point.separated.iter().enumerate().rev() {
            let distance = self.test(coef, &self.point.separated[..k], direction)?.distance;
            *coef += distance.unwrap_or(0.0).max(0.0) * DVector::from_column_slice(&direction.coef);
        }
        Ok(())
    }
}
