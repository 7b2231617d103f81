//! Arithmetic, and the layers and optimisers of neural networks.

mod activation;
mod binary;
mod cast;
mod convolution;
mod layout;
mod logic;
mod matmul;
mod normalization;
mod patches;
mod pooling;
mod reduction;
mod softmax;
mod unary;

use crate::Registry;

pub(crate) fn register(ops: &mut Registry) {
    activation::register(ops);
    binary::register(ops);
    cast::register(ops);
    convolution::register(ops);
    logic::register(ops);
    matmul::register(ops);
    normalization::register(ops);
    pooling::register(ops);
    reduction::register(ops);
    softmax::register(ops);
    unary::register(ops);
}
