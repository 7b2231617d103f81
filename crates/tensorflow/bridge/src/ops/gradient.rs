//! `SymbolicGradient`, which TF1's `Defun` leaves in training graphs: reverse-mode differentiation of a function
//! made of arithmetic, matrix products and changes of shape.

use std::iter::zip;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_error::{Result, ensure, unsupported};
use tensorkiln_graph::{FuncRef, Node};
use tensorkiln_hlo::{Builder, Reduction, Value};
use tensorkiln_tensor::Dims;

use crate::trace::Symbol;
use crate::{Attempt, Lowering, Registry, Slot};

pub(crate) fn register(ops: &mut Registry) {
    ops.add("SymbolicGradient", symbolic_gradient);
}

/// The inputs are the function's arguments, then a gradient for each of its results.
fn symbolic_gradient(cx: &mut Lowering) -> Attempt {
    let (function, inputs) = (cx.attr::<&FuncRef>("f")?, cx.inputs("input")?);
    let library = cx.tracer.routines.graph.library.clone();
    if let Some(name) = library.gradient_of(&function.name) {
        let gradients =
            cx.call(&FuncRef { name: name.to_owned(), attrs: function.attrs.clone() }, &inputs)?;
        return cx.set_all_outputs(gradients);
    }
    if !library.contains(&function.name) {
        return Err(unsupported!("the symbolic gradient of the op {} is not supported", function.name).into());
    }
    let routine = cx.tracer.routines.function(function, &cx.tracer.budget)?;
    if routine.inlines_custom_gradient {
        return Err(
            unsupported!("{:?} calls a function that has a gradient of its own", function.name).into()
        );
    }
    let counts_match = inputs.len() == routine.argument_count + routine.results.len()
        && cx.results.len() == routine.argument_count;
    ensure!(counts_match, "the inputs and outputs are not those of the gradient of {:?}", function.name);
    let (arguments, seeds) = inputs.split_at(routine.argument_count);
    let forward = cx.tracer.inline_steps(cx.ir, &routine, arguments.iter().map(|&x| x.into()).collect())?;

    let is_real = |slot: &Slot| {
        routine.slots[*slot].0.dtype().is_ok_and(|dtype| dtype.is_float() || dtype.is_complex())
    };
    let mut varies: FxHashSet<Slot> = (0..arguments.len()).filter(is_real).collect();
    for step in &routine.steps {
        if step.inputs.iter().any(|slot| varies.contains(slot)) && step.node.op != "StopGradient" {
            varies.extend(step.outputs.clone().filter(is_real));
        }
    }
    let mut sums: FxHashMap<Slot, Value> = FxHashMap::default();
    let accumulate = |ir: &mut Builder, sums: &mut FxHashMap<Slot, Value>, slot: Slot, term: Value| {
        if varies.contains(&slot) {
            let term = unbroadcast(ir, term, &ir.dims(forward[&slot].tensor()?))?;
            let sum = sums.get(&slot).map_or(Ok(term), |&sum| ir.add(sum, term))?;
            sums.insert(slot, sum);
        }
        Ok::<_, tensorkiln_error::Error>(())
    };
    zip(&routine.results, seeds).try_for_each(|(&slot, &seed)| accumulate(cx.ir, &mut sums, slot, seed))?;
    for step in routine.steps.iter().rev() {
        let Some((output, dy)) = step.outputs.clone().find_map(|slot| Some((slot, *sums.get(&slot)?))) else {
            continue;
        };
        let operands: Vec<_> = step.inputs.iter().map(|slot| forward[slot].tensor()).try_collect()?;
        let terms = derivative(cx, &step.node, &operands, forward[&output].tensor()?, dy)?;
        zip(&step.inputs, terms).try_for_each(|(&slot, term)| accumulate(cx.ir, &mut sums, slot, term))?;
    }
    let gradient = |(slot, &x): (Slot, &Value)| {
        sums.get(&slot).map_or_else(|| cx.ir.zeros(cx.ir.dtype(x), &cx.ir.dims(x)), |&sum| Ok(sum))
    };
    let gradients: Vec<Symbol> =
        arguments.iter().enumerate().map(gradient).map_ok(Into::into).try_collect()?;
    cx.set_all_outputs(gradients)
}

