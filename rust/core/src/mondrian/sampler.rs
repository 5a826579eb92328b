//! Gibbs sampling of cut positions.
//!
//! A step draws one cut from its exact conditional law. Each cell under the cut is added to the
//! two leaves that it could reach, in the bucket of its bin; running sums over the buckets then
//! give every leaf's likelihood for every position at once. A sweep takes each cut from the root
//! down.

use fearless_simd::{Level, dispatch};
use ndarray::{Array2, ArrayView2, s};
use rand::RngExt;
use rayon::prelude::*;

use super::forest::descend;
use super::moments::add_scaled;
use super::prior::{Span, draw_index};
use super::{CutPrior, Forest, Leaves, Node};
use crate::{Control, Result, Stream, require, stream};

/// How steeply a normal prior falls past three standard deviations. Thousands of cells, which are
/// never quite Gaussian, would otherwise outweigh it.
const WALL: f64 = 1e5;

/// The cells that chains learn from.
#[derive(Debug, Clone, Copy)]
pub struct Training<'a> {
    /// A row per cell: its bin on each marker.
    pub bins: ArrayView2<'a, u8>,
    /// The chance that a chain takes each cell.
    pub chance: &'a [f32],
    /// Cells by rows: what a cell adds to the log likelihood in a leaf of that row.
    pub affinity: Option<ArrayView2<'a, f32>>,
}

/// One chain for each tree of a forest.
#[derive(Debug, Clone, Copy)]
pub struct Sampler<'a> {
    pub forest: &'a Forest,
    pub prior: &'a CutPrior,
    /// If given, each cut has a normal prior about its start, with this standard deviation.
    pub spread: Option<&'a [f64]>,
    pub leaves: Leaves,
    pub training: Training<'a>,
}

/// The state of every chain after each sweep.
#[derive(Debug, Clone)]
pub struct Draws {
    /// Sweeps by nodes.
    pub cuts: Array2<u8>,
    /// Sweeps by trees: the log likelihood of the chain's cells.
    pub scores: Array2<f64>,
}

impl Sampler<'_> {
    /// Runs `sweeps` sweeps from the cuts in `start`, and reports one unit of work per chain.
    ///
    /// # Errors
    /// [`crate::Error::Invalid`] if the inputs do not fit together; [`crate::Error::Stopped`].
    pub fn run(&self, start: &[u8], sweeps: usize, seed: u64, control: &Control) -> Result<Draws> {
        let Training {
            bins,
            chance,
            affinity,
        } = self.training;
        let (cells, nodes) = (bins.nrows(), self.forest.nodes());
        require!(
            chance.len() == cells
                && affinity.is_none_or(|affinity| affinity.nrows() == cells)
                && bins.ncols() == self.prior.markers()
                && start.len() == nodes
                && self.spread.is_none_or(|spread| spread.len() == nodes),
            "the cells, trees and cuts differ in size"
        );
        let top = bins.fold(0, |top, &bin| bin.max(top));
        require!(top < self.prior.bins(), "a cell is off the grid");

        let run_chain = |tree: usize| {
            let mut chain = Chain::new(self, tree, start, stream(seed, tree as u64));
            let mut states = Vec::with_capacity(sweeps);
            for _ in 0..sweeps {
                let score = chain.sweep(control)?;
                states.push((chain.cuts.clone(), score));
            }
            control.advance(1);
            Ok(states)
        };
        let trees = (0..self.forest.trees()).into_par_iter().with_max_len(1);
        let chains: Vec<_> = trees.map(run_chain).collect::<Result<_>>()?;
        let mut draws = Draws {
            cuts: Array2::zeros((sweeps, nodes)),
            scores: Array2::zeros((sweeps, chains.len())),
        };
        for (tree, states) in chains.into_iter().enumerate() {
            for (sweep, (cuts, score)) in states.into_iter().enumerate() {
                let mut place = draws.cuts.slice_mut(s![sweep, self.forest.tree(tree).1]);
                place.assign(&ndarray::aview1(&cuts));
                draws.scores[[sweep, tree]] = score;
            }
        }
        Ok(draws)
    }
}

