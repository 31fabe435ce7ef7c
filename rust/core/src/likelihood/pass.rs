//! One pass over the rows of every design: the loss with its derivatives, or what some directions do to the margins.

use super::Loss;
use super::loss::{Escape, Inputs, Margin, Outputs, SPARE};
use super::sums::Plan;
use crate::design::{Combination, Layout, Rows, Scaling, Tile};
use crate::kernels::panel::{Panel, TILE};
use crate::kernels::products::lane_sum;
use crate::pass::{Fold, Partial, Size, fold};
use crate::runtime::simd::vectorised;
use crate::runtime::threads;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// A margin this large is as good as infinite.
pub(super) const FAR: f64 = 30.0;

/// For each predictor, the coefficients of its design's centred, scaled columns.
pub(super) type Scaled = Vec<Vec<f64>>;

/// Marks the margins that a direction moves, by more than `tolerance`, in a way that they can escape.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Mark {
    pub direction: Scaled,
    pub tolerance: f64,
}

/// What is asked of the rows. It can be serialised, for those that are held elsewhere.
#[derive(Serialize, Deserialize)]
pub struct Request<'a> {
    pub(super) loss: Loss,
    pub(super) plan: Cow<'a, Plan>,
    pub(super) scalings: Cow<'a, [Scaling]>,
    pub(super) coef: Scaled,
    /// With any of these, the Hessian is that of the squares of the margins that none marks. The two maxima are then
    /// of the last: how far it moves another margin, and the multiple of it that takes its own margins `FAR`.
    pub(super) marks: Vec<Mark>,
}

impl Request<'_> {
    /// `designs` have the same rows. The first has the weights and the response; several are its last numeric columns.
    pub fn fold(&self, designs: &[(&Layout, Rows)]) -> Result<Partial> {
        let fits = |((layout, rows), scaling): (&(&Layout, Rows), &Scaling)| {
            layout.width() + 1 == scaling.centre.len() && rows.count() == designs[0].1.count()
        };
        if designs.len() != self.scalings.len() || !designs.iter().zip(&*self.scalings).all(fits) {
            return Err(Error::Shape("a batch does not have the model's columns"));
        }
        let ((layout, rows), responses) = (designs[0], self.loss.row().responses());
        if responses > 1 && rows.table.numerics.len() < layout.numerics + responses {
            return Err(Error::Shape("the table lacks a response"));
        }
        fold(&Task { request: self, designs }, layout, &self.scalings[0], rows)
    }
}

struct Task<'a> {
    request: &'a Request<'a>,
    designs: &'a [(&'a Layout, Rows<'a>)],
}

/// The predictors at some coefficients, without offsets.
struct Predictors {
    combinations: Vec<Combination>,
    values: Panel,
}

impl Predictors {
    fn new(task: &Task, coef: &Scaled, rows: usize) -> Self {
        let own = coef.iter().zip(&task.request.plan.designs);
        let combinations = own.map(|(coef, &design)| Combination::new(task.designs[design].0, [&coef[..]])).collect();
        Self { combinations, values: Panel::scratch(rows, coef.len()) }
    }

    fn load(&mut self, plan: &Plan, tiles: &[&Tile]) {
        for ((combination, out), &design) in self.combinations.iter().zip(self.values.columns_mut()).zip(&plan.designs)
        {
            combination.apply(tiles[design], 0, &mut [out]);
        }
    }

    fn margin(&self, margin: &Margin, row: usize) -> f64 {
        let value = |predictor: Option<usize>| predictor.map_or(0.0, |m| self.values.column(m)[row]);
        value(margin.plus) - value(margin.minus)
    }
}

