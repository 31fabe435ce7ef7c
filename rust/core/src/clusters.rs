//! The total scores of clusters of rows, for sandwich covariances.

use crate::design::{Column, Combination, Layout, Rows, Scaling, Span, Table, Tile};
use crate::groups::{Groups, Selection};
use crate::kernels::panel::{Panel, TILE};
use crate::kernels::products::lane_sum;
use crate::kernels::scatter::scatter;
use crate::kernels::transpose::products_by_row;
use crate::pass::Source;
use crate::rowwise::Centred;
use crate::runtime::simd::{prefetch, vectorised};
use crate::runtime::{ensure_memory, threads, zeros};
use crate::{Error, Result};
use std::ops::Range;

/// Rows with a factor `score / unit` and a cluster each. One whose cluster is not in `0..count` is left out.
#[derive(Clone, Copy)]
pub struct Clustered<'a> {
    pub rows: Rows<'a>,
    pub scores: Column<'a>,
    pub unit: f64,
    pub codes: Column<'a>,
    pub count: usize,
}

impl Clustered<'_> {
    /// Writes each cluster's sum of `factor * (x - centre)`, column by column.
    ///
    /// The threads take different columns, so each sum is in the order of the rows and needs no second copy.
    /// Computed columns cost as much singly as together, so the threads take halves of their rows instead.
    pub fn sums(&self, centred: &Centred, out: &mut [f64]) -> Result<()> {
        let n = self.rows.count();
        if self.scores.len() != n || self.codes.len() != n || self.count > i32::MAX as usize {
            return Err(Error::Shape("each row needs a factor and a group"));
        }
        if out.is_empty() {
            return Ok(());
        }
        if self.rows.table.computed.is_none() || n < 1 << 16 {
            return self.sums_over(0..self.rows.tiles(), centred, out);
        }
        ensure_memory(out.len())?;
        let (mut later, tiles) = (zeros(out.len()), self.rows.tiles());
        let mut outcomes = [Ok(()), Ok(())];
        let halves = [(0..tiles / 2, &mut *out), (tiles / 2..tiles, &mut later[..])].into_iter().zip(&mut outcomes);
        threads::for_each(halves, 20 * n, |_, ((tiles, out), outcome)| *outcome = self.sums_over(tiles, centred, out))?;
        outcomes.into_iter().collect::<Result<()>>()?;
        out.iter_mut().zip(later).for_each(|(sum, more)| *sum += more);
        Ok(())
    }

    fn sums_over(&self, tiles: Range<usize>, centred: &Centred, out: &mut [f64]) -> Result<()> {
        let (layout, n) = (centred.layout, self.rows.count());
        let (cycles, dense) = (n * layout.row_cost(), layout.dense.len());
        let team = if n > 1 << 15 && self.rows.table.computed.is_none() { threads::count() } else { 1 };
        ensure_memory(4 * self.count * team.min(dense))?;
        let width = [4, 2].into_iter().find(|&width| dense.div_ceil(width) >= team).unwrap_or(1);
        let mut columns: Vec<_> = out.chunks_exact_mut(self.count).collect();
        let mut jobs = vec![];
        for (k, block) in layout.blocks.iter().enumerate() {
            let mut own: Vec<&mut [f64]> = columns.iter().map(|_| Default::default()).collect();
            block.columns.iter().for_each(|&j| own[j] = std::mem::take(&mut columns[j]));
            jobs.push((layout.only(0..0, k..k + 1), own));
        }
        for first in (0..dense).step_by(width) {
            let part = layout.only(first..dense.min(first + width), 0..0);
            let own = part.dense.iter().map(|dense| std::mem::take(&mut columns[dense.column])).collect();
            jobs.push((part, own));
        }
        threads::for_each(jobs.into_iter(), cycles, |_, (part, mut out)| match part.dense.len() {
            0 => self.add_block(tiles.clone(), &part, &centred.scaling, &mut out),
            1 => self.add_dense::<1>(tiles.clone(), &part, &centred.scaling, &mut out),
            2 => self.add_dense::<2>(tiles.clone(), &part, &centred.scaling, &mut out),
            _ => self.add_dense::<4>(tiles.clone(), &part, &centred.scaling, &mut out),
        })
    }

    /// Runs `add(tile, factors, codes, later)` on each tile, where `later` are the next tile's codes or else any.
    /// A row that is left out has the code `count`.
    fn for_tiles(
        &self,
        tiles: Range<usize>,
        layout: &Layout,
        scaling: &Scaling,
        mut add: impl FnMut(&Tile, &[f64], &[u32], &[u32; TILE]),
    ) {
        let (mut tile, mut factors, mut codes) = (Tile::new(layout, scaling, self.rows), [0.0; TILE], [[0; TILE]; 2]);
        let read_codes = |k: usize, codes: &mut [[u32; TILE]; 2]| {
            if k < tiles.end {
                self.codes.read_codes(
                    Span::From(k * TILE),
                    self.count as u32,
                    &mut codes[k % 2][..self.rows.tile(k).1],
                );
            }
        };
        read_codes(tiles.start, &mut codes);
        for k in tiles.clone() {
            read_codes(k + 1, &mut codes);
            tile.load(k);
            self.scores.fetch_far_ahead(Span::From(k * TILE), true);
            self.scores.read(Span::From(k * TILE), &mut factors[..tile.len]);
            vectorised!(factors[..tile.len].iter_mut().for_each(|factor| *factor /= self.unit));
            add(&tile, &factors, &codes[k % 2][..tile.len], &codes[(k + 1) % 2]);
        }
    }

    /// A cluster's sums lie side by side until the end, so that a row costs one cache miss.
    fn add_dense<const WIDTH: usize>(
        &self,
        tiles: Range<usize>,
        layout: &Layout,
        scaling: &Scaling,
        out: &mut [&mut [f64]],
    ) {
        let mut room = zeros::<f64>(WIDTH * (self.count + 1) + 8);
        let aligned = room.as_ptr().align_offset(64).min(8);
        let (sums, last) = (room[aligned..].as_chunks_mut::<WIDTH>().0, out.len() - 1);
        let (start, mut rows) = (sums.as_ptr().addr(), [[0.0; 4]; TILE]);
        self.for_tiles(tiles, layout, scaling, |tile, factors, codes, later| {
            let pairs: [_; 4] = std::array::from_fn(|j| [tile.dense.column(j.min(last)), factors]);
            vectorised! {
                if codes.iter().fold(true, |same, &code| same & (code == codes[0])) {
                    for (sum, [column, factors]) in sums[codes[0] as usize].iter_mut().zip(pairs) {
                        *sum += lane_sum([&factors[..codes.len()], column], |[factor, x]| factor * x);
                    }
                } else {
                    products_by_row(pairs, &mut rows[..tile.filled()]);
                    scatter(codes.len(), |i| codes[i] as usize, |i, code| {
                        prefetch(start + later[i % TILE] as usize * 8 * WIDTH);
                        sums[code] = std::array::from_fn(|j| sums[code][j] + rows[i % TILE][j]);
                    });
                }
            }
        });
        for (first, sums) in (0..self.count).step_by(4 * TILE).zip(sums.chunks(4 * TILE)) {
            for (j, out) in out.iter_mut().enumerate() {
                out[first..].iter_mut().zip(sums).for_each(|(out, sum)| *out = sum[j]);
            }
        }
    }

    fn add_block(&self, tiles: Range<usize>, layout: &Layout, scaling: &Scaling, out: &mut [&mut [f64]]) {
        let block = &layout.blocks[0];
        block.columns.iter().for_each(|&j| out[j].fill(0.0));
        self.for_tiles(tiles, layout, scaling, |tile, factors, codes, _| {
            let (values, cells) = (tile.values(0), tile.cells(0));
            for (i, &code) in codes.iter().enumerate().filter(|&(_, &code)| (code as usize) < self.count) {
                let (value, code) = (factors[i] * values.map_or(1.0, |values| values[i]), code as usize);
                match block.cells.get(cells[i] as usize) {
                    Some(entries) if !value.is_nan() => entries.iter().for_each(|&(j, a)| out[j][code] += a * value),
                    _ => block.columns.iter().for_each(|&j| out[j][code] = f64::NAN),
                }
            }
        });
    }
}

