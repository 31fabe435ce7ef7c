//! Measuring a variable from a point among its values, where that leaves the model the same.
//!
//! Centring the columns does not help `t:g` when `t` is a timestamp: the column is either 0 or 1.7e9, and nearly
//! that of `g`. So the engine fits `(t - origin):g`, and rank, separation and convergence are decided as if `t`
//! began near zero. That column is `t:g` less `origin` times its margin `g`, so the coefficients follow by
//! adding a multiple of each one to those of its margins.

use super::{Layout, Scaling};
use serde::{Deserialize, Serialize};

/// The engine's column `column` is the user's plus `factor` times the column `margin`.
#[derive(Clone, Copy)]
struct Move {
    column: usize,
    margin: usize,
    factor: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Origins {
    /// For each of the table's numeric columns; empty if all are zero.
    values: Vec<f64>,
    /// On centred, scaled columns, in the order that leads from the engine's to the user's. No pass needs them.
    #[serde(skip)]
    moves: Vec<Move>,
}

impl Origins {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn of(&self, numeric: usize) -> f64 {
        self.values.get(numeric).copied().unwrap_or(0.0)
    }

    pub fn set(&mut self, layout: &Layout, numeric: usize, origin: f64) {
        self.values.resize(layout.numerics, 0.0);
        self.values[numeric] = origin;
    }

    /// Whether some margin comes after its column, as `g` does in `0 + t + g`.
    pub fn has_later_margin(&self) -> bool {
        self.moves.iter().any(|step| step.margin > step.column)
    }

    /// Whether the user's coefficient of this column is not the engine's.
    pub fn is_margin(&self, column: usize) -> bool {
        self.moves.iter().any(|step| step.margin == column)
    }

    /// Turns coefficients of the engine's columns into those of the user's.
    pub fn restore(&self, coef: &mut [f64]) {
        self.moves.iter().for_each(|step| coef[step.margin] += step.factor * coef[step.column]);
    }

    /// The reverse of [`Self::restore`].
    pub fn apply(&self, coef: &mut [f64]) {
        self.moves.iter().rev().for_each(|step| coef[step.margin] -= step.factor * coef[step.column]);
    }

    /// Turns a row of the engine's columns, or of their triangular factor, into one of the user's.
    pub fn restore_row(&self, row: &mut [f64]) {
        self.moves.iter().for_each(|step| row[step.column] -= step.factor * row[step.margin]);
    }

    /// Turns bounds on the sizes of the engine's columns into bounds for the user's.
    pub fn widen(&self, sizes: &mut [f64]) {
        self.moves.iter().for_each(|step| sizes[step.column] += step.factor.abs() * sizes[step.margin]);
    }
}

impl Scaling {
    /// Lists the moves, once the origins, centres and scales are all chosen. Origins return to zero one at a time.
    pub(crate) fn list_moves(&mut self, layout: &Layout) {
        let (mut moves, mut left) = (vec![], self.origins.values.clone());
        for numeric in 0..left.len() {
            let origin = std::mem::take(&mut left[numeric]);
            for (column, margins) in (origin != 0.0).then(|| layout.margins_of(numeric)).flatten().unwrap_or_default() {
                for &(margin, share) in margins {
                    let (column, size) = (*column, -origin * self.scale[*column] * share);
                    moves.push(Move { column, margin, factor: size / self.scale[margin] });
                    // The margin is its centred column plus a multiple of the intercept.
                    let rest = self.centre[margin] - layout.centred_alone(margin).map_or(0.0, |own| left[own]);
                    moves.extend((rest != 0.0).then_some(Move { column, margin: 0, factor: size * rest }));
                }
            }
        }
        self.origins.moves = moves;
    }
}
