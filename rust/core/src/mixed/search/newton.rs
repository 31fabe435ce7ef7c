//! The iteration. A step is in the entries `x` of each root along its axes. Second derivatives are approximated by
//! the entries `g` of the covariances, since the rest of those by `x` follows exactly from the gradient.

use super::{Criterion, Point, Root, Slope};
use crate::runtime::threads;
use crate::{Error, Result};
use nalgebra::{DMatrix, DVector, SymmetricEigen};

const MOST_STEPS: usize = 300;
/// After so many steps an approximate curvature has had its chance.
const PATIENCE: usize = 40;
/// The squared distance to the minimum, in standard errors, at which to stop.
const TOLERANCE: f64 = 2e-13;
/// The cycles that further starts may take, for each evaluation of the first.
const SPARE_CYCLES: usize = 1_000_000;
const MOST_STARTS: usize = 16;

pub struct Minimum<S> {
    pub point: Point,
    pub value: f64,
    pub state: S,
    pub converged: bool,
    pub evaluations: usize,
}

/// A point with its derivatives along each term's axes.
struct Place<S> {
    point: Point,
    value: f64,
    state: S,
    gradient: Vec<DMatrix<f64>>,
    information: Vec<DMatrix<f64>>,
    free: DVector<f64>,
    /// For each term and axis, the size at which the data would just notice a variance, or its own if larger.
    units: Vec<Vec<f64>>,
}

impl<S> Place<S> {
    fn new(criterion: &mut impl Criterion<State = S>, point: Point, (value, state): (f64, S)) -> Result<Self> {
        let Slope { gradient, information, free } = criterion.slope(&point, &state)?;
        let (gradient, information) = (point.along_axes(&gradient), point.along_axes(&information));
        let units = point.terms.iter().zip(&information).zip(&point.roots).map(|((term, own), root)| {
            let levels = criterion.structure().shapes[term.factor].levels as f64;
            let unit =
                |i: usize| (levels / own[(i, i)].max(1e-300)).sqrt().clamp(root.sizes[i], 1e3 * (1.0 + root.sizes[i]));
            (0..term.width).map(unit).collect()
        });
        Ok(Self { units: units.collect(), point, value, state, gradient, information, free })
    }

    /// The derivatives by `g`, then by the free parameters.
    fn by_covariances(&self, gradient: &[DMatrix<f64>], free: &DVector<f64>) -> DVector<f64> {
        let entries = self.point.entries().map(|(t, i, j)| gradient[t][(i, j)] * if i == j { 1.0 } else { 2.0 });
        DVector::from_vec(entries.chain(free.iter().copied()).collect())
    }

    /// The derivative of each `g` by its own `x`; it has none by any other.
    fn jacobian(&self) -> DVector<f64> {
        let entries =
            self.point.entries().map(|(t, i, j)| self.point.roots[t].sizes[j] * if i == j { 2.0 } else { 1.0 });
        DVector::from_vec(entries.chain(self.free.iter().map(|_| 1.0)).collect())
    }

    /// The second derivatives by `x`, from those by `g`.
    fn hessian(&self, curvature: &DMatrix<f64>) -> DMatrix<f64> {
        let jacobian = self.jacobian();
        let mut hessian = curvature.map_with_location(|a, b, value| value * jacobian[a] * jacobian[b]);
        for (a, (t, i, j)) in self.point.entries().enumerate() {
            for (b, (_, row, _)) in
                self.point.entries().enumerate().filter(|&(_, (s, _, column))| (s, column) == (t, j))
            {
                hessian[(a, b)] += 2.0 * self.gradient[t][(i, row)];
            }
        }
        hessian
    }

    /// A natural size for a change in each `x`. The free parameters come in such units.
    fn scales(&self) -> DVector<f64> {
        let entries = self.point.entries().map(|(t, i, _)| self.units[t][i]);
        DVector::from_vec(entries.chain(self.free.iter().map(|_| 0.5)).collect())
    }

