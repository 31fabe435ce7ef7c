//! One pass over the rows: a task, the partial results it leaves, and where the rows live.
//!
//! Every algorithm in the engine sees the data only through [`Source::run`]. A [`Pass`] and its
//! [`Partial`] results can be serialised, so the rows may as well be on disk or on other machines.

pub(crate) mod gram;
pub(crate) mod residual;
pub(crate) mod survey;

use crate::design::{Layout, Rows, Scaling, Tile};
use crate::glm::tasks::{Escape, Response, RoundedBinomial, ThetaScore};
use crate::kernels::exact::Exact;
use crate::kernels::panel::TILE;
use crate::runtime::{ensure_memory, threads, zeros};
use crate::{Error, Result};
use serde::{Deserialize, Serialize};

/// What some rows contribute to a pass. Its size depends on the model, never on the number of rows.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Partial {
    pub(crate) sums: Vec<f64>,
    pub(crate) exact: Vec<Exact>,
    pub(crate) maxima: Vec<f64>,
}

/// The lengths of a [`Partial`]'s three parts.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Size {
    pub sums: usize,
    pub exact: usize,
    pub maxima: usize,
}

impl Partial {
    fn new(size: Size) -> Self {
        let (sums, exact) = (zeros(size.sums), zeros(size.exact));
        Self { sums, exact, maxima: vec![f64::NEG_INFINITY; size.maxima] }
    }

    pub fn merge(&mut self, other: &Self) {
        self.sums.iter_mut().zip(&other.sums).for_each(|(a, b)| *a += b);
        self.exact.iter_mut().zip(&other.exact).for_each(|(a, b)| *a = a.plus(*b));
        self.maxima.iter_mut().zip(&other.maxima).for_each(|(a, b)| *a = a.max(*b));
    }
}

pub(crate) trait Fold: Sync {
    fn size(&self, layout: &Layout) -> Size;

    /// Roughly the cycles that a row takes once it is in a tile.
    fn row_cost(&self, layout: &Layout) -> usize;

    /// Sets up scratch space for tiles of `rows` rows, and returns the function that adds one to a partial result.
    fn start(&self, layout: &Layout, rows: usize) -> impl FnMut(&Tile, &mut Partial);

    /// Follows the last of the tiles that are added to a partial result.
    fn finish(&self, _: &mut Partial) {}
}

/// Lists the folds once, for both serialising and running them.
macro_rules! tasks {
    ($($name:ident($fold:ty)),*) => {
        #[derive(Serialize, Deserialize)]
        pub(crate) enum Task { $($name($fold)),* }

        impl Task {
            fn fold(&self, layout: &Layout, scaling: &Scaling, rows: Rows) -> Result<Partial> {
                match self { $(Self::$name(task) => fold(task, layout, scaling, rows)),* }
            }
        }

        $(impl From<$fold> for Task {
            fn from(task: $fold) -> Self { Self::$name(task) }
        })*
    };
}
tasks!(
    Survey(survey::Survey),
    Gram(gram::Gram),
    Residual(residual::Residual),
    Response(Response),
    Escape(Escape),
    ThetaScore(ThetaScore),
    RoundedBinomial(RoundedBinomial)
);

/// Folds chunks of tiles in parallel. The chunks depend on the problem alone and are merged in
/// order, so every sum is rounded the same way for any number of threads.
pub(crate) fn fold(task: &impl Fold, layout: &Layout, scaling: &Scaling, rows: Rows) -> Result<Partial> {
    const CHUNK_CYCLES: usize = 800_000;
    let (size, cost) = (task.size(layout), task.row_cost(layout) + layout.row_cost());
    let values = size.sums.saturating_add(2 * size.exact);
    ensure_memory(values.saturating_mul(threads::count() + 1))?;
    // A chunk is long enough to repay clearing and merging its partial result.
    let per_chunk = (CHUNK_CYCLES.max(values * 200) / (cost * TILE)).clamp(1, 512);
    // A few chunks are made equal, and as many as two or four threads can share evenly.
    let tiles = rows.tiles();
    let chunks = match tiles.div_ceil(per_chunk) {
        few @ ..=2 => few,
        more => more.next_multiple_of(4).min(tiles),
    };
    let checks = Tile::would_check(layout, scaling, rows);
    let work = |chunk: usize| {
        let (mut tile, mut partial, mut digest) = (Tile::new(layout, scaling, rows), Partial::new(size), 0u64);
        let mut add = task.start(layout, tile.capacity);
        for index in chunk * tiles / chunks..(chunk + 1) * tiles / chunks {
            if checks {
                digest = digest.wrapping_add(tile.load_checked(index)?)
            } else {
                tile.load(index)
            }
            add(&tile, &mut partial);
        }
        task.finish(&mut partial);
        Ok((partial, digest))
    };
    let (mut total, mut digest): (Option<Partial>, _) = (None, 0u64);
    threads::fold(chunks, rows.count() * cost, work, |(partial, own)| {
        digest = digest.wrapping_add(own);
        match &mut total {
            Some(total) => total.merge(&partial),
            None => total = Some(partial),
        }
    })?;
    if let Some(place) = rows.table.digest.as_ref().filter(|_| checks) {
        place.get_or_init(|| digest);
    }
    Ok(total.unwrap_or_else(|| Partial::new(size)))
}

/// A task on its way to rows that are held elsewhere.
#[derive(Serialize, Deserialize)]
pub struct Pass {
    task: Task,
    scaling: Scaling,
    null_model: bool,
}

impl Pass {
    pub fn fold(&self, layout: &Layout, rows: Rows) -> Result<Partial> {
        let null = layout.null();
        let layout = if self.null_model { &null } else { layout };
        if self.scaling.centre.len() != layout.width() + 1 {
            return Err(Error::Shape("a batch does not have the model's columns"));
        }
        self.task.fold(layout, &self.scaling, rows)
    }
}

/// Rows that are not in memory: their number, and a function that folds them all and merges the results.
#[derive(Clone, Copy)]
pub struct Remote<'a> {
    pub count: usize,
    pub fold: &'a (dyn Fn(&Pass) -> Result<Partial> + Sync),
}

/// A model's layout and the rows to fit it to.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub(crate) layout: &'a Layout,
    /// All the rows, or a sample of the remote ones.
    pub(crate) local: Rows<'a>,
    remote: Option<Remote<'a>>,
    null_model: bool,
}

impl<'a> Source<'a> {
    pub fn new(layout: &'a Layout, local: Rows<'a>, remote: Option<Remote<'a>>) -> Self {
        Self { layout, local, remote, null_model: false }
    }

    /// The rows in memory.
    pub fn rows(&self) -> Rows<'a> {
        self.local
    }

    pub(crate) fn count(&self) -> usize {
        self.remote.map_or_else(|| self.local.count(), |remote| remote.count)
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// About `size` rows that are cheap to read. No result may depend on their being typical.
    pub(crate) fn sample(&self, size: usize) -> Self {
        if self.local.count() == 0 { *self } else { Self { local: self.local.sample(size), remote: None, ..*self } }
    }

    /// The same rows under `null`, which is this layout's null model.
    pub(crate) fn under_null(&self, null: &'a Layout) -> Self {
        Self { layout: null, null_model: true, ..*self }
    }

    pub(crate) fn run(&self, scaling: &Scaling, task: &(impl Fold + Clone + Into<Task>)) -> Result<Partial> {
        match self.remote {
            None => fold(task, self.layout, scaling, self.local),
            Some(remote) => (remote.fold)(&Pass {
                task: task.clone().into(),
                scaling: scaling.clone(),
                null_model: self.null_model,
            }),
        }
    }
}
