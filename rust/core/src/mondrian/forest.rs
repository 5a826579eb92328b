//! The shapes of trees, apart from where their cuts lie.

use std::ops::Range;

use fearless_simd::dispatch;
use ndarray::{Array2, ArrayView2, s};
use rayon::prelude::*;

use crate::{Control, Result, require};

/// The cells that go down a tree together, and the fewest such runs in one task.
const RUN: usize = 256;
const RUNS: usize = 16;

/// A node of a tree in preorder: the low side of a cut is the node after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Node {
    Cut {
        marker: usize,
        /// The first node of the high side, counted from the root.
        high: usize,
        /// The one sign that the table still has for this marker, or 0 if it has both.
        lean: i8,
    },
    Leaf {
        row: usize,
    },
}

/// Trees, one after another. Their cuts are kept apart, in a slice with one entry per node.
#[derive(Debug, Clone, Default)]
pub struct Forest {
    nodes: Vec<Node>,
    trees: Vec<Range<usize>>,
}

impl Forest {
    /// Reads the form that [`Self::to_array`] gives.
    ///
    /// # Errors
    /// [`crate::Error::Invalid`] unless it holds whole trees over these markers and rows.
    pub fn from_array(array: ArrayView2<i32>, markers: usize, rows: usize) -> Result<Self> {
        require!(array.ncols() == 2, "a node must be two numbers");
        let mut forest = Self::default();
        let (mut tree, mut open) = (Vec::new(), Vec::new());
        for node in array.rows() {
            if let Ok(marker) = usize::try_from(node[0]) {
                require!(marker < markers, "a cut is on an unknown marker");
                require!(open.len() < 1024, "a tree is too deep");
                open.push(tree.len());
                let (high, lean) = (0, node[1].signum() as i8);
                tree.push(Node::Cut { marker, high, lean });
                continue;
            }
            let row = node[1] as usize;
            require!(row < rows, "a leaf has an unknown row");
            tree.push(Node::Leaf { row });
            let next = tree.len();
            match open.pop().map(|parent| &mut tree[parent]) {
                Some(Node::Cut { high, .. }) => *high = next,
                _ => forest.push(&std::mem::take(&mut tree)),
            }
        }
        require!(tree.is_empty(), "the last tree is cut short");
        require!(forest.trees() > 0, "there are no trees");
        Ok(forest)
    }

    /// Returns a row per node: (marker, lean) for a cut, and (-1, table row) for a leaf.
    pub fn to_array(&self) -> Array2<i32> {
        let pair = |node: &Node| match *node {
            Node::Cut { marker, lean, .. } => [marker as i32, lean.into()],
            Node::Leaf { row } => [-1, row as i32],
        };
        self.nodes.iter().map(pair).collect::<Vec<_>>().into()
    }

    pub(super) fn push(&mut self, tree: &[Node]) {
        let start = self.nodes.len();
        self.nodes.extend_from_slice(tree);
        self.trees.push(start..self.nodes.len());
    }

    pub fn trees(&self) -> usize {
        self.trees.len()
    }

    pub fn nodes(&self) -> usize {
        self.nodes.len()
    }

    /// Returns a tree's nodes, and their place among all nodes.
    pub fn tree(&self, index: usize) -> (&[Node], Range<usize>) {
        let span = self.trees[index].clone();
        (&self.nodes[span.clone()], span)
    }

    /// Returns the node that each cell ends in, counted from the first tree's root: trees by cells.
    ///
    /// A value below a cut's place goes to its low side, and a NaN stays at the cut.
    ///
    /// # Errors
    /// [`crate::Error::Stopped`], or [`crate::Error::Invalid`] if the sizes differ.
    pub fn ends<T: Copy + Sync + Into<f64>>(
        &self,
        places: &[f64],
        columns: &[&[T]],
        control: &Control,
    ) -> Result<Array2<u32>> {
        let cells = columns.first().map_or(0, |column| column.len());
        let known =
            |node: &Node| !matches!(node, Node::Cut { marker, .. } if *marker >= columns.len());
        require!(
            places.len() == self.nodes()
                && self.nodes.iter().all(known)
                && columns.iter().all(|column| column.len() == cells),
            "the trees and the cells do not fit together"
        );
        let mut ends = Array2::zeros((self.trees(), cells));
        let trees = ends.as_slice_mut().unwrap_or_default();
        let trees = trees.par_chunks_mut(cells.max(1)).zip(&self.trees);
        trees.try_for_each(|(ends, tree)| {
            let runs = ends.par_chunks_mut(RUN).enumerate().with_min_len(RUNS);
            runs.try_for_each(|(run, ends)| {
                ends.fill(tree.start as u32);
                dispatch!(control.level(), _ => for at in tree.clone() {
                    if let Node::Cut { marker, high, .. } = self.nodes[at] {
                        let steps = [1, tree.start + high - at].map(|step| step as u32);
                        let values = &columns[marker][run * RUN..];
                        divide(ends, at as u32, steps, values, places[at]);
                    }
                });
                control.check()
            })
        })?;
        Ok(ends)
    }

    /// Returns the branch of each node: the side taken of each marker on the way to it (nodes by
    /// markers), and the rows of the leaves under it (nodes by rows).
    pub fn branches(&self, markers: usize, rows: usize) -> (Array2<i8>, Array2<bool>) {
        let mut paths = Array2::zeros((self.nodes(), markers));
        let mut under = Array2::default((self.nodes(), rows));
        for tree in &self.trees {
            let sides = |at: usize, high: usize| [(at + 1, -1), (tree.start + high, 1)];
            for at in tree.clone() {
                if let Node::Cut { marker, high, .. } = self.nodes[at] {
                    for (child, side) in sides(at, high) {
                        let (path, mut own) = paths.multi_slice_mut((s![at, ..], s![child, ..]));
                        own.assign(&path);
                        own[marker] = side;
                    }
                }
            }
            for at in tree.clone().rev() {
                match self.nodes[at] {
                    Node::Leaf { row } => under[[at, row]] = true,
                    Node::Cut { high, .. } => {
                        for (child, _) in sides(at, high) {
                            let (mut own, rows) =
                                under.multi_slice_mut((s![at, ..], s![child, ..]));
                            own |= &rows;
                        }
                    }
                }
            }
        }
        (paths, under)
    }
}

/// Moves the cells that are `at` a cut to its low or its high side, which lie `steps` further on.
#[inline(always)]
fn divide<T: Copy + Into<f64>>(ends: &mut [u32], at: u32, steps: [u32; 2], values: &[T], cut: f64) {
    for (end, &value) in ends.iter_mut().zip(values) {
        let value: f64 = value.into();
        let step = u32::from(value < cut) * steps[0] + u32::from(value >= cut) * steps[1];
        *end += u32::from(*end == at) * step;
    }
}

/// Returns the leaf that a cell reaches from node `at`. A bin below a cut goes to its low side.
#[inline(always)]
pub(super) fn descend(nodes: &[Node], cuts: &[u8], mut at: usize, cell: &[u8]) -> usize {
    while let Node::Cut { marker, high, .. } = nodes[at] {
        at = std::hint::select_unpredictable(cell[marker] < cuts[at], at + 1, high);
    }
    at
}
