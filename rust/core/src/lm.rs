//! Weighted least squares.

use crate::design::Scaling;
use crate::kernels::exact::Exact;
use crate::pass::Source;
use crate::pass::gram::uncentred_norms;
use crate::pass::residual::{self, Residual};
use crate::pass::survey::{Survey, with_scaling};
use crate::qr::{Factor, Qr, Solution};
use crate::runtime::simd::vectorised;
use crate::{Error, Result};
use nalgebra::DVector;

pub struct LinearFit {
    pub solution: Solution,
    /// The roots of the residual and explained sums of squares, which may themselves overflow.
    pub residual_norm: f64,
    pub explained_norm: f64,
    /// The sum of the logarithms of the weights, for the likelihood.
    pub log_weights: f64,
}

/// Fits the rows of `source`, none of which may have a missing value or a zero weight.
pub fn fit(source: Source) -> Result<LinearFit> {
    solve(source, true)
}

/// The same without the coefficients' last digits, which may cost another pass and leave the factor as it is.
pub fn factor(source: Source) -> Result<LinearFit> {
    solve(source, false)
}

fn solve(source: Source, may_refine: bool) -> Result<LinearFit> {
    if source.count() == 0 {
        return Err(Error::NoRows);
    }
    with_scaling(source, Survey { response: true, origins: true }, |scaling| fit_scaled(source, scaling, may_refine))
}

fn fit_scaled(source: Source, scaling: Scaling, may_refine: bool) -> Result<LinearFit> {
    let mut qr = Qr::new(source, scaling)?;
    qr.rehearse()?;
    let factor = qr.factor_linear()?;
    let (p, scaling) = (factor.width(), &qr.scaling);
    let mut estimate = Estimate::new(&factor, scaling);

    let doubtful = |j: usize| factor.keeps(j) && (factor.has_derived(j) || factor.amplification[j] > 1e3);
    let refined = may_refine && (qr.is_cheap() || source.layout.dense.iter().any(|dense| doubtful(dense.column)));
    if refined {
        estimate.refine(&qr, &factor)?;
    }
    if !factor.keeps(p) {
        estimate.make_perfect(&factor, scaling);
    }

    let log_weights = factor.totals.log_weights;
    let dependences = factor.dependences(scaling)?;
    let mut solution = Solution::new(factor, scaling, estimate.coef.as_slice(), &dependences, source.count())?;
    let residual_norm = estimate.residual_norm / scaling.scale[p];
    solution.factor[(p, p)] = residual_norm;
    let slopes = usize::from(source.layout.intercept)..p;
    for j in slopes.clone().filter(|_| refined || residual_norm == 0.0) {
        // The effects `R b` inherit the refined coefficients' accuracy, wherever that sum does not cancel.
        let terms = (j..p).map(|k| solution.factor[(k, j)] * solution.centred_coef[k]);
        let (sum, size) = terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
        if sum.abs() >= 0.1 * size {
            solution.factor[(p, j)] = sum;
        }
    }
    let squares = slopes.map(|j| (solution.factor[(p, j)] * scaling.scale[p]).powi(2));
    let explained_norm = squares.fold(0.0, |sum, square| sum + square).sqrt() / scaling.scale[p];
    if source.layout.intercept && scaling.origins.is_empty() {
        solution.coef[0] = estimate.intercept / scaling.scale[p];
    }
    // Only products that have underflowed can give a rank above the number of rows.
    let df = (source.count() + dependences.len()).checked_sub(p).ok_or(Error::Overflow)?;
    let sigma = if df > 0 { residual_norm / (df as f64).sqrt() } else { 0.0 };
    solution.check_range(scaling, estimate.coef.as_slice(), sigma)?;
    Ok(LinearFit { solution, residual_norm, explained_norm, log_weights })
}

/// Coefficients on the centred, scaled columns, with the intercept at the origin kept beside them
/// because neither intercept can be had from the other without cancellation.
struct Estimate {
    coef: DVector<f64>,
    intercept: f64,
    residual_norm: f64,
}

