//! Quantile regression: the exact minimum of the check loss, and the densities that its covariance needs.
//!
//! A long table is solved as in Portnoy and Koenker (1997). A fit to a sample says which rows are surely above or below
//! the solution. Those count only through their sum, and the simplex method works on the band between them. Its optimum
//! is that of all the rows if every one of them proves to be on the side that was guessed.

use super::design::Design;
use super::simplex::{End, Orthonormal, Plane, Simplex, uniform};
use crate::Result;
use crate::pass::Source;
use crate::qr::Solution;
use crate::runtime::{threads, zeros};

pub struct QuantileFit {
    pub solution: Solution,
    /// The weighted sum of the check losses.
    pub objective: f64,
    /// The rows that the plane passes through, counted among those that are used.
    pub exact: Vec<i64>,
    pub unique: bool,
    /// Whether the optimum was proved.
    pub converged: bool,
    /// `None` unless it was asked for, and the neighbouring quantiles differ somewhere.
    pub density: Option<Density>,
}

/// Hendricks and Koenker's (1992) estimate of each row's density at its quantile, from the quantiles on either side.
pub struct Density {
    /// The mean of the densities' reciprocals.
    pub sparsity: f64,
    /// The factor of the design weighted by `w * density * sparsity`.
    pub bread: Solution,
    /// That weighted by `w * w / mean(w)`, if the weights vary.
    pub meat: Option<Solution>,
    /// In how many rows the two quantiles meet or cross. They have no density.
    pub crossed: usize,
    /// Whether those rows were given the typical density, since the others hardly determine some coefficient.
    pub pooled: bool,
}

struct Minimum {
    plane: Plane,
    unique: bool,
    converged: bool,
}

/// The rows near a first guess at the solution, and the sides of the others.
struct Band<'a> {
    space: &'a Orthonormal<'a>,
    tau: f64,
    simplex: Simplex<'a>,
    /// The guess's residuals over their rows' spreads; zero for a row that has been admitted.
    distances: Vec<f64>,
    /// About how many rows it holds, besides any ties.
    size: usize,
    spare: Vec<f64>,
}

impl<'a> Band<'a> {
    fn new(space: &'a Orthonormal<'a>, tau: f64) -> Result<Self> {
        let (design, rank) = (space.design, space.root.ncols() as f64);
        let (n, mut simplex) = (design.count(), Simplex::new(space, tau, design.factor.coef()));
        // A sample of m leaves about `reach / sqrt(m)` rows in doubt. The two problems together are then least.
        let reach = 5.0 * n as f64 * (tau * (1.0 - tau) * rank).sqrt();
        let sample = (reach / 2.0).powf(2.0 / 3.0).max(10.0 * rank / tau.min(1.0 - tau)).max(250.0);
        if 4.0 * sample >= n as f64 || rank == 0.0 {
            (0..n).for_each(|row| simplex.admit(row, design.weights[row]));
            return Ok(Self { space, tau, simplex, distances: vec![], size: n, spare: vec![] });
        }
        // A row is drawn in proportion to its pull, so that the rows of a rare level are all there.
        let pulls = || design.weights.iter().zip(&space.spreads).map(|(w, spread)| w * spread);
        let share = sample / pulls().sum::<f64>();
        for (row, pull) in pulls().enumerate().filter(|&(row, pull)| uniform(3 * row) < share * pull) {
            simplex.admit(row, design.weights[row] / (share * pull).min(1.0));
        }
        simplex.run(0.0)?;
        let (guess, mut distances) = (simplex.plane, zeros(n));
        design.predict(&guess.coef, &mut distances, |i, eta| {
            let (y, spread) = (design.response[i], space.spreads[i]);
            if (y - eta).abs() > guess.tolerance(y, spread) { (y - eta) / spread } else { 0.0 }
        })?;
        let mut simplex = Simplex::new(space, tau, guess.coef);
        (0..n).filter(|&row| distances[row] == 0.0).for_each(|row| simplex.admit(row, design.weights[row]));
        let mut band = Self { space, tau, simplex, distances, size: 0, spare: zeros(n) };
        band.widen((reach / sample.sqrt()) as usize);
        Ok(band)
    }

