//! Binning cells into pixels.

use ndarray::{ArrayViewMut2, ArrayViewMut3, Axis};
use rayon::prelude::*;

use crate::{Columns, Control, Result, require};

const CHUNK: usize = 1 << 13;
const OUTSIDE: u32 = u32::MAX;

/// Adds cells to a stack of images that covers `extent`: left, right, bottom and top.
///
/// `cells` holds x, y and then any values. A cell adds 1 to its pixel in its layer of `counts`
/// (layers x rows x columns; the first layer without `layers`), and each value to the same place
/// in that value's flattened stack in `sums`. Cells outside the extent or past the last layer are
/// skipped. Sums run in the order of the cells.
///
/// # Errors
/// [`crate::Error::NotFinite`] for a NaN or an infinity; [`crate::Error::Invalid`] if shapes differ.
pub fn rasterize(
    cells: &Columns<'_>,
    layers: Option<&[u32]>,
    extent: [f64; 4],
    mut counts: ArrayViewMut3<'_, u32>,
    mut sums: ArrayViewMut2<'_, f64>,
    control: &Control,
) -> Result<()> {
    let (depth, height, width) = counts.dim();
    require!(
        cells.markers() == 2 + sums.nrows()
            && sums.ncols() == counts.len()
            && layers.is_none_or(|layers| layers.len() == cells.cells())
            && counts.is_standard_layout()
            && sums.is_standard_layout()
            && counts.len() < OUTSIDE as usize,
        "the cells and the images do not fit together"
    );
    let [left, right, bottom, top] = extent;
    let (columns, rows) = (width as f64, height as f64);
    let (x_scale, y_scale) = (columns / (right - left), rows / (top - bottom));

    let mut pixels = vec![OUTSIDE; cells.cells()];
    pixels
        .par_chunks_mut(CHUNK)
        .enumerate()
        .try_for_each(|(chunk, pixels)| {
            let start = chunk * CHUNK;
            let (mut xs, mut ys) = ([0.0; CHUNK], [0.0; CHUNK]);
            cells.read(0, start, &mut xs[..pixels.len()])?;
            cells.read(1, start, &mut ys[..pixels.len()])?;
            for (i, pixel) in pixels.iter_mut().enumerate() {
                let x = (f64::from(xs[i]) - left) * x_scale;
                let y = (f64::from(ys[i]) - bottom) * y_scale;
                let layer = layers.map_or(0, |layers| layers[start + i]);
                if (0.0..columns).contains(&x) && (0.0..rows).contains(&y) && layer < depth as u32 {
                    *pixel = (layer * height as u32 + y as u32) * width as u32 + x as u32;
                }
            }
            control.check()
        })?;

    let count = || {
        let image = counts.as_slice_mut().expect("the layout was checked");
        for &pixel in &pixels {
            if let Some(count) = image.get_mut(pixel as usize) {
                *count = count.saturating_add(1);
            }
        }
    };
    let stacks: Vec<_> = sums.axis_iter_mut(Axis(0)).enumerate().collect();
    let sum = || {
        stacks.into_par_iter().try_for_each(|(value, mut stack)| {
            let image = stack.as_slice_mut().expect("the layout was checked");
            let mut values = [0.0; CHUNK];
            for (chunk, pixels) in pixels.chunks(CHUNK).enumerate() {
                cells.read(2 + value, chunk * CHUNK, &mut values[..pixels.len()])?;
                for (&pixel, &value) in pixels.iter().zip(&values) {
                    if let Some(sum) = image.get_mut(pixel as usize) {
                        *sum += f64::from(value);
                    }
                }
            }
            control.check()
        })
    };
    rayon::join(count, sum).1
}
