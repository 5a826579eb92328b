//! Gating by Mondrian processes, after "Mondrian Processes for Flow Cytometry Analysis".
//!
//! Each marker's range is split into equal bins, and cuts lie on their edges. [`TreePrior`] draws
//! trees from a marker table, [`Sampler`] moves their cuts, and [`Classifier`] turns the trees'
//! votes and each type's emission density into probabilities.

mod classify;
mod emissions;
mod forest;
mod leaf;
mod moments;
mod prior;
mod sampler;

pub use classify::Classifier;
pub use emissions::Emissions;
pub use forest::{Forest, Node};
pub use leaf::Leaves;
pub use moments::moments;
pub use prior::{CutPrior, TreePrior};
pub use sampler::{Draws, Sampler, Training};
