//! Factors as a graph: levels are joined by the rows that they share.
//!
//! Its components give the rank. With the first factor eliminated, another's equations are the graph's Laplacian,
//! and a Cholesky factor of that makes a barely connected panel as quick to solve as any. Eliminating a level joins
//! all its neighbours; where those are many, a random tree with the same expectation stands for the clique (Gao, Kyng
//! and Spielman, 2023, "Robust and practical solution of Laplacian equations by approximate elimination").

use super::lanes::Lanes;
use super::system::System;
use crate::runtime::simd::vectorised;
use crate::runtime::threads;
use crate::{Error, Result};

/// A neighbour, and the weight of the edge to it.
type Edge = (u32, f64);
const ABSENT: u32 = u32::MAX;
/// Up to this many neighbours are joined exactly, while that does not make the graph much larger.
const MOST_EXACT: usize = 32;
/// A longer list of edges is only added to, and is tidied when its level is eliminated.
const MOST_TIDY: usize = 96;

impl System {
    /// The number of sets of levels that the rows connect in factors `a < b`, and for each of the two, each level's set.
    pub fn components(&self, a: usize, b: usize) -> Result<(usize, [Vec<u32>; 2])> {
        if a >= b || b >= self.shapes.len() {
            return Err(Error::Shape("components need two factors, in order"));
        }
        let (size, level_of) = (self.counts[b].len(), self.level_in(b));
        let mut parent: Vec<u32> = (0..size as u32).collect();
        let root = |parent: &mut [u32], mut level: usize| {
            while parent[level] as usize != level {
                parent[level] = parent[parent[level] as usize];
                level = parent[level] as usize;
            }
            level
        };
        // Each level of `a` is represented by the first level of `b` that it meets.
        let (mut met, mut sets) =
            (vec![ABSENT; self.counts[a].len()], self.counts[b].iter().filter(|&&n| n > 0).count());
        let own = (a > 0).then(|| self.level_in(a));
        for (group, rows) in self.groups().enumerate() {
            for row in rows.take(if sets > 1 { usize::MAX } else { 0 }) {
                let (first, level) = (&mut met[own.as_ref().map_or(group, |own| own(row))], level_of(row));
                if *first == ABSENT {
                    *first = level as u32;
                } else if *first as usize != level {
                    let (left, right) = (root(&mut parent, *first as usize), root(&mut parent, level));
                    parent[left.max(right)] = left.min(right) as u32;
                    sets -= usize::from(left != right);
                }
            }
        }
        // A root is its set's first level, so one pass in order numbers them all.
        let (mut labels, mut count) = (vec![0; size], 0);
        for level in (0..size).filter(|&level| self.counts[b][level] > 0) {
            labels[level] = if parent[level] as usize == level { count } else { labels[parent[level] as usize] };
            count += u32::from(parent[level] as usize == level);
        }
        met.iter_mut().for_each(|first| *first = labels.get(*first as usize).copied().unwrap_or(0));
        Ok((sets, [met, labels]))
    }

    /// About what share of the rows bring a level of the first factor to another level of this one than its first row's.
    pub(super) fn mobility(&self, factor: usize) -> f64 {
        let (level_of, groups) = (self.level_in(factor), self.groups());
        let (step, mut rows, mut moves, mut levels) = (groups.len() / 512 + 1, 1, 0, vec![]);
        for group in groups.step_by(step) {
            levels.clear();
            levels.extend(group.take(256).map(&level_of));
            rows += levels.len();
            levels.sort_unstable();
            moves += levels.windows(2).filter(|pair| pair[0] != pair[1]).count();
        }
        moves as f64 / rows as f64
    }
}

struct Graph {
    edges: Vec<Vec<Edge>>,
    is_gone: Vec<bool>,
    /// Scratch: where each level is in the list at hand.
    marks: Vec<u32>,
    random: u64,
}

impl Graph {
    fn new(size: usize) -> Self {
        Self { edges: vec![vec![]; size], is_gone: vec![false; size], marks: vec![ABSENT; size], random: 1 }
    }

