//! Mixed models. A stack of matrices is an array indexed by column, row and then level or cell.

use crate::arrays::{by_column, copied, filled, from_matrix};
use crate::engine::{raise, run};
use crate::fits::{model, set};
use crate::table::Table;
use linmod_core::mixed::generalised;
use linmod_core::mixed::linear::{Likelihood, State};
use linmod_core::mixed::response::{Extra, Response};
use linmod_core::mixed::search::{Criterion, Minimum, Point};
use linmod_core::mixed::system::{self, Blocks, Grouping, Stack};
use linmod_core::rowwise::Centred;
use linmod_core::{DMatrix, DVector, Error};
use numpy::prelude::*;
use numpy::{PyArray1, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::borrow::Cow;
use std::sync::{Mutex, PoisonError};

/// A grouping factor's number of levels, each row's code, and its columns, of which `None` is ones.
type Factor<'py> = (usize, PyReadonlyArray1<'py, u32>, Vec<Option<PyReadonlyArray1<'py, f64>>>);
type Matrices<'py> = Vec<PyReadonlyArray2<'py, f64>>;
type Stacks<'py> = Vec<PyReadonlyArray3<'py, f64>>;

/// The package makes these arrays for the call, so no one else can write to them.
fn groupings<'a>(factors: &'a [Factor]) -> PyResult<Vec<Grouping<'a>>> {
    let grouping = |(levels, codes, columns): &'a Factor| {
        let columns = columns.iter().map(|column| column.as_ref().map(|c| c.as_slice().map(Cow::Borrowed)).transpose());
        Ok(Grouping { levels: *levels, codes: codes.as_slice()?.into(), columns: columns.collect::<Result<_, _>>()? })
    };
    factors.iter().map(grouping).collect()
}

fn matrix(array: &PyReadonlyArray2<f64>) -> DMatrix<f64> {
    DMatrix::from_column_slice(array.shape()[0], array.shape()[1], &by_column(array))
}

fn matrices(arrays: &Matrices) -> Vec<DMatrix<f64>> {
    arrays.iter().map(matrix).collect()
}

fn from_matrices(py: Python<'_>, all: impl IntoIterator<Item = DMatrix<f64>>) -> Vec<Bound<'_, PyArray2<f64>>> {
    all.into_iter().map(|matrix| from_matrix(py, matrix)).collect()
}

fn stacks(arrays: &Stacks) -> Vec<Stack> {
    let stack = |array: &PyReadonlyArray3<f64>| {
        let (columns, rows, len) = array.as_array().dim();
        Stack { len, rows, columns, values: array.as_array().iter().copied().collect() }
    };
    arrays.iter().map(stack).collect()
}

fn from_stacks(py: Python<'_>, stacks: Vec<Stack>) -> PyResult<Vec<Bound<'_, PyArray3<f64>>>> {
    stacks.into_iter().map(|s| s.values.into_pyarray(py).reshape([s.columns, s.rows, s.len])).collect()
}

fn minimum<'py, S>(py: Python<'py>, found: &Minimum<S>) -> PyResult<Bound<'py, PyDict>> {
    let (dict, roots) = (PyDict::new(py), found.point.roots.iter().map(|root| root.matrix()));
    set!(dict, roots = from_matrices(py, roots), criterion = found.value);
    set!(dict, converged = found.converged, evaluations = found.evaluations);
    Ok(dict)
}

/// The value at `point`, and its derivatives by each term's covariance and by the free parameters.
fn derivatives<C: Criterion>(criterion: &mut C, point: &Point) -> linmod_core::Result<Derivatives<C::State>> {
    let Some((value, state)) = criterion.value(point)? else { return Ok(None) };
    let slope = criterion.slope(point, &state)?;
    Ok(Some((value, point.gradient(&slope), slope.free.data.into(), state)))
}

type Derivatives<S> = Option<(f64, Vec<DMatrix<f64>>, Vec<f64>, S)>;

#[pyclass(frozen, module = "linmod._native")]
pub struct Products(system::Products);

impl Products {
    fn point(&self, roots: &Matrices) -> PyResult<Point> {
        Point::new(&self.0.structure.shapes, matrices(roots), DVector::zeros(0)).map_err(raise)
    }

    fn factor_roots(&self, roots: &Matrices) -> PyResult<Vec<DMatrix<f64>>> {
        Ok(self.point(roots)?.factor_roots(&self.0.structure.shapes))
    }
}

