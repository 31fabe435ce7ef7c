//! The columns of `g:x` with `x` set to one, as exact combinations of earlier columns such as those of `g`.
//!
//! Where these exist, `x` can be centred within `g:x` without changing the model. Otherwise a slope on the year
//! for each of many levels would be nearly collinear with that level's intercept.

use nalgebra::{DMatrix, DVector};

/// Beyond this many cells, solving for each column would cost more than the fit.
const MOST_PROJECTED: usize = 32;

/// Sparse: pairs of a position and its value.
pub(crate) type Entries = Vec<(usize, f64)>;
/// Model columns, each with its margin.
pub(crate) type Margins = Vec<(usize, Entries)>;

/// For each model column in some cells' entries, its cells.
fn by_column(cells: &[Entries]) -> std::collections::BTreeMap<usize, Entries> {
    let mut columns = std::collections::BTreeMap::<_, Entries>::new();
    for (cell, entries) in cells.iter().enumerate() {
        entries.iter().for_each(|&(column, value)| columns.entry(column).or_default().push((cell, value)));
    }
    columns
}

/// Each column of `own` with its combination of the columns of `plain`, both given cell by cell; `None` unless
/// every column has one. Only earlier columns are used, unless `any_order`.
pub(super) fn margins(own: &[Entries], plain: &[Entries], any_order: bool) -> Option<Margins> {
    let candidates = by_column(plain);
    let express = |(column, target): (usize, Entries)| {
        let usable = candidates.range(..if any_order { usize::MAX } else { column });
        if let Some((&same, _)) = usable.clone().find(|(_, cells)| **cells == target) {
            return Some((column, vec![(same, 1.0)]));
        }
        // Treatment contrasts are triangular: each has a cell that no later one touches.
        let (mut rest, mut combination) = (vec![0.0; own.len()], vec![]);
        target.iter().for_each(|&(cell, value)| rest[cell] = value);
        for (&candidate, cells) in usable.clone() {
            let &(pivot, value) = cells.iter().min_by_key(|&&(cell, _)| plain[cell].len())?;
            let share = rest[pivot] / value;
            if share != 0.0 {
                cells.iter().for_each(|&(cell, value)| rest[cell] -= share * value);
                combination.push((candidate, share));
            }
        }
        if rest.iter().all(|&left| left == 0.0) {
            return Some((column, combination));
        }
        Some((column, by_projection(&usable.collect::<Vec<_>>(), &target, own.len())?))
    };
    by_column(own).into_iter().map(express).collect()
}

/// The same for other contrasts, where the shares are exact only up to their own rounding.
fn by_projection(candidates: &[(&usize, &Entries)], target: &Entries, cells: usize) -> Option<Entries> {
    if cells > MOST_PROJECTED || candidates.is_empty() || candidates.len() > cells {
        return None;
    }
    let dense = |entries: &Entries| {
        let mut values = DVector::zeros(cells);
        entries.iter().for_each(|&(cell, value)| values[cell] = value);
        values
    };
    let (x, target) = (DMatrix::from_columns(&Vec::from_iter(candidates.iter().map(|c| dense(c.1)))), dense(target));
    let cholesky = x.tr_mul(&x).cholesky()?;
    let mut shares = cholesky.solve(&x.tr_mul(&target));
    shares += cholesky.solve(&x.tr_mul(&(&target - &x * &shares)));
    let noise = 1e-13 * shares.amax();
    shares.apply(|share| *share = if share.abs() < noise { 0.0 } else { *share });
    let used = candidates.iter().map(|c| *c.0).zip(shares.iter().copied()).filter(|entry| entry.1 != 0.0);
    ((&target - x * &shares).amax() <= 1e-14 * target.amax()).then(|| used.collect())
}