    /// `curvature` along these axes rather than `earlier`'s, and corrected by the change in the gradient.
    fn learn(&self, earlier: &Self, curvature: &DMatrix<f64>) -> DMatrix<f64> {
        let (turns, entries): (_, Vec<_>) = (self.point.turns_from(&earlier.point), self.point.entries().collect());
        let carry = DMatrix::from_fn(curvature.nrows(), curvature.nrows(), |old, new| {
            match (entries.get(old), entries.get(new)) {
                (Some(&(t, i, j)), Some(&(s, a, b))) if t == s => {
                    turns[t][(a, i)] * turns[t][(b, j)] + if a == b { 0.0 } else { turns[t][(b, i)] * turns[t][(a, j)] }
                }
                _ => f64::from(old == new),
            }
        });
        let mut curvature = carry.tr_mul(curvature) * carry;
        let moved = entries.iter().map(|&(t, i, j)| {
            let was = earlier.point.roots[t]
                .sizes
                .iter()
                .enumerate()
                .map(|(c, s)| turns[t][(i, c)] * turns[t][(j, c)] * s * s);
            f64::from(i == j) * self.point.roots[t].sizes[i].powi(2) - was.sum::<f64>()
        });
        let moved = DVector::from_vec(moved.chain((&self.point.free - &earlier.point.free).iter().copied()).collect());
        let change =
            (0..turns.len()).map(|t| &self.gradient[t] - &turns[t] * &earlier.gradient[t] * turns[t].transpose());
        let predicted = &curvature * &moved;
        let surprise = self.by_covariances(&change.collect::<Vec<_>>(), &(&self.free - &earlier.free)) - &predicted;
        // The symmetric rank-one update, unless it is out of all proportion to what was known.
        let along = surprise.dot(&moved);
        if (0..moved.len()).all(|a| surprise[a].powi(2) < 4.0 * (along * curvature[(a, a)]).abs() + f64::MIN_POSITIVE)
            && along != 0.0
        {
            curvature.ger(along.recip(), &surprise, &surprise, 1.0);
        }
        curvature
    }

    /// Whether this is just uphill of `other`.
    fn approaches(&self, other: &Self) -> bool {
        let is_near = |((own, root), units): ((&Root, &Root), &Vec<f64>)| {
            let turned = root.axes.tr_mul(&own.matrix());
            let gap =
                |i: usize, j: usize| turned.row(i).dot(&turned.row(j)) - f64::from(i == j) * root.sizes[i].powi(2);
            (0..units.len()).all(|i| (0..=i).all(|j| gap(i, j).abs() < 0.05 * units[i] * units[j]))
        };
        self.value > other.value && self.point.roots.iter().zip(&other.point.roots).zip(&other.units).all(is_near)
    }

    /// The variances that would match the modes' spread if every level had the same information.
    fn matched(&self, levels: impl Fn(usize) -> f64, boost: f64) -> Option<(Point, f64)> {
        let (mut point, mut change) = (self.point.clone(), 0.0f64);
        for (t, root) in point.roots.iter_mut().enumerate() {
            let (units, k) = (DMatrix::from_diagonal(&DVector::from_column_slice(&self.units[t])), root.sizes.len());
            let levels = levels(self.point.terms[t].factor);
            let inverse =
                (&units * &self.information[t] * &units + DMatrix::identity(k, k) * 1e-3 * levels).try_inverse()?;
            let step = &inverse * (&units * &self.gradient[t] * &units) * &inverse * -levels;
            let now = DMatrix::from_fn(k, k, |i, j| f64::from(i == j) * (root.sizes[i] / self.units[t][i]).powi(2));
            change = change.max(step.amax());
            let growth = if step.diagonal().max() > 0.5 { boost } else { 1.0 };
            let least = 0.01 * now.diagonal().min();
            let SymmetricEigen { eigenvectors, eigenvalues } =
                SymmetricEigen::try_new(now + step * growth, 1e-15, 200)?;
            let sizes = DMatrix::from_diagonal(&eigenvalues.map(|value| value.max(least).sqrt()));
            *root = Root::of(&root.axes * units * eigenvectors * sizes);
        }
        change.is_finite().then_some((point, change))
    }
}

/// The second derivatives by `x` and the free parameters, from differences of the exact gradient.
///
/// `visit` sees the state of each evaluation, with its coordinate and its weight in that coordinate's derivative.
pub fn differences<C: Criterion>(
    criterion: &mut C,
    point: Point,
    visit: impl FnMut(usize, f64, &C::State),
) -> Result<(DMatrix<f64>, DVector<f64>)> {
    let found = criterion.value(&point)?.ok_or(Error::Overflow)?;
    let place = Place::new(criterion, point, found)?;
    let scales = place.scales();
    Ok((differenced(criterion, &place, &scales, visit)?, scales))
}

