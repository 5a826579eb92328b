use ndarray::{Array2, ArrayView1, ArrayView2};
use proptest::collection::vec;
use proptest::prelude::*;
use rand::RngExt;

use super::*;
use crate::testing::*;
use crate::{Control, Error, Result, stream};

fn transformed(
    transforms: &[&Transform],
    values: ArrayView2<f32>,
    control: &Control,
) -> Result<Vec<Vec<f32>>> {
    let mut out = vec![vec![0.0; values.nrows()]; values.ncols()];
    let outputs = out.iter_mut().map(Vec::as_mut_slice).collect();
    Pieces::new(transforms, &columns(values.view()), outputs)?.run(control)?;
    Ok(out)
}

fn one_column(transform: &Transform, values: &[f32], control: &Control) -> Vec<f32> {
    let values = ArrayView1::from(values).insert_axis(ndarray::Axis(1));
    let mut out = vec![0.0; values.len()];
    let pieces = Pieces::new(&[transform], &columns(values), vec![&mut out]);
    pieces.unwrap().run_here(control);
    out
}

fn assert_arcsinh(values: &[f32], cofactor: f64) {
    let transform = Transform::arcsinh(cofactor).unwrap();
    let best = one_column(&transform, values, &Control::default());
    for (&x, &got) in values.iter().zip(&best) {
        let want = (f64::from(x) / cofactor).asinh();
        assert_close(got, want, 5e-7 * want.abs() + 1e-37, x);
    }
    assert_same_bits_on_every_level(&transform, values, &best);
}

fn assert_same_bits_on_every_level(transform: &Transform, values: &[f32], best: &[f32]) {
    for (name, control) in controls() {
        for (got, &want) in one_column(transform, values, &control)
            .into_iter()
            .zip(best)
        {
            assert_close(got, want.into(), 0.0, name);
        }
    }
}

fn mixed(values: &Array2<f32>, weights: &Array2<f64>, control: &Control) -> Result<Vec<Vec<f32>>> {
    let mut out = vec![vec![0.0; values.nrows()]; weights.nrows()];
    let outputs = out.iter_mut().map(Vec::as_mut_slice).collect();
    mix(&columns(values), weights.view(), outputs, control)?;
    Ok(out)
}

/// The weighted sum of the values whose weight is not zero, and the size of its terms.
fn weighted_sum(values: impl IntoIterator<Item = f64>, weights: &[f64]) -> (f64, f64) {
    let used = values.into_iter().zip(weights).filter(|(_, w)| **w != 0.0);
    let terms: Vec<f64> = used.map(|(x, weight)| x * weight).collect();
    (terms.iter().sum(), terms.iter().map(|x| x.abs()).sum())
}

fn storages() -> impl Strategy<Value = Storage> {
    let integer = (1..=8_usize, 0..8_usize).prop_map(|(bytes, unused)| Storage::Integer {
        bytes,
        mask: u64::MAX >> (64 - 8 * bytes + unused),
    });
    prop_oneof![4 => Just(Storage::Single), 1 => Just(Storage::Double), 2 => integer]
}

/// A DATA segment of random events, its fields, and the measured values as events x fields.
fn random_events(
    storages: &[Storage],
    events: usize,
    big_endian: bool,
    seed: u64,
) -> (Vec<u8>, Vec<Field>, usize, Array2<f64>) {
    let mut rng = stream(seed, 0);
    let (mut fields, mut stride) = (Vec::new(), 0);
    for &storage in storages {
        let (bytes, top) = match storage {
            Storage::Integer { bytes, mask } => (bytes, mask as f64),
            Storage::Single => (4, 1e5),
            Storage::Double => (8, 1e5),
        };
        let amplification = match rng.random_range(0..6) {
            0 => Amplification::Linear { factor: 0.37 },
            1 => Amplification::Logarithmic {
                factor: 0.1,
                rate: 9.0 / top,
            },
            _ => Amplification::Linear { factor: 1.0 },
        };
        fields.push(Field {
            offset: stride,
            storage,
            amplification,
        });
        stride += bytes;
    }
    let mut data = Vec::new();
    let measured = Array2::from_shape_fn((events, fields.len()), |(_, field)| {
        let (word, real): (u64, f64) = (rng.random(), rng.random_range(-1e3..1e5));
        let (mut bytes, x) = match storages[field] {
            Storage::Integer { bytes, mask } => {
                (word.to_le_bytes()[..bytes].to_vec(), (word & mask) as f64)
            }
            Storage::Single => ((real as f32).to_le_bytes().to_vec(), f64::from(real as f32)),
            Storage::Double => (real.to_le_bytes().to_vec(), real),
        };
        if big_endian {
            bytes.reverse();
        }
        data.extend(bytes);
        match fields[field].amplification {
            Amplification::Linear { factor } => factor * x,
            Amplification::Logarithmic { factor, rate } => factor * (rate * x).exp(),
        }
    });
    (data, fields, stride, measured)
}

