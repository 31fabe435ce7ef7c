//! The exact minimum of the check loss on some of the rows, by the simplex method.
//!
//! A vertex is a plane through as many rows as there are coefficients: the basis. An edge lets one of them go. As in
//! Barrodale and Roberts (1973), a step follows an edge past every vertex until the loss stops falling. A vertex from
//! which no edge leads down is optimal, by convexity.
//!
//! Where further rows lie on the plane, a step may have no length. Each such row is taken to be off the plane by its own
//! infinitesimal nudge, as in Wolfe (1963). Every step then lowers the loss or the nudged loss, so none is repeated.

use super::design::{Design, add_row, add_rows};
use crate::Result;
use crate::design::Tile;
use crate::kernels::panel::{Panel, TILE};
use crate::runtime::simd::vectorised;
use crate::runtime::threads;
use nalgebra::{DMatrix, DVector};

/// A residual's rounding, as a share of the terms that it is made of.
const ROUNDING: f64 = 8.0 * f64::EPSILON;

/// A number in (0, 1) that depends on nothing but `key`, by SplitMix64's mixing.
pub(super) fn uniform(key: usize) -> f64 {
    let mut bits = (key as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((bits >> 12) as i64 as f64 + 0.5) / (1u64 << 52) as f64
}

/// The design in a basis in which its weighted columns are orthonormal.
pub(super) struct Orthonormal<'a> {
    pub design: &'a Design<'a>,
    /// That basis, with a column for each coefficient that is not aliased.
    pub root: DMatrix<f64>,
    /// Each row's length in it.
    pub spreads: Vec<f64>,
    /// The relative rounding of a row in it.
    noise: f64,
}

impl<'a> Orthonormal<'a> {
    pub fn new(design: &'a Design<'a>) -> Result<Self> {
        let root = design.factor.root.select_columns(&design.kept());
        let condition = root.column_iter().map(|column| design.size(&column.into())).fold(1.0, f64::max);
        Ok(Self {
            design,
            root,
            spreads: design.spreads(&design.factor)?,
            noise: f64::EPSILON * (64.0 + 8.0 * condition),
        })
    }
}

/// A plane, and how exactly it is known.
#[derive(Clone)]
pub(super) struct Plane {
    pub coef: DVector<f64>,
    /// The rounding of a row's predictor, over the row's spread.
    pub blur: f64,
}

impl Plane {
    /// The size up to which a residual is zero.
    #[inline(always)]
    pub fn tolerance(&self, response: f64, spread: f64) -> f64 {
        ROUNDING * response.abs() + self.blur * spread
    }
}

pub(super) enum End {
    /// With whether some edge is level, so that there may be other minima.
    Optimal { level: bool },
    /// The loss falls for ever, as only the rows outside can stop it.
    Unbounded,
    /// Rounding keeps the optimum from being proved.
    Stuck,
}

/// The rows that take part, which can be added to, and the current vertex.
pub(super) struct Simplex<'a> {
    space: &'a Orthonormal<'a>,
    tau: f64,
    pub plane: Plane,
    /// The sum of `w psi x` over the other rows, whose residuals are taken to keep their signs.
    pub outside: DVector<f64>,
    places: Vec<i64>,
    response: Vec<f64>,
    weights: Vec<f64>,
    spreads: Vec<f64>,
    /// 1 above the plane, -1 below it, and 0 in the basis.
    sides: Vec<f64>,
    nudges: Vec<f64>,
    /// `None` holds an orthonormal coefficient at its start, until a row takes that place.
    basis: Vec<Option<usize>>,
}

/// What is derived from a vertex and then updated from step to step.
struct Tableau {
    /// The inverse of the basis's orthonormal rows. Column `j` is the edge that raises the `j`th row's predictor by one.
    edges: DMatrix<f64>,
    /// The sum of `w psi x` over every row outside the basis: minus the loss's gradient.
    pull: DVector<f64>,
    /// The residuals' sizes.
    gaps: Vec<f64>,
    /// How fast the current edge closes each gap.
    rates: Vec<f64>,
}

