//! Exact t-SNE of a few thousand points ("Visualizing Data using t-SNE").
//!
//! Points repel by `d / ((1 + d^2) (CORE + d^2))`, where plain t-SNE has 1 for `CORE`. Close ones
//! thus push much harder, which fills each island evenly and leaves no clumps in it.
//!
//! Each point sums its own forces in a fixed order, so neither the threads nor the instruction
//! set change a bit of the result.

use fearless_simd::{dispatch, f32x16, prelude::*};
use ndarray::ArrayViewMut2;
use rayon::prelude::*;

use super::Edge;
use crate::simd::{Line, WIDE};
use crate::{Control, Result, require};

/// The squared distance within which the push fades.
const CORE: f32 = 0.02;
/// Pairs that repay a task of their own.
const TASK_PAIRS: usize = 1 << 19;

/// A run of gradient steps with the same settings.
#[derive(Debug, Clone, Copy)]
pub struct Phase {
    pub steps: usize,
    /// The factor on attraction.
    pub exaggeration: f32,
    pub momentum: f32,
}

/// Moves `positions` (points x 2 or 3) so that their similarities match `affinities`.
///
/// These count in both directions, and their weights sum to 1/2. Reports steps as progress.
///
/// # Errors
/// [`crate::Error::Invalid`] for mismatched sizes.
pub fn tsne(
    positions: ArrayViewMut2<f32>,
    affinities: &[Edge],
    phases: &[Phase],
    control: &Control,
) -> Result<()> {
    let (points, axes) = positions.dim();
    require!(
        points > 1
            && (2..=3).contains(&axes)
            && affinities.iter().all(|&(a, b, _)| a.max(b) < points),
        "the affinities do not match the points"
    );
    if axes == 2 {
        descend::<2>(positions, affinities, phases, control)
    } else {
        descend::<3>(positions, affinities, phases, control)
    }
}

fn descend<const D: usize>(
    mut positions: ArrayViewMut2<f32>,
    affinities: &[Edge],
    phases: &[Phase],
    control: &Control,
) -> Result<()> {
    let (points, level) = (positions.nrows(), control.level());
    let mut places: Vec<[f32; D]> = (0..points)
        .map(|point| std::array::from_fn(|axis| positions[(point, axis)]))
        .collect();
    let mut pushes = vec![[Line([0.0; WIDE]); 4]; points.div_ceil(WIDE)];
    let mut gains = vec![[1.0f32; D]; points];
    for &Phase {
        steps,
        exaggeration,
        momentum,
    } in phases
    {
        let rate = points as f32 / exaggeration;
        let mut speeds = vec![[0.0f32; D]; points];
        for _ in 0..steps {
            control.check()?;
            let tasks = pushes
                .par_iter_mut()
                .with_min_len(TASK_PAIRS / WIDE / points + 1);
            tasks.enumerate().for_each(|(block, push)| {
                *push = dispatch!(level, simd => repel(simd, &places, block * WIDE));
            });
            let push = |point: usize, axis: usize| pushes[point / WIDE][axis].0[point % WIDE];
            let total: f64 = (0..points)
                .map(|point| f64::from(push(point, 3)) - 1.0)
                .sum();
            let total = total.max(1e-12) as f32;
            let pulls = attract(&places, affinities);
            for point in 0..points {
                for axis in 0..D {
                    let slope = exaggeration * pulls[point][axis] - push(point, axis) / total;
                    let (gain, speed) = (&mut gains[point][axis], &mut speeds[point][axis]);
                    let steady = (slope > 0.0) != (*speed > 0.0);
                    *gain = if steady {
                        *gain + 0.2
                    } else {
                        (*gain * 0.8).max(0.01)
                    };
                    *speed = (momentum * *speed - rate * *gain * slope).clamp(-5.0, 5.0);
                    places[point][axis] += *speed;
                }
            }
            control.advance(1);
        }
    }
    for ((point, axis), position) in positions.indexed_iter_mut() {
        *position = places[point][axis];
    }
    Ok(())
}

/// For the points from `first` on, one per lane: the push along each axis, and last the sum of
/// their similarities, which includes a 1 for the point itself.
#[inline(always)]
fn repel<S: Simd, const D: usize>(simd: S, places: &[[f32; D]], first: usize) -> [Line; 4] {
    let mut own = [f32x16::splat(simd, 0.0); D];
    for (axis, own) in own.iter_mut().enumerate() {
        *own = f32x16::from_fn(simd, |lane| {
            places[(first + lane).min(places.len() - 1)][axis]
        });
    }
    let one = f32x16::splat(simd, 1.0);
    let core = f32x16::splat(simd, CORE);
    let mut sums = [f32x16::splat(simd, 0.0); 4];
    for place in places {
        let (mut gaps, mut square) = (own, core);
        for axis in 0..D {
            gaps[axis] -= place[axis];
            square += gaps[axis] * gaps[axis];
        }
        let push = one / (square * (square + (1.0 - CORE)));
        for axis in 0..D {
            sums[axis] += push * gaps[axis];
        }
        sums[3] += push * square;
    }
    sums.map(|sum| Line(sum.to_array()))
}

fn attract<const D: usize>(places: &[[f32; D]], affinities: &[Edge]) -> Vec<[f32; D]> {
    let mut pulls = vec![[0.0; D]; places.len()];
    for &(a, b, weight) in affinities {
        let gaps: [f32; D] = std::array::from_fn(|axis| places[a][axis] - places[b][axis]);
        let force = weight as f32 / gaps.iter().fold(1.0, |sum, gap| sum + gap * gap);
        for axis in 0..D {
            pulls[a][axis] += force * gaps[axis];
            pulls[b][axis] -= force * gaps[axis];
        }
    }
    pulls
}
