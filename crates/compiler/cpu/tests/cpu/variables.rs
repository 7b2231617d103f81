//! However a call fails, each variable is left with its first value or with one that had been assigned to it.

use std::iter::zip;
use std::ops::Range;

use fastrand::Rng;
use parking_lot::Mutex;
use tensorkiln_device::Device;
use tensorkiln_error::{ErrorKind, Result};
use tensorkiln_hlo::{
    Alias, Builder, ChannelName, Computation, Connection, Context, Op, Program, Reduction, Value, interpret,
};
use tensorkiln_tensor::{DType, Tensor};

use crate::support::{Fuse, device, shared};

/// The state of a random program is four arrays, of which the first two are variables, and then three scalars.
const VARIABLES: usize = 2;
const ARRAYS: usize = 4;
/// How many checks have been made, the number of the one that fails, and a digest of all that was read.
const CHECKS: usize = 4;
const FAILING: usize = 5;
const DIGEST: usize = 6;

struct Generator {
    rng: Rng,
    /// Whether each assignment is also sent, on a channel that is named after its variable.
    tells: bool,
    /// Whether the block that is being made has no variables.
    is_plain: bool,
}

impl Generator {
    fn program(seed: u64, len: usize, tells: bool) -> Result<Computation> {
        let mut ir = Builder::new();
        let first: Vec<_> = arguments(len, 0).iter().map(|it| ir.parameter(it.shape().clone())).collect();
        let last = Self { rng: Rng::with_seed(seed), tells, is_plain: false }.block(&mut ir, &first, 0)?;
        Ok(ir.finish(&[last[DIGEST], last[0], last[1]]))
    }

    fn block(&mut self, ir: &mut Builder, state: &[Value], depth: usize) -> Result<Vec<Value>> {
        let (mut state, mut late_reads) = (state.to_vec(), Vec::new());
        for _ in 0..self.rng.usize(..7 - 2 * depth) {
            let target = self.rng.usize(..ARRAYS) / self.rng.usize(1..3);
            let source = state[if self.rng.usize(..4) == 0 { self.rng.usize(..ARRAYS) } else { target }];
            match self.rng.usize(..if depth < 2 { 11 } else { 7 }) {
                0..3 => {
                    let mut value = self.change(ir, source, state[DIGEST])?;
                    if self.rng.usize(..4) == 0 {
                        check(ir, &mut state)?;
                        value = if self.rng.bool() { self.change(ir, value, state[DIGEST])? } else { value };
                    }
                    state[target] = self.assign(ir, target, value)?;
                }
                3 => state[target] = self.assign(ir, target, source)?,
                4 | 5 => check(ir, &mut state)?,
                6 => late_reads.push(source),
                7 | 8 => {
                    let next = self.control_flow(ir, &state, depth)?;
                    state = zip(0.., next)
                        .map(|(slot, value)| self.assign(ir, slot, value))
                        .collect::<Result<_>>()?;
                }
                _ => {
                    // It works on plain arrays, and only what comes of it in the end is assigned.
                    let was_plain = std::mem::replace(&mut self.is_plain, true);
                    let next = self.control_flow(ir, &state, depth)?;
                    self.is_plain = was_plain;
                    state[target] = self.assign(ir, target, next[target])?;
                    state[ARRAYS..].copy_from_slice(&next[ARRAYS..]);
                }
            }
        }
        for array in late_reads {
            let element = match self.rng.bool() {
                true => ir.index_axis(array, 0, 0)?,
                false => ir.and(state[DIGEST], 3).and_then(|index| ir.take(array, index, 0))?,
            };
            state[DIGEST] = ir.add(state[DIGEST], element)?;
        }
        Ok(state)
    }

    fn change(&mut self, ir: &mut Builder, array: Value, digest: Value) -> Result<Value> {
        let (index, amount) = (ir.integer(DType::I32, self.rng.i64(0..4))?, self.rng.i64(1..1000));
        let amount = ir.add(digest, amount)?;
        let (vector, entry) = (ir.flatten(index)?, ir.flatten(amount)?);
        match self.rng.usize(..5) {
            0 => ir.add(array, amount),
            1 | 2 => ir.scatter(array, vector, amount, Some(Reduction::Sum)),
            _ => ir.dynamic_update_slice(array, entry, &[index]),
        }
    }

