//! A model matrix in memory that is multiplied column by column, with no p x p matrix.
//!
//! Numeric columns are read in place, factors by their codes, and sparse columns by their entries.

use super::cholesky::{add_multiple, dot};
use super::penalty::Units;
use crate::design::{Layout, Rows};
use crate::kernels::integers::integer_dot;
use crate::kernels::panel::TILE;
use crate::kernels::products::{lane_sum, range};
use crate::runtime::simd::vectorised;
use crate::runtime::{ensure_memory, threads, zeros};
use crate::{Error, Result};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The most values of numeric columns that are kept as copies, which are quicker to read again.
const MOST_COPIED: usize = 1 << 24;
/// From this many numeric columns on, sketches repay their making.
const WORTH_SKETCHING: usize = 256;
/// The rows that one thread takes at a time.
const CHUNK: usize = 64 * TILE;
/// Adding this rounds a float to an integer and leaves that integer in the low bits.
const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;

/// Compressed sparse columns, which follow the layout's.
#[derive(Clone, Copy, Default)]
pub struct Sparse<'a> {
    pub starts: &'a [i64],
    pub rows: &'a [i32],
    pub values: &'a [f64],
}

impl Sparse<'_> {
    fn width(&self) -> usize {
        self.starts.len().saturating_sub(1)
    }

    fn column(&self, k: usize) -> impl Iterator<Item = (usize, f64)> {
        let entries = self.starts[k] as usize..self.starts[k + 1] as usize;
        self.rows[entries.clone()].iter().zip(&self.values[entries]).map(|(&row, &value)| (row as usize, value))
    }

    fn is_valid(&self, n: usize) -> bool {
        let within = |&start: &i64| (0..=self.rows.len().min(self.values.len()) as i64).contains(&start);
        self.starts.is_sorted() && self.starts.iter().all(within) && self.rows.iter().all(|&row| (row as usize) < n)
    }
}

/// A vector rounded to small whole multiples of `step`, whose products are quick and have a known error.
struct Sketch<T> {
    values: Vec<T>,
    step: f64,
    /// The norms of the vector, and of what the rounding changed.
    norm: f64,
    error: f64,
}

impl<T: Copy + Default> Sketch<T> {
    #[inline(always)]
    fn new(x: &[f64], largest: f64, limit: f64, narrow: impl Fn(u64) -> T) -> Self {
        let (step, inverse) = if largest.is_normal() { (largest / limit, limit / largest) } else { (0.0, 0.0) };
        let mut values = vec![T::default(); x.len()];
        values.iter_mut().zip(x).for_each(|(out, x)| *out = narrow((x * inverse + ROUNDER).to_bits()));
        let lost = lane_sum([x], |[x]| (x - step * ((x * inverse + ROUNDER) - ROUNDER)).powi(2));
        Self { values, step, norm: dot(x, x).sqrt(), error: lost.sqrt() }
    }
}

impl Sketch<i8> {
    /// The product, and a bound on its error by the Cauchy-Schwarz inequality.
    fn times(&self, other: &Sketch<i16>) -> (f64, f64) {
        let total = integer_dot(&self.values, &other.values);
        (total as f64 * self.step * other.step, self.error * other.norm + (self.norm + self.error) * other.error)
    }
}

#[derive(Default)]
struct Numeric {
    sketch: Option<Sketch<i8>>,
    copy: OnceLock<Option<Vec<f64>>>,
}

/// Each row's cell of a block, and what it is multiplied by unless that is one.
struct Cells {
    cells: Vec<u32>,
    values: Option<Vec<f64>>,
}

/// A share of the columns that one thread multiplies.
enum Share {
    Numeric(Range<usize>),
    Block(usize),
    Sparse(Range<usize>),
}

pub(super) struct Columns<'a> {
    layout: &'a Layout,
    rows: Rows<'a>,
    sparse: Sparse<'a>,
    pub units: Units,
    numerics: Vec<Numeric>,
    blocks: Vec<Cells>,
    copied: AtomicUsize,
}