/// Decodes every third output to `f64` and the others to `f32`, and returns all as `f64`.
fn decoded(
    decoder: &Decoder,
    segment: Segment,
    events: usize,
    control: &Control,
) -> Result<Vec<Vec<f64>>> {
    let count = decoder.plain.len() + decoder.weights.len();
    let mut buffers = vec![(vec![0.0_f32; events], vec![0.0_f64; events]); count];
    let outputs = buffers
        .iter_mut()
        .enumerate()
        .map(|(at, (single, double))| match at % 3 {
            2 => Destination::Double(double),
            _ => Destination::Single(single),
        });
    decoder.decode(segment, outputs.collect(), control)?;
    let widened = buffers
        .into_iter()
        .enumerate()
        .map(|(at, (single, double))| match at % 3 {
            2 => double,
            _ => single.into_iter().map(f64::from).collect(),
        });
    Ok(widened.collect())
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn arcsinh_follows_the_formula(
        values in lengths(64).prop_flat_map(|len| vec(prop_oneof![prop::num::f32::ANY, -1e3_f32..1e5], len)),
        cofactor in 1.0..1e4,
    ) {
        assert_arcsinh(&values, cofactor);
    }

    #[test]
    fn a_curve_joins_its_knots_and_runs_straight_on(
        values in lengths(64).prop_flat_map(|len| vec(-1e4_f32..1e6, len)),
        rises in vec(0.01..1.0, 1..40),
        spacing in 0.1..2.0,
        centre in -1.0..1.0,
    ) {
        let knots: Vec<f64> = (0..=rises.len()).map(|count| rises[..count].iter().sum()).collect();
        let transform = Transform::curve(150.0, centre, spacing, &knots).unwrap();
        let best = one_column(&transform, &values, &Control::default());
        for (&x, &got) in values.iter().zip(&best) {
            let place = (f64::from(x) / 150.0).asinh() / spacing;
            let knot = (place.abs() as usize).min(rises.len() - 1);
            let height = knots[knot] + rises[knot] * (place.abs() - knot as f64);
            assert_close(got, centre + height.copysign(place), 2e-6 * (1.0 + place.abs()), x);
        }
        assert_same_bits_on_every_level(&transform, &values, &best);
    }

    #[test]
    fn mix_is_a_matrix_product_in_which_zero_weights_stop_nans(
        cells in lengths(128), inputs in 1..12_usize, outputs in 1..6_usize, by_column: bool, seed: u64,
    ) {
        let values = normal(cells, inputs, seed).mapv(|x| if x > 2.0 { f32::NAN } else { 1e4 * x });
        let weights = normal(outputs, inputs, !seed).mapv(|x| if x > 0.5 { 0.0 } else { x.into() });
        for (name, control) in controls() {
            let got = mixed(&stored(&values, by_column), &weights, &control).unwrap();
            for (got, weights) in got.iter().zip(weights.rows()) {
                for (&got, cell) in got.iter().zip(values.rows()) {
                    let (want, size) = weighted_sum(cell.mapv(f64::from), &weights.to_vec());
                    assert_close(got, want, 6e-8 * want.abs() + 1e-14 * size, name);
                }
            }
        }
    }

    #[test]
    fn decoding_gives_the_values_that_were_stored(
        storages in prop_oneof![vec(storages(), 1..14), vec(Just(Storage::Single), 1..20)],
        events in lengths(128), compensated in 0..4_usize, big_endian: bool, seed: u64,
    ) {
        let (data, fields, stride, measured) = random_events(&storages, events, big_endian, seed);
        // The plain fields come backwards, and with gaps.
        let plain: Vec<usize> = (0..fields.len()).rev().filter(|at| at % 11 != 9).collect();
        let weights = normal(compensated, fields.len(), !seed).mapv(f64::from);
        let decoder = Decoder {
            stride,
            big_endian,
            plain: plain.iter().map(|&at| fields[at]).collect(),
            mixed: if compensated > 0 { fields } else { Vec::new() },
            weights: weights.rows().into_iter().map(|row| row.to_vec()).collect(),
        };
        for (name, control) in controls() {
            let got = decoded(&decoder, Segment::Memory(&data), events, &control).unwrap();
            for (event, cell) in measured.rows().into_iter().enumerate() {
                let sums = decoder.weights.iter().map(|weights| weighted_sum(cell.to_vec(), weights));
                let wanted = plain.iter().map(|&at| (cell[at], 0.0)).chain(sums);
                for (at, (want, size)) in wanted.enumerate() {
                    let rounding = if at % 3 == 2 { 0.0 } else { 6e-8 * want.abs() };
                    assert_close(got[at][event], want, rounding + 1e-14 * size, (name, event, at));
                }
            }
        }
    }
}

