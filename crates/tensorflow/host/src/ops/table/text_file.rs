//! Filling a table from a vocabulary file.

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{ByteString, DType, Tensor};

use super::Table;
use crate::Call;
use crate::text::parse_numbers;

const WHOLE_LINE: i64 = -2;
const LINE_NUMBER: i64 = -1;

pub(super) fn initialize(table: &Table, cx: &mut Call) -> Result<()> {
    if table.kind == super::Kind::Fixed && table.entries.read().count() > 0 {
        return Ok(());
    }
    let path = cx.scalar::<ByteString>("filename")?;
    let mut text = cx.host.files.read(&path, cx.budget)?;
    text.retain(|&byte| byte != b'\r');
    fill(table, cx, &text.into())
        .map_err(|error| error.context(format_args!("in {:?}", String::from_utf8_lossy(&path))))
}

fn fill(table: &Table, cx: &Call, text: &ByteString) -> Result<()> {
    let wanted = usize::try_from(cx.attr::<i64>("vocab_size")?).ok();
    let lines = text.strip_suffix(b"\n").unwrap_or(text).split(|&byte| byte == b'\n');
    let lines = lines.take(wanted.unwrap_or(usize::MAX)).map(|line| text.slice_ref(line)).collect_vec();
    ensure!(wanted.is_none_or(|wanted| wanted == lines.len()), "there are only {} lines", lines.len());
    if let Some(number) = lines.iter().position(ByteString::is_empty) {
        return Err(invalid!("line {} is empty", number + 1));
    }
    let keys = column(cx, &lines, cx.attr("key_index")?, table.key_type)?;
    table.initialize(&keys, &column(cx, &lines, cx.attr("value_index")?, table.value_type)?, cx.budget)
}

fn column(cx: &Call, lines: &[ByteString], index: i64, dtype: DType) -> Result<Tensor> {
    let &[delimiter] = cx.attr::<&[u8]>("delimiter")? else {
        return Err(invalid!("the delimiter must be one byte"));
    };
    let fields = match index {
        LINE_NUMBER => {
            let offset: i64 = cx.attr("offset")?;
            return Ok(Tensor::vector(
                (0..lines.len() as i64).map(|number| number.wrapping_add(offset)).collect(),
            ));
        }
        WHOLE_LINE => lines.to_vec(),
        _ => {
            let fields = lines.iter().zip(1usize..).map(|(line, number)| {
                let field = line.split(|&byte| byte == delimiter).nth(index as usize);
                field
                    .map(|field| line.slice_ref(field))
                    .ok_or_else(|| invalid!("line {number} has no column {index}"))
            });
            fields.try_collect()?
        }
    };
    if dtype == DType::String { Ok(Tensor::vector(fields)) } else { parse_numbers(&fields, dtype) }
}