/// Sums over the axes along which an operand of `dims` was broadcast.
fn unbroadcast(ir: &mut Builder, gradient: Value, dims: &[usize]) -> Result<Value> {
    let added = ir.rank(gradient).saturating_sub(dims.len());
    let axes: Dims = (0..ir.rank(gradient)).filter(|&axis| axis < added || dims[axis - added] == 1).collect();
    let sum = ir.reduce(Reduction::Sum, gradient, &axes)?;
    ir.reshape(sum, dims)
}

/// The gradient for each of a node's first inputs, given its output `y` and the gradient `dy` for that.
fn derivative(cx: &mut Lowering, node: &Node, inputs: &[Value], y: Value, dy: Value) -> Attempt<Vec<Value>> {
    let x = inputs[0];
    let is_real = cx.dtype(x).is_float() && cx.dtype(y).is_float();
    let (op, ir) = (if is_real { node.op.as_str() } else { "" }, &mut *cx.ir);
    let factor = match op {
        "Identity" | "Add" | "AddV2" | "AddN" => return Ok(vec![dy; inputs.len()]),
        "BiasAdd" if node.attr::<&str>("data_format")? == "NHWC" => return Ok(vec![dy, dy]),
        "Sub" => return Ok(vec![dy, ir.neg(dy)?]),
        "Mul" => return Ok(vec![ir.mul(dy, inputs[1])?, ir.mul(dy, x)?]),
        "Div" | "RealDiv" => {
            let (dx, negated) = (ir.div(dy, inputs[1])?, ir.neg(y)?);
            return Ok(vec![dx, ir.mul(dx, negated)?]);
        }
        "MatMul" => {
            return Ok(product_gradients(
                ir,
                [node.attr("transpose_a")?, node.attr("transpose_b")?],
                x,
                inputs[1],
                dy,
            )?);
        }
        "Reshape" | "ExpandDims" | "Squeeze" => return Ok(vec![ir.reshape(dy, &ir.dims(x))?]),
        "Cast" => return Ok(vec![ir.convert(dy, ir.dtype(x))?]),
        "Sum" | "Mean" => {
            let mut kept = cx.dims(x);
            for axis in cx.evaluate(inputs[1])?.to_i64s()? {
                kept[crate::normalize_axis(axis, cx.rank(x))?] = 1;
            }
            let count = if op == "Mean" { cx.ir.shape(x).len() / cx.ir.shape(y).len().max(1) } else { 1 };
            let (dy, dims) = (cx.ir.reshape(dy, &kept)?, cx.dims(x));
            let share = cx.ir.div(dy, count)?;
            return Ok(vec![cx.ir.broadcast_to(share, &dims)?]);
        }
        "Relu" => {
            let is_active = ir.gt(x, 0)?;
            return Ok(vec![ir.select(is_active, dy, 0)?]);
        }
        "Neg" => ir.scalar(ir.dtype(x), -1.0)?,
        "Abs" => ir.sign(x)?,
        "Square" => ir.mul(x, 2)?,
        "Sqrt" => ir.div(0.5, y)?,
        "Exp" => y,
        "Log" => ir.div(1, x)?,
        "Sin" => ir.cos(x)?,
        "Cos" => ir.sin(x).and_then(|sine| ir.neg(sine))?,
        "Tanh" => ir.mul(y, y).and_then(|square| ir.sub(1, square))?,
        "Sigmoid" => ir.sub(1, y).and_then(|rest| ir.mul(y, rest))?,
        _ => {
            return Err(
                unsupported!("the symbolic gradient of {node} on {} is not supported", ir.dtype(x)).into()
            );
        }
    };
    Ok(vec![ir.mul(dy, factor)?])
}

fn product_gradients(
    ir: &mut Builder,
    [flip_a, flip_b]: [bool; 2],
    a: Value,
    b: Value,
    dy: Value,
) -> Result<Vec<Value>> {
    let flipped = |ir: &mut Builder, x, flip: bool| if flip { ir.transpose_matrices(x) } else { Ok(x) };
    let (a, b) = (flipped(ir, a, !flip_a)?, flipped(ir, b, !flip_b)?);
    let (da, db) = (ir.dot(dy, b)?, ir.dot(a, dy)?);
    Ok(vec![flipped(ir, da, flip_a)?, flipped(ir, db, flip_b)?])
}
