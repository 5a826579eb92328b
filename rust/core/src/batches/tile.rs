//! The work on a few cells of one batch, with a cell in each lane.

use fearless_simd::{Simd, f32x16, prelude::*};
use ndarray::{Array2, ArrayView2, Axis};

use super::Mixtures;
use crate::simd::{Line, WIDE, exp, ln};
use crate::{Columns, Result};

const LINES: usize = 4;
/// Cells in a tile.
pub const CELLS: usize = LINES * WIDE;

/// One number for each cell of a tile.
type Row = [Line; LINES];
const ZERO: Row = [Line([0.0; WIDE]); LINES];

/// A run of cells, and their order by batch.
pub struct Piece<'a> {
    values: Vec<f32>,
    batches: &'a [u32],
    order: Vec<usize>,
}

impl<'a> Piece<'a> {
    pub fn read(cells: &Columns<'_>, start: usize, batches: &'a [u32]) -> Result<Self> {
        let mut values = vec![0.0; batches.len() * cells.markers()];
        for (marker, column) in values.chunks_mut(batches.len()).enumerate() {
            cells.read(marker, start, column)?;
        }
        let mut order: Vec<usize> = (0..batches.len()).collect();
        order.sort_by_key(|&row| batches[row]);
        Ok(Self {
            values,
            batches,
            order,
        })
    }

    /// Each batch that occurs, with its rows.
    pub fn by_batch(&self) -> impl Iterator<Item = (usize, &[usize])> {
        let runs = self
            .order
            .chunk_by(|&a, &b| self.batches[a] == self.batches[b]);
        runs.map(|rows| (self.batches[rows[0]] as usize, rows))
    }
}

/// One batch's mixture, and room for `y`, `z` and the shares of its cells.
pub struct Tile<'a, 'b> {
    mixtures: &'b Mixtures<'a>,
    batch: usize,
    precisions: Array2<f32>,
    log_heights: Vec<f32>,
    curved: Vec<Row>,
    held: Vec<Row>,
    shares: Vec<Row>,
}

impl<'a, 'b> Tile<'a, 'b> {
    pub fn new(mixtures: &'b Mixtures<'a>, batch: usize) -> Self {
        let spreads = mixtures.spreads.index_axis(Axis(0), batch);
        let (populations, markers) = spreads.dim();
        let log_height = |k: usize| {
            let volume: f64 = spreads.row(k).iter().map(|&s| f64::from(s.ln())).sum();
            mixtures.weights[[batch, k]].ln() - volume as f32
        };
        Self {
            mixtures,
            batch,
            precisions: spreads.mapv(|spread| 1.0 / (spread * mixtures.freedom.sqrt())),
            log_heights: (0..populations).map(log_height).collect(),
            curved: vec![ZERO; markers],
            held: vec![ZERO; markers],
            shares: vec![ZERO; populations],
        }
    }

    /// Takes these `rows` of a piece through the curves, and shares them among the populations.
    #[inline(always)]
    pub fn fill<S: Simd>(&mut self, simd: S, piece: &Piece<'_>, rows: &[usize]) {
        for (marker, column) in piece.values.chunks(piece.batches.len()).enumerate() {
            let mut values = ZERO;
            for (lane, &row) in rows.iter().enumerate() {
                values[lane / WIDE].0[lane % WIDE] = column[row];
            }
            self.bend(simd, marker, &values);
        }
        let means = self.mixtures.means.index_axis(Axis(0), self.batch);
        for (k, out) in self.shares.iter_mut().enumerate() {
            let mut sums = [f32x16::splat(simd, 1.0); LINES];
            let shape = means.row(k).into_iter().zip(self.precisions.row(k));
            for (held, (&mean, &precision)) in self.held.iter().zip(shape) {
                for (sum, held) in sums.iter_mut().zip(held) {
                    let gap = held.load(simd).mul_add(precision, -mean * precision);
                    *sum = gap.mul_add(gap, *sum);
                }
            }
            store(sums, out);
        }
        self.share(simd);
    }

    #[inline(always)]
    fn bend<S: Simd>(&mut self, simd: S, marker: usize, values: &Row) {
        let Mixtures { knots, limits, .. } = self.mixtures;
        let from = |knot| self.mixtures.measured[[self.batch, marker, knot]];
        let step = |knot| knots[[marker, knot]] - from(knot);
        let mut steps = [f32x16::splat(simd, step(0)); LINES];
        for knot in 1..knots.ncols() {
            let (start, width) = (from(knot - 1), from(knot) - from(knot - 1));
            let slope = if width > 0.0 {
                (step(knot) - step(knot - 1)) / width
            } else {
                0.0
            };
            for (sum, values) in steps.iter_mut().zip(values) {
                let along = (values.load(simd) - start).max(0.0).min(width);
                *sum = along.mul_add(slope, *sum);
            }
        }
        for line in 0..LINES {
            let curved = values[line].load(simd) + steps[line];
            let held = curved.max(limits[[marker, 0]]).min(limits[[marker, 1]]);
            curved.store_slice(&mut self.curved[marker][line].0);
            held.store_slice(&mut self.held[marker][line].0);
        }
    }

