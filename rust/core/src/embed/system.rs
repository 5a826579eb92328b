//! A cell's weights, and the linear system whose solution is its position.

use fearless_simd::prelude::*;

use super::Neighbourhood;
use crate::simd::{Line, WIDE, exp};
use crate::som::NearestNodes;

/// The pull toward each neighbour's position, which keeps the system regular.
const PULL: f64 = 1e-5;

/// How squared distances `q_1 <= q_2 <= ...` become weights.
#[derive(Debug, Clone, Copy)]
pub enum Weighting {
    /// `p_i = exp(-q_i / (2 q_n))`.
    Paper,
    /// `p_i = exp(-b u_i) - exp(-b u_(k+1))` with `u_i = (q_i - q_1) / (q_n - q_1)`. It reaches
    /// zero where a node leaves the k nearest, so the projection is continuous.
    Smooth { b: f32 },
}

/// One cell's neighbours as the pair sums need them, filled up to whole vectors with weight zero.
pub struct Support {
    weighting: Weighting,
    pub k: usize,
    /// Ascending; the filling repeats the last.
    pub slots: Vec<u32>,
    pub weights: Vec<f32>,
    /// `q_i - q_1`.
    pub excess: Vec<f32>,
    /// Positions by axis, counted from the nearest node's so that their sums stay small.
    pub offsets: [Vec<f32>; 3],
    /// Scratch for the neighbours' codes, by marker.
    pub codes: Vec<f32>,
    /// Scratch for what multiplies each neighbour's records in the table.
    pub factors: Vec<Line>,
}

impl Support {
    pub fn new(neighbourhood: Neighbourhood, markers: usize) -> Self {
        // The table takes first nodes five or eight at a time.
        let len = neighbourhood.k.next_multiple_of(5).next_multiple_of(WIDE);
        Self {
            weighting: neighbourhood.weighting,
            k: neighbourhood.k,
            slots: vec![0; len],
            weights: vec![0.0; len],
            excess: vec![0.0; len],
            offsets: [0; 3].map(|_| vec![0.0; len]),
            codes: vec![0.0; len * markers],
            factors: vec![Line([0.0; WIDE]); len],
        }
    }

    #[inline(always)]
    pub fn weigh<S: Simd>(&mut self, simd: S, found: &NearestNodes, positions: &[[f32; 3]]) {
        let (lanes, cutoffs) = (S::f32s::LEN, found.cutoffs);
        let zero = S::f32s::splat(simd, 0.0);
        // The floor stands in for a width of zero, at which only the nearest nodes count.
        let (from, rate, beyond) = match self.weighting {
            Weighting::Paper => (0.0, 0.5 / cutoffs.nth.max(1e-30), f32::INFINITY),
            Weighting::Smooth { b } => (
                cutoffs.first,
                b / (cutoffs.nth - cutoffs.first).max(1e-30),
                cutoffs.beyond,
            ),
        };
        let last = exp(simd, S::f32s::splat(simd, (from - beyond) * rate));
        let ranks_in_vector = S::f32s::from_fn(simd, |lane| lane as f32);
        for start in (0..self.k).step_by(lanes) {
            let squares = S::f32s::from_slice(simd, &found.squares[start..][..lanes]);
            let weights = exp(simd, (squares - from) * -rate) - last;
            // Weights too small to matter would make slow, subnormal products.
            let used = ranks_in_vector.simd_lt((self.k - start) as f32) & weights.simd_gt(1e-12);
            used.select(weights, zero)
                .store_slice(&mut self.weights[start..][..lanes]);
            used.select(squares - cutoffs.first, zero)
                .store_slice(&mut self.excess[start..][..lanes]);
        }
        let origin = positions[cutoffs.slot as usize];
        let [x, y, z] = &mut self.offsets;
        let places = self.slots.iter_mut().zip(x).zip(y).zip(z);
        for ((((slot, x), y), z), &from) in places.zip(found.slots) {
            let position = positions[from as usize];
            (*slot, *x, *y, *z) = (
                from,
                position[0] - origin[0],
                position[1] - origin[1],
                position[2] - origin[2],
            );
        }
        self.slots[self.k..].fill(found.slots[self.k - 1]);
    }
}

/// The normal equations from the pairs: `matrix * x = target`. Only the upper triangle is set.
#[derive(Debug, Default)]
pub struct System {
    pub matrix: [[f32; 3]; 3],
    pub target: [f32; 3],
}

impl System {
    /// Adds the pull, and returns the cell's offset from its nearest node. A cell with no usable
    /// weights, as one at equal distances from all its neighbours, stays on that node.
    #[inline(always)]
    pub fn solve<S: Simd>(&self, simd: S, support: &Support) -> [f32; 3] {
        let lanes = S::f32s::LEN;
        let mut sums = [S::f32s::splat(simd, 0.0); 4];
        for start in (0..support.k).step_by(lanes) {
            let weights = S::f32s::from_slice(simd, &support.weights[start..][..lanes]);
            for (sum, offsets) in sums.iter_mut().zip(&support.offsets) {
                *sum = weights.mul_add(S::f32s::from_slice(simd, &offsets[start..][..lanes]), *sum);
            }
            sums[3] += weights;
        }
        let mut target = [0.0; 3];
        for axis in 0..3 {
            target[axis] = f64::from(self.target[axis]) + PULL * f64::from(sums[axis].reduce_sum());
        }
        let pull = PULL * f64::from(sums[3].reduce_sum());
        let at = |row: usize, column: usize| f64::from(self.matrix[row][column]);
        let (xx, yy, zz) = (at(0, 0) + pull, at(1, 1) + pull, at(2, 2) + pull);
        let (xy, xz, yz) = (at(0, 1), at(0, 2), at(1, 2));
        let cofactors = [
            [yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy],
            [xz * yz - xy * zz, xx * zz - xz * xz, xy * xz - xx * yz],
            [xy * yz - xz * yy, xy * xz - xx * yz, xx * yy - xy * xy],
        ];
        let dot = |a: [f64; 3], b: [f64; 3]| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
        let inverse = 1.0 / dot(cofactors[0], [xx, xy, xz]);
        let solved = |axis: usize| (dot(cofactors[axis], target) * inverse) as f32;
        let offset = [solved(0), solved(1), solved(2)];
        if offset.iter().all(|x| x.is_finite()) {
            offset
        } else {
            [0.0; 3]
        }
    }
}
