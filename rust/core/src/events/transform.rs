//! Arcsinh, and curves such as the logicle that are nearly straight when drawn against it.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2};

use fearless_simd::{Level, dispatch};
use ndarray::{ArrayView1, s};
use rayon::prelude::*;

use super::by_piece;
use crate::simd::ROUND;
use crate::{Columns, Control, Result, require};

/// Values of one column that are transformed at a time: many where columns lie apart in memory,
/// and few where they are those of a row-major matrix, whose rows must stay in the cache.
const RUN: usize = 1 << 16;
const STRIDED_RUN: usize = 4096;

/// `asinh(x / cofactor)`, or a curve read from a table over that value.
///
/// NaN and infinities pass through. Arcsinh is within `5e-7 * |exact| + 1e-37` of the `f64`
/// formula. No operation is fused, so every processor gives the same bits.
#[derive(Debug, Clone)]
pub struct Transform {
    reciprocal: f32,
    curve: Option<Curve>,
}

/// `centre + sign(u) * g(|u|)`, where `g` joins equally spaced knots and then runs straight on.
#[derive(Debug, Clone)]
struct Curve {
    centre: f32,
    knots_per_unit: f32,
    /// Each knot's value, and the rise to the next.
    knots: Vec<[f32; 2]>,
}

impl Transform {
    /// # Errors
    /// [`crate::Error::Invalid`] unless `1 / cofactor` is a normal, positive `f32`.
    pub fn arcsinh(cofactor: f64) -> Result<Self> {
        let reciprocal = cofactor.recip() as f32;
        require!(
            reciprocal.is_normal() && reciprocal > 0.0,
            "a cofactor of {cofactor} is out of range"
        );
        Ok(Self {
            reciprocal,
            curve: None,
        })
    }

    /// A curve that is `centre + values[i]` where `asinh(x / cofactor)` is `i * spacing`, and is
    /// symmetric about its value at zero.
    ///
    /// # Errors
    /// [`crate::Error::Invalid`] for a bad cofactor, or fewer than two values.
    pub fn curve(cofactor: f64, centre: f64, spacing: f64, values: &[f64]) -> Result<Self> {
        require!(values.len() > 1, "a curve needs two values");
        let knot = |pair: &[f64]| [pair[0] as f32, (pair[1] - pair[0]) as f32];
        Ok(Self {
            curve: Some(Curve {
                centre: centre as f32,
                knots_per_unit: spacing.recip() as f32,
                knots: values.windows(2).map(knot).collect(),
            }),
            ..Self::arcsinh(cofactor)?
        })
    }

    fn apply(&self, level: Level, values: ArrayView1<'_, f32>, out: &mut [f32]) {
        let values = values.as_standard_layout();
        let values = values.as_slice().unwrap_or_default();
        dispatch!(level, _ => self.piece(values, out));
    }

    #[inline(always)]
    fn piece(&self, values: &[f32], out: &mut [f32]) {
        for (out, &value) in out.iter_mut().zip(values) {
            *out = asinh(value * self.reciprocal);
        }
        if let Some(curve) = &self.curve {
            curve.bend(out);
        }
    }
}

/// Pieces of columns to transform, ordered by event so that a row-major matrix is read once.
#[derive(Debug)]
pub struct Pieces<'a>(Vec<(&'a Transform, ArrayView1<'a, f32>, &'a mut [f32])>);

impl<'a> Pieces<'a> {
    /// # Errors
    /// [`crate::Error::Invalid`] unless each input has a transform, and an output of its length.
    pub fn new(
        transforms: &[&'a Transform],
        inputs: &Columns<'a>,
        outputs: Vec<&'a mut [f32]>,
    ) -> Result<Self> {
        require!(
            transforms.len() == inputs.markers()
                && outputs.len() == inputs.markers()
                && outputs.iter().all(|out| out.len() == inputs.cells()),
            "the transforms do not fit the columns"
        );
        let strided = inputs.column(0).as_slice().is_none();
        let run = if strided { STRIDED_RUN } else { RUN };
        let by_event = by_piece(outputs.into_iter().map(|out| out.chunks_mut(run)));
        let mut pieces = Vec::new();
        for (piece, outputs) in by_event.into_iter().enumerate() {
            for (marker, out) in outputs.into_iter().enumerate() {
                let rows = s![piece * run..piece * run + out.len()];
                pieces.push((
                    transforms[marker],
                    inputs.column(marker).slice_move(rows),
                    out,
                ));
            }
        }
        Ok(Self(pieces))
    }

    /// Does the work on all threads.
    ///
    /// # Errors
    /// [`crate::Error::Stopped`] if `control` says so.
    pub fn run(self, control: &Control) -> Result<()> {
        self.0
            .into_par_iter()
            .try_for_each(|(transform, values, out)| {
                transform.apply(control.level(), values, out);
                control.check()
            })
    }

    /// Does the work on this thread.
    pub fn run_here(self, control: &Control) {
        for (transform, values, out) in self.0 {
            transform.apply(control.level(), values, out);
        }
    }
}

impl Curve {
    #[inline(always)]
    fn bend(&self, values: &mut [f32]) {
        let Some(last) = self.knots.len().checked_sub(1) else {
            return;
        };
        for value in values {
            let position = value.abs() * self.knots_per_unit;
            let rounded = (position - 0.499_999).min(last as f32) + ROUND;
            let index = (rounded.to_bits() & 0x3f_ffff) as usize;
            let [base, rise] = self.knots[index.min(last)];
            let height = base + rise * (position - (rounded - ROUND));
            *value = self.centre + height.copysign(*value);
        }
    }
}

/// `ln(u)` for `u = |x| + sqrt(x^2 + 1)`, with no branch, so that a loop over it vectorizes.
///
/// With `u = m * 2^k`, `ln(m) = 2 atanh(s)` for `s = (m - 1) / (m + 1)`. Where `k` is zero that
/// difference would cancel, and `s` equals `|x| / (1 + sqrt(x^2 + 1))`.
///
/// [`crate::simd::ln`] would lose small values, and its bits depend on the instruction set.
#[inline(always)]
fn asinh(x: f32) -> f32 {
    let size = x.abs();
    let root = (size * size + 1.0).sqrt();
    let huge = size > 1e9;
    let bits = if huge { size } else { size + root }.to_bits();
    let k = bits.wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let m = f32::from_bits(bits.wrapping_sub((k as u32) << 23));
    let above = if k == 0 { size } else { m - 1.0 };
    let below = if k == 0 { root } else { m } + 1.0;
    let s = above / below;
    let z = s * s;
    let series = z * (2.0 / 3.0 + z * (2.0 / 5.0 + z * (2.0 / 7.0 + z * (2.0 / 9.0))));
    let log = (k + i32::from(huge)) as f32 * LN_2 + (s * series + 2.0 * s);
    if size < f32::INFINITY { log } else { size }.copysign(x)
}
