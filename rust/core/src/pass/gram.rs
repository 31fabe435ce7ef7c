//! The weighted cross-products of `[X | y]`: the pass that every fit is made of.

use super::{Fold, Partial, Size};
use crate::design::{Combination, Layout, Scaling, Tile};
use crate::glm::working::{Point, Working};
use crate::kernels::elementary::ln;
use crate::kernels::panel::{LANES, Panel, TILE};
use crate::kernels::products::{CrossProducts, RESIDENT, axpy, inner_products, lane_sum, sum, weighted_squares};
use crate::kernels::scatter::scatter;
use crate::kernels::transpose::products_by_row;
use crate::qr::Derived;
use crate::runtime::simd::{prefetch_run, vectorised};
use crate::runtime::{square_of_zeros, zeros};
use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};
use std::ops::Range;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Gram {
    /// Those that are written out, in order.
    derived: Vec<Derived>,
    /// For a GLM: the weights are those at this point, and the response's place holds the score.
    point: Option<Point>,
    /// If given, the pass only measures this combination of the columns, into `Totals::probe`.
    probe: Option<Vec<f64>>,
    plan: Plan,
}

impl Gram {
    pub fn new(layout: &Layout, derived: Vec<Derived>, point: Option<&Point>, probe: Option<Vec<f64>>) -> Self {
        Self { plan: Plan::new(layout, &derived), derived, point: point.cloned(), probe }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub weights: f64,
    pub log_weights: f64,
    /// NaN if some mean is invalid.
    pub deviance: f64,
    pub pearson: f64,
    /// The Newton decrement of a step that changed every mean by its own size.
    pub size: f64,
    pub probe: f64,
}

const TOTALS: usize = 8;

impl Totals {
    pub fn read(partial: &Partial) -> Self {
        let [weights, log_weights, deviance, pearson, size, probe] = std::array::from_fn(|k| partial.sums[k]);
        Self { weights, log_weights, deviance, pearson, size, probe }
    }

