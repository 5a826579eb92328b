//! The two halves of a batch epoch after the search: sums per node, and smoothing over the grid.

use ndarray::{ArrayViewMut2, Axis};
use rayon::prelude::*;

use crate::{Columns, Control, Result, require};

/// Adds each cell to its node's column of `totals`: a row of sums per marker, then one of counts.
///
/// Values are clipped to their marker's `limits`, so that one wild cell cannot drag the map away.
/// A marker is summed in row order, so the bits depend neither on threads nor on batches.
///
/// # Errors
/// [`crate::Error::Invalid`] for mismatched sizes.
pub fn accumulate(
    cells: &Columns,
    nodes: &[u32],
    limits: &[[f32; 2]],
    mut totals: ArrayViewMut2<f64>,
) -> Result<()> {
    let (rows, width) = totals.dim();
    require!(
        rows == cells.markers() + 1
            && limits.len() == cells.markers()
            && nodes.len() == cells.cells()
            && nodes.iter().fold(0, |most, &node| most.max(node as usize)) < width
            && totals.is_standard_layout(),
        "the cells, their nodes and the totals differ in size"
    );
    let totals = totals.as_slice_mut().unwrap_or_default();
    totals
        .par_chunks_mut(width)
        .enumerate()
        .for_each(|(marker, sums)| {
            let Some(&[low, high]) = limits.get(marker) else {
                return nodes.iter().for_each(|&node| sums[node as usize] += 1.0);
            };
            ndarray::Zip::from(cells.column(marker))
                .and(nodes)
                .for_each(|&x, &node| {
                    let x = if x < low { low } else { x };
                    sums[node as usize] += f64::from(if x > high { high } else { x });
                });
        });
    Ok(())
}

/// Smooths each row of `totals` over `grid` with a Gaussian of peak 1 and deviation `radius`.
///
/// Nodes are numbered with the grid's first axis varying fastest.
///
/// # Errors
/// [`crate::Error::Invalid`] unless the grid has one node per column.
pub fn smooth_totals(
    mut totals: ArrayViewMut2<f64>,
    grid: &[usize],
    radius: f64,
    control: &Control,
) -> Result<()> {
    let width = totals.len_of(Axis(1));
    require!(
        width > 0 && grid.iter().product::<usize>() == width && totals.is_standard_layout(),
        "the grid does not match the totals"
    );
    let longest = grid.iter().copied().max().unwrap_or(0);
    let weights: Vec<f64> = (1..longest)
        .map(|step| (-0.5 * (step as f64 / radius).powi(2)).exp())
        .take_while(|&weight| weight > 1e-9)
        .collect();
    let totals = totals.as_slice_mut().unwrap_or_default();
    totals
        .par_chunks_mut(width)
        .try_for_each_init(Vec::new, |before, row| {
            let mut stride = 1;
            for &side in grid {
                row.clone_into(before);
                for (out, line) in row
                    .chunks_mut(stride * side)
                    .zip(before.chunks(stride * side))
                {
                    for (step, weight) in (1..side).zip(&weights) {
                        let shift = step * stride;
                        out[shift..]
                            .iter_mut()
                            .zip(line)
                            .for_each(|(out, x)| *out += weight * x);
                        out.iter_mut()
                            .zip(&line[shift..])
                            .for_each(|(out, x)| *out += weight * x);
                    }
                }
                stride *= side;
            }
            control.check()
        })
}
