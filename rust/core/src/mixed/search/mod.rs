//! Minimising a criterion over covariance matrices, some of which may turn out singular.
//!
//! A few steps of moment matching find the variances' sizes. Newton's method then works on each term's root, in
//! the basis of its principal axes, where a zero variance or a correlation of one is an ordinary minimum. It stops
//! on the optimality conditions: no slope, and no direction in which a missing variance would lower the criterion.

mod newton;
mod point;

pub use newton::{Minimum, differences, minimise};
pub use point::{Point, Root, Term};

use super::system::{Effects, Factored, Stack, Structure, inner};
use crate::Result;
use nalgebra::{DMatrix, DVector, Dyn, SymmetricEigen};

/// A criterion's derivatives at a point. The matrices are each factor's, in the units of `u`.
#[derive(Clone)]
pub struct Slope {
    /// `T' D T`, where `D` is the derivative by `G`.
    pub(crate) gradient: Vec<DMatrix<f64>>,
    /// [`Factored::information`]
    pub(crate) information: Vec<DMatrix<f64>>,
    pub free: DVector<f64>,
}

/// Minus twice a log-likelihood.
pub trait Criterion {
    /// What the derivatives need of an evaluation.
    type State;

    fn structure(&self) -> &Structure;

    /// Roughly the cycles of an evaluation with its slope.
    fn cost(&self) -> usize;

    /// `None` where the point is not feasible.
    fn value(&mut self, point: &Point) -> Result<Option<(f64, Self::State)>>;

    fn slope(&mut self, point: &Point, state: &Self::State) -> Result<Slope>;

    /// A positive approximation to the second derivatives by [`Point::entries`], and then the free parameters.
    fn curvature(&mut self, point: &Point, state: &Self::State) -> Result<DMatrix<f64>>;

    /// About the second derivatives by the leading free parameters, along their principal axes.
    fn free_axes(&self, _state: &Self::State) -> Result<Option<SymmetricEigen<f64, Dyn>>> {
        Ok(None)
    }

    /// The relative error of the gradient at this point.
    fn slope_noise(&self, state: &Self::State) -> f64 {
        self.noise(state)
    }

    /// Whether the value is low only because it falls without limit here, so that any true minimum is better.
    fn runs_off(&self, _state: &Self::State) -> bool {
        false
    }

    /// How far rounding alone can move a value at this point, relative to its size.
    fn noise(&self, _state: &Self::State) -> f64 {
        2e-15
    }
}

/// The average information of Gilmour, Thompson and Cullis (1995), for known fixed effects and unit dispersion.
///
/// A change `E` in a term's `G` moves the fitted values by `Z E T'^-1 u`. This returns those effects, a column for
/// each of [`Point::entries`] and in the units of `u`, and their cross-products under `Z' V^-1 Z`.
pub(crate) fn average_information(
    structure: &Structure,
    factored: &Factored,
    point: &Point,
    modes: &[Stack],
) -> (Effects, DMatrix<f64>) {
    let count = point.entries().count();
    let mut moves: Effects = modes.iter().map(|own| Stack::zeros(own.len, own.rows, count)).collect();
    for (column, (t, i, j)) in point.entries().enumerate() {
        let (Term { factor, first, .. }, sizes) = (point.terms[t], &point.roots[t].sizes);
        for (to, from) in [(i, j), (j, i)] {
            let (out, scale) = (moves[factor].at_mut(first + to, column), (sizes[i] * sizes[j]).recip());
            out.iter_mut().zip(modes[factor].at(first + from, 0)).for_each(|(out, mode)| *out = mode * scale);
        }
    }
    let products = inner(&moves, &factored.solve(structure, factored.scaled.times(structure, &moves)));
    (moves, products.symmetric_part())
}
