//! Applying a computation on scalars to whole arrays.

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, unsupported};
use tensorkiln_tensor::{DType, Shape};

use crate::{BinaryOp, Builder, Computation, Op, Reduction, Value};

impl Computation {
    /// The reduction that this is, if all that it does is to combine its two parameters.
    pub fn as_reduction(&self) -> Option<Reduction> {
        let (Op::Binary(op), _) = self.sole_operation()? else { return None };
        let dtype = self.dtype(self.results()[0]);
        let reduction = match op {
            BinaryOp::Or if dtype == DType::Bool => Reduction::Max,
            BinaryOp::And if dtype == DType::Bool => Reduction::Min,
            _ => *Reduction::ALL.iter().find(|reduction| reduction.combiner() == *op)?,
        };
        reduction.accepts(dtype).then_some(reduction)
    }

    /// The op that makes the only result from the two parameters, and whether it takes them in their order.
    pub(super) fn sole_operation(&self) -> Option<(&Op, bool)> {
        let (&[x, y], &[result], false) = (self.parameters(), self.results(), self.has_effect()) else {
            return None;
        };
        let definition = self.definition(result);
        let in_order = definition.operands[..] == [x, y];
        (in_order || definition.operands[..] == [y, x]).then_some((&definition.op, in_order))
    }

    fn is_elementwise(&self) -> bool {
        let lifts = |op: &Op| {
            op.is_elementwise() || matches!(op, Op::Parameter { .. } | Op::Constant(_) | Op::Bitcast(_))
        };
        self.values().all(|value| self.rank(value) == 0)
            && self.instructions().iter().all(|instruction| lifts(&instruction.op))
    }
}

impl Builder {
    /// Runs `body` for each `i64` scalar below `count`, in order. It maps the state to the next one, and may read
    /// its own copies of `captured`.
    pub fn repeat(
        &mut self,
        count: usize,
        captured: &[Value],
        state: &[Value],
        body: impl FnOnce(&mut Builder, Value, &[Value], &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        if count == 0 {
            return Ok(state.to_vec());
        }
        let first = self.integer(DType::I64, 0)?;
        let mut last = self.while_loop(
            &[&[first], captured, state].concat(),
            |ir, all| ir.lt(all[0], count),
            |ir, all| {
                let (captured, state) = all[1..].split_at(captured.len());
                let next = body(ir, all[0], captured, state)?;
                Ok([&[ir.add(all[0], 1)?], captured, &next].concat())
            },
        )?;
        Ok(last.split_off(1 + captured.len()))
    }

    /// Applies a computation on scalars at every index of `arguments`, which have the same dimensions.
    pub fn map(&mut self, body: &Computation, arguments: &[Value]) -> Result<Vec<Value>> {
        let (expected, given) = (body.shapes(body.parameters()), self.shapes(arguments));
        let fits = given.iter().map(|shape| Shape::scalar(shape.dtype())).eq(expected.iter().cloned())
            && given.iter().map(Shape::dims).all_equal();
        ensure!(fits, "a computation that takes {expected:?} cannot be applied to the elements of {given:?}");
        if body.results().iter().any(|&result| body.rank(result) > 0) {
            return Err(unsupported!("a body gives {:?}, not scalars", body.shapes(body.results())));
        }
        match given.first().map(Shape::dims) {
            None | Some([]) => self.inline(body, arguments),
            Some(dims) if body.is_elementwise() => self.map_at_once(body, arguments, dims),
            Some(dims) => self.map_one_by_one(body, arguments, dims),
        }
    }

    fn map_at_once(&mut self, body: &Computation, arguments: &[Value], dims: &[usize]) -> Result<Vec<Value>> {
        let mut arrays: Vec<Value> = Vec::new();
        for instruction in body.instructions() {
            let operands = instruction.operands.iter().map(|operand| arrays[operand.index()]).collect_vec();
            let value = match instruction.op {
                Op::Parameter { index, .. } => arguments[index],
                _ => self.push(instruction.op.clone(), &operands)?,
            };
            arrays.push(self.broadcast_to(value, dims)?);
        }
        Ok(body.results().iter().map(|result| arrays[result.index()]).collect())
    }

    fn map_one_by_one(
        &mut self,
        body: &Computation,
        arguments: &[Value],
        dims: &[usize],
    ) -> Result<Vec<Value>> {
        let count = dims.iter().product();
        let flat: Vec<_> = arguments.iter().map(|&argument| self.flatten(argument)).try_collect()?;
        let blank: Vec<_> =
            body.results().iter().map(|&x| self.zeros(body.dtype(x), &[count])).try_collect()?;
        let filled = self.repeat(count, &flat, &blank, |ir, at, flat, filled| {
            let elements: Vec<_> = flat.iter().map(|&array| ir.row_at(array, at)).try_collect()?;
            let results = ir.inline(body, &elements)?;
            let store = |(&array, result)| {
                let entry = ir.reshape(result, &[1])?;
                ir.dynamic_update_slice(array, entry, &[at])
            };
            filled.iter().zip(results).map(store).collect()
        })?;
        filled.into_iter().map(|array| self.reshape(array, dims)).collect()
    }

    /// The entry of the first axis at a run-time index, without that axis.
    pub(super) fn row_at(&mut self, x: Value, index: Value) -> Result<Value> {
        let mut dims = self.dims(x);
        dims[0] = 1;
        let row = self.dynamic_slice(x, &[index], &dims)?;
        self.reshape(row, &dims[1..])
    }
}
