//! Batch correction: each marker's curve, then a move that is blended between populations.
//!
//! For a cell `x` of one batch, with `D` markers:
//!
//! - `y[j]` is the curve of marker `j` at `x[j]`. It joins its knots with straight lines, and has
//!   slope 1 beyond them.
//! - `z` is `y`, held between the limits.
//! - Population `k` has a share of the cell in proportion to its Student-t density:
//!   `weight[k] / prod(spread[k]) * (1 + |(z - mean[k]) / spread[k]|^2 / freedom)^(-(freedom + D) / 2)`.
//! - The corrected cell is `y + sum over k of share[k] * (shift[k] + slope[k] * z)`.

mod tile;

#[cfg(test)]
mod tests;

use fearless_simd::dispatch;
use ndarray::{Array2, Array3, ArrayView2, ArrayView3, Axis};
use rayon::prelude::*;

use crate::events::by_piece;
use crate::{Columns, Control, Result, require};
use tile::{Piece, Tile};

/// Cells that one thread takes at a time.
const PIECE: usize = 1 << 12;

/// Where the populations lie in each batch.
#[derive(Debug, Clone, Copy)]
pub struct Mixtures<'a> {
    /// Batches x markers x knots, rising: the values as they were measured.
    pub measured: ArrayView3<'a, f32>,
    /// Markers x knots: what the curves make of those values.
    pub knots: ArrayView2<'a, f32>,
    /// Markers x 2: the least and the greatest `z`.
    pub limits: ArrayView2<'a, f32>,
    /// Batches x populations, positive.
    pub weights: ArrayView2<'a, f32>,
    /// Batches x populations x markers.
    pub means: ArrayView3<'a, f32>,
    /// As `means`, and positive.
    pub spreads: ArrayView3<'a, f32>,
    pub freedom: f32,
}

impl Mixtures<'_> {
    fn check(&self, cells: &Columns<'_>, batches: &[u32]) -> Result<()> {
        let (count, populations, markers) = self.means.dim();
        let knots = self.knots.ncols();
        require!(
            populations > 0
                && knots > 0
                && markers == cells.markers()
                && self.measured.dim() == (count, markers, knots)
                && self.knots.nrows() == markers
                && self.limits.dim() == (markers, 2)
                && self.weights.dim() == (count, populations)
                && self.spreads.dim() == self.means.dim(),
            "the mixtures do not fit the cells"
        );
        require!(
            batches.len() == cells.cells() && batches.iter().all(|&at| (at as usize) < count),
            "each cell needs one of the batches"
        );
        Ok(())
    }

    /// For each batch and population: the sum of the cells' shares, then each marker's sum of
    /// `share * (z - mean)`, then each marker's sum of `share * (z - mean)^2`.
    ///
    /// # Errors
    /// [`crate::Error::Invalid`] if the shapes disagree; [`crate::Error::NotFinite`].
    pub fn moments(
        &self,
        cells: &Columns<'_>,
        batches: &[u32],
        control: &Control,
    ) -> Result<Array3<f64>> {
        self.check(cells, batches)?;
        let (count, populations, markers) = self.means.dim();
        let pieces = batches.par_chunks(PIECE).enumerate().map(|(at, batches)| {
            control.check()?;
            let piece = Piece::read(cells, at * PIECE, batches)?;
            let sums = piece.by_batch().map(|(batch, rows)| {
                let mut tile = Tile::new(self, batch);
                let mut sums = Array2::zeros((populations, 1 + 2 * markers));
                for rows in rows.chunks(tile::CELLS) {
                    dispatch!(control.level(), simd => {
                        tile.fill(simd, &piece, rows);
                        tile.add_moments(simd, rows.len(), &mut sums);
                    });
                }
                (batch, sums)
            });
            Ok(sums.collect::<Vec<_>>())
        });
        let mut totals = Array3::zeros((count, populations, 1 + 2 * markers));
        for (batch, sums) in pieces.collect::<Result<Vec<_>>>()?.iter().flatten() {
            totals.index_axis_mut(Axis(0), *batch).scaled_add(1.0, sums);
        }
        Ok(totals)
    }

    /// Writes the corrected cells, one output for each marker. `shifts` and `slopes` are shaped
    /// as the means are. A cell's result depends on no other cell.
    ///
    /// # Errors
    /// [`crate::Error::Invalid`] if the shapes disagree; [`crate::Error::NotFinite`].
    pub fn correct(
        &self,
        cells: &Columns<'_>,
        batches: &[u32],
        [shifts, slopes]: [ArrayView3<'_, f32>; 2],
        outputs: Vec<&mut [f32]>,
        control: &Control,
    ) -> Result<()> {
        self.check(cells, batches)?;
        require!(
            shifts.dim() == self.means.dim()
                && slopes.dim() == self.means.dim()
                && outputs.len() == cells.markers()
                && outputs.iter().all(|out| out.len() == cells.cells()),
            "the moves or the outputs do not fit the cells"
        );
        by_piece(outputs.into_iter().map(|out| out.chunks_mut(PIECE)))
            .into_par_iter()
            .zip(batches.par_chunks(PIECE))
            .enumerate()
            .try_for_each(|(at, (mut outputs, batches))| {
                control.check()?;
                let piece = Piece::read(cells, at * PIECE, batches)?;
                for (batch, rows) in piece.by_batch() {
                    let mut tile = Tile::new(self, batch);
                    let moves = [shifts, slopes].map(|all| all.index_axis_move(Axis(0), batch));
                    for rows in rows.chunks(tile::CELLS) {
                        dispatch!(control.level(), simd => {
                            tile.fill(simd, &piece, rows);
                            tile.write(simd, moves, rows, &mut outputs);
                        });
                    }
                }
                Ok(())
            })
    }
}
