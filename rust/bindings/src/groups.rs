//! One fit or prediction for each group of rows, in one call.

use crate::arrays::{filled, from_columns};
use crate::engine::{raise, run};
use crate::fits::{options, set, status};
use crate::table::Table;
use linmod_core::design::Rows;
use linmod_core::glm::Status;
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
    fn fold<T: Send>(
        &self,
        table: &Table,
        work: impl Fn(usize, Source) -> Result<T> + Sync,
        merge: impl FnMut(usize, Result<T>) + Send,
    ) -> Result<()> {
        let work = |group, rows: Rows| work(group, Source::new(table.layout(), rows, None));
        self.0.fold(table.layout(), table.columns(), work, merge)
    }
}

#[pymethods]
impl Groups {
    #[new]
    fn new(codes: PyReadonlyArray1<i64>, count: usize) -> PyResult<Self> {
        let (py, codes) = (codes.py(), codes.as_slice()?);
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
        let (width, mut remarkable) = (STATISTICS + 4 * p + 1, vec![]);
        let values = filled(py, [self.0.count(), width], |values| {
            self.fold(table, fit, |group, mut brief| {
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
                Err(error) => errors.set_item(group, error.to_string())?,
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

    fn predict<'py>(
        &self,
        table: &Table,
        centres: PyReadonlyArray2<'py, f64>,
        coefs: PyReadonlyArray2<f64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, layout, p) = (centres.py(), table.layout(), table.layout().width());
        if centres.shape() != [self.0.count(), p + 1] || coefs.shape() != [self.0.count(), p] {
            return Err(raise(Error::Shape("each group needs a row of centres and one of coefficients")));
        }
        let (centres, coefs) = (centres.as_array(), coefs.as_array());
        let predict = |group: usize, source: Source| {
            let (centre, mut eta) = (centres.row(group).to_vec(), vec![0.0; source.rows().count()]);
            Centred::new(layout, Some(&centre))?.multiply(source.rows(), &coefs.row(group).to_vec(), &mut eta)?;
            Ok((eta, centre[p]))
        };
        filled(py, [table.columns().len], |out| {
            out.fill(f64::NAN);
            let mut outcome = Ok(());
            self.fold(table, predict, |group, result| match result {
                Ok((eta, centre)) => {
                    self.0.rows(group).iter().zip(eta).for_each(|(&row, eta)| out[row as usize] = eta + centre)
                }
                Err(error) => outcome = Err(error),
            })?;
            outcome
        })
    }
}
