//! Fitting, with results as dictionaries of arrays.

use crate::arrays::{by_column, filled, from_columns, from_matrix};
use crate::engine::{LinmodError, interrupt_with, raise, run};
use crate::table::Table;
use linmod_core::glm::unit::{self, Quantity};
use linmod_core::glm::{Family, GlmFit, Link, Model, Options, Status};
use linmod_core::lm::LinearFit;
use linmod_core::pass::{Partial, Pass, Remote, Source};
use linmod_core::qr::Solution;
use linmod_core::{Error, Result, sums_of_squares};
use numpy::prelude::*;
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{IntoPyDict, PyDict};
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
pub type RemoteRows = Option<(usize, Py<PyAny>)>;

pub fn with_source<T: Send>(
    py: Python<'_>,
    table: &Table,
    remote: RemoteRows,
    work: impl FnOnce(Source) -> Result<T> + Send,
) -> PyResult<T> {
    let outcome = py.detach(|| {
        let Some((count, callback)) = &remote else { return work(Source::new(table.layout(), table.rows(), None)) };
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

pub fn model((family, parameter, link, power): (String, f64, String, f64)) -> PyResult<Model> {
    let known = Family::named(&family, parameter).zip(Link::named(&link, power));
    known.map(|(family, link)| Model { family, link }).ok_or_else(|| raise(Error::Shape("unknown family or link")))
}

/// Reads a `families.GlmOptions`.
pub fn options(options: &Bound<PyAny>) -> PyResult<Options> {
    let py = options.py();
    Ok(Options {
        model: model(options.getattr(intern!(py, "model"))?.extract()?)?,
        estimate_theta: options.getattr(intern!(py, "estimate_theta"))?.extract()?,
        known_dispersion: options.getattr(intern!(py, "known_dispersion"))?.extract()?,
        firth: options.getattr(intern!(py, "firth"))?.extract()?,
        start: options.getattr(intern!(py, "start"))?.extract()?,
        most_iterations: options.getattr(intern!(py, "max_iter"))?.extract()?,
    })
}

/// A statistic of a fit, under the name that Python knows it by.
pub type Statistic<Fit> = (&'static str, fn(&Fit) -> f64);

pub const OF_LM: [Statistic<LinearFit>; 3] = [
    ("residual_norm", |fit| fit.residual_norm),
    ("explained_norm", |fit| fit.explained_norm),
    ("log_weights", |fit| fit.log_weights),
];

pub const OF_GLM: [Statistic<GlmFit>; 8] = [
    ("deviance", |fit| fit.deviance),
    ("null_deviance", |fit| fit.null_deviance),
    ("pearson", |fit| fit.pearson),
    ("loglik", |fit| fit.log_likelihood),
    ("fractional", |fit| f64::from(fit.fractional)),
    ("iterations", |fit| fit.iterations as f64),
    ("theta", |fit| fit.theta.as_ref().map_or(f64::NAN, |theta| theta.estimate)),
    ("theta_se", |fit| fit.theta.as_ref().map_or(f64::NAN, |theta| theta.se)),
];

fn by_name<'py, Fit>(py: Python<'py>, statistics: &[Statistic<Fit>], fit: &Fit) -> PyResult<Bound<'py, PyDict>> {
    statistics.iter().map(|(name, read)| (name, read(fit))).into_py_dict(py)
}

pub fn status(status: Status) -> &'static str {
    match status {
        Status::Converged => "converged",
        Status::Boundary => "boundary",
        Status::NotConverged => "not converged",
    }
}

pub fn solution<'py>(py: Python<'py>, solution: Solution, divergent: &[Vec<f64>]) -> PyResult<Bound<'py, PyDict>> {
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
        divergent = from_columns(py, (p, divergent.len()), divergent.concat()),
    );
    Ok(dict)
}

#[pyfunction]
#[pyo3(signature = (table, remote=None))]
pub fn lm<'py>(py: Python<'py>, table: &Table, remote: RemoteRows) -> PyResult<[Bound<'py, PyDict>; 2]> {
    let fit = with_source(py, table, remote, linmod_core::lm::fit)?;
    let statistics = by_name(py, &OF_LM, &fit)?;
    Ok([solution(py, fit.solution, &[])?, statistics])
}

#[pyfunction]
pub fn triangle<'py>(py: Python<'py>, table: &Table) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
    let Solution { factor, centre, .. } = with_source(py, table, None, linmod_core::lm::factor)?.solution;
    Ok((from_matrix(py, factor).getattr(intern!(py, "T"))?, centre.into_pyarray(py).into_any()))
}

#[pyfunction]
#[pyo3(signature = (table, options, remote=None))]
pub fn glm<'py>(table: &Table, options: Bound<'py, PyAny>, remote: RemoteRows) -> PyResult<[Bound<'py, PyDict>; 2]> {
    let (py, options) = (options.py(), self::options(&options)?);
    let fit: GlmFit = with_source(py, table, remote, |source| linmod_core::glm::fit(source, &options))?;
    let statistics = by_name(py, &OF_GLM, &fit)?;
    set!(statistics, status = status(fit.status));
    Ok([solution(py, fit.solution, &fit.divergent)?, statistics])
}

#[pyfunction]
#[pyo3(signature = (table, named, *, coef, aliased, separated, deviance, columns, rise, remote))]
#[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn profile(
    py: Python<'_>,
    table: &Table,
    named: (String, f64, String, f64),
    coef: Vec<f64>,
    aliased: Vec<bool>,
    separated: Vec<bool>,
    deviance: f64,
    columns: Vec<usize>,
    rise: f64,
    remote: RemoteRows,
) -> PyResult<Vec<[f64; 2]>> {
    let fit = linmod_core::glm::profile::Fitted {
        model: model(named)?,
        coef: &coef,
        aliased: &aliased,
        separated: &separated,
        deviance,
    };
    with_source(py, table, remote, |source| linmod_core::glm::profile::intervals(source, &fit, &columns, rise))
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
