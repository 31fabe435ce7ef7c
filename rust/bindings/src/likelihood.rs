//! Likelihoods with several linear predictors.

use crate::arrays::{filled, from_columns, from_matrix};
use crate::engine::{interrupt_with, raise, run};
use crate::fits::{decode, encode, set};
use crate::table::Table;
use linmod_core::likelihood::{self, Counts, Cumulative, Elsewhere, Latent, Loss, Multinomial, Request, Zeros};
use linmod_core::pass::{Partial, Pass, Remote, Source};
use linmod_core::{Error, Result};
use numpy::PyReadonlyArray1;
use numpy::prelude::*;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;

/// A name, the number of classes, and the baseline class.
type Named = (String, usize, usize);

fn loss((name, classes, baseline): Named) -> PyResult<Loss> {
    let cumulative = |latent| Loss::Cumulative(Cumulative { classes, latent });
    let counts = |zeros| Loss::Counts(Counts { zeros, dispersed: name.ends_with("negative_binomial") });
    Ok(match name.as_str() {
        "classes" | "shares" if baseline < classes => {
            Loss::Multinomial(Multinomial { classes, baseline, shares: name == "shares" })
        }
        "logit" => cumulative(Latent::Logistic),
        "probit" => cumulative(Latent::Normal),
        "cloglog" => cumulative(Latent::ExtremeValue),
        "inflated poisson" | "inflated negative_binomial" => counts(Zeros::Inflated),
        "truncated poisson" | "truncated negative_binomial" => counts(Zeros::Truncated),
        _ => return Err(raise(Error::Shape("unknown loss"))),
    })
}

fn ask(callback: &Py<PyAny>, design: Option<usize>, request: Vec<u8>) -> Result<Partial> {
    let reply = Python::attach(|py| callback.bind(py).call1((design, request))?.extract().map_err(PyErr::from));
    let reply: PyBackedBytes = reply.map_err(interrupt_with)?;
    decode(&reply)
}

#[pyfunction]
pub fn maximise<'py>(
    py: Python<'py>,
    named: Named,
    tables: Vec<Py<Table>>,
    predictors: Vec<(usize, f64)>,
    remote: Option<(usize, Py<PyAny>)>,
    profiled: Vec<usize>,
    rise: f64,
) -> PyResult<Bound<'py, PyDict>> {
    let (loss, tables) = (loss(named)?, tables.iter().map(Py::get).collect::<Vec<_>>());
    let fit = run(py, || {
        let Some((count, callback)) = &remote else {
            let sources: Vec<_> = tables.iter().map(|table| Source::new(table.layout(), table.rows(), None)).collect();
            return likelihood::fit(loss, &sources, &predictors, None, (&profiled, rise));
        };
        let folds: Vec<_> =
            (0..tables.len()).map(|k| move |pass: &Pass| ask(callback, Some(k), encode(pass)?)).collect();
        let sources: Vec<_> = (tables.iter().zip(&folds))
            .map(|(table, fold)| Source::new(table.layout(), table.rows(), Some(Remote { count: *count, fold })))
            .collect();
        let elsewhere: Elsewhere = &|request| ask(callback, None, encode(request)?);
        likelihood::fit(loss, &sources, &predictors, Some(elsewhere), (&profiled, rise))
    })?;
    let (dict, size) = (PyDict::new(py), fit.coef.len());
    set!(
        dict,
        coef = fit.coef.into_pyarray(py),
        root = from_matrix(py, fit.root),
        aliased = fit.aliased.into_pyarray(py),
        null_space = from_columns(py, (size, fit.null_space.len()), fit.null_space.concat()),
        divergent = from_columns(py, (size, fit.divergent.len()), fit.divergent.concat()),
        bounds = fit.bounds,
        loglik = -fit.loss,
        iterations = fit.iterations,
        converged = fit.converged,
    );
    Ok(dict)
}

#[pyfunction]
pub fn fold_designs(py: Python<'_>, tables: Vec<Py<Table>>, request: &[u8]) -> PyResult<Vec<u8>> {
    let designs: Vec<_> = tables.iter().map(Py::get).map(|table| (table.layout(), table.rows())).collect();
    run(py, || encode(&decode::<Request>(request)?.fold(&designs)?))
}

#[pyfunction]
pub fn row_losses<'py>(
    py: Python<'py>,
    named: Named,
    responses: Vec<PyReadonlyArray1<f64>>,
    eta: Vec<PyReadonlyArray1<f64>>,
    hessian: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let [responses, eta] =
        [&responses, &eta].map(|all| all.iter().map(|x| x.as_slice()).collect::<std::result::Result<Vec<_>, _>>());
    let (loss, responses, eta) = (loss(named)?, responses?, eta?);
    let shape = [eta.first().map_or(0, |x| x.len()), 1 + eta.len() + if hessian { eta.len().pow(2) } else { 0 }];
    filled(py, shape, |out| likelihood::by_row(loss, &responses, &eta, hessian, out))
}