    fn add_to(self, sums: &mut [f64]) {
        axpy(sums, 1.0, &[self.weights, self.log_weights, self.deviance, self.pearson, self.size, self.probe]);
    }
}

/// Where each sum lies in a partial result.
#[derive(Clone, Serialize, Deserialize)]
struct Plan {
    /// The layout's dense columns that are used as they are.
    plain: Vec<usize>,
    /// The dense columns that a derived one replaces; their own norms are still wanted.
    replaced: Vec<usize>,
    /// The model column of each column in the tile: the plain ones, the derived ones, then the response.
    targets: Vec<usize>,
    /// The length of a cell's row of sums.
    width: usize,
    dense: usize,
    /// All the cells' rows, after which there is room to [shift](Self::shift) them.
    tables: Range<usize>,
    /// For each block, where its cells' rows start and where their own squares do, unless those are its
    /// products with the intercept.
    blocks: Vec<(usize, Option<usize>)>,
    /// Two blocks, and where the table of their joint cells starts.
    pairs: Vec<(usize, usize, usize)>,
    len: usize,
}

impl Plan {
    fn new(layout: &Layout, derived: &[Derived]) -> Self {
        let p = layout.width();
        let is_plain = |&k: &usize| !Derived::replaces(derived, layout.dense[k].column);
        let (mut plain, mut replaced) = (Vec::with_capacity(layout.dense.len()), vec![]);
        (0..layout.dense.len()).for_each(|k| if is_plain(&k) { plain.push(k) } else { replaced.push(k) });
        let others = derived.iter().map(|d| d.column).filter(|&column| column < p).chain([p]);
        let targets: Vec<_> = plain.iter().map(|&k| layout.dense[k].column).chain(others).collect();
        let (width, mut len) = (targets.len().next_multiple_of(8), TOTALS + replaced.len() + 1);
        let mut reserve = |count: usize| {
            let start = len;
            len = len.saturating_add(count);
            start
        };
        let dense = reserve(targets.len() * targets.len());
        let cells = |block: usize| layout.blocks[block].cells.len() + 1;
        let has_counts =
            |b: usize| layout.intercept && plain.first() == Some(&0) && layout.blocks[b].numerics.is_empty();
        let rows: Vec<_> = (0..layout.blocks.len()).map(|b| reserve(cells(b) * width)).collect();
        let tables = rows.first().map_or(0..0, |&first| first..reserve(LANES));
        let place = |(b, start)| (start, (!has_counts(b)).then(|| reserve(cells(b))));
        let blocks = rows.into_iter().enumerate().map(place).collect();
        let pairs = (0..layout.blocks.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
        let pairs = pairs.map(|(a, b)| (a, b, reserve(cells(a) * cells(b)))).collect();
        Self { plain, replaced, targets, width, dense, tables, blocks, pairs, len }
    }

    /// How far the `tables` are moved while rows are added to `sums`, so that no cell straddles two cache lines.
    fn shift(&self, sums: &[f64]) -> usize {
        sums[self.tables.start..].as_ptr().align_offset(8 * LANES).min(LANES)
    }

    /// Adds each row, given by `columns` and weighted, to its cell of every block and pair of blocks.
    fn add_cells(&self, tile: &Tile, row: Weighted, scratch: &mut Panel, by_row: &mut Panel, sums: &mut [f64]) {
        let (last, w, shift) = (row.columns.len() - 1, &row.weights[..tile.len], self.shift(sums));
        let mut halves = by_row.split::<2>().map(|half| half.as_chunks_mut::<4>().0);
        let mut fetch = || row.upcoming.next().into_iter().for_each(|ahead| prefetch_run(ahead, tile.len));
        let pair = |k: usize| match row.score {
            Some(score) if k >= last => [score, &[1.0; TILE][..]],
            _ => [row.columns[k.min(last)], row.weights],
        };
        for first in (0..self.width).step_by(8) {
            for (half, out) in halves.iter_mut().enumerate().filter(|(half, _)| first + 4 * half <= last) {
                fetch();
                products_by_row(std::array::from_fn(|k| pair(first + 4 * half + k)), &mut out[..tile.filled()]);
            }
            for (block, &(start, _)) in self.blocks.iter().enumerate() {
                fetch();
                let (table, step) = (sums[start + shift + first..].as_chunks_mut::<8>().0, self.width / 8);
                let (cells, centre) = (tile.cells(block), tile.scaling.block_centre[block]);
                vectorised!(add_rows(table, cells, step, [&*halves[0], &*halves[1]], tile.values(block), centre));
            }
        }
        let own = self.blocks.iter().enumerate().filter_map(|(block, &(_, start))| Some((block, block, start?)));
        for (a, b, start) in own.chain(self.pairs.iter().copied()) {
            let mut products = w;
            fetch();
            if tile.values(a).or(tile.values(b)).is_some() {
                let out = &mut scratch.column_mut(0)[..w.len()];
                out.copy_from_slice(w);
                for block in [a, b] {
                    let centre = tile.scaling.block_centre[block];
                    out.iter_mut().zip(tile.values(block).unwrap_or_default()).for_each(|(out, v)| *out *= v - centre);
                }
                products = out;
            }
            let (table, step) = (&mut sums[start..], if a == b { 0 } else { tile.layout.blocks[b].cells.len() + 1 });
            let (first, second) = (&tile.cells(a)[..products.len()], &tile.cells(b)[..products.len()]);
            let place = |i: usize| first[i] as usize * step + second[i] as usize;
            scatter(products.len(), place, |i, place| table[place] += products[i]);
        }
    }
}

/// Adds the two halves of each row, times its value less `centre` if there are values, to its cell of `table`.
#[inline(always)]
fn add_rows(
    table: &mut [[f64; 8]],
    cells: &[u32],
    step: usize,
    halves: [&[[f64; 4]]; 2],
    values: Option<&[f64]>,
    centre: f64,
) {
    let (place, [low, high]) = (|i: usize| cells[i] as usize * step, halves.map(|half| &half[..cells.len()]));
    let mut add = |i: usize, place: usize, value: f64| {
        let (row, out): ([f64; 8], _) = (pulp::cast([low[i], high[i]]), &mut table[place]);
        *out = std::array::from_fn(|k| out[k] + value * row[k]);
    };
    match values {
        None => scatter(cells.len(), place, |i, place| add(i, place, 1.0)),
        Some(values) => scatter(cells.len(), place, |i, place| add(i, place, values[i] - centre)),
    }
}

/// A tile's columns in the order of `Plan::targets`, and how its rows count.
struct Weighted<'a> {
    columns: &'a [&'a [f64]],
    weights: &'a [f64],
    /// Stands for the weighted last column.
    score: Option<&'a [f64]>,
    /// The next tile's columns that have not yet been fetched from memory.
    upcoming: &'a mut dyn Iterator<Item = usize>,
}

