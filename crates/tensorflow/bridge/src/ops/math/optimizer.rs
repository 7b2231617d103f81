//! Applying an optimiser's update rule to variables: to all of them, or to the rows that a sparse gradient names.

use std::iter::zip;
use std::ops::{Index, IndexMut};

use itertools::Itertools;
use tensorkiln_error::{Result, ensure};
use tensorkiln_graph::Node;
use tensorkiln_hlo::{Builder, Comparison, Piece, Value};
use tensorkiln_tensor::DType;

use super::update_rules::{OPTIMIZERS, Optimizer};
use crate::formula::{Sheet, Term, formula};
use crate::ops::rows::RowChanges;
use crate::{Attempt, Lowering, Registry};

pub(crate) fn register(ops: &mut Registry) {
    for optimizer in OPTIMIZERS {
        for prefix in optimizer.prefixes {
            ops.add(&format!("{prefix}{}", optimizer.name), move |cx| apply(cx, optimizer));
        }
    }
}

/// What an update rule reads and writes: the op's inputs, by name.
pub(super) struct Update<'a, 's> {
    node: &'a Node,
    terms: Vec<(&'a str, Term<'s>)>,
}

impl Update<'_, '_> {
    pub fn has(&self, input: &str) -> bool {
        self.terms.iter().any(|(name, _)| *name == input)
    }

    /// A boolean attr, if the op has it.
    pub fn flag(&self, attr: &str) -> Option<bool> {
        self.node.attr(attr).ok()
    }

    fn position(&self, input: &str) -> usize {
        self.terms.iter().position(|(name, _)| *name == input).expect("rules only name their ops' inputs")
    }
}

impl<'s> Index<&str> for Update<'_, 's> {
    type Output = Term<'s>;

    fn index(&self, input: &str) -> &Term<'s> {
        &self.terms[self.position(input)].1
    }
}

impl IndexMut<&str> for Update<'_, '_> {
    fn index_mut(&mut self, input: &str) -> &mut Self::Output {
        let position = self.position(input);
        &mut self.terms[position].1
    }
}

fn apply(cx: &mut Lowering, optimizer: &Optimizer) -> Attempt {
    let (node, dtype) = (cx.node, cx.attr::<DType>("T")?);
    let inputs = node.def()?.inputs.iter().map(|arg| arg.name.as_str()).collect_vec();
    let (slots, others) = inputs.split_at(optimizer.variables);
    let gradient_name = if cx.has_input("delta") { "delta" } else { "grad" };
    let scalar_names =
        others.iter().copied().filter(|name| ![gradient_name, "indices"].contains(name)).collect_vec();

    let variables: Vec<_> = slots.iter().map(|name| cx.read_variable(name)).try_collect()?;
    for (name, &slot) in zip(slots, &variables) {
        let (own, other) = (cx.ir.shape(variables[0]), cx.ir.shape(slot));
        ensure!(own == other, "`var` and `{name}` must have one shape, but are {own} and {other}");
    }
    let scalars: Vec<_> = scalar_names.iter().map(|name| cx.input_of_rank(name, 0)).try_collect()?;
    // TensorFlow's other kernels take any hyperparameters.
    if optimizer.name == "ProximalAdagrad" || (optimizer.name.starts_with("Ftrl") && cx.has_input("indices"))
    {
        check_signs(cx)?;
    }

    let names = [slots, &["grad"], &scalar_names].concat();
    let update = |ir: &mut Builder, variables: &[Value], gradient: Value, scalars: &[Value]| {
        Sheet::with(ir, |sheet| {
            let values = [variables, &[gradient], scalars].concat();
            let terms = values.into_iter().map(|value| sheet.term(value).cast(dtype.accumulator()));
            let mut update = Update { node, terms: zip(names.iter().copied(), terms).collect() };
            (optimizer.rule)(&mut update);
            slots.iter().map(|slot| update[slot].cast(dtype).value).collect_vec()
        })
    };
    let gradient = cx.input(gradient_name)?;
    let updated = if cx.has_input("indices") {
        update_rows(cx, &variables, gradient, &scalars, update)?
    } else {
        let (own, given) = (cx.ir.shape(variables[0]), cx.ir.shape(gradient));
        ensure!(own == given, "`var` and `{gradient_name}` must have one shape, but are {own} and {given}");
        update(cx.ir, &variables, gradient, &scalars)?
    };
    zip(slots, updated).try_for_each(|(slot, value)| cx.assign_variable(slot, value))
}

fn check_signs(cx: &mut Lowering) -> Attempt {
    // With this attr nothing is divided by the learning rate.
    let rate_may_be_zero = cx.optional_attr("multiply_linear_by_lr")? == Some(true);
    for name in ["lr", "l1", "l2", "l2_shrinkage", "lr_power"] {
        let (comparison, demand) = match name {
            _ if !cx.has_input(name) => continue,
            "lr" if !rate_may_be_zero => (Comparison::Gt, "be positive"),
            "lr_power" => (Comparison::Le, "not be positive"),
            _ => (Comparison::Ge, "not be negative"),
        };
        let value = cx.input(name)?;
        let valid = cx.ir.compare(comparison, value, 0)?;
        cx.ir.check(
            valid,
            [format!("`{name}` must {demand}, but is ").into(), Piece::Element(0)],
            &[value],
        )?;
    }
    Ok(())
}

fn update_rows(
    cx: &mut Lowering,
    variables: &[Value],
    gradient: Value,
    scalars: &[Value],
    update: impl Fn(&mut Builder, &[Value], Value, &[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let (indices, dims) = (cx.input_of_rank("indices", 1)?, cx.dims(variables[0]));
    ensure!(!dims.is_empty(), "`var` must have rows, but is a scalar");
    let (count, rows) = (cx.dims(indices)[0], dims[0]);
    let (expected, given) = ([&[count], &dims[1..]].concat(), cx.ir.shape(gradient));
    ensure!(given.dims() == expected, "`grad` must have shape {expected:?}, but is {given}");
    let inside = formula(cx.ir, [indices], |[index]| index.ge(0) & index.lt(rows))?;
    let outside = format!(" is outside [0, {rows})").into();
    let message = ["index ".into(), Piece::Element(0), " at indices".into(), Piece::Position, outside];
    cx.ir.check(inside, message, &[indices])?;
    if rows == 0 {
        return Ok(variables.to_vec());
    }
    RowChanges { indices, changes: gradient }.apply(cx.ir, variables, scalars, update)
}
