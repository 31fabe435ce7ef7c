//! A few numbers that describe a long column, or each group of its rows.

use crate::design::{Column, Span};
use crate::groups::Groups;
use crate::kernels::panel::TILE;
use crate::kernels::products::{lane_sum, range, sum};
use crate::runtime::simd::vectorised;
use crate::runtime::{ensure_memory, threads, zeros};
use crate::{Error, Result};

const STEP: usize = 4 * TILE;
const CHUNK: usize = 64 * STEP;

/// Summarises runs of the columns' rows in parallel, and merges the summaries in order.
fn summarised<T: Copy + Send + Sync, const N: usize>(
    columns: [Column; N],
    empty: T,
    summarise: impl Fn([&[f64]; N]) -> T + Sync,
    merge: impl Fn(T, T) -> T + Sync,
) -> Result<T> {
    let (n, mut total) = (columns[0].len(), empty);
    if columns.iter().any(|column| column.len() != n) {
        return Err(Error::Shape("the columns differ in length"));
    }
    let work = |chunk: usize| {
        let mut runs = [[0.0; STEP]; N];
        Ok((chunk * CHUNK..n.min((chunk + 1) * CHUNK)).step_by(STEP).fold(empty, |total, first| {
            let len = STEP.min(n - first);
            columns.iter().zip(&mut runs).for_each(|(column, run)| column.read(Span::From(first), &mut run[..len]));
            merge(total, summarise(runs.each_ref().map(|run| &run[..len])))
        }))
    };
    threads::fold(n.div_ceil(CHUNK), 2 * N * n, work, |own| total = merge(total, own))?;
    Ok(total)
}

pub fn dot(a: Column, b: Column) -> Result<f64> {
    summarised([a, b], 0.0, |runs| vectorised!(lane_sum(runs, |[a, b]| a * b)), |a, b| a + b)
}

/// The least and the greatest of the finite values, and whether those are all the values.
pub fn extent(column: Column) -> Result<(f64, f64, bool)> {
    let empty = (f64::INFINITY, f64::NEG_INFINITY, true);
    let merge = |a: (f64, f64, bool), b: (f64, f64, bool)| (a.0.min(b.0), a.1.max(b.1), a.2 && b.2);
    let of_run = |[run]: [&[f64]; 1]| {
        if sum(run).is_finite() {
            let (low, high) = range(run);
            return (low, high, true);
        }
        run.iter().map(|&x| if x.is_finite() { (x, x, true) } else { (empty.0, empty.1, false) }).fold(empty, merge)
    };
    summarised([column], empty, of_run, merge)
}

#[derive(Clone, Copy)]
pub enum Centre {
    Mean,
    Median,
}

/// Writes three numbers for each group: one of its values, its mean less that, and the root of its sum of squares
/// about the mean. With a `centre`, they are those of the values' distances from their group's centre.
///
/// About one of its own values, a constant group has no spread at all, and a far origin costs no digits.
pub fn moments(groups: &Groups, values: &[f64], centre: Option<Centre>, out: &mut [f64]) -> Result<()> {
    ensure_memory(values.len())?;
    let mut ordered = zeros(values.len());
    let parts = groups.arrange(values, &mut ordered)?.zip(out.as_chunks_mut::<3>().0);
    threads::for_each(parts.filter(|(own, _)| !own.is_empty()), 10 * values.len(), |_, (own, out)| {
        if let Some(centre) = centre {
            let unit = standardise(own).1;
            let middle = match centre {
                Centre::Mean => mean(own),
                Centre::Median => median(own),
            };
            vectorised!(own.iter_mut().for_each(|value| *value = (*value - middle).abs() * unit));
        }
        let ((origin, unit), mean) = (standardise(own), mean(own));
        *out = [origin, mean * unit, vectorised!(lane_sum([own], |[x]| (x - mean) * (x - mean))).sqrt() * unit];
    })
}

/// Takes the first value from them all, and divides them by a power of two near the largest. Returns those two.
fn standardise(values: &mut [f64]) -> (f64, f64) {
    let (origin, (low, high)) = (values[0], range(values));
    let power = libm::ilogb((high - origin).max(origin - low)).clamp(-1000, 1000);
    let scale = libm::ldexp(1.0, -power);
    vectorised!(values.iter_mut().for_each(|value| *value = (*value - origin) * scale));
    (origin, libm::ldexp(1.0, power))
}

fn mean(values: &[f64]) -> f64 {
    let rough = sum(values) / values.len() as f64;
    rough + vectorised!(lane_sum([values], |[x]| x - rough)) / values.len() as f64
}

fn median(values: &mut [f64]) -> f64 {
    let len = values.len();
    let (below, &mut above, _) = values.select_nth_unstable_by(len / 2, f64::total_cmp);
    if len % 2 == 1 { above } else { (range(below).1 + above) / 2.0 }
}