struct Edge {
    place: usize,
    sign: f64,
    /// How much the loss's slope must rise before it is level.
    deficit: f64,
}

/// A row that an edge runs into: the order in which it does so, and what that adds to the slope.
struct Crossing {
    order: f64,
    rise: f64,
    row: usize,
}

/// Moves to the front the first crossings, up to the one that makes up the `deficit`, and returns that one's place.
fn weighted_select(crossings: &mut [Crossing], mut deficit: f64) -> usize {
    let (mut low, mut high) = (0, crossings.len());
    while high - low > 1 {
        let middle = (high - low - 1) / 2;
        crossings[low..high].select_nth_unstable_by(middle, |a, b| a.order.total_cmp(&b.order));
        let rise: f64 = crossings[low..=low + middle].iter().map(|crossing| crossing.rise).sum();
        if rise >= deficit {
            high = low + middle + 1;
        } else {
            (low, deficit) = (low + middle + 1, deficit - rise);
        }
    }
    low
}

impl<'a> Simplex<'a> {
    /// No rows yet, and a plane to start from.
    pub fn new(space: &'a Orthonormal<'a>, tau: f64, coef: DVector<f64>) -> Self {
        let (outside, basis) = (DVector::zeros(coef.len()), vec![None; space.root.ncols()]);
        let [response, weights, spreads, sides, nudges] = Default::default();
        let plane = Plane { coef, blur: 0.0 };
        Self { space, tau, plane, outside, places: vec![], response, weights, spreads, sides, nudges, basis }
    }

    pub fn count(&self) -> usize {
        self.places.len()
    }

    /// Adds the design's `row`, under this weight.
    pub fn admit(&mut self, row: usize, weight: f64) {
        self.places.push(self.space.design.place(row) as i64);
        self.response.push(self.space.design.response[row]);
        self.spreads.push(self.space.spreads[row]);
        self.weights.push(weight);
        // Its residual will decide the side, unless that is zero.
        self.sides.push(if uniform(3 * row + 1) < self.tau { -1.0 } else { 1.0 });
        self.nudges.push(uniform(3 * row + 2));
    }

    /// Row `i`'s weight times the check function's slope on its side.
    #[inline(always)]
    fn score(&self, i: usize) -> f64 {
        let side = self.sides[i];
        self.weights[i] * (0.5 * side + (self.tau - 0.5) * side * side)
    }

    fn row(&self, tiles: &[Tile], i: usize) -> DVector<f64> {
        let mut row = DVector::zeros(self.outside.len());
        add_row(&tiles[i / TILE], i % TILE, 1.0, row.as_mut_slice());
        row
    }

    fn predict(&self, tiles: &[Tile], coef: &DVector<f64>, out: &mut [f64]) {
        let (combination, mut scratch) = (self.space.design.combination(coef), Panel::scratch(out.len().min(TILE), 1));
        for (tile, out) in tiles.iter().zip(out.chunks_mut(TILE)) {
            combination.apply(tile, 0, &mut scratch.split::<1>());
            out.copy_from_slice(&scratch.column(0)[..out.len()]);
        }
    }

