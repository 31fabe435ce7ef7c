//! Layouts, tables of borrowed columns, and what is computed from them row by row.

use crate::absorbed::Swept;
use crate::arrays::{Array, by_column, column, filled, written};
use crate::engine::{raise, run};
use crate::fits::{decode, encode};
use linmod_core::clusters::{self, Clustered};
use linmod_core::design::{self, Coding, Column, Computed, Part, Positions, Rows};
use linmod_core::pass::Pass;
use linmod_core::rowwise::{self, Centred, Deletion};
use linmod_core::{DMatrix, Error};
use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

#[pyclass(frozen, module = "linmod._native")]
pub struct Layout {
    layout: design::Layout,
    /// A sequence of the columns' names, which only an error reads.
    names: Option<Py<PyAny>>,
}

fn part(part: &Bound<PyAny>) -> PyResult<Part> {
    if !part.is_instance_of::<PyTuple>() {
        return Ok(Part::Numeric(part.extract()?));
    }
    let (factor, levels, coding): (_, _, Bound<PyAny>) = part.extract()?;
    let coding = match coding.extract::<PyReadonlyArray2<f64>>() {
        Ok(matrix) => {
            Coding::Matrix(DMatrix::from_column_slice(matrix.shape()[0], matrix.shape()[1], &by_column(&matrix)))
        }
        Err(_) => coding.extract::<Option<usize>>()?.map_or(Coding::Indicators, Coding::Treatment),
    };
    Ok(Part::Factor { factor, levels, coding })
}

#[pymethods]
impl Layout {
    #[new]
    #[pyo3(signature = (terms, names=None))]
    fn new(terms: Vec<Vec<Bound<PyAny>>>, names: Option<Py<PyAny>>) -> PyResult<Self> {
        let terms: PyResult<Vec<_>> = terms.iter().map(|term| term.iter().map(part).collect()).collect();
        design::Layout::new(&terms?).map(|layout| Self { layout, names }).map_err(raise)
    }

    #[getter]
    fn width(&self) -> usize {
        self.layout.width()
    }
}

#[pyclass(frozen, module = "linmod._native")]
pub struct Table {
    layout: Py<Layout>,
    /// These two point into `_owners`, and are only ever lent out for the life of `self`.
    columns: design::Table<'static>,
    index: Option<Positions<'static>>,
    _owners: Vec<Py<PyAny>>,
}

impl Table {
    pub fn layout(&self) -> &design::Layout {
        &self.layout.get().layout
    }

    /// Why a fit to this table failed, with the name of the column if it concerns one.
    pub fn explain(&self, py: Python<'_>, error: &Error) -> PyResult<String> {
        Ok(match (error, &self.layout.get().names) {
            (Error::Range { column }, Some(names)) => {
                Error::out_of_range(&names.bind(py).get_item(column)?.repr()?.to_cow()?)
            }
            _ => error.to_string(),
        })
    }

    pub fn columns(&self) -> &design::Table<'_> {
        &self.columns
    }

    pub fn rows(&self) -> Rows<'_> {
        self.columns.rows(self.index)
    }

    fn centred(&self, centre: &PyReadonlyArray1<f64>) -> PyResult<Centred<'_>> {
        Centred::new(self.layout(), Some(centre.as_slice()?)).map_err(raise)
    }

    fn outputs(&self, matrix: &PyReadonlyArray2<f64>) -> PyResult<usize> {
        let fits = matrix.shape()[0] == self.layout().width();
        fits.then(|| matrix.shape()[1]).ok_or_else(|| raise(Error::Shape("the matrix needs a row for each column")))
    }
}