impl Fold for Gram {
    fn size(&self, _: &Layout) -> Size {
        let sums = if self.probe.is_some() { TOTALS } else { self.plan.len };
        Size { sums, ..Size::default() }
    }

    fn row_cost(&self, layout: &Layout) -> usize {
        let (dense, blocks) = (layout.dense.len() + self.derived.len(), layout.blocks.len());
        let products = if self.probe.is_some() { 0 } else { dense * dense / 24 + blocks * (blocks + dense / 2 + 6) };
        let working = self.point.as_ref().map_or(0, |point| point.row_cost(layout));
        products + working + self.derived.len() * (dense / 8 + 2 * blocks)
    }

    fn start(&self, layout: &Layout, rows: usize) -> impl FnMut(&Tile, &mut Partial) {
        let plan = &self.plan;
        let vectors = self.probe.iter().chain(self.derived.iter().map(|d| &d.coef).filter(|_| self.probe.is_none()));
        let combination = Combination::new(layout, vectors.map(Vec::as_slice));
        let mut working = self.point.as_ref().map(|point| Working::new(point, layout, rows));
        let (mut derived, mut linear) = (Panel::scratch(rows, combination.outputs()), Panel::scratch(rows, 3));
        let mut scratch = Panel::scratch(rows, RESIDENT.min(plan.targets.len()));
        let mut by_row = Panel::new(4 * rows.next_multiple_of(LANES), if layout.blocks.is_empty() { 0 } else { 2 });
        let is_thinned = self.point.as_ref().is_some_and(|point| point.thinned);
        let response_derived = self.derived.last().is_some_and(|d| d.column == layout.width());

        move |tile, partial| {
            let (filled, upcoming) = (tile.filled(), &mut tile.upcoming());
            let [y, prior, spare] = linear.split().map(|column| &mut column[..filled]);
            let unweighted = working.is_none() && tile.rows.table.weights.is_none();
            let (mut totals, weights, score) = match &mut working {
                Some(working) => {
                    let totals = working.evaluate(tile, upcoming);
                    y.fill(0.0);
                    (totals, &working.weights()[..filled], Some(working.score()))
                }
                None => {
                    tile.read_linear_response(y, spare);
                    tile.read(tile.rows.table.weights, 1.0, prior);
                    let log_weights = if unweighted { 0.0 } else { log_sum(&prior[..tile.len], spare) };
                    (Totals { log_weights, ..Totals::default() }, &*prior, None)
                }
            };
            totals.weights = sum(weights);
            combination.apply_all(tile, &mut derived);
            if self.probe.is_some() {
                totals.probe = weighted_squares(&weights[..tile.len], &derived.column(0)[..tile.len]);
                return totals.add_to(&mut partial.sums);
            }
            totals.add_to(&mut partial.sums);
            derived.columns_mut().for_each(|column| column[tile.len..].fill(0.0));

            let norms = &mut partial.sums[TOTALS..];
            for (norm, &k) in norms.iter_mut().zip(&plan.replaced) {
                *norm += weighted_squares(weights, tile.dense.column(k));
            }
            norms[plan.replaced.len()] += weighted_squares(weights, y);
            let others = self.derived.len() - usize::from(response_derived);
            if response_derived {
                axpy(y, 1.0, derived.column(others));
            }

            let plain = plan.plain.iter().map(|&k| tile.dense.column(k));
            let columns = plain.chain((0..others).map(|m| derived.column(m))).chain([&*y]);
            let columns: &Vec<_> = &columns.map(|column| &column[..filled]).collect();
            let (out, scratch) = (&mut partial.sums[plan.dense..], &mut scratch);
            match score.filter(|_| is_thinned && totals.weights == 0.0) {
                Some(score) => {
                    let mut found = zeros(columns.len());
                    inner_products(columns, &[&score[..filled]], &mut found, upcoming);
                    out.chunks_mut(columns.len()).zip(found).for_each(|(row, found)| row[row.len() - 1] += found);
                    upcoming.for_each(|ahead| prefetch_run(ahead, tile.len));
                }
                None => {
                    let weights = (!unweighted).then_some(weights);
                    CrossProducts { columns, weights, last: score, scratch, out, upcoming }.run();
                }
            }
            if !plan.blocks.is_empty() {
                plan.add_cells(
                    tile,
                    Weighted { columns, weights, score, upcoming },
                    scratch,
                    &mut by_row,
                    &mut partial.sums,
                );
            }
        }
    }

