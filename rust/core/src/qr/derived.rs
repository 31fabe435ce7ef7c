//! Columns that stand in for nearly collinear ones.

use crate::design::{Layout, Scaling};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A model column, or the response, less a combination of the columns before it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Derived {
    pub column: usize,
    /// One coefficient for each model column; that of the response, where it is the column, is one.
    pub coef: Vec<f64>,
    /// Whether centring its block's values already gives this column, so that it need not be written out.
    pub by_cell: bool,
}

impl Derived {
    /// Whether one of `derived`, which are in column order, stands for `column`.
    pub fn replaces(derived: &[Self], column: usize) -> bool {
        derived.binary_search_by_key(&column, |derived| derived.column).is_ok()
    }

    /// The earlier columns outside which the coefficients are zero.
    pub fn support(&self) -> Range<usize> {
        let (earlier, used) = (&self.coef[..self.column], |coef: &f64| *coef != 0.0);
        earlier.iter().position(used).unwrap_or(0)..earlier.iter().rposition(used).map_or(0, |last| last + 1)
    }

    /// The columns that the centres of the blocks stand for, in order.
    pub fn of_centred_blocks(layout: &Layout, scaling: &Scaling) -> Vec<Self> {
        let mut derived = vec![];
        for (block, &centre) in layout.blocks.iter().zip(&scaling.block_centre).filter(|(_, centre)| **centre != 0.0) {
            for (column, margin) in &block.margins {
                let mut coef = vec![0.0; layout.width()];
                for &(k, share) in margin {
                    // As the margin is itself centred and scaled, it is `x_k / scale + centre` times the ones.
                    coef[k] -= centre * share / scaling.scale[k];
                    coef[0] -= centre * share * scaling.centre[k];
                }
                coef[*column] = 1.0;
                derived.push(Self { column: *column, coef, by_cell: true });
            }
        }
        derived.sort_by_key(|derived| derived.column);
        derived
    }
}
