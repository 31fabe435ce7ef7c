//! A GLM's working weights and score on one tile.

use super::Model;
use super::family::{Family, with_family};
use super::link::{Link, with_link};
use crate::design::{Combination, Layout, Tile};
use crate::kernels::elementary::zero_unless;
use crate::kernels::panel::{PAD, Panel, TILE};
use crate::kernels::products::sum;
use crate::pass::gram::Totals;
use crate::runtime::simd::{prefetch_run, vectorised};
use serde::{Deserialize, Serialize};

/// A thinned point's information is that of one tile in this many.
const THINNING: usize = 4;

/// Marks the rows that a combination of columns moves towards their own response by more than `tolerance`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Direction {
    pub coef: Vec<f64>,
    pub tolerance: f64,
}

/// Where the likelihood is evaluated, and which likelihood.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Point {
    pub model: Model,
    pub coef: Vec<f64>,
    /// The share of each row's starting predictor, which no coefficients give, that is still to be shed.
    /// A fit starts at one; a full step takes it to zero.
    pub remainder: f64,
    /// A positive value on the response's scale.
    pub typical: f64,
    /// The relative strength of a barrier that keeps the means off the edges of their range; zero for none.
    pub barrier: f64,
    /// Whether the weights are the observed information (Newton) or the expected (Fisher scoring).
    pub observed: bool,
    /// Whether weights are raised so that no row asks for a step longer than about its own predictor.
    pub cautious: bool,
    /// Rows that any of these marks are fitted perfectly in the limit, and count for nothing.
    pub separated: Vec<Direction>,
    /// For Firth's adjustment of the score: the columns of a root of the inverse information.
    pub firth: Option<Vec<f64>>,
    /// If given, the score is replaced by its change on the way to this other point.
    pub towards: Option<Box<Point>>,
    /// Whether the information is only estimated, from a share of the tiles. The score is still that of all the rows.
    pub thinned: bool,
}

impl Point {
    /// The size of a change in the predictor that changes a typical mean by about itself.
    pub fn unit(&self) -> f64 {
        self.model.link.unit(self.model.link.apply(self.typical)).abs()
    }

    pub fn row_cost(&self, layout: &Layout) -> usize {
        let outputs = 1 + self.separated.len() + if self.firth.is_some() { layout.width() } else { 0 };
        30 + outputs * (layout.dense.len() / 4 + 2 * layout.blocks.len())
    }
}

pub(crate) struct Working<'a> {
    point: &'a Point,
    predictor: Combination,
    separated: Combination,
    firth: Option<(Combination, Panel)>,
    towards: Option<Box<Working<'a>>>,
    /// The response, prior weights, predictor, a spare column, working weights and score.
    panel: Panel,
}

impl<'a> Working<'a> {
    pub fn new(point: &'a Point, layout: &Layout, rows: usize) -> Self {
        let leverage = |root: &Vec<f64>| Combination::new(layout, root.chunks_exact(layout.width().max(1)));
        Self {
            point,
            predictor: Combination::new(layout, [&point.coef[..]]),
            separated: Combination::new(layout, point.separated.iter().map(|direction| &direction.coef[..])),
            firth: point.firth.as_ref().map(|root| (leverage(root), Panel::new(rows, 3))),
            towards: point.towards.as_ref().map(|other| Box::new(Self::new(other, layout, rows))),
            panel: Panel::scratch(rows, 6),
        }
    }

    pub fn weights(&self) -> &[f64] {
        self.panel.column(4)
    }

    pub fn score(&self) -> &[f64] {
        self.panel.column(5)
    }

    /// Returns the response, the prior weights (zero for separated rows), the predictor and the offset.
    pub fn read(&mut self, tile: &Tile) -> [&mut [f64]; 4] {
        let ([y, prior, eta, offset], table) = (self.panel.split(), tile.rows.table);
        tile.read(table.response, 0.0, y);
        tile.read(table.weights, 1.0, prior);
        for (k, direction) in self.point.separated.iter().enumerate() {
            self.separated.apply(tile, k, &mut [eta]);
            let escape = self.point.model.escape();
            for ((prior, &y), moved) in prior.iter_mut().zip(&*y).zip(&*eta) {
                *prior = if escape(y) * moved > direction.tolerance { 0.0 } else { *prior };
            }
        }
        self.predictor.apply(tile, 0, &mut [eta]);
        tile.read(table.offset, 0.0, offset);
        if table.offset.is_some() {
            vectorised!(eta.iter_mut().zip(&*offset).for_each(|(eta, offset)| *eta += offset));
        }
        [y, prior, eta, offset]
    }

