//! Giving rare, distinct populations a node.
//!
//! Batch training spends nodes where cells are many, and leaves a small, distant population on the
//! node of a large one. Here the worst-fitted cells are searched for clumps, and a nearby node of
//! little use moves onto a clump wherever that lowers the sum of squared distances.

use ndarray::{Array2, ArrayView2, ArrayViewMut2};
use rayon::prelude::*;

use super::index::squared_distance;
use crate::{Columns, Control, Result, require};

/// The most badly fitted cells that are searched, and the largest share of all cells.
const FAR_CELLS: usize = 2048;
const FAR_SHARE: f64 = 0.02;
/// Every so many of them is tried as the seed of a clump.
const SEED_STEP: usize = 4;
/// Fewer cells are no population.
const LEAST_CELLS: usize = 5;
/// A donor lies within this squared distance on the grid from the node that holds the clump.
const DONOR_REACH: f32 = 5.0;
/// The share of its worst-case cost that giving up a node has, once its neighbours have adapted.
const ADAPTED: f32 = 0.25;

struct Far {
    values: Vec<f32>,
    node: usize,
    square: f32,
}

/// Moves rows of `codes` onto clumps of `cells`, given each cell's node and distance.
///
/// Only nodes marked in `free` move. `positions` are the nodes' places on the grid.
///
/// # Errors
/// [`crate::Error::Invalid`] for mismatched sizes.
pub fn relocate(
    cells: &Columns,
    (nodes, distances): (&[u32], &[f32]),
    weights: &[f32],
    positions: ArrayView2<f32>,
    mut free: Vec<bool>,
    mut codes: ArrayViewMut2<f32>,
    control: &Control,
) -> Result<()> {
    let (count, markers) = codes.dim();
    require!(
        [cells.markers(), weights.len()] == [markers; 2]
            && [nodes.len(), distances.len()] == [cells.cells(); 2]
            && [positions.nrows(), free.len()] == [count; 2]
            && nodes.iter().all(|&node| (node as usize) < count),
        "the cells, their nodes and the map differ in size"
    );
    let mut counts = vec![0.0; count];
    nodes.iter().for_each(|&node| counts[node as usize] += 1.0);
    let mut far = worst_fitted(cells, nodes, distances, weights);
    let weighted: Array2<f32> = &codes * &ndarray::aview1(weights);
    let weighted: Vec<Vec<f32>> = weighted
        .rows()
        .into_iter()
        .map(|row| row.to_vec())
        .collect();

    let mut seeds: Vec<(f32, usize)> = (0..far.len())
        .into_par_iter()
        .step_by(SEED_STEP)
        .map(|seed| (gain(&far, &far[seed].values) - far[seed].square, seed))
        .filter(|&(gain, _)| gain > 0.0)
        .collect();
    seeds.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (_, seed) in seeds.into_iter().take(count.div_ceil(8)) {
        control.check()?;
        let Some(members) = clump(&far, seed) else {
            continue;
        };
        let centre = mean(&far, &members);
        let holder = positions.row(far[seed].node);
        let near = |node: usize| {
            let steps = positions
                .row(node)
                .into_iter()
                .zip(holder)
                .map(|(a, b)| (a - b).powi(2));
            steps.sum::<f32>() <= DONOR_REACH
        };
        let donors = (0..count)
            .filter(|&node| free[node] && near(node))
            .map(|donor| {
                let others = (0..count).filter(|&node| node != donor);
                let squares =
                    others.map(|node| (squared_distance(&weighted[node], &weighted[donor]), node));
                let (square, heir) = squares
                    .min_by(|a, b| a.0.total_cmp(&b.0))
                    .unwrap_or_default();
                (ADAPTED * counts[donor] * square, donor, heir)
            });
        let Some((cost, donor, heir)) = donors.min_by(|a, b| a.0.total_cmp(&b.0)) else {
            continue;
        };
        if gain(&far, &centre) <= cost {
            continue;
        }
        // The heir takes over the donor's cells, so it stays too.
        (free[donor], free[heir]) = (false, false);
        for ((code, x), weight) in codes.row_mut(donor).iter_mut().zip(&centre).zip(weights) {
            *code = if *weight > 0.0 { x / weight } else { *code };
        }
        for cell in &mut far {
            cell.square = cell.square.min(squared_distance(&cell.values, &centre));
        }
    }
    Ok(())
}

fn worst_fitted(cells: &Columns, nodes: &[u32], distances: &[f32], weights: &[f32]) -> Vec<Far> {
    let wanted = FAR_CELLS.min((distances.len() as f64 * FAR_SHARE) as usize);
    if wanted < LEAST_CELLS {
        return Vec::new();
    }
    let mut sorted = distances.to_vec();
    let least = *sorted
        .select_nth_unstable_by(wanted, |a, b| b.total_cmp(a))
        .1;
    let rows = (0..distances.len()).filter(|&row| distances[row] > least);
    rows.map(|row| Far {
        values: weights
            .iter()
            .enumerate()
            .map(|(marker, w)| w * cells.column(marker)[row])
            .collect(),
        node: nodes[row] as usize,
        square: distances[row].powi(2),
    })
    .filter(|cell| cell.square.is_finite())
    .collect()
}

/// How much a node at `place` would lower the sum of squared distances.
fn gain(far: &[Far], place: &[f32]) -> f32 {
    far.iter()
        .map(|cell| (cell.square - squared_distance(&cell.values, place)).max(0.0))
        .sum()
}

/// The cells that a node would draw after settling from `seed`, if they are enough.
fn clump(far: &[Far], seed: usize) -> Option<Vec<usize>> {
    let mut members = vec![seed];
    for _ in 0..2 {
        let centre = mean(far, &members);
        let drawn = |&cell: &usize| squared_distance(&far[cell].values, &centre) < far[cell].square;
        members = (0..far.len()).filter(drawn).collect();
    }
    (members.len() >= LEAST_CELLS).then_some(members)
}

fn mean(far: &[Far], members: &[usize]) -> Vec<f32> {
    let marker_mean = |marker: usize| {
        members
            .iter()
            .map(|&cell| far[cell].values[marker])
            .sum::<f32>()
            / members.len() as f32
    };
    (0..far[0].values.len()).map(marker_mean).collect()
}
