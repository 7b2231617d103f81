//! Custom calls and composites: the ops that JAX needs and StableHLO lacks.

use itertools::Itertools;
use tensorkiln_error::{Result, bad_model, ensure, invalid, unsupported};
use tensorkiln_hlo::{Direction, Generator, UnaryOp, Value};
use tensorkiln_tensor::{DType, Shape};

use super::contractions::sparse_product;
use super::control::call;
use super::elementwise::unary;
use super::reductions::{reduce_window, windows};
use super::{Lowered, Table, lapack, one};
use crate::context::{Cx, to_size};

pub(super) fn register(ops: &mut Table) {
    ops.add(
        "custom_call_v1 custom_call_v2",
        "api_version backend_config call_target_name called_computations",
        custom_call,
    );
    ops.add("composite_v1 composite_v2", "composite_attributes decomposition name", composite);
    ops.add("rng_bit_generator_v1", "rng_algorithm", |cx| {
        random_bits(cx, cx.operands::<1>()?[0], &cx.result_shape(1)?)
    });
}

/// A composite brings its definition, which is only needed if the IR has no op for it.
fn composite(cx: &mut Cx) -> Lowered {
    match cx.attribute("name")?.text()?.strip_prefix("chlo.") {
        Some("top_k") => top_k(cx, to_size(setting(cx, "k")?)?),
        name => match (name.and_then(UnaryOp::from_name), cx.operands) {
            (Some(op), [_]) if op.result(cx.operand_type(0)?.computed()).is_some() => {
                cx.widened(|cx| unary(cx, op))
            }
            _ => call(cx, "decomposition"),
        },
    }
}

/// An integer from whichever dictionary this kind of call keeps its settings in.
pub(super) fn setting(cx: &Cx, key: &str) -> Result<i64> {
    let dictionaries = [
        "composite_attributes",
        "backend_config",
        "mhlo.backend_config",
        "mhlo.attributes",
        "tf.backend_config",
    ];
    let found = dictionaries.into_iter().find_map(|name| cx.optional(name)?.entry(key));
    found.ok_or_else(|| bad_model!("the setting `{key}` is missing"))?.integer()
}

fn custom_call(cx: &mut Cx) -> Lowered {
    // Operands that only give the results' sizes come last, and are not needed.
    let shape_operands = cx.integers("indices_of_shape_operands")?.len();
    cx.operands = &cx.operands[..cx.operands.len().saturating_sub(shape_operands)];
    match cx.attribute("call_target_name")?.text()? {
        "Sharding"
        | "LayoutConstraint"
        | "annotate_device_placement"
        | "SPMDFullToShardShape"
        | "SPMDShardToFullShape"
        | "xla.sdy.FuncResultSharding" => Ok(cx.operands.to_vec()),
        "AllocateBuffer" => {
            let shape = cx.result_shape(0)?;
            one(cx.ir.zeros(shape.dtype(), shape.dims()))
        }
        "tensorkiln.callback" => super::callback::call(cx),
        "cu_threefry2x32_ffi" => super::threefry::call(cx),
        "cpu_csr_sparse_dense_ffi" => one(sparse_product(cx)),
        "shape_assertion" => shape_assertion(cx),
        "tf.call_tf_function" => {
            let index = to_size(setting(cx, "called_index")?)?;
            let function = (cx.lowerer.call.foreign_functions)(index, &cx.ir.shapes(cx.operands))?;
            cx.ir.inline(&function, cx.operands)
        }
        "mhlo.erf" => cx.widened(|cx| unary(cx, UnaryOp::Erf)),
        "mhlo.tan" => cx.widened(|cx| unary(cx, UnaryOp::Tan)),
        "mhlo.topk" => top_k(cx, to_size(setting(cx, "k")?)?),
        "stablehlo.dynamic_top_k" => {
            let k = cx.known_size(cx.operands::<2>()?[1])?;
            top_k(cx, k)
        }
        "ApproxTopK" | "stablehlo.dynamic_approx_top_k" => approximate_top_k(cx),
        "stablehlo.dynamic_reduce_window" => dynamic_reduce_window(cx),
        "stablehlo.dynamic_rng_bit_generator" => {
            let [state, dims] = cx.operands()?;
            let shape = Shape::new(cx.result_dtype(1)?, &cx.known_sizes(dims)?)?;
            random_bits(cx, state, &shape)
        }
        target => lapack::call(cx, target)
            .unwrap_or_else(|| Err(unsupported!("the custom call {target:?} is not supported"))),
    }
}