#[pymethods]
impl Products {
    #[new]
    fn new(
        own: Stacks,
        cross: Stacks,
        cells: Vec<[PyReadonlyArray1<u32>; 2]>,
        border: Stacks,
        totals: PyReadonlyArray2<f64>,
        count: usize,
    ) -> PyResult<Self> {
        let cells: Vec<_> = cells.iter().map(|pair| pair.each_ref().map(|codes| codes.as_array().to_vec())).collect();
        let blocks = Blocks { own: stacks(&own), cross: stacks(&cross) };
        system::Products::from_parts(blocks, &cells, stacks(&border), matrix(&totals), count).map(Self).map_err(raise)
    }

    #[staticmethod]
    fn of_rows(
        table: &Table,
        centre: Vec<f64>,
        vectors: PyReadonlyArray2<f64>,
        response: (f64, f64),
        weights: Option<PyReadonlyArray1<f64>>,
        factors: Vec<Factor>,
    ) -> PyResult<Self> {
        let (py, vectors, groupings) = (vectors.py(), matrix(&vectors), groupings(&factors)?);
        let weights = weights.as_ref().map(|weights| weights.as_slice()).transpose()?;
        run(py, || {
            if vectors.nrows() != table.layout().width() {
                return Err(Error::Shape("each vector needs a value for each column"));
            }
            let design = Centred::new(table.layout(), Some(&centre))?;
            system::Products::of((&design, table.rows()), &vectors, response, weights, groupings).map(Self)
        })
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<impl IntoPyObject<'py>> {
        let system::Products { structure, blocks, border, totals, count } = &self.0;
        let cells = structure.pairs.iter().map(|p| Ok([copied(py, &p.levels[0])?, copied(py, &p.levels[1])?]));
        let cells = cells.collect::<PyResult<Vec<_>>>()?;
        let (own, cross) = (from_stacks(py, blocks.own.clone())?, from_stacks(py, blocks.cross.clone())?);
        Ok((own, cross, cells, from_stacks(py, border.clone())?, from_matrix(py, totals.clone()), *count))
    }

    fn merge(&self, py: Python<'_>, other: &Self) -> PyResult<Self> {
        run(py, || self.0.merge(&other.0).map(Self))
    }

    fn memory(&self) -> usize {
        self.0.structure.memory(self.0.totals.nrows()).saturating_mul(8)
    }

    fn components<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyArray1<u32>>>> {
        self.0.structure.components.iter().map(|labels| copied(py, labels)).collect()
    }

    fn fit<'py>(&self, py: Python<'py>, widths: Vec<usize>, reml: bool) -> PyResult<Bound<'py, PyDict>> {
        let (found, effects) = run(py, || {
            let found = Likelihood::new(&self.0, reml)?.fit(&widths)?;
            let effects = found.state.effects(&found.point.factor_roots(&self.0.structure.shapes));
            Ok((found, effects))
        })?;
        let (dict, state): (_, &State) = (minimum(py, &found)?, &found.state);
        set!(dict, variance = state.variance, rss = state.rss(), effects = from_stacks(py, effects)?);
        set!(dict, residual = from_matrix(py, state.residual()), fixed_root = from_matrix(py, state.fixed_root()));
        Ok(dict)
    }

    #[pyo3(signature = (roots, reml, variance=None))]
    fn evaluate<'py>(
        &self,
        py: Python<'py>,
        roots: Matrices,
        reml: bool,
        variance: Option<f64>,
    ) -> PyResult<Option<Bound<'py, PyDict>>> {
        let (point, dict) = (self.point(&roots)?, PyDict::new(py));
        let found = run(py, || {
            let mut likelihood = Likelihood::new(&self.0, reml)?;
            likelihood.variance = variance;
            match derivatives(&mut likelihood, &point)? {
                Some((.., state)) if likelihood.anchor_at(&point, &state) => derivatives(&mut likelihood, &point),
                found => Ok(found),
            }
        })?;
        let Some((value, gradient, _, state)) = found else { return Ok(None) };
        set!(dict, criterion = value, gradient = from_matrices(py, gradient), rss = state.rss());
        set!(dict, residual = from_matrix(py, state.residual()), fixed_root = from_matrix(py, state.fixed_root()));
        Ok(Some(dict))
    }

    fn sensitivity<'py>(&self, py: Python<'py>, roots: Matrices, reml: bool) -> PyResult<impl IntoPyObject<'py>> {
        let point = self.point(&roots)?;
        let (hessian, slopes) = run(py, || Likelihood::new(&self.0, reml)?.sensitivity(point))?;
        Ok((from_matrix(py, hessian), from_matrices(py, slopes)))
    }

    fn conditional<'py>(&self, py: Python<'py>, roots: Matrices) -> PyResult<Vec<Bound<'py, PyArray3<f64>>>> {
        let roots = self.factor_roots(&roots)?;
        from_stacks(py, run(py, || self.0.conditional(&roots))?)
    }

    fn row_variances<'py>(
        &self,
        py: Python<'py>,
        roots: Matrices,
        factors: Vec<Factor>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (roots, groupings) = (self.factor_roots(&roots)?, groupings(&factors)?);
        let len = groupings.first().map_or(0, |grouping| grouping.codes.len());
        filled(py, [len], |out| self.0.row_variances(&roots, groupings, out))
    }

    fn precision<'py>(
        &self,
        py: Python<'py>,
        roots: Matrices,
        effects: Stacks,
    ) -> PyResult<Vec<Bound<'py, PyArray3<f64>>>> {
        let (roots, effects) = (self.factor_roots(&roots)?, stacks(&effects));
        from_stacks(py, run(py, || self.0.precision(&roots, &effects))?)
    }
}

