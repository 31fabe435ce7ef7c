//! The engine as the Python module `linmod._native`: conversion, GIL release and error mapping.
//! `python/linmod/_native.pyi` documents each name.

mod absorbed;
mod arrays;
mod engine;
mod fits;
mod groups;
mod json;
mod keys;
mod likelihood;
mod mixed;
mod numbers;
mod penalised;
mod responses;
mod robust;
mod table;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::absorbed::{Absorber, Keys, Swept};
    #[pymodule_export]
    use crate::engine::{ResponseError, set_threads, set_tick, simd, threads};
    #[pymodule_export]
    use crate::fits::{apply_link, glm, glm_rows, lm, merge, profile, sequential_ss, triangle};
    #[pymodule_export]
    use crate::groups::Groups;
    #[pymodule_export]
    use crate::json::{json_alike, json_rows};
    #[pymodule_export]
    use crate::keys::{inversions, number_integers, number_text, order_statistics};
    #[pymodule_export]
    use crate::likelihood::{fold_designs, maximise, row_losses};
    #[pymodule_export]
    use crate::mixed::{Laplace, Products};
    #[pymodule_export]
    use crate::numbers::{dot, eigenvalues_exceed, extent, product};
    #[pymodule_export]
    use crate::penalised::{check_response, path_pass, random_folds, tall_path, wide_path};
    #[pymodule_export]
    use crate::responses::response_sums;
    #[pymodule_export]
    use crate::robust::{rlm, rq};
    #[pymodule_export]
    use crate::table::{Layout, Scan, Table, chained_sums, influence, is_all_ones, power, scan, splines};
    use pyo3::prelude::*;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::engine::listen_for_interrupts();
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}

/// Does nothing: threadpoolctl tells this library from others named `_native` by this symbol.
#[unsafe(no_mangle)]
pub extern "C" fn linmod_engine() {}
