//! Generates machine code for fused loops, and for small programs as a whole. Internal to Tensorkiln.
//!
//! | Stage | Module |
//! |---|---|
//! | The lane IR: typed operations on vectors, which names no processor | `program` |
//! | Writing it as formulas | `formula` |
//! | Every elementwise op of every type in it | `lower` |
//! | The rare functions, which the code calls, and how it calls them | `library`, `convention` |
//! | Choosing registers | `allocator` |
//! | The shape of a function: two loops, or a small program | `rows`, `small_program` |
//! | What an instruction set must supply | `assembler` |
//! | Each architecture's frames, jumps and addresses | `x86`, `arm` |
//! | Each instruction set's vectors | `avx2`, `avx512`, `neon` |
//! | Executable memory | `code` |
#![cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(unused))]

mod allocator;
#[cfg(target_arch = "aarch64")]
mod arm;
mod assembler;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod code;
mod convention;
mod formula;
mod library;
mod lower;
#[cfg(target_arch = "aarch64")]
mod neon;
mod program;
mod rows;
mod small_program;
#[cfg(target_arch = "x86_64")]
mod x86;

use tensorkiln_codegen::SmallProgram;
use tensorkiln_error::Result;
use tensorkiln_kernels::Isa;

pub use code::see_new_code;
pub use lower::shared_function;
pub use program::Motion;
pub use rows::{RowLoop, RowsCode};
pub use small_program::{Address, Ending, Layout, SmallProgramCode};

/// The code generator for one instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Generator {
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

impl Generator {
    pub fn of(isa: Isa) -> Option<Self> {
        match isa.name() {
            #[cfg(target_arch = "x86_64")]
            "avx2" => Some(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            "avx512" => Some(Self::Avx512),
            #[cfg(target_arch = "aarch64")]
            "neon" => Some(Self::Neon),
            _ => None,
        }
    }

    /// The generator for many rows of so many columns. Masks cost more than they save in a row of half a vector, and in
    /// a short one that is updated in place, since a load that overlaps a masked store waits for it to reach the cache.
    #[must_use]
    pub fn for_rows_of(self, columns: usize, is_in_place: bool) -> Self {
        match (self, columns, is_in_place && !columns.is_multiple_of(16)) {
            #[cfg(target_arch = "x86_64")]
            (Self::Avx512, ..=8, _) | (Self::Avx512, ..64, true) => Self::Avx2,
            _ => self,
        }
    }

    pub fn rows(self, kernel: &RowLoop) -> Result<RowsCode> {
        match self {
            // A loop that gathers spends its time on that, and longer vectors would only add shuffles.
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 if !kernel.gathers() => rows::generate::<avx512::Avx512>(kernel),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 | Self::Avx512 => rows::generate::<avx2::Avx2>(kernel),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => rows::generate::<neon::Neon>(kernel),
        }
    }

    /// Its vectors have four lanes, which take 256 bits at most.
    pub fn small_program(
        self,
        small_program: &SmallProgram,
        layout: &mut dyn Layout,
    ) -> Result<SmallProgramCode> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 | Self::Avx512 => small_program::generate::<avx2::Avx2>(small_program, layout),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => small_program::generate::<neon::Pairs>(small_program, layout),
        }
    }
}
