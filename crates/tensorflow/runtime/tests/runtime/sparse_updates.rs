//! An update of some rows costs those rows, wherever it stands. These tests read the CPU's schedules.

use itertools::Itertools;
use tensorkiln_codegen::schedule;
use tensorkiln_cpu::{CpuDevice, Isa};
use tensorkiln_graph::{ArgType, OpDef, Port};
use tensorkiln_hlo::{Context, Program, optimize};
use tensorkiln_tensor::Tensor;

use crate::attrs;
use crate::builder::*;

const ROWS: usize = 20_000;

/// Variables that start as `[ROWS, 2]` ones, and the inputs for working on them.
struct Tables {
    g: Nodes,
    variables: Vec<Port>,
    index: Port,
    count: Port,
}

impl Tables {
    fn new(variables: usize) -> Self {
        let mut g = Nodes::default();
        let variables = (0..variables).map(|_| g.variable(F32)).collect();
        Self { index: g.input(I32), count: g.input(I32), variables, g }
    }

    /// With `fetches` and `targets` as the call.
    fn load(mut self, fetches: &[Port], targets: &[Port]) -> Loaded {
        let first = self.g.input(F32);
        let assigns =
            self.variables.iter().map(|&it| self.g.op("AssignVariableOp", &[it, first])).collect_vec();
        let reads = self.variables.iter().map(|&variable| self.g.read(variable, F32)).collect();
        let model = self.g.load_on(CpuDevice::new(Some(1), Isa::detect()));
        model.run(&[(first, ones(&[ROWS, 2]))], &[], &assigns).unwrap();
        Loaded {
            model,
            inputs: [self.index, self.count],
            fetches: fetches.into(),
            targets: targets.into(),
            reads,
        }
    }
}

struct Loaded {
    model: Model,
    inputs: [Port; 2],
    fetches: Vec<Port>,
    targets: Vec<Port>,
    reads: Vec<Port>,
}

impl Loaded {
    fn call(&self, index: Tensor, count: i32) -> tensorkiln_error::Result<Vec<Tensor>> {
        self.model.run(&[(self.inputs[0], index), (self.inputs[1], int(count))], &self.fetches, &self.targets)
    }

    /// The first element of each of the first rows.
    fn column(&self, variable: usize, rows: usize) -> Vec<f64> {
        let table = self.model.fetch(&[], self.reads[variable]).to_f64s().unwrap();
        table.into_iter().step_by(2).take(rows).collect()
    }

    /// Gives the steps that touch as many bytes as a table has rows.
    fn large_steps(&self) -> Vec<String> {
        let (programs, mut large) = (self.model.programs(), Vec::new());
        assert!(!programs.is_empty());
        for program in programs {
            let computation = optimize(program.computation, Context::ISOLATED).unwrap();
            let cpu = CpuDevice::new(Some(1), Isa::detect());
            let schedule = schedule(&Program { computation, ..program }, &*cpu, Context::ISOLATED).unwrap();
            let mut pending = schedule.steps.iter().collect_vec();
            while let Some(step) = pending.pop() {
                pending.extend(step.action.blocks().into_iter().flatten());
                large.extend((step.action.bytes() >= ROWS).then(|| step.action.to_string()));
            }
        }
        large
    }

    #[track_caller]
    fn assert_costs_only_rows(&self) {
        assert_eq!(self.large_steps(), [""; 0]);
    }
}

fn float(g: &mut Nodes, value: f32) -> Port {
    g.constant(Tensor::scalar(value))
}

fn scatter(g: &mut Nodes, op: &str, variable: Port, indices: Port, value: f32) -> Port {
    let value = float(g, value);
    g.op(op, &[variable, indices, value])
}

fn increment(g: &mut Nodes, variable: Port, index: Port) -> Port {
    scatter(g, "ResourceScatterAdd", variable, index, 1.0)
}

fn gather(g: &mut Nodes, variable: Port, indices: Port) -> Port {
    g.op_with("ResourceGather", &[variable, indices], attrs!(dtype = F32))
}

/// An `If` that maps the first of `inputs` with `then` if `index` is no multiple of `divisor`.
fn unless_multiple(
    g: &mut Nodes,
    (index, divisor): (Port, i32),
    inputs: &[Port],
    then: impl FnOnce(&mut Nodes, &[Port]) -> Port,
) -> Port {
    let (remainder, types) =
        (g.with_int("FloorMod", index, divisor), inputs.iter().map(|&it| g.type_of(it)).collect_vec());
    let then = g.function(&format!("then{divisor}"), &types, |g, x| vec![then(g, x)]);
    let otherwise = g.function(&format!("else{divisor}"), &types, |_, x| vec![x[0]]);
    let attrs = attrs!(then_branch = then, else_branch = otherwise, Tout = vec![types[0]]);
    g.op_with("If", &[&[remainder], inputs].concat(), attrs)
}

