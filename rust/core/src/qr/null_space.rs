//! The combinations of columns that are zero on the data.

use super::solution::uncentred_intercept;
use super::{Factor, ROUNDING};
use crate::design::Scaling;
use crate::kernels::products::axpy;
use crate::{Error, Result};
use nalgebra::DVector;

/// How one column without a pivot depends on the earlier ones that have one.
pub(crate) struct Dependence {
    pub column: usize,
    /// On the user's columns, centred and scaled. The column's own entry is one.
    coef: Vec<f64>,
    /// How far from zero the combination may be in a row like the data's.
    tolerance: f64,
    /// How large the first column's values are; one for the intercept.
    first_size: f64,
}

/// Subtracts from `coef` the multiples of `dependences` that leave it zero in their columns.
pub(super) fn eliminate(coef: &mut [f64], dependences: &[Dependence]) {
    for Dependence { column, coef: own, .. } in dependences {
        if coef[*column] != 0.0 {
            let share = coef[*column];
            axpy(&mut coef[..=*column], -share, &own[..=*column]);
        }
    }
}

impl Dependence {
    /// As [`super::Solution::null_space`] holds it.
    pub fn in_user_units(&self, scaling: &Scaling) -> Vec<f64> {
        let intercept = uncentred_intercept(&self.coef, scaling);
        let is_rounding = self.column > 0 && intercept.abs() * self.first_size < 0.1 * self.tolerance;
        let intercept = if is_rounding { 0.0 } else { intercept };
        let coef = [&intercept].into_iter().chain(&self.coef[1..]);
        coef.zip(&scaling.scale).map(|(b, scale)| b / self.tolerance * scale).collect()
    }
}

impl Factor {
    /// About how large a column's values are in the rows that carry weight. That is one, by the choice of its scale,
    /// unless the scale came from an outlier without weight or from a sample that missed the largest values.
    fn size(&self, column: usize) -> f64 {
        let typical = (self.squared_norms[column] / self.totals.weights).abs().sqrt();
        if typical.is_normal() { (1e4 * typical).min(1.0).max(typical) } else { 1.0 }
    }

    /// About how large the terms of a combination of columns are in those rows, together.
    pub(crate) fn magnitude(&self, coef: &DVector<f64>) -> f64 {
        coef.iter().enumerate().filter(|(_, b)| **b != 0.0).map(|(j, b)| b.abs() * self.size(j)).sum()
    }

    /// A column that has no pivot, less its combination of those that have. What is only rounding is set to zero.
    pub(crate) fn dependence(&self, column: usize) -> DVector<f64> {
        let mut coef = self.residual_coef(column);
        // The centre of a block brings in the column's margins, whether or not they have a pivot.
        for j in (0..column).rev().filter(|&j| !self.keeps(j)) {
            if coef[j] != 0.0 {
                coef -= coef[j] * self.residual_coef(j);
            }
        }
        let magnitude = self.magnitude(&coef);
        let noise = magnitude * self.precision(column).max(1e-9);
        // Rounding gives a large share to a column that nearly depends on earlier ones, and the opposite to those.
        let rounding = ROUNDING * magnitude * self.totals.weights.abs().sqrt();
        for j in (0..column).rev() {
            if coef[j].abs() * self.size(j) >= noise && coef[j].abs() * self.pivot(j) < rounding {
                coef -= coef[j] * self.residual_coef(j);
            }
        }
        for j in 0..column {
            if coef[j] != 0.0 && coef[j].abs() * self.size(j) < noise {
                coef[j] = 0.0;
            }
        }
        coef
    }

    /// The dependence of every column without a pivot, in order.
    pub(crate) fn dependences(&self, scaling: &Scaling) -> Result<Vec<Dependence>> {
        let (mut found, mut sizes) = (vec![], vec![]);
        for column in (0..self.width()).filter(|&column| !self.keeps(column)) {
            if found.is_empty() {
                // A new row is rounded as the user's columns are, about their own origin.
                sizes.extend((0..self.width()).map(|j| self.size(j)));
                scaling.origins.widen(&mut sizes);
                sizes.iter_mut().enumerate().for_each(|(j, size)| *size += scaling.shift(j).abs());
            }
            let own = self.dependence(column);
            let mut coef = own.as_slice().to_vec();
            scaling.origins.restore(&mut coef);
            // A far origin brings in large multiples of the earlier dependences, and so of their errors.
            let inherited: f64 = found.iter().map(|one: &Dependence| coef[one.column].abs() * one.tolerance).sum();
            eliminate(&mut coef, &found);
            let rounded: f64 = coef.iter().zip(&sizes).map(|(b, size)| b.abs() * size).sum();
            let mut tolerance =
                1e-7 * self.magnitude(&own) + 16.0 * self.precision(column) * rounded + 2e-5 * inherited;
            // The origins' terms cancel only up to their rounding.
            for j in (1..self.width()).filter(|_| !scaling.origins.is_empty()) {
                if coef[j] != own[j] && coef[j].abs() * sizes[j] < 0.01 * tolerance {
                    coef[j] = 0.0;
                }
            }
            if scaling.origins.has_later_margin() {
                let share = coef[column];
                if share == 0.0 || coef[column + 1..].iter().any(|&b| b != 0.0) {
                    return Err(Error::OriginMatters);
                }
                coef.iter_mut().for_each(|b| *b /= share);
                tolerance /= share.abs();
            }
            found.push(Dependence { column, coef, tolerance, first_size: sizes[0] });
        }
        Ok(found)
    }
}
