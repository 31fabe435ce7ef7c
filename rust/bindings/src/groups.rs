//! Fits and their products with the rows, for many groups in one call.

use crate::arrays::{Array, column, copied, filled, from_columns};
use crate::engine::{raise, run};
use crate::fits::{OF_GLM, OF_LM, options, set, status};
use crate::table::Table;
use linmod_core::design::Rows;
use linmod_core::glm::Status;
use linmod_core::groups::Selection;
use linmod_core::pass::Source;
use linmod_core::qr::Solution;
use linmod_core::rowwise::Centred;
use linmod_core::summaries::{self, Centre};
use linmod_core::{Error, Result, glm, groups, lm};
use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PySlice};

#[pyclass(frozen, module = "linmod._native")]
pub struct Groups(groups::Groups);

/// A group's fit without its p x p matrices.
struct Brief {
    /// The statistics, then `coef`, `unit_se`, `centred_coef` and `centre`.
    values: Vec<f64>,
    null_space: Vec<Vec<f64>>,
    divergent: Vec<Vec<f64>>,
    status: Status,
}

impl Brief {
    fn new(solution: Solution, statistics: &[f64]) -> Self {
        let Solution { coef, unit_se, centred_coef, centre, null_space, .. } = solution;
        let values = [statistics, &coef, &unit_se, &centred_coef, &centre].concat();
        Self { values, null_space, divergent: vec![], status: Status::Converged }
    }

    fn is_plain(&self) -> bool {
        self.null_space.is_empty() && self.divergent.is_empty() && self.status == Status::Converged
    }
}

/// Views of the columns of `values`, from `first` on, that have these names and widths.
fn by_name<'py>(values: &Bound<'py, PyAny>, first: usize, parts: &[(&str, usize)]) -> PyResult<Bound<'py, PyDict>> {
    let (py, mut start) = (values.py(), first as isize);
    let dict = PyDict::new(py);
    for &(name, width) in parts {
        let end = start + width as isize;
        dict.set_item(name, values.get_item((PySlice::full(py), PySlice::new(py, start, end, 1)))?)?;
        start = end;
    }
    Ok(dict)
}

impl Groups {
    fn select<'a>(&'a self, table: &'a Table, wanted: &'a [usize]) -> PyResult<Selection<'a>> {
        Selection::new(&self.0, table.layout(), table.columns(), wanted).map_err(raise)
    }

    /// Fits every group, where `names` are those of a brief's statistics.
    fn fit_all<'py>(
        &self,
        py: Python<'py>,
        table: &Table,
        names: &[&str],
        fit: impl Fn(Source) -> Result<Brief> + Sync,
    ) -> PyResult<Bound<'py, PyDict>> {
        let p = table.layout().width();
        let (width, all, mut remarkable) = (names.len() + 4 * p + 1, Vec::from_iter(0..self.0.count()), vec![]);
        let selection = self.select(table, &all)?;
        let values = filled(py, [self.0.count(), width], |values| {
            selection.fold(
                |_, source| fit(source),
                |group, mut brief| {
                    let out = &mut values[group * width..][..width];
                    match &mut brief {
                        Ok(brief) => out.copy_from_slice(&std::mem::take(&mut brief.values)),
                        Err(_) => out.fill(f64::NAN),
                    }
                    if !brief.as_ref().is_ok_and(Brief::is_plain) {
                        remarkable.push((group, brief));
                    }
                },
            )
        })?;
        let [totals, errors, null_spaces, divergent, statuses] = [(); 5].map(|()| PyDict::new(py));
        for (group, brief) in remarkable {
            match brief {
                Err(error @ (Error::Response { .. } | Error::Shape(_))) => return Err(raise(error)),
                Err(error) => errors.set_item(group, table.explain(py, &error)?)?,
                Ok(brief) => {
                    for (dict, vectors) in [(&null_spaces, brief.null_space), (&divergent, brief.divergent)] {
                        if !vectors.is_empty() {
                            dict.set_item(group, from_columns(py, (p, vectors.len()), vectors.concat()))?;
                        }
                    }
                    if brief.status != Status::Converged {
                        statuses.set_item(group, status(brief.status))?;
                    }
                }
            }
        }
        for (k, name) in names.iter().enumerate() {
            totals.set_item(name, values.get_item((PySlice::full(py), k))?)?;
        }
        let parts = [("coef", p), ("unit_se", p), ("centred_coef", p), ("centre", p + 1)];
        let dict = by_name(&values, names.len(), &parts)?;
        set!(dict, totals = totals, errors = errors, statuses = statuses);
        set!(dict, null_spaces = null_spaces, divergent = divergent);
        Ok(dict)
    }

    /// The triangular factors of the `wanted` groups; NaN for one that has no fit.
    fn triangles<'py>(
        &self,
        table: &Table,
        wanted: PyReadonlyArray1<'py, i64>,
        solve: impl Fn(Source) -> Result<Solution> + Sync,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, wanted, p) = (wanted.py(), positions(&wanted), table.layout().width());
        let selection = self.select(table, &wanted)?;
        let solve = |_, source: Source| {
            let Solution { coef, centre, factor, root, .. } = solve(source)?;
            Ok([&coef, &centre, factor.as_slice(), root.as_slice()].concat())
        };
        let parts = [("coef", p), ("centre", p + 1), ("centred_r", (p + 1).pow(2)), ("centred_root", p * p)];
        let width = parts.iter().map(|(_, width)| width).sum();
        let values = filled(py, [wanted.len(), width], |values| {
            selection.fold(solve, |k, found| match found {
                Ok(found) => values[k * width..][..width].copy_from_slice(&found),
                Err(_) => values[k * width..][..width].fill(f64::NAN),
            })
        })?;
        let dict = by_name(&values, 0, &parts)?;
        let squares = |name, size| dict.as_any().get_item(name)?.call_method1("reshape", (wanted.len(), size, size));
        // The engine holds the factor's transpose, and both matrices by column.
        let (r, root) = (squares("centred_r", p + 1)?, squares("centred_root", p)?.call_method1("swapaxes", (1, 2))?);
        set!(dict, centred_r = r, centred_root = root);
        Ok(dict)
    }

    /// For each row, what `compute` makes of it with its group's row of `centres` and of `vectors`.
    fn by_row<'py>(
        &self,
        table: &Table,
        wanted: PyReadonlyArray1<'py, i64>,
        [centres, vectors]: [PyReadonlyArray2<f64>; 2],
        width: usize,
        compute: impl Fn(Centred, Rows, &[f64], &mut [f64]) -> Result<()> + Sync,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, wanted, layout) = (wanted.py(), positions(&wanted), table.layout());
        if centres.shape()[0] != wanted.len() || vectors.shape() != [wanted.len(), width] {
            return Err(raise(Error::Shape("each group needs a row of centres and one of coefficients")));
        }
        let (selection, centres, vectors) = (self.select(table, &wanted)?, centres.as_array(), vectors.as_array());
        let work = |k: usize, rows: Rows, out: &mut [f64]| {
            compute(Centred::new(layout, Some(&centres.row(k).to_vec()))?, rows, &vectors.row(k).to_vec(), out)
        };
        filled(py, [table.columns().len], |out| selection.fill(out, work))
    }
}

