//! The exact nearest neighbours of a few cells among all cells of an embedding.
//!
//! Each batch of cells becomes a k-d tree, which every query searches within the distance of its
//! k-th neighbour so far. Equally distant cells are ordered by a hash of their row, so neither the
//! batches nor an order by label can bias the result. SciPy's tree leaves such ties to the order of
//! the rows, is built on one thread, and cannot carry each query's limit from batch to batch.

use rayon::prelude::*;

use super::key;
use crate::{Columns, Control, Result, require};

const LEAF: usize = 64;
/// Subtrees with fewer cells are built by one thread.
const SERIAL: usize = 1 << 14;

/// The `k` nearest cells of each query, among the cells added so far.
pub struct NearestCells {
    queries: Vec<Query>,
    k: usize,
    rows: u32,
}

#[derive(Clone, Copy)]
struct Point {
    at: [f32; 3],
    tag: u32,
    label: u32,
}

struct Query {
    point: Point,
    /// Candidates as (rank, label), cut back to the best `k` whenever there are twice as many.
    found: Vec<(u64, u32)>,
    /// No cell that ranks above this is among the nearest.
    limit: u64,
}

/// The box around a subtree's cells, and their least tag.
#[derive(Clone, Copy)]
struct Bounds {
    low: [f32; 3],
    high: [f32; 3],
    tag: u32,
}

struct KdTree {
    bounds: Bounds,
    halves: Option<Box<(KdTree, KdTree)>>,
}

impl NearestCells {
    /// `queries` holds the coordinates of the cells at `rows`, which are not their own neighbours.
    ///
    /// # Errors
    /// [`crate::Error::Invalid`] for more than three coordinates; [`crate::Error::NotFinite`].
    pub fn new(queries: &Columns<'_>, rows: &[u32], k: usize) -> Result<Self> {
        require!(k > 0, "at least one neighbour is needed");
        let points = points(queries, rows.iter().map(|&row| (row, 0)))?;
        let query = |point| Query {
            point,
            found: Vec::with_capacity(2 * k),
            limit: u64::MAX,
        };
        Ok(Self {
            queries: points.into_iter().map(query).collect(),
            k,
            rows: 0,
        })
    }

    /// Takes the next cells, with the label of each.
    ///
    /// # Errors
    /// As [`Self::new`].
    pub fn add(&mut self, cells: &Columns<'_>, labels: &[u32], control: &Control) -> Result<()> {
        let rows = (0..).map(|row| self.rows.wrapping_add(row));
        let mut points = points(cells, rows.zip(labels.iter().copied()))?;
        self.rows = self.rows.wrapping_add(points.len() as u32);
        let tree = KdTree::new(&mut points);
        self.queries.par_iter_mut().try_for_each(|query| {
            tree.search(&points, query, self.k);
            query.prune(self.k);
            control.check()
        })
    }

    /// The labels of each query's neighbours, query after query, in no order within one.
    pub fn labels(&self) -> Vec<u32> {
        let found = self.queries.iter().flat_map(|query| &query.found);
        found.map(|&(_, label)| label).collect()
    }
}

fn points(cells: &Columns<'_>, rows: impl Iterator<Item = (u32, u32)>) -> Result<Vec<Point>> {
    let point = |(row, label)| Point {
        at: [0.0; 3],
        tag: scramble(row),
        label,
    };
    let mut points: Vec<_> = rows.map(point).collect();
    require!(
        cells.markers() <= 3 && cells.cells() == points.len(),
        "each cell needs a label and at most three coordinates"
    );
    let mut values = vec![0.0; points.len()];
    for axis in 0..cells.markers() {
        cells.read(axis, 0, &mut values)?;
        for (point, &value) in points.iter_mut().zip(&values) {
            point.at[axis] = value;
        }
    }
    Ok(points)
}

/// A hash that no two rows share, as each step can be undone.
fn scramble(row: u32) -> u32 {
    let mix = |x: u32| (x ^ (x >> 15)).wrapping_mul(0x9E37_79B1);
    mix(mix(mix(row)))
}

/// Orders cells by squared distance, then by tag.
fn rank(gaps: [f32; 3], tag: u32) -> u64 {
    let distance = gaps[0] * gaps[0] + gaps[1] * gaps[1] + gaps[2] * gaps[2];
    u64::from(distance.to_bits()) << 32 | u64::from(tag)
}

impl Query {
    fn prune(&mut self, k: usize) {
        if self.found.len() >= k {
            self.limit = self.found.select_nth_unstable_by_key(k - 1, |c| c.0).1.0;
            self.found.truncate(k);
        }
    }
}

impl Bounds {
    fn around(points: &[Point]) -> Self {
        let (mut low, mut high, mut tag) = ([f32::MAX; 3], [f32::MIN; 3], u32::MAX);
        for point in points {
            // Unlike `f32::min`, a comparison is one instruction.
            for (axis, &x) in point.at.iter().enumerate() {
                low[axis] = if x < low[axis] { x } else { low[axis] };
                high[axis] = if x > high[axis] { x } else { high[axis] };
            }
            tag = tag.min(point.tag);
        }
        Self { low, high, tag }
    }

    /// The best rank that a cell in this box can have for a query at `at`.
    fn best(&self, at: [f32; 3]) -> u64 {
        let gap = |axis: usize| (self.low[axis] - at[axis]).max(at[axis] - self.high[axis]);
        rank([0, 1, 2].map(|axis| gap(axis).max(0.0)), self.tag)
    }
}

impl KdTree {
    /// Reorders `points` so that each subtree's cells are the first or second half of its parent's.
    fn new(points: &mut [Point]) -> Self {
        let (bounds, count) = (Bounds::around(points), points.len());
        if count <= LEAF {
            return Self {
                bounds,
                halves: None,
            };
        }
        let width = |axis: usize| bounds.high[axis] - bounds.low[axis];
        let axis = (1..3).fold(0, |best, i| if width(i) > width(best) { i } else { best });
        if width(axis) > 0.0 {
            points.select_nth_unstable_by_key(count / 2, |point| key(point.at[axis]));
        } else {
            points.select_nth_unstable_by_key(count / 2, |point| point.tag);
        }
        let (first, second) = points.split_at_mut(count / 2);
        let halves = if count < SERIAL {
            (Self::new(first), Self::new(second))
        } else {
            rayon::join(|| Self::new(first), || Self::new(second))
        };
        Self {
            bounds,
            halves: Some(Box::new(halves)),
        }
    }

    fn search(&self, points: &[Point], query: &mut Query, k: usize) {
        let Point { at, tag, .. } = query.point;
        let Some(halves) = &self.halves else {
            for point in points {
                let rank = rank([0, 1, 2].map(|axis| point.at[axis] - at[axis]), point.tag);
                if rank < query.limit && point.tag != tag {
                    query.found.push((rank, point.label));
                    if query.found.len() == 2 * k {
                        query.prune(k);
                    }
                }
            }
            return;
        };
        let (first, second) = points.split_at(points.len() / 2);
        let mut sides = [(&halves.0, first), (&halves.1, second)]
            .map(|(tree, points)| (tree.bounds.best(at), tree, points));
        if sides[1].0 < sides[0].0 {
            sides.swap(0, 1);
        }
        for (best, tree, points) in sides {
            if best < query.limit {
                tree.search(points, query, k);
            }
        }
    }
}
