//! Fitting, with results as dictionaries of arrays.

use crate::arrays::{by_column, filled, from_columns, from_matrix};
use crate::engine::{LinmodError, interrupt_with, raise, run};
use crate::table::Table;
use linmod_core::glm::unit::{self, Quantity};
use linmod_core::glm::{Family, GlmFit, Link, Model, Options, Status};
use linmod_core::pass::{Partial, Pass, Remote, Source};
use linmod_core::qr::Solution;
use linmod_core::{Error, Result, sums_of_squares};
use numpy::prelude::*;
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;
use serde::{Serialize, de::DeserializeOwned};

/// Sets each `name = value` in a dictionary.
macro_rules! set {
    ($dict:expr, $($name:ident = $value:expr),* $(,)?) => {
        $($dict.set_item(pyo3::intern!($dict.py(), stringify!($name)), $value)?;)*
    };
}
pub(crate) use set;

const UNREADABLE: Error = Error::Shape("every worker must run the same version of linmod");

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(|_| UNREADABLE)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| UNREADABLE)
}

/// The number of rows held elsewhere, and the Python function that folds them.
type Elsewhere = Option<(usize, Py<PyAny>)>;

fn with_source<T: Send>(
    py: Python<'_>,
    table: &Table,
    elsewhere: Elsewhere,
    work: impl FnOnce(Source) -> Result<T> + Send,
) -> PyResult<T> {
    let outcome = py.detach(|| {
        let Some((count, callback)) = &elsewhere else { return work(Source::new(table.layout(), table.rows(), None)) };
        let fold = |pass: &Pass| {
            let request = encode(pass)?;
            let reply = Python::attach(|py| callback.bind(py).call1((request,))?.extract().map_err(PyErr::from));
            let reply: PyBackedBytes = reply.map_err(interrupt_with)?;
            decode(&reply)
        };
        work(Source::new(table.layout(), table.rows(), Some(Remote { count: *count, fold: &fold })))
    });
    match outcome {
        Err(error @ Error::Range { .. }) => Err(LinmodError::new_err(table.explain(py, &error)?)),
        other => other.map_err(raise),
    }
}

#[pyfunction]
pub fn merge(py: Python<'_>, partials: Vec<PyBackedBytes>) -> PyResult<Vec<u8>> {
    run(py, || {
        let (first, others) = partials.split_first().ok_or(Error::NoRows)?;
        let mut total: Partial = decode(first)?;
        for other in others {
            total.merge(&decode(other)?);
        }
        encode(&total)
    })
}

fn model((family, parameter, link, power): (String, f64, String, f64)) -> PyResult<Model> {
    let known = Family::named(&family, parameter).zip(Link::named(&link, power));
    known.map(|(family, link)| Model { family, link }).ok_or_else(|| raise(Error::Shape("unknown family or link")))
}

pub fn options(options: &Bound<PyAny>) -> PyResult<Options> {
    let (named, estimate_theta, known_dispersion, firth, start, most_iterations) = options.extract()?;
    Ok(Options { model: model(named)?, estimate_theta, known_dispersion, firth, start, most_iterations })
}

pub fn status(status: Status) -> &'static str {
    match status {
        Status::Converged => "converged",
        Status::Boundary => "boundary",
        Status::NotConverged => "not converged",
    }
}

fn solution(py: Python<'_>, solution: Solution) -> PyResult<Bound<'_, PyDict>> {
    let (dict, p) = (PyDict::new(py), solution.coef.len());
    set!(
        dict,
        nobs = solution.count,
        rank = solution.aliased.iter().filter(|&&aliased| !aliased).count(),
        coef = solution.coef.into_pyarray(py),
        unit_se = solution.unit_se.into_pyarray(py),
        aliased = solution.aliased.into_pyarray(py),
        centre = solution.centre.into_pyarray(py),
        centred_coef = solution.centred_coef.into_pyarray(py),
        centred_r = from_matrix(py, solution.factor).getattr(intern!(py, "T"))?,
        centred_root = from_matrix(py, solution.root),
        null_space = from_columns(py, (p, solution.null_space.len()), solution.null_space.concat()),
    );
    Ok(dict)
}

#[pyfunction]
#[pyo3(signature = (table, elsewhere=None))]
pub fn lm<'py>(py: Python<'py>, table: &Table, elsewhere: Elsewhere) -> PyResult<(Bound<'py, PyDict>, [f64; 3])> {
    let fit = with_source(py, table, elsewhere, linmod_core::lm::fit)?;
    Ok((solution(py, fit.solution)?, [fit.residual_norm, fit.explained_norm, fit.log_weights]))
}