#[test]
fn nested_branches_in_a_loop_update_two_variables() {
    let mut t = Tables::new(2);
    let looped = t.g.repeat(t.count, &[t.variables[0], t.variables[1], t.index], |g, trip, state| {
        let row = g.op("Mul", &[trip, state[2]]);
        unless_multiple(g, (trip, 2), &[trip, row, state[0], state[1]], |g, x| {
            increment(g, x[2], x[1]);
            unless_multiple(g, (x[0], 3), &[x[1], x[3]], |g, x| {
                increment(g, x[1], x[0]);
                x[0]
            })
        });
        state.to_vec()
    });
    let loaded = t.load(&[], &looped[..1]);
    loaded.call(int(1), 6).unwrap();
    assert_eq!(loaded.column(0, 7), [1.0, 2.0, 1.0, 2.0, 1.0, 2.0, 1.0]);
    assert_eq!(loaded.column(1, 7), [1.0, 2.0, 1.0, 1.0, 1.0, 2.0, 1.0]);
    // The row of the sixth trip is out of range, and the assignments of those before it stand.
    loaded.call(int(5000), 6).unwrap_err();
    let changed = |variable| loaded.column(variable, ROWS).iter().positions(|&it| it == 2.0).collect_vec();
    assert_eq!([changed(0), changed(1)], [vec![1, 3, 5, 5000, 15_000], vec![1, 5, 5000]]);
    loaded.assert_costs_only_rows();
}

#[test]
fn the_branches_of_a_case_update_different_variables() {
    let mut t = Tables::new(2);
    let inputs = [t.count, t.index, t.variables[0], t.variables[1]];
    let types = inputs[1..].iter().map(|&it| t.g.type_of(it)).collect_vec();
    let branches = [&[1][..], &[2], &[1, 2, 1], &[]].map(|updated| {
        t.g.function(&format!("branch{}", updated.iter().format("")), &types, |g, x| {
            updated.iter().for_each(|&variable| _ = increment(g, x[variable], x[0]));
            vec![x[0]]
        })
    });
    let case = t.g.op_with("Case", &inputs, attrs!(branches = branches.to_vec(), Tout = vec![I32]));
    let loaded = t.load(&[], &[case]);
    (0..4).for_each(|branch| drop(loaded.call(int(branch), branch).unwrap()));
    assert_eq!([loaded.column(0, 4), loaded.column(1, 4)], [[2.0, 1.0, 3.0, 1.0], [1.0, 2.0, 2.0, 1.0]]);
    loaded.assert_costs_only_rows();
}

#[test]
fn checks_and_reads_stand_between_updates() {
    let mut t = Tables::new(1);
    let (g, variable) = (&mut t.g, t.variables[0]);
    let old = g.read(variable, F32);
    let first = increment(g, variable, t.index);
    let between = gather(g, variable, t.index);
    let again = scatter(g, "ResourceScatterDiv", variable, t.count, 4.0);
    let after = gather(g, variable, t.count);
    [old, first, between, again, after].into_iter().tuple_windows().for_each(|(a, b)| _ = g.after(b, a));
    // Both read what the variable held at first, and are asked for last.
    let [begin, size] = [[0, 0], [1, 2]].map(|it| g.constant(ints(it)));
    let late = [g.op("Slice", &[old, begin, size]), g.op("Gather", &[old, t.index])];
    let late = late.map(|read| g.after(read, after));
    let loaded = t.load(&[late[0], late[1], between, after], &[]);
    let outputs = loaded.call(int(0), 0).unwrap();
    assert_eq!(outputs.iter().map(|it| it.to_f64s().unwrap()[0]).collect_vec(), [1.0, 1.0, 2.0, 0.5]);
    loaded.call(int(1), -1).unwrap_err();
    assert_eq!(loaded.column(0, 3), [0.5, 2.0, 1.0]);
    loaded.assert_costs_only_rows();
}

#[test]
fn a_value_that_fails_its_check_is_not_assigned() {
    let mut t = Tables::new(1);
    let old = t.g.read(t.variables[0], F32);
    let divisor = t.g.op_with("Cast", &[t.count], attrs!(DstT = F32));
    let new = t.g.op("RealDiv", &[old, divisor]);
    let checked = t.g.op_with("CheckNumerics", &[new], attrs!(message = "new"));
    let assign = t.g.op("AssignVariableOp", &[t.variables[0], checked]);
    let loaded = t.load(&[], &[assign]);
    loaded.call(int(0), 2).unwrap();
    loaded.call(int(0), 0).unwrap_err();
    assert_eq!(loaded.column(0, 2), [0.5; 2]);
}

