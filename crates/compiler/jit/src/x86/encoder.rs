//! Encodes x86 instructions one after another, with labels.

use iced_x86::{Code, IcedError, Instruction, MemoryOperand, Register};
use rustc_hash::FxHashMap;
use tensorkiln_error::{Result, internal};

use crate::program::Label;

/// Emits one instruction, given its `iced_x86::Code` and its operands.
macro_rules! emit {
    ($encoder:expr, $code:expr) => {
        $encoder.push(Ok(iced_x86::Instruction::with($code)))
    };
    ($encoder:expr, $code:expr, $a:expr) => {
        $encoder.push(iced_x86::Instruction::with1($code, $a))
    };
    ($encoder:expr, $code:expr, $a:expr, $b:expr) => {
        $encoder.push(iced_x86::Instruction::with2($code, $a, $b))
    };
    ($encoder:expr, $code:expr, $a:expr, $b:expr, $c:expr) => {
        $encoder.push(iced_x86::Instruction::with3($code, $a, $b, $c))
    };
    ($encoder:expr, $code:expr, $a:expr, $b:expr, $c:expr, $d:expr) => {
        $encoder.push(iced_x86::Instruction::with4($code, $a, $b, $c, $d))
    };
}
pub(crate) use emit;

pub(crate) fn memory(base: Register, displacement: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ_size(base, displacement as i64, u32::from(displacement != 0))
}

pub(crate) struct Encoder {
    encoder: iced_x86::Encoder,
    len: usize,
    labels: FxHashMap<Label, usize>,
    /// The end of each jump, and its target.
    jumps: Vec<(usize, Label)>,
    /// The first instruction that could not be encoded.
    error: Option<IcedError>,
}

impl Encoder {
    pub fn new() -> Self {
        Self {
            encoder: iced_x86::Encoder::new(64),
            len: 0,
            labels: FxHashMap::default(),
            jumps: Vec::new(),
            error: None,
        }
    }

    pub fn here(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, instruction: Result<Instruction, IcedError>) {
        match instruction.and_then(|instruction| self.encoder.encode(&instruction, self.len as u64)) {
            Ok(len) => self.len += len,
            Err(error) => _ = self.error.get_or_insert(error),
        }
    }

    pub fn data(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.encoder.write_u8(byte));
        self.len += bytes.len();
    }

    /// The padding traps, so it must be jumped over.
    pub fn align(&mut self, alignment: usize) {
        while !self.len.is_multiple_of(alignment) {
            emit!(self, Code::Int3);
        }
    }

    pub fn bind(&mut self, label: Label) {
        self.labels.insert(label, self.len);
    }

    /// `code` has a displacement of 32 bits.
    pub fn jump(&mut self, code: Code, label: Label) {
        self.push(Instruction::with_branch(code, 0));
        self.jumps.push((self.len, label));
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        if let Some(error) = self.error {
            return Err(internal!("cannot encode a kernel: {error}"));
        }
        let mut bytes = self.encoder.take_buffer();
        for (end, label) in self.jumps {
            bytes[end - 4..end]
                .copy_from_slice(&(self.labels[&label].wrapping_sub(end) as u32).to_le_bytes());
        }
        Ok(bytes)
    }
}
