//! Random elements.

use fastrand::Rng;
use tensorkiln_error::Result;
use tensorkiln_tensor::{ByteString, DType, Shape, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flavour {
    /// Small integers, or small multiples of a quarter.
    Plain,
    /// Plain, with some NaN, infinities, negative zeros or integer extremes.
    Edges,
    /// Every bit of precision, over many orders of magnitude, with edges.
    Wild,
}

/// Small numbers, whose sums and products are exact. With `edges`, also NaN, infinities, negative zeros and the
/// integers' extremes.
pub fn sample_tensor(shape: &Shape, seed: u64, edges: bool) -> Result<Tensor> {
    random_tensor(&mut Rng::with_seed(seed), shape, if edges { Flavour::Edges } else { Flavour::Plain })
}

pub(super) fn random_tensor(rng: &mut Rng, shape: &Shape, flavour: Flavour) -> Result<Tensor> {
    let (dtype, dims, len) = (shape.dtype(), shape.dims(), shape.len());
    // Rare enough in a large tensor that most of its rows stay finite.
    let edge_period = (len / 12).clamp(3, 400);
    let edge = |rng: &mut Rng| flavour != Flavour::Plain && rng.usize(..edge_period) == 0;
    if dtype == DType::String {
        let words = ["", "a", "ab", "b", "kiln", "\0", "é"];
        let word = |_| ByteString::from(words[rng.usize(..words.len())].as_bytes());
        Tensor::from_vec(dims, (0..len).map(word).collect())
    } else if dtype == DType::Bool {
        Tensor::from_vec(dims, (0..len).map(|_| rng.bool()).collect())
    } else if dtype.is_integer() {
        let top = 1i64 << (8 * dtype.size() - 1);
        let low = if dtype.is_signed_integer() { -9 } else { 0 };
        let integer = |_| match flavour {
            _ if edge(rng) => [top, top.wrapping_sub(1), -1, 0][rng.usize(..4)],
            Flavour::Wild => rng.i64(..) >> rng.u32(..64),
            _ => rng.i64(low..10),
        };
        Tensor::from_i64s(dtype, dims, &(0..len).map(integer).collect::<Vec<_>>())
    } else {
        let parts = if dtype.is_complex() { 2 * len } else { len };
        let real = |_| match flavour {
            _ if !dtype.is_complex() && edge(rng) => {
                [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.0][rng.usize(..5)]
            }
            Flavour::Wild => {
                let spread = if rng.usize(..4) == 0 && dtype.size() > 2 { 36 } else { 7 };
                (2.0 * rng.f64() - 1.0) * 2f64.powi(rng.i32(-spread..=spread))
            }
            _ => f64::from(rng.i32(-8..=8)) / 4.0,
        };
        Tensor::from_f64s(dtype.real(), &[parts], &(0..parts).map(real).collect::<Vec<_>>())?
            .reinterpreted(shape.clone())
    }
}
