//! Makes the steps that compute each stored value of one computation. Every value still has a buffer of its own.

mod contraction;
mod early_reads;
mod loops;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_hlo::{Computation, Instruction, Op, Value};

use crate::buffers::{Buffers, Home};
use crate::fusion::{Role, role, stored_values};
use crate::legalize::passes_through;
use crate::updates::updated_operand;
use crate::view::layout;
use crate::{Action, Array, Buffer, Step, Target};

/// The work for one instruction, and for all that were fused into it.
pub(crate) struct Task<'a> {
    pub instruction: &'a Instruction,
    /// That of the instruction in its computation.
    pub position: usize,
    /// Empty for a loop or a branch, whose bodies are scheduled once their buffers are placed.
    pub steps: Vec<Step>,
    /// The operands of a loop or a branch.
    pub operands: Vec<Array>,
    /// Each buffer once for every time that it is read.
    pub reads: Vec<Buffer>,
    pub results: Vec<Outcome>,
}

impl Task<'_> {
    /// Whether the call may end within it. A loop may be interrupted after any trip.
    pub fn can_fail(&self) -> bool {
        fn loops(op: &Op) -> bool {
            let mut nested = op.regions().flat_map(|region| region.instructions());
            matches!(op, Op::While { .. }) || nested.any(|instruction| loops(&instruction.op))
        }
        self.instruction.op.has_effect() || loops(&self.instruction.op)
    }

    fn seeds(&self) -> impl Iterator<Item = &Array> {
        self.results.iter().filter_map(|outcome| outcome.seed.as_ref())
    }
}

pub(crate) struct Outcome {
    pub value: Value,
    pub array: Array,
    /// What the array must hold before the task, which then changes it in place. A case can also do without.
    pub seed: Option<Array>,
}

/// A computation as tasks in order, with the buffers of its parameters and the arrays that hold its results.
pub(crate) struct TaskList<'a> {
    pub tasks: Vec<Task<'a>>,
    pub parameters: Vec<Buffer>,
    pub results: Vec<Array>,
}

pub(crate) fn block<'a>(
    computation: &'a Computation,
    buffers: &mut Buffers,
    target: &dyn Target,
) -> TaskList<'a> {
    let own_buffer = |value| {
        let home = computation.as_constant(value).cloned().map_or(Home::Temporary, Home::Constant);
        buffers.add(computation.shape(value).byte_size(), home)
    };
    let homes: Vec<Buffer> = computation.values().map(own_buffer).collect();
    let mut stored = stored_values(computation, target.tuning());
    early_reads::store_slices(computation, &mut stored);
    let mut maker = TaskMaker {
        computation,
        target,
        buffers,
        homes,
        stored,
        position: 0,
        tasks: Vec::new(),
        readers: FxHashMap::default(),
    };
    let results: Vec<Array> = computation.results().iter().map(|&result| maker.dense(result)).collect();
    results.iter().for_each(|result| _ = maker.readers.insert(result.buffer, None));
    // Backwards, so that every user has asked for a value before its turn comes.
    for (position, instruction) in computation.instructions().iter().enumerate().rev() {
        maker.position = position;
        maker.add(instruction);
    }
    maker.tasks.reverse();
    let parameters =
        computation.parameters().iter().map(|parameter| maker.homes[parameter.index()]).collect();
    TaskList { tasks: early_reads::hoist(maker.tasks), parameters, results }
}

struct TaskMaker<'a, 'b> {
    computation: &'a Computation,
    target: &'b dyn Target,
    buffers: &'b mut Buffers,
    /// The buffer that each value has if it is stored.
    homes: Vec<Buffer>,
    stored: Vec<bool>,
    /// That of the instruction whose turn it is.
    position: usize,
    /// From the last to the first.
    tasks: Vec<Task<'a>>,
    /// For each buffer that is read, the task that reads it, if that is the only reader.
    readers: FxHashMap<Buffer, Option<usize>>,
}

