//! A fit in the user's own units.

use super::null_space::eliminate;
use super::triangular::rotate_to_triangles;
use super::{Dependence, Factor};
use crate::design::Scaling;
use crate::kernels::products::lane_sum;
use crate::runtime::zeros;
use crate::{Error, Result};
use nalgebra::DMatrix;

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
pub(super) fn uncentred_intercept(coef: &[f64], scaling: &Scaling) -> f64 {
    let (centre, scale) = (&scaling.centre[..coef.len()], &scaling.scale[..coef.len()]);
    coef[0] - lane_sum([coef, centre, scale], |[b, centre, scale]| b * (centre * scale))
}

impl Factor {
    /// [`Self::into_triangles`] for the variables about their own origins.
    fn into_user_triangles(self, scaling: &Scaling) -> Result<(DMatrix<f64>, DMatrix<f64>)> {
        let (p, origins) = (self.width(), &scaling.origins);
        if origins.is_empty() {
            return Ok(self.into_triangles());
        }
        let (dependences, kept) = (self.dependences(scaling)?, Vec::from_iter((0..p).filter(|&j| self.keeps(j))));
        let (mut l, mut root) = self.into_triangles();
        for vector in root.as_mut_slice().chunks_exact_mut(p) {
            origins.restore(vector);
            eliminate(vector, &dependences);
        }
        l.as_mut_slice().chunks_exact_mut(p + 1).for_each(|row| origins.restore_row(row));
        if origins.has_later_margin() {
            rotate_to_triangles(&mut l, &mut root, &kept);
        }
        Ok((l, root))
    }
}

impl Solution {
    /// `coef` is on the engine's columns, and `dependences` are those of the aliased ones.
    pub(crate) fn new(
        factor: Factor,
        scaling: &Scaling,
        coef: &[f64],
        dependences: &[Dependence],
        count: usize,
    ) -> Result<Self> {
        let (p, scale, origins) = (factor.width(), &scaling.scale, &scaling.origins);
        let aliased = (0..p).map(|j| dependences.binary_search_by_key(&j, |found| found.column).is_ok()).collect();
        let null_space = dependences.iter().map(|dependence| dependence.in_user_units(scaling)).collect();
        let mut coef = coef.to_vec();
        if !origins.is_empty() {
            origins.restore(&mut coef);
            eliminate(&mut coef, dependences);
        }
        let (mut factor, mut root) = factor.into_user_triangles(scaling)?;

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

        // The ratio of two scales may be out of range where a coefficient is not.
        let unscaled = |b: f64, own: f64| match own * unscale[p] {
            ratio if ratio.is_normal() => b * ratio,
            _ => libm::ldexp(b, libm::ilogb(own) - libm::ilogb(scale[p])),
        };
        let intercept = (p > 0).then(|| unscaled(uncentred_intercept(&coef, scaling), scale[0]) + scaling.centre[p]);
        let mut centred_coef = coef;
        centred_coef.iter_mut().zip(scale).for_each(|(b, &own)| *b = unscaled(*b, own));
        let mut uncentred = centred_coef.clone();
        if let Some(intercept) = intercept {
            uncentred[0] = intercept;
        }
        let centre = scaling.centre.clone();
        Ok(Self { count, coef: uncentred, unit_se, aliased, centre, centred_coef, factor, root, null_space })
    }

    /// Refuses a coefficient or a standard error that float64 cannot hold. `scaled` is the `coef` that this was made
    /// from, and `sigma` the root of the dispersion; zero or NaN if there are no standard errors.
    pub(crate) fn check_range(&self, scaling: &Scaling, scaled: &[f64], sigma: f64) -> Result<()> {
        // The first coefficient has the response's centre beside it, and a margin has other coefficients' shares.
        let is_cancelled = |j: usize| j == 0 && self.centre[scaled.len()] != 0.0 || scaling.origins.is_margin(j);
        let is_lost = |j: usize| {
            let (coef, unit_se) = (self.centred_coef[j], self.unit_se[j]);
            let has_error = self.factor[(j, j)] != 0.0 && sigma > 0.0;
            let vanished = !has_error && !is_cancelled(j) && scaled[j] != 0.0 && !coef.is_normal();
            !(coef.is_finite() && self.coef[j].is_finite()) || vanished || has_error && !(unit_se * sigma).is_normal()
        };
        // A slope that is lost may take the intercept with it.
        (0..self.coef.len()).rfind(|&j| is_lost(j)).map_or(Ok(()), |column| Err(Error::Range { column }))
    }
}