/// Clusters are taken together until their rows hold this many values, which stay in cache.
const BUCKET: usize = 1 << 15;
const LARGEST_CLUSTER: usize = 1 << 21;
const MOST_TERMS: usize = 48;

/// Writes each cluster's `(I - Z'WZ)^-power Z's` as a row, where `Z` is its rows of `(X - centre) M`.
///
/// The table's response holds the scores `s`, and `vectors` the columns of `M` end to end. The power is a binomial
/// series, which a cluster of little leverage ends in a few terms. One that is huge, or of great leverage, gets NaN.
pub fn inflated_sums(
    centred: &Centred,
    table: &Table,
    vectors: &[f64],
    codes: Column,
    power: f64,
    out: &mut [f64],
) -> Result<()> {
    let (layout, combination) = (centred.layout, centred.combination(vectors));
    let width = combination.outputs();
    let count = out.len() / width.max(1);
    if codes.len() != table.len || count > i32::MAX as usize {
        return Err(Error::Shape("each row needs a group"));
    }
    ensure_memory(5 * table.len + 3 * count)?;
    let (mut own, mut sizes) = (zeros(table.len), zeros::<usize>(count + 1));
    codes.read_codes(Span::From(0), count as u32, &mut own);
    own.iter().for_each(|&code| sizes[code as usize] += 1);
    // Bucket `k` has the clusters `firsts[k]..firsts[k + 1]`.
    let (mut firsts, mut bucket_of, mut held) = (vec![0], vec![u32::MAX; count + 1], 0);
    for (cluster, size) in sizes[..count].iter_mut().enumerate() {
        if held * width >= BUCKET {
            firsts.push(cluster);
            held = 0;
        }
        if *size * width > LARGEST_CLUSTER {
            *size = 0;
        } else {
            bucket_of[cluster] = firsts.len() as u32 - 1;
        }
        held += *size;
    }
    firsts.push(count);
    let buckets: Vec<_> = own.iter().map(|&code| bucket_of[code as usize]).collect();
    let groups = Groups::new(Column::codes(&buckets), firsts.len() - 1)?;
    let (mut table, wanted, mut outcome) = (table.clone(), Vec::from_iter(0..groups.count()), Ok(()));
    table.codes.push(Column::codes(&own));
    let work = |k: usize, source: Source| {
        let sizes = &sizes[firsts[k]..firsts[k + 1]];
        Ok(Bucket::gather(centred, &combination, source.rows(), firsts[k], sizes).inflated(sizes, width, power))
    };
    Selection::new(&groups, layout, &table, &wanted)?.fold(work, |k, sums: Result<Vec<f64>>| match sums {
        Ok(sums) => out[firsts[k] * width..][..sums.len()].copy_from_slice(&sums),
        Err(error) => outcome = Err(error),
    })?;
    outcome
}

