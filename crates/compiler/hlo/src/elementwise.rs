//! What the elementwise ops compute, as loops over slices that the compiler can vectorise.

mod complex;
mod complex_math;
mod convert;
mod float;
mod integer;

use std::iter::zip;

use tensorkiln_error::{Error, Result, internal};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, C64, C128, DType, Element, Tensor, bf16, f16, match_dtype};

use crate::{BinaryOp, Comparison, Op, UnaryOp};

/// Computes the first `len` elements of a unary, binary, compare, select, convert or same-size bitcast op into
/// `result`. Only the tensors' types matter, not their dimensions; each holds at least `len` elements.
pub fn apply(op: &Op, operands: &[&Tensor], result: &mut Tensor, len: usize) -> Result<()> {
    match (op, operands) {
        (&Op::Unary(op), [x]) => unary(op, x, result, len),
        (&Op::Binary(op), [x, y]) => binary(op, x, y, result, len),
        (&Op::Compare(op), [x, y]) => compare(op, x, y, write(result, len)?),
        (Op::Select, [condition, x, y]) => select(read(condition, len)?, x, y, result),
        (Op::Convert(_), [x]) => convert::convert(x, result, len),
        (Op::Bitcast(to), [x]) if to.size() == x.dtype().size() => {
            let bytes = len * to.size();
            result.as_mut_bytes()?[..bytes].copy_from_slice(&x.as_bytes()?[..bytes]);
            Ok(())
        }
        _ => Err(internal!("{op:?} of {} operands is not elementwise", operands.len())),
    }
}

/// A new tensor with the elements of `x` as another type, or `x` itself if it has that type.
pub(crate) fn converted(x: &Tensor, to: DType) -> Result<Tensor> {
    if x.dtype() == to {
        return Ok(x.clone());
    }
    let mut result = Tensor::zeros(x.shape().with_dtype(to))?;
    convert::convert(x, &mut result, x.len())?;
    Ok(result)
}

/// The four ways in which reductions combine two elements.
pub(crate) trait Combine: Element + Copy {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// Whether `self` is below `other`. Never, for a type that has no order.
    fn is_below(self, other: Self) -> bool;

    fn is_unordered(self) -> bool {
        false
    }

    #[inline]
    fn larger(self, other: Self) -> Self {
        if other.is_below(self) | self.is_unordered() { self } else { other }
    }

    #[inline]
    fn smaller(self, other: Self) -> Self {
        if self.is_below(other) | self.is_unordered() { self } else { other }
    }
}

fn unary(op: UnaryOp, x: &Tensor, result: &mut Tensor, len: usize) -> Result<()> {
    match x.dtype() {
        DType::Bool if op == UnaryOp::Not => map(read(x, len)?, write(result, len)?, |x: bool| !x),
        DType::F16 => float::narrow_unary::<f16>(op, read(x, len)?, write(result, len)?),
        DType::BF16 => float::narrow_unary::<bf16>(op, read(x, len)?, write(result, len)?),
        DType::F32 => f32::unary(op, read(x, len)?, write(result, len)?),
        DType::F64 => f64::unary(op, read(x, len)?, write(result, len)?),
        DType::C64 if result.dtype() == DType::F32 => C64::part(op, read(x, len)?, write(result, len)?),
        DType::C128 if result.dtype() == DType::F64 => C128::part(op, read(x, len)?, write(result, len)?),
        other => match_dtype!(other, T,
            Signed | Unsigned | Complex => T::unary(op, read(x, len)?, write(result, len)?);
            else Err(internal!("{} is not defined for {other}", op.name()))),
    }
}

fn binary(op: BinaryOp, x: &Tensor, y: &Tensor, result: &mut Tensor, len: usize) -> Result<()> {
    macro_rules! call {
        ($function:expr $(, $last:expr)?) => {
            $function(read(x, len)?, read(y, len)?, write(result, len)? $(, $last)?)
        };
    }
    match (x.dtype(), op) {
        (DType::Bool, BinaryOp::And | BinaryOp::Min) => call!(map2, |x: bool, y: bool| x & y),
        (DType::Bool, BinaryOp::Or | BinaryOp::Max) => call!(map2, |x: bool, y: bool| x | y),
        (DType::Bool, BinaryOp::Xor) => call!(map2, |x: bool, y: bool| x ^ y),
        (DType::F32, BinaryOp::Complex) => call!(map2, C64::new),
        (DType::F64, BinaryOp::Complex) => call!(map2, C128::new),
        (DType::F16, _) => call!(float::narrow_binary::<f16>, op),
        (DType::BF16, _) => call!(float::narrow_binary::<bf16>, op),
        (DType::F32, _) => call!(f32::binary, op),
        (DType::F64, _) => call!(f64::binary, op),
        (other, _) => match_dtype!(other, T,
            Signed | Unsigned | Complex => call!(T::binary, op);
            else Err(internal!("{} is not defined for {other}", op.name()))),
    }
}

