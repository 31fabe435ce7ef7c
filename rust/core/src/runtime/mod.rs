//! What the machine offers: SIMD, threads and memory.

pub mod simd;
pub mod threads;

use crate::{Error, Result};
use nalgebra::DMatrix;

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

/// A vector of zeros. A large one asks for huge pages, as faulting in small ones takes longer than
/// anything that is done with them.
pub(crate) fn zeros<T: Copy + Default>(len: usize) -> Vec<T> {
    let values = vec![T::default(); len];
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 1 << 21;
        let skipped = values.as_ptr().align_offset(HUGE_PAGE);
        if let Some(pages) = values.get(skipped..).filter(|pages| size_of_val(*pages) >= 2 * HUGE_PAGE) {
            // SAFETY: the range is within the vector, and this advice does not change its contents.
            unsafe { libc::madvise(pages.as_ptr().cast_mut().cast(), size_of_val(pages), libc::MADV_HUGEPAGE) };
        }
    }
    values
}

pub(crate) fn square_of_zeros(size: usize) -> DMatrix<f64> {
    DMatrix::from_vec(size, size, zeros(size * size))
}