    /// Adds up the edges to the same level, and removes those to a level that is gone.
    fn tidy(&mut self, edges: &mut Vec<Edge>) {
        let mut len = 0;
        for k in 0..edges.len() {
            let (level, weight) = edges[k];
            match self.marks[level as usize] {
                _ if self.is_gone[level as usize] || weight <= 0.0 => {}
                ABSENT => (self.marks[level as usize], edges[len], len) = (len as u32, (level, weight), len + 1),
                place => edges[place as usize].1 += weight,
            }
        }
        edges.truncate(len);
        edges.iter().for_each(|edge| self.marks[edge.0 as usize] = ABSENT);
    }

    fn tidy_level(&mut self, level: usize) {
        let mut edges = std::mem::take(&mut self.edges[level]);
        self.tidy(&mut edges);
        self.edges[level] = edges;
    }

    fn link(&mut self, a: u32, b: u32, weight: f64) {
        for (from, to) in [(a, b), (b, a)] {
            let edges = &self.edges[from as usize];
            if edges.len() >= 32 && edges.len() == edges.capacity() {
                self.tidy_level(from as usize);
                let edges = &mut self.edges[from as usize];
                edges.reserve(edges.len());
            }
            self.edges[from as usize].push((to, weight));
        }
    }

    /// Joins the neighbours of a level that is eliminated, each pair by the product of their weights over the total.
    fn join(&mut self, star: &mut [Edge], exactly: bool) {
        let total: f64 = star.iter().map(|edge| edge.1).sum();
        if exactly {
            return (0..star.len()).for_each(|k| self.join_to_others(star, k, total));
        }
        star.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let heavier: Vec<f64> =
            star.iter().scan(0.0, |sum, edge| Some(std::mem::replace(sum, *sum + edge.1))).collect();
        for k in 1..star.len() {
            self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            let point = (self.random >> 11) as f64 / (1u64 << 53) as f64 * heavier[k];
            let other = heavier[1..k].partition_point(|&sum| sum <= point);
            self.link(star[k].0, star[other].0, star[k].1 * (heavier[k] / total));
        }
    }

    fn join_to_others(&mut self, star: &[Edge], k: usize, total: f64) {
        let (level, share) = (star[k].0, star[k].1 / total);
        let others = star.iter().filter(|edge| edge.0 != level).map(|&(other, weight)| (other, weight * share));
        let edges = &mut self.edges[level as usize];
        edges.extend(others);
        if edges.len() <= MOST_TIDY || edges.capacity() - edges.len() < MOST_EXACT {
            self.tidy_level(level as usize);
            let edges = &mut self.edges[level as usize];
            edges.reserve(if edges.len() > MOST_TIDY / 2 { edges.len() } else { 0 });
        }
    }

    /// Eliminates every level, those with fewest neighbours first.
    fn factor(mut self, places: impl Fn(u32) -> u32) -> Result<Laplacian> {
        let size = self.edges.len();
        let bucket = |degree: usize| if degree < 64 { degree } else { 58 + degree.ilog2() as usize };
        let (mut queue, mut own) = (vec![vec![]; 128], vec![0; size]);
        for level in (0..size).rev() {
            self.tidy_level(level);
            own[level] = bucket(self.edges[level].len());
            queue[own[level]].push(level);
        }
        let mut budget = (1 << 20) + 64 * self.edges.iter().map(Vec::len).sum::<usize>().min(1 << 20);
        let (mut found, mut least) = (Laplacian { pivots: vec![], shares: vec![], signs_from: usize::MAX }, 0);
        while least < queue.len() {
            let Some(level) = queue[least].pop() else {
                least += 1;
                continue;
            };
            if self.is_gone[level] || own[level] != least {
                continue;
            }
            if level % 1024 == 0 {
                threads::poll_if_long(usize::MAX)?;
            }
            self.tidy_level(level);
            let mut star = std::mem::take(&mut self.edges[level]);
            self.is_gone[level] = true;
            let (total, pairs) = (star.iter().map(|edge| edge.1).sum::<f64>(), star.len() * star.len());
            found.shares.extend(star.iter().map(|&(other, weight)| (places(other), weight / total)));
            // The last level of a component has no neighbour left, and is the one whose effect is zero.
            found.pivots.push((
                places(level as u32),
                star.len() as u32,
                if total.is_normal() { 1.0 / total } else { 0.0 },
            ));
            let exactly = star.len() <= 3 || star.len() <= MOST_EXACT && pairs <= budget;
            budget -= if exactly { pairs.min(budget) } else { 0 };
            self.join(&mut star, exactly);
            for other in star.iter().map(|edge| edge.0 as usize) {
                let now = bucket(self.edges[other].len());
                if std::mem::replace(&mut own[other], now) != now {
                    queue[now].push(other);
                    least = least.min(now);
                }
            }
        }
        Ok(found)
    }
}

