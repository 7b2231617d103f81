//! How far a correct back end may stray from the interpreter, op by op. It may fuse multiplies with adds, reorder
//! sums, use Winograd's convolution, approximate functions to a few units in the last place and flush subnormals.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::Result;
use tensorkiln_tensor::{DType, Shape, Tensor};

use crate::elementwise::converted;
use crate::{BinaryOp, Op, Reduction, UnaryOp, Window, evaluate};

/// A finite element may be off by `absolute + relative * |element|`. NaN and infinities must match.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
    /// Whether a zero may have either sign.
    pub any_zero: bool,
}

impl Tolerance {
    /// The value could be anything, and must not be looked at.
    const UNBOUNDED: Self = Self { absolute: f64::INFINITY, relative: 0.0, any_zero: true };

    /// How `actual` differs from `expected` beyond this tolerance, if it does.
    pub fn difference(self, expected: &Tensor, actual: &Tensor) -> Option<String> {
        if expected.shape() != actual.shape() {
            return Some(format!("should be {}, but is {}", expected.shape(), actual.shape()));
        }
        if expected == actual {
            return None;
        }
        let position = if is_rounded(expected.dtype()) {
            let close = |(x, y): (f64, f64)| match x {
                _ if x.is_nan() => y.is_nan(),
                _ if x == y => self.any_zero || x.to_bits() == y.to_bits(),
                _ => x.is_finite() && (x - y).abs() <= self.absolute + self.relative * x.abs(),
            };
            zip(parts(expected), parts(actual)).position(|pair| !close(pair))? / parts_per_element(expected)
        } else {
            (0..expected.len()).find(|&i| expected.format_element(i) != actual.format_element(i))?
        };
        let (x, y) = (expected.format_element(position), actual.format_element(position));
        Some(format!("of shape {} should have {x} at {position}, but has {y}; {self:?}", expected.shape()))
    }
}

fn is_rounded(dtype: DType) -> bool {
    dtype.real().is_float()
}

fn parts_per_element(x: &Tensor) -> usize {
    1 + usize::from(x.dtype().is_complex())
}

/// The real numbers in a float or complex tensor.
fn parts(x: &Tensor) -> Vec<f64> {
    let shape = Shape::new(x.dtype().real(), &[x.len() * parts_per_element(x)]);
    shape.and_then(|shape| x.reinterpreted(shape)?.to_f64s()).expect("the type is float or complex")
}

struct Format {
    /// The largest relative error of one rounding.
    epsilon: f64,
    smallest_normal: f64,
    largest: f64,
}

impl Format {
    fn of(dtype: DType) -> Self {
        let (precision, exponent) = match dtype.real() {
            DType::F16 => (11, 15),
            DType::BF16 => (8, 127),
            DType::F32 => (24, 127),
            _ => (53, 1023),
        };
        Self {
            epsilon: 0.5f64.powi(precision),
            smallest_normal: 0.5f64.powi(exponent - 1),
            largest: 2f64.powi(exponent),
        }
    }
}

/// The interpreter's value of an array, and how far another may be from it.
#[derive(Clone)]
pub(super) struct Traced {
    pub tensor: Tensor,
    pub tolerance: Tolerance,
    /// The largest finite element, and the largest power of two that divides them all.
    pub magnitude: f64,
    quantum: f64,
    has_zero: bool,
    pub has_non_finite: bool,
    /// A bound on the partial sums behind this value, into which a later addend or factor may be moved.
    reach: f64,
}

impl Traced {
    pub fn exact(tensor: Tensor) -> Self {
        let (mut magnitude, mut smallest, mut lowest_bit) = (0f64, f64::INFINITY, 1023);
        let (mut has_zero, mut has_non_finite) = (false, false);
        for x in if is_rounded(tensor.dtype()) { parts(&tensor) } else { Vec::new() } {
            has_zero |= x == 0.0;
            has_non_finite |= !x.is_finite();
            if x != 0.0 && x.is_finite() {
                (magnitude, smallest) = (magnitude.max(x.abs()), smallest.min(x.abs()));
                let exponent = (x.abs().to_bits() >> 52) as i32 - 1075;
                lowest_bit = lowest_bit.min(exponent + x.to_bits().trailing_zeros().min(52) as i32);
            }
        }
        let flushed = Format::of(tensor.dtype()).smallest_normal;
        let absolute = if smallest < flushed { flushed } else { 0.0 };
        let tolerance = Tolerance { absolute, relative: 0.0, any_zero: absolute > 0.0 };
        let quantum = libm::scalbn(1.0, lowest_bit);
        Self { tensor, tolerance, magnitude, quantum, has_zero, has_non_finite, reach: 0.0 }
    }

