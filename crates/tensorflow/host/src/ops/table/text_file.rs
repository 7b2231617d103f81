//! Filling a table from a vocabulary file.

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_tensor::{ByteString, DType, Tensor};

use super::Table;
use crate::Call;
use crate::rows::counted;
use crate::text::parse_numbers;

const WHOLE_LINE: i64 = -2;
const LINE_NUMBER: i64 = -1;

pub(super) fn initialize(table: &Table, cx: &mut Call) -> Result<()> {
    if table.kind == super::Kind::Fixed && table.entries.read().count() > 0 {
        return Ok(());
    }
    let path = cx.scalar::<ByteString>("filename")?;
    let mut text = cx.host.files.read(&path, cx.budget)?;
    if text.contains(&b'\r') {
        text.retain(|&byte| byte != b'\r');
    }
    fill(table, cx, text.into())
        .map_err(|error| error.context(format_args!("in {:?}", String::from_utf8_lossy(&path))))
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (text, mut start) = (text.strip_suffix(b"\n").unwrap_or(text), 0);
    let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
    ends.map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

fn fill(table: &Table, cx: &Call, text: ByteString) -> Result<()> {
    let (wanted, mut count) = (usize::try_from(cx.attr::<i64>("vocab_size")?).ok(), 0);
    for line in lines(&text).take(wanted.unwrap_or(usize::MAX)) {
        count += 1;
        ensure!(!line.is_empty(), "line {count} is empty");
    }
    ensure!(wanted.is_none_or(|wanted| wanted == count), "there are only {count} lines");
    let read = |index, dtype| column(cx, &text, count, cx.attr(index)?, dtype);
    let (keys, values) = (read("key_index", table.key_type)?, read("value_index", table.value_type)?);
    // Short words hold their own bytes, so this frees a large file before the table takes its share of memory.
    drop(text);
    let offset: i64 = cx.attr("offset")?;
    let numbers = || Tensor::vector((0..count as i64).map(|number| number.wrapping_add(offset)).collect());
    let [keys, values] = [keys, values].map(|column| counted(column.unwrap_or_else(numbers), cx.budget));
    table.initialize(&keys?, &values?, cx.budget)
}

/// One field of each of the first `count` lines. Nothing if the column is the lines' numbers.
fn column(cx: &Call, text: &ByteString, count: usize, index: i64, dtype: DType) -> Result<Option<Tensor>> {
    let &[delimiter] = cx.attr::<&[u8]>("delimiter")? else {
        return Err(invalid!("the delimiter must be one byte"));
    };
    if index == LINE_NUMBER {
        return Ok(None);
    }
    let mut fields = cx.budget.with_room(count)?;
    for (number, line) in (1..=count).zip(lines(text)) {
        let field = match index {
            WHOLE_LINE => Some(line),
            _ => line.split(|&byte| byte == delimiter).nth(index as usize),
        };
        fields.push(text.slice_ref(field.ok_or_else(|| invalid!("line {number} has no column {index}"))?));
    }
    Ok(Some(if dtype == DType::String { Tensor::vector(fields) } else { parse_numbers(&fields, dtype)? }))
}
