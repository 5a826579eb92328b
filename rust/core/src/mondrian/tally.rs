//! The sums that one step of the fit needs.

use std::ops::{AddAssign, Range};

use fearless_simd::{dispatch, prelude::*};
use ndarray::{Array2, Array4, Axis};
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

/// Some cells of one sample. Its sums are the same whichever task it falls to.
struct Run {
    sample: usize,
    rows: Range<usize>,
}

/// What one mixture makes of some runs: the moments and the score of each, and their histograms.
struct Part {
    moments: Array2<f32>,
    scores: Vec<f64>,
    counts: Vec<u32>,
}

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
        let mut runs = Vec::new();
        for (sample, (&first, &end)) in [0].iter().chain(ends).zip(ends).enumerate() {
            runs.extend((first..end).step_by(RUN).map(|start| Run {
                sample,
                rows: start..end.min(start + RUN),
            }));
        }
        let share = runs.len().div_ceil(rayon::current_num_threads()).max(1);
        let tasks: Vec<_> = (0..mixtures)
            .flat_map(|mixture| runs.chunks(share).map(move |runs| (mixture, runs)))
            .collect();
        let parts = tasks.par_iter().with_max_len(1).map(|&(mixture, runs)| {
            dispatch!(control.level(), simd => self.tally_runs(simd, mixture, cells, runs, control))
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;

        let mut tally = Tally {
            moments: Array4::zeros((mixtures, ends.len(), components, 2 + 2 * markers)),
            histograms: Array4::zeros((mixtures, components, markers, self.bins.into())),
            scores: Array2::zeros((mixtures, ends.len())),
        };
        let sums = (tally.moments.outer_iter_mut())
            .zip(tally.histograms.outer_iter_mut())
            .zip(tally.scores.outer_iter_mut())
            .zip(parts.chunks(runs.len().div_ceil(share).max(1)));
        let sums = sums.collect::<Vec<_>>().into_par_iter();
        sums.for_each(|(((mut moments, mut counts), mut scores), parts)| {
            for (runs, part) in runs.chunks(share).zip(parts) {
                for ((run, own), score) in runs.iter().zip(part.moments.rows()).zip(&part.scores) {
                    let mut sums = moments.index_axis_mut(Axis(0), run.sample);
                    add_to(sums.as_slice_mut(), own.as_slice().unwrap_or(&[]));
                    scores[run.sample] += score;
                }
                add_to(counts.as_slice_mut(), &part.counts);
            }
        });
        Ok(tally)
    }

    #[inline(always)]
    fn tally_runs<S: Simd>(
        &self,
        simd: S,
        index: usize,
        cells: &Columns,
        runs: &[Run],
        control: &Control,
    ) -> Result<Part> {
        let (mixture, markers) = (&self.mixtures[index], self.markers());
        let mut block = Block::new(self);
        let mut sums = vec![Line([0.0; WIDE]); self.labels.len() * (2 + 2 * markers)];
        let mut part = Part {
            moments: Array2::zeros((runs.len(), sums.len())),
            scores: vec![0.0; runs.len()],
            counts: vec![0; self.labels.len() * markers * usize::from(self.bins)],
        };
        let outputs = part.moments.rows_mut().into_iter().zip(&mut part.scores);
        for (Run { sample, rows }, (moments, score)) in runs.iter().zip(outputs) {
            let sample = &self.samples[*sample];
            let offsets = sample.offsets.row(index);
            for start in rows.clone().step_by(BLOCK) {
                control.check()?;
                let length = BLOCK.min(rows.end - start);
                self.read(simd, sample, cells, start..start + length, &mut block)?;
                mixture.score(simd, &self.scoring, sample, offsets, &mut block);
                *score += block.top[..length]
                    .iter()
                    .copied()
                    .map(f64::from)
                    .sum::<f64>();
                let parts = sums.chunks_exact_mut(2 + 2 * markers).enumerate();
                for ((component, sums), mean) in parts.zip(mixture.means.rows()) {
                    if offsets[component] > f32::NEG_INFINITY {
                        block.probabilities[component][length..].fill(0.0);
                        let mean = mean.to_slice().unwrap_or(&[]);
                        add_moments(simd, &block, component, mean, sums);
                    }
                }
                count(&block, length, self.bins.into(), &mut part.counts);
            }
            for (sum, moment) in sums.iter_mut().zip(moments) {
                *moment = std::mem::take(&mut sum.0).iter().sum();
            }
        }
        Ok(part)
    }
}

/// Adds the first `length` cells to the histograms of their best components.
#[inline(always)]
fn count(block: &Block, length: usize, bins: u32, counts: &mut [u32]) {
    let markers = block.places.len() as u32;
    for (marker, places) in block.places.iter().enumerate() {
        let mut slots = [0; BLOCK];
        for i in 0..BLOCK {
            let row = whole(block.best[i]) * markers + marker as u32;
            slots[i] = row * bins + whole(places[i]);
        }
        for &slot in &slots[..length] {
            counts[slot as usize] += 1;
        }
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

fn add_to<Sum: AddAssign + From<Term>, Term: Copy>(sums: Option<&mut [Sum]>, terms: &[Term]) {
    for (sum, &term) in sums.unwrap_or(&mut []).iter_mut().zip(terms) {
        *sum += term.into();
    }
}