impl Fold for Task<'_> {
    fn size(&self, _: &Layout) -> Size {
        Size { sums: self.request.plan.len, maxima: 2, ..Size::default() }
    }

    fn row_cost(&self, _: &Layout) -> usize {
        let Request { plan, marks, .. } = self.request;
        plan.row_cost() + (20 + 10 * marks.len()) * plan.designs.len() + plan.pairs.len()
    }

    fn start(&self, _: &Layout, rows: usize) -> impl FnMut(&Tile, &mut Partial) {
        let Request { loss, plan, scalings, coef, marks } = self.request;
        let (loss, k) = (loss.row(), plan.designs.len());
        let designs = self.designs.iter().zip(&**scalings);
        let mut others: Vec<_> =
            designs.skip(1).map(|(&(layout, rows), scaling)| Tile::new(layout, scaling, rows)).collect();
        let mut derived: Vec<_> = (self.designs.iter().zip(&plan.slots))
            .map(|((layout, _), slots)| Combination::new(layout, slots.derived.iter().map(Vec::as_slice)))
            .map(|combination| (Panel::scratch(rows, combination.outputs()), combination))
            .collect();
        let mut eta = Predictors::new(self, coef, rows);
        let mut moves: Vec<_> = marks.iter().map(|mark| Predictors::new(self, &mark.direction, rows)).collect();
        let (mut responses, mut scratch) = (Panel::scratch(rows, loss.responses()), Panel::scratch(rows, 4));
        let mut outputs = Panel::scratch(rows, 1 + k + plan.pairs.len() + SPARE);

        move |tile, partial| {
            others.iter_mut().for_each(|other| other.load(tile.number));
            let (tiles, table): (Vec<_>, _) = ([tile].into_iter().chain(&others).collect(), tile.rows.table);
            let [prior, offset] = scratch.split();
            eta.load(plan, &tiles);
            for (eta, &design) in eta.values.columns_mut().zip(&plan.designs) {
                if let column @ Some(_) = tiles[design].rows.table.offset {
                    tile.read(column, 0.0, offset);
                    vectorised!(eta.iter_mut().zip(&*offset).for_each(|(eta, offset)| *eta += offset));
                }
            }
            for (r, out) in responses.columns_mut().rev().enumerate() {
                let several = table.numerics.iter().rev().nth(r).filter(|_| loss.responses() > 1);
                tile.read(several.copied().or(table.response), 0.0, out);
            }

            let mut columns: Vec<_> = outputs.columns_mut().collect();
            let (found, spare) = columns.split_at_mut(1 + k + plan.pairs.len());
            if marks.is_empty() {
                evaluate(self.request.loss, &responses, &eta.values, found, spare);
                if table.weights.is_some() {
                    tile.read(table.weights, 1.0, prior);
                    vectorised! {
                        for column in found.iter_mut() {
                            column.iter_mut().zip(&*prior).for_each(|(x, w)| *x *= w);
                        }
                    }
                }
            } else {
                moves.iter_mut().for_each(|moved| moved.load(plan, &tiles));
                found.iter_mut().for_each(|column| column.fill(0.0));
                let margins = Margins { request: self.request, responses: &responses, eta: &eta, moves: &moves };
                margins.add(tile.len, &mut found[1 + k..], &mut partial.maxima);
            }
            found.iter_mut().for_each(|column| column[tile.len..].fill(0.0));
            partial.sums[0] += vectorised!(lane_sum([&*found[0]], |[value]| value));

            for ((panel, combination), tile) in derived.iter_mut().zip(&tiles) {
                combination.apply_all(tile, panel);
            }
            let written = plan.slots.iter().zip(&tiles).zip(&derived);
            let written: Vec<_> = written.map(|((slots, tile), (panel, _))| slots.columns(tile, panel)).collect();
            let factors: Vec<_> = found[1..].iter().map(|column| &column[..tile.filled()]).collect();
            plan.add(&tiles, &written, &factors, &mut scratch, &mut partial.sums);
        }
    }
}

/// Fills `found` with the loss, the gradient and the curvature.
fn evaluate<'a>(loss: Loss, responses: &Panel, eta: &Panel, found: &mut [&'a mut [f64]], spare: &mut [&'a mut [f64]]) {
    let (loss, (value, derivatives)) = (loss.row(), found.split_at_mut(1));
    let responses: Vec<_> = (0..loss.responses()).map(|r| responses.column(r)).collect();
    let eta: Vec<_> = (0..loss.predictors()).map(|m| eta.column(m)).collect();
    let (gradient, curvature) = derivatives.split_at_mut(eta.len());
    loss.evaluate(Inputs { responses: &responses, eta: &eta }, Outputs { value: value[0], gradient, curvature, spare });
}

