//! Which cells lie in a polygon.

use rayon::prelude::*;

use crate::{Control, Result, require};

const CHUNK: usize = 1 << 14;
/// The polygon's height is cut into bands, and a cell meets only the edges in its own.
const BANDS: usize = 1024;

/// An edge that is not level: its lower end, the height of its upper end, and dx / dy.
#[derive(Clone, Copy)]
struct Edge {
    x: f64,
    y: f64,
    top: f64,
    slope: f64,
}

/// Returns whether each point lies inside `corners`, by the even-odd rule.
///
/// As in Gating-ML, left and lower edges count, and right and upper ones do not. NaN is outside.
///
/// # Errors
/// [`crate::Error::Invalid`] if `x` and `y` differ in length, or a corner is not finite.
pub fn in_polygon(
    x: &[f32],
    y: &[f32],
    corners: &[[f64; 2]],
    control: &Control,
) -> Result<Vec<bool>> {
    require!(
        x.len() == y.len() && corners.as_flattened().iter().all(|v| v.is_finite()),
        "the points and the corners do not fit together"
    );
    let [(left, right), (bottom, top)] = [0, 1].map(|axis| {
        let wider =
            |(low, high): (f64, f64), at: &[f64; 2]| (low.min(at[axis]), high.max(at[axis]));
        (corners.iter()).fold((f64::INFINITY, f64::NEG_INFINITY), wider)
    });
    let scale = BANDS as f64 / (top - bottom);
    let band = |y: f64| (((y - bottom) * scale) as usize).min(BANDS - 1);
    let mut bands = vec![Vec::new(); BANDS];
    for (a, b) in corners.iter().zip(corners.iter().cycle().skip(1)) {
        let (&[x, y], &[end, top]) = if a[1] < b[1] { (a, b) } else { (b, a) };
        if y < top {
            let slope = (end - x) / (top - y);
            for edges in &mut bands[band(y)..=band(top)] {
                edges.push(Edge { x, y, top, slope });
            }
        }
    }
    let mut inside = vec![false; x.len()];
    (inside.par_chunks_mut(CHUNK))
        .zip(x.par_chunks(CHUNK).zip(y.par_chunks(CHUNK)))
        .try_for_each(|(inside, (xs, ys))| {
            // Listing the points in the polygon's box first takes no branch.
            let (mut boxed, mut count) = ([0_u16; CHUNK], 0);
            for (at, (&x, &y)) in xs.iter().zip(ys).enumerate() {
                let (x, y) = (f64::from(x), f64::from(y));
                boxed[count] = at as u16;
                count += usize::from((x >= left) & (x < right) & (y >= bottom) & (y < top));
            }
            for at in boxed[..count].iter().map(|&at| usize::from(at)) {
                let (x, y) = (f64::from(xs[at]), f64::from(ys[at]));
                inside[at] = bands[band(y)].iter().fold(false, |odd, e: &Edge| {
                    odd ^ ((e.y <= y) & (y < e.top) & (x < e.x + (y - e.y) * e.slope))
                });
            }
            control.check()
        })?;
    Ok(inside)
}