fn shape_assertion(cx: &mut Cx) -> Lowered {
    let Some((&condition, shown)) = cx.operands.split_first().filter(|_| cx.lowerer.call.checks_shapes)
    else {
        return Ok(Vec::new());
    };
    if cx.known_integers(condition)? != [0] {
        return Ok(Vec::new());
    }
    let mut pieces = cx.attribute("error_message")?.text()?.split('{');
    let mut message = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        message += &match piece
            .split_once('}')
            .and_then(|(number, rest)| Some((shown.get(number.parse::<usize>().ok()?)?, rest)))
        {
            Some((&size, rest)) => format!("{}{rest}", cx.known_integers(size)?.iter().take(1).format("")),
            None => format!("{{{piece}"),
        };
    }
    Err(invalid!("{message}"))
}

fn top_k(cx: &mut Cx, k: usize) -> Lowered {
    cx.widened(|cx| {
        let &x = cx.operands.first().ok_or_else(|| bad_model!("a top-k needs an operand"))?;
        let [values, indices] = cx.ir.top_k(x, cx.ir.rank(x).saturating_sub(1), k, Direction::Descending)?;
        Ok(vec![values, cx.ir.convert(indices, DType::I32)?])
    })
}

/// The exact answer is a valid approximation.
fn approximate_top_k(cx: &mut Cx) -> Lowered {
    let axis = to_size(setting(cx, "reduction_dim")?)?;
    let (arrays, k) = match *cx.operands {
        [values, indices, _, _, k] => ([values, indices], cx.known_size(k)?),
        [values, indices, _, _] => {
            let k = cx.result_shape(0).ok().and_then(|shape| shape.dims().get(axis).copied());
            ([values, indices], k.map_or_else(|| to_size(setting(cx, "top_k")?), Ok)?)
        }
        _ => return Err(bad_model!("an approximate top-k cannot have {} operands", cx.operands.len())),
    };
    let comparator = cx.body(cx.function("called_computations")?)?;
    let sorted = cx.ir.sort_with(&arrays, axis, &comparator)?;
    sorted.into_iter().map(|x| cx.ir.slice_axis(x, axis, 0..k)).collect()
}

fn dynamic_reduce_window(cx: &mut Cx) -> Lowered {
    let [ref arrays @ .., sizes, strides, spacings, dilations, padding] = *cx.operands else {
        return Err(bad_model!("the windows' operands are missing"));
    };
    let factors = [cx.known_sizes(strides)?, cx.known_sizes(spacings)?, cx.known_sizes(dilations)?];
    let windows = windows(cx.known_sizes(sizes)?, factors, cx.known_integers(padding)?)?;
    let body = cx.body(cx.function("called_computations")?)?;
    reduce_window(cx, arrays, &windows, &body)
}

/// The default generator is Philox, as on XLA's CPU.
fn random_bits(cx: &mut Cx, state: Value, shape: &Shape) -> Lowered {
    const THREE_FRY: i64 = 1;
    let algorithm = cx.integer("rng_algorithm")?;
    ensure!((0..=2).contains(&algorithm), "there is no generator {algorithm}");
    let generator = if algorithm == THREE_FRY { Generator::ThreeFry } else { Generator::Philox };
    Ok(cx.ir.rng_bit_generator(generator, state, shape)?.to_vec())
}
