//! The op set. Each variant's comment is its definition; the interpreter settles the rest.

use std::sync::Arc;

use tensorkiln_tensor::{DType, Dims, Shape, Tensor};

use crate::{Algorithm, Check, Computation};

pub type ChannelName = Arc<str>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The computation's argument number `index`.
    Parameter {
        index: usize,
        shape: Shape,
    },
    /// A handle: the elements are never copied into the IR.
    Constant(Tensor),
    /// Each element is its own index along `axis`.
    Iota {
        shape: Shape,
        axis: usize,
    },

    Unary(UnaryOp),
    /// Two operands of one shape.
    Binary(BinaryOp),
    /// Two operands of one shape, giving `bool`. With a NaN only `Ne` holds.
    Compare(Comparison),
    /// `(condition, if_true, if_false)`, all with the same dimensions.
    Select,
    /// Floats round to nearest. Float to integer truncates and saturates, with NaN giving 0. Integers wrap.
    /// To `bool` is `x != 0`; complex to real drops the imaginary part.
    Convert(DType),
    /// The same bytes as another type: a narrower type adds a last axis, a wider one takes it away.
    Bitcast(DType),

    /// Operand axis `i` becomes result axis `axes[i]`; `axes` ascends. Axes of size 1 may stretch.
    Broadcast {
        dims: Dims,
        axes: Dims,
    },
    Reshape {
        dims: Dims,
    },
    /// Result axis `i` is operand axis `permutation[i]`.
    Transpose {
        permutation: Dims,
    },
    /// `result[i] = operand[starts + i * strides]` for every `i` below `dims`.
    Slice {
        starts: Dims,
        strides: Dims,
        dims: Dims,
    },
    Reverse {
        axes: Dims,
    },
    Concat {
        axis: usize,
    },
    /// `(operand, scalar fill)`, with one entry for each axis.
    Pad(Vec<Padding>),
    /// `(operand, one integer scalar start for each axis)`. Starts are clamped so that the slice fits.
    DynamicSlice {
        dims: Dims,
    },
    /// `(operand, update, one integer scalar start for each axis)`. Starts are clamped so that the update fits.
    DynamicUpdateSlice,
    /// `(operand [B.., P.., I.., S..], indices [B.., N.., k])` gives `[B.., P.., N.., S..]`. `B` is the first
    /// `batch` axes, and `I` the `k` axes from `axis` on. Indices are clamped; if an `I` axis is empty the
    /// result is zeros.
    Gather {
        axis: usize,
        batch: usize,
    },
    /// `(operand [I.., S..], indices [N.., k], updates [N.., S..])`, where `I` is `k` axes. Updates are combined
    /// into the operand in order, or replace its values; those out of range are skipped.
    Scatter {
        combine: Option<Reduction>,
    },
    /// Its operand, which the variable of this number is given here. If the call fails later, the variable may be
    /// left with this value, so its updates can go on in place past checks and through loops.
    Assigned {
        variable: usize,
    },

    /// Removes `axes`, which ascend. Sums may be taken in any order; 16-bit floats are summed in `f32`.
    Reduce {
        reduction: Reduction,
        axes: Dims,
    },
    /// One window for each axis. Padding holds the reduction's identity.
    ReduceWindow {
        reduction: Reduction,
        windows: Vec<Window>,
    },
    /// `(operand, source)`: the gradient of a maximum over windows. Each source element is added, in a zero array
    /// of the operand's shape, at the first largest element of its window.
    ScatterToWindowMax {
        windows: Vec<Window>,
    },
    /// `[B.., M, K]` times `[B.., K, N]` gives `[B.., M, N]`. 16-bit floats are summed in `f32`.
    Dot,
    /// `(input [N, spatial.., C], filter [spatial.., C / groups, O])` gives `[N, spatial.., O]`.
    Conv(Convolution),
    /// Sorts, scans, transforms, factorisations and the like, which back ends call as a library.
    Algorithm(Algorithm),

    /// The operands are the first state. `condition` maps a state to a `bool` scalar, `body` to the next state.
    While {
        condition: Arc<Computation>,
        body: Arc<Computation>,
    },
    /// `(i32 scalar index, arguments..)`. Every branch takes all the arguments. An index out of range picks
    /// the last branch.
    Case {
        branches: Vec<Arc<Computation>>,
    },

    /// `(bool array, operands that the message shows..)`: fails the call unless every element is true.
    Check(Arc<Check>),
    Send {
        channel: ChannelName,
    },
    Recv {
        channel: ChannelName,
        shape: Shape,
    },
}

/// The kinds of op that passes treat alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// It has no operand and no effect.
    Source,
    /// Each result element depends only on the operands' elements at the same index.
    Elementwise,
    /// It only picks and arranges the elements of its one operand, by a fixed stride along each axis.
    View,
    /// It moves elements in any other way, and computes nothing.
    Movement,
    /// Each result element is computed from many.
    Combining,
    /// It has regions.
    Control,
    Effect,
}