    /// Fills the working weights and the score. Meanwhile it fetches some of the `upcoming` columns.
    pub fn evaluate(&mut self, tile: &Tile, upcoming: &mut dyn Iterator<Item = usize>) -> Totals {
        self.read(tile);
        let &Point { model: Model { mut family, link }, remainder, typical, barrier, observed, .. } = self.point;
        let [y, prior, eta, spare, weights, score] = self.panel.split();
        if remainder > 0.0 {
            start_predictor(self.point.model, typical, y, prior, score);
            for ((eta, gap), start) in eta.iter_mut().zip(&mut *spare).zip(&*score) {
                *gap = remainder * (start - *gap);
                *eta += *gap;
            }
        }
        if barrier > 0.0 {
            self.point.bar_limits(y);
        }
        if family == Family::Binomial && vectorised!(y.iter().fold(true, |all, &y| all & (y * (1.0 - y) == 0.0))) {
            family = Family::Bernoulli;
        }
        let ahead = std::array::from_fn(|_| upcoming.next());
        let rows = Rows { y, prior, eta, observed, ahead };
        let mut totals = with_family!(family, with_link!(link, rows.evaluate(family(), link, weights, score)));
        if self.point.cautious {
            let unit = self.point.unit();
            for ((weight, score), eta) in weights.iter_mut().zip(&*score).zip(&*eta) {
                *weight = weight.max(score.abs() / (unit + eta.abs()));
            }
        }
        if barrier > 0.0 {
            totals.deviance += self.point.bar_zero(prior, eta, weights, score);
        }
        if remainder > 0.0 {
            for ((score, &weight), gap) in score.iter_mut().zip(&*weights).zip(&*spare) {
                *score += if weight == 0.0 { 0.0 } else { weight * gap };
            }
        }
        if let Some((root, scratch)) = &mut self.firth {
            root.squared_norms(tile, scratch, spare);
            with_link!(link, add_firth(link, prior, eta, spare, weights, score));
        }
        if let Some(other) = &mut self.towards {
            other.evaluate(tile, upcoming);
            score.iter_mut().zip(other.score()).for_each(|(score, other)| *score = other - *score);
        }
        if self.point.thinned {
            let times = if tile.number.is_multiple_of(THINNING) { THINNING as f64 } else { 0.0 };
            vectorised!(weights.iter_mut().for_each(|weight| *weight *= times));
        }
        totals
    }
}

struct Rows<'a> {
    y: &'a [f64],
    prior: &'a [f64],
    eta: &'a [f64],
    observed: bool,
    ahead: [Option<usize>; 8],
}

impl Rows<'_> {
    #[inline(always)]
    fn evaluate(&self, family: Family, link: Link, weights: &mut [f64], score: &mut [f64]) -> Totals {
        // Short local arrays cannot alias one another, which lets the compiler vectorise the inner loop.
        let [mut deviance, mut pearson, mut size] = [[0.0; PAD]; 3];
        let observed = self.observed;
        // In one loop, the link and the family make a chain too long for the processor to overlap the rows.
        let mut firsts = [0.0; TILE];
        for (first, &eta) in firsts.iter_mut().zip(self.eta) {
            *first = link.first_step(eta);
        }
        let bounded = matches!(family, Family::Binomial | Family::Bernoulli) && !link.is_sigmoid();
        let outputs = weights.as_chunks_mut::<PAD>().0.iter_mut().zip(score.as_chunks_mut::<PAD>().0);
        for (block, (weights, score)) in outputs.enumerate() {
            let [y, prior, eta, first] =
                [self.y, self.prior, self.eta, &firsts].map(|column| &column.as_chunks::<PAD>().0[block]);
            self.ahead
                .iter()
                .map_while(|&ahead| ahead)
                .for_each(|ahead| prefetch_run(ahead.wrapping_add(8 * PAD * block), PAD));
            let [mut new_weights, mut new_score] = [[0.0; PAD]; 2];
            for i in 0..PAD {
                let (prior, unit) = (prior[i], link.unit(eta[i]));
                let row = family.contribution(y[i], link.mean_from(eta[i], first[i]));
                let weighted = |value: f64| zero_unless(prior > 0.0, prior * value);
                new_weights[i] = weighted(if observed { row.observed } else { row.fisher });
                new_score[i] = weighted(row.score);
                deviance[i] += weighted(row.deviance);
                pearson[i] += weighted(zero_unless(row.score != 0.0, row.score * (row.score / row.fisher)));
                let own = row.fisher * unit * unit;
                size[i] += weighted(if bounded && own > 1.0 { 1.0 } else { own });
            }
            (*weights, *score) = (new_weights, new_score);
        }
        Totals { deviance: sum(&deviance), pearson: sum(&pearson), size: sum(&size), ..Totals::default() }
    }
}

fn start_predictor(Model { family, link }: Model, typical: f64, y: &[f64], prior: &[f64], out: &mut [f64]) {
    // A response near zero could take all the weight, and make the other rows look like rounding.
    let share = if link.vanishes_towards() == 0.0 { 1e-3 } else { 1e-8 };
    let least = if family == Family::Gaussian { f64::MIN } else { share * typical };
    with_family!(
        family,
        vectorised! {
            for ((out, &y), &weight) in out.iter_mut().zip(y).zip(prior) {
                *out = family().start(y, weight, typical).max(least);
            }
        }
    );
    let fallback = link.apply(typical / 2.0);
    with_link!(link, {
        for out in out.iter_mut() {
            let eta = link.apply(*out);
            *out = if eta.is_finite() { eta } else { fallback };
        }
    });
}

/// Adds half the leverage times the link's bend to the score, which removes the estimate's first-order
/// bias, and the main part of that term's derivative to the weights.
#[inline(always)]
fn add_firth(link: Link, prior: &[f64], eta: &[f64], spread: &[f64], weights: &mut [f64], score: &mut [f64]) {
    for i in (0..prior.len()).filter(|&i| prior[i] > 0.0) {
        let leverage = weights[i] * spread[i];
        score[i] += 0.5 * leverage * link.mean(eta[i]).bend;
        weights[i] = match link {
            // The adjusted count is at least half the leverage, so no row asks for a step of more than its size.
            Link::Log => weights[i].max(0.5 * leverage),
            // The observed information of the adjusted count, which near zero far exceeds the expected.
            Link::Sqrt => weights[i] + score[i] / eta[i],
            _ => weights[i] * (1.0 + leverage / prior[i]),
        };
    }
}
