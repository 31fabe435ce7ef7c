//! Parallel work whose result does not depend on the number of threads, and that the host can interrupt.
//!
//! Threads are scoped to one call, so there is no pool for a fork to leave broken.

use crate::{Error, Result};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// Below about this many cycles of work, starting a thread costs more than it saves.
const WORTH_A_THREAD: usize = 600_000;
const POLL_EVERY: Duration = Duration::from_millis(100);

static COUNT: AtomicUsize = AtomicUsize::new(0);
static INTERRUPT: OnceLock<fn() -> bool> = OnceLock::new();

thread_local! {
    /// Inside a parallel call: the flag by which its threads stop one another.
    static TEAM: Cell<Option<Arc<AtomicBool>>> = const { Cell::new(None) };
    static IS_HELPER: Cell<bool> = const { Cell::new(false) };
    static LAST_POLL: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn count() -> usize {
    if COUNT.load(Relaxed) == 0 {
        set_count(thread::available_parallelism().map_or(1, usize::from));
    }
    COUNT.load(Relaxed)
}

/// Sets the number of threads; 0 means one for each available core.
pub fn set_count(threads: usize) {
    COUNT.store(threads, Relaxed);
}

/// Registers the host's test for Ctrl-C. It is called now and then, on the thread that called the engine.
pub fn on_interrupt(requested: fn() -> bool) {
    INTERRUPT.get_or_init(|| requested);
}

fn team() -> Option<Arc<AtomicBool>> {
    let team = TEAM.take();
    TEAM.set(team.clone());
    team
}

fn poll() -> Result<()> {
    let mut stop = team().is_some_and(|stop| stop.load(Relaxed));
    if !stop && !IS_HELPER.get() && LAST_POLL.get().is_none_or(|last| last.elapsed() > POLL_EVERY) {
        stop = INTERRUPT.get().is_some_and(|requested| requested());
        LAST_POLL.set(Some(Instant::now()));
    }
    if stop { Err(Error::Interrupted) } else { Ok(()) }
}

/// Gives the host its chance to interrupt, before work of about this many cycles.
pub(crate) fn poll_if_long(cycles: usize) -> Result<()> {
    if cycles > WORTH_A_THREAD / 8 { poll() } else { Ok(()) }
}

/// Finished items that wait for their turn to be merged.
struct Queue<T, M> {
    waiting: BTreeMap<usize, T>,
    merged: usize,
    merge: M,
    error: Option<Error>,
}

/// Marks a thread as part of a team, and stops the others if it panics.
struct Membership(Arc<AtomicBool>);

impl Drop for Membership {
    fn drop(&mut self) {
        TEAM.set(None);
        if thread::panicking() {
            self.0.store(true, Relaxed);
        }
    }
}

/// Computes `work(0..items)` in parallel and hands the results to `merge` in order.
/// `cycles` estimates the whole job. A call made from inside another stays on its thread.
pub fn fold<T: Send>(
    items: usize,
    cycles: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
    mut merge: impl FnMut(T) + Send,
) -> Result<()> {
    let threads = items.min(cycles / WORTH_A_THREAD);
    let threads = if threads < 2 || team().is_some() { 1 } else { threads.min(count()) };
    if threads == 1 {
        for item in 0..items {
            poll_if_long(cycles)?;
            merge(work(item)?);
        }
        return Ok(());
    }

    let (next, stop, turn) = (AtomicUsize::new(0), Arc::new(AtomicBool::new(false)), Condvar::new());
    let queue = Mutex::new(Queue { waiting: BTreeMap::new(), merged: 0, merge, error: None });
    let run = || {
        TEAM.set(Some(stop.clone()));
        let _membership = Membership(stop.clone());
        loop {
            let item = next.fetch_add(1, Relaxed);
            if item >= items {
                return;
            }
            let result = poll().and_then(|()| work(item));
            let mut guard = queue.lock().unwrap_or_else(PoisonError::into_inner);
            let queue = &mut *guard;
            match result {
                Ok(value) => queue.waiting.insert(item, value),
                Err(error) => {
                    queue.error.get_or_insert(error);
                    return stop.store(true, Relaxed);
                }
            };
            while let Some(value) = queue.waiting.remove(&queue.merged) {
                (queue.merge)(value);
                queue.merged += 1;
            }
            turn.notify_all();
            // Running far ahead of a slow thread would hold many results in memory.
            while guard.waiting.len() > 4 * threads && !stop.load(Relaxed) {
                guard = turn.wait_timeout(guard, POLL_EVERY).unwrap_or_else(PoisonError::into_inner).0;
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // If the system refuses a thread, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, || {
                IS_HELPER.set(true);
                run();
            });
        }
        run();
    });
    queue.into_inner().unwrap_or_else(PoisonError::into_inner).error.map_or(Ok(()), Err)
}

/// Runs `work` on each of `parts` in parallel; they are typically disjoint pieces of an output.
pub fn for_each<P: Send>(parts: impl Iterator<Item = P>, cycles: usize, work: impl Fn(usize, P) + Sync) -> Result<()> {
    if cycles < 2 * WORTH_A_THREAD {
        return parts.enumerate().try_for_each(|(item, part)| poll_if_long(cycles).map(|()| work(item, part)));
    }
    let parts: Vec<_> = parts.map(|part| Mutex::new(Some(part))).collect();
    let take = |item: usize| parts[item].lock().unwrap_or_else(PoisonError::into_inner).take();
    fold(parts.len(), cycles, |item| Ok(take(item).map(|part| work(item, part))), drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_are_merged_in_order() {
        let mut seen = Vec::new();
        fold(500, usize::MAX, Ok, |item| seen.push(item)).unwrap();
        assert_eq!(seen, (0..500).collect::<Vec<_>>());
    }

    #[test]
    fn an_error_stops_every_thread() {
        let work = |item| if item == 3 { Err(Error::NoRows) } else { Ok(()) };
        assert_eq!(fold(usize::MAX / 2, usize::MAX, work, drop), Err(Error::NoRows));
    }
}
