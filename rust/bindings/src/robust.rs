//! M-estimates and quantile regression, of rows in memory.

use crate::arrays::from_matrix;
use crate::engine::raise;
use crate::fits::{set, solution, with_source};
use crate::table::Table;
use linmod_core::Error;
use linmod_core::robust::m_estimate::{self, Options, Psi};
use linmod_core::robust::quantile;
use numpy::prelude::*;
use pyo3::prelude::*;
use pyo3::types::PyDict;

#[pyfunction]
pub fn rlm<'py>(
    py: Python<'py>,
    table: &Table,
    psi: &str,
    k: f64,
    quartile: f64,
    max_iter: usize,
) -> PyResult<[Bound<'py, PyDict>; 2]> {
    let psi = match psi {
        "huber" => Psi::Huber(k),
        "bisquare" => Psi::Bisquare(k),
        _ => return Err(raise(Error::Shape("unknown psi function"))),
    };
    let options = Options { psi, quartile, most_iterations: max_iter };
    let (fit, found) = (with_source(py, table, None, |source| m_estimate::fit(source, &options))?, PyDict::new(py));
    set!(
        found,
        scale = fit.scale,
        residuals = fit.residuals.into_pyarray(py),
        iterations = fit.iterations,
        converged = fit.converged,
        determined = fit.determined,
    );
    Ok([solution(py, fit.solution, &[])?, found])
}

#[pyfunction]
pub fn rq<'py>(py: Python<'py>, table: &Table, tau: f64, bandwidth: Option<f64>) -> PyResult<[Bound<'py, PyDict>; 2]> {
    let (fit, found) = (with_source(py, table, None, |source| quantile::fit(source, tau, bandwidth))?, PyDict::new(py));
    set!(
        found,
        objective = fit.objective,
        exact = fit.exact.into_pyarray(py),
        unique = fit.unique,
        converged = fit.converged,
    );
    if let Some(density) = fit.density {
        set!(
            found,
            sparsity = density.sparsity,
            bread = from_matrix(py, density.bread.root),
            meat = density.meat.map(|meat| from_matrix(py, meat.factor)),
            crossed = density.crossed,
            pooled = density.pooled,
        );
    }
    Ok([solution(py, fit.solution, &[])?, found])
}
