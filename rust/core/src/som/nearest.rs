//! Each cell's nearest node.

use fearless_simd::{dispatch, f32x16, prelude::*};
use rayon::prelude::*;

use super::tile::{PerCell, Visitor};
use super::{Index, TILE, Tile, block_size};
use crate::simd::{Line, WIDE};
use crate::{Columns, Control, Result};

/// Writes each cell's nearest node, and its distance to that node.
///
/// The search is exact up to float32's rounding of the distances. Among nodes at equal distances
/// the choice depends on the map alone.
///
/// # Errors
/// [`crate::Error::NotFinite`] for such a value, and [`crate::Error::Invalid`] for mismatched sizes.
pub fn assign(
    index: &Index,
    cells: &Columns,
    nodes: &mut [u32],
    distances: &mut [f32],
    control: &Control,
) -> Result<()> {
    Tile::check(index, cells, &[nodes.len(), distances.len()])?;
    let size = block_size(cells.cells(), 16 * TILE);
    let blocks = nodes
        .par_chunks_mut(size)
        .zip(distances.par_chunks_mut(size));
    blocks.enumerate().try_for_each_init(
        || (Tile::new(index), Closest::new()),
        |(tile, closest), (block, (nodes, distances))| {
            let tiles = nodes.chunks_mut(TILE).zip(distances.chunks_mut(TILE));
            for (start, (nodes, distances)) in (block * size..).step_by(TILE).zip(tiles) {
                control.check()?;
                dispatch!(control.level(), simd => {
                    tile.load(simd, cells, start, nodes.len())
                        .map(#[inline(always)] |()| closest.search(simd, tile, nodes, distances))
                })?;
            }
            Ok(())
        },
    )
}

/// For each cell and lane, the least squared distance so far and the first slot of its bucket.
struct Closest(Box<[[Line; 2]; TILE]>);

impl Visitor for Closest {
    #[inline(always)]
    fn visit<S: Simd>(&mut self, cell: u8, bucket: usize, squares: f32x16<S>) {
        let simd = squares.simd;
        let [least, first] = &mut self.0[usize::from(cell)];
        let slot = f32x16::splat(simd, (bucket * WIDE) as f32);
        let closer = squares.simd_lt(least.load(simd));
        first.0 = closer.select(slot, first.load(simd)).to_array();
        least.0 = squares.min(least.load(simd)).to_array();
    }
}

impl Closest {
    fn new() -> Self {
        Self(Box::new([[Line([0.0; WIDE]); 2]; TILE]))
    }

    /// The home bucket gives each cell a distance to beat; then only buckets that might are visited.
    #[inline(always)]
    fn search<S: Simd>(
        &mut self,
        simd: S,
        tile: &mut Tile,
        nodes: &mut [u32],
        distances: &mut [f32],
    ) {
        let mut homes = [0; TILE];
        tile.homes(simd, &mut homes);
        let mut reach = PerCell::ZERO;
        let mut at_home = [(0.0, 0); TILE];
        for first in (0..tile.len).step_by(4) {
            let (mut cells, mut buckets, mut lines) = ([0; 4], [0; 4], [&[][..]; 4]);
            for i in 0..4 {
                cells[i] = (first + i) as u8;
                buckets[i] = homes[usize::from(cells[i])] as usize;
                lines[i] = tile.index.bucket(buckets[i]);
            }
            let squares = tile.squares(simd, cells, lines);
            for i in 0..4 {
                let cell = usize::from(cells[i]);
                let least = squares[i].reduce_min();
                let lane = squares[i].simd_eq(least).to_bitmask().trailing_zeros();
                at_home[cell] = (least, (buckets[i] * WIDE) as u32 + lane);
                reach.0[cell] = least.sqrt();
                tile.to_centres[buckets[i]].0[cell] = f32::INFINITY;
                self.0[cell][0] = Line([f32::INFINITY; WIDE]);
            }
        }
        tile.visit(simd, &reach, self);

        let lanes = f32x16::from_fn(simd, |lane| lane as f32);
        let none = f32x16::splat(simd, f32::INFINITY);
        for (cell, (node, distance)) in nodes.iter_mut().zip(distances).enumerate() {
            let [squares, first] = &self.0[cell];
            let least = squares.load(simd).reduce_min();
            let slots = squares
                .load(simd)
                .simd_eq(least)
                .select(first.load(simd) + lanes, none);
            let key =
                |(square, slot): (f32, u32)| u64::from(square.to_bits()) << 32 | u64::from(slot);
            let best = key(at_home[cell]).min(key((least, slots.reduce_min() as u32)));
            (*node, *distance) = tile
                .index
                .report(best as u32, f32::from_bits((best >> 32) as u32));
        }
    }
}
