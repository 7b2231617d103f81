//! Products, convolutions, transforms and linear systems. Requests for lower precision are ignored.

use std::cmp::Ordering;
use std::iter::zip;

use tensorkiln_error::{Result, bad_model};
use tensorkiln_hlo::{ConvDimensions, ConvLayout, DotDimensions, FftKind, MatrixOp, Reduction, Value};
use tensorkiln_tensor::{DType, Dims};

use super::reductions::windows;
use super::{Lowered, Table, one};
use crate::context::Cx;

pub(super) fn register(ops: &mut Table) {
    ops.arithmetic("dot_v1", "", |cx| {
        let [x, y] = in_summed_type(cx, cx.operands()?)?;
        let (lhs_contracting, rhs_contracting) =
            ([cx.ir.rank(x).saturating_sub(1)][..].into(), [0][..].into());
        let numbers = DotDimensions {
            lhs_batch: Dims::new(),
            rhs_batch: Dims::new(),
            lhs_contracting,
            rhs_contracting,
        };
        let product = cx.ir.dot_general(x, y, &numbers)?;
        one(cx.ir.convert(product, cx.result_dtype(0)?))
    });
    ops.arithmetic(
        "dot_general_v1",
        "lhs_batching_dimensions lhs_contracting_dimensions precision_config rhs_batching_dimensions \
         rhs_contracting_dimensions",
        dot_general,
    );
    ops.arithmetic(
        "dot_general_v2",
        "accumulation_type allow_imprecise_accumulation lhs_batching_dimensions lhs_component_count \
         lhs_contracting_dimensions lhs_precision_type num_primitive_operations precision_config rhs_batching_dimensions \
         rhs_component_count rhs_contracting_dimensions",
        dot_general,
    );
    ops.arithmetic(
        "convolution_v1 dynamic_conv_v1",
        "batch_group_count feature_group_count input_batch_dimension input_feature_dimension input_spatial_dimensions \
         kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation \
         output_batch_dimension output_feature_dimension output_spatial_dimensions padding precision_config rhs_dilation \
         window_reversal window_strides",
        convolution,
    );
    ops.arithmetic(
        "dynamic_conv_v2",
        "batch_group_count feature_group_count input_batch_dimension input_feature_dimension input_spatial_dimensions \
         kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation \
         output_batch_dimension output_feature_dimension output_spatial_dimensions precision_config rhs_dilation \
         window_reversal window_strides",
        convolution,
    );
    ops.arithmetic("fft_v1", "fft_length fft_type", |cx| {
        let kind = [FftKind::Forward, FftKind::Inverse, FftKind::Real, FftKind::InverseReal]
            .get(cx.size("fft_type")?);
        let kind = *kind.ok_or_else(|| bad_model!("the kind of transform is unknown"))?;
        one(cx.ir.fft(cx.operands::<1>()?[0], kind, &cx.sizes("fft_length")?))
    });
    ops.arithmetic("cholesky_v1", "lower", |cx| {
        one(cholesky(cx, cx.operands::<1>()?[0], cx.integer("lower")? != 0))
    });
    ops.arithmetic("triangular_solve_v1", "left_side lower transpose_a unit_diagonal", |cx| {
        const TRANSPOSE: i64 = 2;
        const ADJOINT: i64 = 3;
        let system = TriangularSystem {
            on_left: cx.integer("left_side")? != 0,
            lower: cx.integer("lower")? != 0,
            unit_diagonal: cx.integer("unit_diagonal")? != 0,
            transposed: matches!(cx.integer("transpose_a")?, TRANSPOSE | ADJOINT),
            conjugated: cx.integer("transpose_a")? == ADJOINT,
        };
        one(system.solve(cx, cx.operands()?))
    });
}

/// The operands in the type in which they are summed: the result's, unless that would lose some of a float operand.
/// Booleans are counted.
fn in_summed_type(cx: &mut Cx, [x, y]: [Value; 2]) -> Result<[Value; 2]> {
    let holding = |summed: DType, operand: DType| match operand.size().cmp(&summed.size()) {
        Ordering::Greater if operand.is_float() || operand.is_complex() => operand,
        Ordering::Equal if operand.is_float() && operand != summed && operand.size() == 2 => DType::F32,
        _ => summed,
    };
    let result = cx.result_dtype(0)?;
    let summed = [x, y]
        .map(|it| cx.ir.dtype(it))
        .into_iter()
        .fold(if result == DType::Bool { DType::I32 } else { result }, holding);
    Ok([cx.ir.convert(x, summed)?, cx.ir.convert(y, summed)?])
}