#[pyfunction]
#[pyo3(signature = (table, options, elsewhere=None))]
pub fn glm<'py>(table: &Table, options: Bound<'py, PyAny>, elsewhere: Elsewhere) -> PyResult<[Bound<'py, PyDict>; 2]> {
    let (py, options) = (options.py(), self::options(&options)?);
    let fit: GlmFit = with_source(py, table, elsewhere, |source| linmod_core::glm::fit(source, &options))?;
    let dict = PyDict::new(py);
    set!(
        dict,
        deviance = fit.deviance,
        null_deviance = fit.null_deviance,
        pearson = fit.pearson,
        loglik = fit.log_likelihood,
        fractional = fit.fractional,
        iterations = fit.iterations,
        status = status(fit.status),
        divergent = from_columns(py, (fit.solution.coef.len(), fit.divergent.len()), fit.divergent.concat()),
        theta = fit.theta.as_ref().map(|theta| theta.estimate),
        theta_se = fit.theta.as_ref().map(|theta| theta.se),
    );
    Ok([solution(py, fit.solution)?, dict])
}

#[pyfunction]
#[pyo3(signature = (table, fitted, columns, rise, elsewhere=None))]
pub fn profile(
    table: &Table,
    fitted: Bound<PyAny>,
    columns: Vec<usize>,
    rise: f64,
    elsewhere: Elsewhere,
) -> PyResult<Vec<[f64; 2]>> {
    let (named, coef, aliased, separated, deviance): (_, Vec<f64>, Vec<bool>, Vec<bool>, _) = fitted.extract()?;
    let fit = linmod_core::glm::profile::Fitted {
        model: model(named)?,
        coef: &coef,
        aliased: &aliased,
        separated: &separated,
        deviance,
    };
    with_source(fitted.py(), table, elsewhere, |source| {
        linmod_core::glm::profile::intervals(source, &fit, &columns, rise)
    })
}

#[pyfunction]
#[pyo3(signature = (named, quantity, eta, y=None))]
pub fn glm_rows<'py>(
    named: (String, f64, String, f64),
    quantity: &str,
    eta: PyReadonlyArray1<'py, f64>,
    y: Option<PyReadonlyArray1<f64>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, model, y, eta) = (eta.py(), model(named)?, y.as_ref().unwrap_or(&eta).as_slice()?, eta.as_slice()?);
    let what = Quantity::named(quantity).filter(|_| y.len() == eta.len());
    let what = what.ok_or_else(|| raise(Error::Shape("unknown quantity, or a response of another length")))?;
    filled(py, [eta.len()], |out| unit::evaluate(model, what, eta, y, out))
}

#[pyfunction]
pub fn apply_link<'py>(
    named: (String, f64, String, f64),
    mu: PyReadonlyArray1<'py, f64>,
) -> PyResult<Bound<'py, PyAny>> {
    let link = model(named)?.link;
    Ok(mu.as_array().mapv(|mu| link.apply(mu)).into_pyarray(mu.py()).into_any())
}

#[pyfunction]
pub fn sequential_ss(
    r: PyReadonlyArray2<f64>,
    groups: Vec<Vec<usize>>,
    tolerance: f64,
) -> PyResult<(Vec<f64>, Vec<usize>, f64)> {
    let (values, height) = (by_column(&r), r.shape()[0]);
    let found = run(r.py(), || sums_of_squares::sequential(&values, height, &groups, tolerance))?;
    Ok((found.sums, found.df, found.residual))
}