impl<'a> Columns<'a> {
    /// The columns, and the sums of each and of its square under `weights`. Only a lasso has a use for sketches.
    pub fn new(
        layout: &'a Layout,
        rows: Rows<'a>,
        sparse: Sparse<'a>,
        weights: &[f64],
        lasso: bool,
    ) -> Result<(Self, Vec<[f64; 2]>)> {
        let (n, width, dense) = (rows.count(), layout.width() + sparse.width(), layout.dense.len());
        if !sparse.is_valid(n) {
            return Err(Error::Shape("the sparse matrix's indices are out of order or out of range"));
        }
        let sketched = lasso && dense >= WORTH_SKETCHING;
        ensure_memory(n.saturating_mul(8 + 2 * layout.blocks.len() + usize::from(sketched) * dense / 8))?;
        let units = Units { centre: vec![0.0; width], scale: vec![1.0; width] };
        let mut this =
            Self { layout, rows, sparse, units, numerics: vec![], blocks: vec![], copied: AtomicUsize::new(0) };
        this.blocks = (0..layout.blocks.len()).map(|k| this.cells(k)).collect();

        let together = (1 << 17) / n + 1;
        let survey = |group: usize| {
            let mut x = vec![0.0; n];
            let mut one = |k: usize| {
                this.fill(k, 0, &mut x);
                // A median of a few values is amid the others, wherever a huge one drags the mean.
                let mut few: [f64; 9] = std::array::from_fn(|i| x[(2 * i + 1) * n / 18]);
                few.sort_unstable_by(f64::total_cmp);
                let ((low, high), centre) = (range(&x), if k == 0 { 0.0 } else { few[4] });
                let largest = (high - centre).max(centre - low);
                let scale =
                    if largest > 0.0 { libm::ldexp(1.0, -libm::ilogb(largest).clamp(-1000, 1000)) } else { 1.0 };
                vectorised! {
                    x.iter_mut().for_each(|x| *x = (*x - centre) * scale);
                    let sketch = if sketched { Some(Sketch::new(&x, largest * scale, 127.0, |bits| bits as i8)) } else { None };
                    (centre, scale, sketch, [dot(&x, weights), lane_sum([&x, weights], |[x, w]| w * x * x)])
                }
            };
            Ok((group * together..dense.min((group + 1) * together)).map(&mut one).collect::<Vec<_>>())
        };
        let mut surveyed = vec![];
        threads::fold(dense.div_ceil(together), 4 * n * dense, survey, |group| surveyed.extend(group))?;
        this.numerics =
            surveyed.iter_mut().map(|found| Numeric { sketch: found.2.take(), ..Numeric::default() }).collect();
        let mut moments = this.moments(weights, |j| j >= layout.width() || layout.is_in_block(j))?;
        for (column, (centre, scale, _, own)) in layout.dense.iter().map(|dense| dense.column).zip(surveyed) {
            (this.units.centre[column], this.units.scale[column], moments[column]) = (centre, scale, own);
        }
        if moments.iter().all(|[_, squares]| squares.is_finite()) { Ok((this, moments)) } else { Err(Error::Overflow) }
    }

    pub fn width(&self) -> usize {
        self.units.centre.len()
    }

    /// Whether most columns are numeric ones, with a value in every row.
    pub fn is_dense(&self) -> bool {
        2 * self.layout.dense.len() > self.width()
    }

    /// The values that a product with every column reads.
    pub fn values(&self) -> usize {
        self.rows.count() * (self.layout.dense.len() + 2 * self.blocks.len()) + 2 * self.sparse.values.len()
    }

    fn cells(&self, k: usize) -> Cells {
        let (block, table) = (&self.layout.blocks[k], self.rows.table);
        let (mut cells, mut codes, mut step) = (vec![0; self.rows.count()], [0; TILE], 1);
        for &factor in &block.factors {
            let levels = self.layout.levels[factor] as u32;
            for (tile, cells) in cells.chunks_mut(TILE).enumerate() {
                table.codes[factor].read_codes(self.rows.tile(tile).0, levels - 1, &mut codes[..cells.len()]);
                cells.iter_mut().zip(codes).for_each(|(cell, code)| *cell += code * step);
            }
            step *= levels;
        }
        let numerics = block.numerics.iter().map(|&numeric| self.rows.read(Some(table.numerics[numeric]), 0.0));
        Cells { cells, values: numerics.reduce(|a, b| a.iter().zip(b).map(|(a, b)| a * b).collect()) }
    }

    /// Reads the `k`th numeric column from the row `first`, which begins a tile.
    fn fill(&self, k: usize, first: usize, out: &mut [f64]) {
        let (dense, table) = (&self.layout.dense[k], self.rows.table);
        let (centre, scale) = (self.units.centre[dense.column], self.units.scale[dense.column]);
        for (tile, out) in (first / TILE..).zip(out.chunks_mut(TILE)) {
            let (span, len) = (self.rows.tile(tile).0, out.len());
            if let (&[only], []) = (&dense.numerics[..], &dense.lookups[..]) {
                table.numerics[only].read_scaled(span, centre, scale, out);
                continue;
            }
            let (mut values, mut codes) = ([0.0; TILE], [0; TILE]);
            out.fill(1.0);
            for &numeric in &dense.numerics {
                table.numerics[numeric].read(span, &mut values[..len]);
                out.iter_mut().zip(&values).for_each(|(out, value)| *out *= value);
            }
            for (factor, lookup) in &dense.lookups {
                table.codes[*factor].read_codes(span, self.layout.levels[*factor] as u32, &mut codes[..len]);
                out.iter_mut().zip(&codes).for_each(|(out, &code)| *out *= lookup[code as usize]);
            }
            out.iter_mut().for_each(|out| *out = (*out - centre) * scale);
        }
    }

