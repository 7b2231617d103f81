//! `DecodeCSV`. Its dialect is RFC 4180 with one record a string, and stricter about quotes than CSV libraries are.

use std::iter::zip;

use itertools::Itertools;
use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_graph::Node;
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Tensor};

use crate::rows::{concat_rows, flat, take_rows};
use crate::text::parse_numbers;
use crate::{Call, Registry};

pub(super) fn register(ops: &mut Registry) {
    ops.add_prepared("DecodeCSV", Dialect::new, Dialect::decode);
}

struct Dialect {
    delimiter: u8,
    quotes: bool,
    missing: ByteString,
    /// All columns if empty.
    selected: Vec<usize>,
}

impl Dialect {
    fn new(node: &Node) -> Result<Self> {
        let &[delimiter] = node.attr::<&[u8]>("field_delim")? else {
            return Err(invalid!("`field_delim` must be one byte"));
        };
        let selected: Vec<usize> = node.attr("select_cols")?;
        ensure!(selected.is_sorted_by(|a, b| a < b), "`select_cols` must rise, but is {selected:?}");
        Ok(Self {
            delimiter,
            quotes: node.attr("use_quote_delim")?,
            missing: node.attr("na_value")?,
            selected,
        })
    }

    fn decode(&self, cx: &mut Call) -> Result<()> {
        let (records, defaults) = (cx.input("records")?, cx.inputs("record_defaults")?);
        let (mut columns, mut fields) = (vec![Vec::new(); defaults.len()], Vec::new());
        for (number, record) in records.as_slice::<ByteString>()?.iter().enumerate() {
            self.split(record, &mut fields)
                .map_err(|error| error.context(format_args!("record {number}")))?;
            ensure!(
                fields.len() == columns.len(),
                "record {number} has {} fields, not {}",
                fields.len(),
                columns.len()
            );
            zip(&mut columns, fields.drain(..)).for_each(|(column, field)| column.push(field));
        }
        let outputs = zip(columns, &defaults).enumerate().map(|(number, (fields, default))| {
            let column = self
                .convert(fields, default, cx.budget)
                .map_err(|error| error.context(format_args!("field {number}")));
            column?.reshaped(records.dims())
        });
        cx.set_all(outputs.collect::<Result<Vec<_>>>()?)
    }

    fn convert(&self, mut fields: Vec<ByteString>, default: &Tensor, budget: &Budget) -> Result<Tensor> {
        ensure!(
            default.rank() <= 1 && default.len() <= 1,
            "its default must be one value or none, not {}",
            default.shape()
        );
        // The default goes first, and the given values after it.
        let (mut sources, mut given) = (Vec::with_capacity(fields.len()), 0);
        fields.retain(|field| {
            let present = !field.is_empty() && *field != self.missing;
            given += usize::from(present);
            sources.push(if present { given } else { 0 });
            present
        });
        let values = if default.dtype() == DType::String {
            Tensor::vector(fields)
        } else {
            parse_numbers(&fields, default.dtype())?
        };
        let Some(record) = sources.iter().position(|&source| source == 0) else { return Ok(values) };
        ensure!(!default.is_empty(), "it is required, but missing in record {record}");
        take_rows(&concat_rows(&[&flat(default)?, &values], budget)?, &sources, budget)
    }

    /// Adds the selected fields, and reads no further than the last of them.
    fn split(&self, record: &ByteString, fields: &mut Vec<ByteString>) -> Result<()> {
        let mut rest = &record[..];
        for column in 0.. {
            rest = &rest[rest.iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count()..];
            let wanted = self.selected.is_empty() || self.selected[fields.len()] == column;
            if rest.is_empty() {
                fields.extend((wanted && record.last() == Some(&self.delimiter)).then(ByteString::new));
                break;
            }
            let (field, len) = match rest {
                [b'"', ..] if self.quotes => self.quoted(record, rest)?,
                _ => {
                    let field = &rest[..memchr::memchr(self.delimiter, rest).unwrap_or(rest.len())];
                    let stray = |&byte| byte == b'\n' || byte == b'\r' || (self.quotes && byte == b'"');
                    ensure!(!field.iter().any(stray), "an unquoted field holds a quote or a line break");
                    (record.slice_ref(field), field.len())
                }
            };
            fields.extend(wanted.then_some(field));
            if len == rest.len() || (wanted && fields.len() == self.selected.len()) {
                break;
            }
            rest = &rest[len + 1..];
        }
        Ok(())
    }

    /// The content of the quoted field that starts `rest`, and its length with the quotes.
    fn quoted(&self, record: &ByteString, rest: &[u8]) -> Result<(ByteString, usize)> {
        let (mut end, mut escapes) = (1, false);
        loop {
            end += memchr::memchr(b'"', &rest[end..])
                .ok_or_else(|| invalid!("a quoted field is not closed"))?
                + 1;
            match rest.get(end) {
                None => break,
                Some(&next) if next == self.delimiter => break,
                Some(b'"') => (end, escapes) = (end + 1, true),
                Some(_) => return Err(invalid!("a quote inside a quoted field is not doubled")),
            }
        }
        let content = &rest[1..end - 1];
        if !escapes {
            return Ok((record.slice_ref(content), end));
        }
        let parts = content.split(|&byte| byte == b'"').step_by(2).collect_vec();
        Ok((parts.join(&b'"').into(), end))
    }
}
