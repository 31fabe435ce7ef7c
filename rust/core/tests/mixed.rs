//! The mixed models' blocked algebra against the same formulas on dense matrices.

use linmod_core::mixed::linear::Likelihood;
use linmod_core::mixed::search::{Criterion, Point};
use linmod_core::mixed::system::{Grouping, Products, RowPattern, Structure};
use linmod_core::{DMatrix, DVector};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// A value in -1..1 that looks random.
fn noise(seed: u64, a: usize, b: usize) -> f64 {
    ((seed % 1000) as f64 + 12.9898 * a as f64 + 78.233 * b as f64).sin().mul_add(4375.85453, 1.0).sin()
}

/// Each factor has a number of levels and of effects, and either crosses the first or contains it.
fn groupings(rows: usize, factors: &[(usize, usize, bool)], seed: u64) -> Vec<Grouping<'static>> {
    let level = |f: usize, row: usize| (1e6 * noise(seed, row, f).abs()) as usize % factors[f].0;
    let grouping = |(f, &(levels, width, contains)): (usize, &(usize, usize, bool))| {
        let codes = (0..rows).map(|row| if contains { level(0, row) % levels } else { level(f, row) } as u32);
        let column = |j| (j > 0).then(|| (0..rows).map(|row| noise(seed, row, 10 * f + j + 5)).collect());
        Grouping { levels, codes: codes.collect(), columns: (0..width).map(column).collect() }
    };
    factors.iter().enumerate().map(grouping).collect()
}

/// A factor's columns of `Z` for each of its effects.
fn indicators(grouping: &Grouping) -> Vec<DMatrix<f64>> {
    let value = |j: usize, row: usize| grouping.columns[j].as_ref().map_or(1.0, |column| column[row]);
    let entry = |j, row: usize, level| f64::from(grouping.codes[row] as usize == level) * value(j, row);
    let matrix = |j| DMatrix::from_fn(grouping.codes.len(), grouping.levels, |row, level| entry(j, row, level));
    (0..grouping.columns.len()).map(matrix).collect()
}

fn check(rows: usize, factors: &[(usize, usize, bool)], seed: u64, reml: bool) {
    let (pattern, pairs) = RowPattern::new(groupings(rows, factors, seed)).unwrap();
    let u = DMatrix::from_fn(rows, 3, |row, j| if j == 0 { 1.0 } else { noise(seed, row, 100 + j) });
    let products = Products {
        blocks: pattern.blocks(&pairs, None).unwrap(),
        structure: Structure::new(pattern.shapes.clone(), pairs),
        border: pattern.products(None, &u.as_slice().chunks(rows).collect::<Vec<_>>()).unwrap(),
        totals: u.tr_mul(&u),
        count: rows,
    };
    let root =
        |(f, &(_, k, _)): (usize, &(usize, usize, bool))| DMatrix::from_fn(k, k, |i, j| noise(seed, i + 7 * f, j));
    let roots: Vec<_> = factors.iter().enumerate().map(root).collect();
    let point = Point::new(&pattern.shapes, roots.clone(), DVector::zeros(0)).unwrap();
    let mut likelihood = Likelihood::new(&products, reml).unwrap();
    let (value, state) = likelihood.value(&point).unwrap().unwrap();
    let gradient = point.gradient(&likelihood.slope(&point, &state).unwrap());

    let z: Vec<_> = pattern.groupings.iter().map(indicators).collect();
    let mut v = DMatrix::identity(rows, rows);
    for (z, root) in z.iter().zip(&roots) {
        let g = root * root.transpose();
        (0..g.len()).for_each(|e| v += &z[e % z.len()] * z[e / z.len()].transpose() * g[e]);
    }
    let (x, y, factor) = (u.columns(0, 2), u.column(2), v.cholesky().unwrap());
    let (precision, df) = (factor.inverse(), (rows - 2 * usize::from(reml)) as f64);
    let information = x.transpose() * &precision * x;
    let projection =
        &precision - &precision * x * information.clone().try_inverse().unwrap() * x.transpose() * &precision;
    let (left, restriction) = (&projection * y, f64::from(reml) * information.determinant().ln());
    let variance = y.dot(&left) / df;
    let expected = factor.ln_determinant() + restriction + df * (1.0 + (std::f64::consts::TAU * variance).ln());
    assert!((value - expected).abs() < 1e-9, "{value} against {expected}");

    let middle = if reml { &projection } else { &precision } - &left * left.transpose() / variance;
    for (z, found) in z.iter().zip(&gradient) {
        let expected = DMatrix::from_fn(z.len(), z.len(), |i, j| z[i].dot(&(&middle * &z[j])));
        assert!((found - &expected).amax() < 1e-7, "{found} against {expected}");
    }
}

proptest! {
    #![proptest_config(Config { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_criterion_and_its_gradient_are_those_of_the_dense_covariance(
        rows in 10..70usize,
        factors in prop::collection::vec((2..40usize, 1..4usize, any::<bool>()), 1..4),
        seed in any::<u64>(),
        reml in any::<bool>(),
    ) {
        check(rows, &factors, seed, reml);
    }
}

#[test]
fn so_they_are_when_a_dense_part_spans_several_panels() {
    check(420, &[(300, 1, false), (150, 2, false)], 1, true);
    check(420, &[(6, 2, false), (70, 2, false)], 2, false);
}