fn differenced<C: Criterion>(
    criterion: &mut C,
    place: &Place<C::State>,
    scales: &DVector<f64>,
    mut visit: impl FnMut(usize, f64, &C::State),
) -> Result<DMatrix<f64>> {
    // One-sided differences halve the time of a large fit. They leave about six digits.
    let noise = criterion.slope_noise(&place.state);
    let central = criterion.cost() * scales.len() < 20_000_000 || noise > 1e-13;
    let share = if central { (0.1 * noise.cbrt()).clamp(1e-4, 0.03) } else { 1e-6 };
    let here = place.by_covariances(&place.gradient, &place.free).component_mul(&place.jacobian());
    let mut hessian = DMatrix::<f64>::zeros(scales.len(), scales.len());
    // Their error is in proportion to the curvature, so a stiff direction must not share a step with a slack one.
    let (mut axes, first) = (DMatrix::identity(scales.len(), scales.len()), place.point.entries().count());
    let mut lengths = scales * share;
    if !central && let Some(SymmetricEigen { eigenvectors, eigenvalues }) = criterion.free_axes(&place.state)? {
        axes.view_mut((first, first), eigenvectors.shape()).copy_from(&eigenvectors);
        // Two millionths of a standard error, which is short even for a level that has a single row.
        let own = lengths.iter_mut().skip(first).zip(&eigenvalues);
        own.for_each(|(length, bend)| *length = length.min(3e-6 / bend.sqrt()));
    }
    for (a, &length) in lengths.iter().enumerate() {
        let sides: &[(f64, f64)] = if central { &[(1.0, 0.5), (-1.0, -0.5)] } else { &[(1.0, 1.0)] };
        for (side, weight) in sides {
            let step: Vec<_> = axes.column(a).iter().map(|along| along * side * length).collect();
            let point = place.point.moved(&step);
            let (_, state) = criterion.value(&point)?.ok_or(Error::Overflow)?;
            let slope = criterion.slope(&point, &state)?;
            let parts = point.along_axes(&slope.gradient).into_iter().zip(place.point.turns_from(&point));
            let by_roots: Vec<_> = parts
                .zip(place.point.triangles(&step))
                .map(|((d, turn), l)| 2.0 * &turn * d * turn.tr_mul(&l))
                .collect();
            let gradient = place.point.entries().map(|(t, i, j)| by_roots[t][(i, j)]).chain(slope.free.iter().copied());
            gradient.enumerate().for_each(|(b, value)| hessian[(b, a)] += weight / length * (value - here[b]));
            visit(a, weight / length, &state);
        }
    }
    Ok((hessian * axes.transpose()).symmetric_part())
}

/// Newton's step in natural units, downhill even where the curvature is negative.
struct Step {
    direction: DVector<f64>,
    /// Twice the fall that it promises.
    decrement: f64,
    /// The least curvature, and its direction.
    least: (f64, DVector<f64>),
}

impl Step {
    fn new(hessian: DMatrix<f64>, gradient: &DVector<f64>) -> Option<Self> {
        let finite = hessian.iter().chain(gradient).all(|value| value.is_finite());
        let SymmetricEigen { eigenvectors, eigenvalues } =
            SymmetricEigen::try_new(finite.then_some(hessian)?, 1e-15, 9999)?;
        let along = eigenvectors.tr_mul(gradient);
        // No direction is followed for more than one unit.
        let lengths = along.zip_map(&eigenvalues, |slope, bend| -slope / bend.abs().max(slope.abs()).max(1e-5));
        let least = eigenvalues.imin();
        let least = (eigenvalues[least], eigenvectors.column(least) * -along[least].signum());
        Some(Self { direction: eigenvectors * &lengths, decrement: -along.dot(&lengths), least })
    }
}

struct Search<'a, C> {
    criterion: &'a mut C,
    evaluations: usize,
}

#[derive(PartialEq, Clone, Copy)]
enum Curvature {
    Learned,
    Fresh,
    Exact,
}

