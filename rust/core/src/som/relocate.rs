//! Giving rare, distinct populations a node.
//!
//! Batch training spends nodes where cells are many, and leaves a small, distant population on the
//! node of a large one. Here the worst-fitted cells are searched for clumps, and a nearby node of
//! little use moves onto a clump wherever that lowers the sum of squared distances.

use ndarray::{ArrayView2, ArrayViewMut2};
use rayon::prelude::*;

use crate::{Columns, Control, Result, require};

/// The most badly fitted cells that are searched, and the largest share of all cells.
const MOST_OUTLIERS: usize = 2048;
const OUTLIER_SHARE: f64 = 0.02;
/// Every so many of them is tried as the start of a clump.
const START_EVERY: usize = 4;
/// Fewer cells are no population.
const LEAST_CELLS: usize = 5;
/// A node that moves lies within this squared distance on the grid from the node that holds the clump.
const GRID_REACH: f32 = 5.0;
/// The share of its worst-case cost that giving up a node has, once its neighbours have adapted.
const ADAPTED: f32 = 0.25;

/// Weighted points, stored by marker so that the distances to all of them vectorize.
struct Points(Vec<Vec<f32>>);

impl Points {
    fn new(count: usize, weights: &[f32], value: impl Fn(usize, usize) -> f32) -> Self {
        let column = |(marker, weight)| (0..count).map(|i| weight * value(i, marker)).collect();
        Self(weights.iter().enumerate().map(column).collect())
    }

    fn mean(&self, members: &[usize]) -> Vec<f32> {
        let sums = self
            .0
            .iter()
            .map(|column| members.iter().map(|&i| column[i]).sum::<f32>());
        sums.map(|sum| sum / members.len() as f32).collect()
    }

    fn squares_to(&self, place: &[f32]) -> Vec<f32> {
        let mut squares = vec![0.0; self.0[0].len()];
        for (column, at) in self.0.iter().zip(place) {
            for (square, x) in squares.iter_mut().zip(column) {
                *square += (x - at) * (x - at);
            }
        }
        squares
    }
}

/// The worst-fitted cells, and their squared distances to their nodes.
struct Outliers {
    points: Points,
    squares: Vec<f32>,
}

impl Outliers {
    /// How much a node at `place` would lower the sum of squared distances.
    fn gain(&self, place: &[f32]) -> f32 {
        let pairs = self.squares.iter().zip(self.points.squares_to(place));
        pairs.map(|(now, then)| (now - then).max(0.0)).sum()
    }

    /// Where a node would settle from the cell `start`, if it draws enough cells.
    fn clump(&self, start: usize) -> Option<Vec<f32>> {
        let mut members = vec![start];
        for _ in 0..2 {
            let squares = self.points.squares_to(&self.points.mean(&members));
            members = (0..squares.len())
                .filter(|&i| squares[i] < self.squares[i])
                .collect();
        }
        (members.len() >= LEAST_CELLS).then(|| self.points.mean(&members))
    }
}

/// Moves rows of `codes` onto clumps of `cells`, given each cell's node and distance.
///
/// `positions` are the nodes' places on the grid.
///
/// # Errors
/// [`crate::Error::Invalid`] for mismatched sizes.
pub fn relocate(
    cells: &Columns,
    nodes: &[u32],
    distances: &[f32],
    weights: &[f32],
    positions: ArrayView2<f32>,
    mut codes: ArrayViewMut2<f32>,
    control: &Control,
) -> Result<()> {
    let (count, markers) = codes.dim();
    require!(
        [cells.markers(), weights.len()] == [markers; 2]
            && [nodes.len(), distances.len()] == [cells.cells(); 2]
            && positions.nrows() == count
            && nodes.iter().all(|&node| (node as usize) < count),
        "the cells, their nodes and the map differ in size"
    );
    let mut counts = vec![0.0; count];
    nodes.iter().for_each(|&node| counts[node as usize] += 1.0);
    let rows = worst_fitted(distances);
    let mut outliers = Outliers {
        points: Points::new(rows.len(), weights, |i, marker| {
            cells.column(marker)[rows[i]]
        }),
        squares: rows.iter().map(|&row| distances[row].powi(2)).collect(),
    };
    let mut starts: Vec<(f32, usize)> = (0..rows.len())
        .into_par_iter()
        .step_by(START_EVERY)
        .map(|start| {
            (
                outliers.gain(&outliers.points.mean(&[start])) - outliers.squares[start],
                start,
            )
        })
        .filter(|&(gain, _)| gain > 0.0)
        .collect();
    starts.sort_by(|a, b| b.0.total_cmp(&a.0));

    // What giving up a node costs, and the node that takes over its cells.
    let map = Points::new(count, weights, |node, marker| codes[(node, marker)]);
    let mut costs = vec![None; count];
    let mut cost_of = |spare: usize| {
        *costs[spare].get_or_insert_with(|| {
            let mut squares = map.squares_to(&map.mean(&[spare]));
            squares[spare] = f32::INFINITY;
            let successor = (0..count)
                .min_by_key(|&node| squares[node].to_bits())
                .unwrap_or(spare);
            (
                ADAPTED * counts[spare] * squares[successor],
                spare,
                successor,
            )
        })
    };
    let mut free = vec![true; count];
    for (_, start) in starts.into_iter().take(count.div_ceil(8)) {
        control.check()?;
        let Some(centre) = outliers.clump(start) else {
            continue;
        };
        let holder = positions.row(nodes[rows[start]] as usize);
        let near = |node: usize| {
            let squares = positions
                .row(node)
                .into_iter()
                .zip(holder)
                .map(|(a, b)| (a - b).powi(2));
            squares.sum::<f32>() <= GRID_REACH
        };
        let spares = (0..count)
            .filter(|&node| free[node] && near(node))
            .map(&mut cost_of);
        let Some((cost, spare, successor)) = spares.min_by(|a, b| a.0.total_cmp(&b.0)) else {
            continue;
        };
        if outliers.gain(&centre) <= cost {
            continue;
        }
        (free[spare], free[successor]) = (false, false);
        for ((code, x), weight) in codes.row_mut(spare).iter_mut().zip(&centre).zip(weights) {
            *code = if *weight > 0.0 { x / weight } else { *code };
        }
        for (now, then) in outliers
            .squares
            .iter_mut()
            .zip(outliers.points.squares_to(&centre))
        {
            *now = now.min(then);
        }
    }
    Ok(())
}

fn worst_fitted(distances: &[f32]) -> Vec<usize> {
    let wanted = MOST_OUTLIERS.min((distances.len() as f64 * OUTLIER_SHARE) as usize);
    if wanted < LEAST_CELLS {
        return Vec::new();
    }
    let least = *distances
        .to_vec()
        .select_nth_unstable_by(wanted, |a, b| b.total_cmp(a))
        .1;
    let far = |&row: &usize| distances[row] > least && distances[row].powi(2).is_finite();
    (0..distances.len()).filter(far).collect()
}
