//! Copies to and from a GPU's mapped memory, on all threads. One thread cannot fill the bus.

use rayon::prelude::*;

use crate::{Columns, Result, require};

/// Cells in a tile. The shaders have the same constant.
pub const TILE: usize = 1024;

/// Writes `cells` into `tiles` (by tile, then marker, then cell), from cell number `at` on.
///
/// `tiles` is never read, since mapped memory may be uncached.
///
/// # Errors
/// [`crate::Error::NotFinite`] for such a value, and [`crate::Error::Invalid`] if `tiles` is short.
pub fn stage(cells: &Columns, tiles: &mut [f32], at: usize) -> Result<()> {
    let (end, size) = (at + cells.cells(), TILE * cells.markers());
    require!(
        end.div_ceil(TILE) * size <= tiles.len(),
        "the cells do not fit the buffer"
    );
    let tiles = tiles.par_chunks_mut(size).enumerate();
    let tiles = tiles.take(end.div_ceil(TILE)).skip(at / TILE);
    tiles.try_for_each(|(tile, rows)| {
        let (first, last) = (at.max(tile * TILE), end.min((tile + 1) * TILE));
        let checked = &mut [0.0; TILE][..last - first];
        for (marker, row) in rows.chunks_mut(TILE).enumerate() {
            cells.read(marker, first - at, checked)?;
            row[first % TILE..][..checked.len()].copy_from_slice(checked);
        }
        Ok(())
    })
}

/// Copies the consecutive rows of `words` to `rows`.
///
/// # Errors
/// [`crate::Error::Invalid`] unless `rows` are equally long and take all of `words`.
pub fn unstage(words: &[u32], rows: Vec<&mut [u32]>) -> Result<()> {
    const RUN: usize = 16 * TILE;
    let len = words.len() / rows.len().max(1);
    require!(
        len > 0 && len * rows.len() == words.len() && rows.iter().all(|row| row.len() == len),
        "the results and the outputs differ in size"
    );
    rows.into_par_iter()
        .zip(words.par_chunks(len))
        .flat_map(|(row, words)| row.par_chunks_mut(RUN).zip(words.par_chunks(RUN)))
        .for_each(|(run, words)| run.copy_from_slice(words));
    Ok(())
}