fn positions(groups: &PyReadonlyArray1<i64>) -> Vec<usize> {
    groups.as_array().iter().map(|&group| group as usize).collect()
}

#[pymethods]
impl Groups {
    #[new]
    fn new(codes: Array, count: usize) -> PyResult<Self> {
        let (py, codes) = (codes.py(), column(&codes)?);
        run(py, || groups::Groups::new(codes, count).map(Self))
    }

    fn sizes<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<i64>> {
        PyArray1::from_iter(py, (0..self.0.count()).map(|group| self.0.size(group) as i64))
    }

    fn rows<'py>(&self, py: Python<'py>, group: usize) -> PyResult<Bound<'py, PyArray1<i64>>> {
        let known = (group < self.0.count()).then(|| self.0.rows(group));
        copied(py, known.ok_or_else(|| raise(Error::Shape("there is no such group")))?)
    }

    fn lm<'py>(&self, py: Python<'py>, table: &Table) -> PyResult<Bound<'py, PyDict>> {
        self.fit_all(py, table, &OF_LM.map(|(name, _)| name), |source| {
            let fit = lm::fit(source)?;
            let statistics = OF_LM.map(|(_, read)| read(&fit));
            Ok(Brief::new(fit.solution, &statistics))
        })
    }

    fn glm<'py>(&self, table: &Table, options: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
        let (py, options) = (options.py(), self::options(&options)?);
        self.fit_all(py, table, &OF_GLM.map(|(name, _)| name), |source| {
            let fit = glm::fit(source, &options)?;
            let statistics = OF_GLM.map(|(_, read)| read(&fit));
            Ok(Brief { divergent: fit.divergent, status: fit.status, ..Brief::new(fit.solution, &statistics) })
        })
    }

    fn lm_triangles<'py>(&self, table: &Table, wanted: PyReadonlyArray1<'py, i64>) -> PyResult<Bound<'py, PyDict>> {
        self.triangles(table, wanted, |source| Ok(lm::fit(source)?.solution))
    }

    fn glm_triangles<'py>(
        &self,
        table: &Table,
        wanted: PyReadonlyArray1<'py, i64>,
        options: Bound<PyAny>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let options = self::options(&options)?;
        self.triangles(table, wanted, |source| Ok(glm::fit(source, &options)?.solution))
    }

    fn sort<'py>(&self, values: PyReadonlyArray1<'py, f64>) -> PyResult<Bound<'py, PyAny>> {
        let own = values.as_slice()?;
        filled(values.py(), [own.len()], |out| self.0.sort(own, out))
    }

    #[pyo3(signature = (values, centre=None))]
    fn moments<'py>(&self, values: PyReadonlyArray1<'py, f64>, centre: Option<&str>) -> PyResult<Bound<'py, PyAny>> {
        let (own, centre) =
            (values.as_slice()?, centre.map(|name| if name == "mean" { Centre::Mean } else { Centre::Median }));
        filled(values.py(), [self.0.count(), 3], |out| summaries::moments(&self.0, own, centre, out))
    }

    fn predict<'py>(
        &self,
        table: &Table,
        wanted: PyReadonlyArray1<'py, i64>,
        centres: PyReadonlyArray2<f64>,
        coefs: PyReadonlyArray2<f64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let p = table.layout().width();
        self.by_row(table, wanted, [centres, coefs], p, |centred, rows, coef, out| centred.multiply(rows, coef, out))
    }

    fn squared_norms<'py>(
        &self,
        table: &Table,
        wanted: PyReadonlyArray1<'py, i64>,
        centres: PyReadonlyArray2<f64>,
        roots: PyReadonlyArray2<f64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let width = table.layout().width().pow(2);
        self.by_row(table, wanted, [centres, roots], width, |centred, rows, root, out| {
            centred.squared_norms(rows, root, None, out)
        })
    }
}
