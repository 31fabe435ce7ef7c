//! The model matrix as a description: borrowed columns, and which products of them make each term.

mod checksum;
mod column;
mod combination;
mod layout;
mod margins;
mod origins;
mod positions;
mod records;
mod scan;
mod sparse_norms;
mod table;
mod tile;

pub(crate) use column::Span;
pub use column::{Column, Element};
pub(crate) use combination::Combination;
pub use layout::{Coding, Layout, Part};
pub use positions::Positions;
pub(crate) use records::Records;
pub use scan::{Scan, is_all_ones, scan};
pub(crate) use sparse_norms::SparseNorms;
pub use table::{Computed, Fill, Rows, Table};
pub use tile::Scaling;
pub(crate) use tile::Tile;