#[derive(Clone, Copy)]
struct Member {
    /// The cell's place in [`Chain::bins`].
    index: u32,
    /// The leaves that it reaches on the low and the high side of the cut in hand.
    ends: [u16; 2],
    /// Which of them it is in.
    side: u8,
}

struct Chain<'a, 'data> {
    sampler: &'a Sampler<'data>,
    nodes: &'a [Node],
    /// The centre and standard deviation of each cut's normal prior.
    around: Option<(&'a [u8], &'a [f64])>,
    cuts: Vec<u8>,
    /// The number of leaves before each node, and in all.
    leaves_before: Vec<usize>,
    spans: Vec<Span>,
    bins: Vec<u8>,
    affinity: Vec<f32>,
    /// The length of a cell's affinities.
    rows: usize,
    members: Vec<Member>,
    /// Sums by leaf and bin. All zero between steps.
    buckets: Vec<f32>,
    /// The log likelihood of the cells under the root, at its latest step.
    score: f64,
    rng: Stream,
}

impl<'a, 'data> Chain<'a, 'data> {
    fn new(sampler: &'a Sampler<'data>, tree: usize, start: &'a [u8], mut rng: Stream) -> Self {
        let (nodes, span) = sampler.forest.tree(tree);
        let (training, start) = (&sampler.training, &start[span.clone()]);
        let (markers, grid) = (sampler.prior.markers(), sampler.prior.bins());
        let (mut bins, mut affinity, mut members) = (Vec::new(), Vec::new(), Vec::new());
        for (cell, &chance) in training.chance.iter().enumerate() {
            if rng.random::<f32>() < chance {
                bins.extend(training.bins.row(cell));
                let leaf = descend(nodes, start, 0, &bins[bins.len() - markers..]);
                if let Some(all) = &training.affinity {
                    affinity.extend(all.row(cell));
                }
                members.push(Member {
                    index: members.len() as u32,
                    ends: [leaf as u16; 2],
                    side: 0,
                });
            }
        }
        let mut leaves_before = vec![0];
        for node in nodes {
            let so_far = leaves_before[leaves_before.len() - 1];
            leaves_before.push(so_far + usize::from(matches!(node, Node::Leaf { .. })));
        }
        let per_leaf = usize::from(grid) * sampler.leaves.width(markers);
        Self {
            sampler,
            nodes,
            around: sampler.spread.map(|spread| (start, &spread[span])),
            cuts: start.to_vec(),
            buckets: vec![0.0; leaves_before[nodes.len()] * per_leaf],
            leaves_before,
            spans: vec![(0, grid); markers],
            bins,
            affinity,
            rows: training.affinity.map_or(0, |all| all.ncols()),
            members,
            score: 0.0,
            rng,
        }
    }

    /// Draws each cut once. Returns the log likelihood after the root's step.
    fn sweep(&mut self, control: &Control) -> Result<f64> {
        let mut members = std::mem::take(&mut self.members);
        self.visit(0, self.nodes.len(), &mut members, control)?;
        self.members = members;
        Ok(self.score)
    }

    /// Draws the cuts of the branch that runs from node `at` to `end` and holds `members`.
    fn visit(
        &mut self,
        at: usize,
        end: usize,
        members: &mut [Member],
        control: &Control,
    ) -> Result<()> {
        let Node::Cut { marker, high, .. } = self.nodes[at] else {
            return Ok(());
        };
        control.check()?;
        let likelihood =
            dispatch!(Level::new(), _simd => self.likelihood(at, marker, high, end, members));
        let span = self.spans[marker];
        let allowed = self.sampler.prior.allowed(marker, span);
        let posterior = |cut: u8| {
            self.cuts[at] = cut;
            likelihood[usize::from(cut)] + self.log_prior(at, marker, span)
        };
        let logs: Vec<f64> = allowed.clone().map(posterior).collect();
        let cut = allowed.start() + draw_index(&logs, &mut self.rng) as u8;
        self.cuts[at] = cut;
        if at == 0 {
            self.score = likelihood[usize::from(cut)];
        }

        let mut lows = 0;
        for i in 0..members.len() {
            let above = self.cell(&members[i])[marker] >= cut;
            members[i].side = above.into();
            members.swap(i, lows);
            lows += usize::from(!above);
        }
        let (below, above) = members.split_at_mut(lows);
        self.spans[marker] = (span.0, cut);
        self.visit(at + 1, high, below, control)?;
        self.spans[marker] = (cut, span.1);
        self.visit(high, end, above, control)?;
        self.spans[marker] = span;
        Ok(())
    }

