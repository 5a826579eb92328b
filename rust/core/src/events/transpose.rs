//! Rows of float32 to columns, eight by eight. Nearly every modern file takes this path.

use fearless_simd::{Simd, f32x8, prelude::*, u8x32, u32x8};

const SIDE: usize = 8;
/// Bytes that must follow the last event: a square is loaded whole, wherever it starts.
pub(super) fn spare_bytes(stride: usize) -> usize {
    SIDE * (stride + 4)
}

/// Fills each equally long column with the float that lies at its offset in each event.
#[inline(always)]
pub(super) fn singles<S: Simd>(
    simd: S,
    bytes: &[u8],
    stride: usize,
    big_endian: bool,
    mut columns: Vec<(usize, &mut [f32])>,
) {
    columns.sort_by_key(|(offset, _)| *offset);
    let mut columns = columns.into_iter().peekable();
    while let Some((first, column)) = columns.next() {
        let events = column.len();
        let mut group: [&mut [f32]; SIDE] = Default::default();
        group[0] = column;
        for (lane, slot) in group.iter_mut().enumerate().skip(1) {
            if let Some((_, column)) = columns.next_if(|(offset, _)| *offset == first + 4 * lane) {
                *slot = column;
            }
        }
        let swap = big_endian == cfg!(target_endian = "little");
        let whole = events - events % SIDE;
        for start in (0..whole).step_by(SIDE) {
            let square = square(simd, &bytes[first + start * stride..], stride, swap);
            for (column, values) in group.iter_mut().zip(square) {
                if let Some(out) = column.get_mut(start..start + SIDE) {
                    values.store_slice(out);
                }
            }
        }
        let square = square(simd, &bytes[first + whole * stride..], stride, swap);
        for (column, values) in group.iter_mut().zip(square) {
            if let Some(rest) = column.get_mut(whole..) {
                rest.copy_from_slice(&values.as_slice()[..rest.len()]);
            }
        }
    }
}

/// Loads eight floats of each of eight events, and returns them by channel.
#[inline(always)]
fn square<S: Simd>(simd: S, bytes: &[u8], stride: usize, swap: bool) -> [f32x8<S>; SIDE] {
    let mut rows = [f32x8::splat(simd, 0.0); SIDE];
    for (event, row) in rows.iter_mut().enumerate() {
        let words: u32x8<S> = u8x32::from_slice(simd, &bytes[event * stride..][..32]).bitcast();
        *row = if swap { words.swap_bytes() } else { words }.bitcast();
    }
    // Three perfect shuffles transpose a square of side 2^3.
    for _ in 0..3 {
        let before = rows;
        for pair in 0..SIDE / 2 {
            (rows[2 * pair], rows[2 * pair + 1]) = before[pair].interleave(before[pair + SIDE / 2]);
        }
    }
    rows
}
