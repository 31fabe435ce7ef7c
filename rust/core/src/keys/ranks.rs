//! What needs only part of a sort: a few order statistics, and the number of pairs that are out of order.

use super::CHUNK;
use crate::kernels::panel::TILE;
use crate::kernels::products::range;
use crate::runtime::simd::{prefetch_run, vectorised};
use crate::runtime::{ensure_memory, threads, zeros};
use crate::{Error, Result};

const BINS: usize = 1 << 12;

/// The values that sorting would put at `places`. A histogram finds their bins, and only those are sorted.
pub fn order_statistics(values: &[f64], places: &[usize]) -> Result<Vec<f64>> {
    let (chunks, cycles) = (values.len().div_ceil(CHUNK), 4 * values.len());
    let chunk = |k: usize| &values[k * CHUNK..values.len().min((k + 1) * CHUNK)];
    // The bins divide a sample's range, so that a few far values do not crowd the rest into one.
    let sample: Vec<_> = values.iter().step_by(values.len() / 512 + 1).copied().collect();
    let (low, high) = range(&sample);
    let scale = Some(BINS as f64 / (high - low)).filter(|scale| scale.is_normal()).unwrap_or(1.0);
    // Beside 2^52 a float's last bits are a whole number, which vector instructions can have without a conversion.
    let bin = move |value: f64| (((value - low) * scale).clamp(0.0, (BINS - 1) as f64) + (1u64 << 52) as f64).to_bits();
    let binned = |k: usize, visit: &mut dyn FnMut(&[f64], &[u16])| {
        let mut bins = [0; TILE];
        for run in chunk(k).chunks(TILE) {
            prefetch_run(run.as_ptr().addr() + 16 * TILE, TILE);
            vectorised!(bins.iter_mut().zip(run).for_each(|(out, &value)| *out = bin(value) as u16));
            visit(run, &bins[..run.len()]);
        }
    };
    let count = |k: usize| {
        let mut counts = [0; BINS];
        binned(k, &mut |_, bins| bins.iter().for_each(|&bin| counts[usize::from(bin) % BINS] += 1));
        Ok(counts)
    };
    let mut counts = vec![0; BINS];
    threads::fold(chunks, cycles, count, |own: [u32; BINS]| {
        counts.iter_mut().zip(own).for_each(|(count, own)| *count += own as usize);
    })?;
    // `before[b]` values are in earlier bins, and `skipped[b]` of them in bins that are not wanted.
    let before: Vec<_> = counts.iter().scan(0, |sum, count| Some(std::mem::replace(sum, *sum + count))).collect();
    let bin_of = |place: usize| before.partition_point(|&start| start <= place) - 1;
    let (mut wanted, mut skipped) = ([false; BINS], vec![0; BINS + 1]);
    places.iter().for_each(|&place| wanted[bin_of(place)] = true);
    (0..BINS).for_each(|b| skipped[b + 1] = skipped[b] + if wanted[b] { 0 } else { counts[b] });
    ensure_memory(2 * (values.len() - skipped[BINS]))?;
    let keep = |k: usize| {
        let (mut own, is_wanted) = (vec![], |bin: u16| wanted[usize::from(bin) % BINS]);
        binned(k, &mut |run, bins| own.extend(run.iter().zip(bins).filter(|row| is_wanted(*row.1)).map(|row| *row.0)));
        Ok(own)
    };
    let mut kept = vec![];
    threads::fold(chunks, cycles, keep, |own| kept.extend(own))?;
    kept.sort_unstable_by(f64::total_cmp);
    let found = places.iter().map(|&place| kept.get(place - skipped[bin_of(place)]).copied());
    found.collect::<Option<_>>().ok_or(Error::Shape("a place is beyond the values"))
}

/// How many pairs of `ranks` are in descending order. None is above `largest`.
///
/// A tree has a level for each hexadecimal digit of a rank. For each digit, a node counts the earlier ranks that
/// share its higher digits and have a greater one there.
pub fn inversions(ranks: &[i64], largest: usize) -> Result<u64> {
    if ranks.len() > i32::MAX as usize {
        return Err(Error::Shape("there can be at most 2^31 - 1 pairs"));
    }
    let (levels, mut total) = ((largest.max(1).ilog2() / 4 + 1) as usize, 0);
    let below: [[u32; 16]; 16] = std::array::from_fn(|digit| std::array::from_fn(|k| u32::from(k < digit)));
    ensure_memory(largest)?;
    let count = |level: usize| {
        let mut nodes = zeros::<[u32; 16]>((largest >> (4 * level) >> 4) + 1);
        Ok(vectorised!(ranks.iter().fold(0, |sum, &rank| {
            let place = (rank as usize).min(largest) >> (4 * level);
            let node = &mut nodes[place / 16];
            *node = std::array::from_fn(|k| node[k] + below[place % 16][k]);
            sum + u64::from(node[place % 16])
        })))
    };
    threads::fold(levels, 6 * levels * ranks.len(), count, |own| total += own)?;
    Ok(total)
}
