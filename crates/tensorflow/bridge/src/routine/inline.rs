//! Flattening a graph and the functions that it calls into one routine.

use std::iter::zip;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tensorkiln_error::{Result, bad_model, ensure, invalid};
use tensorkiln_graph::{
    Attrs, DataType, FuncRef, Function, Invocation, Literal, Node, NodeId, Operand, Port, Size,
};
use tensorkiln_limits::Budget;
use tensorkiln_value::{ResourceName, Variable};

use super::instance::{Added, Instance};
use super::prune::{prune, prune_branches};
use super::repeats::merge_repeats;
use super::site::{Site, call_of_branch, index_constant};
use super::structure::structure;
use super::{Control, NodeRef, Primitive, Routine, Routines, Slot, Source, Step, StepId};

const MAX_CALL_DEPTH: usize = 100;

/// The type of what an op with no usable definition gives.
const UNKNOWN: DataType = DataType::Other(0);

type Slots = SmallVec<[Slot; 4]>;
type Steps = SmallVec<[StepId; 2]>;

pub(super) fn subgraph(
    routines: &Routines,
    feeds: &[Port],
    fetches: &[Port],
    targets: &[NodeId],
    budget: &Budget,
) -> Result<Routine> {
    let graph = &routines.graph;
    let declared = |feed: &Port| {
        let node = &graph.body[feed.node];
        Ok(node.output_types().map_err(|error| error.note("node", node))?[feed.index])
    };
    let types = feeds.iter().map(declared).collect::<Result<Vec<_>>>()?;
    let mut callers = Vec::new();
    let mut inliner = Inliner::new(routines, &types, &routines.site, &mut callers, budget);
    let mut instance = Instance::new(&graph.body, None);
    for (slot, &feed) in feeds.iter().enumerate() {
        ensure!(instance.given.insert(feed, slot).is_none(), "{:?} is fed twice", graph.body.name_of(feed));
    }
    // Any order is valid for writes with no edge between them. Of several costly nodes that are ready together,
    // TensorFlow's executor hands the first ones to other threads and starts on the last, so that tends to win.
    let last_first: Vec<_> = fetches.iter().rev().copied().collect();
    let roots = instance.needed(&last_first, targets);
    inliner.add_body(&mut instance, roots, &|id| NodeRef::InGraph(graph.clone(), id))?;
    inliner.required.extend(targets.iter().flat_map(|&target| instance.completion(target)));
    let fetched =
        fetches.iter().map(|&port| inliner.value_of(instance.slot(port), &graph.body[port.node], &[]));
    let results = fetched.collect();
    let targets = targets.iter().map(|&target| &graph.body[target]).collect::<Vec<_>>();
    inliner.finish(results).map(|routine| prune_branches(routine, &targets))
}

pub(super) fn invocation(
    routines: &Routines,
    call: &Invocation,
    fed: &[DataType],
    wanted: &[usize],
    budget: &Budget,
) -> Result<Routine> {
    let mut callers = Vec::new();
    let mut inliner = Inliner::new(routines, fed, &routines.site, &mut callers, budget);
    let outputs = inliner.add_invocation(call)?;
    let missing = || bad_model!("function {:?} has fewer results than its description", call.function.name);
    let results = wanted.iter().map(|&position| outputs.get(position).copied().ok_or_else(missing));
    inliner.finish(results.collect::<Result<_>>()?)
}

pub(super) fn function(
    routines: &Routines,
    reference: &FuncRef,
    site: &Site,
    callers: &mut Vec<Arc<Function>>,
    budget: &Budget,
) -> Result<Arc<Routine>> {
    let function = routines.graph.library.function(reference)?;
    let key = (Arc::as_ptr(&function).addr(), site.clone());
    if let Some(routine) = routines.of_functions.lock().get(&key) {
        return Ok(routine.clone());
    }
    let mut inliner = Inliner::new(routines, &function.arg_types, site, callers, budget);
    let arguments: Slots = (0..function.args.len()).collect();
    let (results, _) = inliner.add_function(&function, &arguments, None)?;
    let routine = Arc::new(inliner.finish(results.into_vec())?);
    routines.of_functions.lock().insert(key, routine.clone());
    Ok(routine)
}