#[pymethods]
impl Table {
    #[new]
    #[pyo3(signature = (layout, n, numerics, codes, rows=None, response=None, weights=None, offset=None, trials=None, computed=None, unscanned=false))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new(
        layout: Py<Layout>,
        n: usize,
        numerics: Vec<Array>,
        codes: Vec<Array>,
        rows: Option<Bound<PyArray1<i64>>>,
        response: Option<Array>,
        weights: Option<Array>,
        offset: Option<Array>,
        trials: Option<Array>,
        computed: Option<Py<Swept>>,
        unscanned: bool,
    ) -> PyResult<Self> {
        let mut owners = Vec::with_capacity(numerics.len() + codes.len() + 5);
        let mut hold = |array: Array| -> PyResult<Column<'static>> {
            // SAFETY: the array joins `owners`, which lives as long as the column.
            let view = unsafe { std::mem::transmute::<Column<'_>, Column<'static>>(column(&array)?) };
            owners.push(array.into_any().unbind());
            Ok(view)
        };
        let columns = design::Table {
            len: n,
            numerics: numerics.into_iter().map(&mut hold).collect::<PyResult<_>>()?,
            codes: codes.into_iter().map(&mut hold).collect::<PyResult<_>>()?,
            response: response.map(&mut hold).transpose()?,
            weights: weights.map(&mut hold).transpose()?,
            offset: offset.map(&mut hold).transpose()?,
            trials: trials.map(&mut hold).transpose()?,
            // SAFETY: the object is frozen, and joins `owners` too.
            computed: computed.as_ref().map(|own| unsafe {
                std::mem::transmute::<&dyn Computed, &'static dyn Computed>(own.get().computed())
            }),
            digest: unscanned.then(Default::default),
        };
        owners.extend(computed.map(Py::into_any));
        // SAFETY: as above. The slice itself is used only here, while the GIL is held.
        let index = rows.as_ref().map(|rows| unsafe { rows.as_slice().map(|rows| &*std::ptr::from_ref(rows)) });
        let index = index.transpose()?;
        owners.extend(rows.map(|rows| rows.into_any().unbind()));
        columns.check(&layout.get().layout, index).map_err(raise)?;
        let index = index.map(Positions::from);
        Ok(Self { layout, columns, index, _owners: owners })
    }

    fn __len__(&self) -> usize {
        self.rows().count()
    }

    #[getter]
    fn digest(&self) -> Option<u64> {
        self.columns.digest.as_ref()?.get().copied()
    }

    #[getter]
    fn width(&self) -> usize {
        self.layout().width()
    }

    fn matrix<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let uncentred = Centred::new(self.layout(), None).map_err(raise)?;
        filled(py, [self.__len__(), self.layout().width()], |out| uncentred.matrix(self.rows(), out))
    }

    fn multiply<'py>(
        &self,
        centre: PyReadonlyArray1<'py, f64>,
        matrix: PyReadonlyArray2<f64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (centred, shape, vectors) =
            (self.centred(&centre)?, [self.__len__(), self.outputs(&matrix)?], by_column(&matrix));
        written(centre.py(), shape, |out| centred.multiply(self.rows(), &vectors, out))
    }

    fn squared_norms<'py>(
        &self,
        centre: PyReadonlyArray1<'py, f64>,
        matrix: PyReadonlyArray2<f64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.outputs(&matrix)?;
        let (centred, vectors) = (self.centred(&centre)?, by_column(&matrix));
        written(centre.py(), [self.__len__()], |out| centred.squared_norms(self.rows(), &vectors, None, out))
    }

    fn norms_and_products<'py>(
        &self,
        centre: PyReadonlyArray1<'py, f64>,
        matrix: PyReadonlyArray2<f64>,
        coef: Vec<f64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if self.outputs(&matrix)? == 0 || coef.len() != self.layout().width() {
            return Err(raise(Error::Shape("there must be a coefficient for each column")));
        }
        let (centred, vectors) = (self.centred(&centre)?, by_column(&matrix));
        written(centre.py(), [2, self.__len__()], |out| centred.squared_norms(self.rows(), &vectors, Some(&coef), out))
    }

    #[pyo3(signature = (centre, matrix=None))]
    fn cross_products<'py>(
        &self,
        centre: PyReadonlyArray1<'py, f64>,
        matrix: Option<PyReadonlyArray2<f64>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let size = matrix.as_ref().map_or(Ok(self.layout().width()), |matrix| self.outputs(matrix))?;
        let (centred, vectors) = (self.centred(&centre)?, matrix.as_ref().map(by_column));
        filled(centre.py(), [size, size], |out| centred.cross_products(self.rows(), vectors.as_deref(), out))
    }

    #[pyo3(signature = (centre, factors, groups, count, unit=1.0))]
    fn group_sums<'py>(
        &self,
        centre: PyReadonlyArray1<'py, f64>,
        factors: Array,
        groups: Array,
        count: usize,
        unit: f64,
    ) -> PyResult<Bound<'py, PyAny>> {
        let rows = Clustered { rows: self.rows(), scores: column(&factors)?, unit, codes: column(&groups)?, count };
        let centred = self.centred(&centre)?;
        written(centre.py(), [self.layout().width(), count], |out| rows.sums(&centred, out))?.getattr("T")
    }

    fn inflated_sums<'py>(
        &self,
        centre: PyReadonlyArray1<'py, f64>,
        matrix: PyReadonlyArray2<f64>,
        groups: Array,
        count: usize,
        power: f64,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (centred, vectors, codes) = (self.centred(&centre)?, by_column(&matrix), column(&groups)?);
        let fill = |out: &mut [f64]| clusters::inflated_sums(&centred, self.columns(), &vectors, codes, power, out);
        written(centre.py(), [count, self.outputs(&matrix)?], fill)
    }

    fn fold(&self, py: Python<'_>, pass: &[u8]) -> PyResult<Vec<u8>> {
        run(py, || encode(&decode::<Pass>(pass)?.fold(self.layout(), self.rows())?))
    }
}