    /// Works everything out from the basis afresh, which sheds the updates' rounding. `None` if that is singular.
    fn tableau(&mut self, tiles: &[Tile], slack: f64) -> Option<Tableau> {
        let (root, rank) = (&self.space.root, self.basis.len());
        let members = || self.basis.iter().enumerate().filter_map(|(j, row)| Some((j, (*row)?)));
        let (mut rows, mut orthonormal) = (DMatrix::zeros(root.nrows(), rank), DMatrix::identity(rank, rank));
        for (j, i) in members() {
            rows.set_column(j, &self.row(tiles, i));
            orthonormal.set_row(j, &rows.column(j).tr_mul(root));
        }
        let edges = orthonormal.lu().try_inverse().filter(|edges| edges.iter().all(|value| value.is_finite()))?;
        if members().count() == rank {
            // What the old coefficients' rounding left would otherwise be all there is of a plane at zero.
            self.plane.coef.fill(0.0);
        }
        for _ in 0..3 {
            let mut misses = -rows.tr_mul(&self.plane.coef);
            members().for_each(|(j, i)| misses[j] += self.response[i]);
            self.plane.coef += root * (&edges * misses);
        }
        // The rounding of each row of the basis moves the plane along that row's edge.
        let size = self.space.design.size(&self.plane.coef);
        let moved = |(j, i): (usize, usize)| (self.response[i].abs() + self.spreads[i] * size) * edges.column(j).norm();
        self.plane.blur = slack * ROUNDING * (size + members().map(moved).fold(0.0, f64::hypot) / 8.0);

        let (mut gaps, mut rates) = (vec![0.0; self.count()], vec![0.0; self.count()]);
        self.predict(tiles, &self.plane.coef, &mut gaps);
        for (i, gap) in gaps.iter_mut().enumerate() {
            let residual = self.response[i] - *gap;
            let off = self.sides[i] != 0.0 && residual.abs() > self.plane.tolerance(self.response[i], self.spreads[i]);
            (*gap, self.sides[i]) = if off { (residual.abs(), residual.signum()) } else { (0.0, self.sides[i]) };
            rates[i] = self.score(i);
        }
        let mut pull = self.outside.clone();
        tiles.iter().zip(rates.chunks(TILE)).for_each(|(tile, scores)| add_rows(tile, scores, pull.as_mut_slice()));
        Some(Tableau { edges, pull, gaps, rates })
    }

    /// The steepest edge down. Failing that, a level one that lowers a fixed function of the orthonormal coefficients,
    /// times `sense`: among several minima, that chooses one whatever the rows' order and the columns' units.
    fn choose(&self, tableau: &Tableau, sense: f64) -> std::result::Result<Edge, End> {
        let pull = self.space.root.tr_mul(&tableau.pull);
        let noise = self.space.noise * self.space.design.factor.totals.weights.sqrt();
        let (mut best, mut least, mut level) = (None, (3, 0.0), false);
        for (place, edge) in tableau.edges.column_iter().enumerate() {
            let (gain, length) = (edge.dot(&pull), edge.norm());
            let weight = self.basis[place].map_or(0.0, |i| self.weights[i]);
            for (sign, slope) in [(1.0, weight * (1.0 - self.tau) - gain), (-1.0, weight * self.tau + gain)] {
                let rank = if self.basis[place].is_none() {
                    (0, slope / length)
                } else if slope < -noise * length {
                    (1, slope / length)
                } else if slope <= noise * length {
                    level = true;
                    let cost: f64 =
                        edge.iter().zip(0..).map(|(d, k)| d / (f64::from(k) + std::f64::consts::LN_2)).sum();
                    (if sense * sign * cost < -1e-9 * length { 2 } else { 4 }, sense * sign * cost / length)
                } else {
                    continue;
                };
                if rank < least {
                    (best, least) = (Some(Edge { place, sign, deficit: -slope - noise * length }), rank);
                }
            }
        }
        best.ok_or(End::Optimal { level })
    }

    /// Lists the rows that the edge meets within `reach`. Returns whether they are enough to end the step.
    fn meet(&self, tableau: &Tableau, edge: &Edge, reach: f64, crossings: &mut Vec<Crossing>) -> bool {
        // A row that is parallel to the edge, but for rounding, would make the basis singular.
        let parallel = 64.0 * self.space.noise * tableau.edges.column(edge.place).norm();
        let mut total = 0.0;
        crossings.clear();
        for (row, (&gap, &rate)) in tableau.gaps.iter().zip(&tableau.rates).enumerate() {
            if gap < reach * rate && rate > parallel * self.spreads[row] {
                // The rows on the plane come first, in the order of `nudge / rate`.
                let order = if gap == 0.0 { -rate / self.nudges[row] } else { gap / rate };
                crossings.push(Crossing { order, rise: self.weights[row] * rate, row });
                total += self.weights[row] * rate;
            }
        }
        !crossings.is_empty() && total >= edge.deficit
    }