impl Op {
    #[inline]
    pub fn family(&self) -> Family {
        match self {
            Op::Parameter { .. } | Op::Constant(_) | Op::Iota { .. } => Family::Source,
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Convert(_) => {
                Family::Elementwise
            }
            Op::Broadcast { .. }
            | Op::Reshape { .. }
            | Op::Transpose { .. }
            | Op::Slice { .. }
            | Op::Reverse { .. } => Family::View,
            Op::Bitcast(_)
            | Op::Concat { .. }
            | Op::Pad(_)
            | Op::DynamicSlice { .. }
            | Op::DynamicUpdateSlice
            | Op::Gather { .. }
            | Op::Scatter { combine: None }
            | Op::Assigned { .. } => Family::Movement,
            Op::Scatter { combine: Some(_) }
            | Op::Reduce { .. }
            | Op::ReduceWindow { .. }
            | Op::ScatterToWindowMax { .. }
            | Op::Dot
            | Op::Conv(_)
            | Op::Algorithm(_) => Family::Combining,
            Op::While { .. } | Op::Case { .. } => Family::Control,
            Op::Check(_) | Op::Send { .. } | Op::Recv { .. } => Family::Effect,
        }
    }

    /// Whether the op must run, in its place in the order, even if nothing uses its results.
    pub fn has_effect(&self) -> bool {
        self.family() == Family::Effect || self.regions().any(|body| body.has_effect())
    }

    pub fn is_elementwise(&self) -> bool {
        self.family() == Family::Elementwise
    }

    pub fn is_view(&self) -> bool {
        self.family() == Family::View
    }

    /// Whether this op, or one in its regions, sends or receives.
    pub fn uses_channels(&self) -> bool {
        let mut nested =
            self.regions().filter(|region| region.has_effect()).flat_map(|region| region.instructions());
        matches!(self, Op::Send { .. } | Op::Recv { .. })
            || nested.any(|instruction| instruction.op.uses_channels())
    }

    /// The computations nested in this op.
    pub fn regions(&self) -> impl Iterator<Item = &Arc<Computation>> {
        let (first, rest) = match self {
            Op::While { condition, body } => (Some(condition), std::slice::from_ref(body)),
            Op::Case { branches } => (None, branches.as_slice()),
            _ => (None, &[][..]),
        };
        first.into_iter().chain(rest)
    }

    pub fn regions_mut(&mut self) -> impl Iterator<Item = &mut Arc<Computation>> {
        let (first, rest) = match self {
            Op::While { condition, body } => (Some(condition), std::slice::from_mut(body)),
            Op::Case { branches } => (None, branches.as_mut_slice()),
            _ => (None, &mut [][..]),
        };
        first.into_iter().chain(rest)
    }
}

/// Declares an enum whose variants have names in the text form.
macro_rules! named_enum {
    ($(#[$doc:meta])* $enum:ident { $($(#[$variant_doc:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $enum {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $enum {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|known| known.name() == name)
            }
        }
    };
}

named_enum!(
    /// Integers wrap. 16-bit floats are computed in `f32` and rounded once.
    UnaryOp {
        Neg = "neg",
        /// Real, for a complex operand.
        Abs = "abs",
        /// -1 or 1; zeros and NaN give themselves. `x / |x|` for a complex operand.
        Sign = "sign",
        /// Logical for `bool`, bitwise for integers.
        Not = "not",
        PopCount = "popcount",
        LeadingZeros = "clz",
        Real = "real",
        Imag = "imag",
        Floor = "floor",
        Ceil = "ceil",
        /// To the nearest integer, ties to even.
        Round = "round",
        Sqrt = "sqrt",
        Rsqrt = "rsqrt",
        Cbrt = "cbrt",
        Exp = "exp",
        Expm1 = "expm1",
        Log = "log",
        Log1p = "log1p",
        Logistic = "logistic",
        Sin = "sin",
        Cos = "cos",
        Tan = "tan",
        Asin = "asin",
        Acos = "acos",
        Atan = "atan",
        Sinh = "sinh",
        Cosh = "cosh",
        Tanh = "tanh",
        Asinh = "asinh",
        Acosh = "acosh",
        Atanh = "atanh",
        Erf = "erf",
        Erfc = "erfc",
        Lgamma = "lgamma",
    }
);

named_enum!(
    /// Integers wrap. 16-bit floats are computed in `f32` and rounded once.
    BinaryOp {
        /// Also joins strings.
        Add = "add",
        Sub = "sub",
        Mul = "mul",
        /// Integers truncate; `x / 0` has all bits set, and `MIN / -1` is `MIN`.
        Div = "div",
        /// Has the sign of the dividend. For integers `x % 0` is `x`.
        Rem = "rem",
        /// For integers a negative exponent gives 0, unless the base is 1 or -1.
        Pow = "pow",
        /// NaN if either operand is. Either zero may be the larger one.
        Max = "max",
        /// NaN if either operand is. Either zero may be the smaller one.
        Min = "min",
        And = "and",
        Or = "or",
        Xor = "xor",
        /// The count is read as unsigned; past the width all bits are shifted out.
        ShiftLeft = "shl",
        /// Arithmetic for signed types, logical for unsigned ones. The count is as for `shl`.
        ShiftRight = "shr",
        Atan2 = "atan2",
        /// `(real, imaginary)`.
        Complex = "complex",
    }
);

