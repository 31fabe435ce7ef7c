//! Models whose factors have too many levels to be columns.
//!
//! Each column is replaced by its residual on the factors, and is held as its [`Effects`] for their levels, never
//! row by row ([`Swept`]). The largest factor is eliminated exactly (`system`), and conjugate gradients find the
//! others' effects (`solver`). [`least_squares`] and [`glm`] are then small problems in the swept columns.

mod direct;
mod dropping;
pub mod glm;
mod keys;
mod lanes;
mod laplacian;
mod solver;
mod sorted;
mod swept;
mod system;
mod triangle;

pub use dropping::{Pruned, prune};
pub use keys::{Keys, Shape};
pub use lanes::Effects;
pub use swept::Swept;
pub use system::System;
pub use triangle::{Triangle, least_squares};
