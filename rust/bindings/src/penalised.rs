//! Penalised paths.

use crate::arrays::from_columns;
use crate::engine::{interrupt_with, raise, run};
use crate::fits::{RemoteRows, decode, encode, model, set, with_source};
use crate::table::Table;
use linmod_core::penalised::wide::{self, Loss};
use linmod_core::penalised::{self, Path, Request, Settings, Sparse, tall};
use linmod_core::runtime::ensure_memory;
use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;

type Folds<'py> = Option<PyReadonlyArray1<'py, u32>>;

/// Reads a `Settings` of `estimators/penalised/engine.py`.
fn settings(given: &Bound<PyAny>) -> PyResult<Settings> {
    let py = given.py();
    let lambdas: Option<PyReadonlyArray1<f64>> = given.getattr(intern!(py, "lambdas"))?.extract()?;
    Ok(Settings {
        intercept: given.getattr(intern!(py, "intercept"))?.extract()?,
        l1_ratio: given.getattr(intern!(py, "l1_ratio"))?.extract()?,
        standardize: given.getattr(intern!(py, "standardize"))?.extract()?,
        factors: given.getattr(intern!(py, "factors"))?.extract::<PyReadonlyArray1<f64>>()?.to_vec()?,
        lambdas: lambdas.map(|lambdas| lambdas.to_vec()).transpose()?,
        folds: given.getattr(intern!(py, "folds"))?.extract()?,
    })
}

fn each_row<'a>(folds: &'a Folds) -> PyResult<&'a [u32]> {
    Ok(folds.as_ref().map(|folds| folds.as_slice()).transpose()?.unwrap_or_default())
}

fn as_dict(py: Python<'_>, path: Path) -> PyResult<Bound<'_, PyDict>> {
    let (dict, count) = (PyDict::new(py), path.lambdas.len());
    let by_row =
        |length: usize, values: Vec<f64>| from_columns(py, (length, values.len() / length.max(1)), values).getattr("T");
    set!(
        dict,
        lambdas = path.lambdas.into_pyarray(py),
        centre = path.centre.into_pyarray(py),
        centred_coef = by_row(path.coef.len() / count.max(1), path.coef)?,
        deviance = path.deviance.into_pyarray(py),
        null_deviance = path.null_deviance,
        converged = path.converged.into_pyarray(py),
        folds_converged = path.folds_converged.into_pyarray(py),
        steps = path.steps,
        held_out = by_row(count, path.held_out)?,
        fold_weights = path.fold_weights.into_pyarray(py),
    );
    Ok(dict)
}

#[pyfunction]
pub fn tall_path<'py>(
    table: &Table,
    named: (String, f64, String, f64),
    given: Bound<'py, PyAny>,
    folds: Folds,
    remote: RemoteRows,
    batches: Option<Py<PyAny>>,
) -> PyResult<Bound<'py, PyDict>> {
    let (py, model, settings, folds) = (given.py(), model(named)?, settings(&given)?, each_row(&folds)?);
    let passes = |request: &Request| {
        let Some(callback) = &batches else { return request.fold(table.layout(), table.rows(), folds) };
        let request = encode(request)?;
        let reply = Python::attach(|py| callback.bind(py).call1((request,))?.extract().map_err(PyErr::from));
        let reply: PyBackedBytes = reply.map_err(interrupt_with)?;
        decode(&reply)
    };
    as_dict(py, with_source(py, table, remote, |source| tall::fit(source, &passes, model, &settings))?)
}

#[pyfunction]
pub fn path_pass(py: Python<'_>, table: &Table, folds: Folds, request: &[u8]) -> PyResult<Vec<u8>> {
    let folds = each_row(&folds)?;
    run(py, || encode(&decode::<Request>(request)?.fold(table.layout(), table.rows(), folds)?))
}

#[pyfunction]
pub fn check_response(py: Python<'_>, table: &Table, named: (String, f64, String, f64)) -> PyResult<()> {
    let family = model(named)?.family;
    run(py, || penalised::checked_response(table.rows(), family).map(drop))
}

#[pyfunction]
pub fn wide_path<'py>(
    table: &Table,
    named: (String, f64, String, f64),
    given: Bound<'py, PyAny>,
    folds: Folds,
    sparse: Option<(PyReadonlyArray1<i64>, PyReadonlyArray1<i32>, PyReadonlyArray1<f64>)>,
    classes: Option<usize>,
) -> PyResult<Bound<'py, PyDict>> {
    let (py, settings, folds) = (given.py(), settings(&given)?, each_row(&folds)?);
    let loss = classes.map_or(Loss::Glm(model(named)?), Loss::Multinomial);
    let sparse = match &sparse {
        Some((starts, rows, values)) => {
            Sparse { starts: starts.as_slice()?, rows: rows.as_slice()?, values: values.as_slice()? }
        }
        None => Sparse::default(),
    };
    as_dict(py, run(py, || wide::fit(table.layout(), table.rows(), sparse, folds, loss, &settings))?)
}

#[pyfunction]
pub fn random_folds(
    py: Python<'_>,
    folds: usize,
    seed: u64,
    first: usize,
    count: usize,
) -> PyResult<Bound<'_, PyArray1<u32>>> {
    ensure_memory(count.saturating_add(folds)).map_err(raise)?;
    Ok(penalised::random_folds(folds, seed, first, count).into_pyarray(py))
}
