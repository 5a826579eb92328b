//! The self-organizing map: exact searches among its nodes, and the steps of batch training.

mod index;
mod k_nearest;
mod nearest;
mod neighbours;
mod relocate;
mod tile;
mod train;

pub use index::Index;
pub use k_nearest::k_nearest;
pub use nearest::assign;
pub use relocate::relocate;
pub use train::{accumulate, smooth};

pub(crate) use index::{squared_distance, unit};
pub(crate) use neighbours::{Neighbours, Selector};
pub(crate) use tile::{TILE, Tile, block_size};
