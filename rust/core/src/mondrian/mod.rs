//! Gating by Mondrian processes, after "Mondrian Processes for Flow Cytometry Analysis".
//!
//! Each marker's range is split into equal bins. [`TreePrior`] draws trees from a marker table, and
//! [`Sampler`] moves their cuts as the paper does. [`Classifier`] averages [`Mixture`]s into each
//! cell's probabilities, and tallies the cells for a step of the fit. That starts from the
//! [`Populations`] and the table's [`Agreement`], and places the cuts of its [`Branches`].

mod agreement;
mod centres;
mod classify;
mod cuts;
#[cfg(test)]
mod fit_tests;
mod forest;
mod leaf;
mod mixture;
mod populations;
mod prior;
mod sampler;
mod tally;
#[cfg(test)]
mod tests;
mod votes;

pub use agreement::Agreement;
pub use centres::centres;
pub use classify::{Classifier, Limit, Sample, labels_of};
pub use cuts::Branches;
pub use forest::{Forest, Node};
pub use mixture::{Mixture, Ramp, Scoring, Tolerance};
pub use populations::{Populations, Splitting, histograms, valleys};
pub use prior::{CutPrior, TreePrior};
pub use sampler::{Draws, Sampler};
pub use tally::Tally;
pub use votes::Votes;

/// The cells that are worked on together. One value for each fits in a few registers.
const BLOCK: usize = 64;

type Lanes<T> = [T; BLOCK];