    /// Some rows of the `k`th numeric column, from its copy or through `buffer`. The values are the same either way.
    fn numeric<'b>(&'b self, k: usize, rows: Range<usize>, keep: bool, buffer: &'b mut Vec<f64>) -> &'b [f64] {
        let n = self.rows.count();
        let copy = || {
            (self.copied.fetch_add(n, Relaxed) + n <= MOST_COPIED).then(|| {
                let mut copy = zeros(n);
                self.fill(k, 0, &mut copy);
                copy
            })
        };
        let held = if keep { Some(self.numerics[k].copy.get_or_init(copy)) } else { self.numerics[k].copy.get() };
        if let Some(Some(copy)) = held {
            return &copy[rows];
        }
        buffer.resize(rows.len(), 0.0);
        self.fill(k, rows.start, buffer);
        buffer
    }

    /// Writes out one column.
    pub fn column(&self, j: usize, out: &mut [f64]) {
        if let Ok(k) = self.layout.dense.binary_search_by_key(&j, |dense| dense.column) {
            return self.fill(k, 0, out);
        }
        out.fill(0.0);
        if let Some(k) = j.checked_sub(self.layout.width()) {
            return self.sparse.column(k).for_each(|(row, value)| out[row] += value);
        }
        for (block, own) in self.layout.blocks.iter().zip(&self.blocks).filter(|(block, _)| block.columns.contains(&j))
        {
            for (i, (out, &cell)) in out.iter_mut().zip(&own.cells).enumerate() {
                let entry = block.cells[cell as usize].iter().find(|entry| entry.0 == j);
                *out = entry.map_or(0.0, |entry| entry.1 * own.values.as_ref().map_or(1.0, |values| values[i]));
            }
        }
    }

    /// Adds `X coef` to `out`.
    pub fn multiply(&self, coef: &[f64], out: &mut [f64]) -> Result<()> {
        const TOGETHER: usize = 512;
        let (n, dense) = (out.len(), &self.layout.dense);
        let used: Vec<_> = (1..dense.len()).filter(|&k| coef[dense[k].column] != 0.0).collect();
        let value = |entries: &Vec<(usize, f64)>| entries.iter().map(|&(j, a)| a * coef[j]).sum::<f64>();
        let blocks = self.layout.blocks.iter().zip(&self.blocks);
        let blocks = blocks.filter(|(block, _)| block.columns.iter().any(|&j| coef[j] != 0.0));
        let tables: Vec<(Vec<_>, _)> =
            blocks.map(|(block, own)| (block.cells.iter().map(value).collect(), own)).collect();
        let groups = used.len().div_ceil(TOGETHER).max(1);
        let work = |item: usize| {
            let (first, group) = (item / groups * CHUNK, item % groups);
            let (rows, mut buffer) = (first..n.min(first + CHUNK), vec![]);
            let mut part = vec![if group == 0 { coef[0] } else { 0.0 }; rows.len()];
            for &k in used.iter().skip(group * TOGETHER).take(TOGETHER) {
                add_multiple(&mut part, coef[dense[k].column], self.numeric(k, rows.clone(), true, &mut buffer));
            }
            for (table, Cells { cells, values }) in tables.iter().filter(|_| group == 0) {
                let each = part.iter_mut().zip(&cells[first..]);
                match values {
                    None => each.for_each(|(out, &cell)| *out += table[cell as usize]),
                    Some(x) => each.zip(&x[first..]).for_each(|((out, &cell), x)| *out += x * table[cell as usize]),
                }
            }
            Ok((first, part))
        };
        let cycles = n * (1 + used.len() + 2 * tables.len());
        threads::fold(n.div_ceil(CHUNK) * groups, cycles, work, |(first, part)| {
            add_multiple(&mut out[first..], 1.0, &part)
        })?;
        for (k, &b) in coef[self.layout.width()..].iter().enumerate().filter(|(_, b)| **b != 0.0) {
            self.sparse.column(k).for_each(|(row, value)| out[row] += b * value);
        }
        Ok(())
    }

