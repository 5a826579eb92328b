//! From stored events to the values that models take: decoding, compensation and transforms.

mod decode;
mod mix;
#[cfg(test)]
mod tests;
mod transform;
mod transpose;

pub use decode::{Amplification, Decoder, Destination, Field, Segment, Storage};
pub use mix::mix;
pub use transform::{Pieces, Transform};

/// Events that one thread takes at a time.
const PIECE: usize = 1 << 14;

/// Regroups the pieces of each column into the columns of each piece.
pub(crate) fn by_piece<T>(columns: impl Iterator<Item = impl Iterator<Item = T>>) -> Vec<Vec<T>> {
    let mut pieces: Vec<Vec<T>> = Vec::new();
    for column in columns {
        for (index, part) in column.enumerate() {
            if index == pieces.len() {
                pieces.push(Vec::new());
            }
            pieces[index].push(part);
        }
    }
    pieces
}
