//! Reading constants that are still in storage, without keeping more of them than kernels need.
#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;
use std::sync::OnceLock;

use parking_lot::Mutex;
use tensorkiln_codegen::part;
use tensorkiln_error::Result;
use tensorkiln_hlo::{Builder, Computation, Op};
use tensorkiln_tensor::{BLOCK_BYTES, Tensor};

use crate::memory::Pages;
use crate::pool::Pool;
use crate::workspace::{Address, Workspace};

/// What one task reads at once, so that it is still in cache when it is verified.
const BYTES_PER_TASK: usize = 256 << 10;

/// Memory through which weights pass on their way to being packed. Touching new pages costs more than reading does,
/// so one weight after another uses the same.
#[derive(Default)]
pub(crate) struct Staging {
    memory: Option<(Pages, usize)>,
    /// The address and the length of the bytes of which the memory holds a copy.
    contents: Option<(usize, usize)>,
}

impl Staging {
    /// An address from which the tensor's bytes in `range` can be read at their usual offsets, until the next call.
    pub fn stage(&mut self, tensor: &Tensor, range: Range<usize>, pool: &Pool) -> Result<usize> {
        if tensor.is_loaded() {
            return Ok(tensor.as_ptr().expose_provenance());
        }
        let start = range.start / BLOCK_BYTES * BLOCK_BYTES;
        let len = range.end.next_multiple_of(BLOCK_BYTES).min(tensor.shape().byte_size()) - start;
        let contents = Some((tensor.as_ptr().addr() + start, len));
        let is_staged = self.contents.take() == contents;
        // Room that is far too large would add to the peak while the remaining weights are packed.
        let fitting = self.memory.take().filter(|(_, room)| (len..=(4 * len).max(2 << 20)).contains(room));
        let memory = fitting.map_or_else(|| Pages::new(len).map(|it| (it, len)), Ok)?;
        let target = self.memory.insert(memory).0.as_ptr().expose_provenance();
        let (blocks, tasks) =
            (len.div_ceil(BLOCK_BYTES), if is_staged { 0 } else { len.div_ceil(BYTES_PER_TASK) });
        try_each(pool, tasks, |task| {
            let own = part(blocks, tasks, task);
            let own = own.start * BLOCK_BYTES..len.min(own.end * BLOCK_BYTES);
            let first = std::ptr::with_exposed_provenance_mut(target + own.start);
            // SAFETY: the memory has `len` bytes, of which these are this task's own. They are only written.
            tensor.read_bytes(start + own.start, unsafe { slice::from_raw_parts_mut(first, own.len()) })
        })?;
        self.contents = contents;
        Ok(target.wrapping_sub(start))
    }
}

/// Gives `use_piece` each range of a tensor's bytes, in parallel, with an address from which it can be read at its usual
/// offsets. One that is in storage passes through a small buffer, and is still in cache when it is used.
pub(crate) fn for_each_piece(
    tensor: &Tensor,
    pieces: &[Range<usize>],
    pool: &Pool,
    use_piece: impl Fn(usize, usize) + Sync,
) -> Result<()> {
    let (is_loaded, buffers) = (tensor.is_loaded(), Mutex::new(Vec::<Vec<u64>>::new()));
    try_each(pool, pieces.len(), |piece| {
        if is_loaded {
            use_piece(piece, tensor.as_ptr().expose_provenance());
            return Ok(());
        }
        let start = pieces[piece].start / BLOCK_BYTES * BLOCK_BYTES;
        let len = pieces[piece].end.next_multiple_of(BLOCK_BYTES).min(tensor.shape().byte_size()) - start;
        let mut buffer = buffers.lock().pop().unwrap_or_default();
        buffer.resize(buffer.len().max(len.div_ceil(size_of::<u64>())), 0);
        // SAFETY: the buffer has that many bytes, and any are a `u64`.
        tensor.read_bytes(start, unsafe { slice::from_raw_parts_mut(buffer.as_mut_ptr().cast(), len) })?;
        use_piece(piece, buffer.as_ptr().expose_provenance().wrapping_sub(start));
        buffers.lock().push(buffer);
        Ok(())
    })
}

/// An operand of which a kernel reads little. If it is a constant in storage, the kernel loads what it needs as it runs.
pub(crate) struct OnDemand {
    address: Address,
    /// The constant, and the operand's offset in it.
    stored: Option<(Tensor, usize)>,
}

impl OnDemand {
    pub fn new(address: Address, stored: Option<(Tensor, usize)>) -> Self {
        Self { address, stored }
    }

    /// The operand, of which these ranges of bytes may be read.
    pub fn parts(
        &self,
        workspace: &Workspace,
        mut ranges: impl Iterator<Item = Range<usize>>,
    ) -> Result<*const u8> {
        if let Some((tensor, offset)) = &self.stored {
            ranges
                .try_for_each(|range| tensor.bytes_in(offset + range.start..offset + range.end).map(drop))?;
        }
        Ok(workspace.at(self.address))
    }
}

/// Loads the constants that kernels read in place.
pub(crate) fn load_all(constants: &[Tensor], pool: &Pool) -> Result<()> {
    let missing: Vec<_> = constants.iter().filter(|tensor| !tensor.is_loaded()).collect();
    try_each(pool, missing.len(), |index| missing[index].load())
}

/// The same computation, with constants that leave memory when it does. It has no regions.
pub(crate) fn with_brief_constants(recipe: &Computation) -> Result<Computation> {
    let mut ir = Builder::new();
    let results = ir.translate(recipe, |ir, instruction, operands| match &instruction.op {
        Op::Constant(tensor) => ir.push_many(Op::Constant(tensor.loaded_briefly()?), operands),
        op => ir.push_many(op.clone(), operands),
    })?;
    Ok(ir.finish(&results))
}

fn try_each(pool: &Pool, tasks: usize, task: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let failure = OnceLock::new();
    pool.run(tasks, &|index, _| _ = task(index).map_err(|error| failure.set(error)));
    failure.into_inner().map_or(Ok(()), Err)
}
