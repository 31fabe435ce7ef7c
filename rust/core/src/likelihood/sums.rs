//! The sums over rows that make a gradient and a Hessian, for predictors on one or several designs.
//!
//! A design's *slots* are its written-out columns and then its blocks' cells. Each pair of predictors has a table
//! of the weighted products of their slots, and contrasts are applied to the totals.

use crate::design::{Layout, Tile};
use crate::kernels::panel::Panel;
use crate::kernels::products::dots;
use crate::qr::{Basis, Derived};
use crate::runtime::simd::arch;
use nalgebra::{DMatrix, DVector};
use pulp::{Simd, WithSimd};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Slots {
    /// The layout's dense columns that are used as they are.
    plain: Vec<usize>,
    /// The combinations of columns that are written out after them.
    pub derived: Vec<Vec<f64>>,
    /// Each block's first slot.
    blocks: Vec<usize>,
    count: usize,
    /// For each slot, the columns of the basis that it adds to, and by how much. No pass needs them.
    #[serde(skip)]
    entries: Vec<Vec<(usize, f64)>>,
}

impl Slots {
    pub fn new(layout: &Layout, basis: &Basis) -> Self {
        let written: Vec<&Derived> = basis.derived.iter().filter(|derived| !derived.by_cell).collect();
        let mut is_plain: Vec<_> = basis.aliased.iter().map(|aliased| !aliased).collect();
        written.iter().for_each(|derived| is_plain[derived.column] = false);
        let plain: Vec<_> = (0..layout.dense.len()).filter(|&k| is_plain[layout.dense[k].column]).collect();
        let columns = plain.iter().map(|&k| layout.dense[k].column).chain(written.iter().map(|d| d.column));
        let (mut entries, mut blocks) = (columns.map(|column| vec![(column, 1.0)]).collect::<Vec<_>>(), vec![]);
        for block in &layout.blocks {
            blocks.push(entries.len());
            entries.extend(block.cells.iter().map(|cell| cell.iter().copied().filter(|e| is_plain[e.0]).collect()));
            entries.push(vec![]);
        }
        Self { plain, derived: written.iter().map(|d| d.coef.clone()).collect(), blocks, count: entries.len(), entries }
    }

    fn dense(&self) -> usize {
        self.plain.len() + self.derived.len()
    }

    /// A tile's written-out columns, of which `derived` holds the later ones.
    pub fn columns<'a>(&self, tile: &'a Tile, derived: &'a Panel) -> Vec<&'a [f64]> {
        let plain = self.plain.iter().map(|&k| tile.dense.column(k));
        plain.chain((0..self.derived.len()).map(|m| derived.column(m))).map(|x| &x[..tile.filled()]).collect()
    }
}

/// The sums of one column of derivatives times each slot of the `right` design, and of any `left` one.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Table {
    left: Option<usize>,
    right: usize,
    start: usize,
}

/// One written-out row of a table.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Line {
    table: usize,
    slot: usize,
    /// How many of its sums are wanted: a symmetric table needs only a triangle.
    depth: usize,
}

/// Where each sum lies in a partial result, whose first is the loss.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Plan {
    pub slots: Vec<Slots>,
    /// Each predictor's design.
    pub designs: Vec<usize>,
    pub pairs: Vec<(usize, usize)>,
    /// One for each predictor's gradient, then one for each pair's curvature.
    tables: Vec<Table>,
    /// By right design, in order of depth.
    lines: Vec<Vec<Line>>,
    pub len: usize,
}

impl Plan {
    pub fn new(slots: Vec<Slots>, designs: Vec<usize>, pairs: Vec<(usize, usize)>) -> Self {
        let (mut tables, mut lines, mut len) = (vec![], vec![vec![]; slots.len()], 1usize);
        let gradients = designs.iter().map(|&design| (None, design));
        for (left, right) in gradients.chain(pairs.iter().map(|&(m, l)| (Some(designs[m]), designs[l]))) {
            let (height, dense) = left.map_or((1, 1), |left| (slots[left].count, slots[left].dense()));
            let depth = |slot: usize| if left == Some(right) { slot + 1 } else { slots[right].dense() };
            lines[right].extend((0..dense).map(|slot| Line { table: tables.len(), slot, depth: depth(slot) }));
            tables.push(Table { left, right, start: len });
            len = len.saturating_add(height.saturating_mul(slots[right].count));
        }
        lines.iter_mut().for_each(|lines| lines.sort_by_key(|line| line.depth));
        Self { slots, designs, pairs, tables, lines, len }
    }

    /// Roughly the cycles that a row takes.
    pub fn row_cost(&self) -> usize {
        let blocks: usize = self.slots.iter().map(|slots| slots.blocks.len() * (slots.dense() + 4)).sum();
        self.lines.iter().flatten().map(|line| line.depth + 4).sum::<usize>() / 6 + 2 * blocks * self.pairs.len()
    }

