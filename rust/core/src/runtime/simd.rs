//! The instruction set, chosen once at run time. `LINMOD_SIMD` can ask for a narrower one.

use pulp::Arch;
use std::sync::LazyLock;

static CHOSEN: LazyLock<(&str, Arch)> = LazyLock::new(|| {
    let wanted = std::env::var("LINMOD_SIMD").unwrap_or_default();
    let paths = available();
    paths.iter().copied().find(|(name, _)| *name == wanted).unwrap_or(paths[0])
});

/// The paths that this processor can run, widest first.
pub fn available() -> Vec<(&'static str, Arch)> {
    let mut paths = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        paths.extend(pulp::x86::V4::try_new().map(|simd| ("avx512", Arch::V4(simd))));
        paths.extend(pulp::x86::V3::try_new().map(|simd| ("avx2", Arch::V3(simd))));
    }
    #[cfg(target_arch = "aarch64")]
    paths.extend(pulp::aarch64::Neon::try_new().map(|simd| ("neon", Arch::Neon(simd))));
    paths.push(("portable", Arch::Scalar));
    paths
}

pub fn name() -> &'static str {
    CHOSEN.0
}

#[inline]
pub(crate) fn arch() -> Arch {
    CHOSEN.1
}

/// The 256-bit instructions, if the chosen set includes them.
#[cfg(target_arch = "x86_64")]
#[inline]
pub(crate) fn avx2() -> Option<pulp::x86::V3> {
    match arch() {
        Arch::V4(simd) => Some(*simd),
        Arch::V3(simd) => Some(simd),
        _ => None,
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it neither reads nor faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// The same for a line that is needed so soon that it should come to the first-level cache.
#[inline(always)]
pub(crate) fn prefetch_near(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as above.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// [`prefetch`] for `len` floats from there on.
#[inline(always)]
pub(crate) fn prefetch_run(address: usize, len: usize) {
    (0..len.div_ceil(8)).for_each(|line| prefetch(address.wrapping_add(64 * line)));
}

/// The `FnOnce` bound matters: a closure of any other kind is called through a shim that is not inlined,
/// and so is compiled for the baseline processor only.
#[inline(always)]
pub(crate) fn dispatch<T>(body: impl FnOnce() -> T) -> T {
    arch().dispatch(body)
}

/// Compiles its body once for each instruction set and runs the chosen one.
/// Only code that is inlined into the body is compiled that way.
macro_rules! vectorised {
    ($($body:tt)*) => {
        $crate::runtime::simd::dispatch(#[inline(always)] || { $($body)* })
    };
}
pub(crate) use vectorised;
