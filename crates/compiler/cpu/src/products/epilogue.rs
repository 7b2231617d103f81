//! The output of a product, and its epilogue: as much as possible in registers, the rest on each block while it is
//! still in cache.
#![allow(unsafe_code)]

use std::ops::Range;

use itertools::Itertools;
use tensorkiln_codegen::{Access, Array, Expr, LoopKernel, Node};
use tensorkiln_error::Result;
use tensorkiln_hlo::{BinaryOp, Op};
use tensorkiln_kernels::Finish;
use tensorkiln_tensor::DType;

use crate::loops::Nest;
use crate::setup::Setup;
use crate::workspace::{Address, Workspace};

pub(super) struct Output {
    address: Address,
    pub columns: usize,
    parts: Parts,
    rest: Option<Nest>,
}

/// A [`Finish`] before its addresses are known.
#[derive(Default)]
struct Parts {
    bias: Option<Address>,
    centre: Option<Address>,
    scale: Option<Address>,
    shift: Option<Address>,
    residual: Option<Address>,
    low: Option<f32>,
    high: Option<f32>,
}

/// The parts of a [`Finish`], in the order in which it applies them.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Sum,
    Bias,
    Centre,
    Scale,
    Shift,
    Residual,
    Low,
    High,
}

impl Output {
    pub fn new(setup: &mut Setup, array: &Array, epilogue: Option<&LoopKernel>) -> Result<Self> {
        let mut parts = Parts::default();
        let rest = match array.shape.dtype() {
            DType::F32 => epilogue.and_then(|kernel| parts.peel(setup, kernel)),
            _ => epilogue.cloned(),
        };
        Ok(Self { parts, ..Self::finished_in_memory(setup, array, rest.as_ref())? })
    }

    /// For a kernel that applies no [`Finish`].
    pub fn finished_in_memory(
        setup: &mut Setup,
        array: &Array,
        epilogue: Option<&LoopKernel>,
    ) -> Result<Self> {
        Ok(Self {
            rest: epilogue.map(|kernel| Nest::new(setup, kernel)).transpose()?,
            address: setup.array(array),
            columns: array.shape.dims()[array.shape.rank() - 1],
            parts: Parts::default(),
        })
    }

    pub fn at<T>(&self, workspace: &Workspace, row: usize, column: usize) -> *mut T {
        workspace.at::<T>(self.address).wrapping_add(row * self.columns + column)
    }

    /// For a block that starts at `column`.
    pub fn finish(&self, workspace: &Workspace, column: usize) -> Finish {
        let Parts { bias, centre, scale, shift, residual, low, high } = self.parts;
        let [bias, centre, scale, shift] =
            [bias, centre, scale, shift].map(|part| part.map(|at| workspace.at::<f32>(at).cast_const()));
        let residual =
            residual.map(|at| workspace.address(at).wrapping_sub(workspace.address(self.address)) as isize);
        let clamp = low.or(high).map(|_| (low.unwrap_or(f32::NEG_INFINITY), high.unwrap_or(f32::INFINITY)));
        Finish { bias, centre, scale, shift, residual, clamp }.from_column(column)
    }

    /// Applies the rest of the epilogue.
    ///
    /// # Safety
    /// As for a step. This thread has just stored the block, which is not empty.
    pub unsafe fn complete(&self, workspace: &Workspace, rows: Range<usize>, columns: Range<usize>) {
        if let Some(rest) = &self.rest {
            // SAFETY: the epilogue's two loops are over the output's rows and columns.
            unsafe { rest.run(workspace, &[(0, rows), (1, columns)]) };
        }
    }
}

impl Parts {
    /// Takes over the first ops on the product, and returns the kernel that is left, if any.
    fn peel(&mut self, setup: &mut Setup, kernel: &LoopKernel) -> Option<LoopKernel> {
        let body = &kernel.body;
        let is_output =
            |load: &Access| (load.buffer, &load.view) == (kernel.store.buffer, &kernel.store.view);
        let is_product =
            |node: &Node| matches!(node.expr, Expr::Load(load) if is_output(&kernel.loads[load]));
        // A second load would see what the first one's ops have made of the product.
        let Ok(product) = body.iter().positions(is_product).exactly_one() else {
            return Some(kernel.clone());
        };
        let (mut current, mut stage) = (product, Stage::Sum);
        loop {
            let mut reads = body.iter().enumerate().flat_map(|(user, node)| {
                node.expr
                    .operands()
                    .iter()
                    .enumerate()
                    .filter(|(_, x)| **x == current)
                    .map(move |(side, _)| (user, side))
            });
            let (Some((user, side)), None) = (reads.next(), reads.next()) else { break };
            let Expr::Apply(Op::Binary(op), operands) = &body[user].expr else { break };
            let Some(next) = self.take(setup, kernel, *op, &body[operands[1 - side]].expr, stage) else {
                break;
            };
            (current, stage) = (user, next);
        }
        let mut rest = kernel.clone();
        rest.body[current] = body[product].clone();
        (current + 1 < body.len()).then(|| rest.without_unused())
    }

    /// Makes an op with this other operand the next part, if it fits a stage after `done`.
    fn take(
        &mut self,
        setup: &mut Setup,
        kernel: &LoopKernel,
        op: BinaryOp,
        other: &Expr,
        done: Stage,
    ) -> Option<Stage> {
        let load = match other {
            Expr::Load(load) => &kernel.loads[*load],
            Expr::Constant(bound) => {
                let bound = bound.to_scalar::<f32>().ok().filter(|bound| !bound.is_nan())?;
                let (stage, part) = match op {
                    BinaryOp::Max if done < Stage::Low => (Stage::Low, &mut self.low),
                    BinaryOp::Min if done < Stage::High => (Stage::High, &mut self.high),
                    _ => return None,
                };
                *part = Some(bound);
                return Some(stage);
            }
            Expr::Apply(..) => return None,
        };
        let moves = |load: &Access, strides: [isize; 2]| {
            (0..2).all(|level| kernel.extents[level] == 1 || load.view.strides[level] == strides[level])
        };
        let (by_column, by_element) = (moves(load, [0, 1]), moves(load, [kernel.extents[1] as isize, 1]));
        let (stage, part) = match op {
            BinaryOp::Add if by_column && done < Stage::Bias => (Stage::Bias, &mut self.bias),
            BinaryOp::Add if by_column && done < Stage::Centre => (Stage::Centre, &mut self.centre),
            BinaryOp::Mul if by_column && done < Stage::Scale => (Stage::Scale, &mut self.scale),
            BinaryOp::Add if by_column && done < Stage::Shift => (Stage::Shift, &mut self.shift),
            BinaryOp::Add if by_element && done < Stage::Residual => (Stage::Residual, &mut self.residual),
            _ => return None,
        };
        *part = Some(setup.address(load.buffer, load.view.offset as usize * size_of::<f32>()));
        Some(stage)
    }
}
