//! The normal equations of the effects, with the first factor eliminated.
//!
//! With `D = [D0 D1]`, the block `B = D0' W D0` is diagonal by levels. What is left for the other factors is
//! `S = D1' W D1 - D1' W D0 B^-1 D0' W D1`. It is never formed: the rows are sorted by the first factor, and one
//! pass over each level's rows multiplies by it.

use super::keys::{KeyTile, Keys, Shape, range_of};
use super::lanes::Lanes;
use crate::design::Rows;
use crate::kernels::panel::TILE;
use crate::runtime::simd::{prefetch, vectorised};
use crate::runtime::{ensure_memory, room_for, threads, zeros};
use crate::{Error, Result};
use std::ops::Range;

/// A slope that keeps less of its sum of squares than this, after a level's earlier effects, depends on those.
const DEPENDENT: f64 = 1e-12;

/// One factor's own block of `D' W D`.
pub(super) struct Blocks {
    pub width: usize,
    /// For each level, the inverse of its square block; zero along a slope that depends on the others.
    pub inverses: Vec<f64>,
    /// Each effect's sum of squares.
    pub diagonal: Vec<f64>,
    pub rank: usize,
}

impl Blocks {
    fn new(width: usize, mut squares: Vec<f64>) -> Self {
        if width == 1 {
            let inverses: Vec<_> = squares.iter().map(|&sum| if sum.is_normal() { 1.0 / sum } else { 0.0 }).collect();
            return Self { width, rank: inverses.iter().filter(|&&v| v != 0.0).count(), inverses, diagonal: squares };
        }
        let (mut diagonal, mut rank) = (Vec::with_capacity(squares.len() / width), 0);
        for block in squares.chunks_exact_mut(width * width) {
            let first = diagonal.len();
            diagonal.extend(block.iter().step_by(width + 1));
            rank += invert(block, width, &diagonal[first..]);
        }
        Self { width, inverses: squares, diagonal, rank }
    }

    /// `out += B^-1 values`, for consecutive levels from `first` on.
    #[inline(always)]
    pub fn solve(&self, first: usize, values: &[Lanes], out: &mut [Lanes]) {
        let (width, inverses) = (self.width, &self.inverses[first * self.width * self.width..]);
        if width == 1 {
            return out.iter_mut().zip(values).zip(inverses).for_each(|((out, &value), &v)| *out += value * v);
        }
        for (k, (out, row)) in out.iter_mut().zip(inverses.chunks_exact(width)).enumerate() {
            values[k - k % width..].iter().zip(row).for_each(|(&value, &v)| *out += value * v);
        }
    }
}

/// Inverts a small symmetric matrix in place by Gauss-Jordan steps, and returns its rank.
#[inline]
fn invert(a: &mut [f64], width: usize, diagonal: &[f64]) -> usize {
    let mut rank = 0;
    for k in 0..width {
        let pivot = a[k * width + k];
        let reciprocal = if pivot > DEPENDENT * diagonal[k] && pivot.is_normal() { 1.0 / pivot } else { 0.0 };
        rank += usize::from(reciprocal != 0.0);
        let others = || (0..width).filter(move |&i| i != k);
        for i in others() {
            others().for_each(|j| a[i * width + j] -= a[i * width + k] * reciprocal * a[k * width + j]);
        }
        for i in others() {
            (a[i * width + k], a[k * width + i]) = (a[i * width + k] * -reciprocal, a[k * width + i] * reciprocal);
        }
        a[k * width + k] = reciprocal;
    }
    rank
}

/// An effect and the sum that is made for it share a cache line, so that a row costs one miss.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Entry {
    effect: Lanes,
    sum: Lanes,
}

impl Entry {
    #[inline(always)]
    fn effects(entries: &[Self], places: &[u32]) -> Lanes {
        places[1..].iter().fold(entries[places[0] as usize].effect, |sum, &place| sum + entries[place as usize].effect)
    }
}

