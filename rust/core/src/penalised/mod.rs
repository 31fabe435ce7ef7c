//! Ridge, lasso and elastic net: paths over lambda, and their cross-validation.
//!
//! The objective is `deviance / 2W + lambda * sum(f (a |s b| + (1 - a) (s b)^2 / 2))`, where `W` is the sum of the
//! weights, `f` a column's penalty factor, `s` its standard deviation and `a` the lasso's share.
//!
//! One proximal Newton iteration (`descent`) follows every path, and stops on the optimality conditions. The rows
//! reach it as sums from passes over tiles ([`tall`]) or, where no p x p matrix would fit, column by column
//! ([`wide`]). Its quadratic steps are solved exactly on a Cholesky factor (`active_set`) or, where too many
//! coefficients are in play for that, by conjugate gradients (`conjugate`).

mod active_set;
mod cholesky;
mod columns;
mod conjugate;
mod descent;
mod edges;
mod folds;
mod passes;
mod penalty;
mod response;
pub mod tall;
mod ties;
pub mod wide;

pub use columns::Sparse;
pub use folds::random_folds;
pub use passes::Request;
pub use response::checked_response;

/// What is to be fitted. The layout's first column is always the ones, whether or not the model has an intercept.
pub struct Settings {
    pub intercept: bool,
    pub l1_ratio: f64,
    pub standardize: bool,
    /// Each column's penalty factor.
    pub factors: Vec<f64>,
    /// In decreasing order; by default they are chosen from the data.
    pub lambdas: Option<Vec<f64>>,
    /// The number of folds, or zero for no cross-validation.
    pub folds: usize,
}

#[derive(Default)]
pub struct Path {
    pub lambdas: Vec<f64>,
    /// What is taken from each column before it is multiplied by `coef`.
    pub centre: Vec<f64>,
    /// By lambda, then linear predictor, then column.
    pub coef: Vec<f64>,
    pub deviance: Vec<f64>,
    /// With only the columns that are not penalised.
    pub null_deviance: f64,
    pub converged: Vec<bool>,
    /// By lambda, whether the fit without each fold converged too.
    pub folds_converged: Vec<bool>,
    pub steps: usize,
    /// By fold and then lambda, the deviance of the fold's rows under the fit to the others.
    pub held_out: Vec<f64>,
    pub fold_weights: Vec<f64>,
}
