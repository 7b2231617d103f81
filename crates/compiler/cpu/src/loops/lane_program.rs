//! A loop body as primitives on 32-bit lanes: what is left for an instruction set's emitter to do is choosing
//! registers. Bodies on `f32`, 32-bit integers, `u8` and `bool` mostly have this form.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tensorkiln_codegen::{Body, Expr};
use tensorkiln_hlo::{BinaryOp, Comparison, Op, Reduction, UnaryOp};
use tensorkiln_kernels::lanes::Lanes;
use tensorkiln_kernels::lanes::Primitive::{self, *};
use tensorkiln_kernels::math::{Function, SIGN_BIT};
use tensorkiln_tensor::DType::{self, Bool, F32, I32, U8, U32};
use tensorkiln_tensor::Tensor;

/// A position in a [`LaneProgram`].
pub(super) type Id = usize;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    /// An element of 1 or 4 bytes, extended with zeros.
    Load {
        stream: usize,
        bytes: usize,
    },
    Bits(u32),
    Apply(Primitive, SmallVec<[Id; 3]>),
    /// The total so far of a reduction.
    Total,
    /// A second total, while those of several vectors or lanes are merged.
    OtherTotal,
}

/// Instructions in order, none of them twice. In a register a `bool` is a mask.
#[derive(Default)]
pub(super) struct LaneProgram {
    pub lanes: Vec<Lane>,
    known: FxHashMap<Lane, Id>,
}

const TRUE: u32 = u32::MAX;

pub(super) fn math_function(op: &Op) -> Option<Function> {
    let Op::Unary(op) = op else { return None };
    Some(match op {
        UnaryOp::Exp => Function::Exp,
        UnaryOp::Expm1 => Function::Expm1,
        UnaryOp::Log => Function::Log,
        UnaryOp::Log1p => Function::Log1p,
        UnaryOp::Logistic => Function::Logistic,
        UnaryOp::Tanh => Function::Tanh,
        UnaryOp::Erf => Function::Erf,
        UnaryOp::Erfc => Function::Erfc,
        _ => return None,
    })
}

impl Lanes for LaneProgram {
    type Value = Id;

    fn bits(&mut self, bits: u32) -> Id {
        self.push(Lane::Bits(bits))
    }

    fn apply(&mut self, primitive: Primitive, operands: &[Id]) -> Id {
        self.push(Lane::Apply(primitive, operands.into()))
    }
}

impl LaneProgram {
    pub fn push(&mut self, lane: Lane) -> Id {
        *self.known.entry(lane).or_insert_with_key(|lane| {
            self.lanes.push(lane.clone());
            self.lanes.len() - 1
        })
    }

    /// Adds a body and returns its result, unless one of its ops or types has no form in lanes.
    pub fn body(&mut self, body: &Body) -> Option<Id> {
        let mut ids = Vec::with_capacity(body.len());
        for node in body {
            ids.push(match &node.expr {
                Expr::Load(stream) => self.load(*stream, node.dtype)?,
                Expr::Constant(value) => self.constant(value)?,
                Expr::Apply(op, operands) => {
                    let values: SmallVec<[Id; 3]> = operands.iter().map(|&operand| ids[operand]).collect();
                    self.op(op, body[operands[operands.len() - 1]].dtype, &values)?
                }
            });
        }
        ids.last().copied()
    }

    pub fn load(&mut self, stream: usize, dtype: DType) -> Option<Id> {
        let raw = matches!(dtype, F32 | I32 | U32 | Bool | U8)
            .then(|| self.push(Lane::Load { stream, bytes: dtype.size() }))?;
        Some(if dtype == Bool { self.with_bits(IntGt, raw, 0) } else { raw })
    }

    /// A value as it is in memory.
    pub fn stored(&mut self, value: Id, dtype: DType) -> Id {
        if dtype == Bool { self.with_bits(And, value, 1) } else { value }
    }

    pub fn constant(&mut self, value: &Tensor) -> Option<Id> {
        let bits = match value.dtype() {
            F32 | I32 | U32 => u32::from_ne_bytes(value.as_bytes().ok()?.try_into().ok()?),
            U8 => value.to_scalar::<u8>().ok()?.into(),
            Bool => u32::from(value.to_scalar::<bool>().ok()?) * TRUE,
            _ => return None,
        };
        Some(self.bits(bits))
    }

    pub fn combine(&mut self, reduction: Reduction, dtype: DType, x: Id, y: Id) -> Option<Id> {
        self.binary(reduction.combiner(), dtype, x, y)
    }

    /// `dtype` is that of the last operand.
    fn op(&mut self, op: &Op, dtype: DType, operands: &[Id]) -> Option<Id> {
        match (op, operands) {
            (&Op::Unary(unary), &[x]) => match math_function(op) {
                Some(function) => Some(function.apply(self, x)),
                None => self.unary(unary, dtype, x),
            },
            (&Op::Binary(op), &[x, y]) => self.binary(op, dtype, x, y),
            (&Op::Compare(op), &[x, y]) => self.compare(op, dtype, x, y),
            (Op::Select, _) => Some(self.apply(Select, operands)),
            (&Op::Convert(to), &[x]) => self.convert(dtype, to, x),
            (Op::Bitcast(F32 | I32 | U32), &[x]) => Some(x),
            _ => None,
        }
    }