/// The unary and binary ops of a type, whose results have that type too.
pub trait Arithmetic: Element {
    fn unary(op: UnaryOp, x: &[Self], result: &mut [Self]) -> Result<()>;
    fn binary(x: &[Self], y: &[Self], result: &mut [Self], op: BinaryOp) -> Result<()>;
}

/// The ops that make a real number of a complex one.
pub trait Parts: Element {
    type Real;

    fn part(op: UnaryOp, x: &[Self], result: &mut [Self::Real]) -> Result<()>;
}

/// The strings of `x`, each followed by that of `y`.
pub(crate) fn joined(x: &Tensor, y: &Tensor, budget: &Budget) -> Result<Tensor> {
    let pairs = zip(x.as_slice::<ByteString>()?, y.as_slice::<ByteString>()?);
    let lengths = pairs.clone().map(|(x, y)| x.len() + y.len());
    let mut text = budget.with_room(lengths.clone().fold(0, usize::saturating_add))?;
    pairs.flat_map(|(x, y)| [x, y]).for_each(|part| text.extend_from_slice(part));
    let (text, mut end) = (ByteString::counted(text, budget)?, 0);
    let element = |len| {
        end += len;
        text.slice(end - len..end)
    };
    Tensor::from_vec(x.dims(), lengths.map(element).collect())
}

fn compare(op: Comparison, x: &Tensor, y: &Tensor, result: &mut [bool]) -> Result<()> {
    fn test<T>(x: &[T], y: &[T], result: &mut [bool], holds: impl Fn(&T, &T) -> bool) {
        zip(result, zip(x, y)).for_each(|(result, (x, y))| *result = holds(x, y));
    }
    fn ordered<T: PartialOrd>(op: Comparison, x: &[T], y: &[T], result: &mut [bool]) {
        let (x, y) = if matches!(op, Comparison::Gt | Comparison::Ge) { (y, x) } else { (x, y) };
        match op {
            Comparison::Eq | Comparison::Ne => equal(op, x, y, result),
            Comparison::Lt | Comparison::Gt => test(x, y, result, T::lt),
            Comparison::Le | Comparison::Ge => test(x, y, result, T::le),
        }
    }
    fn equal<T: PartialEq>(op: Comparison, x: &[T], y: &[T], result: &mut [bool]) {
        let negated = op == Comparison::Ne;
        test(x, y, result, |x, y| (x == y) ^ negated);
    }
    let len = result.len();
    match_dtype!(x.dtype(), T,
        Bool | Signed | Unsigned | Float | String => ordered::<T>(op, read(x, len)?, read(y, len)?, result),
        Complex => equal::<T>(op, read(x, len)?, read(y, len)?, result);
        else unreachable!("every dtype is in a family"));
    Ok(())
}

fn select(condition: &[bool], x: &Tensor, y: &Tensor, result: &mut Tensor) -> Result<()> {
    fn pick<T: Clone>(condition: &[bool], x: &[T], y: &[T], result: &mut [T]) {
        for ((result, &condition), (x, y)) in zip(zip(result, condition), zip(x, y)) {
            // Both are loaded first, so that the choice is between values and not between addresses.
            let (x, y) = (x.clone(), y.clone());
            *result = if condition { x } else { y };
        }
    }
    fn pick_bytes<const N: usize>(condition: &[bool], x: &[u8], y: &[u8], result: &mut [u8]) {
        pick(condition, x.as_chunks::<N>().0, y.as_chunks().0, result.as_chunks_mut().0);
    }
    let len = condition.len();
    match x.dtype() {
        DType::Bool => pick::<bool>(condition, read(x, len)?, read(y, len)?, write(result, len)?),
        DType::String => pick::<ByteString>(condition, read(x, len)?, read(y, len)?, write(result, len)?),
        number => {
            let sized = match number.size() {
                1 => pick_bytes::<1>,
                2 => pick_bytes::<2>,
                4 => pick_bytes::<4>,
                8 => pick_bytes::<8>,
                _ => pick_bytes::<16>,
            };
            sized(condition, x.as_bytes()?, y.as_bytes()?, result.as_mut_bytes()?);
        }
    }
    Ok(())
}

fn read<T: Element>(tensor: &Tensor, len: usize) -> Result<&[T]> {
    Ok(&tensor.as_slice()?[..len])
}

fn write<T: Element>(tensor: &mut Tensor, len: usize) -> Result<&mut [T]> {
    Ok(&mut tensor.as_mut_slice()?[..len])
}

/// Never fails; it returns a `Result` to be the whole arm of a `match` whose other arms can.
#[inline]
fn map<T: Copy, U>(x: &[T], result: &mut [U], function: impl Fn(T) -> U) -> Result<()> {
    zip(result, x).for_each(|(result, &x)| *result = function(x));
    Ok(())
}

#[inline]
fn map2<T: Copy, U>(x: &[T], y: &[T], result: &mut [U], function: impl Fn(T, T) -> U) -> Result<()> {
    zip(result, zip(x, y)).for_each(|(result, (&x, &y))| *result = function(x, y));
    Ok(())
}

fn undefined<T: Element>(op: &str) -> Error {
    internal!("{op} is not defined for {}", T::DTYPE)
}
