//! Finds the weights of an `f32` product that are stored in 16, 8 or 4 bits, so that they can stay that narrow.
//!
//! Take `dot x, (convert codes - convert (repeat zeros)) * repeat scales`, where `repeat` gives each row 128 times.
//! No `f32` matrix is made. The back end gets a recipe for the codes and one for each table, and widens as it multiplies.

use num_integer::gcd;
use tensorkiln_error::Result;
use tensorkiln_hlo::{BinaryOp, Builder, Computation, Instruction, Op, Value};
use tensorkiln_tensor::DType;

use crate::integer_range::fits;
use crate::precompute::Recipe;
use crate::walk::walks;
use crate::{NarrowWeights, Scaling, Tuning};

/// Smaller weights stay in cache anyway, and are quicker when they are wide.
const MIN_ELEMENTS: usize = 1 << 16;

/// With fewer rows to a scale, the tables would take much of what the codes save.
const MIN_GROUP: usize = 16;

/// The weights of a product, if they are narrow.
pub(crate) fn narrow_weights(
    computation: &Computation,
    product: &Instruction,
    tuning: Tuning,
) -> Option<NarrowWeights> {
    let (Op::Dot, &[_, weights], true) = (&product.op, &product.operands[..], tuning.reads_narrow_operands)
    else {
        return None;
    };
    let shape = computation.shape(weights);
    if shape.dtype() != DType::F32 || shape.rank() != 2 || shape.len() < MIN_ELEMENTS {
        return None;
    }
    let (mut source, mut views) = (weights, Vec::new());
    while let Instruction { op, operands, .. } = computation.definition(source)
        && op.is_view()
    {
        views.push(op);
        source = operands[0];
    }
    let parts = Parts::of(computation, source)?;
    // Views commute with elementwise ops, so each part can be given the shape of the weights.
    let recipe = |part: Value| {
        let mut recipe = Recipe::of(computation, part)?;
        recipe.value =
            views.iter().rev().try_fold(recipe.value, |it, &op| recipe.ir.push(op.clone(), &[it])).ok()?;
        Some(recipe)
    };
    let codes = recipe(parts.codes)?.finish();
    if computation.dtype(parts.codes).is_float() {
        return Some(NarrowWeights { codes, scaling: None });
    }
    let tables = [parts.zeros, parts.scales].map(|part| part.map(recipe));
    let [zeros, scales] = tables.map(|table| table.map_or(Some(None), |recipe| recipe.map(Some)));
    let (zeros, scales, rows) = (zeros?, scales?, shape.dims()[0]);
    let group = zeros.iter().chain(&scales).map(|table| equal_rows(&table.ir, table.value)).fold(0, gcd);
    let group = if group == 0 { rows } else { group };
    let table = |recipe: Option<Recipe>| recipe.map(|recipe| one_row_each(recipe, group)).transpose().ok();
    let scaling = Scaling { group, zeros: table(zeros)?, scales: table(scales)? };
    (group >= MIN_GROUP.min(rows)).then_some(NarrowWeights { codes, scaling: Some(scaling) })
}

/// Weights as `(codes - zeros) * scales`.
struct Parts {
    codes: Value,
    zeros: Option<Value>,
    scales: Option<Value>,
}

impl Parts {
    fn of(computation: &Computation, weights: Value) -> Option<Self> {
        let Instruction { op, operands, .. } = computation.definition(weights);
        match (op, &operands[..]) {
            (Op::Convert(_), &[codes]) if matches!(computation.dtype(codes), DType::F16 | DType::BF16) => {
                Some(Self { codes, zeros: None, scales: None })
            }
            (Op::Binary(BinaryOp::Mul), &[a, b]) => {
                [(a, b), (b, a)].into_iter().find_map(|(integers, scales)| {
                    Some(Self { scales: Some(scales), ..Self::of_integers(computation, integers)? })
                })
            }
            _ => Self::of_integers(computation, weights),
        }
    }

    /// Every type on the way holds the integers exactly.
    fn of_integers(computation: &Computation, value: Value) -> Option<Self> {
        let Instruction { op, operands, .. } = computation.definition(value);
        match (computation.dtype(value), op, &operands[..]) {
            (DType::I8 | DType::U8, ..) => Some(Self { codes: value, zeros: None, scales: None }),
            (DType::I16 | DType::I32 | DType::F32, Op::Convert(_), &[source])
                if fits(computation, source, DType::I16) =>
            {
                Self::of_integers(computation, source)
            }
            (DType::I32 | DType::F32, Op::Binary(BinaryOp::Sub), &[codes, zeros])
                if fits(computation, zeros, DType::I16) =>
            {
                let plain = Self::of_integers(computation, codes).filter(|parts| parts.zeros.is_none())?;
                Some(Self { zeros: Some(zeros), ..plain })
            }
            _ => None,
        }
    }
}

/// A number such that the rows of a matrix change only at its multiples. It is 0 if they never do.
fn equal_rows(ir: &Computation, matrix: Value) -> usize {
    let Instruction { op, operands, .. } = ir.definition(matrix);
    if matches!(op, Op::Convert(_)) {
        return equal_rows(ir, operands[0]);
    }
    if let Some(picks) = picked_rows(ir, matrix) {
        return (1..picks.len()).filter(|&row| picks[row] != picks[row - 1]).fold(0, gcd);
    }
    let rows = walks(ir, matrix, |_| false).map(|(_, _, axes)| axes[0].loops().collect::<Vec<_>>());
    match rows.as_deref() {
        Some([] | [(_, 0)]) => 0,
        Some(&[.., (repeats, 0)]) => repeats,
        _ => 1,
    }
}

/// For a gather of rows from a table: numbers that are equal where it takes the same row.
fn picked_rows(ir: &Computation, matrix: Value) -> Option<Vec<i64>> {
    let Instruction { op: Op::Gather { axis: 0, batch: 0 }, operands, .. } = ir.definition(matrix) else {
        return None;
    };
    let (indices, rows) = (operands[1], ir.shape(matrix).dims()[0]);
    let picks = match ir.definition(indices) {
        Instruction { op: Op::Constant(indices), .. } => indices.to_i64s().ok(),
        Instruction { op: Op::Broadcast { .. }, operands, .. } if ir.shape(operands[0]).len() == 1 => {
            Some(vec![0; rows])
        }
        _ => None,
    };
    picks.filter(|_| ir.shape(indices).dims() == [rows, 1])
}

/// The first row of each group, in `f32`.
fn one_row_each(Recipe { mut ir, value }: Recipe, group: usize) -> Result<Computation> {
    fn first_rows(ir: &mut Builder, matrix: Value, group: usize) -> Result<Value> {
        let Instruction { op, mut operands, .. } = ir.definition(matrix).clone();
        let sliced = match op {
            Op::Convert(_) => 0,
            _ if picked_rows(ir, matrix).is_some() => 1,
            _ => {
                let dims = ir.dims(matrix);
                return ir.strided_slice(matrix, &[0, 0], &[group, 1], &[dims[0].div_ceil(group), dims[1]]);
            }
        };
        operands[sliced] = first_rows(ir, operands[sliced], group)?;
        ir.push(op, &operands)
    }
    let table = first_rows(&mut ir, value, group)?;
    let value = ir.convert(table, DType::F32)?;
    Ok(Recipe { ir, value }.finish())
}