/// A Cholesky factor of a Laplacian, on the places of the levels' intercepts.
pub(super) struct Laplacian {
    /// In the order of elimination: a level, its number of `shares`, and the reciprocal of its pivot.
    pivots: Vec<(u32, u32, f64)>,
    shares: Vec<Edge>,
    /// Two factors' own equations are a Laplacian once the effects from this place on change sign.
    signs_from: usize,
}

impl Laplacian {
    /// That of one factor after the first is eliminated.
    pub fn after_first(system: &System, factor: usize) -> Result<Self> {
        let (level_of, shape, start) = (system.level_in(factor), system.shapes[factor], system.range(factor).start);
        let (mut graph, mut star) = (Graph::new(shape.levels + 1), vec![]);
        for (group, rows) in system.groups().enumerate() {
            if group % 4096 == 0 {
                threads::poll_if_long(system.len())?;
            }
            if rows.clone().fold(true, |stays, row| stays & (level_of(row) == level_of(rows.start))) {
                continue;
            }
            star.clear();
            star.extend(rows.map(|row| (level_of(row) as u32, system.weight(row))));
            graph.tidy(&mut star);
            if let [(a, left), (b, right)] = star[..] {
                graph.link(a, b, left * (right / (left + right)));
            } else {
                let exactly = star.len() <= 5;
                graph.join(&mut star, exactly);
            }
        }
        graph.factor(|level| (start + level as usize * shape.width()) as u32)
    }

    /// That of factors `a < b` together, neither of which is the first.
    pub fn of_pair(system: &System, a: usize, b: usize) -> Result<Self> {
        let (left, right, split) = (system.level_in(a), system.level_in(b), system.counts[a].len());
        let mut graph = Graph::new(split + system.counts[b].len());
        (0..system.len()).for_each(|row| graph.link(left(row) as u32, (split + right(row)) as u32, system.weight(row)));
        let starts = [a, b].map(|factor| (system.range(factor).start, system.shapes[factor].width()));
        let place = |level: u32| {
            let second = usize::from(level as usize >= split);
            (starts[second].0 + (level as usize - second * split) * starts[second].1) as u32
        };
        Ok(Self { signs_from: starts[1].0, ..graph.factor(place)? })
    }

    /// Adds the solution for `residual` to `out`.
    pub fn solve(&self, residual: &[Lanes], scratch: &mut [Lanes], out: &mut [Lanes]) {
        let sign = |place: usize| if place < self.signs_from { 1.0 } else { -1.0 };
        vectorised! {
            self.pivots.iter().map(|pivot| pivot.0 as usize).for_each(|k| scratch[k] = residual[k] * sign(k));
            let mut end = 0;
            for &(place, count, _) in &self.pivots {
                let own = scratch[place as usize];
                self.shares[end..][..count as usize].iter().for_each(|&(k, share)| scratch[k as usize] += own * share);
                end += count as usize;
            }
            for &(place, count, reciprocal) in self.pivots.iter().rev() {
                let (place, shares) = (place as usize, &self.shares[end - count as usize..end]);
                let own = scratch[place] * reciprocal;
                scratch[place] = shares.iter().fold(own, |sum, &(k, share)| sum + scratch[k as usize] * share);
                out[place] += scratch[place] * sign(place);
                end -= count as usize;
            }
        }
    }
}