named_enum!(Comparison { Eq = "eq", Ne = "ne", Lt = "lt", Le = "le", Gt = "gt", Ge = "ge", });

named_enum!(
    /// On `bool`, `Max` is "any" and `Min` is "all".
    Reduction { Sum = "sum", Product = "product", Max = "max", Min = "min", }
);

impl UnaryOp {
    /// The result's type, if the op is defined for `operand`.
    pub fn result(self, operand: DType) -> Option<DType> {
        use UnaryOp::*;
        let defined = match self {
            Neg | Abs | Sign => operand.is_number(),
            Not => operand.is_integer() || operand == DType::Bool,
            PopCount | LeadingZeros => operand.is_integer(),
            Real | Imag => operand.is_complex(),
            Floor | Ceil | Round | Cbrt | Erf | Erfc | Lgamma => operand.is_float(),
            Sqrt | Rsqrt | Exp | Expm1 | Log | Log1p | Logistic | Sin | Cos | Tan | Asin | Acos | Atan
            | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh => operand.is_float() || operand.is_complex(),
        };
        defined.then(|| if matches!(self, Abs | Real | Imag) { operand.real() } else { operand })
    }
}

impl BinaryOp {
    /// The result's type, if the op is defined for operands of this type.
    pub fn result(self, operand: DType) -> Option<DType> {
        use BinaryOp::*;
        let real = operand.is_integer() || operand.is_float();
        let defined = match self {
            Add => operand != DType::Bool,
            Sub | Mul | Div | Pow => operand.is_number(),
            Rem => real,
            Max | Min => real || operand == DType::Bool,
            And | Or | Xor => operand.is_integer() || operand == DType::Bool,
            ShiftLeft | ShiftRight => operand.is_integer(),
            Atan2 => operand.is_float(),
            Complex => return operand.complex(),
        };
        defined.then_some(operand)
    }
}

impl Comparison {
    pub fn accepts(self, operand: DType) -> bool {
        matches!(self, Self::Eq | Self::Ne) || !operand.is_complex()
    }
}

impl Reduction {
    pub fn combiner(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Product => BinaryOp::Mul,
            Self::Max => BinaryOp::Max,
            Self::Min => BinaryOp::Min,
        }
    }

    pub fn accepts(self, operand: DType) -> bool {
        operand != DType::String && self.combiner().result(operand).is_some()
    }

    /// The scalar that reducing no elements gives.
    pub fn identity(self, dtype: DType) -> tensorkiln_error::Result<Tensor> {
        let identity = match self {
            Self::Sum => 0.0,
            Self::Product => 1.0,
            Self::Max if dtype == DType::Bool => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        };
        Tensor::from_f64s(dtype, &[], &[identity])
    }
}

/// Elements added before, after and between those of one axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Padding {
    pub low: usize,
    pub high: usize,
    pub interior: usize,
}

impl Padding {
    pub const NONE: Self = Self::edges(0, 0);

    pub const fn edges(low: usize, high: usize) -> Self {
        Self { low, high, interior: 0 }
    }

    /// The size of an axis after padding. It saturates, and a shape then refuses it.
    pub fn padded(self, size: usize) -> usize {
        let gaps = size.saturating_sub(1).saturating_mul(self.interior);
        size.saturating_add(gaps).saturating_add(self.low).saturating_add(self.high)
    }
}

/// How a window slides along one padded axis: position `p` covers `p * stride + i * dilation` for `i < size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: Padding,
}

impl Window {
    /// Leaves an axis as it is.
    pub const UNIT: Self = Self { size: 1, stride: 1, dilation: 1, padding: Padding::NONE };

    /// The distance from the window's first element to just past its last.
    pub fn span(self) -> usize {
        self.size.checked_sub(1).map_or(0, |gaps| gaps.saturating_mul(self.dilation).saturating_add(1))
    }

    /// How many positions fit along an axis of `size` elements before padding.
    pub fn positions(self, size: usize) -> usize {
        self.padding
            .padded(size)
            .checked_sub(self.span())
            .map_or(0, |slack| (slack / self.stride).saturating_add(1))
    }
}

/// A convolution, channels last, without flipping the filter. Padding holds zeros, and whether they are
/// multiplied by the filter is left open. Interior padding makes it a transposed convolution.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// One for each spatial axis, with the filter's size.
    pub windows: Vec<Window>,
    /// Input and output channels are each split into this many consecutive groups.
    pub groups: usize,
}