#[pyclass(frozen, get_all, module = "linmod._native")]
pub struct Scan {
    rows: Option<Py<PyArray1<i64>>>,
    infinite: Option<(usize, usize)>,
    counts: Vec<Vec<usize>>,
    digest: u64,
}

#[pyfunction]
#[pyo3(signature = (n, numerics, codes, levels, keep=None))]
pub fn scan(
    py: Python<'_>,
    n: usize,
    numerics: Vec<Array>,
    codes: Vec<Array>,
    levels: Vec<usize>,
    keep: Option<PyReadonlyArray1<bool>>,
) -> PyResult<Scan> {
    let numerics = numerics.iter().map(column).collect::<PyResult<Vec<_>>>()?;
    let factors = codes.iter().zip(levels).map(|(codes, levels)| Ok((column(codes)?, levels)));
    let (factors, keep) = (factors.collect::<PyResult<Vec<_>>>()?, keep.map(|keep| keep.as_array().to_vec()));
    let design::Scan { rows, infinite, counts, digest } =
        run(py, || design::scan(n, &numerics, &factors, keep.as_deref()))?;
    Ok(Scan { rows: rows.map(|rows| rows.into_pyarray(py).unbind()), infinite, counts, digest })
}

#[pyfunction]
pub fn chained_sums<'py>(py: Python<'py>, columns: Vec<Array>) -> PyResult<Bound<'py, PyAny>> {
    let columns = columns.iter().map(column).collect::<PyResult<Vec<_>>>()?;
    filled(py, [columns.len(), 4], |out| rowwise::chained_sums(&columns, out))
}

#[pyfunction]
pub fn power<'py>(x: Array<'py>, exponent: u8) -> PyResult<Bound<'py, PyAny>> {
    let base = column(&x)?;
    written(x.py(), [x.len()], |out| rowwise::power(base, exponent.into(), out))
}

#[pyfunction]
pub fn splines<'py>(
    x: Array<'py>,
    knots: Vec<f64>,
    degree: u8,
    mix: PyReadonlyArray2<f64>,
) -> PyResult<(Bound<'py, PyAny>, bool)> {
    let (values, vectors, mut is_plain) = (column(&x)?, by_column(&mix), false);
    let basis = written(x.py(), [mix.shape()[1], x.len()], |out| {
        rowwise::splines(values, &knots, degree.into(), &vectors, out).map(|found| is_plain = found)
    })?;
    Ok((basis, is_plain))
}

#[pyfunction]
pub fn influence<'py>(
    rows: [PyReadonlyArray1<'py, f64>; 3],
    scale: f64,
    deviance: f64,
    rank: usize,
    rescales: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let (own, fit) =
        ([rows[0].as_slice()?, rows[1].as_slice()?, rows[2].as_slice()?], Deletion { scale, deviance, rank, rescales });
    written(rows[0].py(), [7, own[0].len()], |out| fit.measures(own, out))
}

#[pyfunction]
pub fn is_all_ones(x: Array) -> PyResult<bool> {
    let values = column(&x)?;
    run(x.py(), || design::is_all_ones(values))
}
