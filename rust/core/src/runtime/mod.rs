//! What the machine offers: SIMD, threads and memory.

pub mod simd;
pub mod threads;

use crate::{Error, Result};

/// Fails if `values` floats cannot be allocated now. A failed allocation later would abort the process.
pub fn ensure_memory(values: usize) -> Result<()> {
    const ALWAYS_AVAILABLE: usize = 1 << 17;
    let mut probe = Vec::<f64>::new();
    if values > ALWAYS_AVAILABLE && probe.try_reserve_exact(values).is_err() {
        return Err(Error::Memory { bytes: values.saturating_mul(8) });
    }
    std::hint::black_box(&probe);
    Ok(())
}
