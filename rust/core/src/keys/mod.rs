//! Numbering the distinct values of a column of integers or text, in ascending order.
//!
//! Each function writes every row's number to `codes`.

mod hashed;
mod ranks;
mod text;

use crate::design::{Column, Span};
use crate::kernels::panel::TILE;
use crate::runtime::simd::vectorised;
use crate::runtime::{ensure_memory, threads};
use crate::{Error, Result};
use hashed::{Keys, Signature};
pub use ranks::{inversions, order_statistics};
use std::cmp::Ordering;
pub use text::{Chunk, Places};

const CHUNK: usize = 1 << 16;

fn check(len: usize, codes: &[i32]) -> Result<()> {
    let fits = len == codes.len() && len < i32::MAX as usize;
    fits.then_some(()).ok_or(Error::Shape("a column of keys can have at most 2^31 - 2 rows"))
}

/// Text is in the order of its code points, and a missing one is -1. Returns a row that holds each value.
pub fn number_text(chunks: &[Chunk], codes: &mut [i32]) -> Result<Vec<i64>> {
    check(chunks.iter().map(|chunk| chunk.len).sum(), codes)?;
    hashed::number(&text::Texts::new(chunks), codes, |_, row| i64::from(row))
}

/// Integers from a short range index a table, and others are hashed. Returns the distinct values.
pub fn number_integers(values: Column, codes: &mut [i32]) -> Result<Vec<i64>> {
    let n = values.len();
    check(n, codes)?;
    let (mut low, mut high) = (i64::MAX, i64::MIN);
    let ends = |chunk: usize| {
        let (mut tile, mut ends) = ([0; TILE], (i64::MAX, i64::MIN));
        for first in (chunk * CHUNK..n.min((chunk + 1) * CHUNK)).step_by(TILE) {
            let tile = &mut tile[..TILE.min(n - first)];
            values.read_integers(Span::From(first), tile);
            ends = vectorised!(tile.iter().fold(ends, |(low, high), &value| (low.min(value), high.max(value))));
        }
        Ok(ends)
    };
    threads::fold(n.div_ceil(CHUNK), 2 * n, ends, |ends| (low, high) = (low.min(ends.0), high.max(ends.1)))?;
    let last = high.abs_diff(low);
    if last >= (4 * n as u64).min(i32::MAX as u64) {
        return hashed::number(&values, codes, |signature, _| signature[0] as i64);
    }
    // Each part marks the values that it holds. Together the marks take no more room than the codes.
    let range = last as usize + 1;
    ensure_memory(n + 2 * range)?;
    let size = n.div_ceil(threads::count()).max(range / 4).max(CHUNK);
    let mut marks = vec![vec![false; range]; n.div_ceil(size)];
    threads::for_each(codes.chunks_mut(size).zip(&mut marks), 3 * n, |part, (codes, marks)| {
        let (mut tile, marks) = ([0; TILE], &mut marks[..]);
        for (codes, first) in codes.chunks_mut(TILE).zip((part * size..).step_by(TILE)) {
            values.read_integers(Span::From(first), &mut tile[..codes.len()]);
            let place = |value: i64| (value.wrapping_sub(low) as u32).min(last as u32) as i32;
            vectorised!(codes.iter_mut().zip(&tile).for_each(|(code, &value)| *code = place(value)));
            codes.iter().for_each(|&code| marks[code as usize] = true);
        }
    })?;
    let mut held = marks.pop().unwrap_or_default();
    marks.iter().for_each(|marks| held.iter_mut().zip(marks).for_each(|(held, mark)| *held |= mark));
    let (mut distinct, mut count) = (vec![0; range.min(n) + 1], 0);
    let number = |(place, held): (usize, bool)| {
        let number = count;
        (distinct[number], count) = (low + place as i64, count + usize::from(held));
        number as i32
    };
    let numbers: Vec<_> = held.into_iter().enumerate().map(number).collect();
    distinct.truncate(count);
    if count < range {
        threads::for_each(codes.chunks_mut(CHUNK), 2 * n, |_, codes| renumber(codes, &numbers))?;
    }
    Ok(distinct)
}

fn renumber(codes: &mut [i32], numbers: &[i32]) {
    codes.iter_mut().for_each(|code| *code = numbers[*code as usize]);
}

impl Keys for Column<'_> {
    fn signatures(&self, first: usize, out: &mut [Signature]) {
        let mut tile = [0; TILE];
        self.read_integers(Span::From(first), &mut tile[..out.len()]);
        out.iter_mut().zip(tile).for_each(|(out, value)| *out = [value as u64, 0]);
    }

    fn compare(&self, a: (Signature, u32), b: (Signature, u32)) -> Ordering {
        (a.0[0] as i64).cmp(&(b.0[0] as i64))
    }
}
