//! The passes that a tall problem makes over its rows, each for every fold at once.

use super::folds::NO_FOLD;
use super::response::{Observed, Responses, SUMS};
use crate::design::{Column, Combination, Layout, Positions, Rows, Scaling, Span, Tile};
use crate::glm::working::Point;
use crate::glm::{Family, Model};
use crate::kernels::panel::{Panel, TILE};
use crate::kernels::products::{axpy, inner_products};
use crate::pass::gram::Gram;
use crate::pass::{Fold, Partial, Source};
use crate::runtime::simd::vectorised;
use crate::runtime::{ensure_memory, threads, zeros};
use crate::{Error, Result};
use serde::{Deserialize, Serialize};

/// The fold that a fit holds out, and its coefficients for the columns as they are read.
pub(super) type Trial = (u32, Vec<f64>);

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    /// Each of this many folds' cross-products and then, for a GLM's family, their totals.
    Products(usize, Option<Family>),
    /// For each trial, its `SUMS` and its gradient.
    Gradients(Model, Vec<Trial>),
    /// For each trial, the cross-products under its second derivatives.
    Hessians(Model, Vec<Trial>),
}

/// A pass, on its way to rows that may be held elsewhere.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub(super) task: Task,
    pub(super) scaling: Scaling,
}

impl Request {
    /// What these rows add to the pass. `folds` has each one's fold, or is empty.
    pub fn fold(&self, layout: &Layout, rows: Rows, folds: &[u32]) -> Result<Partial> {
        if self.scaling.centre.len() != layout.width() + 1 || ![0, rows.count()].contains(&folds.len()) {
            return Err(Error::Shape("a batch does not have the model's columns"));
        }
        let batch = Batch { layout, scaling: &self.scaling, rows, folds };
        let sums = match &self.task {
            Task::Products(count, family) => {
                if folds.iter().any(|&fold| fold as usize >= *count) {
                    return Err(Error::Shape("a row's fold is not one of the folds"));
                }
                let totals = family.map(|family| Responses::read(rows, family)).transpose()?;
                let mut sums =
                    batch.products(&Gram::new(layout, vec![], None, None), *count, |fold| Some(fold as usize))?;
                sums.extend(totals.map_or(vec![], |responses| responses.totals(folds, *count)));
                sums
            }
            Task::Gradients(model, trials) => batch.gradients(*model, trials)?,
            Task::Hessians(model, trials) => {
                let mut sums = vec![];
                for (held_out, coef) in trials {
                    let point = Point {
                        model: *model,
                        coef: coef.clone(),
                        remainder: 0.0,
                        typical: 1.0,
                        barrier: 0.0,
                        observed: true,
                        cautious: false,
                        separated: vec![],
                        firth: None,
                        towards: None,
                        thinned: false,
                    };
                    let own = Batch { folds: if *held_out == NO_FOLD { &[] } else { folds }, ..batch };
                    let gram = Gram::new(layout, vec![], Some(&point), None);
                    sums.extend(own.products(&gram, 1, |fold| (fold != *held_out).then_some(0))?);
                }
                sums
            }
        };
        Ok(Partial { sums, ..Partial::default() })
    }
}

#[derive(Clone, Copy)]
struct Batch<'a> {
    layout: &'a Layout,
    scaling: &'a Scaling,
    rows: Rows<'a>,
    folds: &'a [u32],
}