impl<C: Criterion> Search<'_, C> {
    fn value(&mut self, point: &Point) -> Result<Option<(f64, C::State)>> {
        self.evaluations += 1;
        threads::poll_if_long(self.criterion.cost())?;
        Ok(self.criterion.value(point)?.filter(|(value, _)| value.is_finite()))
    }

    fn place(&mut self, point: Point, below: f64) -> Result<Option<Place<C::State>>> {
        let found = self.value(&point)?.filter(|(value, _)| *value <= below);
        found.map(|found| Place::new(self.criterion, point, found)).transpose()
    }

    fn match_moments(&mut self, mut place: Place<C::State>) -> Result<Place<C::State>> {
        for round in 0..30 {
            let shapes = &self.criterion.structure().shapes;
            let matched = place.matched(|f| shapes[f].levels as f64, if round > 1 { 10.0 } else { 1.0 });
            let Some((point, change)) = matched.filter(|(_, change)| *change > 0.1) else { break };
            let Some(better) = self.place(point, place.value)? else { break };
            place = better;
            if change < 0.5 || !place.free.is_empty() {
                break;
            }
        }
        Ok(place)
    }

    /// The nearest minimum, whether it is one, and the least curvature there. It gives up on nearing a `known` one.
    fn descend(
        &mut self,
        mut place: Place<C::State>,
        known: Option<&Place<C::State>>,
    ) -> Result<(Place<C::State>, bool, f64)> {
        let (mut curvature, mut kind) = (self.criterion.curvature(&place.point, &place.state)?, Curvature::Fresh);
        let mut earlier = f64::NAN;
        for steps in 0..MOST_STEPS {
            let mut hessian = place.hessian(&curvature);
            let scales = place.scales();
            if kind == Curvature::Exact {
                hessian = match differenced(self.criterion, &place, &scales, |_, _, _| ()) {
                    Err(Error::Overflow) => break,
                    found => found?,
                };
            }
            let gradient = place.by_covariances(&place.gradient, &place.free).component_mul(&place.jacobian());
            let hessian = hessian.map_with_location(|a, b, value| value * scales[a] * scales[b]);
            let Some(step) = Step::new(hessian, &gradient.component_mul(&scales)) else { break };

            if step.decrement < 0.1 && step.least.0 > 0.1 && known.is_some_and(|known| place.approaches(known)) {
                break;
            }

            // What rounding does to the value limits what can be seen of a fall in it.
            let noise = self.criterion.noise(&place.state) * (place.value.abs() + 100.0);
            // The gradient keeps more digits than the value does, so steps go on for as long as they shrink.
            let floor = if step.decrement > 0.3 * earlier { noise * 1e-2 } else { (noise * 1e-2).min(1e-9) };
            let (level, saddle) = (step.decrement < TOLERANCE.max(floor), step.least.0 < -1e-6);
            if level && !saddle {
                return Ok((place, true, step.least.0));
            }
            // Where steps shrink so fast that this one will end within the tolerance, its end needs no derivatives.
            if step.decrement < 1e-7 && step.decrement.powi(2) < TOLERANCE * earlier && step.least.0 > 1.0 {
                let point = place.point.moved(step.direction.component_mul(&scales).as_slice());
                if let Some((value, state)) = self.value(&point)?.filter(|found| found.0 <= place.value + 4.0 * noise) {
                    return Ok((Place { point, value, state, ..place }, true, step.least.0));
                }
            }
            earlier = step.decrement;
            let escaping = saddle && step.decrement < 1e-3;
            let (direction, mut next) = (if escaping { &step.least.1 + &step.direction } else { step.direction }, None);
            let mut length = direction.amax().recip().min(1.0);
            for _ in 0..if kind != Curvature::Learned { 12 } else { 2 * usize::from(!escaping) } {
                let point = place.point.moved((direction.component_mul(&scales) * length).as_slice());
                next = self.place(point, place.value + if escaping { -noise } else { 4.0 * noise })?;
                if next.is_some() {
                    break;
                }
                length *= 0.3;
            }
            let Some(next) = next else {
                if kind == Curvature::Exact {
                    return Ok((place, step.decrement < (100.0 * noise).max(1e-8), step.least.0));
                }
                if kind == Curvature::Learned {
                    curvature = self.criterion.curvature(&place.point, &place.state)?;
                }
                kind = if kind == Curvature::Learned { Curvature::Fresh } else { Curvature::Exact };
                continue;
            };
            if kind == Curvature::Exact && step.decrement < 100.0 * noise && !saddle {
                return Ok((next, true, step.least.0));
            }
            let roots = next.point.entries().count();
            (curvature, kind) = if steps >= PATIENCE || (kind == Curvature::Exact && steps > 0) {
                (curvature, Curvature::Exact)
            } else if direction.rows(0, roots).amax() * length > 0.1 {
                (self.criterion.curvature(&next.point, &next.state)?, Curvature::Fresh)
            } else {
                (next.learn(&place, &curvature), Curvature::Learned)
            };
            place = next;
        }
        Ok((place, false, 0.0))
    }

    /// Sets the sizes that are all but zero to zero, where the criterion is no worse for it.
    fn finish(&mut self, place: Place<C::State>, converged: bool) -> Result<Minimum<C::State>> {
        let Place { mut point, mut value, mut state, units, .. } = place;
        let allowed = value + 1e-10 + 8.0 * self.criterion.noise(&state) * value.abs();
        for share in [1e-2, 1e-5] {
            let mut rounded = point.clone();
            let mut changed = false;
            for (root, units) in rounded.roots.iter_mut().zip(&units) {
                if let Some(axis) = (0..units.len()).find(|&i| root.sizes[i] < share * units[i] && !root.lacks(i)) {
                    root.drop_axis(axis);
                    changed = true;
                }
            }
            if changed && let Some(found) = self.value(&rounded)?.filter(|found| found.0 <= allowed) {
                (point, (value, state)) = (rounded, found);
            }
        }
        Ok(Minimum { point, value, state, converged, evaluations: self.evaluations })
    }
}

