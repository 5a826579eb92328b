//! Placing a cell among landmarks that form islands, never far beyond them or between two.
//!
//! The cell `y` has weights `p_i` on landmarks with codes `g_i` and positions `e_i`. It starts at
//! their mean position under `p_i^2`, and then moves three times to the mean under
//!
//! ```text
//! p_i / (1 + |x - e_i|^2 / reach^2)^(2a)
//! ```
//!
//! so that landmarks on another island lose their say. Means alone would crowd the cells onto a
//! lattice. So what the landmarks leave unexplained is added, as seen in a fixed plane:
//!
//! ```text
//! plane' (y - mean of g_i) / sqrt(mean of |y - g_i|^2),  with both means under p_i
//! ```

use fearless_simd::prelude::*;
use ndarray::ArrayView2;

use super::system::Support;
use crate::simd::{exp, ln};
use crate::som::{Index, TILE, Tile};
use crate::{Result, require};

const MOVES: usize = 3;

/// The settings of blending, for one map.
#[derive(Debug)]
pub struct Blend {
    reach: f32,
    /// By marker.
    plane: Vec<[f32; 3]>,
    /// The codes as seen in the plane, by slot.
    shadows: Vec<[f32; 3]>,
}

impl Blend {
    /// Takes a `plane` (markers x 2 or 3) that applies to weighted marker values.
    ///
    /// # Errors
    /// [`crate::Error::Invalid`] for another shape, or a `reach` that is not positive.
    pub fn new(index: &Index, plane: ArrayView2<f32>, reach: f32) -> Result<Self> {
        require!(
            plane.nrows() == index.markers() && plane.ncols() <= 3 && reach > 0.0,
            "the plane does not match the markers, or the reach is not positive"
        );
        let plane: Vec<[f32; 3]> = (0..index.markers())
            .map(|marker| std::array::from_fn(|axis| *plane.get((marker, axis)).unwrap_or(&0.0)))
            .collect();
        let shadow = |slot: usize| {
            let terms = || index.row(slot).iter().zip(&plane);
            std::array::from_fn(|axis| terms().map(|(x, way)| x * way[axis]).sum())
        };
        Ok(Self {
            reach,
            shadows: (0..index.node_count()).map(shadow).collect(),
            plane,
        })
    }

    /// The tile's cells as seen in the plane, by axis.
    #[inline(always)]
    pub(super) fn shadows_of(&self, tile: &Tile) -> [[f32; TILE]; 3] {
        let mut shadows = [[0.0; TILE]; 3];
        for (values, way) in tile.values.iter().zip(&self.plane) {
            for (sums, factor) in shadows.iter_mut().zip(way) {
                for (sum, x) in sums.iter_mut().zip(&values.0) {
                    *sum += factor * x;
                }
            }
        }
        shadows
    }

    /// Returns the offset from its nearest landmark of a cell at the squared distance `first`.
    /// A cell with no usable weights stays on that landmark.
    #[inline(always)]
    pub(super) fn offset<S: Simd>(
        &self,
        simd: S,
        support: &Support,
        a: f32,
        first: f32,
        shadow: [f32; 3],
    ) -> [f32; 3] {
        let (mut total, mut square, mut rest) = (0.0, 0.0, [0.0; 3]);
        for i in 0..support.k {
            let (weight, other) = (support.weights[i], self.shadows[support.slots[i] as usize]);
            total += weight;
            square += weight * (first + support.excess[i]);
            for axis in 0..3 {
                rest[axis] += weight * (shadow[axis] - other[axis]);
            }
        }
        if total == 0.0 {
            return [0.0; 3];
        }
        let mut place = self.mean(simd, support, a, None);
        for _ in 0..MOVES {
            place = self.mean(simd, support, a, Some(place));
        }
        let scale = 1.0 / (total * (square / total).max(1e-30).sqrt());
        std::array::from_fn(|axis| place[axis] + rest[axis] * scale)
    }

    /// The landmarks' mean offset: as weighed `from` a place, or else under the squared weights.
    #[inline(always)]
    fn mean<S: Simd>(
        &self,
        simd: S,
        support: &Support,
        a: f32,
        from: Option<[f32; 3]>,
    ) -> [f32; 3] {
        let lanes = S::f32s::LEN;
        let mut sums = [S::f32s::splat(simd, 0.0); 4];
        for start in (0..support.k).step_by(lanes) {
            let weights = S::f32s::from_slice(simd, &support.weights[start..][..lanes]);
            let mut offsets = [weights; 3];
            for (offset, values) in offsets.iter_mut().zip(&support.offsets) {
                *offset = S::f32s::from_slice(simd, &values[start..][..lanes]);
            }
            let say = if let Some(place) = from {
                let mut far = S::f32s::splat(simd, 1.0);
                for axis in 0..3 {
                    let gap = (offsets[axis] - place[axis]) * self.reach.recip();
                    far = gap.mul_add(gap, far);
                }
                if a == 1.0 {
                    weights / (far * far)
                } else {
                    weights * exp(simd, (ln(simd, far) * (-2.0 * a)).max(-50.0))
                }
            } else {
                weights * weights
            };
            for axis in 0..3 {
                sums[axis] = say.mul_add(offsets[axis], sums[axis]);
            }
            sums[3] += say;
        }
        let inverse = sums[3].reduce_sum().recip();
        [
            sums[0].reduce_sum() * inverse,
            sums[1].reduce_sum() * inverse,
            sums[2].reduce_sum() * inverse,
        ]
    }
}