impl Batch<'_> {
    /// Adds up `work` on runs of `length` tiles, in order.
    fn sum(
        &self,
        length: usize,
        row_cost: usize,
        work: impl Fn(std::ops::Range<usize>) -> Result<Vec<f64>> + Sync,
    ) -> Result<Vec<f64>> {
        let (tiles, mut total) = (self.rows.tiles(), vec![]);
        let run = |k: usize| work(k * length..tiles.min((k + 1) * length));
        threads::fold(tiles.div_ceil(length), self.rows.count() * row_cost, run, |part| {
            if total.is_empty() { total = part } else { axpy(&mut total, 1.0, &part) }
        })?;
        Ok(total)
    }

    /// The cross-products of each of `count` sets of rows. A row's fold says which set it is in, if any.
    fn products(&self, gram: &Gram, count: usize, set_of: impl Fn(u32) -> Option<usize> + Sync) -> Result<Vec<f64>> {
        let Self { layout, scaling, rows, folds } = *self;
        if folds.is_empty() {
            return Ok(Source::new(layout, rows, None).run(scaling, gram)?.sums);
        }
        let (size, cost) = (gram.size(layout).sums, gram.row_cost(layout) + 2 * layout.row_cost());
        ensure_memory(size.saturating_mul(count).saturating_mul(threads::count() + 4))?;
        // The rows are sorted into their sets a stretch at a time.
        let stretch = (count * 8usize.div_ceil(count)).min(128).min(4096 / rows.table.width() + 1);
        let length = (800_000.max(200 * size * count) / (cost * TILE)).clamp(1, 2048).next_multiple_of(stretch);
        self.sum(length, cost, |tiles| {
            let mut parts: Vec<_> = (0..count).map(|_| Partial { sums: zeros(size), ..Partial::default() }).collect();
            let (mut add, mut copy) = (gram.start(layout, rows.count().min(TILE)), vec![]);
            for first in tiles.clone().step_by(stretch) {
                let mut sets = vec![vec![]; count];
                for number in first..tiles.end.min(first + stretch) {
                    let (span, len) = rows.tile(number);
                    for (i, &fold) in folds[number * TILE..][..len].iter().enumerate() {
                        if let Some(set) = set_of(fold) {
                            sets[set].push(span.row(i) as i64);
                        }
                    }
                }
                let order = sets.concat();
                let (index, len) = (Positions::from(&order[..]), order.len());
                // The sets share the cache lines of a column, so a column is sorted whole, while it is in cache.
                let copied = (count > 1 && !rows.table.numerics.last().is_some_and(Column::is_strided)).then(|| {
                    copy.resize(len * rows.table.width(), 0.0);
                    let outputs = rows.table.columns().zip(copy.chunks_mut(len));
                    outputs.for_each(|(column, out)| column.read(Span::At(index), out));
                    let mut columns = copy.chunks(len).map(Column::floats);
                    rows.table.with_columns(len, |_| columns.next().expect("each column was copied"))
                });
                let sorted = copied.as_ref().map_or_else(|| rows.table.rows(Some(index)), |table| table.rows(None));
                let (mut tile, mut done) = (Tile::new(layout, scaling, rows), 0);
                for (set, part) in sets.iter().zip(&mut parts) {
                    tile.rows = sorted.part(done, set.len());
                    done += set.len();
                    for number in 0..tile.rows.tiles() {
                        tile.load(number);
                        add(&tile, part);
                    }
                }
            }
            parts.iter_mut().for_each(|part| gram.finish(part));
            Ok(parts.iter().map(|part| &part.sums[..]).collect::<Vec<_>>().concat())
        })
    }

    fn gradients(&self, model: Model, trials: &[Trial]) -> Result<Vec<f64>> {
        let Self { layout, scaling, rows, folds } = *self;
        let (count, dense, table) = (trials.len(), layout.dense.len(), rows.table);
        let combination = Combination::new(layout, trials.iter().map(|(_, coef)| &coef[..]));
        let cells: usize = layout.blocks.iter().map(|block| block.cells.len() + 1).sum();
        let cost = layout.row_cost() + count * (20 + dense / 3 + 4 * layout.blocks.len());
        let length = (2_000_000.max(200 * count * (dense + cells)) / (cost * TILE)).clamp(1, 512);
        self.sum(length, cost, |tiles| {
            let mut tile = Tile::new(layout, scaling, rows);
            let [mut predictors, mut firsts, mut spare] =
                [count, count, 7].map(|width| Panel::scratch(tile.capacity, width));
            let (mut by_column, mut by_cell) = (vec![0.0; dense * count], vec![0.0; cells * count]);
            let mut sums = vec![0.0; count * (SUMS + layout.width())];
            for number in tiles {
                tile.load(number);
                combination.apply_all(&tile, &mut predictors);
                let (len, [y, weights, offset, fitted, held_out, deviance, second]) = (tile.len, spare.split());
                tile.read(table.response, 0.0, y);
                tile.read(table.weights, 1.0, weights);
                tile.read(table.offset, 0.0, offset);
                let outputs = predictors.columns_mut().zip(firsts.columns_mut());
                for (m, (eta, first)) in outputs.enumerate() {
                    let own = folds.get(number * TILE..).unwrap_or_default();
                    fitted.copy_from_slice(weights);
                    held_out.fill(0.0);
                    vectorised! {
                        axpy(eta, 1.0, offset);
                        for ((fitted, held_out), &fold) in fitted.iter_mut().zip(held_out.iter_mut()).zip(own) {
                            *held_out = *fitted * f64::from(fold == trials[m].0);
                            *fitted -= *held_out;
                        }
                    }
                    let found =
                        Observed { y, fitted, held_out }.derivatives(model, &eta[..len], [deviance, first, second])?;
                    first[len..].fill(0.0);
                    axpy(&mut sums[m * (SUMS + layout.width())..], 1.0, &found);
                    let mut totals = &mut by_cell[m * cells..];
                    for (k, block) in layout.blocks.iter().enumerate() {
                        let rows = tile.cells(k).iter().zip(&*first);
                        match tile.values(k) {
                            None => rows.for_each(|(&cell, first)| totals[cell as usize] += first),
                            Some(values) => {
                                rows.zip(values).for_each(|((&cell, first), x)| totals[cell as usize] += first * x)
                            }
                        }
                        totals = &mut totals[block.cells.len() + 1..];
                    }
                }
                let columns: Vec<_> = tile.dense.rows(0, tile.filled()).collect();
                let firsts: Vec<_> = firsts.rows(0, tile.filled()).collect();
                inner_products(&columns, &firsts, &mut by_column, &mut tile.upcoming());
            }
            for (m, own) in sums.chunks_mut(SUMS + layout.width()).enumerate() {
                let (gradient, mut totals) = (&mut own[SUMS..], &by_cell[m * cells..]);
                layout
                    .dense
                    .iter()
                    .enumerate()
                    .for_each(|(k, dense)| gradient[dense.column] = by_column[m * layout.dense.len() + k]);
                for block in &layout.blocks {
                    for (entries, total) in block.cells.iter().zip(totals) {
                        entries.iter().for_each(|&(j, value)| gradient[j] += value * total);
                    }
                    totals = &totals[block.cells.len() + 1..];
                }
            }
            Ok(sums)
        })
    }
}