struct Inliner<'a> {
    budget: &'a Budget,
    routines: &'a Routines,
    routine: Routine,
    /// Steps that run even if no result needs them.
    required: Vec<StepId>,
    /// Slots that hold a TF1 variable where its value is declared.
    references: FxHashSet<Slot>,
    callers: &'a mut Vec<Arc<Function>>,
    temporaries: FxHashSet<String>,
    size: Size,
    /// Whether any step is of TF1's control flow.
    has_primitives: bool,
    /// Of the node that is being added.
    site: Site,
    /// The outputs of `DeviceIndex` nodes, with their values.
    device_indices: FxHashMap<Slot, usize>,
}

impl<'a> Inliner<'a> {
    fn new(
        routines: &'a Routines,
        arguments: &[DataType],
        site: &Site,
        callers: &'a mut Vec<Arc<Function>>,
        budget: &'a Budget,
    ) -> Self {
        let slots = arguments.iter().map(|&ty| (ty, Source::Argument)).collect();
        let routine = Routine { argument_count: arguments.len(), slots, ..Routine::default() };
        Self {
            budget,
            routines,
            routine,
            required: Vec::new(),
            references: FxHashSet::default(),
            callers,
            temporaries: FxHashSet::default(),
            size: Size::default(),
            has_primitives: false,
            site: site.clone(),
            device_indices: FxHashMap::default(),
        }
    }

    fn finish(mut self, results: Vec<Slot>) -> Result<Routine> {
        self.routine.results = results;
        if !self.has_primitives {
            merge_repeats(&mut self.routine);
        }
        let routine = prune(self.routine, self.required);
        let is_structured =
            !self.has_primitives || routine.steps.iter().all(|step| Primitive::of(&step.node).is_none());
        Ok(if is_structured { routine } else { structure(routine) }.with_receives_last())
    }

    /// Adds a function, and the nodes of the graph that give what it captured.
    fn add_invocation(&mut self, call: &Invocation) -> Result<Slots> {
        let graph = &self.routines.graph;
        let port = |operand: &Operand| if let Operand::Port(port) = operand { Some(*port) } else { None };
        let mut instance = Instance::new(&graph.body, None);
        let roots = instance.needed(&call.operands.iter().filter_map(port).collect::<Vec<_>>(), &[]);
        self.add_body(&mut instance, roots, &|id| NodeRef::InGraph(graph.clone(), id))?;
        let mut arguments = Slots::new();
        for operand in &call.operands {
            match operand {
                Operand::Fed(slot) => arguments.push(*slot),
                Operand::Port(port) => arguments.push(instance.slot(*port)),
                Operand::Literal(literal) => {
                    let ty = literal.shape()?.dtype().into();
                    arguments.push(self.routine.add_slot(ty, Source::Literal(literal.clone())));
                }
                Operand::Result(inner) => arguments.extend(self.add_invocation(inner)?),
            }
        }
        let function = graph.library.function(&call.function)?;
        let types: Vec<_> = arguments.iter().map(|&slot| self.routine.slots[slot].0).collect();
        check_signature(&function, &types, None)?;
        Ok(self.add_function(&function, &arguments, None)?.0)
    }

    /// Returns the function's results, and the steps that make up its side effects.
    fn add_function(
        &mut self,
        function: &Arc<Function>,
        arguments: &[Slot],
        gate: Option<StepId>,
    ) -> Result<(Slots, Steps)> {
        if self.callers.iter().any(|caller| caller.name == function.name) {
            return Err(bad_model!("function {:?} calls itself", function.name));
        }
        if self.callers.len() == MAX_CALL_DEPTH {
            return Err(bad_model!("functions are nested more than {MAX_CALL_DEPTH} deep"));
        }
        let body = &function.body;
        let mut instance = Instance::new(body, gate);
        instance.given.extend(zip(&function.args, arguments).map(|(&arg, &slot)| (Port::new(arg, 0), slot)));
        let stateful = (function.args.len()..body.nodes().len()).filter(|&id| body[id].is_stateful());
        let effects: Vec<_> = stateful.chain(function.control_results.iter().copied()).collect();
        let roots = [instance.needed(&[], &effects), instance.needed(&function.results, &[])].concat();
        self.callers.push(function.clone());
        let outcome = self.at(self.site.under(&function.attrs), |this| {
            this.add_body(&mut instance, roots, &|id| NodeRef::InFunction(function.clone(), id))
        });
        self.callers.pop();
        outcome?;
        let effects: Steps = effects.into_iter().filter_map(|id| instance.completion(id)).collect();
        self.required.extend(&effects);
        // The outermost function is the last to get here.
        self.routine.control_results =
            Some(function.control_results.iter().filter_map(|&id| instance.completion(id)).collect());
        let results =
            function.results.iter().map(|&port| self.value_of(instance.slot(port), &body[port.node], &[]));
        Ok((results.collect(), effects))
    }

