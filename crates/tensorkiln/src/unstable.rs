//! What the command line, the server, the C library and the Python package need beyond the stable API.
//!
//! **Any release may change or remove anything in here.** Those four depend on no crate below this one, so this module
//! is the whole list of what they rely on.
//!
//! | Module | For |
//! |---|---|
//! | [`arrays`] | Making, cutting and printing tensors of any type |
//! | [`calls`] | Calls whose limits are passed to them, and calls for some of a signature's outputs |
//! | [`errors`] | Making errors of one's own |
//! | [`files`] | Finding, reading and writing files as Tensorkiln does |
//! | [`foreign`] | Sharing memory with other libraries |
//! | [`graphs`] | A graph's nodes, and calls by the names of tensors |
//! | [`machine`] | What the processor, the GPU and their back ends can do |
//! | [`protos`] | TensorFlow's protocol buffers |
//! | [`reports`] | What a call was compiled to, and where its time went |
//! | [`stored`] | Looking at a model without running it |
//! | [`verify`] | Comparing compiled code with the interpreter |

pub mod arrays;
pub mod calls;
pub mod foreign;
pub mod graphs;
pub mod machine;
pub mod protos;
pub mod reports;
pub mod stored;
pub mod verify;

/// Macros that make an [`Error`](crate::Error) of each kind from a format string, and advice on missing ops.
pub mod errors {
    pub use tensorkiln_error::{bad_model, ensure, internal, invalid, unsupported};
    pub use tensorkiln_graph::with_advice;
}

/// Finding a model's graph, wording a failure to read, and writing a file whole or not at all.
pub mod files {
    pub use tensorkiln_graph::{graph_file, read_error, replace_whole, write_whole};
}
