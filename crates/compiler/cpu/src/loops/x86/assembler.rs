//! Encodes instructions one after another, with labels.

use iced_x86::{Code, Encoder, IcedError, Instruction};
use tensorkiln_error::{Result, internal};

/// Emits one instruction, given its `iced_x86::Code` and its operands.
macro_rules! emit {
    ($assembler:expr, $code:expr) => {
        $assembler.push(Ok(iced_x86::Instruction::with($code)))
    };
    ($assembler:expr, $code:expr, $a:expr) => {
        $assembler.push(iced_x86::Instruction::with1($code, $a))
    };
    ($assembler:expr, $code:expr, $a:expr, $b:expr) => {
        $assembler.push(iced_x86::Instruction::with2($code, $a, $b))
    };
    ($assembler:expr, $code:expr, $a:expr, $b:expr, $c:expr) => {
        $assembler.push(iced_x86::Instruction::with3($code, $a, $b, $c))
    };
    ($assembler:expr, $code:expr, $a:expr, $b:expr, $c:expr, $d:expr) => {
        $assembler.push(iced_x86::Instruction::with4($code, $a, $b, $c, $d))
    };
}
pub(super) use emit;

pub(super) struct Assembler {
    encoder: Encoder,
    len: usize,
    /// The end of each forward jump, and its target.
    patches: Vec<(usize, usize)>,
    /// The first instruction that could not be encoded.
    error: Option<IcedError>,
}

/// A jump whose target is still to come.
pub(super) struct ForwardJump(usize);

impl Assembler {
    pub fn new() -> Self {
        Self { encoder: Encoder::new(64), len: 0, patches: Vec::new(), error: None }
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

    pub fn jump(&mut self, code: Code, target: usize) {
        self.push(Instruction::with_branch(code, target as u64));
    }

    pub fn jump_forward(&mut self) -> ForwardJump {
        self.jump(Code::Jmp_rel32_64, 0);
        ForwardJump(self.len)
    }

    pub fn land(&mut self, jump: ForwardJump) {
        self.patches.push((jump.0, self.len));
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        if let Some(error) = self.error {
            return Err(internal!("cannot encode a kernel: {error}"));
        }
        let mut bytes = self.encoder.take_buffer();
        for (end, target) in self.patches {
            bytes[end - 4..end].copy_from_slice(&((target - end) as u32).to_le_bytes());
        }
        Ok(bytes)
    }
}
