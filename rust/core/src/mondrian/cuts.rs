//! The posterior of a cut, given one mixture and the cells of the cut's branch.

use ndarray::{Array2, ArrayView1, ArrayView2, ArrayView3, ArrayViewMut2, Axis};
use rayon::prelude::*;

use crate::{Result, require};

/// In cells: a branch with no more than these says little of its valleys, or of its tails.
const FEW_AT_PEAK: f64 = 5.0;
const FEW_IN_TAIL: f64 = 10.0;
/// No place is less likely than this, in logs, beside the likeliest.
const LEAST: f64 = -50.0;
/// The cuts of one task.
const TASK: usize = 32;

/// Some cuts, each with the components of a mixture that lie in its branch.
pub struct Branches<'a> {
    /// Markers by components by bins: each component's smoothed histogram.
    heights: ArrayView3<'a, f64>,
    markers: &'a [usize],
    /// Cuts by components.
    members: ArrayView2<'a, bool>,
}

impl<'a> Branches<'a> {
    /// # Errors
    /// [`crate::Error::Invalid`] unless each cut has a known marker and a row of `members`.
    pub fn new(
        heights: ArrayView3<'a, f64>,
        markers: &'a [usize],
        members: ArrayView2<'a, bool>,
    ) -> Result<Self> {
        let (known, components, bins) = heights.dim();
        require!(
            members.dim() == (markers.len(), components)
                && markers.iter().all(|&marker| marker < known)
                && heights.is_standard_layout()
                && bins > 0,
            "the cuts and the mixture do not fit together"
        );
        Ok(Self {
            heights,
            markers,
            members,
        })
    }

    /// Returns the smoothed histogram of each branch's cells, on the marker of its cut.
    pub fn histograms(&self) -> Array2<f64> {
        let mut all = Array2::zeros((self.markers.len(), self.heights.len_of(Axis(2))));
        for (cut, mut row) in all.rows_mut().into_iter().enumerate() {
            row.assign(&ArrayView1::from(&self.histogram(cut)));
        }
        all
    }

    /// Turns each cut's `logs` over the bins into probabilities, with three more terms: a normal
    /// prior, and the `valley` costs of cutting through dense cells and of cutting off a tail.
    ///
    /// # Errors
    /// [`crate::Error::Invalid`] if the sizes differ.
    pub fn posteriors(
        &self,
        mut logs: ArrayViewMut2<f64>,
        centres: &[f64],
        spreads: &[f64],
        valley: f64,
    ) -> Result<()> {
        let (cuts, bins) = (self.markers.len(), self.heights.len_of(Axis(2)));
        require!(
            logs.dim() == (cuts, bins)
                && logs.is_standard_layout()
                && [centres.len(), spreads.len()] == [cuts; 2],
            "the cuts and their priors do not fit together"
        );
        let rows = logs.as_slice_mut().unwrap_or_default().par_chunks_mut(bins);
        rows.enumerate().with_min_len(TASK).for_each(|(cut, logs)| {
            let heights = self.histogram(cut);
            let top = (0..bins).fold(
                0,
                |top, at| if heights[at] > heights[top] { at } else { top },
            );
            let (dense, tails) = (
                valley / (heights[top] + FEW_AT_PEAK),
                mirrored(&heights, top),
            );
            for (at, log) in logs.iter_mut().enumerate() {
                *log -= 0.5 * ((at as f64 - centres[cut]) / spreads[cut]).powi(2);
                *log -= dense * heights[at] + valley / 2.0 * tails[at];
            }
            let best = logs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            for log in &mut *logs {
                *log = (*log - best).max(LEAST).exp();
            }
            let total: f64 = logs.iter().sum();
            logs.iter_mut().for_each(|odds| *odds /= total);
        });
        Ok(())
    }

    fn histogram(&self, cut: usize) -> Vec<f64> {
        let components = self.heights.index_axis(Axis(0), self.markers[cut]);
        let mut sums = vec![0.0; components.ncols()];
        let components = components.rows().into_iter().zip(self.members.row(cut));
        for (heights, _) in components.filter(|(_, inside)| **inside) {
            for (sum, height) in sums.iter_mut().zip(heights.to_slice().unwrap_or(&[])) {
                *sum += height;
            }
        }
        sums
    }
}

/// Returns the part of the cells beyond each place that the other flank of the peak mirrors.
fn mirrored(heights: &[f64], top: usize) -> Vec<f64> {
    let (mut both, mut all) = (0.0, 0.0);
    let up_to = |(at, &height): (usize, &f64)| {
        let opposite = (2 * top).checked_sub(at).and_then(|at| heights.get(at));
        (both, all) = (both + opposite.map_or(0.0, |o| o.min(height)), all + height);
        (both, all)
    };
    let sums: Vec<_> = heights.iter().enumerate().map(up_to).collect();
    let share = |(at, below): (usize, (f64, f64))| {
        let beyond = if at < top {
            below
        } else {
            (both - below.0, all - below.1)
        };
        beyond.0 / (beyond.1 + FEW_IN_TAIL)
    };
    sums.into_iter().enumerate().map(share).collect()
}
