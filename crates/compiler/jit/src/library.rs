//! The functions that generated code calls, a vector at a time, where it has no formula of its own.
#![allow(unsafe_code)]

use std::array;
use std::iter::zip;
use std::marker::PhantomData;

use tensorkiln_error::Result;
use tensorkiln_hlo::elementwise::{Arithmetic, Parts};
use tensorkiln_hlo::{BinaryOp, UnaryOp};
use tensorkiln_tensor::C128;

use crate::convention::{self, library};
use crate::program::Width;

/// The most operands that a call has: two complex numbers.
pub(crate) const MAX_OPERANDS: usize = 4;
const MAX_LANES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Function {
    Unary(UnaryOp, Number),
    Binary(BinaryOp, Number),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Number {
    Float(Width),
    Signed(Width),
    Unsigned(Width),
    /// Each is two operands or results, of `f64`.
    Complex,
}

impl Function {
    pub fn width(self) -> Width {
        let (Self::Unary(_, number) | Self::Binary(_, number)) = self;
        match number {
            Number::Float(width) | Number::Signed(width) | Number::Unsigned(width) => width,
            Number::Complex => Width::Double,
        }
    }

    /// The address of the function to call for vectors of this size, and the request to pass it.
    pub fn entry(self, vector_bytes: usize) -> (usize, usize) {
        let (code, number) = match self {
            Self::Unary(op, number) => (op as usize, number),
            Self::Binary(op, number) => (UnaryOp::ALL.len() + op as usize, number),
        };
        let entry: convention::Library = match number {
            Number::Float(Width::Single) => library::<Real<f32>>,
            Number::Float(Width::Double) => library::<Real<f64>>,
            Number::Signed(Width::Single) => library::<Real<i32>>,
            Number::Signed(Width::Double) => library::<Real<i64>>,
            Number::Unsigned(Width::Single) => library::<Real<u32>>,
            Number::Unsigned(Width::Double) => library::<Real<u64>>,
            Number::Complex => library::<Complex>,
        };
        (entry as usize, vector_bytes << 8 | code)
    }
}

/// The operands lie in one vector after another, and the results replace the first ones.
struct Request {
    vectors: *mut u8,
    vector_bytes: usize,
    lanes: usize,
    code: usize,
}

impl Request {
    fn new(vectors: *mut u8, lanes: usize, request: usize) -> Self {
        Self { vectors, vector_bytes: request >> 8, lanes, code: request & 0xff }
    }

    /// # Safety
    /// The call has room for [`MAX_OPERANDS`] vectors, and its lanes are of type `T`.
    unsafe fn vector<'a, T>(&self, index: usize) -> &'a mut [T] {
        let len = self.vector_bytes / size_of::<T>();
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.vectors.add(index * self.vector_bytes).cast(), len) }
    }

    /// A single result fills its vector.
    fn deliver<T: Copy>(&self, to: &mut [T], results: impl Iterator<Item = T>) {
        zip(&mut *to, results).take(self.lanes).for_each(|(lane, result)| *lane = result);
        if let (1, [first, rest @ ..]) = (self.lanes, to) {
            rest.fill(*first);
        }
    }

    fn unary(&self) -> Option<UnaryOp> {
        UnaryOp::ALL.get(self.code).copied()
    }

    fn evaluate<T: Arithmetic>(
        &self,
        x: &[T],
        y: impl FnOnce() -> [T; MAX_LANES],
        results: &mut [T],
    ) -> Result<()> {
        match self.unary() {
            Some(op) => T::unary(op, x, results),
            None => T::binary(x, &y(), results, BinaryOp::ALL[self.code - UnaryOp::ALL.len()]),
        }
    }
}

const CHECKED: &str = "the IR has checked that the op is defined for its type";

/// The functions of one type of number.
pub(crate) trait Evaluate {
    /// # Safety
    /// There is room for [`MAX_OPERANDS`] vectors, and the request is one that [`Function::entry`] made for this type.
    unsafe fn call(vectors: *mut u8, lanes: usize, request: usize);
}

struct Real<T>(PhantomData<T>);
struct Complex;

impl<T: Arithmetic + Copy + Default> Evaluate for Real<T> {
    unsafe fn call(vectors: *mut u8, lanes: usize, request: usize) {
        let (request, mut results) = (Request::new(vectors, lanes, request), [T::default(); MAX_LANES]);
        // SAFETY: generated code passes what `Function::entry` was told. The second vector is read only if it was written.
        let (x, y) = unsafe { (request.vector::<T>(0), || request.vector::<T>(1)) };
        let y = || array::from_fn(|lane| if lane < lanes { y()[lane] } else { T::default() });
        request.evaluate(&x[..lanes], y, &mut results[..lanes]).expect(CHECKED);
        request.deliver(x, results.into_iter());
    }
}

impl Evaluate for Complex {
    unsafe fn call(vectors: *mut u8, lanes: usize, request: usize) {
        let (request, mut results) = (Request::new(vectors, lanes, request), [C128::ZERO; MAX_LANES]);
        // SAFETY: as for real numbers. No two of these slices are held at once.
        let vector = |index: usize| unsafe { request.vector::<f64>(index) };
        let numbers = |first: usize| {
            let number = |lane: usize| C128::new(vector(first)[lane], vector(first + 1)[lane]);
            array::from_fn(|lane| if lane < lanes { number(lane) } else { C128::ZERO })
        };
        let x: [C128; MAX_LANES] = numbers(0);
        if request.unary() == Some(UnaryOp::Abs) {
            return C128::part(UnaryOp::Abs, &x[..lanes], vector(0))
                .map(|()| request.deliver(vector(0), std::iter::empty()))
                .expect(CHECKED);
        }
        request.evaluate(&x[..lanes], || numbers(2), &mut results[..lanes]).expect(CHECKED);
        request.deliver(vector(0), results.iter().map(|z| z.re));
        request.deliver(vector(1), results.iter().map(|z| z.im));
    }
}
