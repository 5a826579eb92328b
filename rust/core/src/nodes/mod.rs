//! Work on a trained map's nodes: their clusters, their layout and the surface between them.

mod hierarchy;
mod surface;
mod tsne;

pub use hierarchy::hierarchy;
pub use surface::{Surface, scatter};
pub use tsne::{Phase, tsne};

/// Two nodes and the weight of the tie between them.
pub type Edge = (usize, usize, f64);
