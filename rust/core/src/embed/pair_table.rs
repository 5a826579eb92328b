//! The terms of every pair of a small, flat map, so that a pair costs one load and one multiply-add.

use std::array;

use fearless_simd::{Level, dispatch, f32x8, f32x16, prelude::*};
use rayon::prelude::*;

use super::pairs::Terms;
use super::system::{Support, System};
use crate::simd::WIDE;
use crate::som::Index;

/// The table grows with nodes squared; at this size (36 x 36) it takes 27 MB.
pub const MAX_NODES: usize = 1296;

/// `outer * (hx hx, hx hy, hy hy)`, `half * (hx, hy)`, `slope * (hx, hy)` and a spare.
#[derive(Debug, Clone, Copy)]
#[repr(align(32))]
struct Record([f32; 8]);

#[derive(Debug)]
pub struct PairTable {
    /// Row i has the pairs of slot i with the slots from i on.
    rows: Vec<Box<[Record]>>,
}

impl PairTable {
    pub fn new(level: Level, index: &Index, positions: &[[f32; 3]], a: f32) -> Self {
        let row = |slot| dispatch!(level, simd => Self::row(simd, index, positions, a, slot));
        Self {
            rows: (0..index.node_count()).into_par_iter().map(row).collect(),
        }
    }

    #[inline(always)]
    fn row<S: Simd>(
        simd: S,
        index: &Index,
        positions: &[[f32; 3]],
        a: f32,
        slot: usize,
    ) -> Box<[Record]> {
        let (lanes, nodes) = (S::f32s::LEN, index.node_count());
        let mut records = Vec::with_capacity(nodes - slot);
        for start in (slot / lanes * lanes..nodes).step_by(lanes) {
            let mut codes_apart = S::f32s::splat(simd, 0.0);
            for (line, &x) in index.bucket(start / WIDE).iter().zip(index.row(slot)) {
                let gap = S::f32s::from_slice(simd, &line.0[start % WIDE..][..lanes]) - x;
                codes_apart = gap.mul_add(gap, codes_apart);
            }
            let place = |lane: usize| positions[(start + lane).min(nodes - 1)];
            let x = S::f32s::from_fn(simd, |lane| place(lane)[0]) - positions[slot][0];
            let y = S::f32s::from_fn(simd, |lane| place(lane)[1]) - positions[slot][1];
            let Terms { outer, half, slope } = Terms::<S>::new(simd, x * x + y * y, codes_apart, a);
            let fields = [
                outer * x * x,
                outer * x * y,
                outer * y * y,
                half * x,
                half * y,
                slope * x,
                slope * y,
            ];
            for lane in slot.saturating_sub(start)..lanes.min(nodes - start) {
                records.push(Record(array::from_fn(|i| {
                    fields.get(i).map_or(0.0, |field| field.as_slice()[lane])
                })));
            }
        }
        records.into()
    }

    /// Sums a cell's pairs.
    #[inline(always)]
    pub fn system<S: Simd>(&self, simd: S, support: &mut Support) -> System {
        // As many first nodes at a time as the registers hold sums for.
        if S::f32s::LEN == WIDE {
            self.sum::<S, 8>(simd, support)
        } else {
            self.sum::<S, 5>(simd, support)
        }
    }

    /// Each first node i sums its records twice over: the low half of a vector by `p_j`, the high
    /// half by `p_j q_j`. The factors that belong to i come in afterwards.
    #[inline(always)]
    fn sum<S: Simd, const N: usize>(&self, simd: S, support: &mut Support) -> System {
        let len = support.k.next_multiple_of(N);
        let (slots, weights, excess) = (
            &support.slots[..len],
            &support.weights[..len],
            &support.excess[..len],
        );
        let (xs, ys) = (&support.offsets[0][..len], &support.offsets[1][..len]);
        let ascending = slots
            .windows(2)
            .fold(true, |all, pair| all & (pair[0] <= pair[1]));
        assert!(ascending && (slots[len - 1] as usize) < self.rows.len());

        let factors = &mut support.factors[..len];
        for ((line, &weight), &excess) in factors.iter_mut().zip(weights).zip(excess) {
            line.0 = f32x8::splat(simd, weight)
                .combine(f32x8::splat(simd, weight * excess))
                .to_array();
        }

        let mut plain = f32x16::splat(simd, 0.0);
        let [mut by_excess, mut by_x, mut by_y] = [f32x8::splat(simd, 0.0); 3];
        for first in (0..len).step_by(N) {
            let rows: [*const Record; N] = array::from_fn(|i| {
                let slot = slots[first + i] as usize;
                self.rows[slot].as_ptr().wrapping_sub(slot)
            });
            let mut sums = [f32x16::splat(simd, 0.0); N];
            macro_rules! add {
                ($j:expr, $firsts:expr) => {
                    let factors = factors[$j].load(simd);
                    for i in 0..$firsts {
                        // SAFETY: the slots ascend and lie in the map, as asserted, so row
                        // `first + i` has a record for the later slot `j`.
                        let record = unsafe { &*rows[i].wrapping_add(slots[$j] as usize) };
                        let record = f32x8::load_array_ref(simd, &record.0);
                        sums[i] = record.combine(record).mul_add(factors, sums[i]);
                    }
                };
            }
            for within in 1..N {
                add!(first + within, within);
            }
            for j in first + N..len {
                add!(j, N);
            }
            for (i, sum) in (first..).zip(sums) {
                let sum = sum * weights[i];
                let (low, _) = sum.split();
                plain += sum;
                by_excess = low.mul_add(excess[i], by_excess);
                by_x = low.mul_add(xs[i], by_x);
                by_y = low.mul_add(ys[i], by_y);
            }
        }
        let target = |axis: usize| {
            by_x[axis] + by_y[axis + 1] + plain[3 + axis] + (by_excess[5 + axis] - plain[13 + axis])
        };
        System {
            matrix: [[plain[0], plain[1], 0.0], [0.0, plain[2], 0.0], [0.0; 3]],
            target: [target(0), target(1), 0.0],
        }
    }
}