#[test]
fn slices_are_assigned_in_a_branch() {
    let mut t = Tables::new(1);
    let branch = unless_multiple(&mut t.g, (t.count, 2), &[t.index, t.variables[0]], |g, x| {
        let (row, [zero, one, step]) =
            (g.op("Pack", &x[..1]), [0, 1, -9000].map(|it| g.constant(ints([it]))));
        let [five, seven] = [5.0, 7.0].map(|value| float(g, value));
        let op = "ResourceStridedSliceAssign";
        g.op_with(op, &[x[1], row, row, one, five], attrs!(shrink_axis_mask = 1));
        g.op_with(op, &[x[1], zero, zero, step, seven], attrs!(begin_mask = 1, end_mask = 1));
        x[0]
    });
    let loaded = t.load(&[], &[branch]);
    [0, 1].into_iter().for_each(|taken| drop(loaded.call(int(3 + taken), taken).unwrap()));
    let changed = loaded.column(0, ROWS).into_iter().enumerate().filter(|&(_, value)| value != 1.0);
    assert_eq!(changed.collect_vec(), [(4, 5.0), (1999, 7.0), (10_999, 7.0), (19_999, 7.0)]);
    loaded.assert_costs_only_rows();
}

#[test]
fn a_list_is_written_in_a_branch_in_a_loop() {
    let mut t = Tables::new(1);
    let (table, unknown) = (t.g.read(t.variables[0], F32), t.g.int(-1));
    let scale = t.g.op_with("Cast", &[t.index], attrs!(DstT = F32));
    let scaled = t.g.op("Mul", &[table, scale]);
    let list = t.g.op("TensorListFromTensor", &[scaled, unknown]);
    let list = t.g.repeat(t.count, &[list], |g, trip, list| {
        vec![unless_multiple(g, (trip, 2), &[list[0], trip], |g, x| {
            let item = g.constant(Tensor::vector(vec![9f32; 2]));
            g.op("TensorListSetItem", &[x[0], x[1], item])
        })]
    });
    let stacked = t.g.op_with("TensorListStack", &[list[0], unknown], attrs!(element_dtype = F32));
    let loaded = t.load(&[stacked], &[]);
    assert_eq!(loaded.call(int(2), 2).unwrap()[0].to_f64s().unwrap()[..6], [2.0, 2.0, 9.0, 9.0, 2.0, 2.0]);
    assert_eq!(loaded.large_steps(), ["loop [40000]"], "only filling the list costs all of it");
}

/// A step with a gradient of `index + 1` for each index, and then a read of those rows.
fn optimizer(name: &str) -> Loaded {
    let op = format!("ResourceSparseApply{name}");
    let arguments = &OpDef::lookup(&op).unwrap().inputs;
    let mut t = Tables::new(arguments.iter().take_while(|it| !matches!(it.ty, ArgType::Attr(_))).count());
    let (g, mut variables) = (&mut t.g, t.variables.iter());
    let next = g.with_int("AddV2", t.index, 1);
    let next = g.op_with("Cast", &[next], attrs!(DstT = F32));
    let gradient = g.op_with("Pack", &[next, next], attrs!(axis = 1));
    let input = |name: &str| match (variables.next(), name) {
        (Some(&variable), _) => variable,
        (_, "grad") => gradient,
        (_, "indices") => t.index,
        (_, "global_step") => g.op_with("Cast", &[t.count], attrs!(DstT = tensorkiln_tensor::DType::I64)),
        (_, "lr_power") => float(g, -0.5),
        _ => float(g, 0.25),
    };
    let inputs = arguments.iter().map(|it| &*it.name).map(input).collect_vec();
    let step = g.op(&op, &inputs);
    let rows = gather(g, t.variables[0], t.index);
    g.after(rows, step);
    t.load(&[rows], &[])
}

#[test]
fn every_sparse_optimizer_takes_repeated_rows_in_turn() {
    let names = "Adadelta Adagrad AdagradV2 AdagradDA CenteredRMSProp Ftrl FtrlV2 KerasMomentum Momentum \
        ProximalAdagrad ProximalGradientDescent RMSProp";
    let indices = [4, 1, 4, 0, 1, 4, 3];
    for name in names.split_whitespace() {
        let [at_once, in_turn] = [name; 2].map(optimizer);
        at_once.call(ints([2, ROWS as i32]), 1).unwrap_err();
        at_once.call(ints(indices), 1).unwrap();
        indices.into_iter().for_each(|index| drop(in_turn.call(ints([index]), 1).unwrap()));
        for variable in 0..at_once.reads.len() {
            let [got, want] = [&at_once, &in_turn].map(|it| it.column(variable, 6));
            assert!(
                got.iter().zip(&want).all(|(got, want)| (got - want).abs() < 1e-5),
                "{name}: {got:?} {want:?}"
            );
            assert!(got[4] != 1.0 && got[2] == 1.0, "{name}: {got:?}");
        }
        at_once.assert_costs_only_rows();
    }
}
