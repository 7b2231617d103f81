//! Decides which values get a buffer. Every other one is computed inside the kernels that use it.

use smallvec::SmallVec;
use tensorkiln_hlo::{Computation, Instruction, Op, Value};

use crate::Tuning;
use crate::kernel::op_cost;
use crate::legalize::paired_operands;
use crate::narrow_weights::narrow_weights;
use crate::view::{Footprint, layout};

/// Reductions up to these lengths are written out as elementwise ops, which frees them to fuse into their users.
const UNROLLED_REDUCTION: usize = 4;
const UNROLLED_WINDOW: usize = 9;

/// The most simple operations that are repeated in several kernels to save storing their result.
const RECOMPUTED_COST: usize = 3;

/// The most elementwise ops that are fused into one kernel.
pub(crate) const MAX_OPS: usize = 160;

/// A kernel has no room for several copies of a longer chain of ops, one for each slice that it reads.
const COPIED_DEPTH: usize = MAX_OPS / 6;

/// How an instruction takes part in fusion.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Only moves elements, so it changes how a kernel addresses its operand and costs nothing.
    View,
    /// Each element is an expression of a few elements of the operands.
    Pointwise,
    /// Ends a kernel, into which its operands fuse.
    Root,
    /// A product, which reads its operands through views.
    Contraction,
    /// Needs dense operands, or has none.
    Opaque,
}

pub(crate) fn role(computation: &Computation, instruction: &Instruction) -> Role {
    let dtype = || computation.dtype(instruction.operands[0]);
    let unrolled = |limit| match Footprint::of(computation, instruction) {
        Some(footprint) if footprint.len() <= limit => Role::Pointwise,
        _ => Role::Root,
    };
    match &instruction.op {
        Op::Reshape { .. }
        | Op::Assigned { .. }
        | Op::Broadcast { .. }
        | Op::Transpose { .. }
        | Op::Slice { .. }
        | Op::Reverse { .. } => Role::View,
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Convert(_) => Role::Pointwise,
        Op::Bitcast(to) if to.size() == dtype().size() => Role::Pointwise,
        Op::Reduce { .. } => unrolled(UNROLLED_REDUCTION),
        Op::ReduceWindow { .. } => unrolled(UNROLLED_WINDOW),
        Op::Concat { .. } | Op::Pad(_) => Role::Root,
        Op::Dot | Op::Conv(_) => Role::Contraction,
        Op::Bitcast(_)
        | Op::Parameter { .. }
        | Op::Constant(_)
        | Op::Iota { .. }
        | Op::DynamicSlice { .. }
        | Op::DynamicUpdateSlice
        | Op::Gather { .. }
        | Op::Scatter { .. }
        | Op::ScatterToWindowMax { .. }
        | Op::Algorithm(_)
        | Op::While { .. }
        | Op::Case { .. }
        | Op::Check(_)
        | Op::Send { .. }
        | Op::Recv { .. } => Role::Opaque,
    }
}

/// The kernels that compute a value, each named by the value that it stores and, in a concatenation, by its part.
#[derive(Clone, Copy, Default, PartialEq)]
enum Users {
    #[default]
    None,
    One(Value, usize),
    Several,
}

/// What the users of a value ask of it.
#[derive(Clone, Copy, Default)]
struct Demand {
    dense: bool,
    strided: bool,
    kernels: Users,
    /// A kernel would compute each element more than once.
    repeated: bool,
    /// Through how many slices it is read.
    slices: usize,
}

impl Demand {
    fn add(&mut self, other: Demand) {
        self.dense |= other.dense;
        self.strided |= other.strided;
        self.repeated |= other.repeated;
        self.slices += other.slices;
        self.kernels = match (self.kernels, other.kernels) {
            (Users::None, users) | (users, Users::None) => users,
            (a, b) if a == b => a,
            _ => Users::Several,
        };
    }

    fn by_kernel(root: Value) -> Self {
        Self { kernels: Users::One(root, 0), ..Self::default() }
    }

    fn for_part(self, part: usize) -> Self {
        let Users::One(root, _) = self.kernels else { return self };
        Self { kernels: Users::One(root, part), ..self }
    }
}