    fn unary(&mut self, op: UnaryOp, dtype: DType, x: Id) -> Option<Id> {
        Some(match (op, dtype) {
            (UnaryOp::Neg, F32) => self.with_bits(Xor, x, SIGN_BIT),
            (UnaryOp::Abs, F32) => self.with_bits(And, x, !SIGN_BIT),
            (UnaryOp::Sign, F32) => {
                let (sign, size) = (self.with_bits(And, x, SIGN_BIT), self.with_bits(And, x, !SIGN_BIT));
                let (unit, zero) = (self.with(Or, sign, 1.0), self.float(0.0));
                let has_sign = self.apply(Lt, &[zero, size]);
                self.apply(Select, &[has_sign, unit, x])
            }
            (UnaryOp::Floor, F32) => self.apply(Floor, &[x]),
            (UnaryOp::Ceil, F32) => self.apply(Ceil, &[x]),
            (UnaryOp::Round, F32) => self.apply(Round, &[x]),
            (UnaryOp::Sqrt, F32) => self.apply(Sqrt, &[x]),
            (UnaryOp::Rsqrt, F32) => {
                let (one, root) = (self.float(1.0), self.apply(Sqrt, &[x]));
                self.apply(Div, &[one, root])
            }
            (UnaryOp::Neg, I32) => {
                let zero = self.bits(0);
                self.apply(IntSub, &[zero, x])
            }
            (UnaryOp::Abs, I32) => {
                let negated = self.unary(UnaryOp::Neg, I32, x)?;
                self.apply(IntMax, &[x, negated])
            }
            (UnaryOp::Not, I32 | Bool) => self.not(x),
            _ => return None,
        })
    }

    fn binary(&mut self, op: BinaryOp, dtype: DType, x: Id, y: Id) -> Option<Id> {
        let primitive = match (op, dtype) {
            (BinaryOp::Add, F32) => Add,
            (BinaryOp::Sub, F32) => Sub,
            (BinaryOp::Mul, F32) => Mul,
            (BinaryOp::Div, F32) => Div,
            (BinaryOp::Max, F32) => return Some(self.keeping_nan(Max, x, y)),
            (BinaryOp::Min, F32) => return Some(self.keeping_nan(Min, x, y)),
            (BinaryOp::Add, I32 | U32) => IntAdd,
            (BinaryOp::Sub, I32 | U32) => IntSub,
            (BinaryOp::Mul, I32 | U32) => IntMul,
            (BinaryOp::Max, I32 | U8) => IntMax,
            (BinaryOp::Min, I32 | U8) => IntMin,
            (BinaryOp::And, _) | (BinaryOp::Min, Bool) => And,
            (BinaryOp::Or, _) | (BinaryOp::Max, Bool) => Or,
            (BinaryOp::Xor, _) => Xor,
            _ => return None,
        };
        Some(self.apply(primitive, &[x, y]))
    }

    /// The primitives pass on only a NaN in their second operand.
    fn keeping_nan(&mut self, extreme: Primitive, x: Id, y: Id) -> Id {
        let is_number = |id: Id| matches!(self.lanes[id], Lane::Bits(bits) if !f32::from_bits(bits).is_nan());
        match (is_number(x), is_number(y)) {
            (true, _) => self.apply(extreme, &[x, y]),
            (_, true) => self.apply(extreme, &[y, x]),
            _ => {
                let (result, nan_if_y_is) = (self.apply(extreme, &[y, x]), self.apply(Ne, &[y, y]));
                self.apply(Or, &[result, nan_if_y_is])
            }
        }
    }

    fn compare(&mut self, op: Comparison, dtype: DType, x: Id, y: Id) -> Option<Id> {
        Some(match (op, dtype) {
            (Comparison::Gt, _) => return self.compare(Comparison::Lt, dtype, y, x),
            (Comparison::Ge, _) => return self.compare(Comparison::Le, dtype, y, x),
            (Comparison::Eq, F32) => self.apply(Eq, &[x, y]),
            (Comparison::Ne, F32) => self.apply(Ne, &[x, y]),
            (Comparison::Lt, F32) => self.apply(Lt, &[x, y]),
            (Comparison::Le, F32) => self.apply(Le, &[x, y]),
            (Comparison::Eq, _) => self.apply(IntEq, &[x, y]),
            (Comparison::Lt, I32 | U8) => self.apply(IntGt, &[y, x]),
            (Comparison::Lt, U32) => {
                let (x, y) = (self.with_bits(Xor, x, SIGN_BIT), self.with_bits(Xor, y, SIGN_BIT));
                self.apply(IntGt, &[y, x])
            }
            (Comparison::Lt, _) => return None,
            (Comparison::Ne, _) => self.compare(Comparison::Eq, dtype, x, y).map(|equal| self.not(equal))?,
            (Comparison::Le, _) => self.compare(Comparison::Lt, dtype, y, x).map(|above| self.not(above))?,
        })
    }

    fn convert(&mut self, from: DType, to: DType, x: Id) -> Option<Id> {
        Some(match (from, to) {
            (I32 | U8, F32) => self.apply(IntToFloat, &[x]),
            (U8 | U32, I32) | (U8 | I32, U32) => x,
            (I32, U8) => self.with_bits(And, x, 0xff),
            (Bool, F32) => self.with(And, x, 1.0),
            (Bool, I32 | U8) => self.with_bits(And, x, 1),
            (_, Bool) => {
                let zero = self.bits(0);
                self.compare(Comparison::Ne, from, x, zero)?
            }
            (F32, I32) => {
                // The primitive gives the lowest integer for NaN and for too large a number as well.
                let (truncated, limit) = (self.apply(Truncate, &[x]), self.float(-(i32::MIN as f32)));
                let (is_too_large, is_number) = (self.apply(Le, &[limit, x]), self.apply(Eq, &[x, x]));
                let saturated = self.apply(Xor, &[truncated, is_too_large]);
                self.apply(And, &[saturated, is_number])
            }
            _ => return None,
        })
    }

    fn not(&mut self, x: Id) -> Id {
        self.with_bits(Xor, x, TRUE)
    }
}