fn dot_general(cx: &mut Cx) -> Lowered {
    let [x, y] = in_summed_type(cx, cx.operands()?)?;
    let numbers = DotDimensions {
        lhs_batch: cx.sizes("lhs_batching_dimensions")?,
        rhs_batch: cx.sizes("rhs_batching_dimensions")?,
        lhs_contracting: cx.sizes("lhs_contracting_dimensions")?,
        rhs_contracting: cx.sizes("rhs_contracting_dimensions")?,
    };
    let product = cx.ir.dot_general(x, y, &numbers)?;
    one(cx.ir.convert(product, cx.result_dtype(0)?))
}

fn convolution(cx: &mut Cx) -> Lowered {
    let (arrays, padding) = match *cx.operands {
        [input, kernel, padding] => ([input, kernel], cx.known_integers(padding)?),
        _ => (cx.operands()?, cx.integers("padding")?),
    };
    let [input, kernel] = in_summed_type(cx, arrays)?;
    let layout = |array: &str, batch: &str, feature: &str| -> Result<ConvLayout> {
        Ok(ConvLayout {
            batch: cx.size(&format!("{array}_{batch}_dimension"))?,
            feature: cx.size(&format!("{array}_{feature}_dimension"))?,
            spatial: cx.sizes(&format!("{array}_spatial_dimensions"))?,
        })
    };
    let numbers = ConvDimensions {
        input: layout("input", "batch", "feature")?,
        kernel: layout("kernel", "output_feature", "input_feature")?,
        output: layout("output", "batch", "feature")?,
        feature_groups: cx.size("feature_group_count")?,
        batch_groups: cx.size("batch_group_count")?,
    };
    let factors = [cx.sizes("window_strides")?, cx.sizes("lhs_dilation")?, cx.sizes("rhs_dilation")?];
    let windows = windows(Dims::from_elem(1, numbers.input.spatial.len()), factors, padding)?;
    let reversed =
        zip(&numbers.kernel.spatial, cx.integers("window_reversal")?).filter(|&(_, reversed)| reversed != 0);
    let kernel = cx.ir.reverse(kernel, &reversed.map(|(&axis, _)| axis).collect::<Dims>())?;
    let sums = cx.ir.conv_general(input, kernel, &windows, &numbers)?;
    one(cx.ir.convert(sums, cx.result_dtype(0)?))
}

/// A matrix in compressed sparse rows, times a vector or a matrix. Entries past the last row's end are padding.
pub(super) fn sparse_product(cx: &mut Cx) -> Result<Value> {
    let ([entries, row_starts, columns, dense], ir) = (cx.operands()?, &mut *cx.ir);
    let row_ends = ir.slice_axis(row_starts, 0, 1..ir.shape(row_starts).len())?;
    let places = ir.iota(ir.dtype(row_ends), &ir.dims(entries), 0)?;
    let rows = ir.search_sorted(row_ends, places, true)?;
    let (rows, columns) = (ir.expand_dims(rows, 1)?, ir.expand_dims(columns, 1)?);
    let picked = ir.gather(dense, columns, 0, 0)?;
    let mut dims = ir.dims(picked);
    let weights = ir.broadcast(entries, &dims, &[0])?;
    let terms = ir.mul(weights, picked)?;
    dims[0] = ir.shape(row_ends).len();
    let zeros = ir.zeros(ir.dtype(terms), &dims)?;
    ir.scatter(zeros, rows, terms, Some(Reduction::Sum))
}

pub(super) fn adjoint(cx: &mut Cx, x: Value) -> Result<Value> {
    let transposed = cx.ir.transpose_matrices(x)?;
    cx.ir.conj(transposed)
}

pub(super) fn cholesky(cx: &mut Cx, x: Value, lower: bool) -> Result<Value> {
    let x = if lower { x } else { adjoint(cx, x)? };
    let [factor] = cx.ir.matrix_op(MatrixOp::Cholesky, &[x])?;
    if lower { Ok(factor) } else { adjoint(cx, factor) }
}

/// `a x = b` or `x a = b`, where `a` may first be transposed and conjugated.
pub(super) struct TriangularSystem {
    pub on_left: bool,
    pub lower: bool,
    pub unit_diagonal: bool,
    pub transposed: bool,
    pub conjugated: bool,
}

impl TriangularSystem {
    /// A system on the right is the transpose of one on the left.
    pub fn solve(&self, cx: &mut Cx, [a, b]: [Value; 2]) -> Result<Value> {
        let flips = self.transposed == self.on_left;
        let a = if self.conjugated { cx.ir.conj(a)? } else { a };
        let a = if flips { cx.ir.transpose_matrices(a)? } else { a };
        let b = if self.on_left { b } else { cx.ir.transpose_matrices(b)? };
        let op = MatrixOp::TriangularSolve { lower: self.lower != flips, unit_diagonal: self.unit_diagonal };
        let [x] = cx.ir.matrix_op(op, &[a, b])?;
        if self.on_left { Ok(x) } else { cx.ir.transpose_matrices(x) }
    }
}
