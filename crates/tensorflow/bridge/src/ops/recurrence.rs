//! A counted loop that carries a state along the first axis of some arrays, and stacks what each trip gives.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Value};
use tensorkiln_tensor::{DType, Shape};

pub(super) struct Recurrence<const STATE: usize, const READ: usize, const FIXED: usize> {
    /// The state before the first trip.
    pub state: [Value; STATE],
    /// At least one array. Their first axes have one size, and each trip reads one entry of each.
    pub sequences: [Value; READ],
    /// What every trip reads.
    pub fixed: [Value; FIXED],
    /// How many of the first entries are visited, as an `i32` scalar within the axis. `None` stands for all.
    pub trips: Option<Value>,
    /// Whether the first entry is visited last.
    pub is_reversed: bool,
}

impl<const STATE: usize, const READ: usize, const FIXED: usize> Recurrence<STATE, READ, FIXED> {
    /// `step` maps the state, the entries and the fixed values to the next state and some outputs. Returns the last
    /// state, and the outputs stacked, with zeros for the entries that were not visited.
    pub fn run<const OUTPUTS: usize>(
        self,
        ir: &mut Builder,
        step: impl FnOnce(
            &mut Builder,
            [Value; STATE],
            [Value; READ],
            [Value; FIXED],
        ) -> Result<([Value; STATE], [Value; OUTPUTS])>,
    ) -> Result<([Value; STATE], [Value; OUTPUTS])> {
        let (length, mut body) = (ir.dims(self.sequences[0])[0], ir.nested());
        let state = self.state.map(|x| body.parameter(ir.shape(x).clone()));
        let entries = self
            .sequences
            .map(|x| Shape::new(ir.dtype(x), &ir.dims(x)[1..]).map(|shape| body.parameter(shape)));
        let entries: Vec<_> = entries.into_iter().try_collect()?;
        let fixed = self.fixed.map(|x| body.parameter(ir.shape(x).clone()));
        let (next, outputs) = step(&mut body, state, first(&entries), fixed)?;
        let blank = |&x: &Value| ir.zeros(body.dtype(x), &[&[length], &body.dims(x)[..]].concat());
        let stacks: Vec<_> = outputs.iter().map(blank).try_collect()?;
        if length == 0 {
            return Ok((self.state, first(&stacks)));
        }
        let body = body.finish(&[&next[..], &outputs].concat());

        let trips = self.trips.map_or_else(|| ir.integer(DType::I32, length as i64), Ok)?;
        let counters = [ir.integer(DType::I32, 0)?, trips];
        let trip = |ir: &mut Builder, all: &[Value]| {
            let (&[done, trips], rest) = (&first(all), &all[2..]);
            let (state, rest) = rest.split_at(STATE);
            let (stacks, read) = rest.split_at(OUTPUTS);
            let next = ir.add(done, 1)?;
            let position = if self.is_reversed { ir.sub(trips, next)? } else { done };
            let entries: Vec<_> = read[..READ].iter().map(|&x| entry(ir, x, position)).try_collect()?;
            let mut results = ir.inline(&body, &[state, &entries, &read[READ..]].concat())?;
            for (result, &stack) in zip(&mut results[STATE..], stacks) {
                let row = ir.expand_dims(*result, 0)?;
                *result = ir.dynamic_update_slice(stack, row, &[position])?;
            }
            Ok([&[next, trips], &results[..], read].concat())
        };
        let all = [&counters[..], &self.state, &stacks, &self.sequences, &self.fixed].concat();
        let all = ir.while_loop(&all, |ir, all| ir.lt(all[0], all[1]), trip)?;
        Ok((first(&all[2..]), first(&all[2 + STATE..])))
    }
}

fn first<const N: usize>(values: &[Value]) -> [Value; N] {
    std::array::from_fn(|i| values[i])
}

fn entry(ir: &mut Builder, x: Value, position: Value) -> Result<Value> {
    let mut dims = ir.dims(x);
    dims[0] = 1;
    let row = ir.dynamic_slice(x, &[position], &dims)?;
    ir.reshape(row, &dims[1..])
}
