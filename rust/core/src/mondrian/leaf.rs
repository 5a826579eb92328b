//! The likelihood of a leaf's cells, from their count, sums and products.

/// Sums are padded to a multiple of this, so that loops over them have no remainder.
pub(super) const LANES: usize = 8;

/// Gaussian leaves, with each mean and covariance fitted to the leaf's own cells.
///
/// With `n` cells and scatter matrix `S`, a leaf has the covariance
/// `C = (S + ballast * broad * I) / (n + ballast) + floor * I` and the log likelihood
/// `n ln n - (n / 2) ln det C`, up to a constant. All are in units of bins.
#[derive(Debug, Clone, Copy)]
pub struct Leaves {
    /// Whether covariances are full. If not, only their diagonals count.
    pub full: bool,
    /// Whether leaves have mixture weights, which give the term `n ln n`.
    pub weighted: bool,
    pub floor: f64,
    pub broad: f64,
    pub ballast: f64,
}

impl Leaves {
    /// The length of one cell's sums: a count, the values, their products and padding.
    pub(super) fn width(&self, markers: usize) -> usize {
        let products = if self.full {
            markers * (markers + 1) / 2
        } else {
            markers
        };
        (1 + markers + products).next_multiple_of(LANES)
    }

    /// Writes the sums of one cell, about `centre`.
    #[inline(always)]
    pub(super) fn sums(&self, cell: &[u8], centre: f32, out: &mut [f32]) {
        let value = |bin: &u8| f32::from(*bin) - centre;
        out[0] = 1.0;
        let (values, products) = out[1..].split_at_mut(cell.len());
        for ((bin, sum), square) in cell.iter().zip(&mut *values).zip(&mut *products) {
            *sum = value(bin);
            *square = *sum * value(bin);
        }
        if self.full {
            let mut slots = products.iter_mut();
            for (i, first) in values.iter().enumerate() {
                for (bin, slot) in cell[..=i].iter().zip(&mut slots) {
                    *slot = first * value(bin);
                }
            }
        }
    }

    /// Returns the log likelihood of the cells in `sums`. `scratch` is as long as `sums`.
    #[inline(always)]
    pub(super) fn score(&self, sums: &[f64], markers: usize, scratch: &mut [f64]) -> f64 {
        let n = sums[0];
        if n <= 0.0 {
            return 0.0;
        }
        let (values, products) = sums[1..].split_at(markers);
        let (per_cell, shrink) = (1.0 / n, 1.0 / (n + self.ballast));
        let ridge = self.ballast * self.broad * shrink + self.floor;
        let covariance = |product: f64, i: usize, j: usize| {
            (product - values[i] * values[j] * per_cell) * shrink
        };
        if self.full {
            // The factors L D L', row by row in the packed triangle; then D moves to the front.
            let row = |i: usize| i * (i + 1) / 2;
            for i in 0..markers {
                for j in 0..=i {
                    let mut rest = covariance(products[row(i) + j], i, j);
                    for k in 0..j {
                        rest -= scratch[row(i) + k] * scratch[row(j) + k] * scratch[row(k) + k];
                    }
                    scratch[row(i) + j] = if i == j {
                        rest.max(0.0) + ridge
                    } else {
                        rest / scratch[row(j) + j]
                    };
                }
            }
            for i in 0..markers {
                scratch[i] = scratch[row(i) + i];
            }
        } else {
            for (i, variance) in scratch[..markers].iter_mut().enumerate() {
                *variance = covariance(products[i], i, i).max(0.0) + ridge;
            }
        }
        let parts = scratch[..markers].chunks(32);
        let log_det: f64 = parts.map(|part| part.iter().product::<f64>().ln()).sum();
        n * (if self.weighted { n.ln() } else { 0.0 } - 0.5 * log_det)
    }
}
