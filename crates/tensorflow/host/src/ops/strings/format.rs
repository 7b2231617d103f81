//! Values as text.

use tensorkiln_error::{Result, ensure};
use tensorkiln_graph::Node;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{C128, DType, Tensor};

use crate::number::Number;
use crate::text::{Conversion, Notation, StringsBuilder, map_strings, write_summary};
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add_prepared("AsString", conversion, as_string);
    ops.add("StringFormat", fill_template);
}

fn conversion(node: &Node) -> Result<Conversion> {
    const MAX_WIDTH: i64 = 1_000_000;
    const MAX_PRECISION: i64 = 10_000;
    let (dtype, fill): (DType, &[u8]) = (node.attr("T")?, node.attr("fill")?);
    let (width, precision): (i64, i64) = (node.attr("width")?, node.attr("precision")?);
    let notation = match (node.attr("scientific")?, node.attr("shortest")?) {
        (false, false) => Notation::Fixed,
        (true, false) => Notation::Scientific,
        (false, true) => Notation::Shortest,
        (true, true) => {
            return Err(tensorkiln_error::invalid!("`scientific` and `shortest` exclude each other"));
        }
    };
    let whole = dtype.is_integer() || dtype == DType::Bool;
    ensure!(
        !whole || (notation == Notation::Fixed && precision < 0),
        "{dtype} takes no notation and no precision"
    );
    let flag = fill.first().copied();
    ensure!(
        fill.len() <= 1 && flag.is_none_or(|flag| b" +-0#".contains(&flag)),
        "`fill` must be one of \" +-0#\""
    );
    ensure!(width <= MAX_WIDTH, "the width {width} is over the limit of {MAX_WIDTH}");
    ensure!(precision <= MAX_PRECISION, "the precision {precision} is over the limit of {MAX_PRECISION}");
    Ok(Conversion {
        flag,
        width: width.max(0) as usize,
        precision: precision.try_into().unwrap_or(6),
        notation,
    })
}

fn as_string(conversion: &Conversion, cx: &mut Call) -> Result<()> {
    fn each<T: Copy>(
        values: &[T],
        dims: &[usize],
        show: impl Fn(T) -> String,
        budget: &Budget,
    ) -> Result<Tensor> {
        let mut output = StringsBuilder::new(budget);
        values.iter().try_for_each(|&value| output.join([show(value)], b""))?;
        output.finish(dims)
    }
    let input = cx.input("input")?;
    let (dims, float) = (input.dims(), |value| conversion.float(value));
    cx.output(match input.dtype() {
        DType::String if conversion.width == 0 => input,
        DType::String => {
            let longest = usize::try_from(cx.attr::<i64>("precision")?).unwrap_or(usize::MAX);
            map_strings(&input, cx.budget, |text, output| {
                let text = &text[..text.len().min(longest)];
                let (before, after) = conversion.margins(text.len());
                output.append(&[&b" ".repeat(before), text, &b" ".repeat(after)].concat())
            })?
        }
        DType::Bool => each::<bool>(input.as_slice()?, dims, |value| value.to_string(), cx.budget)?,
        DType::U64 => each(input.as_slice()?, dims, |value| conversion.unsigned(value), cx.budget)?,
        dtype if dtype.is_unsigned_integer() => {
            each(&input.to_i64s()?, dims, |value| conversion.unsigned(value as u64), cx.budget)?
        }
        dtype if dtype.is_integer() => {
            each(&input.to_i64s()?, dims, |value| conversion.signed(value), cx.budget)?
        }
        dtype if dtype.is_float() => each(&input.to_f64s()?, dims, float, cx.budget)?,
        _ => each(
            &C128::load(&input)?,
            dims,
            |value| format!("({},{})", float(value.re), float(value.im)),
            cx.budget,
        )?,
    })
}

fn fill_template(cx: &mut Call) -> Result<()> {
    let (template, placeholder): (&[u8], &[u8]) = (cx.attr("template")?, cx.attr("placeholder")?);
    let (inputs, holes) =
        (cx.inputs("inputs")?, Vec::from_iter(memchr::memmem::find_iter(template, placeholder)));
    ensure!(
        holes.len() == inputs.len(),
        "the template has {} placeholders for {} inputs",
        holes.len(),
        inputs.len()
    );
    let (mut output, mut copied) = (StringsBuilder::new(cx.budget), 0);
    for (hole, input) in holes.into_iter().zip(&inputs) {
        output.append(&template[copied..hole])?;
        write_summary(input, cx.attr("summarize")?, &mut output)?;
        copied = hole + placeholder.len();
    }
    output.join([&template[copied..]], b"")?;
    cx.output(output.finish(&[])?)
}