/// For each value, whether kernels load it rather than compute it. Building the kernels may store more.
pub(crate) fn stored_values(computation: &Computation, tuning: Tuning) -> Vec<bool> {
    const DENSE: Demand =
        Demand { dense: true, strided: false, kernels: Users::None, repeated: false, slices: 0 };
    let (recomputable, depths) = (recomputable_values(computation), chain_depths(computation));
    let mut stored = vec![true; computation.values().len()];
    let mut demands = vec![Demand::default(); stored.len()];
    let mut kernel_sizes = vec![0; stored.len()];
    computation.results().iter().for_each(|result| demands[result.index()].add(DENSE));

    for instruction in computation.instructions().iter().rev() {
        let passed_on = match role(computation, instruction) {
            Role::Opaque => DENSE,
            Role::Contraction if !tuning.product_types.contains(&computation.dtype(instruction.result())) => {
                DENSE
            }
            Role::Contraction => Demand { strided: true, ..Demand::default() },
            Role::Root => {
                Demand { repeated: overlaps(instruction), ..Demand::by_kernel(instruction.result()) }
            }
            Role::View => {
                let (value, operand) = (instruction.result(), instruction.operands[0]);
                let (mut demand, shape) = (demands[value.index()], computation.shape(value));
                let in_place =
                    layout(computation, instruction).is_some_and(|view| view.is_dense(shape.dims()));
                stored[value.index()] = demand.dense && !in_place;
                if stored[value.index()] {
                    demand = Demand::by_kernel(value);
                }
                if matches!(instruction.op, Op::Slice { .. }) {
                    // Parts that take a slice each seldom share an element.
                    demand = Demand { slices: demand.slices.max(1), ..demand.for_part(0) };
                }
                Demand {
                    repeated: demand.repeated || shape.len() > computation.shape(operand).len(),
                    ..demand
                }
            }
            Role::Pointwise => {
                let value = instruction.result();
                let demand = demands[value.index()];
                let shared = demand.kernels == Users::Several && !recomputable[value.index()];
                // Left to the kernel's builder, each piece of a long chain would compute again what they share.
                let is_full = matches!(demand.kernels, Users::One(root, _) if {
                    kernel_sizes[root.index()] += 1;
                    kernel_sizes[root.index()] > MAX_OPS
                });
                let is_copied = demand.slices > 1 && depths[value.index()] > COPIED_DEPTH;
                stored[value.index()] =
                    demand.dense || demand.strided || demand.repeated || shared || is_full || is_copied;
                let demand = if stored[value.index()] { Demand::by_kernel(value) } else { demand };
                let slices = Footprint::of(computation, instruction).map_or(0, |unrolled| unrolled.len());
                Demand { repeated: overlaps(instruction), slices, ..demand }
            }
        };
        let has_parts = matches!(instruction.op, Op::Concat { .. });
        for (part, operand) in operands_read(computation, instruction, tuning).iter().enumerate() {
            demands[operand.index()].add(if has_parts { passed_on.for_part(part) } else { passed_on });
        }
    }
    stored
}

/// The values that an instruction's step reads, which for a product may be the narrow forms of its operands.
pub(crate) fn operands_read(
    computation: &Computation,
    instruction: &Instruction,
    tuning: Tuning,
) -> SmallVec<[Value; 3]> {
    let is_narrow = narrow_weights(computation, instruction, tuning).is_some();
    match paired_operands(computation, &instruction.op, &instruction.operands)
        .filter(|_| tuning.reads_narrow_operands)
    {
        Some(operands) => SmallVec::from_slice(&operands),
        None => SmallVec::from_slice(
            &instruction.operands[..if is_narrow { 1 } else { instruction.operands.len() }],
        ),
    }
}

fn overlaps(instruction: &Instruction) -> bool {
    matches!(&instruction.op, Op::ReduceWindow { windows, .. } if windows.iter().any(|w| w.span() > w.stride))
}

/// Values that are about as cheap to compute again as to load: a few simple ops on broadcast operands and at most
/// one of full size, which is in memory anyway.
fn recomputable_values(computation: &Computation) -> Vec<bool> {
    // For each value, the operations and the full-size loads that it takes to get an element.
    let mut costs = vec![(0usize, 1usize); computation.values().len()];
    for instruction in computation.instructions() {
        let operands = instruction.operands.iter().map(|operand| costs[operand.index()]);
        let cost = match (role(computation, instruction), &instruction.op) {
            (_, Op::Broadcast { .. }) => (0, 0),
            (Role::View, _) => costs[instruction.operands[0].index()],
            (Role::Pointwise, Op::Reduce { .. } | Op::ReduceWindow { .. }) => (usize::MAX, usize::MAX),
            (Role::Pointwise, op) => operands
                .fold((op_cost(op), 0), |sum, x| (sum.0.saturating_add(x.0), x.1.saturating_add(sum.1))),
            _ => continue,
        };
        costs[instruction.result().index()] = cost;
    }
    costs.into_iter().map(|(operations, loads)| operations <= RECOMPUTED_COST && loads <= 1).collect()
}

/// For each value, the length of the longest chain of elementwise ops of its size that leads to it.
fn chain_depths(computation: &Computation) -> Vec<usize> {
    let mut depths = vec![0; computation.values().len()];
    for instruction in computation.instructions() {
        let deepest = instruction.operands.iter().map(|operand| depths[operand.index()]).max().unwrap_or(0);
        let depth = match (role(computation, instruction), &instruction.op) {
            (Role::Pointwise, _) => deepest + 1,
            (Role::View, op) if !matches!(op, Op::Broadcast { .. }) => deepest,
            _ => continue,
        };
        depths[instruction.result().index()] = depth;
    }
    depths
}
