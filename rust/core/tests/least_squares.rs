//! The engine against nalgebra's dense factorisations, on seeded random designs.

use linmod_core::design::{Coding, Column, Layout, Part, Table};
use linmod_core::glm::{self, Family, Link, Model, Options, Status};
use linmod_core::pass::{Partial, Pass, Remote, Source};
use linmod_core::rowwise::Centred;
use linmod_core::{DMatrix, DVector, lm, sums_of_squares};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// `y ~ x + g + x:g + z`, where `g` has `levels` levels.
struct Problem {
    layout: Layout,
    x: Vec<f64>,
    z: Vec<f64>,
    g: Vec<u32>,
    y: Vec<f64>,
    weights: Vec<f64>,
}

impl Problem {
    fn new(rows: usize, levels: usize, seed: u16) -> Self {
        let noise = |stream: f64| -> Vec<f64> {
            (0..rows).map(|i| ((i as f64 * stream + f64::from(seed)).sin() * 43758.5453).fract().abs()).collect()
        };
        let factor = || Part::Factor { factor: 0, levels, coding: Coding::Treatment(0) };
        let numeric = |column| Part::Numeric(vec![column]);
        let terms = [vec![], vec![numeric(0)], vec![factor()], vec![numeric(0), factor()], vec![numeric(1)]];
        Self {
            layout: Layout::new(&terms).unwrap(),
            x: noise(1.1),
            z: noise(2.3).iter().map(|z| 100.0 + 7.0 * z).collect(),
            g: (0..rows).map(|i| (i % levels) as u32).collect(),
            y: noise(3.7).iter().map(|y| 1.0 + (6.0 * y).floor()).collect(),
            weights: noise(5.9).iter().map(|w| 0.5 + w).collect(),
        }
    }

    fn table(&self) -> Table<'_> {
        Table {
            len: self.y.len(),
            numerics: vec![Column::floats(&self.x), Column::floats(&self.z)],
            codes: vec![Column::codes(&self.g)],
            response: Some(Column::floats(&self.y)),
            weights: Some(Column::floats(&self.weights)),
            ..Table::default()
        }
    }

    /// The model matrix, written out independently of the engine.
    fn matrix(&self) -> DMatrix<f64> {
        let contrasts = (self.layout.width() - 3) / 2;
        DMatrix::from_fn(self.y.len(), self.layout.width(), |i, j| match j {
            0 => 1.0,
            1 => self.x[i],
            _ if j < 2 + contrasts => f64::from(self.g[i] as usize == j - 1),
            _ if j < 2 + 2 * contrasts => self.x[i] * f64::from(self.g[i] as usize == j - 1 - contrasts),
            _ => self.z[i],
        })
    }
}

fn problems() -> impl Strategy<Value = Problem> {
    (2..12usize, 0..700usize, any::<u16>())
        .prop_map(|(levels, extra, seed)| Problem::new(8 * levels + extra, levels, seed))
}

impl std::fmt::Debug for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} rows, {} columns", self.y.len(), self.layout.width())
    }
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn tiles_hold_the_model_matrix(problem in problems()) {
        let (table, expected) = (problem.table(), problem.matrix().transpose());
        let mut by_row = vec![f64::NAN; expected.len()];
        Centred::new(&problem.layout, None).unwrap().matrix(table.rows(None), &mut by_row).unwrap();
        prop_assert_eq!(by_row.as_slice(), expected.as_slice());
    }

    #[test]
    fn a_fit_and_its_sums_of_squares_agree_with_householder_qr(problem in problems()) {
        let (table, p) = (problem.table(), problem.layout.width());
        let roots = DMatrix::from_diagonal(&DVector::from_vec(problem.weights.clone()).map(f64::sqrt));
        let (x, y) = (&roots * problem.matrix(), &roots * DVector::from_vec(problem.y.clone()));
        let (q, r) = x.clone().qr().unpack();
        let (effects, inverse) = (q.tr_mul(&y), r.try_inverse().unwrap());
        let coef = &inverse * &effects;

        let fit = lm::fit(Source::new(&problem.layout, table.rows(None), None)).unwrap();
        prop_assert!((fit.residual_norm / (y - x * &coef).norm() - 1.0).abs() < 1e-12);
        for j in 0..p {
            let se = inverse.row(j).norm();
            prop_assert!((fit.solution.unit_se[j] / se - 1.0).abs() < 1e-10);
            prop_assert!((fit.solution.coef[j] - coef[j]).abs() < 1e-10 * se);
        }
        // Entered last, a column explains its squared t statistic.
        let order = [[0].into_iter().chain(2..p).collect(), vec![1]];
        let found = sums_of_squares::sequential(fit.solution.factor.transpose().as_slice(), p + 1, &order, 0.0).unwrap();
        prop_assert_eq!(found.df, [p - 1, 1]);
        prop_assert!((found.sums[1] - (coef[1] / inverse.row(1).norm()).powi(2)).abs() < 1e-9);
    }

    #[test]
    fn a_glm_in_batches_solves_the_score_equations(problem in problems(), size in 1..300usize) {
        let (table, rows) = (problem.table(), (0..problem.y.len() as i64).collect::<Vec<_>>());
        let fold = |pass: &Pass| {
            let merge = |mut total: Partial, part: Partial| {
                total.merge(&part);
                total
            };
            Ok(rows.chunks(size).map(|rows| pass.fold(&problem.layout, table.rows(Some(rows.into()))).unwrap()).reduce(merge).unwrap())
        };
        let source = Source::new(&problem.layout, table.rows(Some(rows[..3].into())), Some(Remote { count: rows.len(), fold: &fold }));
        let model = Model { family: Family::Poisson, link: Link::Log };
        let options = Options { model, estimate_theta: false, known_dispersion: true, firth: false, start: None, most_iterations: 50 };
        let fit = glm::fit(source, &options).unwrap();

        let (x, y) = (problem.matrix(), DVector::from_vec(problem.y.clone()));
        let residuals = y - (&x * DVector::from_vec(fit.solution.coef)).map(f64::exp);
        prop_assert_eq!(fit.status, Status::Converged);
        prop_assert!(x.tr_mul(&residuals.component_mul(&DVector::from_vec(problem.weights.clone()))).amax() < 1e-7);
    }
}
