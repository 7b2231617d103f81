//! Runs an algorithm on pieces of its batch: in parallel, and with results that are still in cache when they are
//! copied to their place.
#![allow(unsafe_code)]

use std::iter::zip;
use std::ops::Range;
use std::sync::OnceLock;

use tensorkiln_codegen::part;
use tensorkiln_error::Result;
use tensorkiln_hlo::Algorithm;
use tensorkiln_tensor::Shape;

use crate::placed::Placed;
use crate::setup::Setup;
use crate::workspace::{Address, Kernel, Workspace};

const PIECE_BYTES: usize = 1 << 17;

/// No algorithm is cheaper than this many simple operations for each byte that it reads or writes.
const WORK_PER_BYTE: usize = 2;

pub(crate) struct Batched {
    algorithm: Algorithm,
    /// The first entry of each array.
    operands: Vec<Placed>,
    results: Vec<Placed>,
    entries: usize,
    pieces: usize,
}

impl Batched {
    /// Nothing, if the work is best done in one piece.
    pub fn new(
        setup: &Setup,
        algorithm: &Algorithm,
        operands: &[Placed],
        results: &[Placed],
    ) -> Option<Self> {
        let (rank, algorithm) = algorithm.batching(operands[0].shape.rank());
        let entries: usize = operands[0].shape.dims()[..rank].iter().product();
        let bytes: usize = operands.iter().chain(results).map(|array| array.shape.byte_size()).sum();
        let pieces = setup.tasks_for(bytes * WORK_PER_BYTE).max(bytes / PIECE_BYTES).min(entries);
        let first_entry = |array: &Placed| {
            let shape = Shape::new(array.shape.dtype(), &array.shape.dims()[rank..]).ok()?;
            Some(Placed { shape, ..*array })
        };
        let [operands, results] =
            [operands, results].map(|arrays| arrays.iter().map(first_entry).collect::<Option<_>>());
        (pieces > 1).then_some(Self { algorithm, operands: operands?, results: results?, entries, pieces })
    }

    /// # Safety
    /// The operands have been written, and nothing else uses these entries of the results.
    unsafe fn run_piece(&self, workspace: &Workspace, entries: Range<usize>) -> Result<()> {
        let start = |first: &Placed| Address {
            offset: first.address.offset + entries.start * first.shape.byte_size(),
            ..first.address
        };
        let borrow = |first: &Placed| {
            let shape = Shape::new(first.shape.dtype(), &[&[entries.len()], first.shape.dims()].concat())?;
            // SAFETY: the caller's promise; the tensor does not outlive the piece.
            unsafe { Placed { address: start(first), shape }.borrow(workspace) }
        };
        let operands = self.operands.iter().map(borrow).collect::<Result<Vec<_>>>()?;
        for (value, first) in zip(self.algorithm.evaluate(&operands, &|| workspace.poll())?, &self.results) {
            let bytes = value.as_bytes()?;
            assert_eq!(bytes.len(), entries.len() * first.shape.byte_size());
            // SAFETY: these entries take exactly that many bytes.
            unsafe { workspace.at::<u8>(start(first)).copy_from(bytes.as_ptr(), bytes.len()) };
        }
        Ok(())
    }
}

impl Kernel for Batched {
    unsafe fn run(&self, workspace: &Workspace) -> Result<()> {
        let failure = OnceLock::new();
        workspace.parallel(self.pieces, |workspace, piece| {
            // SAFETY: earlier steps wrote the operands, and the pieces do not overlap.
            if let Err(error) = unsafe { self.run_piece(workspace, part(self.entries, self.pieces, piece)) } {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
