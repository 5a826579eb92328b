//! The units in which every search works, on the CPU and on a GPU.

use ndarray::{Array2, ArrayView2};

use crate::{Result, require};

/// Scaled cells and codes are clipped to this size, so that every squared distance is finite.
pub const CLIP: f32 = 1e17;

/// A map's codes, multiplied by `factors` and clipped. Cells are scaled in the same way.
///
/// `unit` times the distance between scaled values is `|weights * (cell - code)|`.
#[derive(Debug)]
pub struct ScaledCodes {
    /// A power of two near the codes' spread, so that no square overflows or vanishes.
    pub unit: f32,
    /// Each marker's weight over `unit`.
    pub factors: Vec<f32>,
    /// Nodes x markers, row after row.
    pub codes: Array2<f32>,
}

impl ScaledCodes {
    /// # Errors
    /// [`crate::Error::Invalid`] for mismatched sizes, a NaN, or a weight that is not finite.
    pub fn new(codes: ArrayView2<f32>, weights: &[f32]) -> Result<Self> {
        let (nodes, markers) = codes.dim();
        require!(
            !codes.is_empty() && weights.len() == markers,
            "{nodes} codes of {markers} markers do not fit {} weights",
            weights.len()
        );
        let spreads = codes
            .columns()
            .into_iter()
            .zip(weights)
            .map(|(values, weight)| {
                values.fold(0.0, |most: f32, x| most.max((x - values[0]).abs())) * weight
            });
        let unit = match spreads.fold(0.0, f32::max) {
            // Its exponent alone.
            spread if spread.is_normal() => f32::from_bits(spread.to_bits() & 0x7f80_0000),
            _ => 1.0,
        };
        let factors: Vec<f32> = weights.iter().map(|weight| weight / unit).collect();
        let codes = Array2::from_shape_fn(codes.dim(), |at| scale(codes[at], factors[at.1]));
        require!(
            codes.iter().chain(&factors).all(|x| x.is_finite()),
            "the codes and marker weights must be finite"
        );
        Ok(Self {
            unit,
            factors,
            codes,
        })
    }
}

/// Scales one value of a cell or a code by its marker's factor.
#[inline(always)]
pub fn scale(value: f32, factor: f32) -> f32 {
    (value * factor).clamp(-CLIP, CLIP)
}