    /// The result of `op`, which has no regions, on `operands`.
    pub fn result(op: &Op, operands: &[&Traced], tensor: Tensor) -> Result<Self> {
        let mut result = Self::exact(tensor);
        if result.tensor.is_empty() {
            return Ok(result);
        }
        let (tolerance, reach) = Step { op, operands, result: &result }.doubt()?;
        result.tolerance = Tolerance {
            absolute: tolerance.absolute + result.tolerance.absolute,
            relative: tolerance.relative,
            any_zero: tolerance.any_zero
                || result.tolerance.any_zero
                || operands.iter().any(|x| x.has_doubtful_zero() || x.error() > 0.0),
        };
        result.reach = reach;
        Ok(result)
    }

    /// A bound for every element.
    pub fn error(&self) -> f64 {
        self.tolerance.absolute + self.tolerance.relative * self.magnitude
    }

    /// Whether the tolerance is tight enough for a wrong answer to show.
    pub fn is_telling(&self) -> bool {
        let share = if self.tensor.dtype().size() == 2 { 0.1 } else { 2e-3 };
        self.error() <= share * self.magnitude.max(1e-3)
    }

    fn has_doubtful_zero(&self) -> bool {
        self.has_zero && self.tolerance.any_zero
    }

    fn bound(&self) -> f64 {
        self.magnitude.max(self.reach) + self.error()
    }
}

struct Step<'a> {
    op: &'a Op,
    operands: &'a [&'a Traced],
    result: &'a Traced,
}

/// A tolerance and a reach.
type Doubt = (Tolerance, f64);

const UNBOUNDED: Doubt = (Tolerance::UNBOUNDED, 0.0);

