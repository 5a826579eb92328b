//! Work on a trained map's nodes: their clusters, their layout and the surface between them.

mod hierarchy;
mod surface;
#[cfg(test)]
mod tests;
mod tsne;

pub use hierarchy::{Criterion, Merge, hierarchy};
pub use surface::{Surface, sum_squares};
pub use tsne::{Phase, tsne};

/// Two nodes and the weight of the link between them.
pub type Edge = (usize, usize, f64);
