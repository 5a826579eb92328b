//! Each cell's probability of each type, as the mean over a model's mixtures.

use std::ops::Range;

use fearless_simd::{dispatch, prelude::*};
use ndarray::{Array2, ArrayViewMut1, ArrayViewMut2, Axis, aview1, s};
use rayon::prelude::*;

use super::mixture::Block;
use super::{BLOCK, Lanes, Mixture, Scoring, Votes};
use crate::{Columns, Control, Result, require};

/// The cells of one parallel task.
const TASK: usize = 32 * BLOCK;

/// A cell outside `low..high`, in the data's units, never belongs to this component.
#[derive(Debug, Clone, Copy)]
pub struct Limit {
    pub component: usize,
    pub marker: usize,
    pub low: f32,
    pub high: f32,
}

impl Limit {
    #[inline(always)]
    pub(super) fn admits(&self, value: f32) -> bool {
        (value >= self.low) & (value < self.high)
    }
}

/// What one sample has of its own.
#[derive(Debug, Clone)]
pub struct Sample {
    /// A value `x` is in bin `floor((x - origin) * scale)` of its marker.
    pub origin: Vec<f32>,
    pub scale: Vec<f32>,
    /// Mixtures by components: the constant of each score.
    pub offsets: Array2<f32>,
    pub limits: Vec<Limit>,
    /// The cuts of the trees that vote, if any do.
    pub cuts: Vec<u8>,
}

/// A fitted model. Its mixtures have the same components, and count equally.
#[derive(Debug, Clone)]
pub struct Classifier {
    pub bins: u8,
    pub types: usize,
    /// The type of each component, or `types` for cells of no type.
    pub labels: Vec<usize>,
    pub mixtures: Vec<Mixture>,
    pub scoring: Scoring,
    pub votes: Option<Votes>,
    pub samples: Vec<Sample>,
}

impl Classifier {
    /// # Errors
    /// [`crate::Error::Invalid`] unless the parts agree in their markers, components and nodes.
    pub fn validated(self) -> Result<Self> {
        require!(!self.mixtures.is_empty(), "there is no mixture");
        let (components, markers) = (self.labels.len(), self.markers());
        let nodes = self.votes.as_ref().map_or(0, |votes| votes.forest.nodes());
        let inside = |limit: &Limit| limit.component < components && limit.marker < markers;
        let fits = |sample: &Sample| {
            [sample.origin.len(), sample.scale.len()] == [markers; 2]
                && sample.offsets.dim() == (self.mixtures.len(), components)
                && sample.limits.iter().all(inside)
                && sample.cuts.len() == nodes
        };
        let tolerance = self.scoring.tolerance.as_ref();
        require!(
            self.bins > 1
                && self.labels.iter().all(|&label| label <= self.types)
                && self.mixtures.iter().all(|m| m.fits(components, markers))
                && tolerance.is_none_or(|t| t.contradictions.len() == components)
                && self.votes.as_ref().is_none_or(|votes| {
                    votes.sharing.dim() == (components, components)
                        && votes.forest.trees() <= u8::MAX.into()
                })
                && self.samples.iter().all(fits),
            "the parts of the model differ in size"
        );
        Ok(self)
    }

    pub fn markers(&self) -> usize {
        self.mixtures[0].means.ncols()
    }

    /// Writes the probability of each type, and then of none (types + 1 by cells).
    ///
    /// # Errors
    /// [`crate::Error::NotFinite`], [`crate::Error::Stopped`], or a mismatch in size.
    pub fn probabilities(
        &self,
        sample: usize,
        cells: &Columns,
        mut out: ArrayViewMut2<f32>,
        control: &Control,
    ) -> Result<()> {
        let size = (self.types + 1, cells.cells());
        require!(out.dim() == size, "wrong output size");
        let parts = out.axis_chunks_iter_mut(Axis(1), TASK).collect();
        self.each_block(sample, cells, parts, control, |part, run, shares| {
            for (label, shares) in shares.iter().enumerate() {
                let mut place = part.slice_mut(s![label, run.clone()]);
                place.assign(&aview1(&shares[..run.len()]));
            }
        })
    }

    /// Writes each cell's likeliest type and its probability. Where it is likelier still that no
    /// type fits, the label is `self.types`.
    ///
    /// # Errors
    /// As [`Self::probabilities`].
    pub fn predict(
        &self,
        sample: usize,
        cells: &Columns,
        mut labels: ArrayViewMut1<u16>,
        mut chances: ArrayViewMut1<f32>,
        control: &Control,
    ) -> Result<()> {
        let sizes = [labels.len(), chances.len()];
        require!(sizes == [cells.cells(); 2], "wrong output size");
        let labels = labels.axis_chunks_iter_mut(Axis(0), TASK);
        let parts = labels.zip(chances.axis_chunks_iter_mut(Axis(0), TASK));
        self.each_block(sample, cells, parts.collect(), control, |part, run, all| {
            let (label, best) = likeliest(all);
            for (i, cell) in run.enumerate() {
                (part.0[cell], part.1[cell]) = (label[i] as u16, best[i]);
            }
        })
    }