    fn add_body(
        &mut self,
        instance: &mut Instance,
        roots: Vec<NodeId>,
        refer: &dyn Fn(NodeId) -> NodeRef,
    ) -> Result<()> {
        self.size.grow(instance.added.len(), 0)?;
        let order = instance.order(roots)?;
        for &id in &order {
            let node = &instance.body[id];
            self.size.grow(0, node.inputs.len() + node.control_inputs.len() + node.output_count)?;
            self.budget.poll()?;
            let added = self
                .site
                .of(node)
                .and_then(|site| self.at(site, |this| this.place_node(instance, refer(id))));
            instance.added[id] = Some(added.map_err(|error| tensorkiln_value::blame(error, node, []))?);
        }
        for id in order.into_iter().filter(|_| self.has_primitives) {
            let node = &instance.body[id];
            for (position, &port) in
                node.inputs.iter().enumerate().filter(|(_, port)| instance.is_back_edge(node, **port))
            {
                let merge = instance.completion(id).expect("a merge is a step");
                let slot = instance.slot(port);
                let check = ensure_type(
                    node,
                    position,
                    self.routine.slots[self.routine.steps[merge].outputs.start].0,
                    self.routine.slots[slot].0,
                );
                let step = &mut self.routine.steps[merge];
                step.inputs[position] = slot;
                step.fault = step.fault.take().or(check.err());
            }
        }
        Ok(())
    }

    /// Adds something at another site, or else at the current one.
    fn at<T>(&mut self, site: Option<Site>, add: impl FnOnce(&mut Self) -> T) -> T {
        let Some(site) = site else { return add(self) };
        let outer = std::mem::replace(&mut self.site, site);
        let added = add(self);
        self.site = outer;
        added
    }

    /// Adds a node at the current site.
    fn place_node(&mut self, instance: &Instance, node: NodeRef) -> Result<Added> {
        let first_step = self.routine.steps.len();
        let added = self.add_node(instance, node)?;
        if self.site.follows_graph {
            let is_unplaced = |step: &&mut Step| step.device.is_none() && !step.only_forwards();
            for step in self.routine.steps[first_step..].iter_mut().filter(is_unplaced) {
                step.device = Some(self.site.device.clone());
            }
        }
        Ok(added)
    }

    fn add_node(&mut self, instance: &Instance, node: NodeRef) -> Result<Added> {
        let mut after: Steps = node.control_inputs.iter().filter_map(|&id| instance.completion(id)).collect();
        let is_free = after.is_empty();
        after.extend(instance.gate);
        self.has_primitives |= Primitive::of(&node).is_some();
        let input = |&port: &Port| match instance.is_back_edge(&node, port) {
            // It is connected when the whole body has been added.
            true => self.routine.add_slot(UNKNOWN, Source::Argument),
            false => instance.slot(port),
        };
        let mut inputs: Slots = node.inputs.iter().map(input).collect();
        for (position, slot) in inputs.iter_mut().enumerate() {
            if self.references.contains(slot) && !node.input_arg(position).is_some_and(|arg| arg.is_ref) {
                *slot = self.value_of(*slot, &node, &after);
            }
        }
        let fault = self.check(&node, &inputs).and_then(|()| self.track_temporary(&node)).err();
        if fault.is_none() {
            if node.op == "DeviceIndex" {
                let index = self.site.device_index(&node)?;
                let id =
                    self.routine.push(index_constant(&node, index), inputs, after, &node.output_types()?);
                let slot = self.routine.steps[id].outputs.start;
                self.device_indices.insert(slot, index);
                return Ok(Added { outputs: [slot].into_iter().collect(), completion: Some(id) });
            }
            if matches!(node.op.as_str(), "Case" | "StatelessCase")
                && let Some(&index) = self.device_indices.get(&inputs[0])
            {
                after.extend(self.routine.producer(inputs[0]));
                return self.add_call(&*call_of_branch(&node, index)?, &inputs[1..], after);
            }
            if is_free && let Some(slot) = self.without_step(&node, &inputs)? {
                return Ok(Added {
                    outputs: [slot].into_iter().collect(),
                    completion: self.routine.producer(slot),
                });
            }
            if matches!(node.op.as_str(), "PartitionedCall" | "StatefulPartitionedCall" | "BatchFunction") {
                return self.add_call(&node, &inputs, after);
            }
        }
        let control = if fault.is_none() { self.control(&node)?.map(Box::new) } else { None };
        let mut types = node.output_types().unwrap_or_default();
        types.resize(node.output_count, UNKNOWN);
        let id = self.routine.push(node, inputs, after, &types);
        let step = &mut self.routine.steps[id];
        (step.control, step.fault, step.is_jit_compiled) = (control, fault, self.site.is_jit_compiled);
        if step.node.def().is_ok_and(|def| def.outputs.iter().any(|arg| arg.is_ref)) {
            let is_reference = |index| step.node.output_arg(index).is_some_and(|arg| arg.is_ref);
            self.references
                .extend(step.outputs.clone().filter(|slot| is_reference(slot - step.outputs.start)));
        }
        Ok(Added { outputs: step.outputs.clone().collect(), completion: Some(id) })
    }

