//! Fits and their products with the rows, for many groups in one call.

use crate::arrays::{filled, from_columns};
use crate::engine::{raise, run};
use crate::fits::{options, set, status};
use crate::table::Table;
use linmod_core::design::Rows;
use linmod_core::glm::Status;
use linmod_core::groups::Selection;
use linmod_core::pass::Source;
use linmod_core::qr::Solution;
use linmod_core::rowwise::Centred;
use linmod_core::{Error, Result, glm, groups, lm};
use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::types::PyDict;

#[pyclass(frozen, module = "linmod._native")]
pub struct Groups(groups::Groups);

const STATISTICS: usize = 8;

/// A group's fit without its p x p matrices.
struct Brief {
    /// The statistics, then `coef`, `unit_se`, `centred_coef` and `centre`.
    values: Vec<f64>,
    null_space: Vec<Vec<f64>>,
    divergent: Vec<Vec<f64>>,
    status: Status,
}

impl Brief {
    fn new(solution: Solution, statistics: [f64; STATISTICS]) -> Self {
        let Solution { coef, unit_se, centred_coef, centre, null_space, .. } = solution;
        let values = [&statistics[..], &coef, &unit_se, &centred_coef, &centre].concat();
        Self { values, null_space, divergent: vec![], status: Status::Converged }
    }

    fn is_plain(&self) -> bool {
        self.null_space.is_empty() && self.divergent.is_empty() && self.status == Status::Converged
    }

    fn of_lm(source: Source) -> Result<Self> {
        let fit = lm::fit(source)?;
        Ok(Self::new(fit.solution, [fit.residual_norm, fit.explained_norm, fit.log_weights, 0.0, 0.0, 0.0, 0.0, 0.0]))
    }

    fn of_glm(source: Source, options: &glm::Options) -> Result<Self> {
        let fit = glm::fit(source, options)?;
        let (theta, theta_se) = fit.theta.map_or((f64::NAN, f64::NAN), |theta| (theta.estimate, theta.se));
        let (iterations, fractional) = (fit.iterations as f64, f64::from(fit.fractional));
        let statistics =
            [fit.deviance, fit.null_deviance, fit.pearson, fit.log_likelihood, fractional, iterations, theta, theta_se];
        Ok(Self { divergent: fit.divergent, status: fit.status, ..Self::new(fit.solution, statistics) })
    }
}

impl Groups {
    fn select<'a>(&'a self, table: &'a Table, wanted: &'a [usize]) -> PyResult<Selection<'a>> {
        Selection::new(&self.0, table.layout(), table.columns(), wanted).map_err(raise)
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
    fn new(codes: PyReadonlyArray1<i64>, count: usize) -> PyResult<Self> {
        let (py, codes) = (codes.py(), codes.as_slice()?.into());
        run(py, || groups::Groups::new(codes, count).map(Self))
    }

    fn sizes<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<i64>> {
        PyArray1::from_iter(py, (0..self.0.count()).map(|group| self.0.size(group) as i64))
    }

    fn rows<'py>(&self, py: Python<'py>, group: usize) -> PyResult<Bound<'py, PyArray1<i64>>> {
        let known = (group < self.0.count()).then(|| self.0.rows(group).to_pyarray(py));
        known.ok_or_else(|| raise(Error::Shape("there is no such group")))
    }

    #[pyo3(signature = (table, options=None))]
    fn fit<'py>(&self, py: Python<'py>, table: &Table, options: Option<Bound<PyAny>>) -> PyResult<Bound<'py, PyDict>> {
        let (options, p) = (options.as_ref().map(self::options).transpose()?, table.layout().width());
        let fit =
            |_, source: Source| options.as_ref().map_or_else(|| Brief::of_lm(source), |o| Brief::of_glm(source, o));
        let (width, all, mut remarkable) = (STATISTICS + 4 * p + 1, Vec::from_iter(0..self.0.count()), vec![]);
        let selection = self.select(table, &all)?;
        let values = filled(py, [self.0.count(), width], |values| {
            selection.fold(fit, |group, mut brief| {
                let out = &mut values[group * width..][..width];
                match &mut brief {
                    Ok(brief) => out.copy_from_slice(&std::mem::take(&mut brief.values)),
                    Err(_) => out.fill(f64::NAN),
                }
                if !brief.as_ref().is_ok_and(Brief::is_plain) {
                    remarkable.push((group, brief));
                }
            })
        })?;
        let [dict, errors, null_spaces, divergent, statuses] = [(); 5].map(|()| PyDict::new(py));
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
        set!(
            dict,
            values = values,
            errors = errors,
            null_spaces = null_spaces,
            divergent = divergent,
            statuses = statuses
        );
        Ok(dict)
    }

    #[pyo3(signature = (table, wanted, options=None))]
    fn triangles<'py>(
        &self,
        table: &Table,
        wanted: PyReadonlyArray1<'py, i64>,
        options: Option<Bound<PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, wanted, p) = (wanted.py(), positions(&wanted), table.layout().width());
        let (selection, options) = (self.select(table, &wanted)?, options.as_ref().map(self::options).transpose()?);
        let solve = |_, source: Source| {
            let Solution { coef, centre, factor, root, .. } = match &options {
                None => lm::fit(source)?.solution,
                Some(options) => glm::fit(source, options)?.solution,
            };
            Ok([&coef, &centre, factor.as_slice(), root.as_slice()].concat())
        };
        let width = 2 * p + 1 + (p + 1).pow(2) + p * p;
        filled(py, [wanted.len(), width], |values| {
            selection.fold(solve, |k, found| match found {
                Ok(found) => values[k * width..][..width].copy_from_slice(&found),
                Err(_) => values[k * width..][..width].fill(f64::NAN),
            })
        })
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
            centred.squared_norms(rows, root, out)
        })
    }
}