#[test]
fn arcsinh_holds_at_every_exponent() {
    let mut values: Vec<f32> = (0..=u32::MAX).step_by(99_991).map(f32::from_bits).collect();
    values.extend([f32::INFINITY, f32::NEG_INFINITY, f32::MAX]);
    assert_arcsinh(&values, 150.0);
    let curve = Transform::curve(150.0, 0.1, 2.0, &[0.0, 0.3, 0.5, 0.6]).unwrap();
    let best = one_column(&curve, &values, &Control::default());
    assert_same_bits_on_every_level(&curve, &values, &best);
}

#[test]
fn each_column_gets_its_own_transform_across_many_pieces() {
    let values = normal(200_003, 2, 0) * 1e3;
    let transforms = [5.0, 150.0].map(|cofactor| Transform::arcsinh(cofactor).unwrap());
    let control = Control::default();
    for by_column in [false, true] {
        let values = stored(&values, by_column);
        let got =
            same_on_any_threads(|| transformed(&transforms.each_ref(), values.view(), &control));
        for ((got, transform), column) in got.unwrap().iter().zip(&transforms).zip(values.columns())
        {
            assert!(*got == one_column(transform, &column.to_vec(), &control));
        }
    }
}

#[test]
fn mixing_and_decoding_a_file_agree_across_many_pieces() {
    let (events, control) = (6 * PIECE + 77, Control::default());
    let values = populations(events, 5, 0) * 1e3;
    let weights = normal(2, 5, 1).mapv(f64::from);
    let sums = same_on_any_threads(|| mixed(&values, &weights, &control)).unwrap();
    for (&got, cell) in sums[1].iter().zip(values.rows()) {
        let (want, size) = weighted_sum(cell.mapv(f64::from), &weights.row(1).to_vec());
        assert_close(got, want, 6e-8 * size, "mix");
    }

    let path = std::env::temp_dir().join(format!("cytarium-{}.fcs", std::process::id()));
    let data = values.iter().flat_map(|x| x.to_le_bytes());
    std::fs::write(&path, [0; 58].into_iter().chain(data).collect::<Vec<u8>>()).unwrap();
    let field = |at: usize| Field {
        offset: 4 * at,
        storage: Storage::Single,
        amplification: Amplification::Linear { factor: 1.0 },
    };
    let decoder = Decoder {
        stride: 20,
        big_endian: false,
        plain: Vec::new(),
        mixed: (0..5).map(field).collect(),
        weights: weights.rows().into_iter().map(|row| row.to_vec()).collect(),
    };
    let segment = Segment::File {
        path: &path,
        offset: 58,
    };
    let got = same_on_any_threads(|| decoded(&decoder, segment, events, &control));
    let short = decoded(&decoder, segment, events + 1, &control);
    std::fs::remove_file(&path).unwrap();
    for (got, want) in got.unwrap().into_iter().zip(sums) {
        assert!(got.into_iter().eq(want.into_iter().map(f64::from)));
    }
    assert!(short.unwrap_err().to_string().contains("cut short"));
}

#[test]
fn bad_input_and_a_stop_are_errors() {
    for cofactor in [0.0, -5.0, f64::NAN, f64::INFINITY, 1e-60] {
        assert!(Transform::arcsinh(cofactor).is_err(), "{cofactor}");
    }
    assert!(Transform::curve(5.0, 0.0, 1.0, &[0.0]).is_err());

    let (values, transform) = (normal(9, 1, 0), Transform::arcsinh(5.0).unwrap());
    let control = Control::default();
    assert!(transformed(&[], values.view(), &control).is_err());
    assert_eq!(
        transformed(&[&transform], values.view(), &stopped()),
        Err(Error::Stopped)
    );
    assert!(mixed(&values, &Array2::ones((1, 2)), &control).is_err());
    assert_eq!(
        mixed(&values, &Array2::ones((1, 1)), &stopped()),
        Err(Error::Stopped)
    );

    let (data, plain, stride, _) = random_events(&[Storage::Double], 9, false, 0);
    let (mixed, weights) = (Vec::new(), Vec::new());
    let mut decoder = Decoder {
        stride,
        big_endian: false,
        plain,
        mixed,
        weights,
    };
    assert_eq!(
        decoded(&decoder, Segment::Memory(&data), 9, &stopped()),
        Err(Error::Stopped)
    );
    decoder.stride = 7;
    assert!(decoded(&decoder, Segment::Memory(&data), 9, &control).is_err());
}
