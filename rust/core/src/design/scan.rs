//! One look at raw columns before a fit: missing rows, infinities, level counts and a checksum.

use super::Column;
use super::checksum::{Checksum, KEYS};
use super::column::Span;
use crate::kernels::panel::{Panel, TILE};
use crate::runtime::simd::{prefetch_run, vectorised};
use crate::runtime::{ensure_memory, threads};
use crate::{Error, Result};
use std::ops::Range;

const CHUNK: usize = 1 << 15;

#[derive(Default)]
pub struct Scan {
    /// The kept rows that have no missing value; `None` when that is every row.
    pub rows: Option<Vec<i64>>,
    /// The numeric column and row of the first infinity in those rows.
    pub infinite: Option<(usize, usize)>,
    /// For each factor, how many of those rows hold each level.
    pub counts: Vec<Vec<usize>>,
    pub digest: u64,
}

/// The checksum of whole tiles, and whether all values are finite. Meanwhile it prefetches as many bytes from `ahead`.
fn digest(values: &[f64], place: usize, ahead: usize) -> (u64, bool) {
    let (mut total, mut all_finite) = (0u64, true);
    vectorised! {
        for (first, tile) in (0..).step_by(TILE).zip(values.chunks(TILE)) {
            prefetch_run(ahead.wrapping_add(8 * first), tile.len());
            let mut checksum = Checksum::default();
            for (&value, &key) in tile.iter().zip(&KEYS) {
                checksum.add(value, key);
            }
            let (own, finite) = checksum.finish(place.wrapping_add(first));
            (total, all_finite) = (total.wrapping_add(own), all_finite & finite);
        }
    }
    (total, all_finite)
}

struct Columns<'a> {
    len: usize,
    numerics: &'a [Column<'a>],
    factors: &'a [(Column<'a>, usize)],
    keep: Option<&'a [bool]>,
}

impl Columns<'_> {
    fn scan(&self, range: Range<usize>) -> Scan {
        // Long runs suit the processor's own prefetching; short ones keep a row-major array in cache.
        let row_major = self.numerics.last().is_some_and(Column::is_strided);
        let step = if row_major { TILE } else { 8 * TILE }.min(range.len().max(1));
        let counts = self.factors.iter().map(|&(_, levels)| vec![0; levels + 1]).collect();
        let mut scan = Scan { counts, ..Scan::default() };
        let (mut panel, mut codes) =
            (Panel::new(step, if row_major { 4 } else { 1 }), vec![0; step * self.factors.len()]);
        let mut usable = self.keep.map_or_else(|| vec![true; range.len()], |keep| keep[range.clone()].to_vec());
        for (usable, first) in usable.chunks_mut(step).zip(range.clone().step_by(step)) {
            let (span, len) = (Span::From(first), usable.len());
            // The sum of the sizes of each row's values: NaN if one is missing, else infinite if one is.
            let mut missing = vec![];
            let mut ready = 0..0;
            for (j, column) in self.numerics.iter().enumerate() {
                if !ready.contains(&j) {
                    let four =
                        self.numerics[j..].first_chunk().filter(|four| row_major && Column::are_neighbours(four));
                    ready = j..j + four.map_or(1, |four| four.len());
                    match four {
                        Some(four) => Column::read_neighbours(
                            four,
                            span,
                            [(0.0, 1.0); 4],
                            panel.split().map(|out| &mut out[..len]),
                        ),
                        None => column.read(span, &mut panel.column_mut(0)[..len]),
                    }
                }
                let values = &panel.column(j - ready.start)[..len];
                let next = self.numerics.get(j + 1).filter(|_| !row_major);
                let ahead = next.map_or_else(
                    || self.numerics[j * usize::from(row_major)].ahead(first + step, j * step),
                    |next| next.ahead(first, 0),
                );
                let (hash, finite) = digest(values, j * self.len + first, ahead);
                scan.digest = scan.digest.wrapping_add(hash);
                if !finite {
                    missing.resize(values.len(), 0.0);
                    vectorised!(missing.iter_mut().zip(values).for_each(|(missing, value)| *missing += value.abs()));
                }
            }
            let values = &mut panel.column_mut(0)[..len];
            usable.iter_mut().zip(&missing).for_each(|(usable, sum): (_, &f64)| *usable &= !sum.is_nan());
            for (j, ((column, levels), codes)) in self.factors.iter().zip(codes.chunks_mut(step)).enumerate() {
                let (levels, codes) = (*levels as u32, &mut codes[..usable.len()]);
                column.read_codes(span, levels, codes);
                vectorised! {
                    for ((usable, value), &code) in usable.iter_mut().zip(values.iter_mut()).zip(&*codes) {
                        *usable &= code < levels;
                        *value = f64::from(code as i32);
                    }
                }
                scan.digest =
                    scan.digest.wrapping_add(digest(values, !(j * self.len + first), column.ahead(first + step, 0)).0);
            }
            for (counts, codes) in scan.counts.iter_mut().zip(codes.chunks(step)) {
                usable.iter().zip(codes).for_each(|(&usable, &code)| counts[code as usize] += usize::from(usable));
            }
            if scan.infinite.is_none()
                && vectorised!(missing.iter().fold(false, |any, &sum| any | (sum == f64::INFINITY)))
            {
                for (j, column) in self.numerics.iter().enumerate() {
                    column.read(span, values);
                    let found = values.iter().zip(&*usable).position(|(value, &usable)| usable && value.is_infinite());
                    let candidates = scan.infinite.into_iter().chain(found.map(|i| (j, first + i)));
                    scan.infinite = candidates.min_by_key(|&(_, row)| row);
                }
            }
        }
        if !usable.iter().fold(true, |all, usable| all & usable) {
            let (mut rows, mut kept) = (vec![0; usable.len()], 0);
            for (row, usable) in range.zip(usable) {
                rows[kept] = row as i64;
                kept += usize::from(usable);
            }
            rows.truncate(kept);
            scan.rows = Some(rows);
        }
        scan
    }
}

