//! The cross-products of the random effects' columns, and the linear algebra on them.

mod factor;
mod links;
mod products;
mod rows;
mod stack;
mod structure;

pub(crate) use factor::Factored;
pub(crate) use products::add_totals;
pub use products::{Blocks, Products};
pub use rows::{Grouping, RowPattern};
pub use stack::Stack;
pub(crate) use stack::inner;
pub use structure::{Pair, Shape, Structure};

/// For each grouping factor, a row for each of its columns: one or more vectors of random effects.
pub type Effects = Vec<Stack>;
