use tensorkiln_error::{Error, ErrorKind, Result};
use tensorkiln_limits::Budget;
use tensorkiln_tensor::{ByteString, Tensor};

/// The most text that one op may make. A short model could otherwise ask for any amount.
const MAX_BYTES: usize = u32::MAX as usize;

/// Builds the elements of a string tensor in one allocation, which they then share.
pub struct StringsBuilder<'a> {
    budget: &'a Budget,
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl<'a> StringsBuilder<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self { budget, text: Vec::new(), ends: Vec::new() }
    }

    /// Fails now if that many elements will not fit.
    pub fn with_count(count: usize, budget: &'a Budget) -> Result<Self> {
        Ok(Self { ends: budget.with_room(count)?, ..Self::new(budget) })
    }

    fn reserve(&mut self, bytes: usize) -> Result<()> {
        let total = self.text.len().saturating_add(bytes);
        self.budget.admit(total)?;
        if total > MAX_BYTES || self.text.try_reserve(bytes).is_err() {
            let message = format!("there is no room for strings of {total} bytes in all");
            return Err(Error::new(ErrorKind::ResourceExhausted, message));
        }
        Ok(())
    }

    /// Adds to the current element.
    #[inline]
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if self.text.capacity() - self.text.len() < bytes.len() {
            self.reserve(bytes.len())?;
        }
        self.text.extend_from_slice(bytes);
        Ok(())
    }

    /// Ends the current element.
    pub fn end(&mut self) {
        self.ends.push(self.text.len());
    }

    /// Adds an element made of `parts` with `separator` between them.
    pub fn join(&mut self, parts: impl IntoIterator<Item: AsRef<[u8]>>, separator: &[u8]) -> Result<()> {
        for (position, part) in parts.into_iter().enumerate() {
            if position > 0 {
                self.append(separator)?;
            }
            self.append(part.as_ref())?;
        }
        self.end();
        Ok(())
    }

    /// The number of elements so far.
    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn finish(self, dims: &[usize]) -> Result<Tensor> {
        let text = ByteString::counted(self.text, self.budget)?;
        let mut start = 0;
        let elements = self.ends.iter().map(|&end| text.slice(std::mem::replace(&mut start, end)..end));
        Tensor::from_vec(dims, elements.collect())
    }

    /// All the text, for a caller that wants no tensor.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    pub fn finish_vector(self) -> Result<Tensor> {
        let count = self.count();
        self.finish(&[count])
    }
}

/// A tensor of the same shape, each element written by `write` from the input's.
pub fn map_strings(
    input: &Tensor,
    budget: &Budget,
    mut write: impl FnMut(&[u8], &mut StringsBuilder) -> Result<()>,
) -> Result<Tensor> {
    let mut output = StringsBuilder::new(budget);
    for text in input.as_slice::<ByteString>()? {
        write(text, &mut output)?;
        output.end();
    }
    output.finish(input.dims())
}