/// `factors` pairs codes with their level count. Rows where `keep` is false are left out.
pub fn scan(len: usize, numerics: &[Column], factors: &[(Column, usize)], keep: Option<&[bool]>) -> Result<Scan> {
    let lengths = numerics.iter().chain(factors.iter().map(|f| &f.0)).map(Column::len);
    if lengths.chain(keep.map(<[bool]>::len)).any(|other| other != len) {
        return Err(Error::Shape("the columns differ in length"));
    }
    let levels = factors.iter().fold(0usize, |sum, factor| sum.saturating_add(factor.1));
    ensure_memory(levels.saturating_mul(4).saturating_add(len))?;
    let columns = Columns { len, numerics, factors, keep };
    let size = (CHUNK * 32 / numerics.len().max(32)).max(4 * levels).max(1).next_multiple_of(TILE);
    let mut total = Scan { counts: factors.iter().map(|f| vec![0; f.1]).collect(), ..Scan::default() };
    let merge = |(range, part): (Range<usize>, Scan)| {
        if part.rows.is_some() && total.rows.is_none() {
            total.rows.insert(Vec::with_capacity(len)).extend(0..range.start as i64);
        }
        match (&mut total.rows, part.rows) {
            (Some(rows), Some(more)) => rows.extend(more),
            (Some(rows), None) => rows.extend(range.start as i64..range.end as i64),
            (None, _) => {}
        }
        for (total, part) in total.counts.iter_mut().zip(part.counts) {
            total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
        }
        total.infinite = total.infinite.or(part.infinite);
        total.digest = total.digest.wrapping_add(part.digest);
    };
    let work = |chunk: usize| {
        let range = chunk * size..len.min((chunk + 1) * size);
        Ok((range.clone(), columns.scan(range)))
    };
    threads::fold(len.div_ceil(size), len * (2 * numerics.len() + 4 * factors.len()), work, merge)?;
    Ok(total)
}

/// Whether every value of a column is one.
pub fn is_all_ones(column: Column) -> Result<bool> {
    let chunk = |chunk: usize| {
        let mut values = vec![0.0; CHUNK.min(column.len() - chunk * CHUNK)];
        column.read(Span::From(chunk * CHUNK), &mut values);
        Ok(vectorised!(values.iter().fold(true, |all, &value| all & (value == 1.0))))
    };
    let mut all = true;
    threads::fold(column.len().div_ceil(CHUNK), 4 * column.len(), chunk, |ones| all &= ones)?;
    Ok(all)
}
