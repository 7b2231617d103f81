//! The CPU back end. Internal to Tensorkiln.
//!
//! Each step of a [`tensorkiln_codegen::Schedule`] becomes a kernel: generated machine code for fused loops, precompiled
//! SIMD kernels for products. A call runs them in order over one arena.
//!
//! | Layer | Modules |
//! |---|---|
//! | The device, and what it compiles to | `device`, `executable`, `compiler` |
//! | Kernels | `loops`, `small_program`, `products`, `pipeline`, `banded_while`, `indexing`, `batched`, `opaque`, `control` |
//! | What a kernel sees when it is made, and when it runs | `setup`, `stored`, `placed`, `workspace` |
//! | Threads and memory | `pool`, `arenas`, `outputs`, `memory` |
//!
//! Each layer uses only those below it. Kernels work through raw pointers. They are sound because the schedule keeps
//! every access inside its buffer, and because the executable checks the arguments' shapes.

mod arenas;
mod banded_while;
mod batched;
mod compiler;
mod control;
mod device;
mod executable;
mod float_mode;
mod indexing;
mod loops;
mod memory;
mod opaque;
mod outputs;
mod peaks;
mod pipeline;
mod placed;
mod pool;
mod products;
mod setup;
mod small_program;
mod stored;
mod weak_cache;
mod workspace;

pub use device::CpuDevice;
pub use float_mode::with_subnormals;
pub use peaks::Peaks;
pub use tensorkiln_kernels::Isa;
