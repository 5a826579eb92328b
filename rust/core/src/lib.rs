//! The numerical kernels of cytarium, free of Python.
//!
//! Kernels run on the current rayon pool. They split work into fixed pieces, merge the pieces in
//! order and key random streams by piece, so their results have the same bits at any thread count.
//! They take their instruction set from the [`Control`] that they are given.

pub mod batches;
mod columns;
mod control;
pub mod copying;
pub mod embed;
mod error;
pub mod events;
pub mod mondrian;
pub mod nodes;
mod random;
pub mod simd;
pub mod som;
pub mod splice;
pub mod stretches;
pub mod summary;
#[cfg(test)]
mod testing;

pub use columns::Columns;
pub use control::Control;
pub use error::{Error, Result};
pub use random::{Stream, stream};