    fn check(&self, node: &Node, inputs: &[Slot]) -> Result<()> {
        node.validate()?;
        for (position, (expected, &slot)) in zip(node.input_types()?, inputs).enumerate() {
            ensure_type(node, position, expected, self.routine.slots[slot].0)?;
        }
        Ok(())
    }

    /// Two temporary variables may not have one name at once.
    fn track_temporary(&mut self, node: &Node) -> Result<()> {
        match node.op.as_str() {
            "TemporaryVariable" => {
                let name: String = node.attr("var_name")?;
                ensure!(
                    name.is_empty() || self.temporaries.insert(name.clone()),
                    "the temporary variable {name:?} already exists"
                );
            }
            "DestroyTemporaryVariable" => drop(self.temporaries.remove(node.attr::<&str>("var_name")?)),
            _ => {}
        }
        Ok(())
    }

    /// The output of a node that needs no work.
    fn without_step(&mut self, node: &Node, inputs: &[Slot]) -> Result<Option<Slot>> {
        let (ty, source) = match node.op.as_str() {
            "Identity" if !self.is_branch(inputs[0]) => return Ok(Some(inputs[0])),
            "Const" => {
                let (ty, literal) = (node.attr("dtype")?, node.attr::<&Literal>("value")?);
                if !literal.shape().is_ok_and(|shape| ty == DataType::from(shape.dtype())) {
                    return Ok(None);
                }
                (ty, Source::Literal(literal.held_by(node)))
            }
            "VarHandleOp" | "Variable" | "VariableV2"
                if ResourceName::of(node, true)? != ResourceName::Anonymous =>
            {
                if node.op != "VarHandleOp" {
                    self.references.insert(self.routine.slots.len());
                }
                (node.output_types()?[0], Source::Variable(Variable::of(node, &self.routines.resources)?))
            }
            _ => return Ok(None),
        };
        Ok(Some(self.routine.add_slot(ty, source)))
    }

    /// A control edge from the identity of a `Switch` output tells which side a node is on.
    fn is_branch(&self, slot: Slot) -> bool {
        self.routine
            .producer(slot)
            .is_some_and(|step| Primitive::of(&self.routine.steps[step].node) == Some(Primitive::Switch))
    }

    fn add_call(&mut self, node: &Node, inputs: &[Slot], mut after: Steps) -> Result<Added> {
        let library = &self.routines.graph.library;
        let mut function = library.function(node.attr("f")?)?;
        // TensorFlow's graph optimiser makes this choice, and it does not see what XLA compiles.
        if !self.site.is_jit_compiled {
            function = library.cpu_implementation_of(&function)?.unwrap_or(function);
        }
        self.routine.inlines_custom_gradient |=
            self.routines.graph.library.gradient_of(&function.name).is_some();
        check_signature(&function, &node.input_types()?, Some(&node.output_types()?))?;
        if self.has_primitives {
            // Nothing of the call may run if an argument is dead, or outside its arguments' frame.
            for &slot in inputs {
                self.add_unary("Identity", "T", slot, node, &[]);
                after.push(self.routine.steps.len() - 1);
            }
        }
        let gate = (!after.is_empty()).then(|| self.join(node, after));
        let (mut outputs, mut effects) = self.add_function(&function, inputs, gate)?;
        if let Some(gate) = gate {
            for slot in &mut outputs {
                if self.routine.producer(*slot).is_none_or(|step| step < gate) {
                    *slot = self.add_unary("Identity", "T", *slot, node, &[gate]);
                }
            }
        }
        // A call has not finished until its arguments are there and its side effects are over.
        effects.extend(
            inputs.iter().chain(&outputs).filter_map(|&slot| self.routine.producer(slot)).chain(gate),
        );
        Ok(Added { outputs, completion: Some(self.join(node, effects)) })
    }

