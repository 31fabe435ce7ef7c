//! A fit in the user's own units.

use super::Factor;
use crate::design::Scaling;
use crate::kernels::products::lane_sum;
use crate::runtime::zeros;
use nalgebra::{DMatrix, DVector};

/// The linear predictor of a row `x` is `centre[p] + (x - centre[..p]) . centred_coef`. Keeping the
/// centres apart means that a predictor far from zero, such as a timestamp, costs no digits.
pub struct Solution {
    pub count: usize,
    /// Zero where aliased.
    pub coef: Vec<f64>,
    /// Standard errors at unit dispersion.
    pub unit_se: Vec<f64>,
    pub aliased: Vec<bool>,
    pub centre: Vec<f64>,
    pub centred_coef: Vec<f64>,
    /// The transposed triangular factor of the centred, weighted `[X | y]`. An aliased column has no pivot.
    pub factor: DMatrix<f64>,
    /// The inverse of that factor without `y`: `root root'` is the unscaled covariance of `centred_coef`.
    pub root: DMatrix<f64>,
    /// For each aliased column, a combination of uncentred columns that is zero on the data. It is scaled
    /// so that a row where it exceeds one in size lies outside the space that the data span.
    pub null_space: Vec<Vec<f64>>,
}

/// The intercept at the origin, from coefficients on centred columns.
fn uncentred_intercept(coef: &[f64], scaling: &Scaling) -> f64 {
    let (centre, scale) = (&scaling.centre[..coef.len()], &scaling.scale[..coef.len()]);
    coef[0] - lane_sum([coef, centre, scale], |[b, centre, scale]| b * (centre * scale))
}

impl Factor {
    /// The dependence of a column that has no pivot, with what is only rounding set to zero.
    pub(crate) fn dependence(&self, column: usize) -> DVector<f64> {
        let coef = self.residual_coef(column);
        let noise = coef.lp_norm(1) * self.precision[column].max(1e-9);
        coef.map(|b| if b.abs() < noise { 0.0 } else { b })
    }

    /// [`Solution::null_space`] for the columns without a pivot among `columns`.
    pub(crate) fn null_space(&self, scaling: &Scaling, columns: impl Iterator<Item = usize>) -> Vec<Vec<f64>> {
        let vector = |column: usize| {
            let mut coef: Vec<f64> = self.dependence(column).data.into();
            let allowance = |j: usize| 1e-7 + 16.0 * self.precision[column] * (1.0 + scaling.shift(j).abs());
            let tolerance: f64 = coef.iter().enumerate().map(|(j, b)| b.abs() * allowance(j)).sum();
            let intercept = uncentred_intercept(&coef, scaling);
            coef[0] = if column > 0 && intercept.abs() < 0.1 * tolerance { 0.0 } else { intercept };
            coef.iter().zip(&scaling.scale).map(|(b, scale)| b / tolerance * scale).collect()
        };
        columns.filter(|&column| !self.keeps(column)).map(vector).collect()
    }
}

impl Solution {
    /// `coef` is on the centred, scaled columns. Every column without a pivot counts as aliased.
    pub(crate) fn new(factor: Factor, scaling: &Scaling, coef: &[f64], count: usize) -> Self {
        let (p, scale) = (factor.width(), &scaling.scale);
        let aliased = (0..p).map(|j| !factor.keeps(j)).collect();
        let null_space = factor.null_space(scaling, 0..p);
        let (mut factor, mut root) = factor.into_triangles();

        let mut variances = zeros::<f64>(p);
        for (j, column) in root.as_mut_slice().chunks_exact_mut(p.max(1)).enumerate() {
            let column = &mut column[..=j];
            variances[0] += uncentred_intercept(column, scaling).powi(2);
            variances[1..].iter_mut().zip(&column[1..]).for_each(|(variance, v)| *variance += v * v);
            column.iter_mut().zip(scale).for_each(|(v, scale)| *v *= scale);
        }
        let unscale: Vec<_> = scale.iter().map(|scale| scale.recip()).collect();
        for (k, column) in factor.as_mut_slice().chunks_exact_mut(p + 1).enumerate() {
            column[k..].iter_mut().zip(&unscale[k..]).for_each(|(v, unscale)| *v *= unscale);
        }
        let unit_se = variances.into_iter().zip(scale).map(|(variance, scale)| variance.sqrt() * scale).collect();

        let centred_coef: Vec<_> = coef.iter().zip(scale).map(|(b, own)| b * own / scale[p]).collect();
        let mut uncentred = centred_coef.clone();
        if p > 0 {
            uncentred[0] = uncentred_intercept(coef, scaling) * scale[0] / scale[p];
            uncentred[0] += scaling.centre[p];
        }
        let centre = scaling.centre.clone();
        Self { count, coef: uncentred, unit_se, aliased, centre, centred_coef, factor, root, null_space }
    }
}
