//! The columns of `g:x` with `x` set to one, as exact combinations of earlier columns such as those of `g`.
//!
//! Where these exist, `x` can be centred within `g:x` without changing the model. Otherwise a slope on the year
//! for each of many levels would be nearly collinear with that level's intercept.

/// Sparse: pairs of a position and its value.
pub(crate) type Entries = Vec<(usize, f64)>;

/// For each model column in some cells' entries, its cells.
fn by_column(cells: &[Entries]) -> std::collections::BTreeMap<usize, Entries> {
    let mut columns = std::collections::BTreeMap::<_, Entries>::new();
    for (cell, entries) in cells.iter().enumerate() {
        entries.iter().for_each(|&(column, value)| columns.entry(column).or_default().push((cell, value)));
    }
    columns
}

/// Each column of `own` with its combination of earlier columns of `plain`, both given cell by cell;
/// `None` unless every column has one.
pub(super) fn margins(own: &[Entries], plain: &[Entries]) -> Option<Vec<(usize, Entries)>> {
    let candidates = by_column(plain);
    let express = |(column, target): (usize, Entries)| {
        let earlier = candidates.range(..column);
        if let Some((&same, _)) = earlier.clone().find(|(_, cells)| **cells == target) {
            return Some((column, vec![(same, 1.0)]));
        }
        // Treatment contrasts are triangular: each has a cell that no later one touches.
        let (mut rest, mut combination) = (vec![0.0; own.len()], vec![]);
        target.into_iter().for_each(|(cell, value)| rest[cell] = value);
        for (&candidate, cells) in earlier {
            let &(pivot, value) = cells.iter().min_by_key(|&&(cell, _)| plain[cell].len())?;
            let share = rest[pivot] / value;
            if share != 0.0 {
                cells.iter().for_each(|&(cell, value)| rest[cell] -= share * value);
                combination.push((candidate, share));
            }
        }
        rest.iter().all(|&left| left == 0.0).then_some((column, combination))
    };
    by_column(own).into_iter().map(express).collect()
}