    /// Turns each population's `1 + distance^2 / freedom` into its share.
    #[inline(always)]
    fn share<S: Simd>(&mut self, simd: S) {
        let power = -0.5 * (self.mixtures.freedom + self.held.len() as f32);
        for start in (0..CELLS).step_by(S::f32s::LEN) {
            let (line, first) = (start / WIDE, start % WIDE);
            let mut top = S::f32s::splat(simd, f32::MIN);
            for (row, &log_height) in self.shares.iter_mut().zip(&self.log_heights) {
                let lanes = &mut row[line].0[first..first + S::f32s::LEN];
                let log = ln(simd, S::f32s::from_slice(simd, lanes)).mul_add(power, log_height);
                top = top.max(log);
                log.store_slice(lanes);
            }
            let mut total = S::f32s::splat(simd, 0.0);
            for row in &mut self.shares {
                let lanes = &mut row[line].0[first..first + S::f32s::LEN];
                // The floor keeps later products clear of subnormal numbers, which are slow.
                let density = exp(simd, (S::f32s::from_slice(simd, lanes) - top).max(-30.0));
                total += density;
                density.store_slice(lanes);
            }
            for row in &mut self.shares {
                let lanes = &mut row[line].0[first..first + S::f32s::LEN];
                (S::f32s::from_slice(simd, lanes) / total).store_slice(lanes);
            }
        }
    }

    /// Adds the first `count` cells to `sums`, as [`Mixtures::moments`] lays them out.
    #[inline(always)]
    pub fn add_moments<S: Simd>(&mut self, simd: S, count: usize, sums: &mut Array2<f64>) {
        let means = self.mixtures.means.index_axis(Axis(0), self.batch);
        let (markers, zero) = (self.held.len(), f32x16::splat(simd, 0.0));
        for (k, shares) in self.shares.iter_mut().enumerate() {
            for lane in count..CELLS {
                shares[lane / WIDE].0[lane % WIDE] = 0.0;
            }
            let mut size = zero;
            for line in &*shares {
                size += line.load(simd);
            }
            sums[[k, 0]] += total(size);
            for (marker, (held, &mean)) in self.held.iter().zip(means.row(k)).enumerate() {
                let (mut first, mut second) = (zero, zero);
                for (held, shares) in held.iter().zip(&*shares) {
                    let gap = held.load(simd) - mean;
                    let shared = gap * shares.load(simd);
                    first += shared;
                    second = shared.mul_add(gap, second);
                }
                sums[[k, 1 + marker]] += total(first);
                sums[[k, 1 + markers + marker]] += total(second);
            }
        }
    }

    /// Writes the corrected cells to their `rows` of each output.
    #[inline(always)]
    pub fn write<S: Simd>(
        &self,
        simd: S,
        [shifts, slopes]: [ArrayView2<'_, f32>; 2],
        rows: &[usize],
        outputs: &mut [&mut [f32]],
    ) {
        for (marker, out) in outputs.iter_mut().enumerate() {
            let mut sums = [f32x16::splat(simd, 0.0); LINES];
            let moves = shifts.column(marker).into_iter().zip(slopes.column(marker));
            for (shares, (&shift, &slope)) in self.shares.iter().zip(moves) {
                for ((sum, shares), held) in sums.iter_mut().zip(shares).zip(&self.held[marker]) {
                    let step = held.load(simd).mul_add(slope, shift);
                    *sum = step.mul_add(shares.load(simd), *sum);
                }
            }
            for (sum, curved) in sums.iter_mut().zip(&self.curved[marker]) {
                *sum += curved.load(simd);
            }
            let mut values = ZERO;
            store(sums, &mut values);
            for (lane, &row) in rows.iter().enumerate() {
                out[row] = values[lane / WIDE].0[lane % WIDE];
            }
        }
    }
}

#[inline(always)]
fn store<S: Simd>(values: [f32x16<S>; LINES], out: &mut Row) {
    for (values, out) in values.iter().zip(out) {
        values.store_slice(&mut out.0);
    }
}

/// The sum of the lanes, by halves.
#[inline(always)]
fn total<S: Simd>(values: f32x16<S>) -> f64 {
    let (low, high) = values.split();
    let (low, high) = (low + high).split();
    let four = low + high;
    f64::from((four[0] + four[2]) + (four[1] + four[3]))
}
