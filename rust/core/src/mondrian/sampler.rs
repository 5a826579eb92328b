//! Gibbs sampling of cut positions.
//!
//! A step draws one cut from its exact conditional law. Each cell under the cut is added to the
//! two leaves that it could reach, in the bucket of its bin; running sums over the buckets then
//! give every leaf's likelihood for every position at once. A sweep takes each cut from the root
//! down.

use fearless_simd::dispatch;
use ndarray::{Array2, ArrayView2, s};
use rayon::prelude::*;

use super::forest::descend;
use super::leaf;
use super::prior::{Span, draw_index};
use super::{CutPrior, Forest, Node};
use crate::{Control, Result, Stream, require, stream};

/// One chain for each tree of a forest.
#[derive(Debug, Clone, Copy)]
pub struct Sampler<'a> {
    pub forest: &'a Forest,
    pub prior: &'a CutPrior,
    /// A row per cell: its bin on each marker.
    pub bins: ArrayView2<'a, u8>,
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
        let (bins, nodes) = (self.bins, self.forest.nodes());
        require!(
            bins.ncols() == self.prior.markers() && start.len() == nodes,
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

/// One cell's way through a tree.
#[derive(Clone, Copy)]
struct Route {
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
    cuts: Vec<u8>,
    /// The number of leaves before each node, and in all.
    leaves_before: Vec<usize>,
    spans: Vec<Span>,
    bins: Vec<u8>,
    routes: Vec<Route>,
    /// Sums by leaf and bin. All zero between steps.
    buckets: Vec<f32>,
    /// The log likelihood of the cells under the root, at its latest step.
    score: f64,
    rng: Stream,
}

impl<'a, 'data> Chain<'a, 'data> {
    fn new(sampler: &'a Sampler<'data>, tree: usize, start: &[u8], rng: Stream) -> Self {
        let (nodes, span) = sampler.forest.tree(tree);
        let start = &start[span];
        let (markers, grid) = (sampler.prior.markers(), sampler.prior.bins());
        let bins: Vec<u8> = sampler.bins.iter().copied().collect();
        let route = |(index, cell)| Route {
            index: index as u32,
            ends: [descend(nodes, start, 0, cell) as u16; 2],
            side: 0,
        };
        let routes = bins.chunks_exact(markers).enumerate().map(route).collect();
        let mut leaves_before = vec![0];
        for node in nodes {
            let so_far = leaves_before[leaves_before.len() - 1];
            leaves_before.push(so_far + usize::from(matches!(node, Node::Leaf { .. })));
        }
        let per_leaf = usize::from(grid) * leaf::width(markers);
        Self {
            sampler,
            nodes,
            cuts: start.to_vec(),
            buckets: vec![0.0; leaves_before[nodes.len()] * per_leaf],
            leaves_before,
            spans: vec![(0, grid); markers],
            bins,
            routes,
            score: 0.0,
            rng,
        }
    }

    /// Draws each cut once. Returns the log likelihood after the root's step.
    fn sweep(&mut self, control: &Control) -> Result<f64> {
        let mut routes = std::mem::take(&mut self.routes);
        self.visit(0, self.nodes.len(), &mut routes, control)?;
        self.routes = routes;
        Ok(self.score)
    }

    /// Draws the cuts of the branch that runs from node `at` to `end` and holds `routes`.
    fn visit(
        &mut self,
        at: usize,
        end: usize,
        routes: &mut [Route],
        control: &Control,
    ) -> Result<()> {
        let Node::Cut { marker, high, .. } = self.nodes[at] else {
            return Ok(());
        };
        control.check()?;
        let likelihood =
            dispatch!(control.level(), _simd => self.likelihood(at, marker, high, end, routes));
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
        for i in 0..routes.len() {
            let above = self.cell(&routes[i])[marker] >= cut;
            routes[i].side = above.into();
            routes.swap(i, lows);
            lows += usize::from(!above);
        }
        let (below, above) = routes.split_at_mut(lows);
        self.spans[marker] = (span.0, cut);
        self.visit(at + 1, high, below, control)?;
        self.spans[marker] = (cut, span.1);
        self.visit(high, end, above, control)?;
        self.spans[marker] = span;
        Ok(())
    }

    #[inline(always)]
    fn cell(&self, route: &Route) -> &[u8] {
        let markers = self.spans.len();
        &self.bins[route.index as usize * markers..][..markers]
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
        let own = self.sampler.prior.log_probability(lean, span, cut);
        if own == f64::NEG_INFINITY {
            return own;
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
        routes: &mut [Route],
    ) -> Vec<f64> {
        let markers = self.spans.len();
        let (grid, width) = (self.sampler.prior.bins().into(), leaf::width(markers));
        // The change in log likelihood as the cut moves up past each bin, after its value at 0.
        let mut steps = vec![0.0; grid + 1];
        let (mut sums, mut base) = (vec![0.0; width], 0.0);
        for route in routes {
            let cell = &self.bins[route.index as usize * markers..][..markers];
            let now = usize::from(route.ends[usize::from(route.side)]);
            let start = std::hint::select_unpredictable(now < high, high, at + 1);
            let other = descend(self.nodes, &self.cuts, start, cell);
            let ends = [now.min(other), now.max(other)];
            route.ends = ends.map(|leaf| leaf as u16);
            let bin = usize::from(cell[marker]);
            leaf::sums(cell, (grid / 2) as f32, &mut sums);
            for leaf in ends {
                let bucket = (self.leaves_before[leaf] * grid + bin) * width;
                leaf::add(&mut self.buckets[bucket..][..width], &sums);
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
                let gain = leaf::score(&totals, markers, &mut scratch) - score;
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