    fn control(&mut self, node: &Node) -> Result<Option<Control>> {
        enum Kind {
            While,
            For,
            If,
            Case,
        }
        let kind = match node.op.as_str() {
            "While" | "StatelessWhile" | "XlaWhile" => Kind::While,
            "For" => Kind::For,
            "If" | "StatelessIf" | "XlaIf" => Kind::If,
            "Case" | "StatelessCase" => Kind::Case,
            _ => return Ok(None),
        };
        let (inputs, outputs) = (node.input_types()?, node.output_types()?);
        let arguments = match kind {
            Kind::While => &inputs[..],
            Kind::For => &inputs[2..],
            Kind::If | Kind::Case => &inputs[1..],
        };
        let mut routine = |reference, results| {
            check_signature(&*self.routines.graph.library.function(reference)?, arguments, results)?;
            function(self.routines, reference, &self.site, self.callers, self.budget)
        };
        Ok(Some(match kind {
            Kind::While => {
                let condition = routine(node.attr("cond")?, None)?;
                ensure!(condition.results.len() == 1, "a loop's condition must have one result");
                Control::While { condition, body: routine(node.attr("body")?, Some(&outputs))? }
            }
            Kind::For => Control::For { body: routine(node.attr("body")?, Some(&outputs))? },
            Kind::If => Control::If {
                then: routine(node.attr("then_branch")?, Some(&outputs))?,
                otherwise: routine(node.attr("else_branch")?, Some(&outputs))?,
            },
            Kind::Case => {
                let branches = node.attr::<Vec<&FuncRef>>("branches")?.into_iter();
                Control::Case {
                    branches: branches
                        .map(|branch| routine(branch, Some(&outputs)))
                        .collect::<Result<_>>()?,
                }
            }
        }))
    }

    /// Reads the slot if it holds a reference.
    fn value_of(&mut self, slot: Slot, user: &Node, after: &[StepId]) -> Slot {
        match self.references.contains(&slot) {
            true => self.add_unary("ReadVariableOp", "dtype", slot, user, after),
            false => slot,
        }
    }

    fn add_unary(&mut self, op: &str, type_attr: &str, input: Slot, like: &Node, after: &[StepId]) -> Slot {
        let ty = self.routine.slots[input].0;
        let node = NodeRef::like(like, op, Attrs::new().with(type_attr, ty));
        let id = self.routine.push(node, [input].into_iter().collect(), after.into(), &[ty]);
        self.routine.steps[id].outputs.start
    }

    fn join(&mut self, like: &Node, after: Steps) -> StepId {
        self.routine.push(NodeRef::like(like, "NoOp", Attrs::new()), Slots::new(), after, &[])
    }
}

impl NodeRef {
    /// A node that does part of the work of another, whose name and device it has.
    pub(super) fn like(other: &Node, op: &str, attrs: Attrs) -> Self {
        let mut node = Node::new(other.name.clone(), op, Vec::new(), attrs);
        node.device.clone_from(&other.device);
        Self::Made(Arc::new(node))
    }
}

impl Routine {
    pub(super) fn push(
        &mut self,
        node: NodeRef,
        inputs: Slots,
        after: Steps,
        outputs: &[DataType],
    ) -> StepId {
        let (id, first) = (self.steps.len(), self.slots.len());
        self.slots.extend(outputs.iter().map(|&ty| (ty, Source::Step(id))));
        self.steps.push(Step::new(node, inputs, after, first..self.slots.len()));
        id
    }
}

fn check_signature(function: &Function, arguments: &[DataType], results: Option<&[DataType]>) -> Result<()> {
    let differs = |verb, own: &[DataType], given: &[DataType]| {
        let list = |types: &[DataType]| itertools::join(types, ", ");
        Err(invalid!("function {:?} {verb} ({}), not ({})", function.name, list(own), list(given)))
    };
    match results {
        _ if function.arg_types != arguments => differs("takes", &function.arg_types, arguments),
        Some(results) if function.result_types != results => {
            differs("returns", &function.result_types, results)
        }
        _ => Ok(()),
    }
}

fn ensure_type(node: &Node, position: usize, expected: DataType, given: DataType) -> Result<()> {
    let name = || node.input_arg(position).map_or("", |arg| &arg.name);
    ensure!(given == expected || given == UNKNOWN, "input `{}` must be {expected}, but is {given}", name());
    Ok(())
}