    /// Adds a tile of each design, with its written-out `columns`. `factors` are the weighted derivatives, a column
    /// for each table, and `scratch` has four columns.
    pub fn add(
        &self,
        tiles: &[&Tile],
        columns: &[Vec<&[f64]>],
        factors: &[&[f64]],
        scratch: &mut Panel,
        sums: &mut [f64],
    ) {
        arch().dispatch(Written { plan: self, tile: tiles[0], columns, factors, scratch, sums });
        let [outer, inner] = scratch.split();
        for (&Table { left, right, start }, &factor) in self.tables.iter().zip(factors) {
            let (table, width) = (&mut sums[start..], self.slots[right].count);
            let add = |table: &mut [f64], cells: &[u32], step: usize, weights: &[f64], x: &[f64]| {
                cells.iter().zip(weights).zip(x).for_each(|((&cell, w), x)| table[cell as usize * step] += w * x);
            };
            for (b, &first) in self.slots[right].blocks.iter().enumerate().filter(|_| left != Some(right)) {
                let (cells, weights) = (tiles[right].cells(b), times_values(tiles[right], b, factor, outer));
                match left {
                    None => cells.iter().zip(weights).for_each(|(&cell, w)| table[first + cell as usize] += w),
                    Some(left) => (columns[left].iter().enumerate())
                        .for_each(|(k, x)| add(&mut table[k * width + first..], cells, 1, weights, x)),
                }
            }
            let Some(left) = left else { continue };
            for (a, &top) in self.slots[left].blocks.iter().enumerate() {
                let (cells, weights) = (tiles[left].cells(a), times_values(tiles[left], a, factor, outer));
                for (k, x) in columns[right].iter().enumerate() {
                    add(&mut table[top * width + k..], cells, width, weights, x);
                }
                for (b, &first) in self.slots[right].blocks.iter().enumerate().filter(|(b, _)| left != right || *b <= a)
                {
                    let rows =
                        cells.iter().zip(tiles[right].cells(b)).zip(times_values(tiles[right], b, weights, inner));
                    rows.for_each(|((&row, &cell), w)| {
                        table[(top + row as usize) * width + first + cell as usize] += w
                    });
                }
            }
        }
    }

    /// The gradient, and the Hessian's lower triangle. `starts` are each predictor's first parameter, then their number.
    pub fn assemble(&self, sums: &[f64], starts: &[usize]) -> (DVector<f64>, DMatrix<f64>) {
        let (k, size) = (self.designs.len(), starts[self.designs.len()]);
        let (mut gradient, mut hessian) = (DVector::zeros(size), DMatrix::zeros(size, size));
        for (table, first) in self.tables[..k].iter().zip(starts) {
            for (entries, total) in self.slots[table.right].entries.iter().zip(&sums[table.start..]) {
                entries.iter().for_each(|&(j, a)| gradient[first + j] += a * total);
            }
        }
        for (table, &(m, l)) in self.tables[k..].iter().zip(&self.pairs) {
            let (left, right) = (&self.slots[self.designs[m]], &self.slots[table.right]);
            let symmetric = table.left == Some(table.right);
            for (r, outer) in left.entries.iter().enumerate() {
                let totals = &sums[table.start + r * right.count..][..if symmetric { r + 1 } else { right.count }];
                for (c, total) in totals.iter().enumerate().filter(|(_, total)| **total != 0.0) {
                    for (&(i, a), &(j, b)) in outer.iter().flat_map(|e| right.entries[c].iter().map(move |f| (e, f))) {
                        hessian[(starts[m] + i, starts[l] + j)] += a * b * total;
                        if symmetric && c < r {
                            hessian[(starts[m] + j, starts[l] + i)] += a * b * total;
                        }
                    }
                }
            }
        }
        (gradient, hessian)
    }
}

/// `factor` times a block's centred values, if it has any.
fn times_values<'a>(tile: &Tile, block: usize, factor: &'a [f64], out: &'a mut [f64]) -> &'a [f64] {
    let (Some(values), centre) = (tile.values(block), tile.scaling.block_centre[block]) else { return factor };
    out.iter_mut().zip(factor).zip(values).for_each(|((out, w), v)| *out = w * (v - centre));
    out
}

/// Adds the written-out lines, four at a time.
struct Written<'a, 'b> {
    plan: &'a Plan,
    tile: &'a Tile<'b>,
    columns: &'a [Vec<&'a [f64]>],
    factors: &'a [&'a [f64]],
    scratch: &'a mut Panel,
    sums: &'a mut [f64],
}

impl WithSimd for Written<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (plan, mut upcoming) = (self.plan, self.tile.upcoming());
        for ((lines, right), slots) in plan.lines.iter().zip(self.columns).zip(&plan.slots) {
            for group in lines.chunks(4) {
                let mut weighted = [self.factors[0]; 4];
                for ((line, out), weighted) in group.iter().zip(self.scratch.columns_mut()).zip(&mut weighted) {
                    *weighted = self.factors[line.table];
                    if let Some(left) = plan.tables[line.table].left {
                        for ((out, w), x) in out.iter_mut().zip(*weighted).zip(self.columns[left][line.slot]) {
                            *out = w * x;
                        }
                        *weighted = out;
                    }
                }
                for (third, right) in right[..group[group.len() - 1].depth].chunks(3).enumerate() {
                    let ahead = upcoming.next().unwrap_or(weighted[0].as_ptr().addr());
                    let found = match right.len() {
                        1 => [dots::<S, 4, 1>(simd, weighted, right, ahead)[0]; 3],
                        2 => {
                            let [a, b] = dots::<S, 4, 2>(simd, weighted, right, ahead);
                            [a, b, b]
                        }
                        _ => dots::<S, 4, 3>(simd, weighted, right, ahead),
                    };
                    for (line, k) in group.iter().zip(0..4) {
                        let start = plan.tables[line.table].start + line.slot * slots.count + 3 * third;
                        self.sums[start..][..right.len()].iter_mut().zip(found).for_each(|(sum, x)| *sum += x[k]);
                    }
                }
            }
        }
    }
}
