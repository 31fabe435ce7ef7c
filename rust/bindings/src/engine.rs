//! Calling the engine: the GIL, Ctrl-C, errors and settings.

use linmod_core::runtime;
use linmod_core::{Error, Result};
use pyo3::exceptions::{PyKeyboardInterrupt, PyValueError};
use pyo3::prelude::*;
use std::cell::{Cell, RefCell};

pyo3::import_exception!(linmod.errors, LinmodError);
pyo3::import_exception!(linmod.errors, MemoryLimitError);
pyo3::create_exception!(linmod._native, ResponseError, PyValueError);

thread_local! {
    /// The Python exception behind an `Error::Interrupted`.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
    /// What shows that long work on this thread goes on.
    static TICK: RefCell<Option<Py<PyAny>>> = const { RefCell::new(None) };
}

/// Carries a Python exception out through the engine.
pub fn interrupt_with(error: PyErr) -> Error {
    RAISED.set(Some(error));
    Error::Interrupted
}

pub fn listen_for_interrupts() {
    runtime::threads::on_interrupt(|| {
        let attend = |py: Python<'_>| {
            py.check_signals()?;
            let tick = TICK.with_borrow(|tick| tick.as_ref().map(|tick| tick.clone_ref(py)));
            tick.map(|tick| tick.call0(py)).transpose()
        };
        Python::try_attach(|py| attend(py).map_err(interrupt_with).is_err()).unwrap_or(true)
    });
}

#[pyfunction]
pub fn set_tick(tick: Option<Py<PyAny>>) -> Option<Py<PyAny>> {
    TICK.replace(tick)
}

pub fn raise(error: Error) -> PyErr {
    match error {
        Error::Interrupted => RAISED.take().unwrap_or_else(|| PyKeyboardInterrupt::new_err(())),
        Error::Response { row } => ResponseError::new_err(row),
        Error::Memory { .. } => MemoryLimitError::new_err(error.to_string()),
        other => LinmodError::new_err(other.to_string()),
    }
}

/// Runs `work` with the GIL released.
pub fn run<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(work).map_err(raise)
}

#[pyfunction]
pub fn set_threads(count: usize) {
    runtime::threads::set_count(count);
}

#[pyfunction]
pub fn threads() -> usize {
    runtime::threads::count()
}

#[pyfunction]
pub fn simd() -> &'static str {
    runtime::simd::name()
}