/// The rows, sorted by the first factor. With no other factor, there are none to keep.
pub struct System {
    pub(super) shapes: Vec<Shape>,
    pub(super) counts: Vec<Vec<u32>>,
    /// Where each level's rows start, and last their number.
    pub(super) starts: Vec<u32>,
    /// How many effects a row has outside the first factor.
    pub(super) terms: usize,
    /// Row by row, the places of those effects, counted from the second factor's first.
    pub(super) places: Vec<u32>,
    /// If any factor has slopes: row by row, what each of its effects is multiplied by, the first factor's first.
    values: Vec<f64>,
    /// Empty where they are all one.
    weights: Vec<f64>,
    pub(super) blocks: Vec<Blocks>,
    /// Whether the rows that it is given are in its own order.
    pub(super) is_sorted: bool,
}

impl System {
    /// `counts` are those of [`super::Pruned`], for these rows. They start with equal weights.
    pub fn new(keys: Keys, rows: Rows, counts: Vec<Vec<u32>>) -> Result<Self> {
        let (shapes, n) = (keys.shapes.to_vec(), rows.count());
        let fits = |(own, shape): (&Vec<u32>, &Shape)| {
            own.len() == shape.levels + 1 && own.iter().map(|&count| count as usize).sum::<usize>() == n
        };
        if counts.len() != shapes.len() || !counts.iter().zip(&shapes).all(fits) {
            return Err(Error::Shape("the counts are not those of the rows"));
        }
        let terms = shapes.iter().skip(1).map(|shape| shape.width()).sum();
        ensure_memory(2 * keys.effects())?;
        let mut system = Self {
            shapes,
            counts,
            starts: vec![0],
            terms,
            places: vec![],
            values: vec![],
            weights: vec![],
            blocks: vec![],
            is_sorted: false,
        };
        for count in system.counts.first().into_iter().flatten() {
            system.starts.push(system.len() as u32 + count);
        }
        if terms > 0 {
            system.sort(keys, rows)?;
        }
        system.weigh(keys, rows, None)?;
        Ok(system)
    }

    /// How many effects the first factor has, and how many the others.
    pub(super) fn sizes(&self) -> (usize, usize) {
        let head = self.shapes.first().map_or(0, |shape| shape.len());
        (head, self.shapes.iter().map(|shape| shape.len()).sum::<usize>() - head)
    }

    /// The places of another factor's effects, counted as in `places`.
    pub(super) fn range(&self, factor: usize) -> Range<usize> {
        range_of(&self.shapes[1..], factor - 1)
    }

    /// Which of a row's `places` is another factor's first.
    pub(super) fn term(&self, factor: usize) -> usize {
        self.shapes[1..factor].iter().map(|shape| shape.width()).sum()
    }

    pub(super) fn len(&self) -> usize {
        self.starts[self.starts.len() - 1] as usize
    }

