//! One finished factorisation, in the engine's centred and scaled columns.

use super::{Derived, ROUNDING, SINGLE_ROUNDING};
use crate::kernels::products::{axpy, lane_sum, weighted_squares};
use crate::pass::gram::Totals;
use crate::runtime::simd::vectorised;
use crate::runtime::zeros;
use nalgebra::{DMatrix, DVector};

/// With `W = X B` the columns after deriving and `B` unit upper triangular, `l l' = [W | y]' [W | y]`.
pub(crate) struct Factor {
    l: DMatrix<f64>,
    derived: Vec<Derived>,
    /// The inverse of X's own triangular factor: `root root'` is the inverse of `X' X`.
    pub root: DMatrix<f64>,
    /// For each kept column, how many times the cross-products' rounding is magnified in its pivot.
    pub amplification: Vec<f64>,
    /// For each kept column, its squared norm over its pivot: the part of that which is its own.
    pub collinearity: Vec<f64>,
    pub squared_norms: Vec<f64>,
    /// The columns that are dependent only within the rounding of float32.
    blurred: Vec<usize>,
    pub totals: Totals,
}

impl Factor {
    /// `inverse` is that of `l'` without the response; `diagonal` is that of `l l'`.
    pub(super) fn new(
        l: DMatrix<f64>,
        inverse: DMatrix<f64>,
        diagonal: &[f64],
        derived: Vec<Derived>,
        squared_norms: Vec<f64>,
        blurred: Vec<usize>,
        totals: Totals,
    ) -> Self {
        let p = inverse.nrows();
        let column = |j: usize| weighted_squares(&diagonal[..=j], &inverse.as_slice()[j * p..][..=j]);
        let mut amplification: Vec<_> = (0..p).map(column).chain([0.0]).collect();
        if l[(p, p)] > 0.0 {
            let coef = times_row(&inverse, &l, p);
            amplification[p] = (diagonal[p] + weighted_squares(&diagonal[..p], coef.as_slice())) / l[(p, p)].powi(2);
        }
        let collinearity =
            (0..=p).map(|j| if l[(j, j)] > 0.0 { diagonal[j] / l[(j, j)].powi(2) } else { 0.0 }).collect();
        let mut root = inverse;
        let supported: Vec<_> = derived.iter().filter(|d| d.column < p).map(|d| (d, d.support())).collect();
        vectorised! {
            for (j, column) in root.as_mut_slice().chunks_exact_mut(p.max(1)).enumerate() {
                for (derived, support) in supported.iter().take_while(|(derived, _)| derived.column <= j) {
                    let own = column[derived.column];
                    if own != 0.0 {
                        axpy(&mut column[support.clone()], own, &derived.coef[support.clone()]);
                    }
                }
            }
        }
        Self { l, derived, root, amplification, collinearity, squared_norms, blurred, totals }
    }

    pub fn width(&self) -> usize {
        self.root.nrows()
    }

    /// Whether a column has a pivot. The response, last, has none when the fit is perfect.
    pub fn keeps(&self, column: usize) -> bool {
        self.pivot(column) > 0.0
    }

    /// The length of what the earlier columns leave of this one.
    pub fn pivot(&self, column: usize) -> f64 {
        self.l[(column, column)]
    }

    /// The relative rounding within which a column without a pivot is dependent.
    pub fn precision(&self, column: usize) -> f64 {
        if self.blurred.contains(&column) { SINGLE_ROUNDING } else { ROUNDING }
    }

    pub fn residual_norm(&self) -> f64 {
        self.l[(self.width(), self.width())]
    }

    /// The squared length of the response's projection; for a GLM, the Newton decrement.
    pub fn explained(&self) -> f64 {
        self.l.view((self.width(), 0), (1, self.width())).norm_squared()
    }

    /// `W' W`
    pub(super) fn cross_products(&self) -> DMatrix<f64> {
        let l = self.l.view((0, 0), (self.width(), self.width())).lower_triangle();
        &l * l.transpose()
    }

    pub fn has_derived(&self, column: usize) -> bool {
        Derived::replaces(&self.derived, column)
    }

    /// The combination of model columns that is `column` less its regression on the kept ones before it.
    /// For the response, which is not a model column, that is minus its coefficients.
    pub fn residual_coef(&self, column: usize) -> DVector<f64> {
        let mut coef = -times_row(&self.root, &self.l, column);
        match self.derived.iter().find(|derived| derived.column == column) {
            Some(derived) => axpy(coef.as_mut_slice(), 1.0, &derived.coef),
            None if column < self.width() => coef[column] = 1.0,
            None => {}
        }
        coef
    }

    /// The least-squares coefficients; for a GLM, the step.
    pub fn coef(&self) -> DVector<f64> {
        -self.residual_coef(self.width())
    }

    /// The transposed triangular factor of `[X | y]` itself, and `root`.
    pub(super) fn into_triangles(self) -> (DMatrix<f64>, DMatrix<f64>) {
        let mut l = self.l;
        let size = l.nrows();
        let supported: Vec<_> = self.derived.iter().map(|derived| (derived, derived.support())).collect();
        vectorised! {
            for (k, column) in l.as_mut_slice().chunks_exact_mut(size).enumerate() {
                for (derived, support) in supported.iter().filter(|(_, support)| support.end > k) {
                    let used = support.start.max(k)..support.end;
                    column[derived.column] -= lane_sum([&column[used.clone()], &derived.coef[used]], |[r, b]| r * b);
                }
            }
        }
        (l, self.root)
    }
}

/// `upper[:, ..row] * l[row, ..row]'`
fn times_row(upper: &DMatrix<f64>, l: &DMatrix<f64>, row: usize) -> DVector<f64> {
    let mut out = DVector::from_vec(zeros(upper.nrows()));
    vectorised! {
        for (k, column) in upper.as_slice().chunks_exact(upper.nrows().max(1)).take(row).enumerate() {
            if column[k] != 0.0 {
                axpy(out.as_mut_slice(), l[(row, k)], &column[..=k]);
            }
        }
    }
    out
}
