//! Names for the memory that steps read and write.

use rustc_hash::FxHashMap;
use tensorkiln_tensor::{Shape, Tensor};

use crate::Step;

/// Temporaries start on a cache line of their own.
pub(crate) const ALIGNMENT: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Buffer(u32);

impl Buffer {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A dense row-major array that starts `offset` elements into a buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    pub buffer: Buffer,
    pub offset: usize,
    pub shape: Shape,
}

impl Array {
    pub fn byte_offset(&self) -> usize {
        self.offset * self.shape.dtype().size()
    }
}

/// Where a buffer starts during a call. Offsets are in bytes.
#[derive(Clone, Debug)]
pub enum Location {
    Argument {
        index: usize,
        offset: usize,
    },
    Output {
        index: usize,
        offset: usize,
    },
    Constant {
        tensor: Tensor,
        offset: usize,
    },
    Arena {
        offset: usize,
    },
    /// In the running thread's own memory, which holds only the current band of the buffer.
    Scratch {
        offset: usize,
    },
    /// In the running thread's own memory, which holds only the units of the buffer that a pipeline needs now.
    Window {
        index: usize,
        offset: usize,
    },
}

/// What is known of a buffer's place before the arena is laid out.
#[derive(Clone, Debug)]
pub(crate) enum Home {
    Temporary,
    Argument(usize),
    Output(usize),
    Constant(Tensor),
    Scratch(usize),
    Window(usize),
    /// At a byte offset in another buffer.
    Within(Buffer, usize),
}

#[derive(Default)]
pub(crate) struct Buffers(Vec<(usize, Home)>);

impl Buffers {
    pub fn add(&mut self, bytes: usize, home: Home) -> Buffer {
        self.0.push((bytes, home));
        Buffer(self.0.len() as u32 - 1)
    }

    /// A new buffer that holds exactly one array.
    pub fn array(&mut self, shape: &Shape, home: Home) -> Array {
        Array { buffer: self.add(shape.byte_size(), home), offset: 0, shape: shape.clone() }
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = Buffer> + use<> {
        (0..self.0.len() as u32).map(Buffer)
    }

    pub fn bytes(&self, buffer: Buffer) -> usize {
        self.0[buffer.index()].0
    }

    pub fn home(&self, buffer: Buffer) -> &Home {
        &self.0[buffer.index()].1
    }

    pub fn set_home(&mut self, buffer: Buffer, home: Home) {
        self.0[buffer.index()].1 = home;
    }

    /// Makes `buffer` another name for the memory of `array`.
    pub fn alias(&mut self, buffer: Buffer, array: &Array) {
        let (storage, offset) = self.resolve(array.buffer);
        self.set_home(buffer, Home::Within(storage, offset + array.byte_offset()));
    }

    /// The buffer that owns the memory, and the byte offset in it.
    pub fn resolve(&self, buffer: Buffer) -> (Buffer, usize) {
        match *self.home(buffer) {
            Home::Within(storage, offset) => (storage, offset),
            _ => (buffer, 0),
        }
    }

    pub fn storage(&self, buffer: Buffer) -> Buffer {
        self.resolve(buffer).0
    }

    /// Whether the array is all of its buffer.
    pub fn is_whole(&self, array: &Array) -> bool {
        array.shape.byte_size() == self.bytes(array.buffer)
    }
}

/// How often each storage is accessed in a whole schedule.
#[derive(Default)]
pub(crate) struct Uses(FxHashMap<Buffer, usize>);

impl Uses {
    pub fn of(steps: &[Step], buffers: &Buffers) -> Self {
        let (mut uses, mut pending) = (Self::default(), Vec::from_iter(steps));
        while let Some(Step { action, .. }) = pending.pop() {
            action.for_each_buffer(&mut |buffer| *uses.0.entry(buffers.storage(buffer)).or_default() += 1);
            pending.extend(action.blocks().into_iter().flatten());
        }
        uses
    }

    pub fn count(&self, storage: Buffer) -> usize {
        self.0.get(&storage).copied().unwrap_or(0)
    }
}