    /// The sum of `x r` for the ones and each column that is `wanted`, and with `SQUARES` of `x^2 r`.
    ///
    /// Given a `screen`, any other column has its sum too: from its sketch if the screen, told the column, that sum
    /// and its error, answers that it will do.
    fn sums<const SQUARES: bool>(
        &self,
        r: &[f64],
        wanted: &(dyn Fn(usize) -> bool + Sync),
        screen: Option<&(dyn Fn(usize, f64, f64) -> bool + Sync)>,
    ) -> Result<Vec<[f64; 2]>> {
        let (n, layout, sparse) = (r.len(), self.layout, self.sparse);
        let is_needed = |j: usize| j == 0 || screen.is_some() || wanted(j);
        let sketch = (screen.is_some() && self.is_sketched()).then(|| {
            let (low, high) = range(r);
            vectorised!(Sketch::new(r, high.max(-low), 32767.0, |bits| bits as i16))
        });
        let ranges = |count: usize, step: usize| (0..count).step_by(step).map(move |k| k..count.min(k + step));
        let shares: Vec<_> = (0..self.blocks.len())
            .map(Share::Block)
            .chain(ranges(layout.dense.len(), (1 << 19) / n + 1).map(Share::Numeric))
            .chain(ranges(sparse.width(), (sparse.width() << 16) / (sparse.values.len() + 1) + 1).map(Share::Sparse))
            .collect();
        let work = |item: usize| {
            let (mut found, mut buffer) = (vec![], vec![]);
            match &shares[item] {
                Share::Numeric(range) => {
                    for (k, j) in range.clone().map(|k| (k, layout.dense[k].column)).filter(|&(_, j)| is_needed(j)) {
                        if let (Some(own), Some(sketch), Some(screen)) = (&self.numerics[k].sketch, &sketch, screen)
                            && j > 0
                            && !wanted(j)
                            && let (sum, error) = own.times(sketch)
                            && screen(j, sum, error)
                        {
                            found.push((j, [sum, 0.0]));
                            continue;
                        }
                        let x = self.numeric(k, 0..n, false, &mut buffer);
                        let squares = if SQUARES { vectorised!(lane_sum([x, r], |[x, r]| x * x * r)) } else { 0.0 };
                        found.push((j, [dot(x, r), squares]));
                    }
                }
                Share::Block(k) if layout.blocks[*k].columns.iter().any(|&j| is_needed(j)) => {
                    let (block, Cells { cells, values }) = (&layout.blocks[*k], &self.blocks[*k]);
                    let (mut totals, mut squares) = (vec![0.0; block.cells.len()], vec![]);
                    let each = cells.iter().map(|&cell| cell as usize).zip(r);
                    match values {
                        None => each.for_each(|(cell, r)| totals[cell] += r),
                        Some(x) => {
                            each.clone().zip(x).for_each(|((cell, r), x)| totals[cell] += r * x);
                            if SQUARES {
                                squares = vec![0.0; totals.len()];
                                each.zip(x).for_each(|((cell, r), x)| squares[cell] += r * x * x);
                            }
                        }
                    }
                    for (cell, (entries, total)) in block.cells.iter().zip(&totals).enumerate() {
                        let square = squares.get(cell).unwrap_or(total);
                        found.extend(entries.iter().map(|&(j, a)| (j, [a * total, a * a * square])));
                    }
                }
                Share::Block(_) => {}
                Share::Sparse(range) => {
                    for k in range.clone().filter(|k| is_needed(layout.width() + k)) {
                        let add = |[sum, squares]: [f64; 2], (row, x): (usize, f64)| {
                            [sum + x * r[row], if SQUARES { squares + x * x * r[row] } else { 0.0 }]
                        };
                        found.push((layout.width() + k, sparse.column(k).fold([0.0; 2], add)));
                    }
                }
            }
            Ok(found)
        };
        let needed = layout.dense.iter().filter(|dense| is_needed(dense.column)).count();
        let cycles = n * (needed + 2 * self.blocks.len()) + sparse.values.len();
        let mut sums = vec![[0.0; 2]; self.width()];
        threads::fold(shares.len(), cycles, work, |found| {
            found.into_iter().for_each(|(j, [sum, squares])| sums[j] = [sums[j][0] + sum, sums[j][1] + squares]);
        })?;
        Ok(sums)
    }

    pub fn is_sketched(&self) -> bool {
        self.numerics[0].sketch.is_some()
    }

    pub fn moments(&self, weights: &[f64], wanted: impl Fn(usize) -> bool + Sync) -> Result<Vec<[f64; 2]>> {
        self.sums::<true>(weights, &wanted, None)
    }

    /// `X' r`, for the columns that [`Self::sums`] describes.
    pub fn products(
        &self,
        r: &[f64],
        wanted: impl Fn(usize) -> bool + Sync,
        screen: Option<&(dyn Fn(usize, f64, f64) -> bool + Sync)>,
    ) -> Result<Vec<f64>> {
        Ok(self.sums::<false>(r, &wanted, screen)?.iter().map(|[sum, _]| *sum).collect())
    }
}