/// Starts of many sizes and directions, the same every time.
fn other_starts(mut point: Point, size: f64) -> impl Iterator<Item = Point> {
    let mut seed = 1u64;
    let mut uniform = move || {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 11) as f64 / (1u64 << 52) as f64 - 1.0
    };
    (0..).map(move |start| {
        for root in &mut point.roots {
            let k = root.sizes.len();
            *root = Root::of(match start {
                0 => DMatrix::identity(k, k) * 0.03 * size,
                1 => DMatrix::identity(k, k) * 30.0 * size,
                _ => {
                    let sizes = DVector::from_fn(k, |_, _| size * (3.5 * uniform()).exp());
                    DMatrix::from_fn(k, k, |_, j| uniform() * sizes[j])
                }
            });
        }
        point.clone()
    })
}

/// The minimum from `start`, which is taken to be near it unless `rough`. If `explore` gives a typical size, a small problem whose minimum is on the boundary
/// or poorly determined, and so may have others, is also tried from elsewhere.
pub fn minimise<C: Criterion>(
    criterion: &mut C,
    (start, rough): (Point, bool),
    explore: Option<f64>,
) -> Result<Minimum<C::State>> {
    let mut search = Search { criterion, evaluations: 0 };
    let place = search.place(start, f64::INFINITY)?.ok_or(Error::Overflow)?;
    let place = if rough { search.match_moments(place)? } else { place };
    let (mut best, mut converged, least) = search.descend(place, None)?;
    let faint = best
        .point
        .roots
        .iter()
        .zip(&best.units)
        .any(|(root, units)| root.sizes.iter().zip(units).any(|(s, u)| *s < 0.3 * u));
    if let Some(size) = explore.filter(|_| faint || least < 15.0 || !converged) {
        let wanted = (4 * best.point.entries().count() - 2).min(MOST_STARTS);
        for start in
            other_starts(best.point.clone(), size).take(wanted.min(SPARE_CYCLES / search.criterion.cost().max(1)))
        {
            if let Some(place) = search.place(start, f64::INFINITY)? {
                let (other, reached, _) = search.descend(place, converged.then_some(&best))?;
                let lower = other.value < best.value + if reached && !converged { 1e-7 } else { -1e-7 };
                let [new, old] = [&other, &best].map(|place| search.criterion.runs_off(&place.state));
                if (new == old && lower) || (old && !new && reached) {
                    (best, converged) = (other, reached);
                }
            }
        }
    }
    search.finish(best, converged)
}
