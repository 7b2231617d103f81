//! What tokenizers gather as they go.

use std::iter::zip;
use std::ops::Range;

use tensorkiln_error::{Result, ensure, invalid};
use tensorkiln_host::Call;
use tensorkiln_host::kit::{Splits, StringsBuilder, index_vector};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, DType, Tensor};

/// The most memory that a token takes in all of an op's results.
pub const BYTES_PER_TOKEN: usize = 64;

/// Where each token lies in its row's text.
pub struct Spans<'a> {
    budget: &'a Budget,
    pub all: Vec<Range<usize>>,
    pub rows: Splits,
}

impl<'a> Spans<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self { budget, all: Vec::new(), rows: Splits::default() }
    }

    #[inline]
    pub fn push(&mut self, span: Range<usize>) {
        self.all.push(span);
    }

    /// Also the moment at which a call that is out of time or memory ends.
    #[inline]
    pub fn end_row(&mut self) -> Result<()> {
        self.rows.end_row(self.all.len());
        self.budget.admit(self.all.len() * BYTES_PER_TOKEN)?;
        self.budget.poll()
    }

    /// The tokens' starts and their ends, for the outputs with these names. Few models read them.
    pub fn offsets(&self, cx: &Call, [starts, ends]: [&str; 2], dtype: DType) -> Result<[Tensor; 2]> {
        let side = |name, of: fn(&Range<usize>) -> usize| {
            cx.if_read(name, || index_vector(dtype, self.all.iter().map(of)))
        };
        Ok([side(starts, |span| span.start)?, side(ends, |span| span.end)?])
    }

    /// The tokens themselves, out of a text for each row.
    pub fn cut(&self, texts: &[ByteString]) -> Tensor {
        let mut tokens = Vec::with_capacity(self.all.len());
        for (text, row) in zip(texts, self.rows.rows()) {
            tokens.extend(self.all[row].iter().map(|span| text.slice(span.clone())));
        }
        Tensor::vector(tokens)
    }
}

/// Gives a string for each row of the op's ids. `write` adds an id's entry, and is told its position in the row.
pub fn detokenize<T>(
    cx: &mut Call,
    vocabulary: Option<&[T]>,
    write: impl Fn(&mut StringsBuilder, usize, &T) -> Result<()>,
) -> Result<()> {
    let input = cx.input_of_rank("input_values", 1)?;
    let (ids, rows) = (input.as_slice::<i32>()?, Splits::read(&cx.input("input_row_splits")?, input.len())?);
    let is_possible = vocabulary.is_some() || rows.row_count() == 0;
    ensure!(is_possible, "the tokenizer was built without `support_detokenization=True`");
    let mut texts = StringsBuilder::new(cx.budget);
    for row in rows.rows() {
        for (position, &id) in ids[row].iter().enumerate() {
            write(&mut texts, position, entry(vocabulary.unwrap_or_default(), id.into())?)?;
        }
        texts.end();
    }
    cx.output(texts.finish_vector()?)
}

/// The entry of a vocabulary that an id names.
pub fn entry<T>(vocabulary: &[T], id: i64) -> Result<&T> {
    let entry = usize::try_from(id).ok().and_then(|id| vocabulary.get(id));
    entry.ok_or_else(|| {
        invalid!("the id {id} is outside the vocabulary, which has {} entries", vocabulary.len())
    })
}
