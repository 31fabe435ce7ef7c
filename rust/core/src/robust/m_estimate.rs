//! M-estimates, with the median absolute residual as the scale, by iteratively reweighted least squares.
//!
//! The equations of a redescending estimate have several roots. This is the one that reweighting reaches from least
//! squares with the scale renewed at every step, which is why it takes no Newton steps.

use super::design::Design;
use crate::Result;
use crate::pass::Source;
use crate::qr::Solution;
use crate::runtime::simd::vectorised;
use crate::runtime::zeros;
use nalgebra::DVector;

/// Each has its tuning constant, in units of the scale.
#[derive(Clone, Copy)]
pub enum Psi {
    Huber(f64),
    Bisquare(f64),
}

impl Psi {
    /// `psi(u) / u`, for `u` of this size.
    #[inline(always)]
    fn weight(self, size: f64) -> f64 {
        match self {
            Self::Huber(k) => (k / size).min(1.0),
            Self::Bisquare(k) => (1.0 - (size / k).min(1.0).powi(2)).powi(2),
        }
    }
}

pub struct Options {
    pub psi: Psi,
    /// The median absolute residual over the scale.
    pub quartile: f64,
    pub most_iterations: usize,
}

pub struct MEstimate {
    pub solution: Solution,
    /// Zero if most rows are fitted exactly.
    pub scale: f64,
    /// Each residual times the root of its prior weight.
    pub residuals: Vec<f64>,
    pub iterations: usize,
    pub converged: bool,
    /// Whether the rows that keep some weight determine every coefficient.
    pub determined: bool,
}

/// One step of plain reweighting.
struct Step {
    from: DVector<f64>,
    by: DVector<f64>,
    /// The root mean square of its weighted change to the fitted values.
    length: f64,
    /// That over the length of the step before.
    rate: f64,
}

/// The median of values that are not negative, whose bits are therefore in their order.
fn median(values: &[f64], bits: &mut Vec<u64>) -> f64 {
    bits.clear();
    bits.extend(values.iter().map(|value| value.to_bits()));
    let (below, &mut middle, _) = bits.select_nth_unstable(values.len() / 2);
    let lower = below.iter().copied().max().filter(|_| values.len().is_multiple_of(2)).unwrap_or(middle);
    f64::from_bits(lower).midpoint(f64::from_bits(middle))
}

/// Fits the rows of `source`, which must be in memory. Their weights are inverse variances.
pub fn fit(source: Source, options: &Options) -> Result<MEstimate> {
    Design::with(source, |design| iterate(design, options))
}

fn iterate(design: Design, options: &Options) -> Result<MEstimate> {
    let (n, norms) =
        (design.count(), DVector::from_column_slice(&design.factor.squared_norms[..design.factor.width()]));
    let (root_n, roots) = ((n as f64).sqrt(), design.weights.iter().map(|w| w.sqrt()).collect::<Vec<_>>());
    let (mut coef, mut residuals, mut weights, mut bits) = (design.factor.coef(), zeros(n), zeros(n), vec![]);
    let (mut iterations, mut converged, mut determined) = (0, false, true);
    let mut last: Option<Step> = None;
    // A plane at zero has no rounding of its own, so a scale is also nothing beside the least response that is not.
    let sizes = design.response.iter().zip(&roots).map(|(y, root)| f64::abs(y * root));
    let least = sizes.fold(f64::MAX, |least, size| if size > 0.0 && size < least { size } else { least });
    let floor = f64::EPSILON * (least + design.level() * design.factor.totals.weights.sqrt() / root_n);
    let scale = loop {
        design.residuals(&coef, &mut residuals)?;
        vectorised!(
            weights.iter_mut().zip(&residuals).zip(&roots).for_each(|((out, r), root)| *out = f64::abs(r * root))
        );
        let scale = median(&weights, &mut bits) / options.quartile;
        let rounding = 4.0 * f64::EPSILON * design.size(&coef) / root_n;
        if scale <= 8.0 * rounding + floor {
            converged = true;
            break 0.0;
        }
        if converged || iterations == options.most_iterations {
            break scale;
        }
        iterations += 1;
        let (psi, inverse) = (options.psi, scale.recip());
        vectorised!(weights.iter_mut().zip(&design.weights).for_each(|(out, w)| *out = w * psi.weight(*out * inverse)));
        let mut factor = design.reweighted(&weights, Some(&residuals))?;
        determined = !design.is_lost_in(&factor);
        if !determined {
            // One outlier can drag a level's mean so far that all its rows are rejected. A trace of Huber's weight
            // brings that coefficient back to most of them, and leaves the others alone.
            for (i, weight) in weights.iter_mut().enumerate().filter(|(_, weight)| **weight == 0.0) {
                *weight =
                    1e-12 * design.weights[i] * Psi::Huber(1.0).weight(f64::abs(residuals[i] * roots[i]) * inverse);
            }
            factor = design.reweighted(&weights, Some(&residuals))?;
        }
        // Residuals that the step all but removes are refactored, and the factor then shows only what was left.
        let p = factor.width();
        let removed = if factor.has_derived(p) { factor.squared_norms[p] } else { factor.explained() };
        // Beside an outlier of 1e150 scales, the squares of the other residuals underflow.
        let mut step = factor.coef();
        let length = if scale > 1e-120 { removed.sqrt() } else { design.size(&step) } / root_n;
        // While the scale collapses on an exact fit, the steps stay in proportion to it.
        converged = length <= 1e-11 * scale || length <= rounding && length <= 1e-3 * scale;
        // Reweighting converges linearly. Anderson's extrapolation removes the slowest part, once the root is close
        // or the steps have become a geometric series.
        let rate = last.as_ref().map_or(f64::NAN, |last| length / last.length);
        let now = Step { from: coef.clone(), by: step.clone(), length, rate };
        if let Some(last) = last.replace(now) {
            let steady = (rate - last.rate).abs() < 1e-3 * (1.0 - rate);
            let change = &step - last.by;
            let weighted = (&change * inverse).component_mul(&norms);
            let share = (weighted.dot(&step) / weighted.dot(&change)).clamp(if steady { -1e4 } else { -10.0 }, 0.9);
            // The scale and the coefficients can also chase each other round a root. A positive share damps that.
            let circling = iterations > 50 && share > 0.0;
            if share.is_finite() && (circling || rate < 1.0 && (steady || length < 1e-3 * scale)) {
                step -= share * (&coef - last.from + change);
            }
        }
        coef += step;
    };
    residuals.iter_mut().zip(&roots).for_each(|(r, root)| *r = design.unscaled(*r * root));
    let scale = design.unscaled(scale);
    Ok(MEstimate { solution: design.into_solution(&coef, scale)?, scale, residuals, iterations, converged, determined })
}