    /// The sorted rows of each level of the first factor.
    pub(super) fn groups(&self) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
        self.starts.windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
    }

    #[inline(always)]
    pub(super) fn weight(&self, row: usize) -> f64 {
        self.weights.get(row).copied().unwrap_or(1.0)
    }

    /// What a sorted row multiplies its `k`th effect by, counting the first factor's too.
    #[inline(always)]
    pub(super) fn value(&self, row: usize, k: usize) -> f64 {
        self.values.get(row * (self.blocks[0].width + self.terms) + k).copied().unwrap_or(1.0)
    }

    /// Gives `visit` each tile's number, and where its rows go in the sorted order.
    pub(super) fn for_slots(starts: &[u32], keys: Keys, rows: Rows, mut visit: impl FnMut(usize, &[u32])) {
        let (mut next, mut slots, last) = (starts.to_vec(), [0; TILE], rows.count() as u32 - 1);
        keys.for_codes(0, rows, |first, codes| {
            for (slot, &code) in slots.iter_mut().zip(codes) {
                *slot = next[code as usize].min(last);
                next[code as usize] += 1;
            }
            visit(first / TILE, &slots[..codes.len()]);
        });
    }

    /// The levels of the first factor in one of `count` parts, which have about as many rows each.
    pub(super) fn part(starts: &[u32], part: usize, count: usize) -> Range<usize> {
        let (levels, rows) = (starts.len() - 1, starts[starts.len() - 1] as usize);
        let end = |part| {
            if part == count { levels } else { starts.partition_point(|&start| (start as usize) < rows / count * part) }
        };
        end(part)..end(part + 1)
    }

    /// Each thread reads every row and keeps those of its own levels, so that no two write to the same memory.
    fn sort(&mut self, keys: Keys, rows: Rows) -> Result<()> {
        let (n, terms, head) = (rows.count(), self.terms, self.sizes().0 as u32);
        let stride = if self.shapes.iter().any(|shape| shape.slopes > 0) { self.shapes[0].width() + terms } else { 0 };
        ensure_memory(n * terms / 2 + n * stride)?;
        (self.places, self.values) = (zeros(n * terms), vec![1.0; n * stride]);
        let (count, starts) = (threads::count().clamp(1, 1 + (n >> 17).min(3)), &self.starts);
        let (mut places, mut values) = (&mut self.places[..], &mut self.values[..]);
        let parts = (0..count).map(|part| {
            let levels = Self::part(starts, part, count);
            let len = (starts[levels.end] - starts[levels.start]) as usize;
            (
                levels,
                places.split_off_mut(..len * terms).unwrap_or_default(),
                values.split_off_mut(..len * stride).unwrap_or_default(),
            )
        });
        threads::for_each(parts, 10 * n, |_, (levels, places, values)| {
            let mut next: Vec<_> = starts[levels.clone()].iter().map(|start| start - starts[levels.start]).collect();
            let mut tile = KeyTile::new(keys, usize::from(stride == 0)..keys.shapes.len());
            let (mut own, last) = ([(0, 0); TILE + 1], (places.len() / terms).saturating_sub(1));
            keys.for_codes(0, rows, |first, codes| {
                let mut len = 0;
                for (i, &code) in codes.iter().enumerate() {
                    own[len] = (i, (code as usize).wrapping_sub(levels.start));
                    len += usize::from(own[len].1 < next.len() && !places.is_empty());
                }
                for (_, slot) in &mut own[..len] {
                    next[*slot] += 1;
                    *slot = (next[*slot] as usize - 1).min(last);
                    prefetch(places.as_ptr().wrapping_add(*slot * terms).addr());
                }
                tile.load(rows.tile(first / TILE).0, codes.len());
                for (k, term) in tile.terms[tile.terms.len() - terms..].iter().enumerate() {
                    own[..len].iter().for_each(|&(i, slot)| places[slot * terms + k] = term.places[i] - head);
                }
                for (k, own_values) in
                    tile.terms.iter().enumerate().filter_map(|(k, term)| Some((k, term.values.as_ref()?)))
                {
                    own[..len].iter().for_each(|&(i, slot)| values[slot * stride + k] = own_values[i]);
                }
            });
        })
    }

    /// Takes other weights, which are in the rows' own order.
    pub(super) fn weigh(&mut self, keys: Keys, rows: Rows, weights: Option<&[f64]>) -> Result<()> {
        let blocks: usize = self.shapes.iter().map(|shape| shape.len() * shape.width()).sum();
        ensure_memory(3 * blocks + weights.filter(|_| self.weights.is_empty()).map_or(0, <[f64]>::len))?;
        let (factors, starts, counts) = (self.shapes.len(), &self.starts, &self.counts);
        let (is_needed, is_sorted) = (self.terms > 0, self.is_sorted);
        let sorted = std::sync::Mutex::new(&mut self.weights);
        let work = |task: usize| {
            let Some(factor) = task.checked_sub(1) else {
                let mut sorted = sorted.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
                match weights.filter(|_| is_needed) {
                    None => sorted.clear(),
                    Some(weights) if is_sorted => weights.clone_into(&mut sorted),
                    Some(weights) => {
                        if sorted.is_empty() {
                            **sorted = zeros(weights.len());
                        }
                        Self::for_slots(starts, keys, rows, |number, slots| {
                            slots
                                .iter()
                                .zip(&weights[number * TILE..])
                                .for_each(|(&slot, &w)| sorted[slot as usize] = w);
                        });
                    }
                }
                return Ok(None);
            };
            Ok(Some(Blocks::new(keys.shapes[factor].width(), squares(keys, factor, rows, weights, &counts[factor]))))
        };
        let mut blocks = vec![];
        let cycles = if weights.is_some() { 4 * factors * rows.count() } else { 0 };
        threads::fold(factors + 1, cycles, work, |own| blocks.extend(own))?;
        self.blocks = blocks;
        Ok(())
    }

    /// Room for [`Self::multiply`]: some for each run of levels that a thread takes. Their number depends on the
    /// problem alone, so that sums are rounded the same way for any number of threads.
    pub(super) fn buffers(&self) -> Vec<Vec<Entry>> {
        let size = self.sizes().1;
        (0..parts(self.len(), 16 * size)).map(|_| room_for(size)).collect()
    }

    /// For the others' effects `v`, subtracts `B^-1 D0' W D1 v` from the first factor's `head`, which is zero if empty.
    /// Writes `D1' W (D0 head + D1 v)` to `out`, unless that is empty. Where `head` started at zero, it is `S v`.
    pub(super) fn multiply(
        &self,
        v: &[Lanes],
        mut head: &mut [Lanes],
        out: &mut [Lanes],
        buffers: &mut [Vec<Entry>],
    ) -> Result<()> {
        let (count, width, adding) = (buffers.len(), self.blocks[0].width, !out.is_empty());
        let parts = buffers.iter_mut().enumerate().map(|(part, entries)| {
            let levels = Self::part(&self.starts, part, count);
            (levels.clone(), head.split_off_mut(..levels.len() * width).unwrap_or_default(), entries)
        });
        threads::for_each(parts, 6 * self.len() * self.terms, |_, (levels, head, entries)| {
            entries.clear();
            vectorised!(entries.extend(v.iter().map(|&effect| Entry { effect, sum: Lanes::ZERO })));
            match (self.terms, self.values.is_empty()) {
                (1, true) => vectorised!(self.plain::<1>(levels, head, entries, adding)),
                (2, true) => vectorised!(self.plain::<2>(levels, head, entries, adding)),
                (3, true) => vectorised!(self.plain::<3>(levels, head, entries, adding)),
                _ => vectorised!(self.sloped(levels, head, entries, adding)),
            }
        })?;
        out.fill(Lanes::ZERO);
        for entries in buffers {
            vectorised!(out.iter_mut().zip(&*entries).for_each(|(out, entry)| *out += entry.sum));
        }
        Ok(())
    }

    /// [`Self::multiply`] for some levels, where there are `T` other factors and no slopes.
    #[inline(always)]
    fn plain<const T: usize>(&self, levels: Range<usize>, head: &mut [Lanes], entries: &mut [Entry], adding: bool) {
        const AHEAD: usize = 24;
        let all = self.places.as_chunks::<T>().0;
        let groups = self.starts[levels.start..=levels.end].windows(2).zip(&self.blocks[0].inverses[levels]);
        for (k, (ends, &inverse)) in groups.enumerate() {
            let rows = ends[0] as usize..ends[1] as usize;
            let (places, weights) = (&all[rows.clone()], self.weights.get(rows.clone()));
            let later = all.get(rows.start + AHEAD..rows.end + AHEAD).unwrap_or(places);
            let mut total = Lanes::ZERO;
            for (i, (places, later)) in places.iter().zip(later).enumerate() {
                prefetch(entries.as_ptr().wrapping_add(later[0] as usize).addr());
                let sum = Entry::effects(entries, places);
                total += weights.map_or(sum, |weights| sum * weights[i]);
            }
            let own = head.get(k).copied().unwrap_or_default() - total * inverse;
            head.get_mut(k).into_iter().for_each(|head| *head = own);
            for (i, places) in places.iter().enumerate().take(if adding { usize::MAX } else { 0 }) {
                let sum = Entry::effects(entries, places) + own;
                let sum = weights.map_or(sum, |weights| sum * weights[i]);
                places.iter().for_each(|&place| entries[place as usize].sum += sum);
            }
        }
    }

    /// The same for any factors.
    #[inline(always)]
    fn sloped(&self, levels: Range<usize>, head: &mut [Lanes], entries: &mut [Entry], adding: bool) {
        let width = self.blocks[0].width;
        let (mut totals, mut own) = (vec![Lanes::ZERO; width], vec![Lanes::ZERO; width]);
        for (k, level) in levels.enumerate() {
            let rows = self.starts[level] as usize..self.starts[level + 1] as usize;
            totals.fill(Lanes::ZERO);
            for row in rows.clone() {
                let sum = self.others(row).fold(Lanes::ZERO, |sum, (place, value)| sum + entries[place].effect * value)
                    * self.weight(row);
                totals.iter_mut().enumerate().for_each(|(j, total)| *total -= sum * self.value(row, j));
            }
            let own = head.get_mut(k * width..(k + 1) * width).unwrap_or_else(|| {
                own.fill(Lanes::ZERO);
                &mut own
            });
            self.blocks[0].solve(level, &totals, own);
            for row in rows.take(if adding { usize::MAX } else { 0 }) {
                let first = own.iter().enumerate().fold(Lanes::ZERO, |sum, (j, &own)| sum + own * self.value(row, j));
                let sum = self.others(row).fold(first, |sum, (place, value)| sum + entries[place].effect * value)
                    * self.weight(row);
                self.others(row).for_each(|(place, value)| entries[place].sum += sum * value);
            }
        }
    }

    /// A sorted row's effects outside the first factor, with what it multiplies them by.
    #[inline(always)]
    pub(super) fn others(&self, row: usize) -> impl Iterator<Item = (usize, f64)> + Clone {
        let places = self.places[row * self.terms..][..self.terms].iter().enumerate();
        places.map(move |(k, &place)| (place as usize, self.value(row, self.blocks[0].width + k)))
    }

    /// A sorted row's level of a factor other than the first.
    pub(super) fn level_in(&self, factor: usize) -> impl Fn(usize) -> usize {
        let (term, start, width) =
            (self.term(factor), self.range(factor).start as u32, self.shapes[factor].width() as u32);
        move |row| {
            let place = self.places[row * self.terms + term] - start;
            (if width == 1 { place } else { place / width }) as usize
        }
    }

    /// For each factor, the rank of its effects alone.
    pub fn ranks(&self) -> Vec<usize> {
        self.blocks.iter().map(|blocks| blocks.rank).collect()
    }
}