    fn admit(&mut self, row: usize) {
        self.distances[row] = 0.0;
        self.simplex.admit(row, self.space.design.weights[row]);
    }

    /// Admits about this many more rows, the nearest first.
    fn widen(&mut self, more: usize) {
        let (n, mut limit) = (self.distances.len(), f64::INFINITY);
        let drawn = (0..4096).map(|k| self.distances[(uniform(k) * n as f64) as usize].abs());
        let mut drawn: Vec<_> = drawn.filter(|&distance| distance > 0.0).collect();
        let place = (more as f64 / n as f64 * 4096.0) as usize + 1;
        if 2 * place < drawn.len() {
            limit = *drawn.select_nth_unstable_by(place, f64::total_cmp).1;
        }
        for row in 0..n {
            if self.distances[row].abs() <= limit && self.distances[row] != 0.0 {
                self.admit(row);
            }
        }
        self.size += more;
    }

    /// Finds the optimum of all the rows. Returns whether it has a level edge, or `None` if it cannot be proved.
    fn settle(&mut self, sense: f64) -> Result<Option<bool>> {
        let (design, spreads, tau) = (self.space.design, &self.space.spreads, self.tau);
        loop {
            let (distances, whole) = (&self.distances, self.simplex.count() == design.count());
            let slope = |distance: f64| tau * f64::from(distance > 0.0) + (tau - 1.0) * f64::from(distance < 0.0);
            self.simplex.outside.fill(0.0);
            if !whole {
                self.simplex.outside = design.total(|i| design.weights[i] * slope(distances[i]))?;
            }
            match self.simplex.run(sense)? {
                End::Optimal { level } if whole => return Ok(Some(level)),
                _ if whole => return Ok(None),
                End::Optimal { level } => {
                    let plane = &self.simplex.plane;
                    design.residuals(&plane.coef, &mut self.spare)?;
                    let is_wrong = |&i: &usize| {
                        self.spare[i] * distances[i] < 0.0
                            && self.spare[i].abs() > plane.tolerance(design.response[i], spreads[i])
                    };
                    let wrong: Vec<_> = (0..design.count()).filter(is_wrong).collect();
                    match wrong.len() {
                        0 => return Ok(Some(level)),
                        few if few <= self.size => wrong.into_iter().for_each(|row| self.admit(row)),
                        _ => self.widen(self.size),
                    }
                }
                _ => self.widen(self.size),
            }
        }
    }
}

/// Of several minima, this gives the lowest. With `check`, it also finds the highest, to say whether they are one.
fn minimise(space: &Orthonormal, tau: f64, check: bool) -> Result<Minimum> {
    let mut band = Band::new(space, tau)?;
    let level = band.settle(1.0)?;
    let (plane, mut unique) = (band.simplex.plane.clone(), true);
    if check && level == Some(true) && band.settle(-1.0)?.is_some() {
        let (other, design) = (&band.simplex.plane, space.design);
        let rounding = 64.0 * f64::EPSILON * design.level() * design.factor.totals.weights.sqrt();
        unique = design.size(&(&other.coef - &plane.coef)) <= 64.0 * (plane.blur + other.blur) + rounding;
    }
    Ok(Minimum { plane, unique, converged: level.is_some() })
}