#[pyclass(frozen, module = "linmod._native")]
pub struct Laplace(Mutex<generalised::Laplace>);

impl Laplace {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut generalised::Laplace) -> linmod_core::Result<T> + Send,
    ) -> PyResult<T> {
        run(py, || work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

#[pymethods]
impl Laplace {
    #[new]
    #[pyo3(signature = (table, *, centre, vectors, base, y, weights, factors, named, extra, nodes))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        table: &Table,
        centre: Vec<f64>,
        vectors: PyReadonlyArray2<f64>,
        base: PyReadonlyArray1<f64>,
        y: PyReadonlyArray1<f64>,
        weights: Option<PyReadonlyArray1<f64>>,
        factors: Vec<Factor>,
        named: (String, f64, String, f64),
        extra: Option<(String, f64)>,
        nodes: usize,
    ) -> PyResult<Self> {
        let own = |Grouping { levels, codes, columns }| Grouping {
            levels,
            codes: codes.into_owned().into(),
            columns: columns.into_iter().map(|column| column.map(|column| column.into_owned().into())).collect(),
        };
        let extra = extra
            .map_or(Extra::None, |(name, typical)| if name == "theta" { Extra::Theta(typical) } else { Extra::Shape });
        let (py, vectors, groupings) = (y.py(), matrix(&vectors), groupings(&factors)?.into_iter().map(own).collect());
        let (base, y, weights) =
            (base.as_array().to_vec(), y.as_array().to_vec(), weights.map(|w| w.as_array().to_vec()));
        let model = model(named)?;
        run(py, || {
            if vectors.nrows() != table.layout().width() || nodes > 100 {
                return Err(Error::Shape("each vector needs a value for each column"));
            }
            let size = table.rows().count().saturating_mul(vectors.ncols());
            linmod_core::runtime::ensure_memory(size)?;
            let mut x = vec![0.0; size];
            Centred::new(table.layout(), Some(&centre))?.by_column(table.rows(), vectors.as_slice(), &mut x)?;
            let response = Response::new(model, extra, y, weights)?;
            generalised::Laplace::new(groupings, x, base, response, nodes).map(|laplace| Self(Mutex::new(laplace)))
        })
    }

    fn fit<'py>(&self, py: Python<'py>, widths: Vec<usize>, size: f64, free: Vec<f64>) -> PyResult<Bound<'py, PyDict>> {
        let (found, (products, effects), natural) = self.with(py, |laplace| {
            let found = laplace.fit(&widths, size, DVector::from_vec(free))?;
            let natural = laplace.response.natural(found.point.free.as_slice().last().copied().unwrap_or(0.0));
            laplace.products(&found.state).map(|products| (found, products, natural))
        })?;
        let dict = minimum(py, &found)?;
        set!(dict, free = found.point.free.as_slice().to_pyarray(py), extra = natural, products = Products(products));
        set!(dict, modes = from_stacks(py, found.state.effects())?, effects = from_stacks(py, effects)?);
        Ok(dict)
    }

    fn hessian<'py>(&self, py: Python<'py>, roots: Matrices, free: Vec<f64>) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let (roots, free) = (matrices(&roots), DVector::from_vec(free));
        let hessian =
            self.with(py, |laplace| laplace.hessian(Point::new(&laplace.structure().shapes, roots, free)?))?;
        Ok(from_matrix(py, hessian))
    }

    fn evaluate<'py>(&self, py: Python<'py>, roots: Matrices, free: Vec<f64>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let (roots, free, dict) = (matrices(&roots), DVector::from_vec(free), PyDict::new(py));
        let found = self.with(py, |laplace| {
            let point = Point::new(&laplace.structure().shapes, roots, free)?;
            derivatives(laplace, &point)
        })?;
        let Some((value, gradient, free, _)) = found else { return Ok(None) };
        set!(dict, criterion = value, gradient = from_matrices(py, gradient), free = free.into_pyarray(py));
        Ok(Some(dict))
    }
}