    fn assign(&self, ir: &mut Builder, variable: usize, value: Value) -> Result<Value> {
        if self.is_plain || variable >= VARIABLES {
            return Ok(value);
        }
        if self.tells {
            ir.push_many(Op::Send { channel: variable.to_string().into() }, &[value])?;
        }
        ir.push(Op::Assigned { variable }, &[value])
    }

    fn control_flow(&mut self, ir: &mut Builder, state: &[Value], depth: usize) -> Result<Vec<Value>> {
        if self.rng.bool() {
            let trips = self.rng.usize(..4);
            return ir.repeat(trips, &[], state, |ir, _, _, state| self.block(ir, state, depth + 1));
        }
        let index = ir.and(state[DIGEST], 1)?;
        let mut branch = || ir.region(state, |ir, state| self.block(ir, state, depth + 1));
        let branches = vec![branch()?, branch()?];
        Ok(ir.push_many(Op::Case { branches }, &[&[index], state].concat())?.into_vec())
    }
}

fn check(ir: &mut Builder, state: &mut [Value]) -> Result<()> {
    state[CHECKS] = ir.add(state[CHECKS], 1)?;
    let passes = ir.ne(state[CHECKS], state[FAILING])?;
    ir.check(passes, ["no".into()], &[])
}

fn arguments(len: usize, failing_check: i32) -> Vec<Tensor> {
    let arrays = (0..ARRAYS as i32).map(|number| Tensor::vector(vec![number; len]));
    arrays.chain([0, failing_check, 1].map(Tensor::scalar)).collect()
}

/// Keeps what is sent.
#[derive(Default)]
struct Recorder(Mutex<Vec<(String, Tensor)>>);

impl Connection for Recorder {
    fn send(&self, channel: &ChannelName, value: Tensor, _: &Context) -> Result<()> {
        self.0.lock().push((channel.to_string(), value));
        Ok(())
    }

    fn recv(&self, _: &ChannelName, _: &Context) -> Result<Tensor> {
        unreachable!("nothing is received")
    }
}

/// Fails each of the programs' checks in turn, and then ends their time after each of their first kernels.
fn check_failures(seeds: Range<u64>, len: usize, failing_checks: Range<i32>) {
    let (device, mut timeouts, mut kept_updates) = (device(1), 0, 0);
    for seed in seeds {
        let [computation, telling] = [false, true].map(|tells| Generator::program(seed, len, tells).unwrap());
        let aliases = (0..VARIABLES).map(|argument| Alias { result: 1 + argument, argument }).collect();
        let executable =
            device.clone().compile(Program { computation, aliases }, &Fuse::after(0).context()).unwrap();
        for failing_check in failing_checks.clone() {
            let (first, oracle) = (arguments(len, failing_check), Recorder::default());
            let expected =
                interpret(&telling, &first, &Context { connection: Some(&oracle), ..*Context::ISOLATED });
            for kernels in 0..if failing_check == 0 { 60 } else { 1 } {
                let (case, mut arguments) =
                    (format!("seed {seed}, {failing_check}, {kernels}"), shared(&first));
                match executable.run(&mut arguments, &Fuse::after(kernels).context()) {
                    Ok(results) => {
                        assert!(results.to_host() == expected, "{case}");
                        if kernels > 0 {
                            break;
                        }
                        continue;
                    }
                    Err(error) if kernels == 0 => assert!(Err(error) == expected, "{case}"),
                    Err(error) => {
                        assert_eq!(error.kind(), ErrorKind::Timeout, "{case}");
                        timeouts += 1;
                    }
                }
                let last = arguments.to_host().unwrap();
                assert_eq!(last.len(), first.len(), "{case}");
                for variable in (0..VARIABLES).filter(|&variable| last[variable] != first[variable]) {
                    let assignment = (variable.to_string(), last[variable].clone());
                    assert!(oracle.0.lock().contains(&assignment), "{case}");
                    kept_updates += 1;
                }
            }
        }
    }
    assert!(timeouts > 0 && kept_updates > 0);
}

#[test]
fn a_failed_call_leaves_each_variable_with_an_assigned_value() {
    check_failures(0..200, 300, 0..6);
}

/// With arrays this long, the clock is also read between the steps of straight-line code.
#[test]
fn so_does_a_call_that_is_stopped_between_its_steps() {
    check_failures(0..16, 1 << 18, 0..1);
}