fn density(space: &Orthonormal, below: &Plane, above: &Plane, bandwidth: f64) -> Result<Option<Density>> {
    let (design, prior) = (space.design, &space.design.weights);
    let (blur, level) = (16.0 * (below.blur + above.blur), 16.0 * f64::EPSILON * design.level());
    let mut gaps = zeros(design.count());
    let resolved = |i: usize, gap: f64| if gap > blur * space.spreads[i] + level { gap } else { 0.0 };
    design.predict(&(&above.coef - &below.coef), &mut gaps, resolved)?;
    let crossed = gaps.iter().filter(|&&gap| gap == 0.0).count();
    if crossed == gaps.len() {
        return Ok(None);
    }
    let typical = gaps.iter().sum::<f64>() / (gaps.len() - crossed) as f64;
    let weighted = |otherwise: f64| {
        let weight = |(&gap, w): (&f64, &f64)| w * if gap > 0.0 { typical / gap } else { otherwise };
        design.reweighted(&gaps.iter().zip(prior).map(weight).collect::<Vec<_>>(), None)
    };
    let bread = weighted(0.0)?;
    let mut pooled = design.is_lost_in(&bread);
    if crossed > 0 && !pooled {
        // All three planes go through a row that is far out in a predictor. Without it, the bread would lack the
        // information that the meat has. This finds a row that would hold 99% of that in some direction.
        let spreads = design.spreads(&bread)?;
        pooled = (0..gaps.len()).any(|i| gaps[i] == 0.0 && prior[i] * spreads[i] * spreads[i] > 99.0);
    }
    let bread = if pooled { weighted(1.0)? } else { bread };
    let mut meat = None;
    if prior.iter().any(|&w| w != prior[0]) {
        let mean = design.factor.totals.weights / prior.len() as f64;
        meat = Some(design.reweighted(&prior.iter().map(|w| w * (w / mean)).collect::<Vec<_>>(), None)?);
    }
    if [Some(&bread), meat.as_ref()].into_iter().flatten().any(|factor| design.is_lost_in(factor)) {
        return Ok(None);
    }
    let (bread, meat) = (design.triangles(bread)?, meat.map(|meat| design.triangles(meat)).transpose()?);
    Ok(Some(Density { sparsity: design.unscaled(typical) / (2.0 * bandwidth), bread, meat, crossed, pooled }))
}

/// Fits the rows of `source`, which must be in memory. Their weights multiply their losses.
///
/// With a `bandwidth`, the quantiles that far either side of `tau` give the densities. All must be between 0 and 1.
pub fn fit(source: Source, tau: f64, bandwidth: Option<f64>) -> Result<QuantileFit> {
    Design::with(source, |design| {
        let (space, mut found) = (Orthonormal::new(&design)?, vec![]);
        let taus: Vec<_> = [tau].into_iter().chain(bandwidth.into_iter().flat_map(|h| [tau - h, tau + h])).collect();
        let cycles = 20 * taus.len() * design.count() * (space.root.ncols() + 4);
        threads::fold(taus.len(), cycles, |k| minimise(&space, taus[k], k == 0), |minimum| found.push(minimum))?;
        let density = bandwidth.map(|h| density(&space, &found[1].plane, &found[2].plane, h)).transpose()?.flatten();

        let Minimum { mut plane, unique, converged } = found.swap_remove(0);
        let (mut residuals, mut exact, mut objective) = (zeros(design.count()), vec![], 0.0);
        design.residuals(&plane.coef, &mut residuals)?;
        for (i, &residual) in residuals.iter().enumerate() {
            if residual.abs() <= plane.tolerance(design.response[i], space.spreads[i]) + f64::EPSILON * design.level() {
                exact.push(i as i64);
            } else {
                objective += design.weights[i] * residual * (tau - f64::from(residual < 0.0));
            }
        }
        // A slope that only rounding keeps from zero is zero.
        for (b, norm) in plane.coef.iter_mut().zip(&design.factor.squared_norms) {
            *b = if b.abs() * norm.abs().sqrt() > plane.blur / 8.0 { *b } else { 0.0 };
        }
        let objective = design.unscaled(objective);
        Ok(QuantileFit {
            solution: design.into_solution(&plane.coef, 0.0)?,
            objective,
            exact,
            unique,
            converged,
            density,
        })
    })
}
