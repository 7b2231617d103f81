//! One module for each family of ops.

mod array;
mod basic;
mod channel;
mod control;
mod fft;
mod gradient;
mod linalg;
mod list;
mod math;
mod order;
mod random;
mod rows;
mod scan;
mod special;
mod tensor_array;
mod variable;
mod xla;

pub use channel::{channel_end, received_form};

use crate::Registry;

/// Whether an op's lowering rests on a transform, a factorisation, a special function or a sampler that draws in
/// sequence. Those algorithms run only on the host.
pub fn needs_host_algorithm(op: &str) -> bool {
    static FAMILIES: std::sync::LazyLock<Registry> = std::sync::LazyLock::new(|| {
        let mut ops = Registry::default();
        [fft::register, linalg::register, special::register].iter().for_each(|register| register(&mut ops));
        ops
    });
    let samplers = ["TruncatedNormal", "RandomGamma", "RandomPoisson", "RandomBinomial", "Shuffle"];
    FAMILIES.rule(op).is_some() && op != "TridiagonalMatMul" || samplers.iter().any(|name| op.contains(name))
}

pub(crate) fn register(ops: &mut Registry) {
    array::register(ops);
    basic::register(ops);
    channel::register(ops);
    control::register(ops);
    fft::register(ops);
    gradient::register(ops);
    linalg::register(ops);
    list::register(ops);
    math::register(ops);
    order::register(ops);
    random::register(ops);
    scan::register(ops);
    special::register(ops);
    tensor_array::register(ops);
    variable::register(ops);
    xla::register(ops);
}
