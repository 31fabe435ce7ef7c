//! Inner loops over slices. They know nothing of models.

pub mod elementary;
pub mod exact;
pub mod integers;
pub mod panel;
pub mod products;
pub mod scatter;
pub mod special;
mod totals;
pub mod transpose;
