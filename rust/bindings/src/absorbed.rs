//! Absorbed factors. Effects are an array with a row for each column of the model.

use crate::arrays::{by_column, filled, from_columns, from_matrix};
use crate::engine::{raise, run};
use crate::fits::{model, set};
use crate::table::Table;
use linmod_core::absorbed::{self, Effects, Shape, Triangle};
use linmod_core::design::Computed;
use linmod_core::rowwise::Centred;
use linmod_core::{DMatrix, Error, Result};
use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::sync::{Mutex, PoisonError};

type Named = (String, f64, String, f64);
type Counts<'py> = Vec<Bound<'py, PyArray1<u32>>>;

#[pyclass(frozen, module = "linmod._native")]
pub struct Keys {
    table: Py<Table>,
    shapes: Vec<Shape>,
}

impl Keys {
    fn core(&self) -> Result<absorbed::Keys<'_>> {
        absorbed::Keys::new(&self.shapes, self.table.get().columns())
    }

    /// The same, once `table` has proved to have as many rows.
    fn beside(&self, table: &Table) -> Result<absorbed::Keys<'_>> {
        let own = self.table.get();
        match (own.columns().len, own.rows().count()) == (table.columns().len, table.rows().count()) {
            true => self.core(),
            false => Err(Error::Shape("the table must have the keys' rows")),
        }
    }
}

#[pymethods]
impl Keys {
    #[new]
    fn new(table: Py<Table>, shapes: Vec<(usize, bool, usize)>) -> PyResult<Self> {
        let shapes = shapes.into_iter().map(|(levels, intercept, slopes)| Shape { levels, intercept, slopes });
        let keys = Self { table, shapes: shapes.collect() };
        keys.core().map(drop).map_err(raise).map(|()| keys)
    }

    fn prune<'py>(&self, py: Python<'py>, named: Option<Named>) -> PyResult<(Bound<'py, PyArray1<u8>>, Counts<'py>)> {
        let model = named.map(model).transpose()?;
        let found = run(py, || absorbed::prune(self.core()?, self.table.get().rows(), model))?;
        Ok((found.fates.into_pyarray(py), found.counts.into_iter().map(|own| own.into_pyarray(py)).collect()))
    }

    fn predict<'py>(
        &self,
        table: &Table,
        centre: Vec<f64>,
        coef: Vec<f64>,
        effects: PyReadonlyArray1<'py, f64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (values, rows) = (effects.as_slice()?, table.rows());
        filled(effects.py(), [rows.count()], |out| {
            if coef.len() != table.layout().width() {
                return Err(Error::Shape("each column needs a coefficient"));
            }
            Centred::new(table.layout(), Some(&centre))?.multiply(rows, &coef, out)?;
            self.core()?.add_effects(rows, values, out)
        })
    }

    fn is_nested(&self, factor: usize, clusters: PyReadonlyArray1<i32>) -> PyResult<bool> {
        let codes = clusters.as_slice()?;
        run(clusters.py(), || self.core()?.is_nested(factor, self.table.get().rows(), codes))
    }
}

#[pyclass(frozen, module = "linmod._native")]
pub struct Absorber {
    keys: Py<Keys>,
    system: Mutex<absorbed::System>,
}

