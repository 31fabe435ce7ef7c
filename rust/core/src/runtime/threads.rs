//! Parallel work whose result does not depend on the number of threads, and that the host can interrupt.
//!
//! Threads are scoped to one call, so there is no pool for a fork to leave broken.

use crate::{Error, Result};
use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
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
    /// A thread's number in its team. The one that called the engine is 0.
    static PLACE: Cell<usize> = const { Cell::new(0) };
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
    if !stop && PLACE.get() == 0 && LAST_POLL.get().is_none_or(|last| last.elapsed() > POLL_EVERY) {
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

fn team_size(items: usize, cycles: usize) -> usize {
    let threads = items.min(cycles / WORTH_A_THREAD);
    if threads < 2 || team().is_some() { 1 } else { threads.min(count()) }
}

/// Computes `work(0..items)` in parallel and hands the results to `merge` in order.
/// `cycles` estimates the whole job. A call made from inside another stays on its thread.
pub fn fold<T: Send>(
    items: usize,
    cycles: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
    mut merge: impl FnMut(T) + Send,
) -> Result<()> {
    let threads = team_size(items, cycles);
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
        for place in 1..threads {
            // If the system refuses a thread, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, move || {
                PLACE.set(place);
                run();
            });
        }
        run();
    });
    queue.into_inner().unwrap_or_else(PoisonError::into_inner).error.map_or(Ok(()), Err)
}

/// Runs `work` on each of `parts` in parallel; they are typically disjoint pieces of an output.
///
/// Each thread has a run of neighbouring parts, and then helps with the longest from its far end. If they took turns,
/// they would reach each new huge page of an output together, and the system would clear one for each of them.
pub fn for_each<P: Send>(parts: impl Iterator<Item = P>, cycles: usize, work: impl Fn(usize, P) + Sync) -> Result<()> {
    if cycles < 2 * WORTH_A_THREAD {
        return parts.enumerate().try_for_each(|(item, part)| poll_if_long(cycles).map(|()| work(item, part)));
    }
    let mut parts: VecDeque<_> = parts.enumerate().collect();
    let (items, threads) = (parts.len(), team_size(parts.len(), cycles));
    let runs = Mutex::new(Vec::from_iter((0..threads).rev().map(|run| parts.split_off(items * run / threads))));
    let take = || {
        let mut runs = runs.lock().unwrap_or_else(PoisonError::into_inner);
        runs[PLACE.get() % threads].pop_front().or_else(|| runs.iter_mut().max_by_key(|run| run.len())?.pop_back())
    };
    fold(items, cycles, |_| Ok(take().map(|(item, part)| work(item, part))), drop)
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
    fn every_part_is_worked_on_once_under_its_own_number() {
        for len in [0, 1, 2, 3, 500] {
            let mut out = vec![0; len];
            for_each(out.iter_mut(), usize::MAX, |item, out| *out += item + 1).unwrap();
            assert_eq!(out, Vec::from_iter(1..=len));
        }
    }

    #[test]
    fn an_error_stops_every_thread() {
        let work = |item| if item == 3 { Err(Error::NoRows) } else { Ok(()) };
        assert_eq!(fold(usize::MAX / 2, usize::MAX, work, drop), Err(Error::NoRows));
    }
}
