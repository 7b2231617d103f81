//! Generates machine code for fused loops, and for small programs as a whole. Internal to Tensorkiln.
//!
//! | Stage | Module |
//! |---|---|
//! | The lane IR: typed operations on vectors, which names no processor | `program` |
//! | Writing it as formulas | `formula` |
//! | Every elementwise op of every type in it | `lower` |
//! | The rare functions, which the code calls | `library` |
//! | Choosing registers | `allocator` |
//! | The shape of a function: two loops, or a small program | `rows`, `small_program` |
//! | What an instruction set must supply, and AVX2's | `assembler`, `avx2` |
//!
//! Only the last of these knows a processor.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

mod allocator;
mod assembler;
#[cfg(target_arch = "x86_64")]
mod avx2;
mod code;
mod formula;
mod library;
mod lower;
mod program;
mod rows;
mod small_program;

use tensorkiln_codegen::SmallProgram;
use tensorkiln_error::Result;
use tensorkiln_kernels::Isa;

pub use lower::shared_function;
pub use program::Motion;
pub use rows::{RowLoop, RowsCode};
pub use small_program::{Address, Ending, Layout, SmallProgramCode};

/// The code generator for one instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Generator {
    #[cfg(target_arch = "x86_64")]
    Avx2,
}

impl Generator {
    pub fn of(isa: Isa) -> Option<Self> {
        match isa.has_avx2() {
            #[cfg(target_arch = "x86_64")]
            true => Some(Self::Avx2),
            _ => None,
        }
    }

    pub fn rows(self, kernel: &RowLoop) -> Result<RowsCode> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => rows::generate::<avx2::Avx2>(kernel),
        }
    }

    pub fn small_program(
        self,
        small_program: &SmallProgram,
        layout: &mut dyn Layout,
    ) -> Result<SmallProgramCode> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => small_program::generate::<avx2::Avx2>(small_program, layout),
        }
    }
}