/// How many parts to divide `rows` into, where each part costs as much as `overhead` rows.
pub(super) fn parts(rows: usize, overhead: usize) -> usize {
    let most = (rows / overhead.max(1 << 14)).clamp(if rows > 1 << 16 { 2 } else { 1 }, 64);
    1 << most.ilog2()
}

/// For each level of a factor, the weighted products of what its effects are multiplied by.
fn squares(keys: Keys, factor: usize, rows: Rows, weights: Option<&[f64]>, counts: &[u32]) -> Vec<f64> {
    let (shape, width) = (keys.shapes[factor], keys.shapes[factor].width());
    if shape.slopes == 0 && weights.is_none() {
        return counts.iter().map(|&count| f64::from(count)).collect();
    }
    let (mut found, start) = (zeros(shape.len() * width), range_of(keys.shapes, factor).start);
    if let (0, Some(weights)) = (shape.slopes, weights) {
        keys.for_codes(factor, rows, |first, codes| {
            codes.iter().zip(&weights[first..]).for_each(|(&code, w)| found[code as usize] += w);
        });
        return found;
    }
    let (mut tile, ones) = (KeyTile::new(keys, factor..factor + 1), [1.0; TILE]);
    for number in 0..rows.tiles() {
        let (span, len) = rows.tile(number);
        tile.load(span, len);
        let weights = weights.map_or(&ones[..len], |weights| &weights[number * TILE..][..len]);
        for left in &tile.terms {
            for (k, right) in tile.terms.iter().enumerate() {
                let [a, b] = [left, right].map(|term| term.values.as_deref().unwrap_or(&ones));
                for (((&place, w), a), b) in left.places.iter().zip(weights).zip(a).zip(b) {
                    found[(place as usize - start) * width + k] += w * (a * b);
                }
            }
        }
    }
    found
}