impl<'a> TaskMaker<'a, '_> {
    fn add(&mut self, instruction: &'a Instruction) {
        let is_read =
            instruction.results().any(|result| self.readers.contains_key(&self.homes[result.index()]));
        let in_memory = matches!(instruction.op, Op::Parameter { .. } | Op::Constant(_));
        if in_memory || !(is_read || instruction.op.has_effect()) {
            return;
        }
        match role(self.computation, instruction) {
            Role::Contraction
                if self
                    .target
                    .tuning()
                    .product_types
                    .contains(&self.computation.dtype(instruction.result())) =>
            {
                self.add_contraction(instruction)
            }
            Role::Contraction | Role::Opaque => self.add_opaque(instruction),
            Role::View | Role::Pointwise | Role::Root => {
                let steps = self.loop_steps(instruction);
                self.add_steps(instruction, steps);
            }
        }
    }

    fn add_opaque(&mut self, instruction: &'a Instruction) {
        let operands: Vec<Array> = instruction.operands.iter().map(|&operand| self.dense(operand)).collect();
        let reads = operands.iter().map(|operand| operand.buffer).collect();
        let mut results = self.outcomes(instruction);
        let mut task = Task {
            instruction,
            position: self.position,
            steps: Vec::new(),
            operands,
            reads,
            results: Vec::new(),
        };
        match &instruction.op {
            Op::While { body, .. } => {
                for (index, outcome) in
                    results.iter_mut().enumerate().filter(|(i, _)| !passes_through(body, *i))
                {
                    outcome.seed = Some(task.operands[index].clone());
                }
                results.retain(|outcome| outcome.seed.is_some());
            }
            Op::Case { .. } => {
                let mut taken = FxHashSet::default();
                for outcome in &mut results {
                    let seed = updated_operand(self.computation, outcome.value).map(|it| self.dense(it));
                    outcome.seed = seed.filter(|seed| taken.insert(seed.buffer));
                }
            }
            op => {
                let mut operands = std::mem::take(&mut task.operands);
                if matches!(op, Op::DynamicUpdateSlice | Op::Scatter { .. }) {
                    results[0].seed = Some(std::mem::replace(&mut operands[0], results[0].array.clone()));
                }
                let arrays = results.iter().map(|outcome| outcome.array.clone()).collect();
                let action = Action::Op { op: op.clone(), operands, results: arrays };
                task.steps.push(Step::new(action, instruction.origin.iter().cloned().collect()));
            }
        }
        self.push(Task { results, ..task });
    }

    fn add_steps(&mut self, instruction: &'a Instruction, steps: Vec<Step>) {
        let results = self.outcomes(instruction);
        let mut reads = Vec::new();
        steps.iter().for_each(|step| step.action.for_each_buffer(&mut |buffer| reads.push(buffer)));
        reads.retain(|&buffer| buffer != results[0].array.buffer);
        self.push(Task { instruction, position: self.position, steps, operands: Vec::new(), reads, results });
    }

    fn push(&mut self, task: Task<'a>) {
        self.note_reads(self.tasks.len(), &task.reads);
        self.tasks.push(task);
    }

    fn note_reads(&mut self, task: usize, reads: &[Buffer]) {
        for &buffer in reads {
            let reader = self.readers.entry(buffer).or_insert(Some(task));
            reader.take_if(|other| *other != task);
        }
    }

    fn outcomes(&self, instruction: &Instruction) -> Vec<Outcome> {
        instruction
            .results()
            .map(|value| Outcome { value, array: self.own_array(value), seed: None })
            .collect()
    }

    fn own_array(&self, value: Value) -> Array {
        Array { buffer: self.homes[value.index()], offset: 0, shape: self.computation.shape(value).clone() }
    }

    /// Where `value` lies as a dense array: reshapes and contiguous slices are found inside their operands.
    fn dense(&mut self, value: Value) -> Array {
        let (mut source, mut offset) = (value, 0);
        while !self.stored[source.index()] {
            let instruction = self.computation.definition(source);
            match layout(self.computation, instruction) {
                Some(view) if view.is_dense(self.computation.shape(source).dims()) => {
                    offset += view.offset as usize;
                    source = instruction.operands[0];
                }
                _ => self.stored[source.index()] = true,
            }
        }
        Array { buffer: self.homes[source.index()], offset, ..self.own_array(value) }
    }
}