/// The intercept at the centre, less the intercept at the origin.
fn intercept_gap(coef: &DVector<f64>, scaling: &Scaling) -> Exact {
    let mut gap = Exact::new(-scaling.shift(coef.len()));
    vectorised! {
        for (j, &b) in coef.as_slice().iter().enumerate() {
            gap = gap.plus(Exact::product(b, scaling.shift(j)));
        }
    }
    gap
}

impl Estimate {
    fn new(factor: &Factor, scaling: &Scaling) -> Self {
        let coef = factor.coef();
        let first = Exact::new(coef.get(0).copied().unwrap_or(0.0));
        let intercept = first.plus(intercept_gap(&coef, scaling).times(-1.0)).value();
        Self { coef, intercept, residual_norm: factor.residual_norm() }
    }

    /// Corrects the coefficients with extended-precision residuals of the uncentred, and so unrounded, columns.
    fn refine(&mut self, qr: &Qr, factor: &Factor) -> Result<()> {
        let (p, scaling, root) = (factor.width(), &qr.scaling, &factor.root);
        if p == 0 {
            return Ok(());
        }
        let uncentred = scaling.uncentred();
        let row_norm = |j: usize| (j..p).map(|k| root[(j, k)] * root[(j, k)]).sum::<f64>().sqrt();
        let spread: Vec<_> = (0..p).map(row_norm).collect();
        let condition = (0..p).map(|j| spread[j] * factor.squared_norms[j].sqrt()).fold(0.0, f64::max);
        let contraction = f64::EPSILON * factor.amplification[..p].iter().fold(condition, |a, &b| a.max(b));
        // Even in extended precision, a coefficient that explains less than this is indistinguishable from zero.
        let floor = 1e-26 * factor.squared_norms[p].sqrt();
        // One step leaves less error than the rounding of the inputs causes; more reach the last digit.
        for _ in 0..if qr.is_cheap() { 3 } else { 1 } {
            let mut coef: Vec<f64> = self.coef.data.as_vec().clone();
            coef[0] = self.intercept;
            let partial = qr.source.run(&uncentred, &Residual { coef })?;
            let (gradient, squares) = residual::assemble(qr.source.layout, &partial);
            let centred = (0..p).map(|j| gradient[j].plus(gradient[0].times(-scaling.shift(j))).value());
            let centred = DVector::from_vec(centred.collect());
            let effects = root.tr_mul(&centred);
            let step = root * &effects;
            if !step.iter().all(|value| value.is_finite()) {
                break;
            }

            let at_centre = intercept_gap(&self.coef, scaling).plus(Exact::new(self.intercept));
            self.coef += &step;
            self.coef[0] = at_centre.plus(Exact::new(step[0])).value();
            self.intercept += step[0] - (0..p).map(|j| step[j] * scaling.shift(j)).sum::<f64>();
            if effects.norm_squared() < 0.5 * squares {
                self.residual_norm = (squares - effects.norm_squared()).sqrt();
            }
            let left = 4.0 * contraction * effects.norm();
            if left < floor || (0..p).all(|j| left * spread[j] <= f64::EPSILON * self.coef[j].abs()) {
                break;
            }
        }
        let settle = |b: f64, j: usize| if b.abs() <= floor * spread[j] { 0.0 } else { b };
        (0..p).for_each(|j| self.coef[j] = settle(self.coef[j], j));
        self.intercept = settle(self.intercept, 0);
        Ok(())
    }

    /// For a response that the columns explain up to its rounding: whatever is smaller than that is zero.
    fn make_perfect(&mut self, factor: &Factor, scaling: &Scaling) {
        let p = factor.width();
        let norms = uncentred_norms(scaling, &factor.squared_norms, factor.totals.weights);
        let negligible = |b: f64, j: usize| b.abs() * norms[j] <= 4.0 * f64::EPSILON * norms[p];
        self.residual_norm = 0.0;
        (0..p).for_each(|j| self.coef[j] = if negligible(self.coef[j], j) { 0.0 } else { self.coef[j] });
        if p > 0 && negligible(self.intercept, 0) {
            self.intercept = 0.0;
        }
    }
}
