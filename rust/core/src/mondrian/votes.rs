//! The votes of a forest, as a term in each component's score.

use fearless_simd::prelude::*;
use ndarray::Array2;

use super::mixture::{Block, load, store, vectors, whole};
use super::{BLOCK, Forest, Lanes, Node};
use crate::simd::ln;

/// Trees whose leaves name components. A component's score gains `anchor ln(share + slack)`, where
/// `share` is the part of the votes that counts for it.
#[derive(Debug, Clone)]
pub struct Votes {
    pub forest: Forest,
    /// How much a vote for each component (column) counts for each component (row).
    pub sharing: Array2<f32>,
    pub anchor: f32,
    pub slack: f32,
}

impl Votes {
    /// Fills the block's `support`, for trees with these `cuts`.
    #[inline(always)]
    pub(super) fn support<S: Simd>(&self, simd: S, cuts: &[u8], block: &mut Block) {
        let (counts, per_vote) = (self.count(cuts, block), 1.0 / self.forest.trees() as f32);
        for (support, parts) in block.support.iter_mut().zip(self.sharing.rows()) {
            let mut shares = [self.slack.max(f32::MIN_POSITIVE); BLOCK];
            for (counts, &part) in counts.iter().zip(parts).filter(|(_, part)| **part > 0.0) {
                for i in 0..BLOCK {
                    shares[i] += f32::from(counts[i]) * (part * per_vote);
                }
            }
            for at in vectors::<S>() {
                store::<S>(support, at, ln(simd, load(simd, &shares, at)) * self.anchor);
            }
        }
    }

    /// Walks all cells through each tree at once, with a 0 or 1 per cell for the node in hand.
    #[inline(always)]
    fn count(&self, cuts: &[u8], block: &Block) -> Vec<Lanes<u8>> {
        let mut bins = vec![[0; BLOCK]; block.places.len()];
        for (bins, places) in bins.iter_mut().zip(&block.places) {
            for i in 0..BLOCK {
                bins[i] = whole(places[i]) as u8;
            }
        }
        let mut counts = vec![[0; BLOCK]; block.support.len()];
        // The cells that reach each high side still to be walked.
        let mut waiting = Vec::new();
        for tree in 0..self.forest.trees() {
            let (nodes, span) = self.forest.tree(tree);
            let mut here = [1u8; BLOCK];
            for (node, &cut) in nodes.iter().zip(&cuts[span]) {
                match *node {
                    Node::Cut { marker, .. } => {
                        let mut above = [0; BLOCK];
                        for i in 0..BLOCK {
                            above[i] = here[i] & u8::from(bins[marker][i] >= cut);
                            here[i] ^= above[i];
                        }
                        waiting.push(above);
                    }
                    Node::Leaf { row } => {
                        for (count, reached) in counts[row].iter_mut().zip(&here) {
                            *count += reached;
                        }
                        here = waiting.pop().unwrap_or(here);
                    }
                }
            }
        }
        counts
    }
}
