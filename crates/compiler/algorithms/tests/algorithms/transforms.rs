use std::f64::consts::TAU;
use std::iter::zip;

use tensorkiln_algorithms::{Algorithm, FftKind, Fold, Scan};
use tensorkiln_tensor::{C128, Tensor};

use crate::{noise, run};

#[test]
fn transforms_match_the_sums_that_define_them() {
    for length in [1, 2, 7, 12, 64, 67] {
        let points = noise(5, length);
        let turn = |i: usize, j: usize| C128::cis(-TAU * (i * j % length) as f64 / length as f64);
        let spectrum: Vec<C128> =
            (0..length).map(|i| (0..length).map(|j| turn(i, j) * points[j]).sum()).collect();
        let (half, complex) =
            (&spectrum[..length / 2 + 1], points.iter().map(C128::from).collect::<Vec<_>>());
        let check = |kind, operand: Tensor, expected: &[C128]| {
            let [result] = run(Algorithm::Fft { kind, length }, &[&operand]);
            let real = |_| result.to_f64s().unwrap().iter().map(C128::from).collect();
            let got = result.as_slice::<C128>().map_or_else(real, <[_]>::to_vec);
            assert!(
                got.len() == expected.len() && zip(got, expected).all(|(x, y)| (x - y).norm() < 1e-12),
                "{kind:?} {length}"
            );
        };
        check(FftKind::Forward, Tensor::vector(complex.clone()), &spectrum);
        check(FftKind::Inverse, Tensor::vector(spectrum.clone()), &complex);
        check(FftKind::Real, Tensor::vector(points), half);
        check(FftKind::InverseReal, Tensor::vector(half.to_vec()), &complex);
    }
}

#[test]
fn running_extremes_spread_nan() {
    let x = Tensor::vector(vec![2.0, 1.0, 3.0, f64::NAN, 4.0]);
    for (fold, start) in [(Fold::Max, [2.0, 2.0, 3.0]), (Fold::Min, [2.0, 1.0, 1.0])] {
        let [totals] = run(Algorithm::Scan(Scan { fold, axis: 0, reverse: false, exclusive: false }), &[&x]);
        let totals = totals.to_f64s().unwrap();
        assert!(totals[..3] == start && totals[3..].iter().all(|total| total.is_nan()));
    }
}
