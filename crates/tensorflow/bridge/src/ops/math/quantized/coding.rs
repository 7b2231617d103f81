//! Between the levels of a quantised type and the floats that they stand for.

use tensorkiln_error::{Result, unsupported};
use tensorkiln_hlo::{Piece, Value};
use tensorkiln_tensor::DType::{self, F32, F64, I32, I64};

use crate::formula::{Sheet, Term};
use crate::ops::math::quantize::Levels;
use crate::{Attempt, Lowering};

/// The levels of `dtype`, spread evenly between two `f32` scalars, and shifted so that zero is one of them.
#[derive(Clone, Copy)]
pub(super) struct Coding<'s> {
    pub dtype: DType,
    pub min: Term<'s>,
    pub max: Term<'s>,
}

impl<'s> Coding<'s> {
    /// From `-limit` to `limit`, in 32 bits.
    pub fn symmetric(limit: Term<'s>) -> Self {
        Self { dtype: DType::QI32, min: -limit, max: limit }
    }

    /// Where sums of products of levels of `self` and `other` lie.
    pub fn of_products(self, other: Self) -> Self {
        let step = self.step() * other.step();
        Self { dtype: DType::QI32, min: step * f64::from(i32::MIN), max: step * f64::from(i32::MAX) }
    }

    fn levels(self) -> Levels {
        Levels::of(self.dtype)
    }

    fn step(self) -> Term<'s> {
        (self.max - self.min) / self.levels().steps()
    }

    /// The range with one step more, in `f64`, and the number of levels.
    fn extent(self) -> (Term<'s>, f64) {
        let count = self.levels().steps() + 1.0;
        ((self.max - self.min).cast(F64) * (count / (count - 1.0)), count)
    }

    /// Fails the call unless the range has a width. `name` is that of its tensor.
    pub fn check_width(self, name: &str) {
        let start = format!("the range of `{name}` must rise, but goes from ");
        let message = [start.into(), Piece::Element(0), " to ".into(), Piece::Element(1)];
        self.max.gt(self.min).check(message, &[self.min, self.max]);
    }

    pub fn decode(self, level: Term<'s>) -> Term<'s> {
        let (extent, count) = self.extent();
        let (step, narrow_step) = (extent / count, (extent / count).cast(F32));
        let first = (self.min / narrow_step).round_away() * narrow_step;
        let value = first.cast(F64) + (level.cast(F64) - self.levels().least) * step;
        self.min.eq(self.max).select(self.min, value.cast(F32))
    }

    /// The nearest level as an `i64`, which may lie beyond those of the type.
    pub fn encode_unclamped(self, x: Term<'s>) -> Term<'s> {
        let (extent, count) = self.extent();
        let [x, min] = [x, self.min].map(|x| (x.cast(F64) * (count / extent)).round_away());
        self.min.eq(self.max).select(0, (x - min).cast(I64)) + self.levels().least
    }

    /// The nearest level, as an `i32`.
    pub fn encode(self, x: Term<'s>) -> Term<'s> {
        self.encode_unclamped(x).clamp(self.levels().least, self.levels().most).cast(I32)
    }

    /// The level that stands for zero, as an `i32` that may lie beyond those of the type.
    pub fn zero(self) -> Term<'s> {
        self.encode_unclamped(self.min.constant(0.0)).cast(I32)
    }

    /// As [`Self::decode`], for the kernels that TensorFlow vectorises, which compute in `f32`.
    pub fn decode_coarsely(self, level: Term<'s>) -> Term<'s> {
        let step = ((self.max - self.min).cast(F64) / self.levels().steps()).cast(F32);
        let first =
            self.min.eq(self.max).select(self.min, (self.min / step).round_away().rounded_product(step));
        first - step * self.levels().least + level.cast(F32).rounded_product(step)
    }

    /// As [`Self::encode`], for the kernels that compute in `f32`.
    pub fn encode_coarsely(self, x: Term<'s>) -> Term<'s> {
        const LAST_I32: f64 = 2_147_483_520.0;
        let Levels { least, most } = self.levels();
        let scale =
            self.min.eq(self.max).select(0, ((most - least) / (self.max - self.min).cast(F64)).cast(F32));
        let level = (x * scale).round_away() - ((self.min * scale).round_away() - least);
        level.clamp(least, most.min(LAST_I32)).cast(I32)
    }
}

/// A quantised input: its levels, and the ends of its range.
#[derive(Clone, Copy)]
pub(super) struct Quantized {
    pub levels: Value,
    pub range: [Value; 2],
}

impl Quantized {
    /// TensorFlow's kernels for other types than `types`, where there are any, read the range in another way.
    pub fn input(cx: &Lowering, [name, min, max]: [&str; 3], types: &[DType]) -> Result<Self> {
        let levels = cx.input(name)?;
        check_type(cx.dtype(levels), name, types)?;
        Ok(Self { levels, range: [cx.input_of_rank(min, 0)?, cx.input_of_rank(max, 0)?] })
    }

    pub fn on(self, sheet: &Sheet) -> (Term<'_>, Coding<'_>) {
        let (levels, [min, max]) = (sheet.term(self.levels), sheet.terms(self.range));
        (levels, Coding { dtype: levels.dtype(), min, max })
    }

    /// Sets the op's three outputs to other levels in the same range.
    pub fn output_with(self, cx: &mut Lowering, levels: Value) -> Attempt {
        let levels = cx.ir.convert(levels, cx.dtype(self.levels))?;
        cx.set_all_outputs([levels, self.range[0], self.range[1]])
    }
}

pub(super) fn check_type(dtype: DType, name: &str, types: &[DType]) -> Result<()> {
    if types.contains(&dtype) { Ok(()) } else { Err(unsupported!("`{name}` of the type {dtype}")) }
}

/// Sets the op's three outputs to the levels and the range that `write` gives.
pub(super) fn output(
    cx: &mut Lowering,
    write: impl for<'s> FnOnce(&'s Sheet) -> (Term<'s>, Coding<'s>),
) -> Attempt {
    let results = Sheet::with(cx.ir, |sheet| {
        let (levels, Coding { dtype, min, max }) = write(sheet);
        [levels.cast(dtype), min, max].map(|result| result.value)
    })?;
    for name in ["out_type", "Toutput"] {
        if let Some(declared) = cx.optional_attr(name)? {
            check_type(declared, name, &[cx.dtype(results[0])])?;
        }
    }
    cx.set_all_outputs(results)
}
