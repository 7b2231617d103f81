use std::cmp::Ordering;

use tensorkiln_algorithms::Algorithm;
use tensorkiln_algorithms::Direction::{Ascending, Descending};
use tensorkiln_tensor::{DType, Tensor};

use crate::{noise, run};

/// Small integers, so that many are equal.
fn coarse(seed: u64, count: usize) -> Vec<f64> {
    noise(seed, count).into_iter().map(|x| (x * 20.0).round()).collect()
}

fn stable_order(count: usize, compare: impl Fn(usize, usize) -> Option<Ordering>) -> Vec<i64> {
    let mut order: Vec<_> = (0..count as i64).collect();
    order.sort_by(|&i, &j| compare(i as usize, j as usize).unwrap());
    order
}

#[test]
fn a_sort_is_stable_and_goes_key_by_key() {
    let (major, minor) = (coarse(1, 500), coarse(2, 500));
    let expected = stable_order(500, |i, j| (major[j], minor[i]).partial_cmp(&(major[i], minor[j])));
    for dtype in [DType::I8, DType::I64, DType::F16, DType::BF16, DType::F32, DType::F64] {
        let [major, minor] = [&major, &minor].map(|key| Tensor::from_f64s(dtype, &[500], key).unwrap());
        let places = Tensor::vector((0..500i64).collect());
        let [_, _, order] =
            run(Algorithm::Sort { keys: vec![Descending, Ascending] }, &[&major, &minor, &places]);
        assert_eq!(order.to_i64s().unwrap(), expected, "{dtype}");
    }
}

#[test]
fn top_k_is_the_start_of_a_sort() {
    let rising: Vec<_> = (0..300).map(f64::from).collect();
    for row in [coarse(3, 300), noise(4, 300), rising] {
        for (direction, sign) in [(Ascending, 1.0), (Descending, -1.0)] {
            let sorted = stable_order(300, |i, j| (sign * row[i]).partial_cmp(&(sign * row[j])));
            for k in [0, 1, 7, 150, 300] {
                let [_, indices] = run(Algorithm::TopK { k, direction }, &[&Tensor::vector(row.clone())]);
                assert_eq!(indices.to_i64s().unwrap(), sorted[..k]);
            }
        }
    }
}

#[test]
fn nan_lies_beyond_the_infinity_of_its_sign() {
    let row = Tensor::vector(vec![0.0, -f32::NAN, f32::INFINITY, -0.0, f32::NAN, f32::NEG_INFINITY]);
    for k in 1..=6 {
        let [_, indices] = run(Algorithm::TopK { k, direction: Descending }, &[&row]);
        assert_eq!(indices.to_i64s().unwrap(), [4, 2, 0, 3, 5, 1][..k]);
    }
}
