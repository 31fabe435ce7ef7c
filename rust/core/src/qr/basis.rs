//! Well-conditioned columns that span a design, for a fit that forms its own cross-products.

use super::null_space::eliminate;
use super::solution::uncentred_intercept;
use super::{Dependence, Derived, Qr};
use crate::Result;
use crate::design::{Layout, Scaling};
use crate::kernels::products::axpy;
use crate::pass::Source;
use crate::pass::survey::{Survey, with_scaling};
use nalgebra::DMatrix;

/// The centred, scaled columns, with the `derived` ones in place of those that are nearly collinear.
pub(crate) struct Basis {
    pub scaling: Scaling,
    pub derived: Vec<Derived>,
    pub aliased: Vec<bool>,
    /// The columns' weighted mean products.
    pub metric: DMatrix<f64>,
    /// About how large each column's values are.
    pub sizes: Vec<f64>,
    /// The sum of the weights.
    pub weight: f64,
    dependences: Vec<Dependence>,
}

impl Basis {
    /// Decides the rank as least squares does.
    pub fn of(source: Source) -> Result<Self> {
        with_scaling(source, Survey { response: false, origins: true }, |scaling| {
            let mut qr = Qr::new(source, scaling)?;
            qr.rehearse()?;
            let factor = qr.factor_linear()?;
            let (p, weight, dependences) = (factor.width(), factor.totals.weights, factor.dependences(&qr.scaling)?);
            let metric = factor.cross_products() / weight;
            let derived: Vec<_> = qr.derived.into_iter().filter(|d| d.column < p && factor.keeps(d.column)).collect();
            let mut sizes = vec![1.0; p];
            derived.iter().filter(|d| !d.by_cell).for_each(|d| sizes[d.column] = metric[(d.column, d.column)].sqrt());
            let aliased = (0..p).map(|j| !factor.keeps(j)).collect();
            Ok(Self { scaling: qr.scaling, derived, aliased, metric, sizes, weight, dependences })
        })
    }

    /// That of a layout which is the intercept alone.
    pub fn constant(layout: &Layout, weight: f64) -> Self {
        let (scaling, metric) = (Scaling::none(layout), DMatrix::identity(1, 1));
        Self { scaling, derived: vec![], aliased: vec![false], metric, sizes: vec![1.0], weight, dependences: vec![] }
    }

    /// Coefficients of these columns as those of the centred, scaled ones.
    pub fn scaled(&self, coef: &[f64]) -> Vec<f64> {
        let mut scaled = coef.to_vec();
        for Derived { column, coef: own, .. } in self.derived.iter().filter(|d| coef[d.column] != 0.0) {
            scaled[*column] -= coef[*column];
            axpy(&mut scaled, coef[*column], own);
        }
        scaled
    }

    fn about_origins(&self, mut scaled: Vec<f64>) -> Vec<f64> {
        self.scaling.origins.restore(&mut scaled);
        eliminate(&mut scaled, &self.dependences);
        scaled
    }

    fn unscaled(&self, mut coef: Vec<f64>) -> Vec<f64> {
        if !coef.is_empty() {
            coef[0] = uncentred_intercept(&coef, &self.scaling);
        }
        coef.iter_mut().zip(&self.scaling.scale).for_each(|(b, scale)| *b *= scale);
        coef
    }

    /// The same as those of the user's columns.
    pub fn in_user_units(&self, coef: &[f64]) -> Vec<f64> {
        self.unscaled(self.about_origins(self.scaled(coef)))
    }

    /// As [`super::Solution::null_space`].
    pub fn null_space(&self) -> Vec<Vec<f64>> {
        self.dependences.iter().map(|dependence| dependence.in_user_units(&self.scaling)).collect()
    }

    /// Part of a direction whose terms add up to `magnitude`, in the user's units and with its rounding set to zero;
    /// and how far from zero rounding can make its product with a row like the data's.
    pub fn direction_in_user_units(&self, coef: &[f64], magnitude: f64) -> (Vec<f64>, f64) {
        let mut scaled = self.scaled(coef);
        scaled.iter_mut().filter(|b| b.abs() < 1e-9 * magnitude).for_each(|b| *b = 0.0);
        let (own, mut sizes) = (scaled.clone(), vec![1.0; coef.len()]);
        self.scaling.origins.widen(&mut sizes);
        sizes.iter_mut().enumerate().for_each(|(j, size)| *size += self.scaling.shift(j).abs());
        let mut moved = self.about_origins(scaled);
        let rounded: f64 = moved.iter().zip(&sizes).map(|(b, size)| b.abs() * size).sum();
        let tolerance = 1e-7 * magnitude + 256.0 * f64::EPSILON * rounded;
        for j in 1..moved.len() {
            if moved[j] != own[j] && moved[j].abs() * sizes[j] < 0.01 * tolerance {
                moved[j] = 0.0;
            }
        }
        let mut user = self.unscaled(moved);
        if user.first().is_some_and(|b| (b / self.scaling.scale[0]).abs() * sizes[0] < 0.1 * tolerance) {
            user[0] = 0.0;
        }
        (user, tolerance)
    }
}