impl Step<'_> {
    fn doubt(&self) -> Result<Doubt> {
        use {BinaryOp as B, UnaryOp as U};
        let worst = self.operands.iter().map(|x| x.error()).fold(0.0, f64::max);
        let within = |absolute, any_zero| (Tolerance { absolute, relative: 0.0, any_zero }, 0.0);
        let only_if = |sound: bool| if sound { Doubt::default() } else { UNBOUNDED };
        if worst.is_infinite()
            || !is_rounded(self.result.tensor.dtype()) && !matches!(self.op, Op::Bitcast(_))
        {
            return Ok(only_if(worst == 0.0));
        }
        let covered = |windows: &[Window]| windows.iter().map(|window| window.size).product::<usize>();
        Ok(match (self.op, self.operands) {
            (Op::Bitcast(_), [x]) => only_if(worst == 0.0 && !x.has_doubtful_zero() && !x.has_non_finite),
            (Op::Unary(U::Sign | U::Floor | U::Ceil | U::Round) | Op::Binary(B::Rem), [x, ..])
                if !x.tensor.dtype().is_complex() =>
            {
                only_if(worst == 0.0)
            }
            (Op::Convert(_), _) if worst == 0.0 => Doubt::default(),
            (Op::Convert(_), [x]) => self.rounded(worst, 2.0, x.bound(), 0.0),
            (Op::Binary(B::Max | B::Min), _) => within(worst, true),
            (Op::Unary(U::Neg | U::Real | U::Imag) | Op::Binary(B::Complex), _) => within(worst, false),
            (Op::Unary(U::Abs), [x]) if x.tensor.dtype().is_float() => within(worst, false),
            (Op::Binary(B::Add | B::Sub), [x, y]) => {
                let (bound, reach) = (x.bound() + y.bound(), x.reach + y.reach);
                match self.is_exact(bound, x.quantum.min(y.quantum)) {
                    true => (Tolerance { any_zero: reach > 0.0, ..Tolerance::default() }, reach),
                    false => {
                        self.rounded(x.error() + y.error() + 2.0 * self.epsilon() * reach, 2.0, bound, reach)
                    }
                }
            }
            (Op::Binary(B::Mul), [x, y]) if x.tensor.dtype().is_complex() => self.products(x, y, 1, 0.0),
            (Op::Binary(B::Mul), [x, y]) => {
                let (bound, reach) = (x.bound() * y.bound(), x.reach * y.magnitude + y.reach * x.magnitude);
                match self.is_exact(bound, x.quantum * y.quantum) {
                    true => (Tolerance::default(), reach),
                    false => {
                        self.rounded(self.sensitivity()? + 2.0 * self.epsilon() * reach, 2.0, bound, reach)
                    }
                }
            }
            (Op::Unary(_) | Op::Binary(_), _) => self.function()?,
            (Op::Dot, [x, y]) => self.products(x, y, x.tensor.dims()[x.tensor.rank() - 1], 0.0),
            (Op::Conv(_), [_, filter]) if filter.has_non_finite => UNBOUNDED,
            (Op::Conv(spec), [x, filter]) => {
                let terms = covered(&spec.windows) * filter.tensor.dims()[spec.windows.len()];
                let winograd = spec.windows.iter().any(|window| window.size == 3 && window.stride == 1);
                self.products(x, filter, terms, if winograd && spec.groups == 1 { 32.0 } else { 0.0 })
            }
            (Op::Reduce { reduction, .. }, [x]) => {
                self.reduction(*reduction, x.tensor.len() / self.result.tensor.len())
            }
            (Op::ReduceWindow { reduction, windows }, _) => self.reduction(*reduction, covered(windows)),
            (Op::Scatter { combine: Some(reduction) }, [_, indices, _]) => {
                self.reduction(*reduction, 1 + indices.tensor.dims().iter().rev().skip(1).product::<usize>())
            }
            (Op::ScatterToWindowMax { .. }, [x, _]) if x.error() > 0.0 => UNBOUNDED,
            (Op::ScatterToWindowMax { windows }, _) => self.reduction(Reduction::Sum, covered(windows)),
            // The other ops only move elements.
            _ => (within(worst, false).0, self.operands.iter().map(|x| x.reach).fold(0.0, f64::max)),
        })
    }

    fn format(&self) -> Format {
        Format::of(self.result.tensor.dtype())
    }

    fn epsilon(&self) -> f64 {
        self.format().epsilon
    }

    /// Whether the operands are exact, and every multiple of `quantum` up to `bound` is a normal number.
    fn is_exact(&self, bound: f64, quantum: f64) -> bool {
        let Format { epsilon, smallest_normal, largest } = self.format();
        self.operands.iter().all(|x| x.error() == 0.0)
            && bound * epsilon <= quantum
            && quantum >= smallest_normal
            && bound < largest
    }

    /// An error of `absolute` and then some roundings, unless a value up to `bound` might overflow.
    fn rounded(&self, absolute: f64, roundings: f64, bound: f64, reach: f64) -> Doubt {
        let Format { epsilon, smallest_normal, largest } = self.format();
        let absolute = absolute * (1.0 + roundings * epsilon) + smallest_normal;
        let tolerance = Tolerance { absolute, relative: roundings * epsilon, any_zero: true };
        if bound < largest && absolute.is_finite() { (tolerance, reach) } else { UNBOUNDED }
    }

    /// A sum of `terms` numbers, each within `error` and up to `bound`, with `extra` roundings of the whole unless the
    /// plain sum is exact.
    fn sum(&self, terms: usize, bound: f64, error: f64, quantum: f64, extra: f64) -> Doubt {
        let (terms, reach) = (terms as f64, terms as f64 * bound);
        if self.is_exact(reach, quantum) {
            return (Tolerance { any_zero: true, ..Tolerance::default() }, reach);
        }
        let epsilon = match self.op {
            Op::Dot | Op::Conv(_) | Op::Reduce { .. } => {
                Format::of(self.result.tensor.dtype().accumulator()).epsilon
            }
            _ => self.epsilon(),
        };
        self.rounded(terms * error + (terms + extra) * epsilon * reach, 2.0, reach, reach)
    }

    fn products(&self, x: &Traced, y: &Traced, terms: usize, extra: f64) -> Doubt {
        // Infinity times a number that may be zero, or of either sign.
        let open =
            |x: &Traced, y: &Traced| x.has_non_finite && (y.error() > 0.0 || y.tensor.dtype().is_complex());
        if open(x, y) || open(y, x) {
            return UNBOUNDED;
        }
        let (x_bound, y_bound) = (x.magnitude + x.error(), y.magnitude + y.error());
        let error = x.error() * y_bound + y.error() * x_bound;
        self.sum(terms * parts_per_element(&x.tensor), x_bound * y_bound, error, x.quantum * y.quantum, extra)
    }

    fn reduction(&self, reduction: Reduction, terms: usize) -> Doubt {
        let largest = |of: fn(&Traced) -> f64| self.operands.iter().map(|x| of(x)).fold(0.0, f64::max);
        let (error, bound) = (largest(Traced::error), largest(|x| x.magnitude + x.error()));
        let quantum = self.operands.iter().map(|x| x.quantum).fold(f64::INFINITY, f64::min);
        let signless = (Tolerance { absolute: error, relative: 0.0, any_zero: true }, 0.0);
        match reduction {
            Reduction::Max | Reduction::Min => signless,
            Reduction::Sum => self.sum(terms, bound, error, quantum, 0.0),
            Reduction::Product => {
                let bound = bound.max(1.0) * parts_per_element(&self.result.tensor) as f64;
                let exact = self.is_exact(bound.powi(terms as i32), quantum.min(1.0).powi(terms as i32));
                if exact { signless } else { UNBOUNDED }
            }
        }
    }

    /// A function that back ends may approximate.
    fn function(&self) -> Result<Doubt> {
        let complex = self.operands[0].tensor.dtype().is_complex();
        let reads_sign_of_zero = complex
            || matches!(self.op, Op::Unary(UnaryOp::Rsqrt) | Op::Binary(BinaryOp::Pow | BinaryOp::Atan2))
            || matches!(self.op, Op::Binary(BinaryOp::Div)) && self.operands[1].has_zero;
        let open = |x: &&Traced| reads_sign_of_zero && x.has_doubtful_zero() || complex && x.error() > 0.0;
        if self.operands.iter().any(open) || complex && self.result.has_non_finite {
            return Ok(UNBOUNDED);
        }
        let roundings = if self.result.tensor.dtype().size() == 2 { 2.0 } else { 16.0 };
        // Near the zeros of these functions, and in a complex number's smaller part, only the absolute error is small.
        let scale = match self.op {
            Op::Unary(UnaryOp::Sin | UnaryOp::Cos | UnaryOp::Tan | UnaryOp::Lgamma | UnaryOp::Erfc) => 1.0,
            _ if complex => self.result.magnitude,
            _ => 0.0,
        };
        Ok(self.rounded(self.sensitivity()? + roundings * self.epsilon() * scale, roundings, 0.0, 0.0))
    }

    /// How far a real elementwise op's result moves when its operands move within their tolerances.
    fn sensitivity(&self) -> Result<f64> {
        if self.operands.iter().all(|x| x.error() == 0.0) {
            return Ok(0.0);
        }
        let shape = self.result.tensor.shape().with_dtype(DType::F64);
        let at = |signs: &[f64]| -> Result<Tensor> {
            let moved = zip(self.operands, signs).map(|(x, sign)| {
                let mut moved = converted(&x.tensor, DType::F64)?;
                if *sign != 0.0 && x.error() > 0.0 {
                    let Tolerance { absolute, relative, .. } = x.tolerance;
                    for x in moved.as_mut_slice::<f64>()?.iter_mut().filter(|x| x.is_finite()) {
                        *x += sign * (absolute + relative * x.abs());
                    }
                }
                Ok(moved)
            });
            Ok(evaluate(self.op, &moved.collect::<Result<Vec<_>>>()?, std::slice::from_ref(&shape))?
                .remove(0))
        };
        let (centre, largest, mut worst) = (at(&[0.0, 0.0])?, self.format().largest, 0f64);
        let corners = self.operands.iter().map(|x| if x.error() > 0.0 { vec![-1.0, 1.0] } else { vec![0.0] });
        for signs in corners.multi_cartesian_product() {
            for (&x, &y) in zip(centre.as_slice::<f64>()?, at(&signs)?.as_slice::<f64>()?) {
                if x.abs() < largest && y.abs() < largest {
                    worst = worst.max((x - y).abs());
                } else if !(x.is_infinite() && x == y || x.is_nan() && y.is_nan()) {
                    return Ok(f64::INFINITY);
                }
            }
        }
        // Between the corners a smooth function may stray a little further.
        Ok(1.5 * worst)
    }
}