impl Absorber {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut absorbed::System) -> Result<T> + Send,
    ) -> PyResult<T> {
        run(py, || work(&mut self.system.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

fn from_triangle(py: Python<'_>, triangle: Triangle) -> PyResult<Bound<'_, PyDict>> {
    let (dict, columns) = (PyDict::new(py), triangle.r.ncols());
    let effects = from_columns(py, (triangle.effects.len() / columns, columns), triangle.effects);
    set!(dict, centre = triangle.centre.into_pyarray(py), r = from_matrix(py, triangle.r), effects = effects);
    set!(dict, sizes = triangle.sizes.into_pyarray(py), root_weight = triangle.root_weight);
    Ok(dict)
}

#[pymethods]
impl Absorber {
    #[new]
    fn new(py: Python<'_>, keys: Py<Keys>, counts: Vec<PyReadonlyArray1<u32>>) -> PyResult<Self> {
        let (own, counts) = (keys.get(), counts.iter().map(|own| own.as_array().to_vec()).collect());
        let system = run(py, || absorbed::System::new(own.core()?, own.table.get().rows(), counts))?;
        Ok(Self { keys, system: Mutex::new(system) })
    }

    fn ranks(&self, py: Python<'_>) -> PyResult<Vec<usize>> {
        self.with(py, |system| Ok(system.ranks()))
    }

    fn exact_rank(&self, py: Python<'_>) -> PyResult<Option<usize>> {
        self.with(py, |system| system.exact_rank())
    }

    fn components<'py>(
        &self,
        py: Python<'py>,
        a: usize,
        b: usize,
    ) -> PyResult<(usize, [Bound<'py, PyArray1<u32>>; 2])> {
        let (count, labels) = self.with(py, |system| system.components(a, b))?;
        Ok((count, labels.map(|own| own.into_pyarray(py))))
    }

    fn least_squares<'py>(&self, py: Python<'py>, table: &Table) -> PyResult<Bound<'py, PyDict>> {
        let keys = self.keys.get().beside(table).map_err(raise)?;
        from_triangle(py, self.with(py, |system| absorbed::least_squares(table.layout(), table.rows(), keys, system))?)
    }

    fn glm<'py>(
        &self,
        py: Python<'py>,
        table: &Table,
        named: Named,
        start: Option<PyReadonlyArray1<f64>>,
        max_iter: usize,
    ) -> PyResult<[Bound<'py, PyDict>; 2]> {
        let (keys, model) = (self.keys.get().beside(table).map_err(raise)?, model(named)?);
        let (start, rows) = (start.as_ref().map(|start| start.as_slice()).transpose()?, (table.layout(), table.rows()));
        let fit = self.with(py, |system| absorbed::glm::fit(rows, (keys, system), model, start, max_iter))?;
        let dict = PyDict::new(py);
        set!(
            dict,
            coef = fit.coef.into_pyarray(py),
            effects = fit.effects.into_pyarray(py),
            eta = fit.eta.into_pyarray(py)
        );
        set!(dict, iterations = fit.iterations, converged = fit.converged, separated = fit.separated);
        Ok([from_triangle(py, fit.triangle)?, dict])
    }
}

#[pyclass(frozen, module = "linmod._native")]
pub struct Swept {
    /// It points into the next two, and is only ever lent out for the life of `self`.
    columns: absorbed::Swept<'static>,
    _table: Py<Table>,
    _keys: Py<Keys>,
}

impl Swept {
    pub fn computed(&self) -> &dyn Computed {
        &self.columns
    }
}

#[pymethods]
impl Swept {
    #[new]
    fn new(
        table: Py<Table>,
        keys: Py<Keys>,
        centre: Vec<f64>,
        mix: PyReadonlyArray2<f64>,
        effects: PyReadonlyArray2<f64>,
        origin: Vec<f64>,
    ) -> PyResult<Self> {
        let effects = Effects::of_columns(&by_column(&effects), effects.shape()[0], effects.shape()[1]);
        let mix = DMatrix::from_column_slice(mix.shape()[0], mix.shape()[1], &by_column(&mix));
        let own = (table.get().layout(), table.get().columns());
        let columns = absorbed::Swept::new(own, keys.get().core().map_err(raise)?, centre, (mix, effects), origin);
        // SAFETY: both objects are frozen, do not move, and are held for as long as the columns.
        let columns =
            unsafe { std::mem::transmute::<absorbed::Swept<'_>, absorbed::Swept<'static>>(columns.map_err(raise)?) };
        Ok(Self { columns, _table: table, _keys: keys })
    }
}
