//! Finds a centre and a scale for each column.

use super::{Fold, Partial, Size, Source};
use crate::Result;
use crate::design::{Layout, Scaling, Tile};
use crate::kernels::panel::Panel;
use crate::kernels::products::{range, sum};
use serde::{Deserialize, Serialize};

/// The sum and range of each dense column, each block's values and, for a linear model, the response.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Survey {
    response: bool,
}

impl Fold for Survey {
    fn size(&self, layout: &Layout) -> Size {
        let columns = layout.dense.len() + layout.blocks.len() + 1;
        Size { sums: columns, maxima: 2 * columns, ..Size::default() }
    }

    fn row_cost(&self, layout: &Layout) -> usize {
        layout.dense.len()
    }

    fn start(&self, _: &Layout, rows: usize) -> impl FnMut(&Tile, &mut Partial) {
        let mut panel = Panel::scratch(rows, 2);
        move |tile, partial| {
            let [y, spare] = panel.split();
            if self.response {
                tile.read_linear_response(y, spare);
            }
            let dense = (0..tile.layout.dense.len()).map(|k| Some(tile.dense.column(k)));
            let blocks = (0..tile.layout.blocks.len()).map(|block| tile.values(block));
            for (k, column) in dense.chain(blocks).chain([self.response.then_some(&*y)]).enumerate() {
                let values = column.map_or(&[1.0][..], |column| &column[..tile.len]);
                let (low, high) = range(values);
                partial.sums[k] += sum(values);
                partial.maxima[2 * k] = partial.maxima[2 * k].max(-low);
                partial.maxima[2 * k + 1] = partial.maxima[2 * k + 1].max(high);
            }
        }
    }
}

/// A scaling that puts each column's values within about one of zero.
pub(crate) fn choose_scaling(source: Source, response: bool) -> Result<Scaling> {
    let (layout, mut scaling) = (source.layout, Scaling::none(source.layout));
    let mut surveyed = source.sample(4096);
    let mut found = surveyed.run(&scaling, &Survey { response })?;
    let dense = layout.dense.iter().map(|dense| !dense.numerics.is_empty());
    let mut numeric = dense.chain(layout.blocks.iter().map(|_| true)).chain([true]).zip(found.maxima.chunks(2));
    // A numeric column that is zero throughout the sample could be of any magnitude.
    if surveyed.count() < source.count() && numeric.any(|(numeric, range)| numeric && range == [0.0, 0.0]) {
        (surveyed, found) = (source, source.run(&scaling, &Survey { response })?);
    }

    let last = [layout.width()];
    let dense = layout.dense.iter().map(|dense| (std::slice::from_ref(&dense.column), true, true));
    let blocks = layout.blocks.iter().map(|block| (&block.columns[..], false, !block.numerics.is_empty()));
    for (k, (columns, centred, scaled)) in dense.chain(blocks).chain([(&last[..], true, response)]).enumerate() {
        let ones = layout.dense.get(k).is_some_and(|dense| dense.numerics.is_empty() && dense.lookups.is_empty());
        if ones || !scaled {
            continue;
        }
        let (low, high) = (-found.maxima[2 * k], found.maxima[2 * k + 1]);
        let mean = (found.sums[k] / surveyed.count() as f64).max(low).min(high);
        let centre = if centred && layout.intercept { mean } else { 0.0 };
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
    Ok(scaling)
}