/// A tile's margins, and how each mark moves them.
struct Margins<'a> {
    request: &'a Request<'a>,
    responses: &'a Panel,
    eta: &'a Predictors,
    moves: &'a [Predictors],
}

impl Margins<'_> {
    fn add(&self, len: usize, curvature: &mut [&mut [f64]], maxima: &mut [f64]) {
        let Request { loss, plan, marks, .. } = self.request;
        let (loss, k, last) = (loss.row(), plan.designs.len(), marks.len() - 1);
        let mut places = vec![0; k * k];
        plan.pairs.iter().enumerate().for_each(|(place, (m, l))| places[m * k + l] = place);
        let (mut margins, mut y) = (vec![], vec![0.0; loss.responses()]);
        #[expect(clippy::needless_range_loop, reason = "it indexes every column")]
        for i in 0..len {
            y.iter_mut().enumerate().for_each(|(r, y)| *y = self.responses.column(r)[i]);
            margins.clear();
            loss.margins(&y, &mut margins);
            for (number, (mark, moves)) in marks.iter().zip(self.moves).enumerate() {
                let moved = |margin: &Margin| moves.margin(margin, i);
                let distance =
                    |margin: &Margin| (FAR.copysign(moved(margin)) - self.eta.margin(margin, i)) / moved(margin);
                let fitting = margins.iter().filter(|m| m.escape == Escape::UpFitsRow && moved(m) > mark.tolerance);
                let mut furthest = f64::NEG_INFINITY;
                if let Some(nearest) = fitting.map(distance).reduce(f64::min) {
                    furthest = nearest;
                    margins.clear();
                }
                margins.retain(|margin| {
                    let escapes = match margin.escape {
                        Escape::Nowhere => false,
                        Escape::Up => moved(margin) > mark.tolerance,
                        _ => moved(margin).abs() > mark.tolerance,
                    };
                    if escapes {
                        furthest = furthest.max(distance(margin));
                    } else if number == last {
                        maxima[0] = maxima[0].max(moved(margin).abs());
                    }
                    !escapes
                });
                if number == last {
                    maxima[1] = maxima[1].max(furthest);
                }
            }
            for &Margin { plus, minus, .. } in &margins {
                [plus, minus].into_iter().flatten().for_each(|m| curvature[places[m * k + m]][i] += 1.0);
                if let (Some(m), Some(l)) = (plus, minus) {
                    curvature[places[m.max(l) * k + m.min(l)]][i] -= 1.0;
                }
            }
        }
    }
}

/// For each row, its loss at unit weight, its gradient by the predictors and, if wanted, their whole Hessian.
pub fn by_row(loss: Loss, responses: &[&[f64]], eta: &[&[f64]], hessian: bool, out: &mut [f64]) -> Result<()> {
    let (k, pairs) = (loss.row().predictors(), loss.row().pairs());
    let width = 1 + k + if hessian { k * k } else { 0 };
    let fits = k > 0 && (eta.len(), responses.len()) == (k, loss.row().responses());
    if !fits || responses.iter().chain(eta).any(|x| x.len() * width != out.len()) {
        return Err(Error::Shape("the loss needs other columns"));
    }
    let cycles = 40 * out.len();
    threads::for_each(out.chunks_mut(TILE * width), cycles, |tile, out| {
        let len = out.len() / width;
        let [responses, eta] = [responses, eta].map(|columns| {
            let mut panel = Panel::new(len, columns.len());
            panel.columns_mut().zip(columns).for_each(|(own, x)| own[..len].copy_from_slice(&x[tile * TILE..][..len]));
            panel
        });
        let mut outputs = Panel::scratch(len, 1 + k + pairs.len() + SPARE);
        let mut columns: Vec<_> = outputs.columns_mut().collect();
        let (found, spare) = columns.split_at_mut(1 + k + pairs.len());
        evaluate(loss, &responses, &eta, found, spare);
        for (i, row) in out.chunks_exact_mut(width).enumerate() {
            let (first, square) = row.split_at_mut(1 + k);
            first.iter_mut().zip(&*found).for_each(|(out, column)| *out = column[i]);
            for (&(m, l), column) in pairs.iter().zip(&found[1 + k..]).filter(|_| hessian) {
                (square[m * k + l], square[l * k + m]) = (column[i], column[i]);
            }
        }
    })
}
