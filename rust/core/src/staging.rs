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

#[cfg(test)]
mod tests {
    use ndarray::s;
    use proptest::prelude::*;

    use super::*;
    use crate::Error;
    use crate::testing::*;

    proptest! {
        #![proptest_config(seeded(32))]

        #[test]
        fn batches_land_by_tile_then_marker_then_cell(
            first in lengths(TILE), second in lengths(4 * TILE), markers in 1..5_usize, by_column: bool,
        ) {
            let cells = stored(&normal(first + second, markers, 0), by_column);
            let mut want = vec![-9.0; cells.nrows().next_multiple_of(TILE) * markers];
            let blank = want.clone();
            for ((cell, marker), &value) in cells.indexed_iter() {
                want[(cell / TILE * markers + marker) * TILE + cell % TILE] = value;
            }
            let got = same_on_any_threads(|| {
                let mut tiles = blank.clone();
                stage(&columns(cells.slice(s![..first, ..])), &mut tiles, 0).unwrap();
                stage(&columns(cells.slice(s![first.., ..])), &mut tiles, first).unwrap();
                tiles
            });
            prop_assert!(got == want);
        }

        #[test]
        fn unstaging_splits_the_words_into_rows(len in lengths(16 * TILE), rows in 1..5_usize) {
            let words: Vec<u32> = (0..).take((len + 1) * rows).collect();
            let got = same_on_any_threads(|| {
                let mut out = vec![vec![0; len + 1]; rows];
                unstage(&words, out.iter_mut().map(Vec::as_mut_slice).collect()).unwrap();
                out.concat()
            });
            prop_assert!(got == words);
        }
    }

    #[test]
    fn bad_input_is_an_error() {
        let mut cells = normal(5, 1, 0);
        assert!(stage(&columns(&cells), &mut [0.0; TILE], TILE - 4).is_err());
        cells[(4, 0)] = f32::NAN;
        assert_eq!(
            stage(&columns(&cells), &mut [0.0; TILE], 0),
            Err(Error::NotFinite)
        );
        assert!(unstage(&[0; 5], vec![&mut [0; 2], &mut [0; 2]]).is_err());
    }
}
