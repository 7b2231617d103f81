//! Expressions on single elements.

use std::fmt::Write;

use itertools::Itertools;
use tensorkiln_codegen::{Expr, Node};
use tensorkiln_error::{Result, internal};
use tensorkiln_hlo::{Comparison, Op, Reduction};
use tensorkiln_tensor::{DType, Tensor};

/// The prelude names its types as the IR does.
pub(crate) fn type_name(dtype: DType) -> &'static str {
    dtype.storage().name()
}

/// An expression with exactly the bits of a tensor's one element.
pub(crate) fn literal(tensor: &Tensor) -> Result<String> {
    let (element, bytes) = (type_name(tensor.dtype()), tensor.as_bytes()?);
    let of_bytes = |name: &str, bytes: &[u8]| {
        let hex = bytes.iter().rev().format_with("", |byte, f| f(&format_args!("{byte:02x}")));
        format!("bitcast<{name}>((u{})0x{hex}ull)", 8 * bytes.len())
    };
    Ok(match tensor.dtype() {
        DType::Bool => (bytes[0] != 0).to_string(),
        DType::C128 => format!("c128{{{}, {}}}", of_bytes("f64", &bytes[..8]), of_bytes("f64", &bytes[8..])),
        _ => of_bytes(element, bytes),
    })
}

/// `x` as a value that C++ can compute with.
pub(crate) fn widened(x: &str, dtype: DType) -> String {
    if is_narrow_float(dtype) { format!("convert<f32>({x})") } else { x.into() }
}

pub(crate) fn is_narrow_float(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// A call of the prelude's op on operands of type `dtype`.
fn call(name: &str, operands: &[String], dtype: DType) -> String {
    let call = format!("op_{name}({})", operands.iter().map(|x| widened(x, dtype)).format(", "));
    if is_narrow_float(dtype) { format!("convert<{}>({call})", type_name(dtype)) } else { call }
}

pub(crate) fn combined(reduction: Reduction, x: &str, y: &str, dtype: DType) -> String {
    call(reduction.combiner().name(), &[x.into(), y.into()], dtype)
}

/// Statements that define `value` as the body's result, given an expression for each load.
pub(crate) fn evaluation(body: &[Node], load: impl Fn(usize) -> String) -> Result<String> {
    let mut text = String::new();
    for (index, Node { expr, dtype }) in body.iter().enumerate() {
        let element = type_name(*dtype);
        let expression = match expr {
            Expr::Load(number) => load(*number),
            Expr::Constant(tensor) => literal(tensor)?,
            Expr::Apply(op, operands) => {
                let (names, from) =
                    (operands.iter().map(|x| format!("v{x}")).collect_vec(), body[operands[0]].dtype);
                match (op, &names[..]) {
                    (Op::Unary(op), _) => call(op.name(), &names, from),
                    (Op::Binary(op), _) => call(op.name(), &names, from),
                    (Op::Compare(op), [x, y]) => {
                        format!("{} {} {}", widened(x, from), operator(*op), widened(y, from))
                    }
                    (Op::Select, [condition, x, y]) => format!("{condition} ? {x} : {y}"),
                    (Op::Convert(_), [x]) => format!("convert<{element}>({x})"),
                    (Op::Bitcast(_), [x]) => format!("bitcast<{element}>({x})"),
                    _ => return Err(internal!("{} is not elementwise", op.name())),
                }
            }
        };
        let name = if index + 1 == body.len() { "value".into() } else { format!("v{index}") };
        _ = writeln!(text, "const {element} {name} = {expression};");
    }
    Ok(text)
}

fn operator(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Eq => "==",
        Comparison::Ne => "!=",
        Comparison::Lt => "<",
        Comparison::Le => "<=",
        Comparison::Gt => ">",
        Comparison::Ge => ">=",
    }
}
