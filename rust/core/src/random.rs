//! Random streams keyed by work item, never by thread.

use rand::SeedableRng;

/// The generator behind every random draw.
pub type Stream = rand::rngs::ChaCha8Rng;

/// Returns the independent stream of work item `item` (a chain or a chunk) under `seed`.
pub fn stream(seed: u64, item: u64) -> Stream {
    let mut rng = Stream::seed_from_u64(seed);
    rng.set_stream(item);
    rng
}