    /// Goes to the lowest vertex on an edge. Returns the distance, or `None` if there is no such vertex.
    fn step(&mut self, tiles: &[Tile], tableau: &mut Tableau, edge: &Edge, usual: f64) -> Option<f64> {
        let length = tableau.edges.column(edge.place).norm();
        let direction = &self.space.root * tableau.edges.column(edge.place) * edge.sign;
        self.predict(tiles, &direction, &mut tableau.rates);
        vectorised!(tableau.rates.iter_mut().zip(&self.sides).for_each(|(rate, side)| *rate *= side));
        // Most steps pass few rows, so the distant ones are looked at only if the near ones will not do.
        let mut crossings = vec![];
        [usual, 16.0 * usual, f64::INFINITY]
            .iter()
            .find(|&far| self.meet(tableau, edge, far / length, &mut crossings))?;
        let last = weighted_select(&mut crossings, edge.deficit);
        let entering = crossings[last].row;

        let Tableau { edges, pull, gaps, rates } = tableau;
        let distance = gaps[entering] / rates[entering];
        let nudged = self.nudges[entering] / rates[entering];
        if distance > 0.0 {
            self.plane.coef.axpy(distance, &direction, 1.0);
            vectorised! {
                for (((gap, rate), y), spread) in gaps.iter_mut().zip(&*rates).zip(&self.response).zip(&self.spreads) {
                    let left = (*gap - distance * rate).abs();
                    *gap = if left > self.plane.tolerance(*y, *spread) + 1e-13 * *gap { left } else { 0.0 };
                }
            }
        } else {
            vectorised! {
                for ((nudge, rate), &gap) in self.nudges.iter_mut().zip(&*rates).zip(&*gaps) {
                    *nudge = if gap == 0.0 { (*nudge - nudged * rate).abs().max(1e-200) } else { *nudge };
                }
            }
        }
        let mut turn = |this: &mut Self, i: usize, side: f64| {
            let before = this.score(i);
            this.sides[i] = side;
            add_row(&tiles[i / TILE], i % TILE, this.score(i) - before, pull.as_mut_slice());
        };
        crossings[..last].iter().for_each(|crossing| turn(self, crossing.row, -self.sides[crossing.row]));
        turn(self, entering, 0.0);
        gaps[entering] = 0.0;
        if let Some(leaving) = self.basis[edge.place].replace(entering) {
            turn(self, leaving, -edge.sign);
            (gaps[leaving], self.nudges[leaving]) = (distance, nudged);
        }

        let mut shares = edges.tr_mul(&self.space.root.tr_mul(&self.row(tiles, entering)));
        let own = edges.column(edge.place) / shares[edge.place];
        shares[edge.place] -= 1.0;
        edges.ger(-1.0, &own, &shares, 1.0);
        Some(distance * length)
    }

    /// Descends from the current vertex. An optimum is reported only from a fresh tableau.
    pub fn run(&mut self, sense: f64) -> Result<End> {
        let (places, rank, design) = (self.places.clone(), self.basis.len(), self.space.design);
        let tiles = design.tiles(&places)?;
        let (mut usual, mut doubts) = (f64::INFINITY, 0);
        for _ in 0..1000 {
            // If fresh residuals keep overturning an optimum, they are rounded by more than was allowed for.
            let Some(mut tableau) = self.tableau(&tiles, 4f64.powi((doubts - 3).max(0))) else { break };
            for steps in 0..(3 * rank).max(100) {
                threads::poll_if_long(20 * places.len() + 4 * rank * rank)?;
                let edge = match self.choose(&tableau, sense) {
                    Ok(edge) => edge,
                    Err(end) if steps == 0 => return Ok(end),
                    Err(_) if doubts == 12 => return Ok(End::Stuck),
                    Err(_) => {
                        doubts += 1;
                        break;
                    }
                };
                match self.step(&tiles, &mut tableau, &edge, usual) {
                    None if steps == 0 => return Ok(End::Unbounded),
                    None => break,
                    Some(0.0) => {}
                    Some(distance) => usual = if usual.is_finite() { usual / 2.0 } else { 0.0 }.max(2.0 * distance),
                }
            }
        }
        Ok(End::Stuck)
    }
}
