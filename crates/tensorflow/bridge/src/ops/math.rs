//! Arithmetic, and the layers and optimisers of neural networks.

mod activation;
mod binary;
mod cast;
mod colour;
mod convolution;
mod einsum;
mod fake_quant;
mod fused;
mod layout;
mod logic;
mod matmul;
mod normalization;
mod optimizer;
mod patches;
mod pooling;
mod quantize;
mod reduction;
mod resize;
mod softmax;
mod unary;
mod uniform_quant;
mod update_rules;

use crate::Registry;

pub(crate) fn register(ops: &mut Registry) {
    activation::register(ops);
    binary::register(ops);
    cast::register(ops);
    colour::register(ops);
    convolution::register(ops);
    einsum::register(ops);
    fake_quant::register(ops);
    fused::register(ops);
    logic::register(ops);
    matmul::register(ops);
    normalization::register(ops);
    optimizer::register(ops);
    patches::register(ops);
    pooling::register(ops);
    quantize::register(ops);
    reduction::register(ops);
    resize::register(ops);
    softmax::register(ops);
    unary::register(ops);
    uniform_quant::register(ops);
}
