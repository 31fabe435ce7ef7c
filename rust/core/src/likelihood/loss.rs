//! A row's loss, minus its log-likelihood, as a function of its linear predictors.
//!
//! A new one is a file that implements [`RowLoss`], and a line in `losses!` below.

use super::{Counts, Cumulative, Multinomial};
use crate::kernels::panel::PAD;
use serde::{Deserialize, Serialize};

/// A tile's columns, padded with zeros. The responses are one column, unless the loss asks for several.
pub(super) struct Inputs<'a> {
    pub responses: &'a [&'a [f64]],
    pub eta: &'a [&'a [f64]],
}

/// Each row's loss at unit weight, and its derivatives by the predictors. They must be finite in the padding.
pub(super) struct Outputs<'a, 'b> {
    /// NaN or infinite where the predictors are impossible.
    pub value: &'a mut [f64],
    pub gradient: &'a mut [&'b mut [f64]],
    /// A column for each of [`RowLoss::pairs`].
    pub curvature: &'a mut [&'b mut [f64]],
    /// Scratch space: [`SPARE`] columns.
    pub spare: &'a mut [&'b mut [f64]],
}

pub(super) const SPARE: usize = 7;

/// Where a [`Margin`] may go for ever at a finite loss.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Escape {
    Nowhere,
    Up,
    EitherWay,
    /// Either way; and upwards it fits the row perfectly, whatever the other margins do.
    UpFitsRow,
}

/// One predictor less another, where `None` is zero. A row's loss depends on its predictors only by its margins.
#[derive(Clone, Copy)]
pub(super) struct Margin {
    pub plus: Option<usize>,
    pub minus: Option<usize>,
    pub escape: Escape,
}

pub(super) trait RowLoss {
    fn predictors(&self) -> usize;

    fn responses(&self) -> usize {
        1
    }

    /// The `(m, l)` with `l <= m` whose second derivative may not be zero.
    fn pairs(&self) -> Vec<(usize, usize)> {
        (0..self.predictors()).flat_map(|m| (0..=m).map(move |l| (m, l))).collect()
    }

    fn is_convex(&self) -> bool {
        true
    }

    fn evaluate(&self, rows: Inputs, out: Outputs);

    /// Lists those of a row with these responses.
    fn margins(&self, responses: &[f64], out: &mut Vec<Margin>);

    /// For a loss with several minima: easier ones on the same predictors, whose minima are worth starting from.
    fn guides(&self) -> Vec<Loss> {
        vec![]
    }

    /// For such a loss: a predictor that may do better as a step, which picks out a few rows, than as a slope.
    fn may_be_step(&self) -> Option<usize> {
        None
    }
}

macro_rules! losses {
    ($($name:ident),*) => {
        #[derive(Clone, Copy, Serialize, Deserialize)]
        pub enum Loss { $($name($name)),* }

        impl Loss {
            pub(super) fn row(&self) -> &dyn RowLoss {
                match self { $(Self::$name(loss) => loss),* }
            }
        }
    };
}
losses!(Multinomial, Cumulative, Counts);

/// Applies `row` to each row of padded columns. Short local arrays cannot alias, so the loop is vectorised.
#[inline(always)]
pub(super) fn map_rows<const I: usize, const O: usize>(
    inputs: [&[f64]; I],
    outputs: [&mut [f64]; O],
    row: impl Fn([f64; I]) -> [f64; O],
) {
    for block in 0..outputs[0].len() / PAD {
        let (mut given, mut found) = ([[0.0; PAD]; I], [[0.0; PAD]; O]);
        for k in 0..I {
            given[k] = inputs[k].as_chunks::<PAD>().0[block];
        }
        for i in 0..PAD {
            let mut values = [0.0; I];
            for k in 0..I {
                values[k] = given[k][i];
            }
            let results = row(values);
            for k in 0..O {
                found[k][i] = results[k];
            }
        }
        for k in 0..O {
            outputs[k].as_chunks_mut::<PAD>().0[block] = found[k];
        }
    }
}

/// The first `N` of some columns.
pub(super) fn first<'a, const N: usize>(columns: &'a mut [&mut [f64]]) -> [&'a mut [f64]; N] {
    let mut columns = columns.iter_mut();
    std::array::from_fn(|_| columns.next().map(|column| &mut **column).unwrap_or_default())
}