    /// Calls `write(part, cells of the part, probabilities)` for each block of each task's part.
    fn each_block<Part: Send>(
        &self,
        sample: usize,
        cells: &Columns,
        parts: Vec<Part>,
        control: &Control,
        write: impl Fn(&mut Part, Range<usize>, &[Lanes<f32>]) + Sync,
    ) -> Result<()> {
        require!(cells.markers() == self.markers(), "wrong number of markers");
        require!(sample < self.samples.len(), "there is no such sample");
        let sample = &self.samples[sample];
        let scratch = || (Block::new(self), vec![[0.0; BLOCK]; self.types + 1]);
        let tasks = parts.into_par_iter().enumerate();
        tasks.try_for_each_init(scratch, |(block, shares), (task, mut part)| {
            let length = TASK.min(cells.cells() - task * TASK);
            for start in (0..length).step_by(BLOCK) {
                control.check()?;
                let run = start..length.min(start + BLOCK);
                let rows = task * TASK + run.start..task * TASK + run.end;
                dispatch!(control.level(), simd => {
                    self.read(simd, sample, cells, rows, block)?;
                    self.average(simd, sample, block, shares);
                    write(&mut part, run, shares);
                    Ok::<_, crate::Error>(())
                })?;
            }
            Ok(())
        })
    }

    /// Puts these `rows` of a sample's cells into the block.
    #[inline(always)]
    pub(super) fn read<S: Simd>(
        &self,
        simd: S,
        sample: &Sample,
        cells: &Columns,
        rows: Range<usize>,
        block: &mut Block,
    ) -> Result<()> {
        let top = f32::from(self.bins - 1);
        for (marker, values) in block.values.iter_mut().enumerate() {
            cells.read(marker, rows.start, &mut values[..rows.len()])?;
            let (origin, scale) = (sample.origin[marker], sample.scale[marker]);
            let (unbounded, places) = (&mut block.unbounded[marker], &mut block.places[marker]);
            for i in 0..BLOCK {
                unbounded[i] = ((values[i] - origin) * scale - 0.5).clamp(-1e30, 1e30);
                places[i] = unbounded[i].clamp(0.0, top);
            }
        }
        if let Some(votes) = &self.votes {
            votes.support(simd, &sample.cuts, block);
        }
        Ok(())
    }

    #[inline(always)]
    fn average<S: Simd>(
        &self,
        simd: S,
        sample: &Sample,
        block: &mut Block,
        out: &mut [Lanes<f32>],
    ) {
        let weight = 1.0 / self.mixtures.len() as f32;
        out.fill([0.0; BLOCK]);
        for (mixture, offsets) in self.mixtures.iter().zip(sample.offsets.rows()) {
            mixture.score(simd, &self.scoring, sample, offsets, block);
            mixture.withhold(block);
            for (shares, &label) in block.probabilities.iter().zip(&self.labels) {
                for (sum, share) in out[label].iter_mut().zip(shares) {
                    *sum += weight * share;
                }
            }
        }
        let mut none = [1.0; BLOCK];
        for shares in &out[..self.types] {
            for i in 0..BLOCK {
                none[i] -= shares[i];
            }
        }
        for (out, none) in out[self.types].iter_mut().zip(none) {
            *out = none.max(0.0);
        }
    }
}

/// Gives the result of [`Classifier::predict`] from that of [`Classifier::probabilities`].
///
/// # Errors
/// [`crate::Error::Invalid`] if there is no type.
pub fn labels_of(shares: &Columns, control: &Control) -> Result<(Vec<u16>, Vec<f32>)> {
    require!(shares.markers() > 1, "there is no type");
    let (mut labels, mut chances) = (vec![0; shares.cells()], vec![0.0; shares.cells()]);
    let mut all = vec![[0.0; BLOCK]; shares.markers()];
    let blocks = labels.chunks_mut(BLOCK).zip(chances.chunks_mut(BLOCK));
    dispatch!(control.level(), _ => {
        for (block, (labels, chances)) in blocks.enumerate() {
            for (label, own) in all.iter_mut().enumerate() {
                shares.read(label, block * BLOCK, &mut own[..labels.len()])?;
            }
            let (label, best) = likeliest(&all);
            for i in 0..labels.len() {
                (labels[i], chances[i]) = (label[i] as u16, best[i]);
            }
        }
        control.check()
    })?;
    Ok((labels, chances))
}

/// From the probability of each type and then of none: the label, and the likeliest type's.
#[inline(always)]
fn likeliest(all: &[Lanes<f32>]) -> (Lanes<u32>, Lanes<f32>) {
    let (types, mut label, mut best) = (all.len() - 1, [0u32; BLOCK], [0.0f32; BLOCK]);
    for (index, shares) in all[..types].iter().enumerate() {
        for i in 0..BLOCK {
            label[i] = label[i].max(index as u32 * u32::from(shares[i] > best[i]));
            best[i] = if best[i] > shares[i] {
                best[i]
            } else {
                shares[i]
            };
        }
    }
    for i in 0..BLOCK {
        label[i] = label[i].max(types as u32 * u32::from(best[i] < all[types][i]));
        best[i] = best[i].min(1.0);
    }
    (label, best)
}
