//! Finds an origin for each variable, and a centre and a scale for each column.

use super::{Fold, Partial, Size, Source};
use crate::design::{Layout, Scaling, Tile};
use crate::kernels::panel::Panel;
use crate::kernels::products::{lane_sum, range, sum};
use crate::runtime::simd::vectorised;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};

/// The weighted sum and the range of each dense column, of each block's values, of the response and of each
/// variable whose origin may move; and last the sum of the weights.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Survey {
    /// Only a linear model's response is scaled.
    pub response: bool,
    pub origins: bool,
}

impl Survey {
    fn movable(self, layout: &Layout) -> impl Iterator<Item = usize> {
        layout.movable().filter(move |_| self.origins)
    }
}

impl Fold for Survey {
    fn size(&self, layout: &Layout) -> Size {
        let columns = layout.dense.len() + layout.blocks.len() + 1 + self.movable(layout).count();
        Size { sums: columns + 1, maxima: 2 * columns, ..Size::default() }
    }

    fn row_cost(&self, layout: &Layout) -> usize {
        layout.dense.len()
    }

    fn start(&self, _: &Layout, rows: usize) -> impl FnMut(&Tile, &mut Partial) {
        let mut panel = Panel::scratch(rows, 3);
        move |tile, partial| {
            let ([y, spare, weights], table) = (panel.split(), tile.rows.table);
            if self.response {
                tile.read_linear_response(y, spare);
            }
            let weights = table.weights.map(|column| {
                tile.read(Some(column), 1.0, weights);
                &weights[..tile.len]
            });
            let mut k = 0;
            let mut add = |column: Option<&[f64]>| {
                if let Some(values) = column.map(|column| &column[..tile.len]) {
                    let (low, high) = range(values);
                    partial.sums[k] += match weights {
                        Some(weights) => vectorised!(lane_sum([weights, values], |[w, x]| w * x)),
                        None => sum(values),
                    };
                    partial.maxima[2 * k] = partial.maxima[2 * k].max(-low);
                    partial.maxima[2 * k + 1] = partial.maxima[2 * k + 1].max(high);
                }
                k += 1;
            };
            let dense =
                tile.layout.dense.iter().enumerate().map(|(k, dense)| (!dense.is_ones()).then(|| tile.dense.column(k)));
            let blocks = (0..tile.layout.blocks.len()).map(|block| tile.values(block));
            dense.chain(blocks).chain([self.response.then_some(&*y)]).for_each(&mut add);
            for numeric in self.movable(tile.layout) {
                tile.read(Some(table.numerics[numeric]), 0.0, spare);
                add(Some(spare));
            }
            partial.sums[k] += weights.map_or(tile.len as f64, sum);
        }
    }
}

/// Where a surveyed column's values lie.
struct Extent {
    low: f64,
    high: f64,
    /// Weighted.
    mean: f64,
}

impl Extent {
    fn read(found: &Partial, k: usize) -> Self {
        let (low, high) = (-found.maxima[2 * k], found.maxima[2 * k + 1]);
        Self { low, high, mean: (found.sums[k] / found.sums[found.sums.len() - 1]).max(low).min(high) }
    }

    /// The mean, unless a few huge values may have dragged it so far that subtracting it would round the others
    /// away. A column that reaches so near zero beside its range has no need of a centre.
    fn centre(&self) -> f64 {
        let nearest_zero = 0f64.max(self.low).min(self.high);
        let dragged = self.mean.abs() > 2.0 * nearest_zero.abs() && 3.0 * self.mean.abs() < self.high - self.low;
        if dragged { nearest_zero } else { self.mean }
    }

    /// A point among values that are far from zero. It has few digits, so that subtracting it rounds nothing.
    fn origin(&self) -> Option<f64> {
        let range = self.high - self.low;
        (range.is_normal() && self.mean.abs() > 8.0 * range).then(|| {
            let step = libm::ldexp(1.0, libm::ilogb(range) - 3);
            (self.mean / step).round() * step
        })
    }
}

/// Runs `work` under a scaling from a sample and, if the other rows prove far larger, under one from them all.
pub(crate) fn with_scaling<T>(source: Source, survey: Survey, work: impl Fn(Scaling) -> Result<T>) -> Result<T> {
    let scaling = choose_scaling(source, source.sample(4096), survey)?;
    let is_sampled = scaling.sampled_weight.is_some();
    let outcome = match work(scaling) {
        Err(Error::Overflow) if is_sampled => work(choose_scaling(source, source, survey)?),
        other => other,
    };
    match outcome {
        Err(Error::OriginMatters) if survey.origins => with_scaling(source, Survey { origins: false, ..survey }, work),
        other => other,
    }
}

/// A scaling that puts each column's values in the `surveyed` rows within about one of zero.
fn choose_scaling(source: Source, surveyed: Source, survey: Survey) -> Result<Scaling> {
    let (layout, mut scaling) = (source.layout, Scaling::none(source.layout));
    let mut found = surveyed.run(&scaling, &survey)?;
    if surveyed.count() < source.count() {
        let dense = layout.dense.iter().map(|dense| !dense.numerics.is_empty());
        let mut numeric = dense.chain(layout.blocks.iter().map(|_| true)).chain([true]).zip(found.maxima.chunks(2));
        // A numeric column that is zero throughout the sample could be of any magnitude.
        if numeric.any(|(numeric, range)| numeric && range == [0.0, 0.0]) {
            return choose_scaling(source, source, survey);
        }
        scaling.sampled_weight = found.sums.last().map(|weights| weights / surveyed.count() as f64);
    }

    for (k, numeric) in (layout.dense.len() + layout.blocks.len() + 1..).zip(survey.movable(layout)) {
        if let Some(origin) = Extent::read(&found, k).origin().filter(|_| layout.margins_of(numeric).is_some()) {
            scaling.origins.set(layout, numeric, origin);
        }
    }
    if !scaling.origins.is_empty() {
        found = surveyed.run(&scaling, &Survey { origins: false, ..survey })?;
    }

    let last = [layout.width()];
    let dense = layout.dense.iter().map(|dense| (std::slice::from_ref(&dense.column), true, true));
    let blocks = layout.blocks.iter().map(|block| (&block.columns[..], false, !block.numerics.is_empty()));
    for (k, (columns, centred, scaled)) in dense.chain(blocks).chain([(&last[..], true, survey.response)]).enumerate() {
        let ones = layout.dense.get(k).is_some_and(|dense| dense.is_ones());
        if ones || !scaled {
            continue;
        }
        let extent @ Extent { low, high, mean } = Extent::read(&found, k);
        let centre = if centred && layout.intercept { extent.centre() } else { 0.0 };
        let spread = (high - centre).max(centre - low);
        let magnitude = [spread, centre.abs(), 1.0].into_iter().find(|&size| size > 0.0).unwrap_or(1.0);
        for &column in columns {
            scaling.centre[column] = centre;
            scaling.scale[column] = libm::ldexp(1.0, -libm::ilogb(magnitude).clamp(-1000, 1000));
        }
        let block =
            k.checked_sub(layout.dense.len()).filter(|&b| layout.blocks.get(b).is_some_and(|b| !b.margins.is_empty()));
        if let Some(block) = block.filter(|_| mean.abs() > (high - low) / 2.0) {
            scaling.block_centre[block] = mean * scaling.scale[columns[0]];
        }
    }
    if !scaling.origins.is_empty() {
        scaling.list_moves(layout);
    }
    Ok(scaling)
}