    fn finish(&self, Partial { sums, .. }: &mut Partial) {
        let Range { start, end } = self.plan.tables;
        if start < end && self.probe.is_none() {
            let shift = self.plan.shift(sums);
            sums.copy_within(start + shift..end + shift, start);
        }
    }
}

fn log_sum(values: &[f64], spare: &mut [f64]) -> f64 {
    vectorised! {
        for (out, &value) in spare.iter_mut().zip(values) {
            *out = ln(value);
        }
        lane_sum([&spare[..values.len()]], |[log]| log)
    }
}

/// The merged sums of a [`Gram`] pass as the lower triangle of the cross-products, with derived columns
/// in place of the originals; and the squared norms of the original columns.
pub(crate) fn assemble(
    layout: &Layout,
    Gram { derived, plan, .. }: &Gram,
    partial: &Partial,
) -> (DMatrix<f64>, Vec<f64>) {
    let (sums, size) = (&partial.sums, layout.width() + 1);
    let mut gram = square_of_zeros(size);
    let add = |gram: &mut DMatrix<f64>, i: usize, j: usize, value: f64| gram[(i.max(j), i.min(j))] += value;

    for (block, &(rows, squares)) in layout.blocks.iter().zip(&plan.blocks) {
        let (start, step) = squares.map_or((rows, plan.width), |start| (start, 1));
        for (entries, total) in block.cells.iter().zip(sums[start..].iter().step_by(step)) {
            for &(j, b) in entries {
                entries.iter().filter(|e| e.0 >= j).for_each(|&(i, a)| add(&mut gram, i, j, a * b * total));
            }
        }
    }
    let mut coded = vec![0.0; if plan.pairs.is_empty() { 0 } else { size }];
    for &(a, b, start) in &plan.pairs {
        let (first, second) = (&layout.blocks[a], &layout.blocks[b]);
        for (outer, totals) in first.cells.iter().zip(sums[start..].chunks(second.cells.len() + 1)) {
            for (entries, total) in second.cells.iter().zip(totals) {
                entries.iter().for_each(|&(j, b)| coded[j] += b * total);
            }
            for &j in &second.columns {
                let total = std::mem::take(&mut coded[j]);
                outer.iter().for_each(|&(i, a)| add(&mut gram, i, j, a * total));
            }
        }
    }

    let mut norms: Vec<_> = (0..size).map(|j| gram[(j, j)]).collect();
    for Derived { column, .. } in derived {
        gram.row_mut(*column).fill(0.0);
        gram.column_mut(*column).fill(0.0);
    }
    for (block, &(start, _)) in layout.blocks.iter().zip(&plan.blocks) {
        for (entries, totals) in block.cells.iter().zip(sums[start..].chunks(plan.width)) {
            for &(i, a) in entries.iter().filter(|e| !Derived::replaces(derived, e.0)) {
                plan.targets.iter().zip(totals).for_each(|(&j, total)| add(&mut gram, i, j, a * total));
            }
        }
    }
    for (k, (&j, totals)) in plan.targets.iter().zip(sums[plan.dense..].chunks(plan.targets.len())).enumerate() {
        plan.targets[k..].iter().zip(&totals[k..]).for_each(|(&i, &total)| add(&mut gram, i, j, total));
    }

    plan.targets[..plan.plain.len()].iter().for_each(|&j| norms[j] = gram[(j, j)]);
    let measured = plan.replaced.iter().map(|&k| layout.dense[k].column).chain([size - 1]);
    measured.zip(&sums[TOTALS..]).for_each(|(j, &norm)| norms[j] = norm);
    (gram, norms)
}

/// The norm of each column as the user gave it, before any origin or centre was taken from it, or a little more.
pub(crate) fn uncentred_norms(scaling: &Scaling, squared_norms: &[f64], weights: f64) -> Vec<f64> {
    let mut norms: Vec<_> = squared_norms.iter().map(|squared| squared.abs().sqrt()).collect();
    scaling.origins.widen(&mut norms);
    norms.iter_mut().enumerate().for_each(|(j, norm)| *norm += scaling.shift(j).abs() * weights.abs().sqrt());
    norms
}