    #[inline(always)]
    fn cell(&self, member: &Member) -> &[u8] {
        let markers = self.spans.len();
        &self.bins[member.index as usize * markers..][..markers]
    }

    /// Returns the log prior of the cuts on `on` in the branch at `at`, which spans `span` there.
    fn log_prior(&self, at: usize, on: usize, span: Span) -> f64 {
        let Node::Cut { marker, high, lean } = self.nodes[at] else {
            return 0.0;
        };
        if marker != on {
            return self.log_prior(at + 1, on, span) + self.log_prior(high, on, span);
        }
        let cut = self.cuts[at];
        let mut own = self.sampler.prior.log_probability(lean, span, cut);
        if own == f64::NEG_INFINITY {
            return own;
        }
        if let Some((centre, spread)) = self.around {
            let distance = f64::from(cut.abs_diff(centre[at])) / spread[at];
            own = -0.5 * distance.powi(2) - WALL * (distance - 3.0).max(0.0).powi(2);
        }
        own + self.log_prior(at + 1, on, (span.0, cut)) + self.log_prior(high, on, (cut, span.1))
    }

    /// Returns the branch's log likelihood for each position of the cut at `at`.
    #[inline(always)]
    fn likelihood(
        &mut self,
        at: usize,
        marker: usize,
        high: usize,
        end: usize,
        members: &mut [Member],
    ) -> Vec<f64> {
        let (leaves, markers) = (self.sampler.leaves, self.spans.len());
        let (grid, width) = (self.sampler.prior.bins().into(), leaves.width(markers));
        // The change in log likelihood as the cut moves up past each bin, after its value at 0.
        let mut steps = vec![0.0; grid + 1];
        let (mut sums, mut base) = (vec![0.0; width], 0.0);
        for member in members {
            let cell = &self.bins[member.index as usize * markers..][..markers];
            let now = usize::from(member.ends[usize::from(member.side)]);
            let start = std::hint::select_unpredictable(now < high, high, at + 1);
            let other = descend(self.nodes, &self.cuts, start, cell);
            let ends = [now.min(other), now.max(other)];
            member.ends = ends.map(|leaf| leaf as u16);
            let bin = usize::from(cell[marker]);
            leaves.sums(cell, (grid / 2) as f32, &mut sums);
            for leaf in ends {
                let bucket = (self.leaves_before[leaf] * grid + bin) * width;
                add_scaled(&mut self.buckets[bucket..][..width], 1.0, &sums);
            }
            if self.rows > 0 {
                let affinity = &self.affinity[member.index as usize * self.rows..];
                let [below, above] = ends.map(|leaf| match self.nodes[leaf] {
                    Node::Leaf { row } => f64::from(affinity[row]),
                    Node::Cut { .. } => 0.0,
                });
                base += above;
                steps[bin + 1] += below - above;
            }
        }

        let (mut totals, mut scratch) = (vec![0.0; width], vec![0.0; width]);
        for leaf in self.leaves_before[at]..self.leaves_before[end] {
            // A low leaf gains bins from the bottom up, and a high one from the top down.
            let low = leaf < self.leaves_before[high];
            let mut score = 0.0;
            totals.fill(0.0);
            for i in 0..grid {
                let bin = if low { i } else { grid - 1 - i };
                let bucket = &mut self.buckets[(leaf * grid + bin) * width..][..width];
                if bucket[0] == 0.0 {
                    continue;
                }
                for (total, sum) in totals.iter_mut().zip(bucket) {
                    *total += f64::from(std::mem::take(sum));
                }
                let gain = leaves.score(&totals, markers, &mut scratch) - score;
                score += gain;
                steps[bin + 1] += if low { gain } else { -gain };
            }
            base += if low { 0.0 } else { score };
        }
        steps[0] = base;
        for cut in 1..=grid {
            steps[cut] += steps[cut - 1];
        }
        steps
    }
}
