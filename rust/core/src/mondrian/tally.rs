//! The sums that one step of the fit needs.

use fearless_simd::{dispatch, prelude::*};
use ndarray::{Array2, Array4, ArrayViewMut1, ArrayViewMut2, ArrayViewMut3, Axis};
use rayon::prelude::*;

use super::mixture::{Block, load, store, vectors, whole};
use super::{BLOCK, Classifier};
use crate::simd::{Line, WIDE};
use crate::{Columns, Control, Result, require};

/// A component with less than this weight in a block is left out of that block's moments.
const NEGLIGIBLE: f32 = 1e-4;
/// Sums move from single to double precision after this many cells.
const RUN: usize = 64 * BLOCK;

/// What each mixture makes of some samples' cells.
#[derive(Debug, Clone, PartialEq)]
pub struct Tally {
    /// Mixtures by samples by components: the sums of `p`, `u`, each `u d` and each `u d^2`.
    ///
    /// `p` is a cell's probability, `d` its offset from the mean on a marker, and
    /// `u = p / (1 + |W d|^2)` its Student-t weight, up to a constant.
    pub moments: Array4<f64>,
    /// Mixtures by components by markers by bins: the cells for which a component scores best.
    pub histograms: Array4<u32>,
    /// Mixtures by samples: the sum of each cell's best score.
    pub scores: Array2<f64>,
}

/// One mixture's part of a [`Tally`].
type Part<'a> = (
    (ArrayViewMut3<'a, f64>, ArrayViewMut3<'a, u32>),
    ArrayViewMut1<'a, f64>,
);

impl Classifier {
    /// Tallies the cells of every sample, which follow one another and stop at `ends`.
    ///
    /// # Errors
    /// [`crate::Error::NotFinite`], [`crate::Error::Stopped`], or a mismatch in size.
    pub fn tally(&self, cells: &Columns, ends: &[usize], control: &Control) -> Result<Tally> {
        let (mixtures, components) = (self.mixtures.len(), self.labels.len());
        let markers = self.markers();
        require!(
            cells.markers() == markers
                && ends.len() == self.samples.len()
                && ends.is_sorted()
                && ends.last() == Some(&cells.cells()),
            "the cells do not match the samples"
        );
        let mut moments = Array4::zeros((mixtures, ends.len(), components, 2 + 2 * markers));
        let mut histograms = Array4::zeros((mixtures, components, markers, self.bins.into()));
        let mut scores = Array2::zeros((mixtures, ends.len()));
        let parts = moments.outer_iter_mut().zip(histograms.outer_iter_mut());
        let parts: Vec<_> = parts.zip(scores.outer_iter_mut()).enumerate().collect();
        let tasks = parts.into_par_iter().with_max_len(1);
        tasks.try_for_each(|(mixture, part)| {
            dispatch!(control.level(), simd => {
                self.tally_mixture(simd, mixture, cells, ends, part, control)
            })
        })?;
        Ok(Tally {
            moments,
            histograms,
            scores,
        })
    }

    #[inline(always)]
    fn tally_mixture<S: Simd>(
        &self,
        simd: S,
        index: usize,
        cells: &Columns,
        ends: &[usize],
        ((mut moments, mut histograms), mut scores): Part,
        control: &Control,
    ) -> Result<()> {
        let (mixture, markers, bins) =
            (&self.mixtures[index], self.markers(), u32::from(self.bins));
        let counts = histograms.as_slice_mut().unwrap_or(&mut []);
        let mut block = Block::new(self);
        let mut sums = vec![Line([0.0; WIDE]); self.labels.len() * (2 + 2 * markers)];
        for (at, (sample, &end)) in self.samples.iter().zip(ends).enumerate() {
            let first = if at == 0 { 0 } else { ends[at - 1] };
            for start in (first..end).step_by(BLOCK) {
                control.check()?;
                let length = BLOCK.min(end - start);
                self.read(simd, sample, cells, start..start + length, &mut block)?;
                let offsets = sample.offsets.row(index);
                mixture.score(simd, &self.scoring, sample, offsets, &mut block);
                scores[at] += block.top[..length]
                    .iter()
                    .map(|&top| f64::from(top))
                    .sum::<f64>();
                let parts = sums.chunks_exact_mut(2 + 2 * markers).enumerate();
                for ((component, sums), mean) in parts.zip(mixture.means.rows()) {
                    if offsets[component] > f32::NEG_INFINITY {
                        block.probabilities[component][length..].fill(0.0);
                        add_moments(
                            simd,
                            &block,
                            component,
                            mean.as_slice().unwrap_or(&[]),
                            sums,
                        );
                    }
                }
                for (marker, places) in block.places.iter().enumerate() {
                    let mut slots = [0; BLOCK];
                    for i in 0..BLOCK {
                        let row = whole(block.best[i]) * markers as u32 + marker as u32;
                        slots[i] = row * bins + whole(places[i]);
                    }
                    for &slot in &slots[..length] {
                        counts[slot as usize] += 1;
                    }
                }
                if start + length == end || (start + length - first) % RUN == 0 {
                    flush(&mut sums, moments.index_axis_mut(Axis(0), at));
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn add_moments<S: Simd>(simd: S, block: &Block, component: usize, mean: &[f32], sums: &mut [Line]) {
    let zero = S::f32s::splat(simd, 0.0);
    let (mut weights, mut size, mut total) = ([0.0; BLOCK], zero, zero);
    for at in vectors::<S>() {
        let share = load(simd, &block.probabilities[component], at);
        let weight = share / load(simd, &block.distances[component], at);
        store::<S>(&mut weights, at, weight);
        (size, total) = (size + share, total + weight);
    }
    if size.reduce_max() < NEGLIGIBLE {
        return;
    }
    add::<S>(simd, &mut sums[0], size);
    add::<S>(simd, &mut sums[1], total);
    let (firsts, seconds) = sums[2..].split_at_mut(mean.len());
    for (((places, &mean), firsts), seconds) in
        block.places.iter().zip(mean).zip(firsts).zip(seconds)
    {
        let (mut first, mut second) = (zero, zero);
        for at in vectors::<S>() {
            let offset = load(simd, places, at) - mean;
            let weighted = offset * load(simd, &weights, at);
            (first, second) = (first + weighted, weighted.mul_add(offset, second));
        }
        add::<S>(simd, firsts, first);
        add::<S>(simd, seconds, second);
    }
}

#[inline(always)]
fn add<S: Simd>(simd: S, sum: &mut Line, terms: S::f32s) {
    let lanes = &mut sum.0[..S::f32s::LEN];
    (S::f32s::from_slice(simd, lanes) + terms).store_slice(lanes);
}

fn flush(sums: &mut [Line], mut moments: ArrayViewMut2<f64>) {
    for (sum, moment) in sums.iter_mut().zip(&mut moments) {
        *moment += f64::from(std::mem::take(&mut sum.0).iter().sum::<f32>());
    }
}