type Lanes = [f64; 4];

/// Some clusters' rows, cluster by cluster.
struct Bucket {
    /// Each row of `Z`, padded with zeros.
    z: Vec<Lanes>,
    /// Its score and weight.
    factors: Vec<(f64, f64)>,
}

impl Bucket {
    /// The table's last codes are the clusters, which start at `first`.
    fn gather(centred: &Centred, combination: &Combination, rows: Rows, first: usize, sizes: &[usize]) -> Self {
        let (lanes, table) = (combination.outputs().div_ceil(4), rows.table);
        let mut this = Self { z: vec![[0.0; 4]; rows.count() * lanes], factors: vec![(0.0, 0.0); rows.count()] };
        let mut next: Vec<_> = sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size))).collect();
        let mut tile = Tile::new(centred.layout, &centred.scaling, rows);
        let mut z = Panel::new(tile.capacity, 4 * lanes);
        let ([mut scores, mut weights], mut places) = ([[0.0; TILE]; 2], [0; TILE]);
        for k in 0..rows.tiles() {
            tile.load(k);
            combination.apply_all(&tile, &mut z);
            tile.read(table.response, 0.0, &mut scores);
            tile.read(table.weights, 1.0, &mut weights);
            let places = &mut places[..tile.len];
            table.codes[table.codes.len() - 1].read_codes(tile.span, u32::MAX, places);
            for (i, place) in places.iter_mut().enumerate() {
                let next = &mut next[*place as usize - first];
                (*place, this.factors[*next]) = (*next as u32, (scores[i], weights[i]));
                *next += 1;
            }
            for lane in 0..lanes {
                let columns: [_; 4] = std::array::from_fn(|j| &z.column(4 * lane + j)[..places.len()]);
                for (i, &place) in places.iter().enumerate() {
                    this.z[place as usize * lanes + lane] = std::array::from_fn(|j| columns[j][i]);
                }
            }
        }
        this
    }

    fn inflated(&self, sizes: &[usize], width: usize, power: f64) -> Vec<f64> {
        let lanes = width.div_ceil(4);
        let (mut out, mut start) = (vec![f64::NAN; sizes.len() * width], 0);
        let [mut total, mut term] = [(); 2].map(|()| vec![[0.0; 4]; lanes]);
        let mut along = vec![];
        vectorised! {
            for (&size, out) in sizes.iter().zip(out.chunks_exact_mut(width)).filter(|(size, _)| **size > 0) {
                let (z, factors) = (&self.z[start * lanes..][..size * lanes], &self.factors[start..][..size]);
                start += size;
                along.clear();
                along.extend(factors.iter().map(|&(score, _)| score));
                combine(z, &along, &mut term);
                total.copy_from_slice(&term);
                let negligible = 1e-32 * dot(&term, &term);
                for j in 0..MOST_TERMS {
                    let ratio = (power + j as f64) / (j + 1) as f64;
                    for (i, (along, (_, weight))) in along.iter_mut().zip(factors).enumerate() {
                        *along = ratio * weight * dot(&z[i * lanes..][..lanes], &term);
                    }
                    combine(z, &along, &mut term);
                    for (total, term) in total.iter_mut().zip(&term) {
                        *total = std::array::from_fn(|k| total[k] + term[k]);
                    }
                    if dot(&term, &term) <= negligible {
                        out.copy_from_slice(&total.as_flattened()[..width]);
                        break;
                    }
                }
            }
        }
        out
    }
}

#[inline(always)]
fn dot(a: &[Lanes], b: &[Lanes]) -> f64 {
    let mut sums = [0.0; 4];
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|k| sums[k] + a[k] * b[k]);
    }
    (sums[0] + sums[2]) + (sums[1] + sums[3])
}

/// Sets `out` to the sum of the rows of `z`, each times its factor.
#[inline(always)]
fn combine(z: &[Lanes], factors: &[f64], out: &mut [Lanes]) {
    let lanes = out.len();
    for (lane, out) in out.iter_mut().enumerate() {
        let mut sums = [0.0; 4];
        for (i, factor) in factors.iter().enumerate() {
            let z = z[i * lanes + lane];
            sums = std::array::from_fn(|k| sums[k] + factor * z[k]);
        }
        *out = sums;
    }
}
