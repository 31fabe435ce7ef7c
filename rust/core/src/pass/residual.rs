//! `X' W r` and `r' W r` for the residuals `r = y - X b`, in twice the working precision.

use super::{Fold, Partial, Size};
use crate::design::{Layout, Tile};
use crate::kernels::exact::{self, Exact};
use crate::kernels::panel::Panel;
use crate::runtime::simd::{prefetch_run, vectorised};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Residual {
    pub coef: Vec<f64>,
}

impl Fold for Residual {
    fn size(&self, layout: &Layout) -> Size {
        let cells: usize = layout.blocks.iter().map(|block| block.cells.len() + 1).sum();
        Size { exact: 1 + layout.dense.len() + cells, ..Size::default() }
    }

    fn row_cost(&self, layout: &Layout) -> usize {
        3 * layout.dense.len() + 20 * layout.blocks.len()
    }

    fn start(&self, layout: &Layout, rows: usize) -> impl FnMut(&Tile, &mut Partial) {
        let negated = |entries: &Vec<(usize, f64)>| {
            entries.iter().fold(Exact::default(), |sum, &(j, a)| sum.plus(Exact::product(-a, self.coef[j])))
        };
        let by_cell = |cells: &[_]| cells.iter().map(negated).chain([Exact::default()]).collect::<Vec<_>>();
        let tables: Vec<_> = layout.blocks.iter().map(|block| by_cell(&block.cells)).collect();
        let mut panel = Panel::scratch(rows, 4);
        move |tile, partial| {
            let [high, low, weights, residuals] = panel.split().map(|column| &mut column[..tile.filled()]);
            tile.read_linear_response(high, low);
            tile.read(tile.rows.table.weights, 1.0, weights);
            low.fill(0.0);
            let mut upcoming = tile.upcoming();
            for (k, dense) in tile.layout.dense.iter().enumerate() {
                upcoming.next().into_iter().for_each(|ahead| prefetch_run(ahead, tile.len));
                exact::axpy(high, low, -self.coef[dense.column], tile.dense.column(k));
            }
            let value = |block: usize, i: usize| tile.values(block).map_or(1.0, |values| values[i]);
            vectorised! {
                for (block, table) in tables.iter().enumerate() {
                    for (i, &cell) in tile.cells(block).iter().enumerate() {
                        let sum = Exact { high: high[i], low: low[i] }.plus(table[cell as usize].times(value(block, i)));
                        (high[i], low[i]) = (sum.high, sum.low);
                    }
                }
                for (((high, low), residual), &w) in high.iter_mut().zip(&mut *low).zip(&mut *residuals).zip(&*weights) {
                    let normalised = Exact::new(*high).plus(Exact::new(*low));
                    *residual = normalised.high;
                    Exact { high: *high, low: *low } = normalised.times(w);
                }
            }
            let (dense, mut cells) = partial.exact.split_at_mut(1 + tile.layout.dense.len());
            let columns = [&*residuals].into_iter().chain((0..tile.layout.dense.len()).map(|k| tile.dense.column(k)));
            dense.iter_mut().zip(columns).for_each(|(sum, x)| *sum = sum.plus(exact::dot(high, low, x)));
            vectorised! {
                for (block, table) in tables.iter().enumerate() {
                    for (i, &cell) in tile.cells(block).iter().enumerate() {
                        let sum = &mut cells[cell as usize];
                        *sum = sum.plus(Exact { high: high[i], low: low[i] }.times(value(block, i)));
                    }
                    cells = &mut std::mem::take(&mut cells)[table.len()..];
                }
            }
        }
    }
}

/// The merged sums of a [`Residual`] pass: `X' W r`, and `r' W r`.
pub(crate) fn assemble(layout: &Layout, partial: &Partial) -> (Vec<Exact>, f64) {
    let (mut gradient, mut sums) = (vec![Exact::default(); layout.width()], partial.exact[1..].iter());
    layout.dense.iter().zip(&mut sums).for_each(|(dense, sum)| gradient[dense.column] = *sum);
    for block in &layout.blocks {
        for (entries, sum) in block.cells.iter().chain([&vec![]]).zip(&mut sums) {
            entries.iter().for_each(|&(j, a)| gradient[j] = gradient[j].plus(sum.times(a)));
        }
    }
    (gradient, partial.exact[0].value())
}
