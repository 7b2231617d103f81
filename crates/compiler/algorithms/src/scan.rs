//! Running sums, products and the like.

use std::iter::zip;

use num_traits::{Float, Num};
use tensorkiln_error::{Result, internal};
use tensorkiln_tensor::{C64, C128, DType, Element, Tensor, match_dtype};

use crate::{Fold, Scan};

pub fn scan(x: &Tensor, spec: Scan, result: &mut Tensor) -> Result<()> {
    let scanner = Scanner { x, spec, result };
    match x.dtype() {
        DType::F32 => scanner.float::<f32>(),
        DType::F64 => scanner.float::<f64>(),
        DType::C64 => scanner.arithmetic::<C64>(),
        DType::C128 => scanner.arithmetic::<C128>(),
        dtype => match_dtype!(dtype, T, Signed | Unsigned => match spec.fold {
            Fold::Sum => scanner.run(0, T::wrapping_add),
            Fold::Product => scanner.run(1, T::wrapping_mul),
            Fold::Max => scanner.run(T::MIN, T::max),
            Fold::Min => scanner.run(T::MAX, T::min),
            Fold::LogSumExp => Err(internal!("integers have no logarithms")),
        }; else Err(internal!("cannot scan {dtype}"))),
    }
}

struct Scanner<'a> {
    x: &'a Tensor,
    spec: Scan,
    result: &'a mut Tensor,
}

impl Scanner<'_> {
    fn float<T: Element + Float>(self) -> Result<()> {
        match self.spec.fold {
            Fold::Sum | Fold::Product => self.arithmetic::<T>(),
            Fold::Max => self.run(T::neg_infinity(), |a, b| if b > a || b.is_nan() { b } else { a }),
            Fold::Min => self.run(T::infinity(), |a, b| if b < a || b.is_nan() { b } else { a }),
            Fold::LogSumExp => self.run(T::neg_infinity(), log_add_exp),
        }
    }

    fn arithmetic<T: Element + Copy + Num>(self) -> Result<()> {
        if self.spec.fold == Fold::Sum { self.run(T::zero(), T::add) } else { self.run(T::one(), T::mul) }
    }

    fn run<T: Element + Copy>(self, identity: T, combine: impl Fn(T, T) -> T) -> Result<()> {
        let Scan { axis, reverse, exclusive, .. } = self.spec;
        let (size, lanes) = (self.x.dims()[axis], self.x.dims()[axis + 1..].iter().product::<usize>());
        let step = |total: &mut T, element: T| {
            let before = std::mem::replace(total, combine(*total, element));
            if exclusive { before } else { *total }
        };
        let positions = (0..size).map(|i| if reverse { size - 1 - i } else { i });
        let mut totals = vec![identity; lanes];
        let blocks = self.result.as_mut_slice::<T>()?.chunks_mut(size * lanes);
        for (source, target) in zip(self.x.as_slice::<T>()?.chunks(size * lanes), blocks) {
            if lanes == 1 {
                let mut total = identity;
                positions.clone().for_each(|i| target[i] = step(&mut total, source[i]));
                continue;
            }
            totals.fill(identity);
            for start in positions.clone().map(|i| i * lanes) {
                let row = zip(&mut target[start..], &source[start..]);
                zip(&mut totals, row).for_each(|(total, (slot, &element))| *slot = step(total, element));
            }
        }
        Ok(())
    }
}

fn log_add_exp<T: Float>(a: T, b: T) -> T {
    let (low, high) = if a < b { (a, b) } else { (b, a) };
    // Equal infinities have no difference.
    if high.is_infinite() && low == high { high } else { high + (low - high).exp().ln_1p() }
}
