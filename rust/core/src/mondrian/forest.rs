//! The shapes of trees, apart from where their cuts lie.

use std::ops::Range;

use ndarray::{Array2, ArrayView2};

use crate::{Result, require};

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
}

/// Returns the leaf that a cell reaches from node `at`. A bin below a cut goes to its low side.
#[inline(always)]
pub(super) fn descend(nodes: &[Node], cuts: &[u8], mut at: usize, cell: &[u8]) -> usize {
    while let Node::Cut { marker, high, .. } = nodes[at] {
        at = std::hint::select_unpredictable(cell[marker] < cuts[at], at + 1, high);
    }
    at
}
