//! The loop kernel: the form of every fusion.

use std::iter::once;

use smallvec::SmallVec;
use tensorkiln_hlo::{Op, Reduction};
use tensorkiln_tensor::{DType, Dims, Tensor};

use crate::Buffer;
use crate::view::View;

/// The elements of a buffer that a loop nest visits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub buffer: Buffer,
    pub dtype: DType,
    pub view: View,
}

/// One scalar computed in each iteration.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub expr: Expr,
    pub dtype: DType,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// The element of one of the kernel's loads.
    Load(usize),
    /// A tensor of one element.
    Constant(Tensor),
    /// An elementwise op, or a bitcast that keeps the size, on earlier nodes.
    Apply(Op, SmallVec<[usize; 3]>),
}

/// Nodes in an order of evaluation; the last is the result. It knows no extents, so shapes can share its code.
pub type Body = Vec<Node>;

/// For every index below `extents`: evaluate `body` on `loads`, and write the result to `store`.
///
/// Iterations may run in any order. A load overlaps the store only by being the same element.
#[derive(Clone, Debug)]
pub struct LoopKernel {
    /// At least one loop, and none of them empty.
    pub extents: Dims,
    pub loads: Vec<Access>,
    pub body: Body,
    pub store: Access,
    /// More stores, each with its node. Only [joined loops](crate::Tuning::generates_code) have any.
    pub also_stored: Vec<(Access, usize)>,
    /// Combines the results of the loops along which the store does not move.
    pub reduction: Option<Reduction>,
}

impl LoopKernel {
    pub fn iterations(&self) -> usize {
        self.extents.iter().fold(1, |count, &extent| count.saturating_mul(extent))
    }

    /// The loads, then the stores.
    pub fn accesses(&self) -> impl Iterator<Item = &Access> + Clone {
        self.loads.iter().chain(self.stores())
    }

    /// That of the result comes last.
    pub fn stores(&self) -> impl Iterator<Item = &Access> + Clone {
        self.also_stored.iter().map(|(access, _)| access).chain(once(&self.store))
    }

    /// Whether vectors hold half as many of its elements as of `f32`.
    pub(crate) fn has_wide_type(&self) -> bool {
        self.body.iter().any(|node| node.dtype.size() >= 8)
    }

    fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        self.loads.iter_mut().chain(once(&mut self.store)).map(|access| &mut access.view)
    }

    pub fn is_reduced(&self, level: usize) -> bool {
        self.extents[level] > 1 && self.store.view.strides[level] == 0
    }

    /// Rough cost of an iteration, in simple operations.
    pub fn cost(&self) -> usize {
        1 + self.body.iter().map(|node| node.expr.cost()).sum::<usize>()
    }

    /// Whether it has an op that takes a long formula, or a call.
    pub fn has_costly_op(&self) -> bool {
        self.body.iter().any(|node| node.expr.cost() >= COSTLY)
    }

    /// A kernel that stores one value over the whole of an access.
    pub fn fill(extents: &[usize], store: Access, value: Tensor) -> Self {
        let body = vec![Node { dtype: store.dtype, expr: Expr::Constant(value) }];
        Self {
            extents: extents.into(),
            loads: Vec::new(),
            body,
            store,
            also_stored: Vec::new(),
            reduction: None,
        }
    }

    /// The kernel without the nodes and loads that its result does not need.
    #[must_use]
    pub fn without_unused(mut self) -> Self {
        let mut is_used = vec![false; self.body.len() - 1];
        is_used.push(true);
        for (index, node) in self.body.iter().enumerate().rev() {
            let is_needed = is_used[index];
            node.expr.operands().iter().for_each(|&operand| is_used[operand] |= is_needed);
        }
        let (body, loads) = (std::mem::take(&mut self.body), std::mem::take(&mut self.loads));
        let mut renumbered = vec![0; body.len()];
        for (index, mut node) in body.into_iter().enumerate().filter(|(index, _)| is_used[*index]) {
            match &mut node.expr {
                Expr::Load(load) => self.loads.push(loads[std::mem::replace(load, self.loads.len())].clone()),
                Expr::Apply(_, operands) => {
                    operands.iter_mut().for_each(|operand| *operand = renumbered[*operand])
                }
                Expr::Constant(_) => {}
            }
            renumbered[index] = self.body.len();
            self.body.push(node);
        }
        self
    }

    /// Makes two loops of one; the inner one gets `inner` iterations.
    pub(crate) fn split(&mut self, level: usize, inner: usize) {
        self.extents[level] /= inner;
        self.extents.insert(level + 1, inner);
        self.views_mut().for_each(|view| view.split(level, inner));
    }

    /// Drops loops of one iteration, and joins neighbours that every access walks with one stride.
    pub(crate) fn merge_loops(&mut self) {
        if self.extents.is_empty() {
            self.extents.push(1);
            self.views_mut().for_each(|view| view.strides.push(0));
        }
        for level in (0..self.extents.len()).rev() {
            let joins = |inner: usize| {
                let continues = |view: &View| view.strides[level] == view.strides[level + 1] * inner as isize;
                self.accesses().all(|access| continues(&access.view))
            };
            if self.extents[level] == 1 && self.extents.len() > 1
                || self.extents.get(level + 1).is_some_and(|&inner| joins(inner))
            {
                let outer = self.extents.remove(level);
                if let Some(inner) = self.extents.get_mut(level) {
                    *inner *= outer;
                }
                self.views_mut().for_each(|view| _ = view.strides.remove(level));
            }
        }
    }

    /// The same kernel as exactly two loops, the inner one of `columns` iterations.
    pub(crate) fn as_matrix(&self, columns: usize) -> Option<Self> {
        let mut matrix = self.clone();
        if matches!(self.extents[..], [all] if all.is_multiple_of(columns)) {
            matrix.split(0, columns);
        }
        matches!(matrix.extents[..], [_, inner] if inner == columns).then_some(matrix)
    }

    /// How many different elements an access visits.
    pub(crate) fn footprint(&self, access: &Access) -> usize {
        (0..self.extents.len())
            .filter(|&level| access.view.strides[level] != 0)
            .map(|l| self.extents[l])
            .product()
    }

    /// The loop that is cheapest to run in vectors of `lanes` 32-bit elements, with the rest done an element at a time.
    pub fn vector_level(&self, lanes: usize) -> usize {
        self.vector_level_if(lanes, |_| false)
    }

    /// As [`Self::vector_level`], supposing that the loads which are `movable` get any layout for free.
    pub(crate) fn vector_level_if(&self, lanes: usize, movable: impl Fn(&Access) -> bool) -> usize {
        const ROW_OVERHEAD: usize = 8;
        let lanes = if self.has_wide_type() { lanes.div_ceil(2) } else { lanes };
        let cost_per_element = |level: usize| {
            let scattered = |access: &Access| !matches!(access.view.strides[level], 0 | 1);
            let gathers = self.loads.iter().filter(|load| scattered(load) && !movable(load)).count();
            let vector = self.cost() + (2 * gathers + 3 * usize::from(scattered(&self.store))) * lanes;
            let row =
                ROW_OVERHEAD + 2 * self.loads.len() + if self.is_reduced(level) { 2 * lanes } else { 0 };
            let extent = self.extents[level];
            let element = self.cost() + gathers;
            (row + extent / lanes * vector + extent % lanes * element) as f64 / extent as f64
        };
        let levels = (0..self.extents.len()).rev();
        levels
            .min_by(|&a, &b| cost_per_element(a).total_cmp(&cost_per_element(b)))
            .expect("a kernel has a loop")
    }
}

impl Expr {
    pub fn operands(&self) -> &[usize] {
        match self {
            Expr::Apply(_, operands) => operands,
            _ => &[],
        }
    }

    fn cost(&self) -> usize {
        match self {
            Expr::Load(_) => 1,
            Expr::Constant(_) => 0,
            Expr::Apply(op, _) => op_cost(op),
        }
    }
}

const COSTLY: usize = 20;

/// Rough cost of an elementwise op, in simple operations.
pub(crate) fn op_cost(op: &Op) -> usize {
    use tensorkiln_hlo::{BinaryOp as B, UnaryOp as U};
    match op {
        Op::Unary(U::Neg | U::Abs | U::Sign | U::Not | U::Real | U::Imag | U::Floor | U::Ceil | U::Round) => {
            1
        }
        Op::Unary(U::Sqrt | U::Rsqrt) | Op::Binary(B::Div) => 8,
        Op::Unary(_) | Op::Binary(B::Rem | B::Pow | B::Atan2) => COSTLY,
        _ => 1,
    }
}
