//! Every group is handed its own rows, in order, however they lie in the table.

use linmod_core::design::{Coding, Column, Layout, Part, Table};
use linmod_core::groups::{Groups, Selection};
use linmod_core::pass::Source;
use linmod_core::rowwise::Centred;
use linmod_core::runtime::threads;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Every `step`th group is wanted. The model matrix holds `row + j / 64` in column `j`, and last whether the row is odd.
fn check(codes: &[i64], count: usize, step: usize, numerics: usize, with_factor: bool) {
    let len = codes.len();
    let columns: Vec<Vec<f64>> =
        (0..numerics).map(|j| (0..len).map(|row| row as f64 + j as f64 / 64.0).collect()).collect();
    let odd: Vec<u32> = (0..len).map(|row| row as u32 % 2).collect();
    let mut table = Table { len, numerics: columns.iter().map(|x| Column::floats(x)).collect(), ..Table::default() };
    let mut terms = vec![vec![Part::Numeric((0..numerics).collect())]];
    if with_factor {
        table.codes.push(Column::codes(&odd));
        terms.push(vec![Part::Factor { factor: 0, levels: 2, coding: Coding::Treatment(0) }]);
    }
    let stored: Vec<_> = codes.iter().map(|&code| code as u32).collect();
    let (layout, groups) = (Layout::new(&terms).unwrap(), Groups::new(Column::codes(&stored), count).unwrap());
    let matrix = |_, source: Source| {
        let rows = source.rows();
        let mut by_row = vec![f64::NAN; rows.count() * layout.width()];
        Centred::new(&layout, None)?.matrix(rows, &mut by_row)?;
        Ok(by_row)
    };
    let (wanted, mut found, mut filled) = (Vec::from_iter((0..count).step_by(step)), vec![], vec![0.0; len]);
    let selection = Selection::new(&groups, &layout, &table, &wanted).unwrap();
    selection.fold(matrix, |k, matrix| found.push((wanted[k], matrix.unwrap()))).unwrap();
    let first: Vec<_> = (0..layout.width()).map(|j| f64::from(j == 0)).collect();
    selection.fill(&mut filled, |_, rows, out| Centred::new(&layout, None)?.multiply(rows, &first, out)).unwrap();

    let mut expected: Vec<_> = (0..count).map(|group| (group, vec![])).collect();
    let mut rows = vec![vec![]; count];
    for (row, &code) in codes.iter().enumerate().filter(|(_, code)| (0..count as i64).contains(code)) {
        let values = columns.iter().map(|x| x[row]).chain(with_factor.then(|| f64::from(odd[row])));
        expected[code as usize].1.extend(values);
        rows[code as usize].push(row as i64);
    }
    assert!(found.into_iter().eq(expected.into_iter().step_by(step)));
    for (row, (value, &code)) in filled.into_iter().zip(codes).enumerate() {
        assert!(if wanted.binary_search(&(code as usize)).is_ok() { value == row as f64 } else { value.is_nan() });
    }
    assert!((0..count).all(|group| groups.rows(group) == rows[group] && groups.size(group) == rows[group].len()));
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Runs of any length give sorted, shuffled, empty and dominant groups, and rows that are in none.
    #[test]
    fn each_group_gets_its_rows(
        runs in prop::collection::vec((-1..9i64, prop_oneof![1..3usize, 1..300usize]), 0..30),
        count in 0..9usize,
        step in 1..4usize,
        numerics in 1..40usize,
        with_factor: bool,
    ) {
        let codes: Vec<_> = runs.into_iter().flat_map(|(code, len)| std::iter::repeat_n(code, len)).collect();
        check(&codes, count, step, numerics, with_factor);
    }
}

#[test]
fn a_long_table_is_sorted_and_copied_by_several_threads() {
    threads::set_count(3);
    let codes: Vec<_> = (0..700_001i64).map(|row| row * row % 1009 - 1).collect();
    check(&codes, 1000, 1, 5, true);
}
