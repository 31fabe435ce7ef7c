//! What the machine offers: SIMD, threads and memory.

pub mod simd;
pub mod threads;

use crate::{Error, Result};
use nalgebra::DMatrix;

/// Fails if `values` floats cannot be allocated now. A failed allocation later would abort the process.
pub fn ensure_memory(values: usize) -> Result<()> {
    const ALWAYS_AVAILABLE: usize = 1 << 17;
    /// For each thread's stack and small allocations.
    const SPARE: usize = 3 << 17;
    let mut probe = Vec::<f64>::new();
    if values > ALWAYS_AVAILABLE {
        let values = values.saturating_add(SPARE * threads::count().min(16));
        probe.try_reserve_exact(values).map_err(|_| Error::Memory { bytes: values.saturating_mul(8) })?;
    }
    std::hint::black_box(&probe);
    Ok(())
}

/// Faulting in the small pages of a large vector takes longer than anything that is done with them.
fn with_huge_pages<T>(values: Vec<T>) -> Vec<T> {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 1 << 21;
        let start = values.as_ptr().cast::<u8>().cast_mut();
        let skipped = start.align_offset(HUGE_PAGE);
        let bytes = (values.capacity() * size_of::<T>()).saturating_sub(skipped);
        if bytes >= 2 * HUGE_PAGE {
            // SAFETY: the range is within the vector, and this advice does not change its contents.
            unsafe { libc::madvise(start.add(skipped).cast(), bytes, libc::MADV_HUGEPAGE) };
        }
    }
    values
}

/// An empty vector with this capacity.
pub(crate) fn room_for<T>(len: usize) -> Vec<T> {
    with_huge_pages(Vec::with_capacity(len))
}

pub(crate) fn zeros<T: Copy + Default>(len: usize) -> Vec<T> {
    if len > 128 {
        return with_huge_pages(vec![T::default(); len]);
    }
    // That would call `calloc`, which in glibc takes a lock and bypasses the thread's cache of small blocks.
    let mut values = Vec::with_capacity(len);
    values.resize(len, std::hint::black_box(T::default()));
    values
}

pub(crate) fn square_of_zeros(size: usize) -> DMatrix<f64> {
    DMatrix::from_vec(size, size, zeros(size * size))
}
