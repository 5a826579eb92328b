//! Each cell's probability of each row, from the trees' votes and the rows' emission densities.
//!
//! Loops run over a block of cells at a time, in plain arithmetic that the compiler vectorizes.

use fearless_simd::{Level, dispatch};
use ndarray::{ArrayViewMut1, ArrayViewMut2, Axis, aview1, s};
use rayon::prelude::*;

use super::{Emissions, Forest, Node};
use crate::{Columns, Control, Result, require};

pub(super) const BLOCK: usize = 256;
/// Adding this rounds a small number to a whole one, which the low bits then hold.
pub(super) const ROUNDER: f32 = 12_582_912.0;
/// Breaking a limit counts as this many contradictions, so that a like type gets the cell.
const BREACH: f32 = 10.0;
/// The cells of one parallel task.
const TASK: usize = 8 * BLOCK;

pub(super) type Lanes<T> = [T; BLOCK];

/// A fitted model for the cells of one sample.
#[derive(Debug, Clone)]
pub struct Classifier {
    pub forest: Forest,
    pub cuts: Vec<u8>,
    pub bins: u8,
    /// A value `x` lies at `(x - origin) * scale` on its marker's grid.
    pub origin: Vec<f32>,
    pub scale: Vec<f32>,
    /// Without emissions, a row's probability is its share of the votes.
    pub emissions: Option<Emissions>,
    pub rows: usize,
    /// The rows from this one on stand for cells of no type.
    pub types: usize,
    /// (row, marker, low, high): a cell outside `low..high` never has this row's type.
    pub limits: Vec<(usize, usize, f32, f32)>,
}

pub(super) struct Block {
    values: Vec<Lanes<f32>>,
    pub places: Vec<Lanes<f32>>,
    bins: Vec<Lanes<u8>>,
    pub votes: Vec<Lanes<u8>>,
    /// The cells that reach each high side still to be walked.
    waiting: Vec<Lanes<u8>>,
    pub contradictions: Vec<Lanes<f32>>,
    pub probabilities: Vec<Lanes<f32>>,
}

impl Classifier {
    /// # Errors
    /// [`crate::Error::Invalid`] unless the parts agree in their markers, rows and nodes.
    pub fn validated(self) -> Result<Self> {
        let (rows, markers) = (self.rows, self.origin.len());
        require!(
            self.emissions
                .as_ref()
                .is_none_or(|e| e.fits(rows, markers))
                && self.cuts.len() == self.forest.nodes()
                && self.scale.len() == markers
                && (1..=rows).contains(&self.types)
                && self.limits.iter().all(|l| l.0 < rows && l.1 < markers)
                && self.bins > 1
                && self.forest.trees() <= u8::MAX.into(),
            "the parts of the model differ in size"
        );
        Ok(self)
    }

