//! The FlatBuffers in which the fast tokenizers keep their models. Every read is checked.

use planus::errors::ErrorKind;
use planus::{SliceWithStartOffset, TableRead, Vector, VectorRead};
use tensorkiln_error::{Error, Result, invalid};
use tensorkiln_host::kit::LastUsed;
use tensorkiln_host::{Call, Registry};
use tensorkiln_tensor::ByteString;

/// A model that a node gets as an input of bytes.
pub trait Model: Sized + Send + Sync + 'static {
    const INPUT: &str;

    fn read(root: Table) -> Result<Self>;

    /// Adds an op whose nodes read their model once.
    fn add_op(ops: &mut Registry, op: &str, run: fn(&Self, &mut Call) -> Result<()>) {
        let run_with_model = move |last: &LastUsed<Self>, cx: &mut Call| {
            let model = last.get(cx.input(Self::INPUT)?, |bytes| {
                let whole = &ByteString::from(bytes.as_slice::<u8>()?);
                let root =
                    Nested::from_buffer(SliceWithStartOffset { buffer: whole, offset_from_start: 0 }, 0);
                Self::read(Table { whole, fields: root.map_err(damaged)?.0 })
            })?;
            run(&model, cx)
        };
        ops.add_prepared(op, |_| Ok(LastUsed::default()), run_with_model);
    }
}

pub fn damaged(detail: impl std::fmt::Display) -> Error {
    invalid!("the tokenizer's model is damaged: {detail}")
}

/// Its fields go by their position in the schema. An absent vector or string is empty.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    whole: &'a ByteString,
    fields: planus::table_reader::Table<'a>,
}

impl<'a> Table<'a> {
    pub fn optional<T: TableRead<'a>>(&self, field: usize) -> Result<Option<T>> {
        let blame = |error: planus::Error| damaged(format_args!("field {field}: {}", error.error_kind));
        self.fields.access(field, "", "").map_err(blame)
    }

    pub fn scalar<T: TableRead<'a> + Default>(&self, field: usize) -> Result<T> {
        self.optional(field).map(Option::unwrap_or_default)
    }

    pub fn bytes(&self, field: usize) -> Result<ByteString> {
        self.scalar(field).map(|bytes| self.whole.slice_ref(bytes))
    }

    pub fn vector<T: VectorRead<'a> + 'a>(&self, field: usize) -> Result<Vec<T>> {
        Ok(self.optional::<Vector<T>>(field)?.map_or(Vec::new(), |vector| vector.iter().collect()))
    }

    /// They share the model's memory, since many may name the same bytes.
    pub fn strings(&self, field: usize) -> Result<Vec<ByteString>> {
        let Strings(strings) = self.scalar(field)?;
        Ok(strings.into_iter().map(|string| self.whole.slice_ref(string)).collect())
    }

    pub fn table(&self, field: usize) -> Result<Option<Self>> {
        Ok(self.optional(field)?.map(|Nested(fields)| Self { fields, ..*self }))
    }
}

struct Nested<'a>(planus::table_reader::Table<'a>);

impl<'a> TableRead<'a> for Nested<'a> {
    fn from_buffer(buffer: SliceWithStartOffset<'a>, offset: usize) -> Result<Self, ErrorKind> {
        planus::table_reader::Table::from_buffer(buffer, offset).map(Self)
    }
}

/// Unlike the strings that `planus` reads, these need not be UTF-8.
#[derive(Default)]
struct Strings<'a>(Vec<&'a [u8]>);

impl<'a> TableRead<'a> for Strings<'a> {
    fn from_buffer(buffer: SliceWithStartOffset<'a>, offset: usize) -> Result<Self, ErrorKind> {
        let count = Vector::<u32>::from_buffer(buffer, offset)?.len();
        let length_at = offset + <u32 as TableRead>::from_buffer(buffer, offset)? as usize;
        let strings = (1..=count).map(|number| TableRead::from_buffer(buffer, length_at + 4 * number));
        strings.collect::<Result<_, _>>().map(Self)
    }
}
