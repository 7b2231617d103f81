//! Rewrites ops into the forms that a back end's kernels take, by the [`Rule`]s that it lists.
//!
//! Each rule is right by itself, and may be tested alone. Where two apply, the one that is listed first is used, and
//! the others then see the ops that it makes.

mod convolutions;
mod degenerate;
mod factorisations;
mod indices;
mod integers;
mod products;
mod reductions;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use smallvec::smallvec;
use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Computation, Context, Op, Value};
use tensorkiln_tensor::Shape;

use crate::Target;
pub(crate) use integers::paired_operands;

#[derive(Clone, Copy)]
pub struct Rule {
    pub name: &'static str,
    /// Gives the op's value in another form, if the rule applies. No operand and no result is empty.
    apply: fn(&mut Legalizer, &Node) -> Result<Option<Value>>,
}

macro_rules! rules {
    ($($constant:ident = $module:ident::$function:ident,)*) => {
        impl Rule {
            $(pub const $constant: Self = Self { name: stringify!($function), apply: $module::$function };)*

            /// Every rule, in an order that suits a back end which wants them all.
            pub const ALL: &[Self] = &[$(Self::$constant),*];
        }
    };
}

rules! {
    WIDEN_NARROW_SUMS = reductions::widen_narrow_sums,
    SHORT_RUN_LAST = reductions::short_run_last,
    STAGE_LONG_REDUCTIONS = reductions::stage_long_reductions,
    WINDOWS_BY_AXES = reductions::windows_by_axes,
    WIDEN_NARROW_PRODUCTS = products::widen_narrow_products,
    WIDEN_SHORT_INTEGERS = integers::widen_short_integers,
    SPLIT_COMPLEX_PRODUCTS = products::split_complex_products,
    MATRIX_VECTOR_AS_REDUCTION = products::matrix_vector_as_reduction,
    SHORT_PRODUCTS_AS_LOOPS = products::short_products_as_loops,
    SPLIT_DEEP_PRODUCTS = products::split_deep_products,
    REPEAT_FOR_DEPTH_MULTIPLIER = convolutions::repeat_for_depth_multiplier,
    CONVOLVE_BY_PHASE = convolutions::convolve_by_phase,
    CONVOLVE_BY_TAP = convolutions::convolve_by_tap,
    DEPTHWISE_AS_SUM = convolutions::depthwise_as_sum,
    MULTIPLY_IN_FOURS = integers::multiply_in_fours,
    MULTIPLY_IN_PAIRS = integers::multiply_in_pairs,
    PAD_CONVOLUTIONS = convolutions::pad_convolutions,
    UNROLL_SMALL_MATRICES = factorisations::unroll_small_matrices,
    WIDEN_INDICES = indices::widen_indices,
}

/// An op that is about to be added, and the shape of its result.
struct Node<'a> {
    op: &'a Op,
    operands: &'a [Value],
    shape: &'a Shape,
}

/// A builder that can also add an op by way of the rules.
struct Legalizer<'a> {
    ir: &'a mut Builder,
    rules: &'a [Rule],
    target: &'a dyn Target,
    context: &'a Context<'a>,
}

pub fn legalize(
    computation: &Computation,
    rules: &[Rule],
    target: &dyn Target,
    context: &Context,
) -> Result<Computation> {
    let mut ir = Builder::new();
    let results = ir.translate(computation, |ir, instruction, operands| {
        let mut op = instruction.op.clone();
        if op.regions().next().is_none() && instruction.results().len() == 1 {
            let shape = computation.shape(instruction.result());
            return Ok(smallvec![Legalizer { ir, rules, target, context }.emit(op, operands, shape)?]);
        }
        for region in op.regions_mut() {
            *region = Arc::new(legalize(region, rules, target, context)?);
        }
        let mut results = ir.push_many(op.clone(), operands)?;
        if let Op::While { body, .. } = &op {
            // State that the loop leaves alone is read where it already is.
            for index in (0..results.len()).filter(|&index| passes_through(body, index)) {
                results[index] = operands[index];
            }
        }
        Ok(results)
    })?;
    Ok(ir.finish(&results))
}

pub(crate) fn passes_through(body: &Computation, index: usize) -> bool {
    body.results()[index] == body.parameters()[index]
}

impl Legalizer<'_> {
    /// Adds an op with a result of this shape, in a form to which no rule applies.
    fn emit(&mut self, op: Op, operands: &[Value], shape: &Shape) -> Result<Value> {
        let node = Node { op: &op, operands, shape };
        if let Some(value) = degenerate::without_kernel(self, &node)? {
            return Ok(value);
        }
        let mut outcomes = self.rules.iter().filter_map(|rule| (rule.apply)(self, &node).transpose());
        outcomes.next().unwrap_or_else(|| self.ir.push(op, operands))
    }

    /// Whether the back end has steps for products of a node's type.
    fn has_product_step(&self, node: &Node) -> bool {
        self.target.tuning().product_types.contains(&node.shape.dtype())
    }

    /// Does a sum in its type's accumulator, if that is another.
    fn widened(&mut self, node: &Node) -> Result<Option<Value>> {
        let (narrow, wide) = (node.shape.dtype(), node.shape.dtype().accumulator());
        if wide == narrow {
            return Ok(None);
        }
        let operands = node.operands.iter().map(|&x| self.convert(x, wide)).collect::<Result<Vec<_>>>()?;
        let sum = self.emit(node.op.clone(), &operands, &node.shape.with_dtype(wide))?;
        self.convert(sum, narrow).map(Some)
    }
}

impl Deref for Legalizer<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.ir
    }
}

impl DerefMut for Legalizer<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        self.ir
    }
}