    /// Writes the probability of each row (rows by cells). What a column lacks of 1 is the
    /// probability that no row fits.
    ///
    /// # Errors
    /// [`crate::Error::NotFinite`], [`crate::Error::Stopped`], or a mismatch in size.
    pub fn probabilities(
        &self,
        cells: &Columns,
        mut out: ArrayViewMut2<f32>,
        control: &Control,
    ) -> Result<()> {
        require!(out.dim() == (self.rows, cells.cells()), "wrong output size");
        let parts = out.axis_chunks_iter_mut(Axis(1), TASK).collect();
        self.each_block(cells, parts, control, |part, run, block| {
            for (row, shares) in block.probabilities.iter().enumerate() {
                let mut place = part.slice_mut(s![row, run.clone()]);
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
        cells: &Columns,
        mut labels: ArrayViewMut1<u16>,
        mut chances: ArrayViewMut1<f32>,
        control: &Control,
    ) -> Result<()> {
        let sizes = [labels.len(), chances.len()];
        require!(sizes == [cells.cells(); 2], "wrong output size");
        let labels = labels.axis_chunks_iter_mut(Axis(0), TASK);
        let parts = labels.zip(chances.axis_chunks_iter_mut(Axis(0), TASK));
        self.each_block(cells, parts.collect(), control, |part, run, block| {
            let (mut label, mut best, mut none) = ([0u32; BLOCK], [0.0; BLOCK], [1.0; BLOCK]);
            for (row, shares) in block.probabilities[..self.types].iter().enumerate() {
                for i in 0..BLOCK {
                    let better = shares[i] > best[i];
                    label[i] = if better { row as u32 } else { label[i] };
                    best[i] = if better { shares[i] } else { best[i] };
                    none[i] -= shares[i];
                }
            }
            for (i, cell) in run.enumerate() {
                let named = best[i] >= none[i];
                part.0[cell] = if named { label[i] } else { self.types as u32 } as u16;
                part.1[cell] = best[i].min(1.0);
            }
        })
    }

    /// Calls `write(part, cells of the part, block)` for each block of each task's part.
    fn each_block<Part: Send>(
        &self,
        cells: &Columns,
        parts: Vec<Part>,
        control: &Control,
        write: impl Fn(&mut Part, std::ops::Range<usize>, &Block) + Sync,
    ) -> Result<()> {
        let markers = self.origin.len();
        require!(cells.markers() == markers, "wrong number of markers");
        let new_block = || Block {
            values: vec![[0.0; BLOCK]; markers],
            places: vec![[0.0; BLOCK]; markers],
            bins: vec![[0; BLOCK]; markers],
            votes: vec![[0; BLOCK]; self.rows],
            waiting: Vec::new(),
            contradictions: vec![[0.0; BLOCK]; self.rows],
            probabilities: vec![[0.0; BLOCK]; self.rows],
        };
        let tasks = parts.into_par_iter().enumerate();
        tasks.try_for_each_init(new_block, |block, (task, mut part)| {
            let length = TASK.min(cells.cells() - task * TASK);
            for start in (0..length).step_by(BLOCK) {
                control.check()?;
                let run = start..length.min(start + BLOCK);
                for (marker, values) in block.values.iter_mut().enumerate() {
                    cells.read(marker, task * TASK + start, &mut values[..run.len()])?;
                }
                dispatch!(Level::new(), _simd => self.fill(block));
                write(&mut part, run, block);
            }
            Ok(())
        })
    }

    #[inline(always)]
    fn fill(&self, block: &mut Block) {
        for (marker, values) in block.values.iter().enumerate() {
            let (origin, scale) = (self.origin[marker], self.scale[marker]);
            for (place, value) in block.places[marker].iter_mut().zip(values) {
                // The centre of bin `b` is at place `b`, which is where training puts its cells.
                *place = (value - origin) * scale - 0.5;
            }
        }
        if let Some(emissions) = &self.emissions {
            emissions.contradict(block);
            self.limit(&block.values, &mut block.contradictions, |count| {
                count + BREACH
            });
        }
        let top = f32::from(self.bins - 1);
        for (places, bins) in block.places.iter_mut().zip(&mut block.bins) {
            for i in 0..BLOCK {
                places[i] = places[i].clamp(0.0, top);
                bins[i] = (places[i] + ROUNDER).to_bits() as u8;
            }
        }
        self.vote(block);
        let per_vote = 1.0 / self.forest.trees() as f32;
        match &self.emissions {
            Some(emissions) => emissions.score(block, per_vote),
            None => {
                for (shares, votes) in block.probabilities.iter_mut().zip(&block.votes) {
                    for i in 0..BLOCK {
                        shares[i] = f32::from(votes[i]) * per_vote;
                    }
                }
            }
        }
        self.limit(&block.values, &mut block.probabilities, |_| 0.0);
    }

    /// Changes the entry of `by_row` for each cell that breaks a limit of that row.
    #[inline(always)]
    fn limit(&self, values: &[Lanes<f32>], by_row: &mut [Lanes<f32>], change: impl Fn(f32) -> f32) {
        for &(row, marker, low, high) in &self.limits {
            let (entries, values) = (&mut by_row[row], &values[marker]);
            for i in 0..BLOCK {
                let inside = (values[i] >= low) & (values[i] < high);
                entries[i] = if inside {
                    entries[i]
                } else {
                    change(entries[i])
                };
            }
        }
    }

    /// Walks all cells through each tree at once, with a 0 or 1 per cell for the node in hand.
    #[inline(always)]
    fn vote(&self, block: &mut Block) {
        block.votes.fill([0; BLOCK]);
        for tree in 0..self.forest.trees() {
            let (nodes, span) = self.forest.tree(tree);
            let mut here = [1u8; BLOCK];
            let mut depth = 0;
            for (node, &cut) in nodes.iter().zip(&self.cuts[span]) {
                match *node {
                    Node::Cut { marker, .. } => {
                        if depth == block.waiting.len() {
                            block.waiting.push([0; BLOCK]);
                        }
                        let (bins, above) = (&block.bins[marker], &mut block.waiting[depth]);
                        for i in 0..BLOCK {
                            above[i] = here[i] & u8::from(bins[i] >= cut);
                            here[i] ^= above[i];
                        }
                        depth += 1;
                    }
                    Node::Leaf { row } => {
                        for (votes, reached) in block.votes[row].iter_mut().zip(&here) {
                            *votes += reached;
                        }
                        if depth > 0 {
                            depth -= 1;
                            here = block.waiting[depth];
                        }
                    }
                }
            }
        }
    }
}
