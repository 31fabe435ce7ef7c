//! linmod's engine: linear and generalised linear models without a model matrix.
//!
//! Rows are read in cache-sized tiles ([`design`]) and folded into small partial results that merge
//! ([`pass`]), so threads, batches and partitions are one operation. [`qr`] turns such folds into the
//! triangular factor of `[X | y]`, from which [`lm`], [`glm`] and [`sums_of_squares`] do the rest.
//! [`mixed`] adds random effects.

pub mod absorbed;
pub mod clusters;
pub mod dense;
pub mod design;
mod error;
pub mod glm;
pub mod groups;
mod kernels;
pub mod keys;
pub mod likelihood;
pub mod lm;
pub mod mixed;
pub mod pass;
pub mod penalised;
pub mod qr;
pub mod responses;
pub mod robust;
pub mod rowwise;
pub mod runtime;
pub mod summaries;
pub mod sums_of_squares;

pub use error::{Error, Result};
pub use nalgebra::{DMatrix, DVector};
