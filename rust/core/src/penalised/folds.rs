//! Which fold each row is held out in.

/// Stands for the fold of the fit that holds out no row.
pub(super) const NO_FOLD: u32 = u32::MAX;

/// The finaliser of SplitMix64 (Steele, Lea and Flood, 2014).
fn mix(state: u64) -> u64 {
    let z = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// The folds of `count` rows from the `first` on. Each run of `folds` rows is dealt out in a random order, so the
/// folds are of equal size, and a batch finds its rows' folds without knowing how many rows follow.
pub fn random_folds(folds: usize, seed: u64, first: usize, count: usize) -> Vec<u32> {
    let (folds, seed) = (folds.max(1), mix(seed));
    let (start, end) = (first - first % folds, (first + count).next_multiple_of(folds));
    let mut dealt = vec![0; end - start];
    for (run, order) in dealt.chunks_mut(folds).enumerate() {
        for k in 0..folds {
            let random = mix(seed.wrapping_add(((start + run * folds + k) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)));
            let place = (((random >> 32) * (k as u64 + 1)) >> 32) as usize;
            order[k] = order[place];
            order[place] = k as u32;
        }
    }
    dealt[first - start..][..count].to_vec()
}

/// For each part, the sum of all the others; and last, of them all. Taking a part from the total instead would
/// leave its rounding behind, which may dwarf the others.
pub(super) fn without_each(parts: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let add = |total: &mut [f64], part: &[f64]| total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
    let (mut sums, mut running) = (vec![], vec![0.0; parts[0].len()]);
    for part in parts {
        sums.push(running.clone());
        add(&mut running, part);
    }
    let mut later = vec![0.0; running.len()];
    for (sum, part) in sums.iter_mut().zip(parts).rev() {
        add(sum, &later);
        add(&mut later, part);
    }
    sums.push(running);
    sums
}
